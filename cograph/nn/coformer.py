"""The CoFormer encoder: equations (1a) to (1e) of the paper."""

from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.checkpoint import checkpoint
from torch_geometric.data import HeteroData
from torch_geometric.typing import EdgeType

from cograph.data import (
    INTER,
    INTRA,
    POINT,
    Series,
    get_intra_order,
    get_point_store,
    ranges_of,
    relations,
    series_of,
)
from cograph.data.causal_state import CausalState
from cograph.data.past_window import continue_relation
from cograph.data.state_carry import run_with_state
from cograph.errors import InputError
from cograph.nn.block import AttentionBlock
from cograph.nn.delta_features import DELTA_CHANNELS, compute_delta_features
from cograph.nn.embedding import PointEmbedding
from cograph.nn.lag import LagBlock
from cograph.nn.memory import apply_in_chunks, count_checkpointed_blocks
from cograph.nn.module import Module
from cograph.nn.norm import PointNorm
from cograph.nn.point_features import PointFeatureProjection
from cograph.nn.temporal_features import ShapeFeatures
from cograph.ops import Ranges


class CoFormer(Module):
    """The Compatible Transformer of Wei et al. (arXiv 2310.11022), with the paper's sizes by default.

    It maps a graph or a batch to one feature vector for each point. The result does not depend on the order
    of the points or on other observations in the batch. Under a causal rule, it does not depend on later
    points. If the activations exceed 4 GiB on the CPU or 40% of a GPU's memory, the first blocks use
    gradient checkpointing.

    `context`, `shape` and `lag_layers` are additions to the paper. They follow each series in time order, so
    merge the points of one variate at one time, and scale time so that a typical time delta is about 1.

    Args:
        num_variates: The number of variates.
        hidden_channels: The width inside the attention and feed-forward layers.
        heads: The number of attention heads.
        num_layers: The number of pairs of an intra and an inter attention block.
        variate_channels: The size of the variate code.
        time_channels: The size of the time code. The default is `hidden_channels`.
        measurement_layers: The depth of each variate's measurement MLP.
        dropout: The dropout probability on the residual branches.
        context: Whether the measurement MLP also takes the value delta and the time delta since the series'
            previous point, and the time to the end of the observation.
        shape: Whether it takes `ShapeFeatures` instead of the raw value. `CoFormerPredictor.prepare`
            initialises their scale.
        feature_channels: The width of `graph["point"].features`, custom features that it takes too.
        max_feature_channels: Wider features first pass through a linear layer of this size.
        edge_dim: The width of the `edge_attr` of both relations, or a dict with that of some relations.
        relative_time: Whether the attention has the rotary encoding of time of `PointAttentionConv`.
        lag_layers: The number of `LagBlock`s along each series, before the attention.
        intra: Whether to include the intra-variate attention. This and the next three are the ablations of
            the paper's Table II.
        inter: Whether to include the inter-variate attention.
        time_encoding: Whether to include the time code.
        variate_encoding: Whether to include the variate code.

    Attributes:
        out_channels: The size of each output row, `hidden_channels + variate_channels`.

    Raises:
        InputError: If `heads` is not a positive divisor of `hidden_channels`.

    Example:
        >>> from cograph import to_graph
        >>> graph = to_graph(time=[0.0, 0.5, 2.0], variate=[0, 1, 0], value=[0.3, -1.2, 0.8])
        >>> encoder = CoFormer(num_variates=2, hidden_channels=16, heads=2, num_layers=1)
        >>> encoder(graph).shape
        torch.Size([3, 48])
    """

    def __init__(
        self,
        num_variates: int,
        hidden_channels: int = 256,
        heads: int = 8,
        num_layers: int = 4,
        *,
        variate_channels: int = 32,
        time_channels: int | None = None,
        measurement_layers: int = 3,
        dropout: float = 0.1,
        context: bool = False,
        shape: bool = False,
        feature_channels: int = 0,
        max_feature_channels: int | None = None,
        edge_dim: int | dict[EdgeType, int] | None = None,
        relative_time: bool = False,
        lag_layers: int = 0,
        intra: bool = True,
        inter: bool = True,
        time_encoding: bool = True,
        variate_encoding: bool = True,
    ) -> None:
        super().__init__()
        self.num_variates = num_variates
        self.hidden_channels = hidden_channels
        self.heads = heads
        self.num_layers = num_layers
        self.context = context
        self.out_channels = hidden_channels + variate_channels
        self.feature_channels = feature_channels
        self.feature_projection = PointFeatureProjection(feature_channels, max_feature_channels)
        self.relative_time = relative_time

        self.temporal_features = ShapeFeatures(num_variates) if shape else None
        value_channels = ShapeFeatures.out_channels if shape else 1
        delta_channels = DELTA_CHANNELS if context else 0
        self.embedding = PointEmbedding(
            num_variates,
            in_channels=value_channels + delta_channels + self.feature_projection.out_channels,
            hidden_channels=hidden_channels,
            variate_channels=variate_channels,
            time_channels=time_channels or hidden_channels,
            num_layers=measurement_layers,
            time_encoding=time_encoding,
            variate_encoding=variate_encoding,
        )
        self.lags = torch.nn.ModuleList(LagBlock(self.out_channels) for _ in range(lag_layers))
        layer_relations = [relation for relation, enabled in ((INTRA, intra), (INTER, inter)) if enabled]
        self.block_relations = layer_relations * num_layers
        edge_dims = edge_dim if isinstance(edge_dim, dict) else dict.fromkeys(layer_relations, edge_dim)
        create_block = partial(AttentionBlock, self.out_channels, hidden_channels, heads, dropout)
        self.blocks = torch.nn.ModuleList(
            create_block(edge_dim=edge_dims.get(relation), relative_time=relative_time)
            for relation in self.block_relations
        )
        self.norm = PointNorm()

    def forward(
        self,
        graph: HeteroData,
        ranges: tuple[Ranges, Ranges] | None = None,
        *,
        initial_state: CausalState | None = None,
        output_final_state: bool = False,
    ) -> Tensor | tuple[Tensor, CausalState]:
        """Compute equations (1a) to (1e).

        Args:
            graph: A graph or a batch with `N` points.
            ranges: The result of `ranges_of(graph)`, if the caller has it, to skip the neighbour search.
            initial_state: The `CausalState` of earlier points, which the graph's points continue.
            output_final_state: Whether to return `(output, final_state)`.

        Returns:
            The features of each point, `[N, out_channels]`.

        Raises:
            InputError: If the points are invalid, or if their `features` or a relation's `edge_attr` are
                missing, have the wrong shape or would be ignored. On the CPU, also if a time is not finite or
                a variate index is out of range.
        """
        if initial_state is not None or output_final_state:
            return run_with_state(self, graph, self.num_variates, initial_state, output_final_state)
        points = get_point_store(graph, check_x=True)
        ranges = ranges or ranges_of(graph)
        order = get_intra_order(ranges)
        series = series_of(graph, self.num_variates, order) if self.temporal_features or self.lags else None
        neighbors = relations(graph, ranges)
        edge_attrs = self._get_edge_attrs(graph)
        time = points.time if self.relative_time else None

        x = self._build_inputs(graph, order, series)
        x = apply_in_chunks(self.embedding, self.out_channels, x, points.time, points.variate)  # (1a) to (1c)

        if self.lags and series:  # not in the paper
            x = x.index_select(0, series.order)
            for lag_block in self.lags:
                x = lag_block(x, series.segments)
            x = series.restore_order(x)

        num_checkpointed = count_checkpointed_blocks(x, len(self.blocks), self.hidden_channels)
        for depth, (block, relation) in enumerate(zip(self.blocks, self.block_relations, strict=True)):
            run_block = partial(checkpoint, block, use_reentrant=False) if depth < num_checkpointed else block
            edge_index = continue_relation(neighbors[relation], relation)
            x = run_block(x, edge_index, edge_attrs.get(relation), time=time)  # (1d) and (1e)
        return self.norm(x)

    @torch.no_grad()
    def load_pretrained_weights(self, source: "CoFormer", source_variate_index: Tensor) -> None:
        """Copy the weights of a pretrained encoder.

        Args:
            source: An encoder with the same sizes. Its variates may differ. If its `feature_channels` do,
                this encoder's point features start with no effect.
            source_variate_index: The index in `source` of each variate of this encoder, `[V]`. A variate
                with -1 keeps its current weights.
        """
        per_variate_modules = (
            self.temporal_features,
            self.embedding.measurement,
            self.embedding.variate_embedding,
        )
        per_variate_prefixes = tuple(
            f"{name}." for name, module in self.named_modules() if module in per_variate_modules
        )
        source_weights = source.state_dict()
        if source.feature_channels != self.feature_channels:
            source_weights |= self.feature_projection.state_dict(prefix="feature_projection.")
            input_weight = source.embedding.measurement.state_dict()["layers.0.weight"]
            input_weight = input_weight[:, : input_weight.size(1) - source.feature_projection.out_channels]
            padding = (0, 0, 0, self.feature_projection.out_channels)  # the features are the last inputs
            source_weights["embedding.measurement.layers.0.weight"] = F.pad(input_weight, padding)
        is_shared = source_variate_index >= 0
        for name, weight in self.state_dict().items():
            if name.startswith(per_variate_prefixes):
                weight[is_shared] = source_weights[name][source_variate_index[is_shared]]
            else:
                weight.copy_(source_weights[name])

    def _build_inputs(self, graph: HeteroData, order: Tensor, series: Series | None) -> Tensor:
        """Return the `[N, in_channels]` input of the measurement MLP. Column 0 is the value or its level."""
        values = graph[POINT].x
        if self.temporal_features and series:
            values = series.restore_order(self.temporal_features(graph, series))
        inputs = [values]
        if self.context:
            inputs.append(compute_delta_features(graph, order, value=values[:, 0]))
        features = self.feature_projection(graph)
        if self.feature_channels:
            inputs.append(features)
        return torch.cat(inputs, dim=1) if len(inputs) > 1 else values

    def _get_edge_attrs(self, graph: HeteroData) -> dict[EdgeType, Tensor]:
        """Return the `edge_attr` of the intra and inter relations that have one."""
        edge_attrs = {
            relation: store.edge_attr
            for relation, store in graph.edge_items()
            if relation in (INTRA, INTER) and "edge_attr" in store
        }
        for relation in edge_attrs:
            if relation not in self.block_relations:
                raise InputError(f"No attention block would use the edge_attr of {relation}. Remove it.")
        return edge_attrs

    def __repr__(self) -> str:
        sizes = f"hidden_channels={self.hidden_channels}, heads={self.heads}, num_layers={self.num_layers}"
        return f"{type(self).__name__}({self.num_variates}, {sizes})"

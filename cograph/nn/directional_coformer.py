"""CoFormer with directional attention in bounded windows."""

from functools import partial
from typing import cast

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint
from torch_geometric.data import HeteroData
from torch_geometric.typing import EdgeType

from cograph.data import (
    INTER,
    INTRA,
    POINT,
    Series,
    get_batch_index,
    get_intra_order,
    get_point_store,
    ranges_of,
    relations,
    series_of,
)
from cograph.data.causal_state import CausalState
from cograph.data.past_window import PastWindow, open_past_window
from cograph.data.state_carry import get_state_carry, run_with_state
from cograph.errors import InputError
from cograph.nn.concurrent_values import ConcurrentValues
from cograph.nn.directional_attention import (
    DirectionalBlock,
    DirectionalEdges,
    split_edges_by_direction,
    split_ranges_by_direction,
)
from cograph.nn.embedding import VariateLinear
from cograph.nn.lag import LagBlock
from cograph.nn.memory import count_checkpointed_blocks
from cograph.nn.module import Module
from cograph.nn.norm import PointNorm
from cograph.nn.point_features import MAX_PROJECTED_CHANNELS, PointFeatureProjection
from cograph.nn.position_features import PositionFeatures
from cograph.nn.temporal_features import LEVEL_COLUMN, ShapeFeatures
from cograph.ops import Ranges

# The maximum number of positions between a point and its neighbour.
FIRST_LAYER_RADIUS = {INTRA: 3, INTER: 12}
MAX_RADIUS = 256
# The first inputs of the embedding. The concurrent values and the point features follow them.
BASE_CHANNELS = ShapeFeatures.out_channels + PositionFeatures.out_channels


class DirectionalCoFormer(Module):
    """A CoFormer encoder that can recognise the shape of a signal.

    A linear layer for each variate embeds a point's `ShapeFeatures`, its position in the observation's time
    span, and the interpolated values of up to 32 variates. `LagBlock`s follow, and then intra-variate and
    inter-variate attention, whose heads attend to earlier points, to later points, and to both.

    A point attends to its neighbours in the graph, within a window: 3 intra and 12 inter neighbours on each
    side in the first layer, and 256 in the others. Simultaneous points are ordered by variate. The result
    does not depend on the order of the rows or on other observations in the batch. Under a causal rule, it
    does not depend on later points. Call `CoFormerPredictor.prepare` before training.

    Args:
        num_variates: The number of variates.
        hidden_channels: The size of each point's features.
        heads: The number of attention heads for each of the three directions.
        num_layers: The number of pairs of an intra and an inter attention block.
        dropout: The dropout probability on the residual branches of the attention blocks.
        feature_channels: The width of `graph["point"].features`, custom features that are embedded too.
            More than 16 first pass through a linear layer of that size.
        lag_layers: The number of `LagBlock`s along each series, before the attention.
        intra: Whether to include the intra-variate attention.
        inter: Whether to include the inter-variate attention.

    Attributes:
        out_channels: The size of each output row, `hidden_channels`.
        num_outputs: The number of tensors that `encode_blocks` returns.

    Example:
        >>> from cograph import to_graph
        >>> graph = to_graph(time=[0.0, 0.5, 2.0], variate=[0, 1, 0], value=[0.3, -1.2, 0.8])
        >>> DirectionalCoFormer(num_variates=2)(graph).shape
        torch.Size([3, 48])
    """

    def __init__(
        self,
        num_variates: int,
        hidden_channels: int = 48,
        heads: int = 1,
        num_layers: int = 2,
        *,
        dropout: float = 0.0,
        feature_channels: int = 0,
        lag_layers: int = 1,
        intra: bool = True,
        inter: bool = True,
    ) -> None:
        super().__init__()
        self.num_variates = num_variates
        self.hidden_channels = hidden_channels
        self.out_channels = hidden_channels
        self.heads = heads
        self.num_layers = num_layers

        self.temporal_features = ShapeFeatures(num_variates)
        self.position_features = PositionFeatures()
        self.concurrent_values = ConcurrentValues(num_variates)
        self.feature_projection = PointFeatureProjection(feature_channels, MAX_PROJECTED_CHANNELS)
        in_channels = (
            BASE_CHANNELS + self.concurrent_values.out_channels + self.feature_projection.out_channels
        )
        self.embedding = VariateLinear(num_variates, in_channels, hidden_channels)
        self.lags = torch.nn.ModuleList(LagBlock(hidden_channels) for _ in range(lag_layers))
        layer_relations = [relation for relation, enabled in ((INTRA, intra), (INTER, inter)) if enabled]
        self.block_relations = layer_relations * num_layers
        self.block_radii = [
            MAX_RADIUS if layer else FIRST_LAYER_RADIUS[relation]
            for layer in range(num_layers)
            for relation in layer_relations
        ]
        self.blocks = torch.nn.ModuleList(
            DirectionalBlock(hidden_channels, heads, dropout) for _ in self.block_relations
        )
        self.num_outputs = max(1, len(self.blocks))
        self.norm = PointNorm()

    def forward(
        self,
        graph: HeteroData,
        ranges: tuple[Ranges, Ranges] | None = None,
        *,
        initial_state: CausalState | None = None,
        output_final_state: bool = False,
    ) -> Tensor | tuple[Tensor, CausalState]:
        """Compute the normalised output of the last block.

        Args:
            graph: A graph or a batch with `N` points.
            ranges: The result of `ranges_of(graph)`, if the caller has it, to skip the neighbour search.
            initial_state: The `CausalState` of earlier points, which the graph's points continue.
            output_final_state: Whether to return `(output, final_state)`.

        Returns:
            The features of each point, `[N, out_channels]`.

        Raises:
            InputError: If the points or their `features` are missing or have the wrong shape, or a relation
                has an `edge_attr`. On the CPU, also if a time is not finite or a variate index is
                out of range.
        """
        if initial_state is not None or output_final_state:
            return run_with_state(self, graph, self.num_variates, initial_state, output_final_state)
        get_point_store(graph, check_x=True)
        ranges = ranges or ranges_of(graph)
        series = series_of(graph, self.num_variates, get_intra_order(ranges))
        return series.restore_order(self.norm(self.encode_blocks(graph, ranges)[-1]))

    def encode_blocks(self, graph: HeteroData, ranges: tuple[Ranges, Ranges]) -> list[Tensor]:
        """Compute the output of every attention block, or that of the lag blocks if there is none.

        Args:
            graph: A graph or a batch with `N` points.
            ranges: The result of `ranges_of(graph)`.

        Returns:
            `num_outputs` tensors of shape `[N, out_channels]`, sorted by observation, variate and time.
        """
        for relation, edges in graph.edge_items():
            if relation in (INTRA, INTER) and "edge_attr" in edges:
                raise InputError(f"{type(self).__name__} takes no edge_attr. Use CoFormer with edge_dim.")
        series = series_of(graph, self.num_variates, get_intra_order(ranges))
        time_order = _sort_series_by_time(graph, series, ranges[1])
        x = self._embed_points(graph, series, time_order)
        for lag_block in self.lags:
            x = lag_block(x, series.segments)

        outputs = []
        num_checkpointed = count_checkpointed_blocks(x, len(self.blocks), self.out_channels)
        for depth, block in enumerate(self.blocks):
            relation = self.block_relations[depth]
            window = _build_window(graph, ranges, series, time_order, relation, self.block_radii[depth])
            run_block = partial(checkpoint, block, use_reentrant=False) if depth < num_checkpointed else block
            x = run_block(x, window)  # (1d) and (1e) alternate
            outputs.append(x)
        return outputs or [x]

    @torch.no_grad()
    def load_pretrained_weights(self, source: "DirectionalCoFormer", source_variate_index: Tensor) -> None:
        """Copy the weights of a pretrained encoder.

        Args:
            source: An encoder with the same sizes. Its variates may differ.
            source_variate_index: The index in `source` of each variate of this encoder, `[V]`. A variate
                with -1 keeps its current weights.
        """
        self.lags.load_state_dict(source.lags.state_dict())
        self.blocks.load_state_dict(source.blocks.state_dict())
        self.position_features.load_state_dict(source.position_features.state_dict())
        self.position_features.is_frozen = True

        shared = (source_variate_index >= 0).nonzero().squeeze(1)
        source_shared = source_variate_index[shared]
        self.temporal_features.change_scale[shared] = source.temporal_features.change_scale[source_shared]
        self.embedding.bias[shared] = source.embedding.bias[source_shared]

        matches = source_variate_index.unsqueeze(1) == source.concurrent_values.variates
        concurrent = self.concurrent_values
        by_priority = matches.any(1).argsort(descending=True, stable=True)
        concurrent.variates.copy_(by_priority[: concurrent.out_channels].sort().values)
        concurrent.is_frozen = True
        rows, source_rows = matches[concurrent.variates].nonzero().T
        weight = self.embedding.weight[shared]
        source_weight = source.embedding.weight[source_shared]
        weight[:, :BASE_CHANNELS] = source_weight[:, :BASE_CHANNELS]
        weight[:, BASE_CHANNELS:] = 0  # an input that the source lacks starts with no effect
        weight[:, BASE_CHANNELS + rows] = source_weight[:, BASE_CHANNELS + source_rows]
        projection = self.feature_projection
        if projection.in_channels and projection.in_channels == source.feature_projection.in_channels:
            projection.load_state_dict(source.feature_projection.state_dict())
            weight[:, -projection.out_channels :] = source_weight[:, -projection.out_channels :]
        self.embedding.weight[shared] = weight

    def _embed_points(self, graph: HeteroData, series: Series, time_order: Tensor) -> Tensor:
        """Return the `[N, out_channels]` embeddings of equations (1a) to (1c), in `series.order`."""
        temporal_features = self.temporal_features(graph, series)
        inputs = [
            temporal_features,
            self.position_features(graph, series.order),
            self.concurrent_values(graph, series, temporal_features[:, LEVEL_COLUMN], time_order),
            self.feature_projection(graph).index_select(0, series.order),
        ]
        return self.embedding(torch.cat(inputs, dim=1), series.segments.segment_index % self.num_variates)

    def __repr__(self) -> str:
        sizes = f"hidden_channels={self.hidden_channels}, heads={self.heads}, num_layers={self.num_layers}"
        return f"{type(self).__name__}({self.num_variates}, {sizes})"


def _sort_series_by_time(graph: HeteroData, series: Series, inter_ranges: Ranges) -> Tensor:
    """Return the permutation that sorts the rows of `series` by observation, time and variate.

    The order of `inter_ranges` leaves simultaneous points as the graph lists them.
    """
    inter_order = cast(Tensor, inter_ranges.key_order)
    observation_index, _ = get_batch_index(graph)
    time = graph[POINT].time.index_select(0, inter_order)
    observation_index = observation_index.index_select(0, inter_order)
    is_new_time = (time != time.roll(1)) | (observation_index != observation_index.roll(1))
    time_rank = torch.empty_like(inter_order).index_copy(0, inter_order, is_new_time.cumsum(0))
    return time_rank.index_select(0, series.order).argsort(stable=True)


def _build_window(
    graph: HeteroData,
    ranges: tuple[Ranges, Ranges],
    series: Series,
    time_order: Tensor,
    relation: EdgeType,
    radius: int,
) -> Ranges | DirectionalEdges | PastWindow:
    """Return the graph's neighbours in `relation` that are within `radius`, for rows in `series.order`."""
    carry = get_state_carry()
    if carry is not None:
        return open_past_window(carry, relation, split_ranges_by_direction, radius)
    neighbors = relations(graph, ranges)[relation]
    if isinstance(neighbors, Ranges):
        order = time_order if relation == INTER else None
        return split_ranges_by_direction(Ranges(neighbors.start, neighbors.stop, order, order), radius)
    series_row = series.order.argsort()
    position = time_order.argsort() if relation == INTER else torch.arange(len(time_order)).to(time_order)
    return split_edges_by_direction(series_row[neighbors], position, radius)

"""An encoder and a readout as one model."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from cograph.data import POINT, get_batch_index, get_intra_order, ranges_of
from cograph.data.causal_state import CausalState
from cograph.data.graph import get_graph_attributes
from cograph.data.memo import with_forward_cache
from cograph.data.neighbors import get_neighbor_rule
from cograph.data.state_carry import get_state_carry, run_with_state
from cograph.errors import InputError
from cograph.nn.branch_readout import BranchReadout
from cograph.nn.chunk_grid import run_grid_in_chunks
from cograph.nn.chunk_pass import ChunkPlan, needs_chunks, run_in_chunks
from cograph.nn.coformer import CoFormer
from cograph.nn.directional_attention import DirectionalAttentionConv
from cograph.nn.directional_coformer import DirectionalCoFormer
from cograph.nn.lag import LagConv
from cograph.nn.mean_readout import MeanReadout
from cograph.nn.module import Module
from cograph.nn.moment_readout import MomentReadout
from cograph.nn.point_features import PointFeatureEncoder
from cograph.nn.query_readout import QueryReadout
from cograph.nn.receptive_field import (
    estimate_activation_bytes,
    find_hop_paths,
    has_intra_attention,
    supports_chunks,
)
from cograph.nn.value_readout import ValueReadout
from cograph.nn.variatewise_heads import VariatewiseHeads
from cograph.ops import Ranges

# `prepare` stops after the batch that reaches either limit.
MAX_INITIALIZATION_POINTS = 500_000
MAX_INITIALIZATION_SERIES = 200_000  # observations times variates
PREPROCESSED = "is_preprocessed"  # the graph-level attribute that the transform of `build_network` sets


class CoFormerPredictor(Module):
    """The system of the paper's Figure 3: an encoder followed by a readout.

    It returns logits or values for each observation, including those with no points. With a `QueryReadout` or
    a `ValueReadout`, it returns them for each query instead. With a `MeanReadout` or a `SlotReadout`, it
    supports `torch.compile(fullgraph=True, dynamic=True)`.

    A batch whose activations would not fit the memory budget is processed in overlapping chunks, with the
    same outputs and gradients. That requires bounded neighbourhoods (`intra_k`) and no explicit edges.

    Args:
        encoder: Computes the features of each point. It may be None if the readout has `in_channels=0`.
        readout: Maps those features to outputs, once for each head of its ensemble.
        feature_encoder: Without an encoder, gives the readout the graph's point `features` instead.

    Attributes:
        requires_transform: Whether a graph that skipped the transform of `cograph.build_network` raises
            `InputError`. That function sets it.

    Raises:
        InputError: If the encoder and the readout differ in `num_variates`.

    Example:
        >>> from cograph import to_graph
        >>> graph = to_graph(time=[0.0, 0.5, 2.0], variate=[0, 1, 0], value=[0.3, -1.2, 0.8])
        >>> encoder = CoFormer(num_variates=2, hidden_channels=16, heads=2, num_layers=1)
        >>> model = CoFormerPredictor(encoder, MeanReadout(2, encoder.out_channels, out_channels=3))
        >>> model(graph).shape
        torch.Size([1, 3])
    """

    requires_transform = False

    def __init__(
        self,
        encoder: CoFormer | DirectionalCoFormer | None,
        readout: BranchReadout | MeanReadout | MomentReadout | QueryReadout | VariatewiseHeads | ValueReadout,
        feature_encoder: PointFeatureEncoder | None = None,
    ) -> None:
        super().__init__()
        if encoder is not None and encoder.num_variates != readout.num_variates:
            raise InputError(
                f"The encoder has {encoder.num_variates} variates and the readout {readout.num_variates}. "
                "Pass the same num_variates to both."
            )
        self.encoder = encoder
        self.readout = readout
        self.feature_encoder = feature_encoder

    def forward(
        self,
        graph: HeteroData,
        ranges: tuple[Ranges, Ranges] | None = None,
        *,
        initial_state: CausalState | None = None,
        output_final_state: bool = False,
    ) -> Tensor | tuple[Tensor, CausalState]:
        """Compute the mean output of the readout's heads, which a `BranchReadout` weights.

        Args:
            graph: A graph or a batch with `G` observations.
            ranges: The result of `ranges_of(graph)`, if the caller has it, to skip the neighbour search.
            initial_state: The `CausalState` of earlier points, which the graph's points continue.
            output_final_state: Whether to return `(output, final_state)`.

        Returns:
            `[G, out_channels]`, or `[Q, out_channels]` if the readout predicts at queries.
        """
        if initial_state is not None or output_final_state:
            return run_with_state(self, graph, self.readout.num_variates, initial_state, output_final_state)
        outputs = self.forward_heads(graph, ranges)
        if isinstance(self.readout, BranchReadout):
            return self.readout.mix_branches(outputs)
        return outputs.mean(0)

    @with_forward_cache
    def forward_heads(self, graph: HeteroData, ranges: tuple[Ranges, Ranges] | None = None) -> Tensor:
        """Compute the output of each of the readout's heads, so that each can train on its own loss.

        Args:
            graph: A graph or a batch with `G` observations.
            ranges: The result of `ranges_of(graph)`, if the caller has it, to skip the neighbour search.

        Returns:
            `[num_heads, G, out_channels]`, with `Q` instead of `G` if the readout predicts at queries.
        """
        return self._run_readout(self.readout, graph, ranges)

    @with_forward_cache
    def embed(self, graph: HeteroData, ranges: tuple[Ranges, Ranges] | None = None) -> Tensor:
        """Compute the readout's embedding of each observation.

        Args:
            graph: A graph or a batch with `G` observations.
            ranges: The result of `ranges_of(graph)`, if the caller has it, to skip the neighbour search.

        Returns:
            `[G, channels]`, or `[Q, channels]` with a `QueryReadout`.
        """
        return self._run_readout(self.readout.embed, graph, ranges)

    @torch.no_grad()
    def prepare(self, batches: Iterable[HeteroData]) -> None:
        """Initialise the data-dependent buffers: feature scales, quantile bins and the time grid's step.

        Call it before training. It does nothing if no submodule has such buffers.

        Args:
            batches: Training batches, which are read until they total 500,000 points or 200,000 series.
        """
        initializers = [
            module.initialize_from_data
            for module in self.modules()
            if hasattr(module, "initialize_from_data")
        ]
        if not initializers:
            return
        first_batches = self._collect_first_batches(batches)
        if not first_batches:
            return
        for initialize in reversed(initializers):  # submodules before their parent, which uses them
            initialize(first_batches)  # type: ignore[operator]

    def takes_chunks(self, intra_k: int | None) -> bool:
        """Return whether a long batch whose rule has `intra_k` is processed in chunks."""
        reads_whole_series = not intra_k and has_intra_attention(self.encoder)
        return supports_chunks(self.encoder, self.readout) and not reads_whole_series

    def get_hidden_weights(self) -> list[Tensor]:
        """Return the hidden weight matrices that the Muon optimiser should update."""
        weights: list[Tensor] = [module.weight for module in self.modules() if isinstance(module, LagConv)]
        for module in self.modules():
            if isinstance(module, DirectionalAttentionConv):
                weights += [module.lin_qkv.weight, module.lin_out.weight]
        if isinstance(self.readout, QueryReadout | ValueReadout):
            weights += self.readout.get_hidden_weights()
        return weights

    def _collect_first_batches(self, batches: Iterable[HeteroData]) -> list[HeteroData]:
        first_batches = []
        num_points = 0
        num_series = 0
        for graph in batches:
            first_batches.append(graph)
            _, num_observations = get_batch_index(graph)
            num_points += len(graph[POINT].time)
            num_series += num_observations * self.readout.num_variates
            if num_points >= MAX_INITIALIZATION_POINTS or num_series >= MAX_INITIALIZATION_SERIES:
                break
        return first_batches

    def _run_readout(
        self, function: Callable[..., Tensor], graph: HeteroData, ranges: tuple[Ranges, Ranges] | None
    ) -> Tensor:
        """Apply `function`, a method of the readout, to the encoded points, in chunks if they are many."""
        plan = self._plan_chunks(graph)
        if plan is None:
            x, order = self._encode_points(graph, ranges)
            return function(x, graph, order)
        run_network = partial(self._run_readout, function, ranges=None)
        if isinstance(self.readout, MomentReadout):
            encode_points = partial(self._encode_points, ranges=None)
            return run_grid_in_chunks(run_network, graph, plan, self.readout, encode_points)
        return run_in_chunks(run_network, graph, plan, partial(self._run_on_chunk, run_network))

    def _plan_chunks(self, graph: HeteroData) -> ChunkPlan | None:
        """Return the plan for processing `graph` in chunks, or None if it takes one pass."""
        if torch.compiler.is_compiling() or not supports_chunks(self.encoder, self.readout):
            return None
        bytes_per_point = estimate_activation_bytes(self.encoder, torch.is_grad_enabled())
        if not needs_chunks(graph, bytes_per_point):
            return None
        *_, intra_k, is_causal = get_neighbor_rule(graph)[0].tolist()
        if not self.takes_chunks(intra_k):
            return None
        paths = find_hop_paths(self.encoder, self.readout, bool(is_causal))
        return ChunkPlan(self.readout.num_variates, paths, bytes_per_point)

    def _run_on_chunk(self, run_network: Callable[[HeteroData], Tensor], chunk: HeteroData) -> None:
        """Run with the readout in evaluation mode, so that a chunk updates no running statistics."""
        training_modules = [module for module in self.readout.modules() if module.training]
        for module in training_modules:
            module.training = False
        try:
            run_network(chunk)
        finally:
            for module in training_modules:
                module.training = True

    def _encode_points(self, graph: HeteroData, ranges: tuple[Ranges, Ranges] | None) -> tuple[Any, Tensor]:
        """Return the point features as the readout takes them, and the order of the points by series.

        The features are `[N, 0]` without an encoder. A `BranchReadout` takes a list of them, in that order.
        """
        ranges = ranges or ranges_of(graph)
        if self.requires_transform and PREPROCESSED not in get_graph_attributes(graph):
            raise InputError(
                "This network takes scaled graphs. Apply the transform that build_network returned to each "
                "graph before batching: [transform(graph) for graph in data], or data.transform = transform."
            )
        if get_state_carry() is not None and not isinstance(self.readout, QueryReadout):
            raise InputError(f"A {type(self.readout).__name__} has no state. Use a QueryReadout.")
        order = get_intra_order(ranges)
        takes_blocks = isinstance(self.readout, BranchReadout)
        if takes_blocks and isinstance(self.encoder, DirectionalCoFormer):
            return self.encoder.encode_blocks(graph, ranges), order
        if self.encoder is not None:
            x = self.encoder(graph, ranges)
        elif self.feature_encoder is not None:
            x = self.feature_encoder(graph)
        else:
            x = graph[POINT].x[:, :0]
        return [x.index_select(0, order)] if takes_blocks else x, order

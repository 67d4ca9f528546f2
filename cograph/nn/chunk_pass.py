"""Evaluation of a network on a long batch in overlapping chunks, with the result of one whole pass.

The network itself runs on each chunk, which is a graph of some consecutive points and their halo. Only its
reductions over whole series differ, and they get the active pass from `get_chunk_pass`.

1. On a chunk, a reduction records the contribution of the chunk's own points, and returns zeros. The
   network's output is discarded. Attention pooling takes a second round, since its query is a mean.
2. The network then runs on the first and the last point of each series. Each reduction returns its result
   over all chunks, so the output is that of the whole batch.

With gradients, each chunk is recomputed in the backward pass, so only one holds activations at a time.
"""

from collections.abc import Callable, Sequence
from contextvars import Context, ContextVar
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint
from torch_geometric.data import HeteroData

from cograph.data import POINT, Series
from cograph.data.chunked_batch import Chunk, ChunkedBatch, index_batch
from cograph.data.halo import HopPath
from cograph.data.memo import with_forward_cache
from cograph.data.neighbors import get_neighbor_rule
from cograph.data.point_source import has_point_source
from cograph.nn.chunk_reductions import OwnRows, PartialAttention, PartialPooling
from cograph.nn.memory import get_activation_budget
from cograph.ops import pool_segments
from cograph.ops.library import is_traced

# As fractions of the activation budget. Chunks cost another forward pass in training, so they start later.
CHUNK_BUDGET_FRACTION = 1 / 8
MAX_INFERENCE_BUDGET_FRACTION = 1 / 4
MAX_TRAINING_BUDGET_FRACTION = 1 / 2

_active_pass: ContextVar["ChunkPass | None"] = ContextVar("cograph chunk pass", default=None)


class ChunkPlan(NamedTuple):
    """What a function of a graph reads, and the memory that it needs."""

    num_variates: int
    paths: Sequence[HopPath]
    bytes_per_point: int

    def count_chunk_points(self, device: torch.device) -> int:
        """Return the number of points in a chunk, without its halo."""
        return max(1, int(CHUNK_BUDGET_FRACTION * get_activation_budget(device) / self.bytes_per_point))


class ChunkPass:
    """One forward pass over the points of `batch` at `rows`.

    Args:
        batch: The whole batch.
        rows: The ascending rows of the points in this pass.
        chunk: The chunk whose contributions are recorded, or None if all reductions have their results.
        results: The result of each finished reduction, by the index of its call within a pass.

    Attributes:
        partials: The contribution of `chunk` to each reduction, by the same index.
        needs_next_round: Whether a reduction was skipped, because it depends on one of `partials`.
    """

    def __init__(
        self,
        batch: ChunkedBatch,
        rows: np.ndarray,
        chunk: Chunk | None = None,
        results: dict[int, Tensor] | None = None,
    ) -> None:
        self.batch = batch
        self.rows = rows
        self.chunk = chunk
        self.results = results or {}
        self.partials: dict[int, Any] = {}
        self.needs_next_round = False
        self._call_count = 0

    def run_function[Result](self, function: Callable[[HeteroData], Result]) -> Result:
        """Apply `function` to the graph of `rows`, with this pass active and with its own forward cache."""
        context = Context()
        context.run(_active_pass.set, self)
        return context.run(with_forward_cache(function), self.batch.load_graph(self.rows))

    def pool_series(self, x: Tensor, ptr: Tensor) -> Tensor:
        """Compute `pool_segments` over the whole series."""
        call_index = self._register_call()
        if call_index in self.results:
            return self.results[call_index]
        self.partials[call_index] = PartialPooling.from_rows(x, ptr, self.own_rows)
        return x.new_zeros(len(ptr) - 1, 3, x.size(1))

    def attend_series(self, query: Tensor, key: Tensor, value: Tensor, ptr: Tensor) -> Tensor:
        """Compute `attend` from one query for each series over the whole series."""
        call_index = self._register_call()
        if call_index in self.results:
            return self.results[call_index].to(query.dtype)
        if self.partials:
            self.needs_next_round = True
        else:
            self.partials[call_index] = PartialAttention.from_rows(query, key, value, ptr, self.own_rows)
        return torch.zeros_like(query)

    def get_series_sizes(self) -> Tensor:
        """Return the number of points in each whole series, `[S]`."""
        return self._to_tensor(self.batch.index.sizes)

    def get_value_statistics(self) -> Tensor:
        """Return the mean, standard deviation, minimum and maximum of each whole series, `[S, 4]`."""
        mean, variance, minimum, maximum, _ = self.batch.index.statistics
        return self._to_tensor(np.stack([mean, np.sqrt(variance), minimum, maximum], axis=1))

    def get_moments(self, series: Series) -> Tensor:
        """Return the `[2, N]` float64 mean and variance of each point's series, with rows in `series.order`.

        They are those of the whole series or, in a causal one, of its points so far.
        """
        index = self.batch.index
        series_index = series.segments.segment_index
        moments = self._to_tensor(np.stack([index.statistics.mean, index.statistics.variance]))
        moments = moments.index_select(1, series_index)
        if index.running_moments is None:
            return moments
        running_moments = self._to_tensor(index.running_moments[:, self.rows]).index_select(1, series.order)
        return running_moments.where(series.segments.causal[series_index], moments)

    @cached_property
    def own_rows(self) -> OwnRows:
        """The rows of each series that belong to `chunk` itself."""
        assert self.chunk is not None
        index = self.batch.index
        start, stop, halo = self.chunk
        series = np.arange(len(index.sizes))
        start_position = index.find_positions(series, np.full_like(series, start))
        stop_position = index.find_positions(series, np.full_like(series, stop))
        size = stop_position - start_position
        offset = np.bincount(index.find_series(halo[halo < start]), minlength=len(series))
        has_last = (size > 0) & (stop_position == index.ptr[1:])
        return OwnRows(*map(self._to_tensor, (offset, size, size / index.sizes.clip(min=1), has_last)))

    def _register_call(self) -> int:
        self._call_count += 1
        return self._call_count

    def _to_tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.batch.device)


def get_chunk_pass() -> ChunkPass | None:
    """Return the active pass, or None if the graph that the network is running on has all its points."""
    return None if torch.compiler.is_compiling() else _active_pass.get()


def pool_series(x: Tensor, ptr: Tensor) -> Tensor:
    """Compute `pool_segments`, where the segments are the series of the graph, which may be a chunk."""
    chunk_pass = get_chunk_pass()
    return pool_segments(x, ptr) if chunk_pass is None else chunk_pass.pool_series(x, ptr)


def count_series_points(ptr: Tensor) -> Tensor:
    """Return `ptr.diff()`, where the segments are the series of the graph, which may be a chunk."""
    chunk_pass = get_chunk_pass()
    return ptr.diff() if chunk_pass is None else chunk_pass.get_series_sizes()


def get_max_whole_bytes(device: torch.device, training: bool) -> float:
    """Return the size of the activations above which a batch is processed in chunks."""
    fraction = MAX_TRAINING_BUDGET_FRACTION if training else MAX_INFERENCE_BUDGET_FRACTION
    return fraction * get_activation_budget(device)


def needs_chunks(graph: HeteroData, bytes_per_point: int) -> bool:
    """Return whether `graph` is too large for one pass, and is of a kind that can be divided.

    Explicit edges, gradients with respect to the values, and several neighbour rules prevent that.
    """
    if torch.compiler.is_compiling() or not isinstance(graph, HeteroData) or POINT not in graph.node_types:
        return False
    x = graph[POINT].get("x")
    if x is None or is_traced(x) or x.requires_grad or get_chunk_pass() is not None:
        return False
    if has_point_source(graph):
        return True
    if len(x) * bytes_per_point <= get_max_whole_bytes(x.device, torch.is_grad_enabled()):
        return False
    if any(len(store) for store in graph.edge_stores) or (
        x.is_cuda and torch.cuda.is_current_stream_capturing()
    ):
        return False
    return len(get_neighbor_rule(graph).unique(dim=0)) == 1


def run_in_chunks[Result](
    function: Callable[[HeteroData], Result],
    graph: HeteroData,
    plan: ChunkPlan,
    chunk_function: Callable[[HeteroData], object] | None = None,
) -> Result:
    """Compute `function(graph)` in chunks.

    Args:
        function: Returns results for each series or observation. Apart from the reductions of `ChunkPass`,
            it may use only the first and the last point of each series.
        graph: A graph or a batch for which `needs_chunks` is true.
        plan: What the inputs of those reductions read.
        chunk_function: Replaces `function` on the chunks, if that has side effects.
    """
    batch = index_batch(graph, plan.num_variates)
    chunks = batch.split_points(plan.paths, plan.count_chunk_points(batch.device), 0, batch.index.num_points)
    results: dict[int, Tensor] = {}
    needs_next_round = True
    while needs_next_round:
        totals: dict[int, Any] = {}
        for chunk in chunks:
            reduce_chunk = partial(_reduce_chunk, chunk_function or function, batch, chunk, results)
            partials, needs_next_round = recompute_in_backward(reduce_chunk, batch.device)
            totals = {
                call_index: totals[call_index].merge_chunks(part) if call_index in totals else part
                for call_index, part in partials.items()
            }
        results = results | {call_index: total.compute_result() for call_index, total in totals.items()}
    return ChunkPass(batch, batch.end_rows, results=results).run_function(function)


def recompute_in_backward[Result](function: Callable[[], Result], device: torch.device) -> Result:
    """Call `function` without saving its activations, which are on `device`."""
    if not torch.is_grad_enabled():
        return function()
    # `checkpoint` restores the random state and the autocast mode of the device of its arguments.
    return checkpoint(lambda _: function(), torch.empty(0, device=device), use_reentrant=False)


def _reduce_chunk(
    function: Callable[[HeteroData], object], batch: ChunkedBatch, chunk: Chunk, results: dict[int, Tensor]
) -> tuple[dict[int, Any], bool]:
    chunk_pass = ChunkPass(batch, chunk.get_rows(), chunk, results)
    chunk_pass.run_function(function)
    return chunk_pass.partials, chunk_pass.needs_next_round

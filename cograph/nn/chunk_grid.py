"""The time grid of a `MomentReadout` on a chunked batch.

A grid may have a node for every few points, or one for millions. So it is divided into overlapping windows
of nodes, and the points of each window into chunks, whose sums are added.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.data import HeteroData

from cograph.data import readings_of, series_of
from cograph.data.chunked_batch import Chunk, ChunkedBatch, index_batch
from cograph.data.halo import LazyArray
from cograph.data.point_source import PointSource
from cograph.data.points import searchsorted_spans
from cograph.data.series_rows import iter_row_blocks
from cograph.nn.chunk_pass import ChunkPass, ChunkPlan, recompute_in_backward
from cograph.nn.chunk_reductions import OwnRows, PartialPooling
from cograph.nn.lag import DEFAULT_WINDOW
from cograph.nn.moment_readout import MomentReadout
from cograph.ops import ResamplingIndex, Segments, TimeGrid, resample_points
from cograph.ops.time_grid import GRID_TOLERANCE, MAX_DELTA_STEPS

PointEncoder = Callable[[HeteroData], tuple[Tensor, Tensor]]  # returns the readout's `x` and `order`


class LazyGrid:
    """The grid of `build_time_grid` for the rows `start:stop` of one observation, computed on demand.

    Attributes:
        size: The number of nodes.
    """

    def __init__(
        self, source: PointSource, start: int, stop: int, step: float, grid_size: int | None
    ) -> None:
        self.source = source
        self._max_delta = MAX_DELTA_STEPS * step
        self._tolerance = GRID_TOLERANCE * min(step, 1.0)
        self._bounds = [(start + rows[0], start + rows[-1] + 1) for rows in iter_row_blocks(stop - start)]
        self._stop = stop
        self._offsets = [0.0]  # the compressed time of each block's first row, and then of the last row
        for block in range(len(self._bounds)):
            _, compressed_time = self._load_block(block)
            self._offsets.append(compressed_time[-1])
        span = self._offsets[-1]
        self.size = grid_size or math.ceil(span / step - GRID_TOLERANCE) + 1
        self._step = span / max(grid_size - 1, 1) if grid_size else step

    def compute_times(self, start: int, stop: int) -> np.ndarray:
        """Return the times of the nodes `start:stop`."""
        compressed_grid = np.arange(start, stop) * self._step
        node_block = np.searchsorted(self._offsets[:-1], compressed_grid + self._tolerance, "right") - 1
        parts = []
        for block in np.unique(node_block):
            time, compressed_time = self._load_block(block)
            block_grid = compressed_grid[node_block == block]
            previous = compressed_time.searchsorted(block_grid + self._tolerance, "right") - 1
            parts.append(time[previous] + (block_grid - compressed_time[previous]))
        return np.concatenate(parts)

    def _load_block(self, block: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the times and the compressed times of a block and of the row after it."""
        start, stop = self._bounds[block]
        time = self.source.get_times(np.arange(start, min(stop + 1, self._stop)))
        return time, np.append(self._offsets[block], np.diff(time).clip(max=self._max_delta)).cumsum()


@dataclass
class _GridPooling:
    """Pools the levels of the grid of one observation that has points."""

    readout: MomentReadout
    encode_points: PointEncoder
    batch: ChunkedBatch
    plan: ChunkPlan
    observation: int

    def __post_init__(self) -> None:
        readout = self.readout
        self.start_row, self.stop_row = self.batch.source.ptr[
            self.observation : self.observation + 2
        ].tolist()
        grid_size = int(readout.grid_size) if readout.stretch and not self.batch.rule.causal else None
        self.grid = LazyGrid(self.batch.source, self.start_row, self.stop_row, float(readout.step), grid_size)
        self.chunk_points = self.plan.count_chunk_points(self.batch.device)
        # It covers the reach of all levels, and is a multiple of the coarsest one's stride.
        self.halo_nodes = DEFAULT_WINDOW << len(readout.blocks)

    def pool_levels(self) -> Tensor:
        """Return the mean, the maximum and the last node of each level, `[num_levels, 3, channels]`."""
        window_size = self.halo_nodes * max(
            2, self.chunk_points // (len(self.readout.variates) * self.halo_nodes)
        )
        if self.grid.size <= window_size:
            return self._pool_window(0, self.grid.size).compute_result()
        windows = (
            partial(self._pool_window, start, min(start + window_size, self.grid.size))
            for start in range(0, self.grid.size, window_size)
        )
        parts = (recompute_in_backward(pool_window, self.batch.device) for pool_window in windows)
        return reduce(PartialPooling.merge_chunks, parts).compute_result()

    def _pool_window(self, start: int, stop: int) -> PartialPooling:
        """Return the contribution of the nodes `start:stop`, with one row for each level."""
        window_start = max(start - self.halo_nodes, 0)
        hidden = self._embed_nodes(window_start, min(stop + self.halo_nodes, self.grid.size))
        is_causal = torch.tensor([self.batch.rule.causal], device=hidden.device)
        segments = Segments.from_lengths(torch.tensor([len(hidden)], device=hidden.device), is_causal)
        parts = []
        for level, (x, level_segments) in enumerate(self.readout.iter_levels(hidden, segments)):
            size = math.ceil(stop / 2**level) - (start >> level)
            fraction = size / math.ceil(self.grid.size / 2**level)
            columns = (start - window_start) >> level, size, fraction, stop == self.grid.size
            own_rows = OwnRows(*(torch.from_numpy(np.array([column])).to(x.device) for column in columns))
            parts.append(PartialPooling.from_rows(x, level_segments.ptr, own_rows))
        return PartialPooling(*map(torch.cat, zip(*parts, strict=True)))

    def _embed_nodes(self, start: int, stop: int) -> Tensor:
        """Return the input of the first level at the nodes `start:stop`, inexact at an inner end."""
        node_time = self.grid.compute_times(start, stop)
        cutoff = node_time + (float(self.batch.attributes["tolerance"][self.observation]) + GRID_TOLERANCE)
        bounds = np.full(2, self.start_row), np.full(2, self.stop_row)
        start_row, stop_row = searchsorted_spans(
            LazyArray(self.batch.source.get_times), *bounds, cutoff[[0, -1]]
        )
        start_row = max(start_row - 1, self.start_row) if start else self.start_row
        stop_row = stop_row if stop < self.grid.size else self.stop_row
        chunks = self.batch.split_points(self.plan.paths, self.chunk_points, start_row, stop_row)

        # A node's interpolation belongs to the last chunk that starts at or before it.
        chunk_times = self.batch.source.get_times(np.array([chunk.start for chunk in chunks[1:]], np.int64))
        node_chunk = torch.from_numpy(chunk_times.searchsorted(cutoff, "right")).to(self.batch.device)
        grid = self._build_grid(node_time)

        def iter_parts() -> Iterator[tuple[Tensor, ...]]:
            for number, chunk in enumerate(chunks):
                sum_chunk = partial(self._sum_chunk, chunk, grid, (node_chunk == number).unsqueeze(1))
                yield recompute_in_backward(sum_chunk, self.batch.device) if len(chunks) > 1 else sum_chunk()

        sums, counts, distance = reduce(lambda total, part: tuple(map(torch.add, total, part)), iter_parts())
        conv = self.readout.interpolation_conv
        coverage = ResamplingIndex(
            torch.zeros_like(counts), counts, counts, counts, distance, distance
        ).coverage()
        return conv.apply_weights(sums / (1 + counts).unsqueeze(2)) + conv.lin_coverage(
            coverage.to(sums.dtype)
        )

    def _build_grid(self, node_time: np.ndarray) -> TimeGrid:
        sizes = torch.zeros(len(self.batch.source.ptr) - 1, dtype=torch.long, device=self.batch.device)
        sizes[self.observation] = len(node_time)
        segments = Segments.from_lengths(
            sizes, torch.full_like(sizes, self.batch.rule.causal, dtype=torch.bool)
        )
        return TimeGrid(torch.from_numpy(node_time).to(self.batch.device), segments)

    def _sum_chunk(self, chunk: Chunk, grid: TimeGrid, is_own_node: Tensor) -> tuple[Tensor, ...]:
        """Return the chunk's part of the `[M, V, C]` sums, and of the `[M, V]` point counts and distances."""
        chunk_pass = ChunkPass(self.batch, chunk.get_rows(), chunk)

        def sum_points(graph: HeteroData) -> tuple[Tensor, ...]:
            readout = self.readout
            x, order = self.encode_points(graph)
            series = series_of(graph, readout.num_variates, order)
            features = F.pad(readout.compute_point_features(x, graph, series), (0, 0, 0, 1))
            sources = readings_of(graph, series, grid, readout.variates)

            own_start = series.segments.ptr[:-1] + chunk_pass.own_rows.offset
            grid_series = self.observation * readout.num_variates + readout.variates
            bounds = own_start[grid_series], (own_start + chunk_pass.own_rows.size)[grid_series]
            zero_row = len(features) - 1
            sources = sources._replace(
                start=sources.start.clamp(*bounds),
                stop=sources.stop.clamp(*bounds),
                before=sources.before.where(is_own_node, zero_row),
                after=sources.after.where(is_own_node, zero_row),
            )
            counts = sources.stop - sources.start
            sums = resample_points(features, sources) * (1 + counts).unsqueeze(2)
            return sums, counts, sources.distance.where(is_own_node, 0.0)

        return chunk_pass.run_function(sum_points)


def run_grid_in_chunks(
    function: Callable[[HeteroData], Tensor],
    graph: HeteroData,
    plan: ChunkPlan,
    readout: MomentReadout,
    encode_points: PointEncoder,
) -> Tensor:
    """Compute `function(graph)` like `run_in_chunks`, for a network that ends in `readout`."""
    batch = index_batch(graph, plan.num_variates)
    weight = readout.interpolation_conv.weight
    empty_levels = weight.new_zeros(len(readout.blocks), 3, len(weight))
    pooled_levels = [
        _GridPooling(readout, encode_points, batch, plan, observation).pool_levels() if size else empty_levels
        for observation, size in enumerate(np.diff(batch.source.ptr))
    ]
    results = {0: torch.stack(pooled_levels).flatten(1)}
    return ChunkPass(batch, batch.end_rows, results=results).run_function(function)

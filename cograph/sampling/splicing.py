"""Training examples that are concatenated from random parts of one observation.

In a spliced example, neither the elapsed time nor the preceding labels predict a label, and the history
begins anywhere in the observation. In a resized window, the duration does not predict it. Both change only
the training batches, so any network can train on them.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch_geometric.data import Batch

from cograph.data import POINT, QUERY, Points, QueryTimes, to_batch
from cograph.data.batch import add_query_nodes, update_batch_slices
from cograph.data.graph import get_graph_attributes
from cograph.data.points import expand_spans, searchsorted_spans, sizes_to_ptr
from cograph.sampling.batch_source import BatchSource

CHUNKS_PER_EXAMPLE = 4  # of a long observation, from which one example takes its blocks
# An example's mean block length is log-uniform between these multiples of `block_length`.
BLOCK_LENGTH_FACTORS = (0.25, 2.0)
CANDIDATE_BLOCK_FACTOR = 4  # a chunk may have queries in only half of its points, and blocks are clipped
QUERY_LABEL_ATTRIBUTES = ("y", "weight")
# A resized window lasts as long as a random window, times a log-uniform factor between these.
DURATION_FACTORS = (0.25, 1.5)
MAX_WINDOW_REPEATS = 8


class Blocks(NamedTuple):
    """`B` ranges of consecutive queries of a batch, each with the points since the query before it."""

    example_index: np.ndarray  # the example that the block becomes part of, in ascending order
    graph_index: np.ndarray  # the graph that it is taken from
    query_start: np.ndarray
    query_stop: np.ndarray
    point_start: np.ndarray
    point_stop: np.ndarray
    start_time: np.ndarray  # exclusive


@dataclass
class SplicedBatchSource:
    """The examples of `source`, of which a random fraction is replaced by spliced ones of a similar size.

    Attributes:
        source: Examples with query nodes, targets and weights.
        training_indices: The examples of `source` that blocks may be taken from.
        probability: The probability that an example is spliced.
        block_length: The typical number of queries in a block.
    """

    source: BatchSource
    training_indices: np.ndarray
    probability: float
    block_length: float

    def __post_init__(self) -> None:
        self.inputs = self.source.inputs
        self.sizes = self.source.sizes
        self.observation_index = self.source.observation_index
        data = self.inputs.data
        self._point_counts = data.sizes
        self._query_counts = data.query_counts
        # The chunks of the observation of example `i` are `_chunks[_chunk_start[i]:_chunk_stop[i]]`.
        self._chunks = self.training_indices[data.rows[self.training_indices].argsort(kind="stable")]
        self._chunk_start = data.rows[self._chunks].searchsorted(data.rows, "left")
        self._chunk_stop = data.rows[self._chunks].searchsorted(data.rows, "right")

    def build_batch(self, indices: np.ndarray, rng: np.random.Generator) -> Batch:
        """Return a graph for each of `indices`, which must be among `training_indices`."""
        is_spliced = rng.random(len(indices)) < self.probability
        shape = CHUNKS_PER_EXAMPLE, len(indices)
        random_chunks = self._chunks[
            rng.integers(self._chunk_start[indices], self._chunk_stop[indices], shape)
        ]
        loaded_indices, graph_index = np.unique(
            np.where(is_spliced, random_chunks, indices), return_inverse=True
        )
        batch = self.source.build_batch(loaded_indices, rng)
        blocks = self._sample_blocks(batch, indices, graph_index, is_spliced, rng)
        return concatenate_blocks(batch, blocks)

    def _sample_blocks(
        self,
        batch: Batch,
        indices: np.ndarray,
        chunk_graphs: np.ndarray,
        is_spliced: np.ndarray,
        rng: np.random.Generator,
    ) -> Blocks:
        """Sample blocks from the graphs `[chunks, G]` `chunk_graphs`. An unspliced example is one block."""
        factors = _draw_log_uniform(BLOCK_LENGTH_FACTORS, len(indices), rng)
        mean_length = (self.block_length * factors).clip(min=1)
        candidate_counts = CANDIDATE_BLOCK_FACTOR * np.ceil(self._query_counts[indices] / mean_length)
        candidate_counts = np.where(is_spliced, candidate_counts, 1).astype(np.int64)
        example_index = np.arange(len(indices)).repeat(candidate_counts)
        graph_index = chunk_graphs[rng.integers(len(chunk_graphs), size=len(example_index)), example_index]

        query_ptr = batch[QUERY].ptr.numpy()
        first_query = query_ptr[graph_index]
        last_stop = query_ptr[graph_index + 1]
        length = rng.geometric(1 / mean_length[example_index])
        # A block may extend past either end and is clipped, so that every query is equally likely.
        start = rng.integers(first_query - length + 1, last_stop)
        is_whole = ~is_spliced[example_index]
        query_start = np.where(is_whole, first_query, start.clip(min=first_query))
        query_stop = np.where(is_whole, last_stop, (start + length).clip(max=last_stop))
        blocks = _find_block_points(batch, example_index, graph_index, query_start, query_stop, is_whole)

        block_sizes = blocks.point_stop - blocks.point_start
        first_block = sizes_to_ptr(candidate_counts)[example_index]
        point_ptr = sizes_to_ptr(block_sizes)
        midpoint = point_ptr[:-1] - point_ptr[first_block] + block_sizes / 2
        is_kept = midpoint <= self._point_counts[indices][example_index]
        is_kept[first_block] = True
        return Blocks(*(column[is_kept] for column in blocks))


@dataclass
class ResizedBatchSource:
    """The windows of `source`, of which a random fraction is cropped or repeated to a random duration.

    Attributes:
        source: Examples with one label each, whose time is the graph attribute `end`.
        durations: The durations of all training windows, in units of the time scale.
        probability: The probability that a window is resized.
    """

    source: BatchSource
    durations: np.ndarray
    probability: float

    def __post_init__(self) -> None:
        self.inputs = self.source.inputs
        self.sizes = self.source.sizes
        self.observation_index = self.source.observation_index

    def build_batch(self, indices: np.ndarray, rng: np.random.Generator) -> Batch:
        """Return a graph for each of `indices`."""
        batch = self.source.build_batch(indices, rng)
        points = batch[POINT]
        end = batch.end.numpy().clip(min=0)
        period = end + 1  # a repeat begins one time step after the window's end
        factor = _draw_log_uniform(DURATION_FACTORS, len(indices), rng)
        duration = np.minimum(factor * rng.choice(self.durations, len(indices)), MAX_WINDOW_REPEATS * end)
        duration = np.where(rng.random(len(indices)) < self.probability, duration, end)
        start_time = rng.random(len(indices)) * (end - duration).clip(min=0)

        repeat_counts = (duration // period).astype(np.int64) + 1
        graph_index = np.arange(len(indices)).repeat(repeat_counts)
        offset = expand_spans(np.zeros_like(repeat_counts), repeat_counts) * period[graph_index]
        time = points.time.numpy()
        spans = points.ptr.numpy()[graph_index], points.ptr.numpy()[graph_index + 1]
        point_start = searchsorted_spans(time, *spans, np.nextafter(start_time[graph_index], -np.inf))
        point_stop = searchsorted_spans(time, *spans, (start_time + duration)[graph_index] - offset)
        point_index = torch.from_numpy(expand_spans(point_start, point_stop))
        for name in set(points) - {"ptr"}:
            points[name] = points[name][point_index]

        # As in every batch, time is measured from the first point.
        first_point = point_start[sizes_to_ptr(repeat_counts)[:-1]]
        first_time = np.minimum(np.append(time, np.inf)[first_point], start_time + duration)
        points.time += torch.from_numpy((offset - first_time[graph_index]).repeat(point_stop - point_start))
        batch.end = torch.from_numpy(start_time + duration - first_time)
        return update_batch_slices(batch)


def concatenate_blocks(batch: Batch, blocks: Blocks) -> Batch:
    """Return a graph for each example of `blocks`, in which each block begins where the previous one ends."""
    points = batch[POINT]
    queries = batch[QUERY]
    point_time = points.time.numpy()
    query_time = queries.time.numpy()
    point_counts = blocks.point_stop - blocks.point_start
    query_counts = blocks.query_stop - blocks.query_start
    point_index = expand_spans(blocks.point_start, blocks.point_stop)
    query_index = expand_spans(blocks.query_start, blocks.query_stop)
    block_ptr = sizes_to_ptr(np.bincount(blocks.example_index))
    first_block = block_ptr[:-1]

    duration = query_time[blocks.query_stop - 1] - blocks.start_time
    new_start_time = duration.cumsum() - duration
    offset = new_start_time - new_start_time[first_block][blocks.example_index]
    offset += blocks.start_time[first_block][blocks.example_index] - blocks.start_time
    spliced_points = Points(
        sizes_to_ptr(point_counts)[block_ptr],
        point_time[point_index] + offset.repeat(point_counts),
        points.variate.numpy()[point_index],
        points.x.numpy()[point_index, 0],
    )
    # As in every batch, time is measured from the first point.
    first_time, _ = spliced_points.get_time_bounds()
    spliced_points.time[:] -= first_time.repeat(spliced_points.sizes)
    query_example = blocks.example_index.repeat(query_counts)
    new_query_time = query_time[query_index] + offset.repeat(query_counts) - first_time[query_example]

    graph_attributes = {
        name: values[query_index if name in QUERY_LABEL_ATTRIBUTES else blocks.graph_index[first_block]]
        for name, values in get_graph_attributes(batch).items()
    }
    labels = {name: graph_attributes.pop(name) for name in QUERY_LABEL_ATTRIBUTES}
    spliced = to_batch(spliced_points, **graph_attributes)
    add_query_nodes(spliced, QueryTimes(query_example, new_query_time))
    for node_type, index in ((POINT, point_index), (QUERY, query_index)):
        for name in set(batch[node_type]) - set(spliced[node_type]):
            spliced[node_type][name] = batch[node_type][name][torch.from_numpy(index)]
        update_batch_slices(spliced, node_type)
    get_graph_attributes(spliced).update(labels)
    return spliced


def _find_block_points(
    batch: Batch,
    example_index: np.ndarray,
    graph_index: np.ndarray,
    query_start: np.ndarray,
    query_stop: np.ndarray,
    is_whole: np.ndarray,
) -> Blocks:
    """Return the blocks of these queries. Those with `is_whole` also get all points before their queries."""
    query_time = batch[QUERY].time.numpy()
    query_ptr = batch[QUERY].ptr.numpy()
    graph_start = np.minimum(query_time[query_start], 0) - 1  # one time step before any point
    # A graph's first query has no predecessor, so its points reach back as far as the next query is ahead.
    next_query = np.minimum(query_start + 1, query_ptr[graph_index + 1] - 1)
    next_delta = query_time[next_query] - query_time[query_start]
    mirrored_time = np.maximum(query_time[query_start] - next_delta, graph_start)
    first_start_time = np.where(is_whole | (next_delta == 0), graph_start, mirrored_time)
    has_previous = query_start > query_ptr[graph_index]
    start_time = np.where(has_previous, query_time[query_start - 1], first_start_time)

    point_time = batch[POINT].time.numpy()
    point_ptr = batch[POINT].ptr.numpy()
    spans = point_ptr[graph_index], point_ptr[graph_index + 1]
    point_start = searchsorted_spans(point_time, *spans, start_time)
    point_stop = searchsorted_spans(point_time, *spans, query_time[query_stop - 1])
    return Blocks(example_index, graph_index, query_start, query_stop, point_start, point_stop, start_time)


def _draw_log_uniform(bounds: tuple[float, float], count: int, rng: np.random.Generator) -> np.ndarray:
    low, high = bounds
    return np.exp(rng.uniform(np.log(low), np.log(high), count))

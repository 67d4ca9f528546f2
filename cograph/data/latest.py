"""Lookup of each variate's latest point at a query time, and of the point after it."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.data import HeteroData

from cograph.data.graph import POINT, get_batch_index, get_graph_attributes
from cograph.data.memo import cache_per_forward
from cograph.data.queries import QUERY
from cograph.data.series import Series, get_series_spans
from cograph.data.state_carry import StateCarry, get_state_carry
from cograph.errors import InputError
from cograph.ops import Segments, TimeGrid, find_latest_points
from cograph.ops.library import is_traced

MAX_STATIC_LOOKUPS = 2**24  # times x variates; above it, duplicate times cost more than a synchronisation


class LatestPoints(NamedTuple):
    """The latest point of each variate at each of `num_times` times.

    Attributes:
        batch: `[num_times]` graph index of each time.
        point: `[num_times, num_variates]` index into `series.order`, or -1 if the variate has no point yet.
        age: `[num_times, num_variates]` time since that point, or infinity if there is none.
        elapsed: `[num_times]` time since the graph's first point, or 0 before it.
    """

    batch: Tensor
    point: Tensor
    age: Tensor
    elapsed: Tensor


class AdjacentPoints(NamedTuple):
    """The points adjacent to each query, stored once per unique query time.

    To keep shapes static, traced tensors and small batches on an accelerator keep their duplicate times.

    Attributes:
        inverse_index: `[num_queries]` index of each query among the unique times.
        sides: The latest points and, if bidirectional, the next points. For the latter, `age` is the time
            until the point.
    """

    inverse_index: Tensor
    sides: list[LatestPoints]


def get_end_time(graph: HeteroData) -> Tensor:
    """Return the `[num_graphs]` prediction times: the attribute `end`, or else each last point's time."""
    if "end" in get_graph_attributes(graph):
        return graph.end
    time = graph[POINT].time
    batch, num_graphs = get_batch_index(graph)
    carry = get_state_carry()
    end_time = time.new_zeros(num_graphs) if carry is None else carry.initial_end_time.nan_to_num(neginf=0)
    return end_time.scatter_reduce(0, batch, time, "amax", include_self=False)


@cache_per_forward
def find_latest_at_queries(graph: HeteroData, series: Series) -> LatestPoints:
    """Find the latest points at each `"query"` node or, without such nodes, at each graph's end time."""
    if QUERY in graph.node_types:
        queries = graph[QUERY]
        time = queries.time
        batch = queries.get("batch", torch.zeros_like(time, dtype=torch.long))
    else:
        time = get_end_time(graph)
        batch = torch.arange(time.size(0), device=time.device)
    inverse_index, (latest,) = find_adjacent_points(graph, series, batch, time, num_sides=1)
    latest = LatestPoints(*(column.index_select(0, inverse_index) for column in latest))
    carry = get_state_carry()
    return latest if carry is None else _add_earlier_points(carry, latest, time)


def _add_earlier_points(carry: StateCarry, latest: LatestPoints, time: Tensor) -> LatestPoints:
    """Give a variate that has no new point up to `time` its extended row in `carry`, if that is a point."""
    if time.is_cpu and (time < carry.initial_end_time.index_select(0, latest.batch)).any():
        raise InputError("A query must not be earlier than the last point of its graph in initial_state.")
    rows = carry.get_earlier_rows(latest.batch)
    is_earlier = (latest.point < 0) & carry.is_point.take(rows)
    age = (time.unsqueeze(1) - carry.row_time.take(rows)).to(latest.age.dtype)
    elapsed = (time - carry.first_time.index_select(0, latest.batch)).clamp(min=0)
    return LatestPoints(
        latest.batch, rows.where(is_earlier, latest.point), age.where(is_earlier, latest.age), elapsed
    )


def find_adjacent_points(
    graph: HeteroData, series: Series, batch: Tensor, time: Tensor, num_sides: int
) -> AdjacentPoints:
    """Find each variate's latest point at `time` in the graphs `batch`, and with two sides its next point."""
    keep_duplicates = is_traced(time) or (
        not time.is_cpu and has_static_shapes(time.size(0) // num_sides, series.num_variates)
    )
    grid, inverse_index = _sort_times(graph, batch, time, keep_duplicates)
    previous_points = _find_previous_points(graph, series, grid)
    if num_sides == 1:
        return AdjacentPoints(inverse_index, [previous_points])
    return AdjacentPoints(inverse_index, [previous_points, _find_next_points(series, grid, previous_points)])


def has_static_shapes(num_queries: int, num_variates: int) -> bool:
    """Return whether the lookup of `num_queries` on an accelerator runs without a synchronisation."""
    return num_queries * num_variates <= MAX_STATIC_LOOKUPS


def _sort_times(
    graph: HeteroData, batch: Tensor, time: Tensor, keep_duplicates: bool
) -> tuple[TimeGrid, Tensor]:
    """Return the times, sorted by graph and time, and the index of each input among them."""
    _, num_graphs = get_batch_index(graph)
    order = time.argsort(stable=True)
    order = order[batch[order].argsort(stable=True)]
    time = time[order].double()
    batch = batch[order]
    if keep_duplicates:
        sorted_index = torch.arange(time.size(0), device=time.device)
    else:
        differs_from_previous = (time.diff() != 0) | (batch.diff() != 0)
        is_unique = F.pad(differs_from_previous, (1, 0), value=True)[: len(time)]
        sorted_index = is_unique.cumsum(0) - 1
        time = time[is_unique]
        batch = batch[is_unique]
    ptr = torch.searchsorted(batch, torch.arange(num_graphs + 1, device=batch.device))
    is_causal = torch.ones_like(ptr[1:], dtype=torch.bool)
    inverse_index = torch.empty_like(order).index_copy(0, order, sorted_index)
    return TimeGrid(time, Segments(batch, ptr, is_causal)), inverse_index


def _find_previous_points(graph: HeteroData, series: Series, grid: TimeGrid) -> LatestPoints:
    point_batch, num_graphs = get_batch_index(graph)
    grid_batch = grid.runs.segment_index
    start, stop = get_series_spans(series, num_graphs)
    point_index, age = find_latest_points(series.time, start, stop, grid)
    first_time = grid.time.new_full((num_graphs,), torch.inf)
    first_time = first_time.scatter_reduce(0, point_batch, graph[POINT].time.double(), "amin")
    elapsed = (grid.time - first_time[grid_batch]).clamp(min=0)
    return LatestPoints(grid_batch, point_index, age, elapsed)


def _find_next_points(series: Series, grid: TimeGrid, previous_points: LatestPoints) -> LatestPoints:
    start, stop = get_series_spans(series, num_graphs=grid.runs.causal.size(0))
    start = start.index_select(0, previous_points.batch)
    stop = stop.index_select(0, previous_points.batch)
    point_index = torch.maximum(previous_points.point + 1, start)
    has_next = point_index < stop
    # The padding keeps the index after the last point in bounds.
    next_time = F.pad(series.time, (0, 1)).index_select(0, point_index.flatten()).view_as(point_index)
    time_until_next = (next_time - grid.time.unsqueeze(1)).float().where(has_next, torch.inf)
    return previous_points._replace(point=point_index.where(has_next, -1), age=time_until_next)

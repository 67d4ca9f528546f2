"""The halo of a chunk: the further points that a network reads to compute the features of the chunk's own.

Each layer is a hop from a set of points to the points that they read. Neighbours are found by position, so
those of a sparse variate are included however far away in time they are. The bounds of neighbourhoods never
decrease, so only the two ends of each span of consecutive points need a search.

A subset that has all of a point's neighbours gives that point the same neighbours as the whole observation.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from torch_geometric.typing import EdgeType

from cograph.data.graph import INTRA
from cograph.data.neighbors import NeighborRule
from cograph.data.points import expand_spans, searchsorted_spans
from cograph.data.series_rows import SeriesRows
from cograph.ops.time_grid import GRID_TOLERANCE


class AttentionHop(NamedTuple):
    """A point reads its neighbours in `relation`, or those of them within `max_offset` positions."""

    relation: EdgeType
    max_offset: int | None = None


class LagHop(NamedTuple):
    """A point reads `before` earlier and `after` later points of its series."""

    before: int
    after: int


class InterpolationHop(NamedTuple):
    """A point reads the previous and the next point of each of `variates`."""

    variates: tuple[int, ...]


Hop = AttentionHop | LagHop | InterpolationHop
HopPath = Sequence[Hop]  # from a network's output to its input


class _Spans(NamedTuple):
    """Nonempty spans of positions in an `_Ordering`."""

    start: np.ndarray
    stop: np.ndarray
    segment: np.ndarray


@dataclass
class LazyArray:
    """An array whose entries are computed when it is indexed, for `searchsorted_spans`."""

    function: Callable[[np.ndarray], np.ndarray]

    def __getitem__(self, index: np.ndarray) -> np.ndarray:
        return self.function(index)


class _Ordering:
    """The points in time order, in one segment for each series or for each observation."""

    def __init__(self, index: SeriesRows, tolerance: np.ndarray, by_series: bool) -> None:
        self.index = index
        self.by_series = by_series
        self.ptr = index.ptr if by_series else index.source.ptr
        self.tolerance = tolerance.repeat(index.num_variates) if by_series else tolerance

    def get_rows(self, positions: np.ndarray) -> np.ndarray:
        return self.index.order[positions].astype(np.int64) if self.by_series else positions

    def get_times(self, positions: np.ndarray) -> np.ndarray:
        return self.index.source.get_times(self.get_rows(positions))

    def find_spans(self, rows: np.ndarray) -> _Spans:
        """Return the spans that cover exactly `rows`."""
        if self.by_series:
            rows = self.index.find_positions(self.index.find_series(rows), rows)
        positions = np.unique(rows)
        segment = self.ptr.searchsorted(positions, "right") - 1
        first = np.flatnonzero(np.diff(positions + segment, prepend=-2) != 1)
        last = np.append(first[1:], len(positions)) - 1
        return _Spans(positions[first], positions[last] + 1, segment[first])

    def collect_rows(self, spans: _Spans) -> np.ndarray:
        """Return the rows of `spans`, which may overlap."""
        by_start = spans.start.argsort()
        stop = np.maximum.accumulate(spans.stop[by_start])
        start = np.maximum(spans.start[by_start], np.append(0, stop[:-1]))
        return self.get_rows(expand_spans(start, stop))

    def extend_by_count(self, spans: _Spans, before: int, after: int) -> _Spans:
        start = np.maximum(spans.start - before, self.ptr[spans.segment])
        stop = np.minimum(spans.stop + after, self.ptr[spans.segment + 1])
        return _Spans(start, stop, spans.segment)

    def extend_by_time(self, spans: _Spans, before: Any = 0.0, after: Any = 0.0) -> _Spans:
        """Add the points within the time distances `before` and `after`, and those that tie with them."""
        margin = 2 * self.tolerance[spans.segment]
        first_time = np.nextafter(self.get_times(spans.start) - before - margin, -np.inf)
        last_time = self.get_times(spans.stop - 1) + after + margin
        times = LazyArray(self.get_times)
        start = searchsorted_spans(times, self.ptr[spans.segment], spans.start, first_time)
        stop = searchsorted_spans(times, spans.stop, self.ptr[spans.segment + 1], last_time)
        return _Spans(start, stop, spans.segment)

    def extend_to_nearest(self, spans: _Spans, k: int, is_causal: bool) -> _Spans:
        """Add the `k` nearest points of every point, with ties."""
        before = self._measure_distance(spans.start, spans.segment, k, is_causal)
        after = 0.0 if is_causal else self._measure_distance(spans.stop - 1, spans.segment, k, is_causal)
        return self.extend_by_time(spans, before, after)

    def _measure_distance(
        self, positions: np.ndarray, segment: np.ndarray, k: int, is_causal: bool
    ) -> np.ndarray:
        """Return the time distance from each of `positions` to its `k`-th nearest point."""
        time = self.get_times(positions)
        segment_stop = self.ptr[segment + 1]
        start = np.maximum(positions - k + 1, self.ptr[segment])
        if is_causal:
            return time - self.get_times(start)
        # A window of `k` points moves right while the point after it is nearer than its first.
        end_sums = LazyArray(lambda first: self.get_times(first) + self.get_times(first + k))
        start = searchsorted_spans(end_sums, start, np.minimum(positions, segment_stop - k), 2 * time)
        last = np.minimum(start + k, segment_stop) - 1
        return np.maximum(time - self.get_times(start), self.get_times(last) - time)


class HaloSearch:
    """Finds halos among the points of `index`, under `rule` and the `[G]` tie `tolerance`."""

    def __init__(self, index: SeriesRows, rule: NeighborRule, tolerance: np.ndarray) -> None:
        self.index = index
        self.rule = rule
        self.by_series = _Ordering(index, tolerance, by_series=True)
        self.by_time = _Ordering(index, tolerance, by_series=False)

    def find_halo(self, start: int, stop: int, paths: Sequence[HopPath]) -> np.ndarray:
        """Return the sorted rows outside `start:stop` that those rows read along any of `paths`.

        They include the first and the last point of each series of the observations in `start:stop`.
        """
        index = self.index
        first_observation, last_observation = index.find_observations(np.array([start, stop - 1]))
        series = np.arange(
            first_observation * index.num_variates, (last_observation + 1) * index.num_variates
        )
        boundary_rows = index.get_end_rows(
            index.find_positions(series, np.full_like(series, start)),
            index.find_positions(series, np.full_like(series, stop)),
        )
        halo_parts = [index.get_end_rows(index.ptr[series], index.ptr[series + 1])]
        for path in paths:
            rows = boundary_rows
            for hop in path:
                rows, required_rows = self._follow_hop(rows, hop)
                halo_parts.append(required_rows[(required_rows < start) | (required_rows >= stop)])
                # The other rows of the chunk read nothing outside it that its boundary rows do not.
                rows = np.append(rows[(rows < start) | (rows >= stop)], boundary_rows)
        halo = np.unique(np.concatenate(halo_parts))
        return halo[(halo < start) | (halo >= stop)]

    def _follow_hop(self, rows: np.ndarray, hop: Hop) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows whose features `rows` read, and the rows without which they would read others."""
        if isinstance(hop, InterpolationHop):
            rows = np.append(rows, self._find_interpolation_rows(rows, np.array(hop.variates, np.int64)))
            return rows, rows
        ordering = self.by_series if isinstance(hop, LagHop) or hop.relation == INTRA else self.by_time
        spans = ordering.find_spans(rows)
        if isinstance(hop, LagHop):
            rows = ordering.collect_rows(ordering.extend_by_count(spans, *hop))
            return rows, rows
        neighbors = self._find_neighbors(ordering, spans)
        required_rows = ordering.collect_rows(neighbors)
        if hop.max_offset is None:
            return required_rows, required_rows
        # A layer may order simultaneous points in another way than the rows do.
        window = ordering.extend_by_count(ordering.extend_by_time(spans), hop.max_offset, hop.max_offset)
        window = ordering.extend_by_time(window)
        start = np.maximum(neighbors.start, window.start)
        stop = np.minimum(neighbors.stop, window.stop)
        return ordering.collect_rows(_Spans(start, stop, spans.segment)), required_rows

    def _find_neighbors(self, ordering: _Ordering, spans: _Spans) -> _Spans:
        rule = self.rule
        if ordering.by_series:
            return ordering.extend_to_nearest(spans, rule.intra_k or self.index.num_points, rule.causal)
        if rule.radius is None:
            return ordering.extend_to_nearest(spans, rule.k, rule.causal)
        return ordering.extend_by_time(spans, rule.radius, 0.0 if rule.causal else rule.radius)

    def _find_interpolation_rows(self, rows: np.ndarray, variates: np.ndarray) -> np.ndarray:
        index = self.index
        spans = self.by_time.extend_by_time(self.by_time.find_spans(rows), after=2 * GRID_TOLERANCE)
        series = (spans.segment[:, None] * index.num_variates + variates).ravel()
        start = index.find_positions(series, spans.start.repeat(len(variates)))
        stop = index.find_positions(series, spans.stop.repeat(len(variates)))
        return self.by_series.collect_rows(self.by_series.extend_by_count(_Spans(start, stop, series), 1, 1))

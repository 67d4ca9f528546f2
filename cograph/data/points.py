"""The points of many observations as packed columns, and index arithmetic on such columns."""

from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import numpy as np

_SORT_CHUNK_POINTS = 1 << 15  # sorting chunks that fit in the CPU cache keeps the total cost linear


class Points(NamedTuple):
    """Packed points. Observation `i` has the entries `ptr[i]:ptr[i + 1]`, sorted by time and then variate.

    Attributes:
        ptr: `[num_observations + 1]` int64 offsets.
        time: `[num_points]` float64 times.
        variate: `[num_points]` int32 variate codes.
        value: `[num_points]` float64 measurements.
        features: `[num_points, width]` point features with NaN for missing values, or None.
    """

    ptr: np.ndarray
    time: np.ndarray
    variate: np.ndarray
    value: np.ndarray
    features: np.ndarray | None = None

    @classmethod
    def pack(
        cls,
        observation_index: np.ndarray,
        time: np.ndarray,
        variate: np.ndarray,
        value: np.ndarray,
        num_observations: int,
        features: np.ndarray | None = None,
    ) -> Self:
        """Pack a copy of points that are in any order, using a stable sort."""
        observation_index = np.asarray(observation_index)
        sizes = np.bincount(observation_index, minlength=num_observations)
        columns = [np.asarray(time, np.float64), np.asarray(variate, np.int32), np.asarray(value, np.float64)]
        if features is not None:
            columns.append(features)
        if (observation_index[1:] >= observation_index[:-1]).all():
            points = cls(sizes_to_ptr(sizes), *(column.copy() for column in columns))
        else:
            order = _argsort_indices(observation_index)
            points = cls(sizes_to_ptr(sizes), *(column[order] for column in columns))
        for rows in split_into_chunks(sizes, _SORT_CHUNK_POINTS):
            span = slice(points.ptr[rows[0]], points.ptr[rows[-1] + 1])
            _sort_in_place([column[span] for column in points.columns.values()], sizes[rows])
        return points

    @property
    def columns(self) -> dict[str, np.ndarray]:
        """The arrays that have one row for each point, by field name."""
        columns = {"time": self.time, "variate": self.variate, "value": self.value}
        return columns if self.features is None else columns | {"features": self.features}

    @property
    def sizes(self) -> np.ndarray:
        """`[num_observations]` number of points in each observation."""
        return np.diff(self.ptr)

    @property
    def observation(self) -> np.ndarray:
        """`[num_points]` observation index of each point."""
        return np.repeat(np.arange(len(self.ptr) - 1), self.sizes)

    def take(self, rows: np.ndarray) -> "Points":
        """Return a copy of the observations at `rows`, in that order."""
        return self.take_spans(self.ptr[rows], self.ptr[rows + 1])

    def take_spans(self, start: np.ndarray, stop: np.ndarray) -> "Points":
        """Return a copy with one observation per span `start[i]:stop[i]` of the columns."""
        index = expand_spans(start, stop)
        return Points(sizes_to_ptr(stop - start), *(column[index] for column in self.columns.values()))

    def iter_blocks(
        self, start: np.ndarray, stop: np.ndarray, max_points: int = 250_000
    ) -> Iterator["Points"]:
        """Yield `take_spans(start, stop)` in parts of at most `max_points`. A longer span is divided."""
        return (self.take_spans(*spans) for spans in split_spans(start, stop, max_points))

    def where(self, mask: np.ndarray) -> "Points":
        """Return the same observations with only the points at which the `[num_points]` mask is true."""
        return Points(sizes_to_ptr(mask)[self.ptr], *(column[mask] for column in self.columns.values()))

    def get_time_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the `[num_observations]` first and last times, both 0 for an observation with no points."""
        first_time, last_time = np.zeros((2, len(self.ptr) - 1))
        has_points = self.sizes > 0
        first_time[has_points] = self.time[self.ptr[:-1][has_points]]
        last_time[has_points] = self.time[self.ptr[1:][has_points] - 1]
        return first_time, last_time


def _argsort_indices(indices: np.ndarray) -> np.ndarray:
    """Return the stable argsort of non-negative integers."""
    # With each entry's position in the low bits of its key, `sort` is stable and much faster than `argsort`.
    position_bits = len(indices).bit_length()
    keys = np.left_shift(indices, position_bits, dtype=np.int64)
    keys |= np.arange(len(keys))
    keys.sort()
    keys &= (1 << position_bits) - 1
    return keys


def _sort_in_place(columns: list[np.ndarray], sizes: np.ndarray) -> None:
    """Sort the points of consecutive observations, which have `sizes` points, by time and then variate."""
    time, variate, *_ = columns
    nonzero_sizes = sizes[sizes > 0]
    observation_index = np.repeat(np.arange(len(nonzero_sizes)), nonzero_sizes)
    is_ascending = (time[1:] > time[:-1]) | ((time[1:] == time[:-1]) & (variate[1:] >= variate[:-1]))
    is_boundary = observation_index[1:] != observation_index[:-1]
    if (is_ascending | is_boundary).all():
        return
    unique_time, time_rank = np.unique(time, return_inverse=True)
    order = np.argsort(((observation_index * len(unique_time) + time_rank) << 32) + variate, kind="stable")
    for column in columns:
        column[:] = column[order]


def sizes_to_ptr(sizes: np.ndarray) -> np.ndarray:
    """Return the `[len(sizes) + 1]` cumulative sum of `sizes`, starting at 0."""
    ptr = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=ptr[1:])
    return ptr


def searchsorted_spans(time: Any, start: np.ndarray, stop: np.ndarray, limit: np.ndarray) -> np.ndarray:
    """Find the first index with `time > limit[i]` in each sorted span `start[i]:stop[i]`, or `stop[i]`."""
    low = start.copy()
    high = stop.copy()
    while (active := np.flatnonzero(low < high)).size:
        middle = (low[active] + high[active]) // 2
        is_after = time[middle] > limit[active]
        high[active[is_after]] = middle[is_after]
        low[active[~is_after]] = middle[~is_after] + 1
    return low


def expand_spans(start: np.ndarray, stop: np.ndarray) -> np.ndarray:
    """Return the concatenation of `arange(start[i], stop[i])` over all `i`."""
    ptr = sizes_to_ptr(stop - start)
    return np.arange(ptr[-1]) + np.repeat(start - ptr[:-1], stop - start)


def split_spans(
    start: np.ndarray, stop: np.ndarray, max_points: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the spans in order, in groups of at most `max_points` points. A longer span is divided."""
    sizes = stop - start
    for indices in split_into_chunks(sizes, max_points):
        for offset in range(0, sizes[indices].max(), max_points):
            part_start = start[indices] + offset
            yield part_start, np.minimum(part_start + max_points, stop[indices])


def split_into_chunks(
    sizes: np.ndarray, max_points: int = 4_000_000, max_observations: int | None = None
) -> list[np.ndarray]:
    """Split the indices of `sizes` greedily into consecutive chunks that respect both limits.

    An observation with more than `max_points` points forms a chunk by itself.
    """
    ptr = sizes_to_ptr(sizes)
    chunk_indices = []
    start = 0
    while start < len(sizes):
        stop = max(start + 1, int(np.searchsorted(ptr, ptr[start] + max_points, "right")) - 1)
        if max_observations is not None:
            stop = min(stop, start + max_observations)
        chunk_indices.append(np.arange(start, stop))
        start = stop
    return chunk_indices

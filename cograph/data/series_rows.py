"""The rows and the value statistics of each series of a `PointSource`, computed block by block."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cograph.data.point_source import PointSource
from cograph.data.points import expand_spans, searchsorted_spans, sizes_to_ptr
from cograph.errors import InputError

BLOCK_POINTS = 1 << 18


class ValueStatistics(NamedTuple):
    """Float64 statistics of the values of `S` series. Each is `[S]`, and 0 for an empty series."""

    mean: np.ndarray
    variance: np.ndarray
    minimum: np.ndarray
    maximum: np.ndarray
    total_change: np.ndarray  # the sum of the absolute differences between consecutive values


class SeriesRows:
    """An index of 4 bytes per point. Series `g * num_variates + v` is variate `v` of observation `g`.

    Args:
        source: The points.
        num_variates: The number of series of each observation.
        is_causal: Whether to compute `running_moments`, which take 16 more bytes per point.

    Attributes:
        order: `[N]` the rows of `source`, sorted by series and time.
        ptr: `[S + 1]` the first position in `order` of each series.
        statistics: The statistics of each whole series.
        running_moments: `[2, N]` the mean and the variance of each row's series up to that row, or None.

    Raises:
        InputError: If a variate index is out of range.
    """

    def __init__(self, source: PointSource, num_variates: int, is_causal: bool) -> None:
        self.source = source
        self.num_variates = num_variates
        self.num_points = int(source.ptr[-1])
        num_series = (len(source.ptr) - 1) * num_variates
        sizes = np.zeros(num_series, np.int64)
        for rows in iter_row_blocks(self.num_points):
            sizes += np.bincount(self.find_series(rows), minlength=num_series)
        self.ptr = sizes_to_ptr(sizes)
        self.order = np.empty(self.num_points, np.min_scalar_type(-self.num_points - 1))
        self.running_moments = np.empty((2, self.num_points)) if is_causal else None
        self.statistics = self._index_points()

    @property
    def sizes(self) -> np.ndarray:
        """`[S]` the number of points in each series."""
        return np.diff(self.ptr)

    def find_observations(self, rows: np.ndarray) -> np.ndarray:
        """Return the observation of each of `rows`."""
        return self.source.ptr.searchsorted(rows, "right") - 1

    def find_series(self, rows: np.ndarray) -> np.ndarray:
        """Return the series of each of `rows`."""
        variate = self.source.get_variates(rows)
        if ((variate < 0) | (variate >= self.num_variates)).any():
            raise InputError(
                f"Variate codes must be from 0 to {self.num_variates - 1}; got {variate.min()} to "
                f"{variate.max()}. Increase num_variates, or renumber the variates."
            )
        return self.find_observations(rows) * self.num_variates + variate

    def find_positions(self, series: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return the first position in `order` at which `series[i]` has a row of at least `rows[i]`."""
        return searchsorted_spans(self.order, self.ptr[series], self.ptr[series + 1], rows - 1)

    def get_end_rows(self, start: np.ndarray, stop: np.ndarray) -> np.ndarray:
        """Return the sorted rows at the first and the last position of each nonempty span of `order`."""
        is_nonempty = stop > start
        return np.union1d(self.order[start[is_nonempty]], self.order[stop[is_nonempty] - 1]).astype(np.int64)

    def _index_points(self) -> ValueStatistics:
        """Fill `order` by a counting sort, and `running_moments`."""
        num_series = len(self.sizes)
        counts = np.zeros(num_series, np.int64)
        origin = np.zeros(num_series)  # each series' first value, so that a constant has no variance
        sums = np.zeros((2, num_series))  # of the differences from `origin`, and of their squares
        minimum = np.full(num_series, np.inf)
        maximum = -minimum
        last_offset = np.zeros(num_series)
        total_change = np.zeros(num_series)
        for rows in iter_row_blocks(self.num_points):
            series_index = self.find_series(rows)
            by_series = series_index.astype(np.min_scalar_type(num_series)).argsort(kind="stable")
            value = self.source.load_points(rows)["x"][:, 0].double().numpy(force=True)[by_series]
            rows = rows[by_series]
            series_index = series_index[by_series]
            first = np.flatnonzero(np.diff(series_index, prepend=-1))
            series = series_index[first]
            sizes = np.diff(first, append=len(rows))
            rank = expand_spans(counts[series], counts[series] + sizes)
            self.order[self.ptr[series_index] + rank] = rows

            origin[series] = np.where(counts[series] == 0, value[first], origin[series])
            offset = value - origin[series_index]
            terms = np.stack([offset, offset * offset])
            if self.running_moments is not None:
                block_sums = terms.cumsum(1)
                carry = sums[:, series] - block_sums[:, first] + terms[:, first]
                running_sums = block_sums + carry.repeat(sizes, axis=1)
                self.running_moments[:, rows] = _compute_moments(running_sums, rank + 1, origin[series_index])
            previous_offset = np.roll(offset, 1)
            previous_offset[first] = last_offset[series]
            total_change[series] += np.add.reduceat(np.abs(offset - previous_offset), first)
            last_offset[series] = offset[first + sizes - 1]
            counts[series] += sizes
            sums[:, series] += np.add.reduceat(terms, first, axis=1)
            minimum[series] = np.minimum(minimum[series], np.minimum.reduceat(value, first))
            maximum[series] = np.maximum(maximum[series], np.maximum.reduceat(value, first))
        mean, variance = _compute_moments(sums, counts.clip(min=1), origin)
        minimum[counts == 0] = maximum[counts == 0] = 0
        return ValueStatistics(mean, variance, minimum, maximum, total_change)


def iter_row_blocks(num_points: int) -> Iterator[np.ndarray]:
    """Yield the rows from 0 to `num_points - 1` in blocks of bounded size."""
    for start in range(0, num_points, BLOCK_POINTS):
        yield np.arange(start, min(start + BLOCK_POINTS, num_points))


def _compute_moments(
    sums: np.ndarray, count: np.ndarray, origin: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and the variance, given the `[2, n]` sums of `value - origin` and of its square."""
    mean, mean_square = sums / count
    return origin + mean, (mean_square - mean * mean).clip(min=0)

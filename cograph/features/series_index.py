"""An index of a data set's points by observation and variate, for fast lookup by time."""

import copy
from functools import cached_property
from typing import Self

import numpy as np

from cograph.data import Observations
from cograph.data.points import expand_spans, sizes_to_ptr, split_into_chunks
from cograph.ops.library import load_kernels
from cograph.preprocessing import PreprocessedDataset, Preprocessor
from cograph.preprocessing.time_scaler import MAX_CHUNK_POINTS

INDEX_BYTES = 16  # for each point


class SeriesIndex:
    """The points of a data set in CSR layout, with one series for each observation and variate name.

    Series `s` is the rows `ptr[s]:ptr[s + 1]`, sorted by time. The categories of a categorical variate share
    one series, whose values are their network variates. Variates unknown to the preprocessor are omitted.

    Attributes:
        inputs: The indexed data set and its preprocessor.
        time: `[N]` the time of each row.
        value: `[N]` the value of each row, in the data's units.
        keys: `[S]` the sorted key of each series, `observation_index * name_count + name_index`.
        ptr: `[S + 1]` the offsets of the series.
    """

    def __init__(self, inputs: PreprocessedDataset) -> None:
        self.inputs = inputs
        preprocessor = inputs.preprocessor
        sizes = inputs.data.sizes
        time, value = np.empty((2, sizes.sum()))
        keys = [np.zeros(0, np.int64)]
        starts = []
        row_count = 0
        for chunk in split_into_chunks(sizes, MAX_CHUNK_POINTS):
            points = inputs.load_points(chunk)
            observation_index = points.observation
            # NumPy sorts int16 with a radix sort.
            name_index = preprocessor.name_indices[points.variate].astype(np.int16)
            order = name_index.argsort(kind="stable")
            if len(chunk) > 1:
                order = order[observation_index[order].argsort(kind="stable")]
            rows = slice(row_count, row_count + len(order))
            time[rows] = points.time[order]
            value[rows] = np.where(preprocessor.is_state[points.variate], points.variate, points.value)[order]
            row_keys = (chunk[0] + observation_index) * len(preprocessor.variate_names) + name_index[order]
            first_rows = np.flatnonzero(np.diff(row_keys, prepend=-1))
            keys.append(row_keys[first_rows])
            starts.append(row_count + first_rows)
            row_count += len(order)
        self.keys = np.concatenate(keys)
        self.ptr = np.concatenate([*starts, [row_count]])
        self.time = time[:row_count]
        self.value = value[:row_count]
        self._unwrapped: dict[bytes, Self] = {}

    @property
    def data(self) -> Observations:
        """The indexed data set."""
        return self.inputs.data

    @property
    def preprocessor(self) -> Preprocessor:
        """The preprocessor that defines the variates."""
        return self.inputs.preprocessor

    @property
    def num_rows(self) -> int:
        """The number of indexed points."""
        return len(self.time)

    @cached_property
    def name_index(self) -> np.ndarray:
        """`[S]` the index of each series' variate in `preprocessor.names`."""
        return self.keys % len(self.preprocessor.variate_names)

    @cached_property
    def observation_index(self) -> np.ndarray:
        """`[S]` the observation of each series."""
        return self.keys // len(self.preprocessor.variate_names)

    def get_variate_series(self, name_index: int) -> np.ndarray:
        """Return the sorted series of the variate at `name_index` in `preprocessor.names`."""
        order, ptr = self._series_by_name
        return order[ptr[name_index] : ptr[name_index + 1]]

    @cached_property
    def _series_by_name(self) -> tuple[np.ndarray, np.ndarray]:
        counts = np.bincount(self.name_index, minlength=len(self.preprocessor.variate_names))
        return self.name_index.argsort(kind="stable"), sizes_to_ptr(counts)

    def drop_rows(self, rows: np.ndarray) -> Self:
        """Return a copy that has the same series but lacks `rows`."""
        keep_mask = np.ones(self.num_rows, bool)
        keep_mask[rows] = False
        reduced = copy.copy(self)
        reduced.time = self.time[keep_mask]
        reduced.value = self.value[keep_mask]
        reduced.ptr = sizes_to_ptr(keep_mask)[self.ptr]
        reduced._unwrapped = {}
        return reduced

    def unwrap_angles(self, periods: np.ndarray) -> Self:
        """Return a cached copy in which consecutive angles differ by at most half of their `[V]` period.

        A variate whose period is 0 is unchanged.
        """
        if not periods.any():
            return self
        key = periods.tobytes()
        if key not in self._unwrapped:
            unwrapped = copy.copy(self)
            unwrapped.value = self.value.copy()
            unwrapped._unwrapped = {}
            for variate in np.flatnonzero(periods):
                series = self.get_variate_series(self.preprocessor.name_indices[variate])
                rows = expand_spans(self.ptr[series], self.ptr[series + 1])
                unwrapped.value[rows] = np.unwrap(self.value[rows], period=periods[variate])
            self._unwrapped[key] = unwrapped
        return self._unwrapped[key]

    def find_series(self, rows: np.ndarray) -> np.ndarray:
        """Return the series that contains each row."""
        return self.ptr.searchsorted(rows, "right") - 1

    def find_rows(self, observation_index: np.ndarray, time: np.ndarray, variate: np.ndarray) -> np.ndarray:
        """Return the row of each variate's point at exactly `time`, or -1 if there is none."""
        start, stop = self.find_spans(observation_index, variate)
        rows = self.search_after(start, stop, time) - 1
        return np.where(self.get_times(rows, rows >= start) == time, rows, -1)

    def find_spans(self, observation_index: np.ndarray, variate: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the start and stop rows of each variate's series. They are equal if it has no points."""
        keys = (
            observation_index * len(self.preprocessor.variate_names) + self.preprocessor.name_indices[variate]
        )
        start = self.ptr[self.keys.searchsorted(keys, "left")]
        stop = self.ptr[self.keys.searchsorted(keys, "right")]
        return start, stop

    def select_series(
        self, observation_index: np.ndarray, name_mask: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Select the series of the given observations whose names are in `name_mask`.

        Returns:
            The series, and for each the index of its entry in `observation_index`.
        """
        name_count = len(self.preprocessor.variate_names)
        start = self.keys.searchsorted(observation_index * name_count)
        stop = self.keys.searchsorted((observation_index + 1) * name_count)
        series = expand_spans(start, stop)
        source_index = np.repeat(np.arange(len(start)), stop - start)
        is_selected = name_mask[self.name_index[series]]
        return series[is_selected], source_index[is_selected]

    def search_after(self, start: np.ndarray, stop: np.ndarray, limit: np.ndarray) -> np.ndarray:
        """Return the first row later than each `[Q, ...]` time `limit` in each of `[Q]` spans, or `stop`."""
        limits_per_span = int(np.prod(limit.shape[1:]))
        limits = np.ascontiguousarray(limit, np.float64).reshape(len(start), limits_per_span)
        rows = np.empty(limits.shape, np.int64)
        load_kernels("cpu.blocks").find_first_after(
            self.time, np.ascontiguousarray(start), np.ascontiguousarray(stop), limits, rows
        )
        return rows.reshape(limit.shape)

    def compute_block_means(
        self, start: np.ndarray, stop: np.ndarray, variate: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Compute the `[Q, B]` mean time and mean value of blocks of rows, NaN for an empty block.

        If `variate` is a category, the mean value is its relative frequency in the block.
        """
        category = np.where(self.preprocessor.is_state[variate], variate, -1).astype(np.int64)
        mean_time, mean_value = np.empty((2, *start.shape))
        blocks = map(np.ascontiguousarray, (start, stop, np.broadcast_to(category, start.shape)))
        load_kernels("cpu.blocks").compute_block_means(self.time, self.value, *blocks, mean_time, mean_value)
        return mean_time, mean_value

    def get_times(self, rows: np.ndarray, is_valid: np.ndarray) -> np.ndarray:
        """Return the time of each row, or NaN where `is_valid` is false."""
        time = np.full(len(rows), np.nan)
        time[is_valid] = self.time[rows[is_valid]]
        return time

    def decode_rows(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the network variate and the value of each row. The value of a category is 1."""
        value = self.value[rows]
        first_variate = self.preprocessor.name_indices.searchsorted(self.name_index[self.find_series(rows)])
        is_category = self.preprocessor.is_state[first_variate]
        variate = np.where(is_category, value, first_variate).astype(np.int64)
        return variate, np.where(is_category, 1.0, value)

    def count_points(self) -> np.ndarray:
        """Return the `[V]` number of points of each network variate."""
        variate, _ = self.decode_rows(np.arange(self.num_rows))
        return np.bincount(variate, minlength=len(self.preprocessor.variates))

    def sample_rows(
        self,
        observation_index: np.ndarray,
        name_mask: np.ndarray,
        bounds: np.ndarray,
        max_count: int,
        rng: np.random.Generator | None = None,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Draw a stratified sample of each selected series in each time interval.

        Args:
            observation_index: `[C]` the observation of each interval.
            name_mask: The variate names to sample.
            bounds: `[C, 2]` the exclusive start and inclusive end time of each interval.
            max_count: The maximum number of rows for each series and interval.
            rng: Draws one row from each stratum. With None, the middle row is taken.

        Returns:
            For each sampled row: the index of its interval, the row, and the size of its stratum.
        """
        series, interval_index = self.select_series(observation_index, name_mask)
        start, stop = self.search_after(self.ptr[series], self.ptr[series + 1], bounds[interval_index]).T
        counts = (stop - start).clip(0, max_count)
        source_index = np.arange(len(series)).repeat(counts)
        stride = ((stop - start) / counts.clip(min=1))[source_index]
        stratum = expand_spans(np.zeros_like(counts), counts)
        jitter = 0.5 if rng is None else rng.random(len(stratum))
        rows = start[source_index] + ((stratum + jitter) * stride).astype(np.int64)
        return interval_index[source_index], rows, stride

"""The recent volatility of a variate, by which a forecast's prediction interval is scaled."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from cograph.data.points import expand_spans
from cograph.features.queries import ValueQueries
from cograph.features.series_index import SeriesIndex

MAX_CHANGE_COUNT = 64  # sampled before each forecast origin
MAX_CHANGE = 20.0  # in standard deviations
PRIOR_COUNT = 8  # changes of average size that are added to the sampled ones


@dataclass
class VolatilityRatio:
    """The mean absolute change before a forecast origin, divided by its mean in training.

    Attributes:
        lag: The duration over which a change is measured.
        window: The duration before the origin from which changes are sampled.
        mean_changes: `[V]` the mean absolute change in training, in standard deviations.
    """

    lag: float
    window: float
    mean_changes: np.ndarray

    @classmethod
    def fit(cls, lag: float, window: float, index: SeriesIndex, queries: ValueQueries) -> Self:
        """Estimate `mean_changes` from a sample of training queries."""
        num_variates = len(index.preprocessor.variates)
        sums, counts = _sum_absolute_changes(index, queries, lag, window)
        variate_sums = np.bincount(queries.variate, sums, num_variates)
        variate_counts = np.bincount(queries.variate, counts, num_variates)
        return cls(lag, window, variate_sums / variate_counts.clip(min=1))

    def transform(self, index: SeriesIndex, queries: ValueQueries) -> np.ndarray:
        """Return the `[Q]` ratio at each query's origin, shrunk to 1."""
        sums, counts = _sum_absolute_changes(index, queries, self.lag, self.window)
        mean_change = self.mean_changes[queries.variate]
        relative_sums = np.divide(sums, mean_change, out=counts.astype(np.float64), where=mean_change > 0)
        return (relative_sums + PRIOR_COUNT) / (counts + PRIOR_COUNT)


def _sum_absolute_changes(
    index: SeriesIndex, queries: ValueQueries, lag: float, window: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the `[Q]` sum and count of the standardised absolute changes before each query's origin."""
    start, stop = index.find_spans(queries.observation_index, queries.variate)
    # Consecutive queries with the same series and origin form a group, which is computed once.
    is_first = np.diff(np.stack([start, stop, queries.mask_start]), prepend=-1).any(axis=0)
    start = start[is_first]
    stop = stop[is_first]
    origin = queries.mask_start[is_first]
    variate = queries.variate[is_first]

    window_start, window_stop = index.search_after(start, stop, np.stack([origin - window, origin], axis=1)).T
    window_size = window_stop - window_start
    sizes = window_size.clip(0, MAX_CHANGE_COUNT)
    group = np.arange(len(sizes)).repeat(sizes)
    rank = expand_spans(np.zeros_like(sizes), sizes)
    rows = window_start[group] + rank * window_size[group] // sizes[group]
    lagged_time = index.time[rows] - lag + index.preprocessor.time_scaler.time_scale / 2
    lagged_rows = index.search_after(start[group], rows, lagged_time) - 1

    has_lagged_row = lagged_rows >= start[group]
    group = group[has_lagged_row]
    changes = abs(index.value[rows[has_lagged_row]] - index.value[lagged_rows[has_lagged_row]])
    changes = changes / index.preprocessor.scaler.scale[variate[group]]
    sums = np.bincount(group, changes.clip(max=MAX_CHANGE), len(sizes))
    counts = np.bincount(group, minlength=len(sizes))
    query_group = is_first.cumsum() - 1
    return sums[query_group], counts[query_group]

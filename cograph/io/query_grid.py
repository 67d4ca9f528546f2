"""Queries on a regular time grid along each observation."""

from collections.abc import Iterator
from decimal import Decimal

import numpy as np
import pandas as pd

from cograph.data import QueryTimes
from cograph.data.limits import check_limit
from cograph.data.points import sizes_to_ptr
from cograph.data.store import ObservationStore
from cograph.io.calendar import from_local_time, to_local_time
from cograph.io.parsing.durations import Duration, parse_duration, parse_month_count

MAX_QUERIES = 100_000_000
_MAX_DECIMALS = 12  # the multiples of a step with more decimals, such as 1 / 3, are not rounded


def regular_queries(data: ObservationStore, every: Duration) -> pd.DataFrame:
    """Build a table of queries at each multiple of `every`, for a model's `predict`.

    The rows of an observation run from the first multiple at or after its first point to the first multiple
    at or after its last point. An observation with no points has no rows.

    Args:
        data: The observations to query.
        every: The step. It is a number in the data's unit of time or, for dates and elapsed times, a
            timedelta or a string such as `"1h"`. The multiples of `"1 month"` or `"1y"` are the starts of
            months or years in local time.

    Returns:
        A table with the columns `id` and `time`, sorted by observation and then by time.

    Raises:
        InputError: If `every` is not positive and finite, does not fit `data.time_kind`, or gives more than
            100,000,000 queries.

    Example:
        >>> import cograph
        >>> data = cograph.read({"id": ["a", "a"], "time": [0.5, 4.5], "pulse": [70.5, 72.0]})
        >>> cograph.regular_queries(data, every=2)["time"].tolist()
        [2.0, 4.0, 6.0]
    """
    return data.make_query_table(next(iter_regular_queries(data, every, MAX_QUERIES)))


def iter_regular_queries(data: ObservationStore, every: Duration, chunk_size: int) -> Iterator[QueryTimes]:
    """Iterate over the queries of `regular_queries`, in one or more chunks of at most `chunk_size`.

    An invalid `every` raises `InputError` in this call, and not during iteration.
    """
    step = parse_duration(every, data.time_kind, "step")
    month_count = parse_month_count(every)
    with np.errstate(over="ignore", invalid="ignore"):
        first_indices, last_indices = (
            _ceil_to_months(data, month_count) if month_count else _ceil_to_grid(data.get_time_bounds(), step)
        )
        # The bound keeps the counts finite for the error message.
        query_counts = np.where(data.sizes > 0, np.fmin(last_indices - first_indices + 1, 1e18), 0)
    description = f"queries at a step of {every}"
    check_limit(MAX_QUERIES, int(query_counts.sum()), description, "Choose a longer step.")
    ptr = sizes_to_ptr(query_counts.astype(np.int64))
    total_count = ptr[-1]

    def make_chunk(start: int) -> QueryTimes:
        query_index = np.arange(start, min(start + chunk_size, total_count))
        observation_index = np.searchsorted(ptr, query_index, "right") - 1
        grid_indices = first_indices[observation_index] + (query_index - ptr[observation_index])
        if month_count:
            local_time = (grid_indices * month_count).astype("M8[M]").astype("M8[s]").astype(np.float64)
            return QueryTimes(observation_index, from_local_time(data, observation_index, local_time))
        return QueryTimes(observation_index, _compute_grid_times(grid_indices, step))

    return map(make_chunk, range(0, max(total_count, 1), chunk_size))


def _ceil_to_grid(time: np.ndarray, step: float) -> np.ndarray:
    """Return the index of the first multiple of `step` at or after each `time`."""
    nearest_indices = np.round(time / step)  # `ceil` would be off by one if the quotient was rounded up
    return nearest_indices + (_compute_grid_times(nearest_indices, step) < time)


def _ceil_to_months(data: ObservationStore, month_count: int) -> np.ndarray:
    """Return `_ceil_to_grid` of the `[2, G]` time bounds, for a step of `month_count` calendar months."""
    local_time = to_local_time(data, np.arange(len(data)), np.nan_to_num(data.get_time_bounds()))
    previous_second = (np.ceil(local_time) - 1).astype(np.int64).astype("M8[s]")
    return previous_second.astype("M8[M]").astype(np.int64) // month_count + 1


def _compute_grid_times(grid_indices: np.ndarray, step: float) -> np.ndarray:
    """Return `grid_indices * step`, rounded to the decimals of `step`, so that 3 * 0.1 is exactly 0.3."""
    decimals = -int(Decimal(repr(step)).normalize().as_tuple().exponent)
    time = grid_indices * step
    return np.round(time, decimals) if 0 < decimals <= _MAX_DECIMALS else time

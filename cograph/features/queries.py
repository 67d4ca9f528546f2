"""Queries for the value of a variate at a time."""

from typing import NamedTuple

import numpy as np


class ValueQueries(NamedTuple):
    """`Q` queries. Each ignores its variate's points strictly between `mask_start` and `mask_end`."""

    observation_index: np.ndarray
    time: np.ndarray
    variate: np.ndarray  # network variates
    mask_start: np.ndarray  # for a forecast, its origin
    mask_end: np.ndarray  # for a forecast, infinity

    @property
    def num_queries(self) -> int:
        """The number of queries."""
        return len(self.time)

    def select(self, indices: np.ndarray | slice) -> "ValueQueries":
        """Return the queries at `indices`."""
        return ValueQueries(*(column[indices] for column in self))


def make_unmasked_queries(
    observation_index: np.ndarray, time: np.ndarray, variate: np.ndarray
) -> ValueQueries:
    """Make queries that may use every point, including one at the query time."""
    return ValueQueries(observation_index, time, variate, mask_start=time, mask_end=time)


def make_masked_queries(
    observation_index: np.ndarray, time: np.ndarray, variate: np.ndarray, radius: np.ndarray | float = 0.0
) -> ValueQueries:
    """Make queries that ignore their variate's points at the query time and within `radius` of it."""
    mask_start = np.nextafter(time - radius, -np.inf)
    mask_end = np.nextafter(time + radius, np.inf)
    return ValueQueries(observation_index, time, variate, mask_start, mask_end)


def make_forecast_queries(
    observation_index: np.ndarray, time: np.ndarray, variate: np.ndarray, origin: np.ndarray
) -> ValueQueries:
    """Make queries that ignore every point after their forecast `origin`."""
    mask_end = np.full(len(origin), np.inf)
    return ValueQueries(observation_index, time, variate, mask_start=origin, mask_end=mask_end)

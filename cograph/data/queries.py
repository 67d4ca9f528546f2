"""Queries, the times at which predictions are made, and ages that depend on those times."""

from typing import Any, NamedTuple

import numpy as np

from cograph.errors import InputError

QUERY = "query"
SECONDS_PER_YEAR = 365.25 * 86_400


class QueryTimes(NamedTuple):
    """Queries. Each may use the points of its observation from `start` up to and including `time`.

    The field names are column names in prepared data sets.

    Attributes:
        observation: `[num_queries]` observation indices.
        time: `[num_queries]` float64 times, in the unit of the points' times.
        start: `[num_queries]` float64 start times, or None if the queries are not intervals.
    """

    observation: np.ndarray
    time: np.ndarray
    start: np.ndarray | None = None

    def take(self, index: Any) -> "QueryTimes":
        """Return the queries at `index`."""
        start = None if self.start is None else self.start[index]
        return QueryTimes(self.observation[index], self.time[index], start)

    @staticmethod
    def concatenate(parts: list["QueryTimes"]) -> "QueryTimes":
        """Concatenate `parts`. The result has a `start` only if every part has one."""
        fields = [arrays for arrays in zip(*parts, strict=True) if all(array is not None for array in arrays)]
        return QueryTimes(*map(np.concatenate, fields))

    def deduplicate(self) -> tuple["QueryTimes", np.ndarray]:
        """Return the sorted unique queries, and the index of each query among them."""
        columns = [column for column in self if column is not None]
        order = np.lexsort(columns[::-1])
        is_unique = np.arange(len(order)) == 0
        for column in columns:
            is_unique[1:] |= np.diff(column[order]) != 0
        inverse_index = np.empty(len(order), np.int64)
        inverse_index[order] = np.cumsum(is_unique) - 1
        return self.take(order[is_unique]), inverse_index

    def validate(self, num_observations: int) -> "QueryTimes":
        """Return the queries in their stored dtypes, after checking that they are finite and sorted."""
        observation_index = np.asarray(self.observation, np.int64)
        time = np.asarray(self.time, np.float64)
        start = None if self.start is None else np.asarray(self.start, np.float64)
        if time.shape != observation_index.shape or not np.isfinite(time).all():
            raise InputError("Each query needs an observation and a finite time.")
        if start is not None and (
            start.shape != time.shape or not (np.isfinite(start) & (start <= time)).all()
        ):
            raise InputError("Each interval needs a finite start that is not after its time.")
        index_delta = np.diff(observation_index)
        is_sorted = ((index_delta > 0) | ((index_delta == 0) & (np.diff(time) >= 0))).all()
        is_in_range = not len(time) or 0 <= observation_index[0] <= observation_index[-1] < num_observations
        if not (is_sorted and is_in_range):
            raise InputError(
                f"Queries must be sorted by observation, from 0 to {num_observations - 1}, and then by time."
            )
        return QueryTimes(observation_index, time, start)


class BirthTimes(NamedTuple):
    """Birth times, from which a static age column is evaluated at the time of each query.

    Attributes:
        column: The name of the static column that holds the age.
        time: `[num_observations]` birth times, NaN where unknown.
        unit: The length of one unit of age, in the unit of the points' times.
    """

    column: str
    time: np.ndarray
    unit: float

    def compute_ages(self, rows: np.ndarray, time: np.ndarray) -> np.ndarray:
        """Compute the ages of the observations `rows` at `time`. An age before birth is NaN."""
        elapsed = time - self.time[rows]
        return np.where(elapsed >= 0, elapsed / self.unit, np.nan)


def get_age_unit(time_kind: str) -> float:
    """Return the length of one unit of age: 1 for numeric times, and otherwise a year in seconds."""
    return 1.0 if time_kind == "number" else SECONDS_PER_YEAR

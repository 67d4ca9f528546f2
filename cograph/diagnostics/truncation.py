"""The check for histories whose beginning is missing, such as only the last day of a stay."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import bdtrc

from cograph.data import Observations
from cograph.diagnostics.issues import DataIssue, format_observations
from cograph.preprocessing.time_scaler import TimeScaler

MIN_OBSERVATIONS = 5
# Fractions of the median duration of the training observations.
MAX_START_SPREAD = 0.25  # between the 5th and the 95th percentile of their first times
START_MARGIN = 0.1
START_QUANTILE = 0.99
LATE_RATE_FACTOR = 2  # new data may have this many times the training fraction of late starts
SIGNIFICANCE_LEVEL = 0.025  # above `LATE_RATE_FACTOR * (1 - START_QUANTILE)`, so one observation is reported


@dataclass(frozen=True)
class TimeOrigin:
    """Where the training observations begin, if their times count from an event such as the admission.

    Attributes:
        median_start: The median time of an observation's first point.
        max_start: The time after which a first point is late.
        late_fraction: The fraction of the training observations whose first point is late.
    """

    median_start: float
    max_start: float
    late_fraction: float

    @classmethod
    def fit(cls, queries: Observations) -> Self | None:
        """Return the origin, or None for dates and for observations that begin at unrelated times."""
        first_time, last_time = queries[np.flatnonzero(np.diff(queries.rows, append=-1))].get_time_bounds()
        has_points = ~np.isnan(first_time)
        if queries.time_kind == "date" or has_points.sum() < MIN_OBSERVATIONS:
            return None
        start = first_time[has_points]
        duration = np.median(last_time[has_points] - start)
        if not duration or np.ptp(np.quantile(start, [0.05, 0.95])) > MAX_START_SPREAD * duration:
            return None
        max_start = np.quantile(start, START_QUANTILE, method="higher") + START_MARGIN * duration
        return cls(float(np.median(start)), float(max_start), float(np.mean(start > max_start)))


def find_truncated_histories(
    contexts: Observations, origin: TimeOrigin, time_scaler: TimeScaler
) -> Iterator[DataIssue]:
    """Yield an issue if more of the observations begin late than the training data makes plausible.

    Only a context that reaches back to its observation's first point counts. A later chunk of a long
    recording is the same with and without the beginning.
    """
    if contexts.time_kind == "date":
        return
    start, stop = contexts.get_spans()
    indices = np.flatnonzero((start == contexts.storage.ptr[contexts.rows]) & (stop > start))
    _, first_indices = np.unique(contexts.rows[indices], return_index=True)
    indices = indices[first_indices]
    first_time = contexts.storage.time[start[indices]]
    is_late = first_time > origin.max_start
    if not is_late.any():
        return
    p_value = bdtrc(is_late.sum() - 1, len(indices), LATE_RATE_FACTOR * origin.late_fraction)
    if p_value < SIGNIFICANCE_LEVEL:
        yield DataIssue(
            f"The history of {format_observations(contexts, indices[is_late])} appears to be truncated: it "
            f"begins at about {time_scaler.format_duration(np.median(first_time[is_late]))}, and those in "
            f"training at about {time_scaler.format_duration(origin.median_start)}. The model measures "
            "elapsed time from the first point, so its predictions may be wrong. Pass each record from its "
            "beginning. If the records are complete, count their times from the same origin as in training."
        )

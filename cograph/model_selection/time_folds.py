"""Folds that train on the past and test on the period that follows it."""

from typing import NamedTuple

import numpy as np

from cograph.data import Observations
from cograph.errors import InputError

FIRST_TRAINING_FRACTION = 0.5  # of the points


class TestPeriod(NamedTuple):
    """The times after `start`, up to and including `end`. The fold trains on the points up to `start`."""

    start: float
    end: float


def split_periods(data: Observations, fold_count: int) -> list[TestPeriod]:
    """Divide the later half of the points into consecutive periods with equally many points.

    All observations have the same periods, since simultaneous values of different ones may be correlated.
    """
    levels = np.linspace(FIRST_TRAINING_FRACTION, 1, fold_count + 1)
    bounds = np.quantile(data.get_points(with_features=False).time, levels, method="lower")
    if (np.diff(bounds) == 0).any():
        raise InputError(
            f"The later half of the data has too few distinct times for {fold_count:,} test periods. Use "
            "fewer folds (--folds), or more data."
        )
    return list(map(TestPeriod, bounds[:-1].tolist(), bounds[1:].tolist()))


def truncate_observations(data: Observations, end_time: float) -> Observations:
    """Return the same observations with only their points up to and including `end_time`."""
    points = data.get_points()
    return data.with_points(points.where(points.time <= end_time))

"""Recordings, and the ways of cutting them into dependent rows."""

import numpy as np

from cograph import Observations
from cograph.data import Points, QueryTimes


def make_random_walks(count, length, seed=0, variate_count=2):
    """Return `[count, length, variate_count]` values."""
    return np.random.default_rng(seed).normal(size=(count, length, variate_count)).cumsum(axis=1)


def make_windows(recordings, length, stride, is_dated=True, y=None):
    """Return each recording's sliding windows as observations, in the order of recording and time."""
    starts = np.arange(0, recordings.shape[1] - length + 1, stride)
    index = starts[:, None] + np.arange(length)
    values = recordings[:, index].reshape(-1, length, recordings.shape[2])
    time = np.tile(index, (len(recordings), 1)) if is_dated else None
    return Observations.from_dense(values, time, y=y)


def make_timeline(values, y):
    """Return recordings of `[count, length, variates]` values with a label at every step."""
    count, length, variate_count = values.shape
    queries = QueryTimes(np.arange(count).repeat(length), np.tile(np.arange(length, dtype=float), count))
    points = Observations.from_dense(values).storage
    return Observations(points, np.arange(count), range(variate_count), y=y, queries=queries)


def make_rounded_stays(count, seed=0):
    """Return independent stays, whose whole hours and rounded vital signs often coincide."""
    rng = np.random.default_rng(seed)
    values = np.round(np.array([80, 37]) + rng.normal(0, [1, 0.2], (count, 24, 2)).cumsum(axis=1))
    is_admitted = np.arange(24) < rng.integers(2, 25, (count, 1))
    is_measured = (rng.random(values.shape) < 0.7) & is_admitted[..., None]
    observation_index, time, variate = is_measured.nonzero()
    points = Points.pack(observation_index, time, variate, values[is_measured], count)
    return Observations(points, np.arange(count), ["HR", "Temp"])

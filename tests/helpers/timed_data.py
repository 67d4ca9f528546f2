"""Small data sets whose labels have times."""

import numpy as np
import pandas as pd

from cograph import Observations
from cograph.data import Points, QueryTimes


def make_stays(count=30, hours=24, seed=0, rate=4):
    """Return observations with a query every hour, whose label is whether the latest `a` is positive."""
    rng = np.random.default_rng(seed)
    observation_index = np.arange(count).repeat(hours * rate)
    # Quarter hours, so that points tie with each other and with queries.
    time = rng.integers(0, 4 * hours, len(observation_index)) / 4
    variate = rng.integers(0, 3, len(observation_index))
    observation_index, time, variate = np.unique([observation_index, time, variate], axis=1)
    points = Points.pack(observation_index.astype(int), time, variate, rng.normal(size=len(time)), count)
    queries = QueryTimes(np.arange(count).repeat(hours), np.tile(np.arange(hours, dtype=float), count))

    point_table = pd.DataFrame({"id": points.observation, "time": points.time, "value": points.value})
    first_variate = point_table[points.variate == 0].sort_values("time")
    query_table = pd.DataFrame({"id": queries.observation, "time": queries.time}).reset_index()
    latest = pd.merge_asof(query_table.sort_values("time"), first_variate, on="time", by="id")
    y = (latest.sort_values("index")["value"] > 0).to_numpy(int)
    static = pd.DataFrame({"weight": rng.normal(70, 9, count)})
    return Observations(points, np.arange(count), ["a", "b", "c"], y=y, queries=queries, static=static)


def make_activities(count=4, bouts=6, length=300, seed=0):
    """Return recordings of `bouts` labelled intervals of `length` points, alternately slow and fast."""
    rng = np.random.default_rng(seed)
    is_fast = (np.arange(bouts) + np.arange(count)[:, None]) % 2
    time = np.arange(bouts * length, dtype=float)
    angular_frequency = 0.2 + 0.9 * is_fast.repeat(length, axis=1)
    values = np.sin(time * angular_frequency) + rng.normal(0, 0.1, (count, len(time)))
    points = Observations.from_dense(values[..., None], time).storage
    start_time = np.tile(time[::length], count)
    queries = QueryTimes(np.arange(count).repeat(bouts), start_time + length - 1, start_time)
    y = np.array(["slow", "fast"])[is_fast.ravel()]
    return Observations(points, np.arange(count), ["x"], y=y, queries=queries)


def copy_observations(data, points=None, **overrides):
    """Return a copy of `data` with other points or constructor arguments."""
    arguments = {"y": data.y, "queries": data.query_times, "static": data.static, "groups": data.groups}
    points = data.get_points() if points is None else points
    return Observations(points, data.ids, data.variates, **arguments | overrides)


def truncate_observations(data, time, start=-np.inf):
    """Return the points of `data` from `start` to `time`, without labels or queries."""
    points = data.get_points()
    mask = (points.time >= start) & (points.time <= time)
    return copy_observations(data, points.where(mask), y=None, queries=None)


def make_queries(data, time, **columns):
    """Return a table with one query at `time` for each observation."""
    return pd.DataFrame({"id": data.ids, "time": float(time), **columns})

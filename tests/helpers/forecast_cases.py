"""Small data sets and queries for the tests of forecasting and imputation."""

import numpy as np
import pandas as pd

import cograph
from cograph.features.series_index import SeriesIndex
from cograph.preprocessing import Preprocessor

QUICK = {"max_epochs": 1, "verbose": False, "batch_size": 128, "networks": 2}


def make_random_walks(observation_count=16, point_count=12, seed=0):
    """Return a long table with two random walks for each id, observed at random times from 0 to 20."""
    rng = np.random.default_rng(seed)
    shape = (observation_count, 2, point_count)
    return pd.DataFrame(
        {
            "id": np.repeat([f"s{number}" for number in range(observation_count)], 2 * point_count),
            "time": np.sort(rng.uniform(0, 20, shape)).ravel(),
            "variate": np.tile(np.repeat(["a", "b"], point_count), observation_count),
            "value": (rng.normal(size=shape).cumsum(2) * [[1], [30]] + [[0], [500]]).ravel(),
        }
    )


def make_series(value, time=None):
    """Return a data set with the one observation "only" and the one variate "x"."""
    time = np.arange(len(value), dtype=float) if time is None else time
    return cograph.read(pd.DataFrame({"id": "only", "time": time, "variate": "x", "value": value}))


def make_queries(ids, time, variate):
    return pd.DataFrame({"id": ids, "time": np.atleast_1d(time), "variate": variate})


def build_series_index(data):
    return SeriesIndex(Preprocessor.fit(data, "robust").transform(data))

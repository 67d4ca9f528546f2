"""One tiny estimator of each kind with its data, fitted once for all tests."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd
from fitting import TINY_PARAMETERS
from timed_data import copy_observations, make_activities, make_stays

from cograph import (
    CoFormerClassifier,
    CoFormerForecaster,
    CoFormerImputer,
    CoFormerRegressor,
    CoFormerSurvival,
    Observations,
)
from cograph.datasets import simulate, simulate_survival
from cograph.estimators import CoFormerEstimator

KINDS = [
    "binary",
    "multi-class",
    "multi-label",
    "regressor",
    "timeline",
    "intervals",
    "survival",
    "forecaster",
    "imputer",
]
PARAMETERS = TINY_PARAMETERS | {"max_epochs": 1}
OBSERVATION_COUNT = 24


@dataclass(frozen=True)
class EstimatorCase:
    """A fitted estimator, its training data, and the table of queries if its task needs one."""

    model: CoFormerEstimator
    data: Observations
    queries: pd.DataFrame | None = None

    def predict(self, model, data=None):
        """Return the prediction table of `model`, sorted by id, for `data` or else the training data."""
        data = self.data if data is None else data
        queries = None if self.queries is None else self.queries[self.queries["id"].isin(data.ids)]
        options = {"quantiles": [0.1, 0.9]} if model.kind in ("forecaster", "imputer") else {}
        table = pd.concat(model.predict_pieces(data, queries, **options))
        return table.sort_values("id", kind="stable", ignore_index=True)


@cache
def get_estimator_case(kind):
    """Return the case for one of `KINDS`. Tests must not modify it."""
    if kind in ("timeline", "intervals"):
        data = make_stays(12, hours=8) if kind == "timeline" else make_activities(4, bouts=4, length=30)
        # Random labels, so that no input triggers the leakage warning.
        data = copy_observations(data, y=np.random.default_rng(0).permutation(data.y))
        return EstimatorCase(CoFormerClassifier(**PARAMETERS).fit(data), data, data.queries)

    if kind == "survival":
        data = simulate_survival(2 * OBSERVATION_COUNT, competing=True)
        queries = pd.DataFrame({"id": data.ids.repeat(2), "time": np.tile([0.0, 0.75], len(data))})
        return EstimatorCase(CoFormerSurvival(**PARAMETERS).fit(data), data, queries)

    data = simulate(OBSERVATION_COUNT, num_points=16)
    if kind == "forecaster":
        model = CoFormerForecaster(horizon=5.0, **PARAMETERS).fit(data)
        return EstimatorCase(model, data, _make_value_queries(data, time_offset=2.0))
    if kind == "imputer":
        model = CoFormerImputer(**PARAMETERS).fit(data)
        return EstimatorCase(model, data, _make_value_queries(data, time_offset=-2.0))

    index = np.arange(OBSERVATION_COUNT)
    targets = {
        "binary": index % 2,
        "multi-class": np.array(["a", "b", "c"])[index % 3],
        "multi-label": np.column_stack([index % 2, index // 2 % 2]),
        "regressor": np.sin(index),
    }
    data = copy_observations(data, y=targets[kind])
    estimator_class = CoFormerRegressor if kind == "regressor" else CoFormerClassifier
    return EstimatorCase(estimator_class(**PARAMETERS).fit(data), data)


def _make_value_queries(data, time_offset):
    """Return a query for the first variate of each observation, `time_offset` after its last point."""
    end_times = data.to_frame().groupby("id", as_index=False)["time"].max()
    return end_times.assign(time=end_times["time"] + time_offset, variate=data.variates[0])

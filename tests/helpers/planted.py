"""Random data with a planted signal, and small models that are fitted to it once per process."""

from contextlib import nullcontext
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

import cograph
from cograph.estimators import PRESETS

# Names that break HTML or mathtext unless they are escaped.
VARIATES = ["<b>pulse</b>", "$x$", "$\\broken{$", "heat"]
OBSERVATION_COUNT = 96
POINTS_PER_OBSERVATION = 32
PLANTED_POINT_INDICES = [1, 5, 9]  # within an observation; all are readings of `$x$`
TARGETS = {"binary": "sick", "multiclass": "grade", "regression": ["cost", "days"]}


class Tables(NamedTuple):
    events: pd.DataFrame
    labels: pd.DataFrame
    static: pd.DataFrame


@cache
def get_tables():
    """Return the cached tables. Where `sick` is "yes", three readings of `$x$` are raised by 8."""
    rng = np.random.default_rng(0)
    index = np.arange(OBSERVATION_COUNT)
    ids = np.array([f"T{number}" for number in index])
    is_sick = index % 2 == 1
    point_count = OBSERVATION_COUNT * POINTS_PER_OBSERVATION
    events = pd.DataFrame(
        {
            "id": ids.repeat(POINTS_PER_OBSERVATION),
            "time": rng.uniform(0, 24, point_count).round(4),
            "variate": np.resize(VARIATES, point_count),
            "value": rng.standard_normal(point_count).round(4),
        }
    )
    planted_mask = np.isin(np.arange(POINTS_PER_OBSERVATION), PLANTED_POINT_INDICES)
    events.loc[np.outer(is_sick, planted_mask).ravel(), "value"] += 8
    labels = pd.DataFrame(
        {
            "id": ids,
            "sick": np.where(is_sick, "yes", "no"),
            "grade": np.resize(["<i>a</i>", "=b", "c"], OBSERVATION_COUNT),
            "cost": 1e6 + 5e4 * is_sick + 1e3 * rng.standard_normal(OBSERVATION_COUNT),
            "days": index,
            "patient": index // 4,
        }
    )
    static = pd.DataFrame(
        {
            "id": ids,
            "age": np.where(index % 5 == 0, np.nan, rng.integers(20, 90, OBSERVATION_COUNT)),
            "ward": rng.choice(["north", "<script>south"], OBSERVATION_COUNT),
        }
    )
    return Tables(events, labels, static)


@cache
def get_fitted_model(task):
    """Return a cached model and its training data. Callers must not modify them.

    `task` is "binary", "multiclass", "regression", "forecast" or "impute".
    """
    events, labels, static = get_tables()
    params = {"max_epochs": 6 if task == "binary" else 1, "verbose": False}
    if task == "forecast":
        data = cograph.read(events)[:24]
        return cograph.CoFormerForecaster(horizon=6.0, **params).fit(data), data
    if task == "impute":
        data = cograph.read(events, static=static)[:24]
        return cograph.CoFormerImputer(**params).fit(data), data
    data = cograph.read(events, labels, TARGETS[task], None if task == "multiclass" else static)
    estimator_class = cograph.CoFormerRegressor if task == "regression" else cograph.CoFormerClassifier
    preset = PRESETS["default"].replace(networks=2 if task == "binary" else 1)
    # The planted signal determines `sick`, which triggers the leakage warning.
    with pytest.warns(UserWarning, match=r"'\$x\$'") if task == "binary" else nullcontext():
        return estimator_class(preset=preset, **params).fit(data), data

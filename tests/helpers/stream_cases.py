"""Small models that were fitted to tables, and new readings for their streams."""

import copy
import warnings
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
from fitting import TINY_PARAMETERS

import cograph
from cograph.estimators import PRESETS

PARAMETERS = TINY_PARAMETERS | {"max_epochs": 1}
CONTEXT_POINTS = 8  # of the causal models, so that short histories are cut and trimmed
CAUSAL_KINDS = ["timeline", "directional", "regressor", "survival"]
LEVELS = {"HR": (80, 10), "Temp": (37, 0.5)}


def make_events(id_count, size, seed):
    """Return a long table with ties, repeated readings, a categorical variate and two point features."""
    rng = np.random.default_rng(seed)
    row_count = id_count * size
    variate = rng.choice([*LEVELS, "rhythm"], row_count)
    mean, std = np.array([LEVELS.get(name, (0, 0)) for name in variate]).T
    value = rng.normal(mean, std).round(1).astype(object)
    events = pd.DataFrame(
        {
            "id": np.repeat([f"bed {index}" for index in range(id_count)], size),
            "time": rng.integers(0, size // 2, row_count) / 2,
            "variate": variate,
            "value": np.where(variate == "rhythm", rng.choice(["sinus", "paced"], row_count), value),
            "quality": np.where(rng.random(row_count) < 0.2, np.nan, rng.random(row_count).round(2)),
            "device": rng.choice(["arm", "ear", None], row_count),
        }
    )
    return events.sort_values("time", kind="stable", ignore_index=True)


def make_static(id_count):
    index = np.arange(id_count)
    age = np.where(index % 5 == 1, np.nan, 40 + 7 * index % 45)
    ward = np.resize(["north", "south"], id_count)
    return pd.DataFrame({"id": [f"bed {number}" for number in index], "age": age, "ward": ward})


@cache
def get_stream_model(kind):
    """Return a model of `make_events` and `make_static`. Tests must not modify it."""
    events = make_events(24, 60, seed=0)
    static = make_static(24)
    labels = static[["id"]]
    if kind in ("timeline", "directional", "regressor", "intervals"):
        labels = labels.merge(pd.Series([4.0, 8.0, 12.0], name="prediction_time"), "cross")
    if kind == "intervals":
        labels = labels.assign(start_time=labels["prediction_time"] - 2)
    labels = labels.assign(y=np.random.default_rng(0).permutation(len(labels)) % 2)
    options = {"static": static, "features": ["quality", "device"]}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "One input alone")
        if kind == "forecaster":
            return cograph.CoFormerForecaster(1.0, lookback=2.0, **PARAMETERS).fit(
                cograph.read(events, **options)
            )
        if kind == "imputer":
            return cograph.CoFormerImputer(lookback=2.0, **PARAMETERS).fit(cograph.read(events, **options))
        if kind == "survival":
            labels = labels.assign(days=15.0 + np.arange(24))
            data = cograph.read(events, labels, "y", event_time="days", **options)
            model = cograph.CoFormerSurvival(**PARAMETERS).fit(data)
        else:
            estimator_class = cograph.CoFormerRegressor if kind == "regressor" else cograph.CoFormerClassifier
            model = estimator_class(**PARAMETERS)
            if kind == "directional":
                model.set_params(preset=PRESETS["default"].replace(architecture="directional"), num_layers=2)
            model.fit(cograph.read(events, labels, "y", **options))
    if kind in CAUSAL_KINDS:
        task = copy.copy(model.model_.task)
        if kind == "regressor":  # so that most inputs are extrapolated
            zeros = np.zeros_like(task.extrapolation.lower)
            slopes = np.ones_like(task.extrapolation.slopes)
            task.extrapolation = replace(
                task.extrapolation, lower=zeros - 0.5, upper=zeros + 0.5, slopes=slopes
            )
        task.context = replace(task.context, context_points=CONTEXT_POINTS)
        model.model_ = replace(model.model_, task=task)
    return model


def read_batch(model, events, static=None):
    """Read unlabelled tables as `model` does."""
    static = None if static is None else static[static["id"].isin(events["id"])]
    return cograph.read(events, static=static, **model.columns_)

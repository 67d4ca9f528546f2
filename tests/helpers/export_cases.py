"""Tiny models that together have every kind of input, output and network that export supports."""

import warnings
from functools import cache

import numpy as np
import pandas as pd
import torch

import cograph
from cograph.config import Recipe
from cograph.datasets import simulate, simulate_survival

PARAMETERS = {"max_epochs": 3, "networks": 1, "learning_rate": 0.01, "verbose": False, "device": "cpu"}
SIGNAL_RECIPE = Recipe(
    k=8,
    intra_k=6,
    hidden_channels=6,
    heads=1,
    num_layers=1,
    member_overrides=[
        {"architecture": "directional", "readout": "branches"},
        {"readout": "moments", "use_encoder": False, "grid_levels": 2},
    ],
)
START_DATE = pd.Timestamp("2020-01-01")


def make_ward_tables(count=24, seed=0):
    """Return events with dates, states, point features and births, a static table, and labels in time."""
    rng = np.random.default_rng(seed)
    size = 12 * count
    events = pd.DataFrame(
        {
            "id": np.arange(count).repeat(12),
            "time": START_DATE
            + pd.to_timedelta(np.arange(size) % 12 * 60 + rng.integers(50, size=size), "min"),
            "variate": rng.choice(["pulse", "lactate", "rhythm"], size),
            "error": np.where(rng.random(size) < 0.2, np.nan, rng.random(size)),
            "site": rng.choice(["arm", "leg"], size),
        }
    )
    states = rng.choice(["sinus", "paced"], size).astype(object)
    states[np.flatnonzero(events["variate"] == "rhythm")[:12]] = [f"rare {index}" for index in range(12)]
    numbers = rng.normal(np.where(events["variate"] == "pulse", 80, 2), 1).round(2).astype(str)
    events["value"] = np.where(events["variate"] == "rhythm", states, numbers)
    birth_times = START_DATE - pd.to_timedelta(rng.integers(1, 30, count), "D")
    births = pd.DataFrame({"id": np.arange(count), "time": birth_times, "variate": "MEDS_BIRTH"})
    static = pd.DataFrame(
        {
            "id": np.arange(count),
            "weight": np.where(np.arange(count) % 5, rng.normal(70, 10, count), np.nan),
            "unit": rng.choice(["medical", "surgical", None], count),
        }
    )
    labels = pd.DataFrame({"id": np.arange(count).repeat(3)})
    labels["time"] = START_DATE + pd.to_timedelta(np.tile([3, 7, 13], count), "h")
    labels["score"] = (
        100 + 0.5 * static["weight"].fillna(70).to_numpy().repeat(3) + rng.normal(0, 3, 3 * count)
    )
    return pd.concat([events, births], ignore_index=True), static, labels


@cache
def get_export_case(name):
    """Return a fitted model and its training data. Tests must not modify either."""
    with warnings.catch_warnings(action="ignore"):  # the data is too small to learn from
        if name == "ward":
            events, static, labels = make_ward_tables()
            data = cograph.read(events, labels, "score", static=static, features=["error", "site"])
            model = cograph.CoFormerRegressor(**PARAMETERS)
        elif name == "survival":
            data = simulate_survival(48)
            model = cograph.CoFormerSurvival(**PARAMETERS)
        else:
            data = simulate(24, num_variates=3, num_points=90)
            model = cograph.CoFormerClassifier(**PARAMETERS | {"networks": 2}, preset=SIGNAL_RECIPE)
        return model.fit(data), data


def create_module_runner(module):
    """Return a function that calls `module` with named arrays, and returns its outputs as arrays."""

    def run_module(arrays):
        outputs = module(**{name: torch.tensor(array) for name, array in arrays.items()})
        return {name: output.numpy() for name, output in outputs.items()}

    return run_module

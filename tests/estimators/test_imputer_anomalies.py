"""Anomaly scores of long faults, unseen states and clean data."""

import numpy as np
import pandas as pd
import pytest

import cograph
from cograph import CoFormerImputer

# A fault is a difference from the training data, of which the check of new data may warn.
pytestmark = pytest.mark.filterwarnings("ignore:.*(in training|not learned the states):UserWarning")


def make_log(size, seed):
    rng = np.random.default_rng(seed)
    time = pd.date_range("2024-01-01", periods=size, freq="h")
    return pd.DataFrame(
        {
            "time": time,
            "flow": rng.normal(50, 0.5, size).round(1),
            "setpoint": np.where((time.hour > 6) & (time.hour < 18), 21.0, 16.0),
            "wind": rng.vonmises(0, 8, size) * 180 / np.pi % 360,
            "mode": rng.choice(["run", "idle"], size),
        }
    )


def fit_imputer(log):
    imputer = CoFormerImputer(
        networks=1, hidden_channels=8, heads=2, max_epochs=1, angles="wind", verbose=False
    )
    return imputer.fit(cograph.read(log))


def find_flags(model, log):
    table = model.anomalies(cograph.read(log), rate=0.01)
    return table.pivot(index="time", columns="variate", values="flagged").reset_index(drop=True)


@pytest.fixture(scope="module")
def model():
    return fit_imputer(make_log(1_000, 0))


@pytest.mark.slow
def test_each_variate_of_clean_data_is_flagged_at_about_the_rate(model):
    rates = find_flags(model, make_log(2_000, 1)).mean()
    assert rates.max() < 0.025
    assert rates[["flow", "wind"]].min() > 0.002


@pytest.mark.parametrize(("shift", "noise_std"), [(-5, 0), (0, 5)])
def test_long_fault_is_flagged_throughout_and_its_neighbours_are_not(model, shift, noise_std):
    log = make_log(1_000, 1)
    log.loc[500:799, "flow"] += np.random.default_rng(0).normal(shift, noise_std, 300)
    flags = find_flags(model, log)
    assert flags.loc[500:799, "flow"].mean() > 0.98
    assert flags.loc[[*range(460, 500), *range(800, 840)], "flow"].sum() <= 5
    assert flags.loc[500:799].drop(columns="flow").to_numpy().mean() < 0.025


@pytest.mark.parametrize("has_rare_state", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_unseen_state_has_the_top_score(model, has_rare_state):
    log = make_log(300, 1)
    if has_rare_state:
        model = fit_imputer(log.assign(mode=log["mode"].mask(log.index == 9, "service")))
    log.loc[100, "mode"] = "FAULT"
    table = model.anomalies(cograph.read(log), rate=0.01)
    assert len(table) == 4 * len(log)
    assert table["time"].is_monotonic_increasing
    top_rows = table.loc[table["score"] == table["score"].max(), ["time", "variate", "state", "flagged"]]
    assert top_rows.to_numpy().tolist() == [[log["time"][100], "mode", "FAULT", True]]


def test_loaded_model_finds_the_same_faults(model, tmp_path):
    model.save(tmp_path / "model")
    assert cograph.load(tmp_path / "model").model_.task.fault_detector == model.model_.task.fault_detector

"""The comparison of each variate's values and sampling rate with the training data."""

from dataclasses import astuple, replace
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from planted import get_fitted_model, get_tables
from scipy.signal import lfilter
from typer.testing import CliRunner

import cograph
from cograph import InputError
from cograph.cli import app
from cograph.diagnostics.drift_comparison import compute_drift_table
from cograph.diagnostics.drift_profile import DriftReference
from cograph.preprocessing import Preprocessor

EVENTS, _, _ = get_tables()


def make_stays(count, seed, stays_per_patient=1):
    """Return readings whose level depends far more on the patient than on the time."""
    rng = np.random.default_rng(seed)
    patients = np.arange(count) // stays_per_patient
    stay = np.arange(count).repeat(rng.integers(10, 60, count))
    size = len(stay)
    events = pd.DataFrame({"id": stay, "patient": patients[stay]})
    events["time"] = events.groupby("id").cumcount()
    events["HR"] = 80 + 15 * rng.standard_normal(count)[patients[stay]] + 3 * rng.standard_normal(size)
    events["lactate"] = np.exp(rng.standard_normal(count)[stay] + 0.2 * rng.standard_normal(size))
    events["lactate"] = events["lactate"].where(rng.random(size) < rng.beta(0.5, 3, count)[stay])
    events["rhythm"] = np.where(rng.random(size) < rng.beta(1, 4, count)[stay], "irregular", "sinus")
    return events if stays_per_patient > 1 else events.drop(columns="patient")


def make_log(length, seed):
    """Return one recording with a correlation time of 50 readings."""
    noise = np.random.default_rng(seed).standard_normal((2, length + 500))
    pressure, flow = lfilter([1], [1, -0.98], noise)[:, 500:]
    return pd.DataFrame({"time": np.arange(length), "pressure": pressure, "flow": flow})


@cache
def fit_reference(kind):
    events = {"stays": make_stays(400, 0), "patients": make_stays(400, 0, 10), "log": make_log(10_000, 0)}[
        kind
    ]
    data = cograph.read(events)
    preprocessor = Preprocessor.fit(data, "rank")
    return DriftReference.fit(preprocessor, data, data.groups), preprocessor


def find_drift(kind, events):
    table = compute_drift_table(*fit_reference(kind), cograph.read(events))
    return dict(table.loc[table["drifted"], ["variate", "status"]].to_numpy())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "make_events"),
    [
        ("stays", lambda seed: make_stays([2, 6, 20, 200][seed % 4], seed)),
        ("patients", lambda seed: make_stays(60, seed, 10)),
        ("patients", lambda seed: make_stays(60, seed, 10).drop(columns="patient")),
        ("log", lambda seed: make_log([30, 200, 1_000, 5_000][seed % 4], seed)),
    ],
    ids=["stays", "patients", "unnamed patients", "log"],
)
def test_dependent_readings_from_the_training_distribution_seldom_raise_an_alarm(kind, make_events):
    assert sum(bool(find_drift(kind, make_events(seed))) for seed in range(1, 61)) <= 2


def test_each_change_is_attributed_to_its_variate():
    events = make_stays(150, 1)
    assert find_drift("stays", events) == {}
    assert find_drift("stays", events.assign(HR=events["HR"] + 25)) == {"HR": "values"}
    assert find_drift("stays", events.assign(HR=80 + (events["HR"] - 80) * 2)) == {"HR": "values"}
    assert find_drift("stays", events.assign(HR=events["HR"][::2])) == {"HR": "rate"}
    assert find_drift("stays", events.assign(HR=events["HR"][::2] + 25)) == {"HR": "values and rate"}
    assert find_drift("stays", events.assign(rhythm="sinus")) == {"rhythm": "rate"}
    assert find_drift("stays", events.rename(columns={"HR": "pulse"})) == {
        "HR": "rate",
        "pulse": "unknown variate",
    }


def test_large_groups_whose_observations_are_independent_keep_the_power():
    events = make_stays(400, 0)
    data = cograph.read(events.assign(ward=events["id"] % 8), group="ward")
    preprocessor = Preprocessor.fit(data, "rank")
    reference = DriftReference.fit(preprocessor, data, data.groups)
    events = make_stays(150, 1)
    table = compute_drift_table(reference, preprocessor, cograph.read(events.assign(HR=events["HR"] + 25)))
    assert table.loc[table["drifted"], "variate"].tolist() == ["HR"]


def test_changes_in_one_recording_are_found():
    log = make_log(1_000, 1)
    assert find_drift("log", log.assign(flow=log["flow"] + 15)) == {"flow": "values"}
    assert find_drift("log", log.assign(flow=log["flow"][::3])) == {"flow": "rate"}


def test_few_observations_are_not_tested():
    table = compute_drift_table(*fit_reference("stays"), cograph.read(make_stays(4, 1).assign(HR=200.0)))
    assert set(table["status"]) == {"too little data"}


def test_reference_has_no_statistic_of_a_variate_that_few_observations_have():
    events = make_stays(30, 0)
    data = cograph.read(events.assign(rare=np.where(events["id"] < 9, 123.4, np.nan)))
    preprocessor = Preprocessor.fit(data, "rank")
    (profile,) = DriftReference.fit(preprocessor, data, None).profiles
    index = preprocessor.variates.index("rare")
    assert not any(array[..., index].any() for array in astuple(profile)[1:])


def test_command_prints_writes_and_plots_the_table_of_a_saved_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model, _ = get_fitted_model("binary")
    model.save("model")
    events = EVENTS.assign(value=EVENTS["value"] + 2 * (EVENTS["variate"] == "$\\broken{$"))
    events.to_csv("events.csv", index=False)
    arguments = "drift model events.csv --out drift.csv --picture drift.svg --fail-on-drift"
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.exit_code == 3
    assert "1 of 4 variates drifted." in result.stdout
    assert result.stdout.splitlines()[1].startswith("$\\broken{$")
    expected = model.compute_drift(cograph.read(events))
    pd.testing.assert_frame_equal(pd.read_csv("drift.csv"), expected)
    assert expected.set_index("variate")["shift"]["$\\broken{$"] == pytest.approx(2, abs=0.3)
    assert Path("drift.svg").stat().st_size


def test_model_without_statistics_needs_reference_data():
    source, data = get_fitted_model("binary")
    model = cograph.CoFormerClassifier()
    model.model_ = replace(source.model_, drift_reference=None)
    with pytest.raises(InputError, match="--reference"):
        model.compute_drift(data)
    assert not model.compute_drift(data[:48], reference=data[48:])["drifted"].any()

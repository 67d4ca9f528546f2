"""A stream's results equal batch prediction."""

import copy
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from estimator_cases import KINDS, get_estimator_case
from fitting import make_classifier
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from stream_cases import CAUSAL_KINDS, PARAMETERS, get_stream_model, make_events, make_static, read_batch

import cograph
from cograph.features import statistical_forecast
from cograph.streaming import retention

LATE_POINT_COUNT = 6
STATIC = make_static(2)
QUANTILES = [0.1, 0.9]


@pytest.fixture(autouse=True)
def short_replay_window(monkeypatch):
    monkeypatch.setattr(retention, "LATE_POINT_COUNT", LATE_POINT_COUNT)


@pytest.fixture
def short_statistical_history(monkeypatch):
    monkeypatch.setattr(statistical_forecast, "MAX_POINTS", 16)


def predict_batch(model, data, result):
    """Return what the estimator gives for the rows of a stream's `result`."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # about short histories, which are the point here
        if model.kind == "forecaster":
            return model.forecast(data, quantiles=QUANTILES)
        if model.kind == "imputer":
            return model.anomalies(data).merge(result[["id", "time"]].drop_duplicates())
        return model.predict_table(data, result[["id", "time"]])


def assert_equal_tables(result, expected):
    assert (result["status"] == "ok").all(), result["message"].tolist()
    result = result.drop(columns=["status", "message"])
    result, expected = (
        table.sort_values("id", kind="stable", ignore_index=True) for table in (result, expected)
    )
    pd.testing.assert_frame_equal(result, expected, atol=1e-5, rtol=1e-5)


def count_buffered_readings(stream, key):
    with stream._store.begin_transaction():
        return len(stream._store.read_record(key).state.readings["time"])


def open_stream(model, path=None):
    return model.open_stream(path, quantiles=QUANTILES if model.kind == "forecaster" else None)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [*CAUSAL_KINDS, "intervals", "classifier", "forecaster", "imputer"])
@pytest.mark.usefixtures("short_statistical_history")
@settings(max_examples=4, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(seed=st.integers(0, 1_000), delay=st.sampled_from([0, 1, 4]), chunk_count=st.integers(1, 7))
def test_any_chunking_with_ties_repeats_late_arrivals_and_restores(kind, seed, delay, chunk_count, tmp_path):
    model = copy.copy(get_stream_model(kind)).set_params(check_units=False)  # histories exceed training's
    rng = np.random.default_rng(seed)
    events = make_events(2, 240 if kind == "forecaster" else 90, seed)
    events = pd.concat([events, events.sample(frac=0.1, random_state=seed)])
    events = events.iloc[np.argsort(events["time"] + rng.uniform(0, delay, len(events)), kind="stable")]
    stream = open_stream(model)
    accepted = events[:0]
    for rows in np.split(
        np.arange(len(events)), np.sort(rng.choice(len(events) - 1, chunk_count, False)) + 1
    ):
        chunk = events.iloc[rows]
        result = stream.update(chunk, STATIC)
        late_ids = result.loc[result["status"] == "too_late", "id"]
        assert delay or not len(late_ids)
        chunk = chunk[~chunk["id"].isin(late_ids)]
        accepted = pd.concat([accepted, chunk])
        if len(chunk):
            result = result[~result["id"].isin(late_ids)].astype(
                {"prediction": int} if "p_1" in result else {}
            )
            data = read_batch(model, accepted[accepted["id"].isin(chunk["id"])], STATIC)
            assert_equal_tables(result, predict_batch(model, data, result))
        if len(chunk) and kind != "forecaster":
            earliest = accepted["id"].map(chunk.groupby("id")["time"].min())
            affected = accepted[accepted["time"] >= earliest]
            assert set(zip(result["id"], result["time"], strict=True)) == set(
                zip(affected["id"], affected["time"], strict=True)
            )
        if rng.random() < 0.5:
            stream.save(tmp_path / "state")
            stream = open_stream(model, tmp_path / "state")


@pytest.mark.slow
@pytest.mark.parametrize("kind", CAUSAL_KINDS)
@pytest.mark.parametrize("context_points", [8, 1_000])
def test_small_updates_continue_from_cached_states(kind, context_points, monkeypatch):
    monkeypatch.setattr(retention, "LATE_POINT_COUNT", 12)
    model = copy.copy(get_stream_model(kind)).set_params(check_units=False)
    task = copy.copy(model.model_.task)
    task.context = replace(task.context, context_points=context_points)
    model.model_ = replace(model.model_, task=task)
    rng = np.random.default_rng(0)
    events = make_events(2, 60, seed=2)
    events["time"] *= 1 + rng.choice([0, 3e-16, 1e-8], len(events), p=[0.8, 0.1, 0.1])  # inexact ties
    events = events.iloc[np.argsort(events["time"] + (rng.random(len(events)) < 0.1), kind="stable")]
    stream = model.open_stream()
    for start in range(0, len(events), 4):
        static = STATIC.assign(age=50.0 + start // 60)
        result = stream.update(events[start : start + 4], static)
        if start % 12 == 8:
            data = read_batch(model, events[: start + 4], static)
            assert_equal_tables(result, predict_batch(model, data, result))


def test_trimmed_buffer_is_exact_and_stays_bounded():
    model = get_stream_model("timeline")
    events = make_events(1, 600, seed=1)
    stream = model.open_stream()
    results = [stream.update(events.iloc[rows], STATIC) for rows in np.array_split(np.arange(600), 12)]
    result = pd.concat(results).drop_duplicates("time", keep="last")
    assert_equal_tables(result, predict_batch(model, read_batch(model, events, STATIC), result))
    assert count_buffered_readings(stream, "bed 0") < 3 * LATE_POINT_COUNT


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["intervals", "forecaster", "imputer"])
@pytest.mark.usefixtures("short_statistical_history")
def test_state_of_other_models_stays_bounded(kind, monkeypatch):
    monkeypatch.setattr(retention, "MIN_IMPUTER_POINTS", 50)
    stream = copy.copy(get_stream_model(kind)).set_params(check_units=False).open_stream()
    events = make_events(1, 2_000, seed=1)
    for rows in np.array_split(np.arange(2_000), 4):
        assert (stream.update(events.iloc[rows], STATIC)["status"] == "ok").all()
    assert count_buffered_readings(stream, "bed 0") < 400


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_models_that_were_fitted_without_tables(kind):
    case = get_estimator_case(kind)
    data = case.data[:2].with_points(case.data[:2].get_points())
    static = None if data.static is None else data.static.assign(id=data.ids)
    events = data.to_frame()
    stream = open_stream(case.model)
    is_early = events["time"] < events.groupby("id")["time"].transform("median")
    stream.update(events[is_early], static)
    result = stream.update(events[~is_early])
    assert_equal_tables(result, predict_batch(case.model, data, result))


@pytest.mark.slow
@pytest.mark.parametrize("as_text", [False, True], ids=["named zone", "offsets"])
def test_forecasts_across_a_daylight_saving_transition(as_text):
    time = pd.date_range("2026-02-17", periods=1_000, freq="h", tz="Europe/Berlin")
    log = pd.DataFrame({"time": time.astype(str) if as_text else time, "load": np.sin(time.hour / 3.82)})
    log["load"] += np.random.default_rng(0).normal(0, 0.1, len(log))
    model = cograph.CoFormerForecaster("6h", **PARAMETERS).fit(cograph.read(log[:300]))
    stream = open_stream(model)
    for start, stop in [(0, 940), (940, 970), (970, 1_000)]:
        result = stream.update(log[start:stop])
        assert_equal_tables(result, predict_batch(model, read_batch(model, log[:stop]), result))
    assert count_buffered_readings(stream, "events") < 700


@pytest.mark.slow
def test_meds_age_and_static_codes_persist_between_updates():
    rng = np.random.default_rng(0)
    subjects = np.arange(24)
    readings = pd.DataFrame(
        {"subject_id": subjects.repeat(8), "code": "LAB", "numeric_value": rng.random(192)}
    )
    readings["time"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(np.tile(np.arange(8), 24) * 200, "D")
    births = pd.DataFrame({"subject_id": subjects, "code": "MEDS_BIRTH"})
    births["time"] = pd.Timestamp("1950-01-01") + pd.to_timedelta(subjects * 500, "D")
    codes = pd.DataFrame({"subject_id": subjects[::2], "code": "SMOKER"})
    events = pd.concat([codes, births, readings], ignore_index=True)
    labels = readings[["subject_id"]].assign(
        prediction_time=readings["time"], boolean_value=rng.random(192) < 0.5
    )
    model = make_classifier(max_epochs=1).fit(cograph.read(events, labels))
    events = events[events["subject_id"] < 2]
    is_early = ~(events["time"] > "2021-01-01")
    stream = model.open_stream()
    assert len(stream.update(events[is_early])) == 4
    result = stream.update(events[~is_early])
    assert_equal_tables(result, predict_batch(model, read_batch(model, events), result))

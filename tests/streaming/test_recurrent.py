"""The cost, the cache and the stored state of streams that carry a network's state forward."""

import copy
import shutil
import warnings
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import cograph
from cograph.streaming import Stream, retention, snapshots, store
from cograph.streaming.recurrent import has_bounded_state

FIXTURES = Path(__file__).parents[1] / "fixtures"
STATIC = pd.DataFrame({"id": ["a", "b", "c"], "age": [50.0, np.nan, 70.0], "ward": "e"})


@cache
def load_model(name="timeline", context_points=16):
    """Return a model of format 3."""
    model = cograph.load(FIXTURES / "format_3" / f"{name}.cograph").set_params(check_units=False)
    task = copy.copy(model.model_.task)
    task.context = replace(task.context, context_points=context_points)
    model.model_ = replace(model.model_, task=task)
    return model


def make_events(start, stop, ids=("a",)):
    """Return the readings of the steps from `start` up to `stop`. The stored states hold those up to 60."""
    step, id_index, variate = (grid.ravel() for grid in np.mgrid[start:stop, : len(ids), :2])
    value = 10 * variate + np.sin(0.7 * step + variate + id_index)
    columns = {"id": np.array(ids)[id_index], "time": 2.0 * step, "variate": np.array(["x", "y"])[variate]}
    return pd.DataFrame(columns | {"value": value})


def assert_equals_batch(model, result, events):
    data = cograph.read(events, static=STATIC[STATIC["id"].isin(events["id"])], **model.columns_)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # about the absent variate and the long history
        expected = model.predict_table(data, result[["id", "time"]])
    assert result["status"].eq("ok").all()
    pd.testing.assert_frame_equal(result[expected.columns], expected, atol=1e-5, rtol=1e-5)


@pytest.fixture
def point_counts():
    """The number of points in each forward pass of `load_model()`."""
    counts = []
    network = load_model().model_.network
    with network.register_forward_pre_hook(lambda _, inputs: counts.append(len(inputs[0]["point"].time))):
        yield counts


def test_new_time_computes_its_points_and_a_tie_those_of_its_time(point_counts):
    stream = load_model().open_stream()
    stream.update(make_events(0, 18), STATIC)
    events = make_events(18, 20)
    result = pd.concat([stream.update(events[row : row + 1]) for row in range(4)], ignore_index=True)
    assert point_counts[-4:] == [1, 2, 1, 2]
    assert_equals_batch(load_model(), result[1::2].reset_index(drop=True), make_events(0, 20))


def test_rows_without_readings_and_ids_from_different_updates():
    model = load_model()
    ids = STATIC["id"].tolist()
    events = make_events(0, 7, ids)
    events.loc[events["time"].isin([0, 6, 8]) & (events["id"] != "b"), "value"] = np.nan
    stream = model.open_stream()
    results = []
    for index, (_, rows) in enumerate(events.groupby("time")):
        is_first_part = rows["id"] == ids[index % 3]
        parts = [rows[::-1]] if index % 2 else [rows[is_first_part], rows[~is_first_part]]
        results += [stream.update(part, None if index else STATIC) for part in parts]
    assert_equals_batch(model, pd.concat(results).sort_values(["id", "time"], ignore_index=True), events)


def test_evicted_states_and_records_are_computed_again(point_counts, monkeypatch):
    monkeypatch.setattr(snapshots, "MAX_CACHE_BYTES", 1)
    monkeypatch.setattr(store, "MAX_CACHED_RECORDS", 2)
    ids = STATIC["id"].tolist()
    stream = load_model().open_stream()
    stream.update(make_events(0, 5, ids), STATIC)
    result = stream.update(make_events(5, 6, ids))
    assert point_counts == [30, 36]
    assert stream.ids == ids
    assert_equals_batch(load_model(), result, make_events(0, 6, ids))


def test_two_streams_on_one_file_see_each_other(tmp_path, monkeypatch):
    monkeypatch.setattr(retention, "LATE_POINT_COUNT", 4)
    model = load_model()
    predictor = model.open_stream()._predictor
    streams = [
        Stream(predictor, store.StateStore.open_file(model.model_, tmp_path / "state")) for _ in range(2)
    ]
    streams[0].update(make_events(0, 6), STATIC)
    for step, index in enumerate([0, 1, 1, 0], start=6):
        result = streams[index].update(make_events(step, step + 1))
    assert_equals_batch(model, result, make_events(0, 10))
    assert streams[1].delete("a")
    assert streams[0].update(make_events(10, 11))["status"].tolist() == ["invalid"]


@pytest.mark.parametrize("version", [1, 2])
def test_stored_state_of_each_format_continues(version, tmp_path, monkeypatch):
    monkeypatch.setattr(retention, "LATE_POINT_COUNT", 6)
    model = load_model()
    path = shutil.copy(FIXTURES / f"stream_{version}.sqlite", tmp_path)
    stream = Stream(model.open_stream()._predictor, store.StateStore.open_file(model.model_, Path(path)))
    assert stream.update(make_events(50, 51))["status"].tolist() == ["too_late"]
    first_result = stream.update(make_events(60, 62))
    result = pd.concat([first_result, model.open_stream(path).update(make_events(62, 80))], ignore_index=True)
    assert_equals_batch(model, result, make_events(0, 80))


def test_missing_or_damaged_summary_is_never_misread():
    for statement in ("DELETE FROM summaries", "UPDATE summaries SET arrays = substr(arrays, 2)"):
        stream = load_model().open_stream(FIXTURES / "stream_2.sqlite")
        stream._store._connection.execute(statement)
        assert "damaged" in stream.update(make_events(60, 61))["message"][0]


def test_attention_to_a_whole_variate_has_no_bounded_state():
    model = load_model().model_
    assert has_bounded_state(model)
    assert not has_bounded_state(replace(model, recipe=model.recipe.replace(intra_k=None)))


@pytest.mark.slow
def test_cost_and_state_do_not_grow_up_to_a_million_readings(tmp_path):
    model = load_model("timeline_regressor", 16_384)
    stream = model.open_stream()
    counts = []
    sizes = []
    start = 0
    for stop in (5, 20_000, 500_000):
        stream.update(make_events(start, stop), STATIC)
        stream.update(make_events(stop, stop + 1))
        with model.network_.register_forward_pre_hook(
            lambda _, inputs: counts.append(len(inputs[0]["point"].time))
        ):
            result = stream.update(make_events(stop + 1, stop + 2))
        stream.save(tmp_path / "state")
        sizes.append((tmp_path / "state").stat().st_size)
        start = stop + 2
    assert counts == [2, 2, 2]
    assert sizes[2] < 1.1 * sizes[1] < 300_000
    assert_equals_batch(model, result, make_events(0, start))

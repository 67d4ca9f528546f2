"""The statuses of a stream's ids, and its stored state."""

import copy
import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from fitting import make_classifier
from stream_cases import get_stream_model, make_events, make_static

import cograph
from cograph import InputError
from cograph.streaming import retention

EVENTS = make_events(3, 20, seed=1)
STATIC = make_static(3)
NEXT_EVENTS = pd.DataFrame(
    {"id": STATIC["id"], "time": 5.0, "variate": "Temp", "value": 37.2, "quality": 0.5, "device": "ear"}
).astype({"value": object, "time": object})


@pytest.fixture
def model():
    return get_stream_model("timeline")


@pytest.fixture
def stream(model):
    stream = model.open_stream()
    stream.update(EVENTS, STATIC)
    return stream


def read_stored_rows(stream, tmp_path):
    stream.save(tmp_path / "state")
    with closing(sqlite3.connect(tmp_path / "state")) as connection:
        return dict(connection.execute("SELECT id, sha256 FROM records"))


@pytest.mark.parametrize(
    ("column", "cell", "status", "message"),
    [
        ("value", "warm", "invalid", "row 2, column 'value'"),
        ("value", np.inf, "invalid", "row 2, column 'value'"),
        ("time", "noon", "invalid", "row 2, column 'time'"),
        ("variate", "Tmep", "unknown_variate", "'Tmep'"),
        ("value", 99.0, "unit_mismatch", "99 of 'Temp'"),
        ("time", 18_000.0, "unit_mismatch", "times of the observation 'bed 1'"),
    ],
)
def test_error_affects_one_id_and_leaves_its_state(stream, column, cell, status, message, tmp_path):
    before = read_stored_rows(stream, tmp_path)
    expected = get_stream_model("timeline").open_stream(tmp_path / "state").update(NEXT_EVENTS)
    events = NEXT_EVENTS.copy()
    events.loc[1, column] = cell
    result = stream.update(events)
    assert result["status"].tolist() == ["ok", status, "ok"]
    assert message in result["message"][1]
    np.testing.assert_allclose(result["p_1"], expected["p_1"] * [1, np.nan, 1], atol=1e-5)
    after = read_stored_rows(stream, tmp_path)
    assert [after[key] == before[key] for key in STATIC["id"]] == [False, True, False]


def test_too_late_reading_is_rejected_by_name(model, monkeypatch):
    monkeypatch.setattr(retention, "LATE_POINT_COUNT", 6)
    stream = model.open_stream()
    stream.update(make_events(1, 120, seed=1), STATIC)
    result = stream.update(NEXT_EVENTS[:1])
    assert result["status"].tolist() == ["too_late"]
    assert "reading of 'Temp' at time 5.0 is too late for the id 'bed 0'" in result["message"][0]
    assert result.columns.tolist() == ["id", "time", "prediction", "p_0", "p_1", "status", "message"]


def test_rows_without_an_id_or_static_features_are_reported(stream):
    result = stream.update(NEXT_EVENTS.assign(id=["bed 0", None, "bed 9"]))
    assert result["id"].tolist() == ["bed 0", None, "bed 9"]
    assert result["status"].tolist() == ["ok", "invalid", "invalid"]
    assert "static features 'age', 'ward'" in result["message"][2]
    assert stream.ids == STATIC["id"].tolist()


def test_table_without_its_key_columns_raises_and_an_empty_one_gives_no_rows(stream):
    for name in ("id", "time"):
        with pytest.raises(InputError, match=f"no column '{name}'"):
            stream.update(NEXT_EVENTS.drop(columns=name))
    assert stream.update(NEXT_EVENTS[:0]).shape == (0, 7)


def test_history_that_begins_late_gets_a_warning_in_its_row(model):
    result = model.open_stream().update(NEXT_EVENTS.assign(time=[0.0, 10.0, 0.0]), STATIC)
    assert set(result["status"]) == {"ok"}
    assert result["message"].str.contains("begin").tolist() == [False, True, False]


def test_ignored_variate_and_disabled_unit_check_are_accepted(model):
    stream = copy.copy(model).set_params(check_units=False).open_stream(ignore="note")
    events = NEXT_EVENTS.assign(variate=["Temp", "Temp", "note"], value=[99.0, 37.0, "text"], id="bed 0")
    assert stream.update(events, STATIC)["status"].tolist() == ["ok"]


def test_deleted_id_starts_again_and_is_erased_from_the_file(stream, model, tmp_path):
    assert stream.delete("bed 1")
    assert not stream.delete("bed 1")
    stream.save(tmp_path / "state")
    assert b"bed 1" not in (tmp_path / "state").read_bytes()
    expected = model.open_stream().update(NEXT_EVENTS[1:2], STATIC)
    pd.testing.assert_frame_equal(stream.update(NEXT_EVENTS[1:2], STATIC), expected)


def test_state_opens_only_with_its_model_at_any_threshold(stream, model, tmp_path):
    stream.save(tmp_path / "state")
    copy.copy(model).set_threshold(0.1).save(tmp_path / "model")
    assert cograph.load(tmp_path / "model").open_stream(tmp_path / "state").ids == stream.ids
    other_model = copy.deepcopy(model)
    next(other_model.network_.parameters()).data += 1e-3
    with pytest.raises(InputError, match="state of another model"):
        other_model.open_stream(tmp_path / "state")
    with pytest.raises(InputError, match="does not exist"):
        model.open_stream(tmp_path / "absent")
    with pytest.raises(InputError, match="Cannot open"):
        model.open_stream(tmp_path / "model")
    (tmp_path / "empty").touch()
    with pytest.raises(InputError, match="not the state of a stream"):
        model.open_stream(tmp_path / "empty")


def test_stored_record_does_not_depend_on_the_order_of_its_arrays(stream, tmp_path):
    expected = read_stored_rows(stream, tmp_path)
    with stream._store.begin_transaction():
        for key, is_reversed in (("bed 0", False), ("bed 1", True)):
            record = stream._store.read_record(key)
            readings = dict(sorted(record.state.readings.items(), reverse=is_reversed))
            stream._store.write_record(key, record._replace(state=record.state._replace(readings=readings)))
    assert read_stored_rows(stream, tmp_path) == expected


def test_damaged_or_newer_state_is_never_misread(stream, model, tmp_path):
    with stream._store.begin_transaction():
        record = stream._store.read_record("bed 2")
        stream._store.write_record("bed 2", record._replace(backend="recurrent 0"))
    stream.save(tmp_path / "state")
    with closing(sqlite3.connect(tmp_path / "state", isolation_level=None)) as connection:
        connection.execute("UPDATE records SET header = replace(header, 'north', 'south') WHERE id = 'bed 0'")
        result = model.open_stream(tmp_path / "state").update(NEXT_EVENTS)
        assert result["status"].tolist() == ["invalid", "ok", "invalid"]
        assert "damaged" in result["message"][0]
        assert "'recurrent 0'" in result["message"][2]
        connection.execute("PRAGMA user_version = 3")
    with pytest.raises(InputError, match="newer cograph"):
        model.open_stream(tmp_path / "state")


@pytest.mark.slow
def test_wide_rows_without_readings_get_predictions_and_labels_are_ignored():
    rng = np.random.default_rng(0)
    events = pd.DataFrame({"id": np.arange(20).repeat(6), "time": np.tile(np.arange(6), 20)})
    events = events.assign(
        HR=rng.normal(80, 9, 120), Temp=rng.normal(37, 1, 120), sepsis=rng.integers(2, size=120)
    )
    events.loc[[0, 3], ["HR", "Temp"]] = np.nan
    model = make_classifier(max_epochs=1).fit(cograph.read(events, target="sepsis"))
    stream = model.open_stream()
    result = pd.concat([stream.update(events[row : row + 1]) for row in range(6)], ignore_index=True)
    expected = model.predict_table(cograph.read(events[:6], **model.columns_))
    pd.testing.assert_frame_equal(result[expected.columns], expected, atol=1e-5)
    # After routine updates, which skip the check of the history, a time in another unit still fails it.
    assert stream.update(events[5:6].assign(time=21_600))["status"].tolist() == ["unit_mismatch"]

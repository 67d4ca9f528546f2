"""The MEDS format, and prediction times in every layout."""

import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

from cograph.data import expand_queries
from cograph.errors import InputError
from cograph.io import read

START_DATE = pd.Timestamp("2020-01-01")
EVENTS = pd.DataFrame(
    [
        (1, None, "GENDER", None, "F"),
        (1, START_DATE - pd.Timedelta(days=365.25 * 40), "MEDS_BIRTH", None, None),
        (1, START_DATE, "HR", 80.0, None),
        (1, START_DATE + pd.Timedelta(days=365.25 * 2), "HR", 90.0, None),
        (1, START_DATE + pd.Timedelta(days=365.25 * 3), "MEDS_DEATH", None, None),
        (2, START_DATE - pd.Timedelta(days=365.25 * 20), "MEDS_BIRTH//home", None, None),
        (2, START_DATE, "FLU", None, "POS"),
    ],
    columns=["subject_id", "time", "code", "numeric_value", "text_value"],
)
LABELS = pd.DataFrame(
    {
        "subject_id": [1, 2],
        "prediction_time": START_DATE + pd.Timedelta(days=365.25),
        "boolean_value": [True, False],
    }
)


def test_death_is_dropped_and_birth_becomes_age():
    data = read(EVENTS)
    assert data.variates == ["FLU", "HR"]
    assert data.static.fillna("").to_dict("list") == {"GENDER": ["F", ""], "age": [42, 20]}
    assert read(EVENTS, LABELS).static["age"].tolist() == [41, 21]
    assert read(pd.DataFrame({"time": [0], "x": 1, "MEDS_DEATH": 1})).variates == ["x"]
    assert "MEDS_DEATH" in read(EVENTS, keep="MEDS_DEATH").variates
    assert list(read(EVENTS[2:4], **data.columns).static) == ["GENDER", "age"]
    data_with_static_age = read(EVENTS, static=pd.DataFrame({"subject_id": [1], "Age": [5]}))
    assert list(data_with_static_age.static) == ["GENDER", "age from MEDS_BIRTH", "Age"]


def test_age_of_prepared_data_follows_a_new_cutoff(tmp_path):
    read(EVENTS).save(tmp_path / "prepared")
    assert read(tmp_path / "prepared", LABELS).static["age"].tolist() == pytest.approx([41, 21])


def test_root_directory_with_sharded_labels(tmp_path, list_points):
    unused_column_types = {
        "integer_value": pa.int64(),
        "float_value": pa.float64(),
        "categorical_value": pa.string(),
    }
    for directory in ("data/train", "data/held_out", "metadata", "tasks/death/train"):
        (tmp_path / directory).mkdir(parents=True)
    EVENTS[5:].to_parquet(tmp_path / "data/train/0.parquet")
    EVENTS[:5].to_parquet(tmp_path / "data/held_out/0.parquet")
    pd.DataFrame({"code": ["HR"]}).to_parquet(tmp_path / "metadata/codes.parquet")
    (tmp_path / "metadata/dataset.json").write_text("{}")
    for shard_index, shard in enumerate([LABELS[:0], LABELS[:1], LABELS[1:]]):
        table = pa.table(shard)
        for name, data_type in unused_column_types.items():
            table = table.append_column(name, pa.nulls(len(shard), data_type))
        parquet.write_table(table, tmp_path / f"tasks/death/train/{shard_index}.parquet")
    data = read(tmp_path, tmp_path / "tasks/death")
    assert (
        list_points(data)
        == list_points(read(EVENTS, LABELS))
        == [(1, START_DATE, "HR", 80), (2, START_DATE, "FLU", "POS")]
    )
    assert data.y.tolist() == [True, False]
    assert "metadata/codes.parquet" in str(data.counts)


LONG_EVENTS = pd.DataFrame(
    {"id": [1, 1, 1, 2], "time": [0, 5, 6, 9], "variate": "x", "value": [1.5, 2.5, 3.5, 4.5]}
)
MEDS_EVENTS = LONG_EVENTS.rename(columns={"id": "subject_id", "variate": "code", "value": "numeric_value"})


@pytest.mark.parametrize(
    "events",
    [
        LONG_EVENTS,
        LONG_EVENTS.drop(columns="variate"),
        MEDS_EVENTS,
        MEDS_EVENTS.assign(value="text", id=range(4)),
    ],
)
@pytest.mark.parametrize("times_table", ["labels", "static", "queries", "bare labels"])
def test_cutoff_applies_in_every_layout(events, times_table):
    times = pd.DataFrame({"subject_id": [1, 2], "Prediction_Time": [5, 8]})
    tables = {times_table.split()[-1]: times.assign(y=[0, 1]) if times_table == "labels" else times}
    data = read(events, **tables)
    assert data.get_points().value.tolist() == [1.5, 2.5]
    assert data.sizes.tolist() == [2, 0]
    assert data.static is None
    assert (data.y is None) == (times_table != "labels")


def test_cutoff_of_one_recording_uses_its_time_format():
    log = pd.DataFrame({"date": ["2024-01-31", "2024-02-01"], "time": "08:00", "x": [1.5, 2.5]})
    assert read(log, queries=log[:1][["date", "time"]]).get_points().value.tolist() == [1.5]
    assert read(log.assign(prediction_time="2024-02-01")).get_points().value.tolist() == [1.5]


def test_queries_select_and_order_the_observations():
    data = read(LONG_EVENTS, queries=pd.DataFrame({"id": [2, 1], "time": [9, 0], "note": "x"}))
    assert data.ids.tolist() == [2, 1]
    assert data.get_points().value.tolist() == [4.5, 1.5]


@pytest.mark.parametrize(
    ("times", "message"),
    [
        (
            {"id": [1, 2], "prediction_time": [1, None]},
            "row 2, column 'prediction_time': the time is missing",
        ),
        ({"id": [1], "prediction_time": ["2024-01-31"]}, "as the events' times are written"),
    ],
)
def test_invalid_prediction_times_raise(times, message):
    for role in ("labels", "queries"):
        with pytest.raises(InputError, match=message):
            read(LONG_EVENTS, **{role: times})


def test_variate_named_as_the_target_warns_and_can_be_kept():
    labels = {"id": [1, 2], "X": [0.5, 1.5]}
    with pytest.warns(UserWarning, match=r"'x' has the target's name.*--keep"):
        assert read(LONG_EVENTS, labels).variates == []
    data = read(LONG_EVENTS, labels, keep="x")
    assert data.variates == read(LONG_EVENTS, **data.columns).variates == ["x"]


def test_age_is_computed_at_each_query_time(tmp_path):
    labels = pd.concat([LABELS, LABELS.assign(prediction_time=START_DATE, boolean_value=False)])
    data = read(EVENTS, labels)
    assert data.y.tolist() == [False, True, False, False]
    assert data.sizes.tolist() == [2, 1]
    data[[1]].save(tmp_path / "second")
    for dataset, expected_ages in ((data, [40, 41, 20, 21]), (read(tmp_path / "second"), [20, 21])):
        assert expand_queries(dataset).static["age"].tolist() == expected_ages
    assert read(EVENTS, labels, ignore="age").births is None
    data_with_static_age = read(EVENTS, labels, static={"subject_id": [1, 2], "age": [5, 6]})
    assert expand_queries(data_with_static_age).static["age"].tolist() == [5, 5, 6, 6]

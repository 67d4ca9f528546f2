"""Labels at times and over intervals, and targets that vary among the events."""

import pickle
import tarfile

import numpy as np
import pandas as pd
import pytest

from cograph import InputError, Observations
from cograph.io import conform, describe, read, write_csv

EVENTS = pd.DataFrame({"id": list("bbbaac"), "time": [0, 5, 9, 1, 8, 2], "x": [1.5, 2.5, 3.5, 4.5, 5.5, 6.5]})


def list_labelled_queries(data):
    """Return the id, any start, the time and the label of each query."""
    return list(data.queries.assign(y=data.y).itertuples(index=False, name=None))


@pytest.fixture
def write_labels(write_file):
    return lambda *lines: write_file("\n".join([*lines, ""]), "labels.csv")


@pytest.mark.parametrize("time", ["prediction_time", "Prediction Time", "time"])
def test_timed_labels_are_sorted_and_deduplicated(time, write_labels):
    label_rows = "a,4,no,7", "b,6,yes,8", "z,1,no,7", "a,2,yes,7", "b,0.5,no,8", "a,4.0,no,7"
    data = read(EVENTS, write_labels(f"id,{time},y,ward", *label_rows), group="ward")
    assert list_labelled_queries(data) == [
        ("b", 0.5, "no"),
        ("b", 6, "yes"),
        ("a", 2, "yes"),
        ("a", 4, "no"),
        ("z", 1, "no"),
    ]
    assert data.sizes.tolist() == [3, 2, 0]
    assert data.groups.tolist() == [8, 7, 7]
    assert data.counts["observations with no label, left out"] == 1


def test_one_prediction_time_per_id_drops_later_events(write_labels):
    data = read(EVENTS, write_labels("id,prediction_time,y", "a,4,0", "b,5,1", "a,4,0"))
    assert list_labelled_queries(data) == [("b", 5, 1), ("a", 4, 0)]
    assert data.sizes.tolist() == [2, 1]


def test_one_plain_time_per_id_is_not_a_query_time(write_labels):
    data = read(EVENTS, write_labels("id,time,died", "a,4,0", "b,5,1"), "died")
    assert data.queries is None
    assert data.sizes.tolist() == [3, 2]
    assert "prediction_time" in str(data.counts)
    events_with_target = EVENTS.assign(y=list("pppqqr"))
    with pytest.warns(UserWarning, match="the target's name"):
        assert read(events_with_target, events_with_target, "y").y.tolist() == list("pqr")


@pytest.mark.parametrize(
    "header",
    [
        "start_time,prediction_time",
        "Start Time,End Time",
        "start,end",
        "start,end_time",
        "begin,stop",
        "startTime,time",
    ],
)
def test_interval_column_names_are_recognized(header, write_labels):
    path = write_labels(f"id,{header},y", "b,3,9,run", "b,0,3,sit", "a,0,2,sit", "b,1,3,run")
    data = read(EVENTS, path)
    assert list_labelled_queries(data) == [
        ("b", 0, 3, "sit"),
        ("b", 1, 3, "run"),
        ("b", 3, 9, "run"),
        ("a", 0, 2, "sit"),
    ]
    assert data.sizes.tolist() == [3, 2]
    assert data.columns["target"] == "y"


def test_interval_bounds_are_not_inputs_and_can_be_ignored_or_predicted():
    stays = pd.DataFrame({"id": ["a", "b"], "start": [0, 1], "end": [2, 3], "y": [0, 1], "age": [5, 6]})
    data = read(EVENTS.assign(end=3), stays, "y", static=stays)
    assert data.variates == ["x"]
    assert list(data.static) == ["age"]
    assert data.sizes.tolist() == [3, 2]
    assert read(EVENTS, stays, "y", ignore="start").queries is None
    assert read(EVENTS, stays, "end").y.tolist() == [3, 2]
    assert list(read(EVENTS, stays.assign(prediction_time=1), "y").queries) == ["id", "time"]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["id,prediction_time,y", "a,1,0", "a,2,1", "a,1.0,1"], "line 4, column 'y': '1' differs.*same time"),
        (["id,prediction_time,y", "a,1,0", "a,,0"], "line 3, column 'prediction_time': the time is missing"),
        (["id,prediction_time,y", "a,2,0", "a,1,"], "line 3, column 'y': observation 'a' has no label"),
        (["id,prediction_time,y", "a,1,0", "a,soon,0"], "line 3.*'soon'"),
        (["id,start,end,y", "a,1,2,0", "a,4,3,0"], "line 3, column 'start': the start '4' is after"),
        (["id,start,end,y", "a,1,2,0", "a,,3,0"], "line 3, column 'start': the time is missing"),
        (["id,start,end,y", "a,1,2,0", "a,1,2,1"], "line 3.*differs"),
        (["id,start,end,y", "a,2024-01-01,2024-01-02,0"], "line 2.*as the events' times.*--ignore"),
        (["id,start_date,start_time,end,y", "a,1,1,2,0"], "Write each interval in two columns"),
        (["id,start_time,y", "a,1,0", "a,2,1"], "line 3.*differs.*prediction_time"),
        (["id,prediction_time,y,ward", "a,1,0,7", "a,2,0,8"], "line 3, column 'ward'.*differs"),
        (["prediction_time,y", "1,0"], "no column 'id'"),
    ],
)
def test_invalid_timed_labels_raise_with_their_location(lines, message, write_labels):
    with pytest.raises(InputError, match=message):
        read(EVENTS, write_labels(*lines), group="ward" if "ward" in lines[0] else None)


def test_multiple_timed_targets_may_have_missing_labels(write_labels):
    data = read(EVENTS, write_labels("id,prediction_time,p,q", "a,2,,1", "a,1,0,", "a,1,,5"), ["p", "q"])
    np.testing.assert_array_equal(data.y, [[0, 5], [np.nan, 1]])
    wide_events = EVENTS.assign(p=[0, 1, None, 0, 0, None], q=[7, None, None, None, None, 8])
    np.testing.assert_array_equal(
        read(wide_events, target=["p", "q"]).y, [[0, 7], [1, 7], [0, np.nan], [0, np.nan]]
    )


def test_labels_of_one_recording_need_no_id(write_file, write_labels):
    log = write_file("date,time,x\n2024-01-31,08:00,1.5\n2024-02-01,08:00,2.5\n", "log.csv")
    noon = pd.Timestamp("2024-01-31 12:00")
    morning = pd.Timestamp("2024-02-01 09:00")
    data = read(log, write_labels("date,time,y", "2024-02-01,09:00,1", "2024-01-31,12:00,0"))
    assert list_labelled_queries(data) == [("log", noon, 0), ("log", morning, 1)]
    assert list_labelled_queries(read(log, write_labels("start,end,y", f"{noon},{morning},up"))) == [
        ("log", noon, morning, "up")
    ]
    with pytest.raises(InputError, match="no column 'id'"):
        read(log, write_labels("patient,prediction_time,y", f"1,{noon},0", f"2,{morning},0"), "y")


def test_queries_table_selects_the_labels_at_its_times():
    queries = pd.DataFrame({"id": list("abaa"), "time": [8, 5, 1, 8]})
    data = read(EVENTS, queries=queries)
    assert data.queries.values.tolist() == [["a", 1], ["a", 8], ["b", 5]]
    assert data.y is None
    assert data.sizes.tolist() == [2, 3]
    assert read(EVENTS, {"id": ["b", "a"], "y": [0, 1]}, queries=queries).y.tolist() == [1, 1, 0]
    events_with_target = EVENTS.assign(y=range(10, 16))
    assert read(events_with_target, target="y", queries=queries).y.tolist() == [13, 14, 11]
    with pytest.raises(InputError, match=r"queries table, row 2.*'b' has no label at this time"):
        read(events_with_target, target="y", queries=queries.replace(5, 6))


WIDE_EVENTS = pd.DataFrame(
    {"id": list("aaaabbc"), "time": [2, 0, 1, 3, 0, 1, 0], "x": [1.5, 2.5, None, 3.5, 4.5, 5.5, 6.5]}
).assign(y=["ill", "well", "well", None, "well", "well", None])
QUERIES_OF_A = [("a", 0, "well"), ("a", 1, "well"), ("a", 2, "ill")]
QUERIES_OF_B = [("b", 0, "well"), ("b", 1, "well")]
EXPECTED_QUERIES = QUERIES_OF_A + QUERIES_OF_B


def to_long_with_target_variate(wide_events):
    return wide_events.melt(["id", "time"], var_name="variate").dropna()


def to_meds(wide_events):
    frames = [wide_events[["id", "time", name]].dropna().assign(code=name) for name in "xy"]
    return pd.concat(frames).rename(columns={"id": "subject_id", "x": "numeric_value", "y": "text_value"})


def to_long_with_target_column(wide_events):
    return pd.concat([wide_events.rename(columns={"x": "value"}).assign(variate="x")] * 2)


@pytest.mark.parametrize(
    "convert_layout", [pd.DataFrame.copy, to_long_with_target_variate, to_meds, to_long_with_target_column]
)
def test_time_varying_target_creates_a_query_per_labelled_row(convert_layout, tmp_path, list_points):
    path = tmp_path / "events.csv"
    convert_layout(WIDE_EVENTS).to_csv(path, index=False, na_rep="NA")
    data = read(path, target="y")
    assert list_labelled_queries(data) == EXPECTED_QUERIES
    assert list_points(data) == list_points(read(WIDE_EVENTS.query("id != 'c'").drop(columns="y")))
    constant_events = convert_layout(WIDE_EVENTS.query("id == 'b'"))
    assert read(constant_events, target="y").queries is None
    assert list_labelled_queries(read(constant_events, **data.columns)) == QUERIES_OF_B
    assert list_labelled_queries(conform(read(constant_events, target="y"), data.columns)) == QUERIES_OF_B
    unlabelled_data = conform(read(constant_events), data.columns)
    assert unlabelled_data.queries is None
    assert unlabelled_data.variates == ["x"]


def test_time_varying_target_in_a_directory_and_in_one_recording(tmp_path):
    for name, observation_rows in WIDE_EVENTS.groupby("id"):
        directory = tmp_path / ("first" if name == "a" else "second")
        directory.mkdir(exist_ok=True)
        observation_rows.drop(columns="id").to_csv(
            directory / f"{name}.psv", sep="|", index=False, na_rep="NaN"
        )
    data = read(tmp_path, target="y")
    assert list_labelled_queries(data) == EXPECTED_QUERIES
    assert list_labelled_queries(read(tmp_path / "first/a.psv", target="y")) == QUERIES_OF_A
    assert list_labelled_queries(read(tmp_path / "second/b.psv", **data.columns)) == QUERIES_OF_B


def test_invalid_time_varying_target_raises(write_file):
    for row, message in {
        "a,0,2,1": "line 3.*differs.*same time",
        "a,,,1": "line 3.*time is missing",
    }.items():
        with pytest.raises(InputError, match=message):
            read(write_file(f"id,time,x,y\na,0,1,0\n{row}\n"), target="y")
    with pytest.raises(InputError, match="would leak each label"):
        read(WIDE_EVENTS, target="y", keep="y")


@pytest.mark.parametrize("cells", [[0] * 6, [1, 0] * 3, ["?", 1, "inf", 0, 0, 0]])
def test_new_data_gets_queries_at_target_rows_even_if_unparsable(cells, list_points):
    columns = read(EVENTS.assign(y=[0, 1] * 3), target="y").columns
    data = read(EVENTS.assign(y=cells), **columns)
    assert data.queries.values.tolist() == EVENTS[["id", "time"]].values.tolist()
    assert list_points(data) == list_points(read(EVENTS))
    assert (data.y is None) == ("'?'" in str(data.counts))
    for unlabelled_events in (EVENTS, EVENTS.assign(y=None), EVENTS.assign(y="NaN")):
        assert read(unlabelled_events, **columns).queries is None
    assert read(EVENTS.assign(y=cells), **read(EVENTS.assign(y=0), target="y").columns).queries is None


def test_reparsing_keeps_the_queries():
    columns = read(WIDE_EVENTS.assign(y="well"), target="y", gaps="5.5").columns
    data = conform(read(WIDE_EVENTS, target="y")[[1, 0]], columns)
    assert list_labelled_queries(data) == QUERIES_OF_B + QUERIES_OF_A
    assert data.sizes.tolist() == [1, 3]


def test_prepared_queries_are_kept_unless_replaced(tmp_path):
    original_data = read(WIDE_EVENTS, target="y")
    directory = tmp_path / "prepared"
    original_data.save(directory)
    for data in (
        Observations.open(directory),
        read(directory),
        pickle.loads(pickle.dumps(read(directory, **original_data.columns))),
    ):
        assert list_labelled_queries(data) == EXPECTED_QUERIES
        assert data.columns == original_data.columns
    assert (
        list_labelled_queries(read(directory, static={"id": ["z", "b"], "age": [1, 2]})) == EXPECTED_QUERIES
    )
    relabelled_data = read(directory, {"id": ["a", "b"], "died": [1, 0]})
    assert relabelled_data.queries is None
    assert "varying_target" not in relabelled_data.columns["schema"]
    queried_data = read(directory, queries={"id": ["b", "b"], "time": [7, 6]})
    assert queried_data.queries.values.tolist() == [["b", 6], ["b", 7]]
    assert queried_data.y is None


def test_written_queries_and_labels_round_trip(tmp_path):
    data = read(WIDE_EVENTS, target="y")
    write_csv(data.queries.assign(y=data.y), tmp_path / "labels.csv")
    assert (
        list_labelled_queries(read(WIDE_EVENTS.drop(columns="y"), tmp_path / "labels.csv"))
        == EXPECTED_QUERIES
    )
    summary = describe(data)
    assert summary["queries"] == 5
    assert summary["queries_per_observation"] == (2, 2, 3)
    assert summary["labels"] == {"y": {"ill": 1, "well": 4}}


def test_static_feature_first_present_in_a_later_row_raises():
    table = pd.DataFrame(
        {"id": "a", "prediction_time": [8, 1], "y": [1, 0], "age": 50, "cause": ["flu", None]}
    )
    with pytest.raises(InputError, match=r"row 1, column 'cause'.*would leak into earlier predictions"):
        read(EVENTS, table, "y", static=table)
    assert read(EVENTS, table, "y", static=table, ignore="cause").static.to_dict("list") == {"age": [50]}


@pytest.mark.slow
def test_p19_has_hourly_labels(real_data, tmp_path):
    with tarfile.open(real_data / "p19" / "training.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    data = read(tmp_path, time="ICULOS", target="SepsisLabel")
    assert len(data) == 40_336
    assert len(data.y) == 1_552_210
    assert data.y.sum() == 27_916
    assert "SepsisLabel" not in data.variates

"""Query tables for data that is already read, and queries on a regular time grid."""

import math
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cograph import InputError, Observations
from cograph.data import expand_queries
from cograph.io import read, read_query_times, regular_queries, write_csv
from cograph.io.query_grid import iter_regular_queries

DATA = read(pd.DataFrame({"stay": [7, 7, 3], "hour": [0.5, 2, 4], "x": 1.5}), id="stay", time="hour")


@pytest.mark.parametrize("header", ["stay,hour", "id,time", "ID,prediction_time"])
def test_query_rows_keep_their_order_and_duplicates(header, write_file):
    queries = read_query_times(write_file(f"{header},note\n3,9,a\n7,1,b\n3,9,c\n"), DATA)
    assert queries.observation.tolist() == [1, 0, 1]
    assert queries.time.tolist() == [9, 1, 9]
    assert queries.start is None


def test_intervals_of_one_recording_need_no_id(write_file):
    queries = read_query_times(write_file("start,end\n1,2\n0,5\n").parent, DATA[[1]])
    assert queries.observation.tolist() == [0, 0]
    assert queries.time.tolist() == [2, 5]
    assert queries.start.tolist() == [1, 0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,time\n7,1\n8,1\n", "line 3.*no observation '8'. Its ids are '7', '3'"),
        ("id,time\n7,\n", "line 2.*time is missing"),
        ("id,time\n7,2024-01-31\n", "line 2.*plain numbers"),
        ("time\n1\n", "no column 'stay'"),
        ("id,when\n7,1\n", "no column 'hour'"),
        ("id,start_time,time\n7,2,1\n", "line 2.*after"),
    ],
)
def test_invalid_queries_raise(text, message, write_file):
    with pytest.raises(InputError, match=message):
        read_query_times(write_file(text), DATA)


@pytest.mark.parametrize(
    "times",
    [
        {"time": ["31/01/2024 10:00", "01/02/2024 10:00"]},
        {"time": ["2024-03-31T01:30+01:00", "2024-03-31T03:30+02:00"]},
        {"time": ["2024-01-31 10:00:00.1234564", "2024-01-31 10:00:00.1234586"]},
        {"time": ["00:01:30.1", "07:59:01.7"]},
        {"time": [20240131, 20240201]},
        {"day": [1, 2], "clock": ["08:00", "07:00"]},
    ],
)
def test_query_times_accept_the_format_of_events_and_of_queries(times, tmp_path):
    events = pd.DataFrame(times | {"x": [1.5, 2.5], "y": [0, 1]})
    data = read(events, target="y", time=list(times))
    write_csv(data.queries, tmp_path / "queries.csv")
    for table in (events, data.queries, tmp_path / "queries.csv"):
        assert expand_queries(data, read_query_times(table, data)).sizes.tolist() == [1, 2]
    assert expand_queries(data, read_query_times(events[1:], data)).sizes.tolist() == [2]
    instants = data.queries.assign(start_time=data.queries["time"])
    assert expand_queries(data, read_query_times(instants, data)).sizes.tolist() == [1, 1]


@settings(max_examples=50, deadline=None, derandomize=True)
@given(st.lists(st.integers(-300, 300), min_size=1, max_size=3), st.integers(1, 70))
def test_regular_queries_cover_each_observation(hundredths, step):
    data = Observations.from_dense(np.ones((1, len(hundredths), 1)), np.sort(hundredths) / 100)
    first_index = math.ceil(Fraction(min(hundredths), step))
    last_index = math.ceil(Fraction(max(hundredths), step))
    expected = [float(Fraction(index * step, 100)) for index in range(first_index, last_index + 1)]
    assert regular_queries(data, step / 100)["time"].tolist() == expected


def test_regular_queries_of_dates_are_chunked():
    events = {
        "id": [1, 1, 3],
        "time": ["2024-01-31 08:10", "2024-01-31 10:00", "2024-01-31 23:59"],
        "x": [1] * 3,
    }
    data = read(events, static={"id": [1, 2], "age": [5, 6]})[[0, 2, 1]]
    table = regular_queries(data, "1h")
    assert table["id"].tolist() == [1, 1, 3]
    assert table["time"].dt.hour.tolist() == [9, 10, 0]
    chunks = [data.make_query_table(chunk) for chunk in iter_regular_queries(data, "1h", 2)]
    assert len(chunks) == 2
    assert pd.concat(chunks, ignore_index=True).equals(table)
    assert regular_queries(data[[1]], "1h").empty


@pytest.mark.parametrize(
    ("every", "message"), [(1e-9, "longer step"), (1e-320, "longer step"), ("1h", "plain")]
)
def test_invalid_step_raises(every, message):
    with pytest.raises(InputError, match=message):
        regular_queries(DATA, every)

"""Parsing of numbers, dates and elapsed times in a time column."""

import datetime

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cograph.errors import InputError
from cograph.io import read, read_queries

START_SECONDS = 1_700_000_000  # 2023-11-14 22:13:20 UTC


def parse_time_cells(cells, **options):
    queries = read_queries(pd.DataFrame({"id": 1, "time": cells, "variate": "x"}), **options)
    return queries.time.tolist(), queries.time_kind


def test_unix_seconds_keep_their_time_deltas(write_long_csv):
    data = read(write_long_csv(*(f"a,{START_SECONDS + step},x,1" for step in (0, 1, 60))))
    assert np.diff(data.storage.time).tolist() == [1, 59]
    assert data.time_kind == "number"


@pytest.mark.parametrize(
    "cells",
    [
        ["2023-11-14 22:13:20", "2023-11-14 22:13:21", "2023-11-14T22:14:20"],
        ["2023-11-14T22:13:20Z", "2023-11-14T23:13:21+01:00", "2023-11-14T16:44:20-05:30"],
        ["2023-11-14 22:13:20 UTC", "2023-11-14 22:13:21 GMT", " 2023-11-14 22:14:20.000Z"],
        ["14/11/2023 23:13:20 +0100", "14.11.2023 17:13:21 GMT-05", "14-11-2023 22:14:20Z"],
        ["11/14/2023 10:13:20 PM", "Nov 14, 2023 10:13:21 pm", "14 November 2023, 22:14:20"],
        pd.to_datetime([START_SECONDS, START_SECONDS + 1, START_SECONDS + 60], unit="s").as_unit("ns"),
        pd.to_datetime([START_SECONDS, START_SECONDS + 1, START_SECONDS + 60], unit="s", utc=True).tz_convert(
            "Asia/Tokyo"
        ),
    ],
)
def test_datetimes_parse_as_unix_seconds(cells):
    assert parse_time_cells(cells) == ([START_SECONDS, START_SECONDS + 1, START_SECONDS + 60], "date")


@pytest.mark.parametrize(
    "cells",
    [
        ["1970-01-31", "1970-02-01"],
        ["31/1/1970", "1/2/1970"],
        ["1/31/1970", "2/1/1970 12:00 AM"],
        [19700131, 19700201],
        [datetime.date(1970, 1, 31), datetime.date(1970, 2, 1)],
    ],
)
def test_dates_parse_as_midnight(cells):
    assert parse_time_cells(cells) == ([30 * 86400, 31 * 86400], "date")


@pytest.mark.parametrize(
    "cells",
    [
        ["-00:30", "0:07", "47:59:30.5"],
        ["-1 days +23:30:00", "0 days 00:07:00", "1 day, 23:59:30.500000"],
        pd.to_timedelta([-1800, 420, 172770.5], unit="s"),
    ],
)
def test_elapsed_times_parse_as_seconds(cells):
    assert parse_time_cells(cells) == ([-1800, 420, 172770.5], "elapsed")


@given(
    st.lists(st.datetimes(datetime.datetime(1900, 1, 1), datetime.datetime(2300, 1, 1)), min_size=1),
    st.sampled_from(["%d/%m/%Y %H:%M:%S", "%m/%d/%Y %I:%M:%S %p", "%Y/%m/%d %H:%M:%S", "%d %b %Y %H:%M:%S"]),
)
def test_formatted_datetimes_round_trip(datetimes, date_format):
    expected = [value.replace(microsecond=0, tzinfo=datetime.UTC).timestamp() for value in datetimes]
    cells = [value.strftime(date_format) for value in datetimes]
    assert parse_time_cells(cells, dayfirst=date_format.startswith("%d")) == (expected, "date")


@pytest.mark.parametrize("cell", ["01/02/1970", "01.02.70 00:00"])
def test_ambiguous_day_and_month_require_dayfirst(cell):
    with pytest.raises(InputError, match=r"row 1, column 'time'.*--dayfirst"):
        parse_time_cells([cell])
    assert parse_time_cells([cell], dayfirst=True) == ([31 * 86400], "date")
    assert parse_time_cells([cell], dayfirst=False) == ([86400], "date")


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["31/01/2024", "01/31/2024"], "not a date with the day first"),
        (["2024-02-28", "2024-02-30"], "not a time"),
        (["2024-02-28", "10:00"], "not a time"),
        (["10:00", "2024-02-28"], "not a time"),
        (["10:00", "10:75"], "not a time"),
        (["2024-02-28 10:00", "2024-02-28 10:00 EST"], "not a time"),
        (["2024-02-28 10:00+02:00", "2024-02-28 10:00"], "has no time zone"),
        (["1", "soon"], "not a number"),
        ([1, np.inf], "infinite"),
    ],
)
def test_invalid_times_raise(cells, message):
    with pytest.raises(InputError, match=f"row 2, column 'time'.*{message}"):
        parse_time_cells(cells)


@pytest.mark.parametrize("cells", [["1.5e-05", "1234.56"], ["1,5e-05", "1.234,56"]])
def test_numbers_are_not_parsed_as_dates(cells):
    assert parse_time_cells(cells) == ([1.5e-5, 1234.56], "number")


def test_float32_times_stay_evenly_spaced():
    assert parse_time_cells(np.array([0.1, 0.2, 0.3], np.float32)) == ([0.1, 0.2, 0.3], "number")


def test_queries_keep_their_rows_and_spelling(write_file):
    path = write_file("Stay;Time;Variate;note\n007;1,50;NA;x\n8;0;hr;\n007;1,50;NA;\n")
    queries = read_queries(path, id="stay", target="died", remembered=True)
    assert queries.ids.tolist() == ["007", "8", "007"]
    assert queries.time.tolist() == [1.5, 0, 1.5]
    assert queries.variates.tolist() == ["NA", "hr", "NA"]
    assert queries.table.iloc[0].to_dict() == {"Stay": "007", "Time": "1,50", "Variate": "NA"}

"""Tables with no id column, with rows or columns that are not data, or with times in several columns."""

import datetime
import gzip

import openpyxl
import pandas as pd
import pytest

from cograph.errors import InputError
from cograph.io import read, read_queries


def list_time_strings(data):
    return data.to_frame()["time"].astype(str).tolist()


@pytest.mark.parametrize(
    ("text", "variates"),
    [
        ("time,in,out\n0,1.5,2\n1,2.5,2\n", ["in", "out"]),
        ("time,value\n0,1\n0,2\n1,1\n1,2\n", ["value"]),
        ("time,variate,value\n0,a,1\n1,a,2\n0,b,1\n1,b,2\n", ["a", "b"]),
        ("time,value,quality\n0,1.5,good\n1,2.5,bad\n", ["quality", "value"]),
        ("time,x,mode\n3,1,eco\n2,2,eco\n1,3,boost\n0,4,boost\n", ["mode", "x"]),
    ],
)
def test_table_without_id_column_is_one_recording(text, variates, write_file):
    data = read(write_file(text, "logger.csv"))
    assert data.ids.tolist() == ["logger"]
    assert data.variates == variates
    queries = read_queries(pd.DataFrame({"time": [9], "variate": "x"}), **data.columns)
    assert queries.ids.tolist() == ["logger"]


@pytest.mark.parametrize(
    "text",
    [
        "time,bed,x,y,z\n0,A,1.5,1,1\n0,B,2.5,1,1\n1,A,3.5,1,1\n1,B,4.5,1,1\n",
        "time,bed,x\n0,7,1.5\n5,7,2.5\n1,8,3.5\n6,8,4.5\n",
        "time,PatientID,x\n0,7,1.5\n1,7,2.5\n2,8,3.5\n",
        "bed,time,variate,value\nA,0,x,1\nA,1,x,1\nB,0,x,1\nB,1,x,1\n",
    ],
)
def test_possible_id_column_raises_unless_single(text, write_file):
    with pytest.raises(InputError, match=r"--id-column.*may identify several recordings.*--single"):
        read(write_file(text))
    data = read(write_file(text), single=True)
    assert len(data) == len(read(write_file(text), **data.columns)) == 1


def test_schema_of_one_recording_rejects_multiple_recordings(write_file):
    columns = read(write_file("time,x\n0,1.5\n")).columns
    with pytest.raises(InputError, match="'bed' may identify several recordings"):
        read(write_file("time,bed,x\n0,A,1.5\n0,B,2.5\n"), **columns)


def test_requested_or_required_id_column_must_exist(write_file):
    events = write_file("time,x\n0,1\n")
    for options in ({"id": "stay"}, {"labels": write_file("id,y\n1,0\n", "labels.csv")}):
        with pytest.raises(InputError, match="--id-column"):
            read(events, **options)


def test_long_table_with_nonstandard_names_raises(write_file):
    events = write_file("id,time,what,reading\na,0,hr,80\na,0,temp,37\na,1,hr,82\na,1,temp,38\n")
    with pytest.raises(InputError, match=r"'what'.*--variate and --value.*--category"):
        read(events)
    assert read(events, categories="what").states == {"what": ["hr", "temp"]}


@pytest.mark.parametrize(
    ("unit_rows", "unit_row_count"),
    [("TS,RN,degC\n,,Avg\n", 2), ("yyyy-mm-dd,-,°C\n", 1), (",,[°C]\n", 1), ("20d,5s,14n\n", 1)],
)
def test_unit_rows_and_row_counter_are_dropped(unit_rows, unit_row_count, write_file, tmp_path):
    for name in "ab":
        write_file(
            f"time,RECORD,Air\n{unit_rows}2024-05-01,7,11.5\n2024-05-02,8,10.9\n", f"loggers/{name}.dat"
        )
    data = read(tmp_path / "loggers")
    assert data.variates == ["Air"]
    assert data.storage.value.tolist() == [11.5, 10.9] * 2
    assert data.counts == {
        "rows of units or formats under the header, left out": 2 * unit_row_count,
        "columns that only number the rows, left out ('RECORD')": 1,
    }
    assert read(tmp_path / "loggers", keep="record").variates == ["Air", "RECORD"]


def test_unit_row_of_a_static_table_is_dropped(write_long_csv, write_file):
    data = read(write_long_csv("a,0,x,1"), static=write_file("id,weight\n,kg\na,61.5\n", "static.csv"))
    assert data.static["weight"].tolist() == [61.5]


def test_counter_key_and_date_columns_are_detected():
    table = pd.DataFrame(
        {"id": 1, "time": range(30), "n": range(1, 31), "chartid": range(500, 560, 2), "x": 0.5}
    )
    data = read(table.assign(stored="2024-01-31 10:00").sample(frac=1, random_state=0))
    assert data.variates == ["chartid", "x"]
    assert list(data.counts) == [
        "columns of other dates or times, left out ('stored')",
        "columns that only number the rows, left out ('n')",
        "columns that look like a key of the rows, kept; --ignore leaves them out ('chartid')",
    ]
    assert read(table[["id", "time", "n"]]).variates == ["n"]


@pytest.mark.parametrize(
    "text",
    [
        '"id" "time" "heart rate"\n"1" 1 0 80\n"2" 1 1 82\n',
        '"id"\t"time"\t"heart rate"\n"1"\t1\t0\t80\n"2"\t1\t1\t82\n',
        '"id","time","heart rate"\n"1",1,0,80\n"2",1,1,82\n',
        '  id  time  "heart rate"\n   1     0     80 \n\n   1     1     82\n',
        "id,time,heart rate\n1,0,80,\n1,1,82,\n",
    ],
)
def test_space_separators_and_r_row_names_are_parsed(text, write_file, list_points):
    assert list_points(read(write_file(text))) == [(1, 0, "heart rate", 80), (1, 1, "heart rate", 82)]


def test_unquoted_decimal_commas_are_not_row_names(write_file):
    with pytest.raises(InputError, match="the header has 3 columns"):
        read(write_file("id,time,x\n1,0,80,5\n2,1,82,5\n"))


@pytest.mark.parametrize(
    ("text", "time"),
    [
        ("date,time\n2024-01-31,23:00\n2024-02-01,07:00", None),
        ("Date,Time\n31/01/2024,23.00.00\n01/02/2024,07.00.00", "Date"),
        ("date,time\n20240131,11:00 PM\n20240201,7:00 AM", None),
        ("chart_date,chart_time\n2024-01-31,23:00\n2024-02-01,07:00", "chart_time"),
        ("day,clock\n2024-01-31,23:00\n2024-02-01,07:00", ["day", "clock"]),
        ("when,hour\n2024-01-31,23\n2024-02-01,7", ["hour", "when"]),
        ("year,month,day,hour\n2024,1,31,23\n2024,2,1,7", ["year", "month", "day", "hour"]),
        ("time\n2024-01-31 23.00.00\n2024-02-01 07.00.00", None),
        ("date,time\n2024-01-31,2300\n2024-02-01,0700", ["date", "time"]),
        ("time\n20240131 23:00\n20240201 07:00", None),
        ("time\n2024013123\n2024020107", None),
    ],
)
def test_date_and_time_of_day_are_combined(text, time, write_file):
    header, *lines = text.splitlines()
    path = write_file("\n".join([f"{header},x", *(f"{line},0.5" for line in lines)]))
    data = read(path, time=time)
    assert list_time_strings(data) == ["2024-01-31 23:00:00", "2024-02-01 07:00:00"]
    assert data.variates == ["x"]
    assert list_time_strings(read(write_file(f"{header},x\n{lines[1]},1\n"), **data.columns)) == [
        "2024-02-01 07:00:00"
    ]


@pytest.mark.parametrize(
    "text",
    [
        "day,time\n1,08:00\n2,07:00",
        "seen,time\n2024-01-31,08:00\n2024-02-01,07:00",
        "date,time\n2024-01-31,8\n2024-02-01,8",
        "date,time\n2024-01-31,8\n2024-02-01,7",
    ],
)
def test_unused_date_column_raises(text, write_file):
    header, *lines = text.splitlines()
    path = write_file("\n".join([f"id,{header},variate,value", *(f"a,{line},x,1" for line in lines)]))
    with pytest.raises(InputError, match=r"another day.*--time"):
        read(path)
    first, second = read(path, time=header.split(",")).storage.time
    assert second - first >= 23 * 3600


@pytest.mark.parametrize(
    "cells", [["2023-12", "2024-01"], ["12/2023", "01/2024"], ["Dec 2023", "January 2024"], [202312, 202401]]
)
def test_months_parse_as_their_first_day(cells):
    assert list_time_strings(read(pd.DataFrame({"time": cells, "x": 1}))) == ["2023-12-01", "2024-01-01"]


def test_quarters_weeks_and_dotted_times_are_parsed():
    periods = read(pd.DataFrame({"time": ["2024-W02", "2024Q2"], "x": 1}))
    assert list_time_strings(periods) == ["2024-01-08", "2024-04-01"]
    times_of_day = read(pd.DataFrame({"time": ["18.00.00", "18.10.05"], "x": 1}))
    assert times_of_day.storage.time.tolist() == [64800, 65405]


@pytest.mark.parametrize("invalid_date", [20240230, 20241301, 2024031, 0, 99999999])
def test_invalid_compact_date_raises(invalid_date):
    with pytest.raises(InputError, match=f"row 3, column 'time': '{invalid_date}' is not a date"):
        read(pd.DataFrame({"time": [20240228, 20240229, invalid_date, 20240301], "x": 1}))


@pytest.mark.parametrize("cells", [[31012024, 1022024], [1312024, 2012024], [240130, 240131, 240201, 240202]])
def test_ambiguous_compact_dates_raise(cells):
    with pytest.raises(InputError, match="may be a date"):
        read(pd.DataFrame({"time": cells, "x": 1}))


def test_unused_time_of_day_column_raises(write_file):
    with pytest.raises(InputError, match="--time day --time clock"):
        read(write_file("day,clock,x\n2024-01-31,05:00,1\n2024-01-31,23:00,3\n"), time="day")


def test_large_numbers_are_not_compact_dates():
    for start in (200_000, 20_000_000, 2_000_000_000):
        assert read(pd.DataFrame({"time": range(start, start + 9000, 7), "x": 1})).time_kind == "number"


@pytest.mark.parametrize("variates", ["xxx", "xyz"])
def test_midnight_rollover_raises(variates, write_long_csv):
    def write_events(*times):
        return write_long_csv(*(f"a,{time},{name},1" for time, name in zip(times, variates, strict=True)))

    with pytest.raises(InputError, match=r"line 4.*'00:05' seems to be on the day after"):
        read(write_events("23:50", "23:55", "00:05"))
    for times in (("23:50", "23:55", "24:05"), ("23:55", "23:50", "00:05")):
        assert read(write_events(*times)).time_kind == "elapsed"


def test_daytime_only_rollover_raises(write_long_csv):
    with pytest.raises(InputError, match=r"line 5.*'08:10' seems to be on the day after"):
        read(
            write_long_csv(
                *(f"a,{time},x,1" for time in ("08:00", "12:00", "16:00", "08:10", "12:00", "16:00"))
            )
        )


def test_datetime_index_is_the_time(write_file):
    frame = pd.DataFrame({"x": [1.5]}, pd.to_datetime(["2024-01-31"]))
    assert (
        list_time_strings(read(frame))
        == list_time_strings(read(write_file(frame.to_csv())))
        == ["2024-01-31"]
    )


def test_elapsed_times_sorted_by_variate_are_not_a_rollover(write_long_csv):
    assert read(
        write_long_csv("a,00:10,x,1", "a,23:00,x,1", "a,00:05,y,1", "a,22:00,y,1")
    ).sizes.tolist() == [4]


def write_workbook(directory, *sheet_rows, **number_formats):
    workbook = openpyxl.Workbook()
    for row in sheet_rows:
        workbook.active.append(row)
    for cell, number_format in number_formats.items():
        workbook.active[cell].number_format = number_format
    path = directory / "book.xlsx"
    workbook.save(path)
    return path


@pytest.mark.parametrize("number_format", ["[h]:mm", "h:mm"])
def test_workbook_times_may_exceed_24_hours(number_format, tmp_path):
    path = write_workbook(tmp_path, ["time", "x"], [0.25, 1], [1.25, 2], A2=number_format, A3=number_format)
    assert read(path).storage.time.tolist() == [6 * 3600, 30 * 3600]


def test_workbook_date_and_time_columns_are_combined(tmp_path):
    path = write_workbook(tmp_path, ["date", "time", "x"], [datetime.date(2024, 1, 31), datetime.time(8), 1])
    assert list_time_strings(read(path)) == ["2024-01-31 08:00:00"]


def test_workbook_with_a_distant_formatted_cell_is_read(tmp_path, list_points):
    path = write_workbook(tmp_path, ["id", "time", "x"], [1, 0, 5], XFD1048576="0.00")
    assert list_points(read(path)) == [(1, 0, "x", 5)]


def test_formula_without_stored_value_raises(tmp_path):
    with pytest.raises(InputError, match="formulas with no stored value, in the cells 'C3'"):
        read(write_workbook(tmp_path, ["id", "time", "x"], [1, 0, 5], [1, 1, "=C2*2"]))


def test_excessive_expansion_ratio_raises(tmp_path):
    compressed_chunk = gzip.compress(b"a,0,x,1\n" * 2**20)
    path = tmp_path / "events.csv.gz"
    path.write_bytes(gzip.compress(b"id,time,variate,value\n") + compressed_chunk * 700)
    with pytest.raises(InputError, match="expands to more than"):
        read(path)


def test_every_directory_entry_is_read_or_counted(write_file, tmp_path):
    for name in (
        "set/a.csv",
        "set/b.CSV",
        "set/c.tsv",
        "set/.d.csv",
        "set/.old/e.csv",
        "set/f.csv.xz",
        "more/g.csv",
    ):
        write_file("time,x\n0,1\n", name)
    for link, target in {"more": "more", "again": "set", "h.csv": "gone"}.items():
        (tmp_path / "set" / link).symlink_to(tmp_path / target)
    data = read(tmp_path / "set")
    assert data.ids.tolist() == ["a", "b", "g"]
    assert sum(data.counts.values()) == 6
    assert all(
        name in str(data.counts) for name in ("c.tsv", ".d.csv", "e.csv", "f.csv.xz", "again", "h.csv")
    )


def test_hive_partition_becomes_a_column(tmp_path, list_points):
    frame = pd.DataFrame({"id": ["a", "b c"], "time": 0, "x": [1.5, 2.5]})
    frame.to_parquet(tmp_path / "set", partition_cols=["id"])
    assert list_points(read(tmp_path / "set")) == list_points(read(frame))


def test_empty_shard_column_takes_the_type_of_other_shards(tmp_path):
    for name, value in {"in": None, "x": 2.5}.items():
        part = pd.DataFrame({"id": [1], "time": 0, "variate": name, "value": [value], "note": None})
        part.to_parquet(tmp_path / f"{name}.parquet")
    assert read(tmp_path).storage.value.tolist() == [1, 2.5]


def test_decimal_mark_is_inferred_per_file(write_file, tmp_path):
    write_file("time;x\n0;0,5\n1;1,234\n", "set/a.csv")
    write_file("time,x\n0,1.234\n", "set/b.csv")
    assert read(tmp_path / "set").storage.value.tolist() == [0.5, 1.234, 1.234]
    write_file("time;x\n0;1.234\n", "set/b.csv")
    with pytest.raises(InputError, match=r"b.csv, line 2.*'1.234'.*--decimal"):
        read(tmp_path / "set")


def test_explicit_decimal_mark_is_never_overridden(write_file):
    with pytest.raises(InputError, match=r"line 2.*'0.5' has another decimal mark than --decimal"):
        read(write_file("id;time;x\na;0;0.5\na;1;1.234\n"), decimal=",")


def test_ambiguous_point_next_to_decimal_commas_raises(write_file):
    with pytest.raises(InputError, match=r"'1.234'.*--decimal"):
        read(write_file("id\ttime\tx\ty\na\t0\t1.234\t0,5\n"))

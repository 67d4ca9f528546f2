"""Files as loggers, databases and spreadsheets write them."""

import datetime
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from openpyxl.utils.datetime import CALENDAR_MAC_1904
from pyarrow import parquet

from cograph import InputError
from cograph.io import conform, read

ENGINE_NAMES = ["id", "time", "load", "speed"]
ENGINE_ROWS = [["1", "1", "0.5", "50.0"], ["1", "2", "0.75", "50.0"], ["2", "1", "50.0", "50.0"]]
ENGINE_VALUES = [0.5, 50, 0.75, 50, 50, 50]


@pytest.mark.parametrize(
    "dates",
    [
        ["2024-01-01", "2024-02-01"],
        ["2024-01", "2024-02"],
        ["Jan 2024", "Feb 2024"],
        ["20240101", "20240201"],
    ],
)
def test_only_date_column_is_the_time(dates, write_file):
    data = read(write_file(f"sales,date\n12,{dates[0]}\n15,{dates[1]}\n"))
    assert data.columns["time"] == "date"
    assert data.to_frame()["time"].tolist() == [pd.Timestamp("2024-01-01"), pd.Timestamp("2024-02-01")]


def test_inferred_time_column_also_applies_to_directories_and_labels(write_file):
    write_file("when,x\n2024-01-01,1.5\n2024-01-02,2.5\n", "logs/a.csv")
    directory = write_file("when,x\n2024-01-01,3.5\n", "logs/b.csv").parent
    labels = {"id": ["a", "a"], "when": ["2024-01-01", "2024-01-02"], "y": [0, 1]}
    assert read(directory).sizes.tolist() == [2, 1]
    assert read(directory, labels).query_counts.tolist() == [2]


@pytest.mark.parametrize(
    "text",
    [
        "id,born,hour,x\na,1970-01-01,1,5\na,1970-01-01,2,6\n",
        "id,ordered,shipped,x\na,2024-01-01,2024-01-03,5\n",
    ],
)
def test_constant_or_several_date_columns_are_not_the_time(text, write_file):
    with pytest.raises(InputError, match="Name the time column"):
        read(write_file(text))


@pytest.mark.parametrize("separator", [",", ";", "\t", "  "])
@pytest.mark.parametrize("prefix", ["", "\ufeff", "Engines\n"])
def test_file_with_no_header_is_reported_and_read(separator, prefix, write_file):
    path = write_file(prefix + "".join(separator.join(row) + "\n" for row in ENGINE_ROWS))
    with pytest.raises(InputError, match=r"no header: its first row is data.*--names.*header=False"):
        read(path)
    for options in ({"names": ENGINE_NAMES}, {"header": False, "id": "0", "time": "1"}):
        data = read(path, **options)
        assert data.ids.tolist() == [1, 2]
        assert (
            data.storage.value.tolist() == read(path, **data.columns).storage.value.tolist() == ENGINE_VALUES
        )


def test_first_row_of_dates_is_not_taken_for_a_header(write_file):
    path = write_file("2024-05-01T08:00:00Z,,Flat\n2024-05-01T08:05:00Z,108,Up\n")
    with pytest.raises(InputError, match="no header"):
        read(write_file("2024-05-01,101,Flat\n2024-05-02,108,Up\n", "other.csv"))
    assert read(path, header=False).to_frame()["value"].tolist() == ["Flat", 108, "Up"]


def test_names_apply_to_events_with_or_without_a_header(write_file):
    columns = read(
        write_file("1,1,0.5,7\n"), write_file("id,y\n1,0\n", "labels.csv"), names=ENGINE_NAMES
    ).columns
    assert read(write_file("id,time,speed,load\n1,1,7,0.5\n"), **columns).storage.value.tolist() == [0.5, 7]
    assert read(write_file("a,b,c,d\n1,1,0.5,7\n"), names=ENGINE_NAMES, header=True).variates == [
        "load",
        "speed",
    ]
    with pytest.raises(InputError, match=r"has 3 columns, but --names .* lists 4"):
        read(write_file("1,1,0.5\n"), names=ENGINE_NAMES)


def test_rows_with_no_header_may_end_in_a_separator(write_file):
    path = write_file("".join(",".join(row) + ",\n" for row in ENGINE_ROWS))
    assert read(path, names=ENGINE_NAMES).storage.value.tolist() == ENGINE_VALUES


@pytest.mark.parametrize(
    ("column", "first_time", "unit"), [("date", 45296, "excel"), ("ts", 1709251200, "s")]
)
def test_only_column_of_numeric_dates_is_the_time(column, first_time, unit, write_file):
    path = write_file(f"{column},sales\n{first_time},45300\n{first_time + 1},45310\n")
    assert f"--time-unit {unit}" in str(read(path).counts)
    assert read(path, time_unit=unit).time_kind == "date"


def test_workbook_with_no_header(tmp_path):
    pd.DataFrame(ENGINE_ROWS).astype(float).to_excel(tmp_path / "engines.xlsx", header=False, index=False)
    assert read(tmp_path / "engines.xlsx", names=ENGINE_NAMES).storage.value.tolist() == ENGINE_VALUES


def test_settings_rows_above_the_readings_are_left_out(write_file):
    text = "Index,Stamp,Info,Glucose\n1,,Sample,\n2,,555,\n3,,high alert,200\n4,2024-05-01 08:00,,101\n"
    text += "5,2024-05-01 08:05,,108\n"
    write_file(text, "logs/a.csv")
    path = write_file(text, "logs/b.csv")
    for source, file_count in ((path, 1), (path.parent, 2)):
        data = read(source)
        assert data.storage.value.tolist() == [101, 108] * file_count
        assert data.counts["rows with no time above the readings, left out"] == 3 * file_count


def test_untimed_label_and_static_rows_are_not_settings(write_long_csv):
    assert read(write_long_csv("a,,died,1", "a,0,x,5"), target="died").y.tolist() == [1]
    with pytest.raises(InputError, match="belong in the static table"):
        read(write_long_csv("a,,age,70", "b,,age,50", "a,0,x,5"))


@pytest.mark.parametrize("cells", [["62,5", "Low", "LOW"], ["62,5 mg/dL", "Low", " low"]])
def test_replace_gives_a_word_a_number(cells, write_file):
    rows = [
        f"{time};{cell};{trend}\n"
        for time, cell, trend in zip("0123", [*cells, cells[0]], ["Low", "High"] * 2, strict=True)
    ]
    path = write_file("time;glucose;alarm\n" + "".join([*rows, f"4;{cells[0]};High\n"]))
    with pytest.raises(InputError, match=r"'Low' is not a number.*--replace Low=NUMBER.*--gap"):
        read(path)
    data = read(path, replace={"Low": 40})
    assert data.storage.value[data.storage.variate == 1].tolist() == [62.5, 40, 40, 62.5, 62.5]
    assert data.states == {"alarm": ["High", "Low"]}
    new_data = conform(read(write_file("time;glucose\n0;Low\n")), data.columns)
    assert new_data.storage.value.tolist() == [40]


def test_replace_applies_to_static_features_and_not_to_classes():
    events = {"id": ["a", "b"], "time": [0, 0], "x": [-1.0, 2.5]}
    data = read(
        events,
        labels={"id": ["a", "b"], "risk": ["Low", "High"]},
        static={"id": ["a", "b"], "age": [">89", "50"]},
        replace={">89": 90, "Low": 40, "High": 400, -1: 0},
    )
    assert data.storage.value.tolist() == [0, 2.5]
    assert data.static["age"].tolist() == [90, 50]
    assert data.y.tolist() == ["Low", "High"]
    with pytest.raises(InputError, match="must give a finite number"):
        read(events, replace={"Low": "forty"})


def test_several_value_columns_raise():
    events = {"time": [0], "variate": ["g"], "mag": [14.5], "err": [0.1]}
    with pytest.raises(InputError, match=r"--value \(value= in Python\) takes one column; got 'mag', 'err'"):
        read(events, value=["mag", "err"])


def test_decimal_ids_join_integers():
    ids = pa.array([Decimal(7), Decimal(0), Decimal(100)], pa.decimal128(38, 10))
    data = read({"id": ids, "time": [0, 0, 0], "x": [1.5, 2.5, 3.5]}, {"id": [100, 0, 7], "y": [1, 0, 0]})
    assert data.ids.tolist() == [7, 0, 100]
    assert data.y.tolist() == [0, 0, 1]


@pytest.mark.parametrize("name", ["events.arrow", "events.arrows"])
def test_arrow_stream_format(name, tmp_path):
    table = pa.table({"time": [0, 1], "x": [1.5, 2.5]})
    with pa.ipc.new_stream(tmp_path / name, table.schema) as writer:
        writer.write_table(table)
    assert read(tmp_path / name).storage.value.tolist() == [1.5, 2.5]


def test_spark_directory_with_late_int96_dates(tmp_path):
    times = [datetime.datetime(2300, 1, 1), datetime.datetime(2024, 1, 1)]
    (tmp_path / "_temporary/0").mkdir(parents=True)
    for name, time in zip(("part-0.parquet", "_temporary/0/part-1.parquet"), times, strict=True):
        table = pa.table({"id": ["a"], "time": [time], "x": [1.5]})
        parquet.write_table(table, tmp_path / name, use_deprecated_int96_timestamps=True, store_schema=False)
    assert read(tmp_path).to_frame()["time"].tolist() == times[:1]


def test_hours_past_one_day_in_a_1904_workbook(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.epoch = CALENDAR_MAC_1904
    workbook.active.append(["time", "x"])
    for row, hours in enumerate([6, 24, 30, 54], start=2):
        workbook.active.append([hours / 24, 1.5])
        workbook.active.cell(row, 1).number_format = "h:mm"
    workbook.save(tmp_path / "log.xlsx")
    assert (read(tmp_path / "log.xlsx").storage.time / 3600).tolist() == [6, 24, 30, 54]


@pytest.mark.parametrize("texts", [["POS", "NEG"] * 20, [None] * 40])
@pytest.mark.parametrize("names", [("subject_id", "code", "numeric_value"), ("id", "variate", "value")])
def test_one_number_does_not_erase_the_other_rows_of_a_variate(texts, names):
    id_name, variate_name, value_name = names
    events = pd.DataFrame({id_name: 1, "time": range(41), variate_name: "FLU", value_name: np.nan})
    events["text_value"] = [*texts, None]
    events.loc[40, value_name] = 3.5
    data = read(events)
    assert data.to_frame()["value"].tolist() == [*(text or 1 for text in texts), 3.5]
    for rows in (slice(0, 1), slice(39, 41)):
        new_points = conform(read(events[rows]), data.columns).to_frame()
        assert new_points["variate"].tolist() == data.to_frame()["variate"][rows].tolist()


def test_one_number_among_many_words_is_a_state():
    values = ["POS", "NEG"] * 20 + ["3.5"]
    data = read({"time": list(range(41)), "variate": ["FLU"] * 41, "value": values})
    assert data.to_frame()["value"].tolist() == values


def test_blank_cells_of_a_melted_table_stay_missing():
    wide_events = pd.DataFrame({"time": range(50), "pulse": 70.5, "lactate": np.nan, "sodium": np.nan})
    wide_events.loc[3, ["lactate", "sodium"]] = 1.5
    assert read(wide_events.melt("time", var_name="variate")).sizes.tolist() == [52]

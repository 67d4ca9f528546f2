"""File formats, CSV dialects, data frames and directories as sources of events."""

import datetime
import gzip
import os
import threading
import uuid

import openpyxl
import pandas as pd
import pyarrow as pa
import pytest

from cograph.errors import InputError
from cograph.io import read

STANDARD_CSV = "id,time,variate,value\nT1,0,hr,80.5\nT1,1.5,témp,-3\nT2,0,hr,1234.5\n"
EXPECTED_POINTS = [("T1", 0, "hr", 80.5), ("T1", 1.5, "témp", -3), ("T2", 0, "hr", 1234.5)]
EVENTS = pd.DataFrame(EXPECTED_POINTS, columns=["id", "time", "variate", "value"])
SEMICOLON_CSV = STANDARD_CSV.replace(",", ";").replace(".", ",")
CSV_VARIANTS = {
    "standard": STANDARD_CSV,
    "tabs": STANDARD_CSV.replace(",", "\t"),
    "pipes": STANDARD_CSV.replace(",", "|"),
    "decimal commas": SEMICOLON_CSV,
    "thousands points": SEMICOLON_CSV.replace("1234", "1.234"),
    "thousands spaces": SEMICOLON_CSV.replace("1234", "1\xa0234"),
    "thousands commas": STANDARD_CSV.replace("1234.5", '"1,234.5"'),
    "minus sign": STANDARD_CSV.replace("-", "−"),
    "byte-order mark": "\ufeff" + STANDARD_CSV,
    "windows": STANDARD_CSV.replace("\n", "\r\n"),
    "old mac": STANDARD_CSV.replace("\n", "\r"),
    "no final newline": STANDARD_CSV.rstrip(),
    "blank rows": STANDARD_CSV.replace("\n", "\n\n  \n,,,\n"),
    "title": "Ward 3, exported today\nTime,10:00\n\n" + STANDARD_CSV,
    "combined": "\ufeffsep=;\r\nWard 3;;;\r\n\r\n" + SEMICOLON_CSV.replace("\n", "\r\n\r\n"),
    "uppercase header": STANDARD_CSV.replace("id,time,variate,value", "ID,Time ,VARIATE,Value"),
    "spaces": STANDARD_CSV.replace(",", " , "),
    "trailing separator": STANDARD_CSV.replace("\n", ",\n"),
    "row numbers": EVENTS.to_csv(),
    "decomposed accents": STANDARD_CSV.replace("é", "e\u0301"),
    "wide": "id,time,témp,hr\nT1,0,,80.5\nT1,1.5,-3,NaN\nT2,0,NA,1234.5\n",
}


@pytest.mark.parametrize("name", CSV_VARIANTS)
def test_csv_variants_give_the_same_points(name, write_file, list_points, capsys):
    data = read(write_file(CSV_VARIANTS[name]))
    assert list_points(data) == EXPECTED_POINTS
    assert data.variates == ["hr", "témp"]
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize("name", ["e.csv.gz", "e.parquet", "e.feather", "e.XLSX"])
def test_file_types_give_the_same_points(name, tmp_path, list_points):
    writers = {"gz": EVENTS.to_csv, "parquet": EVENTS.to_parquet, "feather": EVENTS.to_feather}
    path = tmp_path / name
    write_events = writers.get(name.split(".")[-1], EVENTS.to_excel)
    write_events(tmp_path / name.lower())
    (tmp_path / name.lower()).rename(path)
    assert list_points(read(path)) == EXPECTED_POINTS


def test_data_frame_types_give_the_same_points(list_points):
    polars = pytest.importorskip("polars")
    categorical_frame = EVENTS.astype({"id": "category", "variate": "category", "value": "Float64"})
    frames = [
        EVENTS,
        categorical_frame,
        EVENTS.set_index(["id", "time"]),
        EVENTS.astype(str),
        pa.table(EVENTS),
    ]
    frames += [
        polars.from_pandas(EVENTS),
        polars.from_pandas(categorical_frame).lazy(),
        EVENTS.to_dict("list"),
    ]
    for frame in frames:
        assert list_points(read(frame)) == EXPECTED_POINTS


def test_extension_and_float32_columns_are_converted(list_points):
    observation_id = uuid.UUID(int=1)
    events = pd.DataFrame({"id": [observation_id], "time": pd.Period("2024-02"), "variate": 0.1, "value": 1})
    static = pd.DataFrame({"id": [str(observation_id)], "age": pd.cut([5], [0, 10])})
    data = read(events.astype({"variate": "float32"}), static=static)
    assert list_points(data) == [(str(observation_id), pd.Timestamp("2024-02-01"), "0.1", 1)]
    assert data.static["age"].tolist() == ["(0, 10]"]


def test_input_frame_is_neither_modified_nor_shared():
    frame = EVENTS[::-1].copy()
    data = read(frame)
    assert frame.equals(EVENTS[::-1])
    frame.iloc[0, frame.columns.get_loc("value")] = 0.0
    assert data.storage.value[0] == 1234.5


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_named_pipe_is_read(tmp_path, list_points):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    threading.Thread(target=pipe.write_text, args=(STANDARD_CSV, "utf-8"), daemon=True).start()
    assert list_points(read(pipe)) == EXPECTED_POINTS


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
@pytest.mark.parametrize("padding_row_count", [0, 5000])
def test_non_utf8_encoding_must_be_specified(encoding, padding_row_count, write_file, list_points):
    path = write_file(
        STANDARD_CSV.replace("T1,1.5", "T1,0,hr,\n" * padding_row_count + "T1,1.5"), encoding=encoding
    )
    with pytest.raises(InputError, match=r"--encoding \(encoding="):
        read(path)
    assert list_points(read(path, encoding=encoding)) == EXPECTED_POINTS


def test_ambiguous_decimal_mark_raises(write_file):
    path = write_file("id;time;variate;value\na;0;x;1,234\n")
    with pytest.raises(InputError, match=r"line 2, column 'value'.*'1,234'.*--decimal"):
        read(path)
    assert read(path, decimal=",").storage.value.tolist() == [1.234]
    assert read(path, decimal=".").storage.value.tolist() == [1234]
    assert read(write_file("id;time;x;y\na;0,5;1,234;1.234\n")).storage.value.tolist() == [1.234, 1234]
    with pytest.raises(InputError, match=r"'1.234'.*--decimal"):
        read(write_file("id;time;x\na;0;1.234\n"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            'Title\n\nid,time,variate,value\n\na,0,x,"1\n"\n,,,\n \na,1,x,>60/minute\n',
            "line 9, column 'value'",
        ),
        (
            STANDARD_CSV + "T2,1,hr,>60/minute\n",
            r"events.csv, line 5.*'>60/minute' is not a number. Correct it",
        ),
        (STANDARD_CSV + 'T2,1,hr,"80,5"\n', "line 5, column 'value'"),
        (STANDARD_CSV + "T2,1,hr,-inf\n", "line 5.*observation 'T2' has an infinite value"),
        (STANDARD_CSV + "T2,1,hr,80,5\n", "line 5: the header has 4 columns"),
        (STANDARD_CSV + "T2,,hr,80\n", "line 5, column 'time': the time is missing"),
        (STANDARD_CSV + ",1,hr,80\n", "line 5, column 'id': the id is missing"),
        (STANDARD_CSV + "Total,1.5,,1312\n", "line 5.*row of totals"),
        ('id,time,variate,value,note\na,0,x,1,"oops\na,1,x,2,\n', "line 2: a quote is never closed"),
        ("stay,hour,item,reading\na,0,x,1\n", "no column 'id'.*'stay', 'hour', 'item', 'reading'.*--id"),
        ("id,time,item,reading\na,0,x,1\n", "line 2, column 'item'.*--variate and --value"),
        ("id,time,item,value\na,0,1,1\n", "no column 'variate'"),
        ("id,time,x,x\na,0,1,1\n", "more than one column named 'x'"),
        ("id,time,variate,value", "no rows"),
        ("", "is empty"),
    ],
)
def test_invalid_csv_raises_with_its_location(text, message, write_file):
    with pytest.raises(InputError, match=message):
        read(write_file(text))


def test_invalid_sources_raise(write_file, tmp_path):
    (tmp_path / "cut.csv.gz").write_bytes(gzip.compress(STANDARD_CSV.encode())[:-20])
    invalid_paths = [write_file(STANDARD_CSV, name) for name in ("e.parquet", "e.xlsx", "e.json", "e.gz")]
    for path in [*invalid_paths, tmp_path / "cut.csv.gz", tmp_path / "absent.csv"]:
        with pytest.raises(InputError, match=path.name):
            read(path)
    with pytest.raises(InputError, match="not list"):
        read([1, 2])
    with pytest.raises(InputError, match="not an encoding"):
        read(write_file(STANDARD_CSV), encoding="klingon")


def test_workbook_sheets_are_selected_by_option_and_role(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Notes on this export"])
    for title, value in (("ward", 1.234), ("clinic", "inf")):
        sheet = workbook.create_sheet(title)
        for row in (["Title"], [], ["id", "time", "x"], [7, datetime.timedelta(hours=26), value]):
            sheet.append(row)
    labels_sheet = workbook.create_sheet("Labels")
    for row in (["id", "died"], [7, 1]):
        labels_sheet.append(row)
    path = tmp_path / "book.xlsx"
    workbook.save(path)
    data = read(path, path, sheet="ward", decimal=",")
    assert data.storage.time[0] == 26 * 3600
    assert data.storage.value[0] == 1.234
    assert data.y[0] == 1
    with pytest.raises(InputError, match="--sheet"):
        read(path)
    with pytest.raises(InputError, match="sheet 'clinic', row 4, column 'x'"):
        read(path, sheet="clinic")


@pytest.mark.parametrize("line_ending", ["\n", "\r\n", "\n \n"])
def test_directory_with_one_file_per_observation(line_ending, write_file, tmp_path, list_points):
    write_file("HR|Hour|Sick\n80|1|0\nNaN|2|0\n70|3|0\n".replace("\n", line_ending), "set/a/p1.psv")
    write_file("HR|Hour|Sick\n60|1|1".replace("\n", line_ending), "set/a/p2.psv")
    write_file("hour|hr|Temp|Sick\n1|50|37|1\n", "set/b/p3.psv")
    write_file("Read me", "set/README.txt")
    write_file("\0", "set/a/._p1.psv")
    data = read(tmp_path / "set", target="sick", time="hour")
    assert list_points(data) == [
        ("p1", 1, "HR", 80),
        ("p1", 3, "HR", 70),
        ("p2", 1, "HR", 60),
        ("p3", 1, "HR", 50),
        ("p3", 1, "Temp", 37),
    ]
    assert data.y.tolist() == [0, 1, 1]
    write_file("HR|Hour|Sick\n\n60|1|1\nx|2|1".replace("\n", line_ending), "set/a/p2.psv")
    line_number = 3 * line_ending.count("\n") + 1
    with pytest.raises(InputError, match=rf"p2.psv, line {line_number}, column 'HR'"):
        read(tmp_path / "set", time="hour")


def test_directory_with_an_empty_file_and_its_labels(write_file, tmp_path):
    for name, body in {"1": "0,5\n", "2": "", "3": "0,6\n1,7\n"}.items():
        write_file("time,x\n" + body, f"set/{name}.csv")
    data = read(tmp_path / "set", write_file("id,y\n3,c\n2,b\n1,a\n", "set/labels.csv"))
    assert data.ids.tolist() == [1, 2, 3]
    assert data.sizes.tolist() == [1, 0, 2]
    assert data.y.tolist() == list("abc")


def test_directory_of_shards(tmp_path, list_points):
    EVENTS[:1].to_parquet(tmp_path / "0.parquet")
    EVENTS[1:].to_parquet(tmp_path / "1.parquet")
    assert list_points(read(tmp_path)) == EXPECTED_POINTS


def test_meds_table_gives_events_static_features_and_cutoffs(write_file):
    day = pd.Timestamp("2024-01-01")
    events = pd.DataFrame(
        [
            (1, None, "GENDER//F", None),
            (1, None, "HEIGHT", 170.0),
            (1, day, "ADMISSION", None),
            (1, day + pd.Timedelta("1h"), "HR", 80.0),
            (2, None, "HEIGHT", 180.0),
        ],
        columns=["subject_id", "time", "code", "numeric_value"],
    )
    for source in (events, write_file(events.to_csv(index=False))):
        data = read(source)
        assert data.variates == ["ADMISSION", "HR"]
        assert data.sizes.tolist() == [2, 0]
        assert data.storage.value.tolist() == [1, 80]
        assert data.static.fillna(-1).to_dict("list") == {"GENDER//F": [1, -1], "HEIGHT": [170, 180]}
    labels = pd.DataFrame({"subject_id": [1, 2], "prediction_time": day, "boolean_value": [True, False]})
    data = read(events, labels)
    assert data.get_points().value.tolist() == [1]
    assert data.y.tolist() == [True, False]
    assert data.counts["events after the prediction time, left out"] == 1


@pytest.mark.slow
def test_real_wide_csv_equals_its_long_parquet(real_data, tmp_path):
    events = pd.read_parquet(real_data / "dsa" / "events.parquet").query("id < 100")
    events = events.astype({"value": float})
    events.pivot(index=["id", "time"], columns="variate", values="value").to_csv(tmp_path / "wide.csv")
    pd.testing.assert_frame_equal(read(tmp_path / "wide.csv").to_frame(), read(events).to_frame())

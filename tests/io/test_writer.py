"""Writing of CSV files, with spreadsheet formulas escaped."""

import csv
import io

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cograph.io import write_csv


def round_trip_csv(frame):
    stream = io.StringIO(newline="")
    write_csv(frame, stream)
    return list(csv.reader(io.StringIO(stream.getvalue(), newline="")))


@pytest.mark.parametrize("text", ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", "\r=1", " =1", "-5\n=1"])
@pytest.mark.parametrize("dtype", [object, "string", "category"])
def test_formulas_are_escaped(text, dtype):
    assert round_trip_csv(pd.DataFrame({text: [text]}, dtype=dtype)) == [[f"'{text}"]] * 2


@pytest.mark.parametrize("text", ["-5", "+1", "-1.5e-3", "007", "NA", "a=b", "-00:30", "a\r=1", 'a,"b"'])
def test_other_text_is_not_escaped(text):
    assert round_trip_csv(pd.DataFrame({"id": [text], "p": [-0.25]})) == [["id", "p"], [text, "-0.25"]]


@given(st.lists(st.text('=+-@ \t\r\n",a1', min_size=1), min_size=1))
def test_each_cell_round_trips_in_one_row(cells):
    _header, *data_rows = round_trip_csv(pd.DataFrame({"id": cells}))
    actual = [cell for (cell,) in data_rows]
    assert [cell.removeprefix("'") for cell in actual] == cells
    assert not any(cell.lstrip().startswith(("=", "@")) for cell in actual)


def test_failed_write_keeps_the_existing_file(tmp_path):
    path = tmp_path / "out.csv"
    write_csv(pd.DataFrame({"id": ["é"]}), path)
    with pytest.raises(UnicodeError):
        write_csv(pd.DataFrame({"id": ["\ud800"]}, dtype=object), path)
    assert path.read_bytes() == "id\né\n".encode()
    assert list(tmp_path.iterdir()) == [path]

"""Edits of a CSV file change no other byte."""

import gzip

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cograph.io.context import ReadContext
from cograph.io.editing import EditableTable, TableEdits, edit_delimited_file


def edit_file(path, content, row, text, **options):
    """Write `text` into `row` of the column `x`, and add a column that marks the row."""
    path.write_bytes(content)
    context = ReadContext(**options)
    row_count = len(EditableTable.load(path, context).table)
    flags = pd.DataFrame({"new": pd.RangeIndex(row_count) == row})
    edits = TableEdits({"x": pd.Series([text], [row], dtype=object)}, flags)
    return edit_delimited_file(path, context, edits.escape_formulas())


@given(
    notes=st.lists(st.text('=-@ \r\n",;a1é', max_size=6), min_size=3, max_size=3),
    quote_all=st.booleans(),
    separator=st.sampled_from(",;\t|"),
    line_break=st.sampled_from(["\n", "\r\n"]),
    encoding=st.sampled_from(["utf-8", "cp1252", "utf-16"]),
)
def test_other_cells_keep_their_bytes(tmp_path_factory, notes, quote_all, separator, line_break, encoding):
    def quote(text):
        needs_quotes = quote_all or set(text) & set(f'{separator}"\r\n')
        return '"' + text.replace('"', '""') + '"' if needs_quotes else text

    def encode(cells, suffixes):
        rows = zip(["time", "1", "2", "3"], ["note", *notes], ["x", *cells], strict=True)
        lines = [separator.join(map(quote, row)) for row in rows]
        return "".join(line + suffix + line_break for line, suffix in zip(lines, suffixes, strict=True))

    content = encode(["-2,944.53", "", "-68 dBm"], [""] * 4).encode(encoding)
    actual = edit_file(tmp_path_factory.mktemp("csv") / "log.csv", content, 1, "-1,000.00", encoding=encoding)
    suffixes = [separator + flag for flag in ("new", "False", "True", "False")]
    assert actual == encode(["-2,944.53", "-1,000.00", "-68 dBm"], suffixes).encode(encoding)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (
            '\ufeffLogger 7\n\ntime, x ,\nh,kg,\n1,5,a\n,,\n\n2,NA,5" pipe',
            "\ufeffLogger 7\n\ntime, x ,,new\nh,kg,,\n1,5,a,False\n,,,\n\n2,'=1,5\" pipe,True",
        ),
        ("time;x\n1;5;\n2;;\n", "time;x;;new\n1;5;;False\n2;'=1;;True\n"),
        ('time,x\n"a",1,5\n"b",2,\n', 'time,x,new\n"a",1,5,False\n"b",2,\'=1,True\n'),
        ("time   x\n 1   5\n 2  NA\n", "time   x new\n 1   5 False\n 2  '=1 True\n"),
    ],
    ids=["preamble, units and blank rows", "trailing separator", "row names", "spaces"],
)
def test_layout_is_kept_and_added_text_is_escaped(tmp_path, content, expected):
    assert edit_file(tmp_path / "log.csv.gz", gzip.compress(content.encode()), 1, "=1").decode() == expected


def test_file_without_a_header_gets_none(tmp_path):
    actual = edit_file(tmp_path / "log.csv", b"1,5\n2,\n", 1, "6", names=["time", "x"])
    assert actual == b"1,5,False\n2,6,True\n"

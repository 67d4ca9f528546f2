"""Detection of the field separator and the header row."""

import csv
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from cograph.io.sources.headers import number_columns

MAX_HEADER_ROWS = 100  # the header must be among this many first rows
_SEPARATORS = ",;\t|"


class HeaderScore(NamedTuple):
    """The score of a candidate row. The row with the highest score is the header."""

    name_count: int  # the number of expected column names in the row
    # If it has any, the number of rows with the same width. Otherwise the number of its non-empty cells.
    tiebreaker: int


class HeaderRow(NamedTuple):
    """The best header candidate among some rows."""

    score: HeaderScore
    row_index: int


class Dialect(NamedTuple):
    """The separator and the header of a delimited file."""

    separator: str
    column_names: list[str]
    skip_lines: int  # the number of lines up to and including the header
    score: HeaderScore


def find_header_row(rows: Sequence[Sequence[str]], expected_names: set[str]) -> HeaderRow:
    """Return the row with the most of the folded `expected_names`, or else with the most non-empty cells."""
    width_counts = Counter(len(row) for row in rows if row)
    scores = []
    for row in rows:
        cells = [cell.strip().casefold() for cell in row if cell.strip()]
        name_count = len(expected_names.intersection(cells))
        has_unnamed_index = len(cells) > 0 and not row[0]
        cell_count = len(cells) + has_unnamed_index
        same_width_count = width_counts[len(row)] if len(row) > 1 else 0
        scores.append(HeaderScore(name_count, same_width_count if name_count else cell_count))
    best_score = max(scores, default=HeaderScore(0, 0))
    return HeaderRow(best_score, scores.index(best_score) if scores else 0)


def detect_dialect(lines: list[str], expected_names: set[str]) -> Dialect:
    """Return the dialect whose header scores highest in the first `lines` of a file."""
    separators = [separator for separator in _SEPARATORS if any(separator in line for line in lines)]
    candidates = [_evaluate_separator(separator, lines, expected_names) for separator in separators or ","]
    best_dialect = max(candidates, key=lambda dialect: dialect.score)
    if not best_dialect.score.name_count:  # the space is only a fallback
        space_dialect = _evaluate_separator(" ", [line.strip() for line in lines], expected_names)
        is_better = space_dialect.score.name_count or len(best_dialect.column_names) < 2
        has_other_separator = set(_SEPARATORS) & set("".join(space_dialect.column_names))
        if is_better and not has_other_separator:
            return space_dialect
    return best_dialect


def detect_headerless_dialect(lines: list[str]) -> Dialect:
    """Return the dialect of a file with no header, whose data starts at the first row of the usual width."""
    # The comma comes late, since it may be the decimal mark, and the space last, since dates contain it.
    for separator in "\t;|, ":
        rows, row_end_lines = _split_rows(
            separator, list(map(str.strip, lines)) if separator == " " else lines
        )
        widths = [len(row) for row in rows]
        data_widths = [width for width in widths if width > 1]
        if 2 * len(data_widths) > len(widths) - widths.count(0):
            [(width, _)] = Counter(data_widths).most_common(1)
            # A shorter row with a number or a date is incomplete data, and not a title.
            first_index = next(
                index
                for index, row in enumerate(rows)
                if len(row) == width or any(cell[:1].isdigit() for cell in row)
            )
            skip_lines = row_end_lines[first_index - 1] if first_index else 0
            return Dialect(separator, number_columns(width), skip_lines, HeaderScore(0, 0))
    return Dialect(",", number_columns(min(len(lines), 1)), 0, HeaderScore(0, 0))


def _split_rows(separator: str, lines: list[str]) -> tuple[list[list[str]], list[int]]:
    """Return the cells of each row, and the number of the line on which it ends."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows = []
    row_end_lines = []
    with suppress(csv.Error):  # a cell is too long to belong to a header
        for row in reader:
            rows.append(row)
            row_end_lines.append(reader.line_num)
    return rows, row_end_lines


def _evaluate_separator(separator: str, lines: list[str], expected_names: set[str]) -> Dialect:
    rows, row_end_lines = _split_rows(separator, lines)
    if not rows:
        return Dialect(separator, [], 0, HeaderScore(0, 0))
    score, header_index = find_header_row(rows, expected_names)
    header = rows[header_index]
    skip_lines = row_end_lines[header_index]
    data_rows = [row for row in rows[header_index + 1 :] if row]
    if data_rows and all(len(row) == len(header) + 1 for row in data_rows):
        # Unquoted decimal commas also add a cell, so in a comma-separated file R's row names must be quoted.
        may_have_row_names = separator != "," or lines[skip_lines].startswith('"')
        if not any(row[-1].strip() for row in data_rows):  # each row ends in a separator
            header = [*header, ""]
        elif may_have_row_names and len({row[0] for row in data_rows}) == len(data_rows):
            header = ["", *header]
    return Dialect(separator, header, skip_lines, score)

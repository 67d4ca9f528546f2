"""An Arrow table that reports the source location of an invalid cell."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NoReturn, Self

import numpy as np
import pyarrow as pa

from cograph.errors import InputError, format_names
from cograph.io.arrays import ArrowColumn
from cograph.io.context import DEFAULT_COLUMN_NAMES, MEDS_COLUMN_NAMES, ReadContext
from cograph.io.text import fold_name, format_option

WORKBOOK_SEPARATOR = "xlsx"  # the `separator` of a table from a workbook
_MAX_QUOTED_LENGTH = 60  # characters of a cell in an error message


@dataclass(frozen=True)
class Table:
    """A loaded table and its origin.

    Attributes:
        name: The path or description of the table, for messages.
        arrow: The cells.
        locate_row: Maps a row index to a location for messages, such as "events.csv, line 12".
        context: The state of the `read` call.
        is_typed: Whether the source has column types. In CSV files and workbooks every cell is text.
        separator: The field separator of a text file, `WORKBOOK_SEPARATOR`, or `""`.
        default_id: The id of its observation if the table has no id column.
        file_index: `[num_rows]` the file of each row, for a directory of text files.
        file_separators: The separator of each of those files, if they differ.
        inferred_time_column: The only column of dates, in events whose time column is not named.
    """

    name: str
    arrow: pa.Table
    locate_row: Callable[[int], str]
    context: ReadContext
    is_typed: bool = True
    separator: str = ""
    default_id: str = "events"
    file_index: np.ndarray | None = None
    file_separators: tuple[str, ...] = ()
    inferred_time_column: str | None = None

    def __len__(self) -> int:
        return self.arrow.num_rows

    def __getitem__(self, column: str) -> pa.ChunkedArray:
        return self.arrow[column]

    @cached_property
    def columns(self) -> list[str]:
        """The column names."""
        return self.arrow.column_names

    @cached_property
    def _columns_by_folded_name(self) -> dict[str, list[str]]:
        columns: dict[str, list[str]] = {}
        for column in self.columns:
            columns.setdefault(fold_name(column), []).append(column)
        return columns

    def find_column(self, *names: str) -> str | None:
        """Return the column for the first of `names` that the table has, ignoring letter case."""
        for name in names:
            matches = self._columns_by_folded_name.get(fold_name(name), [])
            if len(matches) > 1 and name not in matches:
                raise InputError(
                    f"{self.name} has the columns {format_names(matches)}, so {name!r} is ambiguous. Rename "
                    "one."
                )
            if matches:
                return name if name in matches else matches[0]
        return None

    def find_role_column(self, role: str) -> str | None:
        """Return the id, time, variate or value column, by its requested name or else a default name."""
        is_meds = (
            self.find_column("code")
            and self.find_column("numeric_value", "subject_id")
            and not self.find_column("variate")
        )
        default_names = MEDS_COLUMN_NAMES if is_meds else DEFAULT_COLUMN_NAMES
        names = [*self.context.column_names[role][-1:], *default_names[role]]
        if role == "time" and self.inferred_time_column:
            names.append(self.inferred_time_column)
        return self.find_column(*names)

    def require_role_column(self, role: str) -> str:
        """Return the column with `role`, or raise `InputError`."""
        return self.find_role_column(role) or self.raise_missing_column(role)

    def raise_missing_column(self, role: str, name: str | None = None, hint: str = "") -> NoReturn:
        """Raise `InputError` for the absent column with `role`, and append `hint` to the message."""
        name = name or self.context.get_column_name(role)
        raise InputError(
            f"{self.name} has no column {name!r}. Its columns are {format_names(self.columns, 20)}. "
            f"Name the {role} column with {format_option(role)}.{hint}"
        )

    def filter_rows(self, mask: np.ndarray) -> Self:
        """Return the rows that `mask` selects. They keep their source locations."""
        if mask.all():
            return self
        locate_row = self.locate_row  # the closure must not keep the unfiltered table alive
        return replace(
            self,
            arrow=self.arrow.filter(mask),
            locate_row=lambda row: locate_row(int(np.flatnonzero(mask)[row])),
            file_index=None if self.file_index is None else self.file_index[mask],
        )

    def add_id_column(self, observation_id: str) -> Self:
        """Return the table with a column `id` that holds `observation_id` in every row."""
        return replace(self, arrow=self.arrow.append_column("id", pa.repeat(observation_id, len(self))))

    def replace_column(self, column: str, cells: ArrowColumn) -> Self:
        """Return the table with `cells` in `column`."""
        return replace(self, arrow=self.arrow.set_column(self.columns.index(column), column, cells))

    def reject_rows(self, invalid_mask: np.ndarray, column: str, message: str) -> None:
        """Call `raise_cell_error` for the first row in `invalid_mask`, if there is one."""
        if invalid_mask.any():
            first_row = int(invalid_mask.argmax())
            self.raise_cell_error(first_row, column, message, other_row_count=int(invalid_mask.sum()) - 1)

    def raise_cell_error(self, row: int, column: str, message: str, other_row_count: int = 0) -> NoReturn:
        """Raise `InputError` with the cell's location. `{}` in `message` is replaced by the quoted cell."""
        cell = str(self[column][row].as_py())
        if len(cell) > _MAX_QUOTED_LENGTH:
            cell = cell[: _MAX_QUOTED_LENGTH - 3] + "..."
        message = message.replace("{}", repr(cell), 1)
        if other_row_count:
            message += f" The same error occurs in {other_row_count:,} more of its rows."
        raise InputError(f"{self.locate_row(row)}, column {column!r}: {message}")

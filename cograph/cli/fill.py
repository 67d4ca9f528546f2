"""The filled table that `cograph predict` writes for an imputer."""

from pathlib import Path
from typing import TYPE_CHECKING

from cograph.cli.console import print_status, write_bytes, write_table
from cograph.cli.reading import TableReader
from cograph.errors import InputError

if TYPE_CHECKING:
    from cograph.estimators import CoFormerImputer

PRESERVED_SEPARATORS = ";", "\t", "|"  # a table from a directory or a pipe keeps these; others become a comma


def write_filled_table(
    reader: TableReader,
    model: "CoFormerImputer",
    events: Path,
    static: Path | None,
    levels: list[float] | None,
    output_path: Path | None,
) -> None:
    """Write the `events` table in its original layout, with its missing values imputed."""
    from cograph.data.storage import is_prepared
    from cograph.io.editing import edit_delimited_file
    from cograph.io.table import WORKBOOK_SEPARATOR

    if is_prepared(events):
        raise InputError(
            f"{events} is a prepared directory, which has no empty cells to fill. "
            "Pass --every STEP or --queries FILE."
        )
    source, edits = model.get_predictor().compute_edits(events, static, levels, reader.merge_options(model))
    if filled_count := sum(map(len, edits.cells.values())):
        print_status(f"Filled {filled_count:,} missing values.")
    else:
        print_status("The table has no empty cells. To resample it on a regular grid, pass --every STEP.")
    table = source.table
    if table.is_typed or table.separator == WORKBOOK_SEPARATOR:
        # Text that was only text in this source could be a formula in a CSV file.
        write_table(source.apply_edits(edits), output_path)
    elif events.is_file():
        write_bytes(
            edit_delimited_file(events, table.context, edits.escape_formulas()), output_path, len(table)
        )
    else:
        separator = table.separator if table.separator in PRESERVED_SEPARATORS else ","
        write_table(
            source.apply_edits(edits.escape_formulas()), output_path, separator, escape_formulas=False
        )

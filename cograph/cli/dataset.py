"""The `cograph dataset` command."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import cograph
from cograph.cli.console import print_result
from cograph.cli.paths import check_output_directory


class DatasetName(StrEnum):
    """The public datasets that the command can export."""

    p12 = "p12"
    p19 = "p19"
    pam = "pam"


def run_dataset(
    name: Annotated[DatasetName, Argument(metavar="p12|p19|pam")],
    output_directory: Annotated[
        Path, Option("--out", metavar="DIR", help="Directory to write the tables to.")
    ],
    root: Annotated[
        Path | None, Option(metavar="DIR", help="Directory of the raw files. [default: datasets/NAME]")
    ] = None,
) -> None:
    """Export a public dataset as tables.

    Writes events.parquet, labels.csv and static.csv. Raw files that are missing from --root are downloaded.
    """
    check_output_directory(output_directory)
    root = root or Path("datasets", name.value)
    for path in cograph.datasets.write_tables(name.value, root, output_directory):
        print_result(str(path))

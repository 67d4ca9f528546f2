"""The `cograph prepare` command."""

from pathlib import Path
from typing import Annotated

from typer import Option

import cograph
from cograph.cli.console import print_status
from cograph.cli.options import EventsArgument, GroupOption, LabelsOption, StaticOption, TargetOption
from cograph.cli.paths import check_output_directory
from cograph.cli.reading import TableReader, add_read_options


@add_read_options
def run_prepare(
    events: EventsArgument,
    *,
    output_directory: Annotated[Path, Option("--out", metavar="DIR", help="New directory to write.")],
    labels: LabelsOption = None,
    target: TargetOption = None,
    static: StaticOption = None,
    group: GroupOption = None,
    model_path: Annotated[
        Path | None,
        Option(
            "--model",
            metavar="MODEL",
            exists=True,
            dir_okay=False,
            help="Parse the tables with the read options and schema stored in this model.",
        ),
    ] = None,
    reader: TableReader,
) -> None:
    """Convert tables to a directory that opens without parsing.

    Every command accepts the directory as EVENTS. Its points stay on disk until they are needed.
    """
    check_output_directory(output_directory, [events, labels, static], must_be_empty=True)
    model = cograph.load(model_path) if model_path else None
    data = reader.read(events, model, labels=labels, target=target, static=static, group=group)
    data.save(output_directory)
    print_status(f"Wrote {output_directory}.")

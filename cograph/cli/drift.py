"""The `cograph drift` command."""

import math
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

import cograph
from cograph.cli.console import print_result, print_status, print_table, write_table
from cograph.cli.options import EventsArgument, ModelArgument
from cograph.cli.paths import check_image_suffix, check_output_files
from cograph.cli.reading import TableReader, add_read_options

EXIT_DRIFT = 3  # 1 is an error, and 2 a wrong option


@add_read_options
def run_drift(
    model_path: ModelArgument,
    events: EventsArgument,
    *,
    reference_path: Annotated[
        Path | None,
        Option(
            "--reference",
            metavar="EVENTS",
            exists=True,
            help="Data to compare with. [default: the statistics of the training data that MODEL stores]",
        ),
    ] = None,
    output_path: Annotated[
        Path | None, Option("--out", metavar="FILE", help="Also write the table as CSV.")
    ] = None,
    image_path: Annotated[
        Path | None, Option("--picture", metavar="FILE.png", help="Also plot the table.")
    ] = None,
    fail_on_drift: Annotated[
        bool, Option("--fail-on-drift", help=f"Exit with status {EXIT_DRIFT} if any variate drifted.")
    ] = False,
    reader: TableReader,
) -> None:
    """Compare each variate's values and sampling rate with the training data."""
    check_image_suffix(image_path, "--picture")
    check_output_files([output_path, image_path], [model_path, events, reference_path])
    model = cograph.load(model_path)
    data = reader.read(events, model, ignore_target=True)
    reference = reader.read(reference_path, model, ignore_target=True) if reference_path else None
    table = model.compute_drift(data, reference)

    from cograph.diagnostics.drift_comparison import UNTESTED

    rows = table.sort_values("drifted", ascending=False, kind="stable").drop(columns="drifted")
    header = [name.replace("_", " ") for name in rows.columns]
    print_table(rows.itertuples(index=False), header, _format_number)
    drifted_count = table["drifted"].sum()
    untested_count = (table["status"] == UNTESTED).sum()
    summary = f"{drifted_count:,} of {len(table):,} variates drifted."
    if untested_count:
        summary += f" {untested_count:,} had too little data for a test."
    print_result(summary)
    if output_path:
        write_table(table, output_path)
    if image_path:
        cograph.report.save_figure(cograph.report.plot_drift(table), image_path)
        print_status(f"Wrote {image_path}.")
    if fail_on_drift and drifted_count:
        raise typer.Exit(EXIT_DRIFT)


def _format_number(value: float) -> str:
    return "-" if math.isnan(value) else f"{float(f'{value:.3g}'):g}"

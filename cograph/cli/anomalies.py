"""The `cograph anomalies` command."""

from pathlib import Path
from typing import Annotated

from typer import Option

import cograph
from cograph.cli.console import print_status, write_table
from cograph.cli.loading import load_model
from cograph.cli.options import (
    CheckUnitsOption,
    CsvOutputOption,
    DeviceOption,
    EventsArgument,
    ModelArgument,
    StaticOption,
)
from cograph.cli.paths import check_image_suffix, check_output_files
from cograph.cli.reading import TableReader, add_read_options
from cograph.errors import InputError


@add_read_options
def run_anomalies(
    model_path: ModelArgument,
    events: EventsArgument,
    *,
    rate: Annotated[
        float,
        Option(metavar="FRACTION", help="False positive rate: the fraction of normal readings to flag."),
    ] = 0.01,
    static: StaticOption = None,
    output_path: CsvOutputOption = None,
    image_path: Annotated[
        Path | None,
        Option("--picture", metavar="FILE.png", help="Also plot the observation with the highest score."),
    ] = None,
    check_units: CheckUnitsOption = True,
    device: DeviceOption = "auto",
    reader: TableReader,
) -> None:
    """Write an imputer's anomaly score for each reading as CSV."""
    check_image_suffix(image_path, "--picture")
    check_output_files([output_path], [model_path, events, static], allow_streams=True)
    check_output_files([image_path], [model_path, events, static, output_path])
    model = load_model(model_path, device, check_units)
    if not isinstance(model, cograph.CoFormerImputer):
        raise InputError(
            f"Anomaly detection needs an imputer, but {model_path} is a {model.kind}. "
            "Fit one with --task imputation."
        )

    from cograph.io.queries import localize_time_columns

    data = reader.read(events, model, ignore_target=True, static=static)
    table = model.anomalies(data, rate)
    print_status(f"Flagged {table['flagged'].sum():,} of {len(table):,} readings.")
    write_table(localize_time_columns(table, data), output_path)
    if image_path and len(table):
        top_id = table["id"][table["score"].idxmax()]
        figure = cograph.report.plot_anomalies(table, top_id, rate=rate)
        cograph.report.save_figure(figure, image_path)
        print_status(f"Wrote {image_path}.")

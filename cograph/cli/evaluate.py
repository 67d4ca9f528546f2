"""The `cograph evaluate` command."""

from pathlib import Path
from typing import Annotated

from typer import Option

import cograph
from cograph.cli.console import print_status, write_table
from cograph.cli.loading import load_model
from cograph.cli.options import (
    CheckUnitsOption,
    DeviceOption,
    EmptyOption,
    EventsArgument,
    LabelsOption,
    ModelArgument,
    StaticOption,
    TargetOption,
)
from cograph.cli.paths import check_output_files
from cograph.cli.reading import TableReader, add_read_options
from cograph.cli.scores import print_operating_points, print_scores, print_thresholds
from cograph.cli.survival import HorizonsOption, set_horizons
from cograph.errors import InputError


@add_read_options
def run_evaluate(
    model_path: ModelArgument,
    events: EventsArgument,
    *,
    labels: LabelsOption = None,
    target: TargetOption = None,
    static: StaticOption = None,
    group: Annotated[
        str | None,
        Option(
            metavar="COLUMN",
            help="Column of groups, such as patients, to resample for the confidence intervals.",
        ),
    ] = None,
    report_path: Annotated[
        Path | None, Option("--report", metavar="FILE.html", help="Also write an HTML report with plots.")
    ] = None,
    output_path: Annotated[
        Path | None, Option("--out", metavar="FILE", help="Also write the scores as CSV.")
    ] = None,
    horizons: HorizonsOption = None,
    check_units: CheckUnitsOption = True,
    device: DeviceOption = "auto",
    empty: EmptyOption = None,
    reader: TableReader,
) -> None:
    """Score a model and compare it with a trivial baseline."""
    check_output_files([report_path, output_path], [model_path, events, labels, static])
    model = load_model(model_path, device, check_units)
    set_horizons(model, horizons, model_path)
    model.set_params(empty=empty.value if empty else None)

    from cograph.data.store import HELD_OUT_SPLIT
    from cograph.estimators.scores import evaluate
    from cograph.estimators.supervised import SupervisedEstimator

    if isinstance(model, SupervisedEstimator):
        target = target or model.targets_
    elif labels or target:
        raise InputError(f"The {model.kind} is scored by a backtest, so it takes no --labels or --target.")
    data = reader.read(events, model, labels=labels, target=target, static=static, group=group)
    if data.splits is not None and "split" not in reader.user_options and HELD_OUT_SPLIT in data.splits:
        data = data[data.splits == HELD_OUT_SPLIT]
        print_status(f"Scoring the split {HELD_OUT_SPLIT}. To score others, pass --split NAME.")
    if group and data.groups is None:
        raise InputError(f"--group: no table has a column {group!r} with one value for each observation.")

    evaluation = evaluate(model, data)
    if output_path:
        write_table(evaluation.scores, output_path)
    print_scores(evaluation)
    print_thresholds(model)
    print_operating_points(evaluation)
    if report_path:
        title = f"{model_path.name} on {events.name}"
        cograph.report.write_report(model, data, report_path, title, evaluation)
        print_status(f"Wrote {report_path}.")

"""The `cograph cv` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

import cograph
from cograph.cli.console import format_cell, print_result, print_status, print_table, write_table
from cograph.cli.model_options import ModelOptions, add_model_options
from cograph.cli.options import EventsArgument, GroupOption, LabelsOption, StaticOption, TargetOption
from cograph.cli.paths import check_output_directory, check_output_files
from cograph.cli.reading import TableReader, add_read_options
from cograph.cli.training_data import load_training_data

if TYPE_CHECKING:
    from cograph.cross_validation import CrossValidationResult


@add_read_options
@add_model_options
def run_cv(
    events: EventsArgument,
    *,
    labels: LabelsOption = None,
    target: TargetOption = None,
    static: StaticOption = None,
    group: GroupOption = None,
    folds: Annotated[int, Option(min=2, metavar="N", help="Number of folds.")] = 5,
    report_path: Annotated[
        Path | None, Option("--report", metavar="FILE.html", help="Also write an HTML report with plots.")
    ] = None,
    scores_path: Annotated[
        Path | None,
        Option("--out", metavar="FILE", help="Also write the comparison with each baseline as CSV."),
    ] = None,
    predictions_path: Annotated[
        Path | None, Option("--predictions", metavar="FILE", help="Write the out-of-fold predictions as CSV.")
    ] = None,
    checkpoint: Annotated[
        Path | None,
        Option(metavar="DIRECTORY", help="Keep the folds here, and resume those of the same run."),
    ] = None,
    jobs: Annotated[
        int | None,
        Option(min=1, metavar="N", help="Folds to run at once. [default: as the cores and the memory allow]"),
    ] = None,
    quiet: Annotated[bool, Option("--quiet", "-q", help="Print no progress.")] = False,
    model_options: ModelOptions,
    reader: TableReader,
) -> None:
    """Cross-validate a model, and say whether it beats simple baselines."""
    model_options.check_combination(has_labels=bool(labels or target))
    input_paths = [events, labels, static, model_options.start_from]
    check_output_files([report_path, scores_path, predictions_path], input_paths)
    if checkpoint:
        check_output_directory(checkpoint, input_paths)
    model, data = load_training_data(
        reader, model_options, events, labels=labels, target=target, static=static, group=group, quiet=quiet
    )

    result = cograph.cross_validate(model, data, folds=folds, n_jobs=jobs, checkpoint=checkpoint)
    if scores_path:
        write_table(result.baselines, scores_path)
    if predictions_path:
        write_table(result.predictions, predictions_path)
    _print_result(result)
    if report_path:
        cograph.report.write_cv_report(result, report_path, f"Cross-validation on {events.name}")
        print_status(f"Wrote {report_path}.")


def _print_result(result: "CrossValidationResult") -> None:
    """Print each target's main score and the notes, and the verdict last, where it stays visible."""
    from cograph.metrics.comparison import format_compared_score, tabulate_comparison

    print_result(result.split_description)
    for verdict in result.verdicts:
        print_result(f"\n{format_cell(verdict.target)}" if verdict.target else "")
        table = tabulate_comparison(result.evaluation, result.baselines, verdict)
        header = ["", verdict.score, "95% from", "to", "difference", "95% from", "to"]
        print_table(table.itertuples(index=False), header, format_compared_score)
    print_result("\nEach difference is cograph's score minus the baseline's.")
    for note in result.evaluation.notes:
        print_result(note)
    for verdict in result.verdicts:
        print_result(f"\n{format_cell(verdict)}")

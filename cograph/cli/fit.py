"""The `cograph fit` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

from typer import Context, Exit, Option

from cograph.cli.console import print_result, print_status
from cograph.cli.errors import EXIT_INTERRUPTED
from cograph.cli.model_options import ModelOptions, add_model_options
from cograph.cli.options import (
    EventsArgument,
    GroupOption,
    LabelsOption,
    StaticOption,
    TargetOption,
)
from cograph.cli.paths import check_output_files, lock_output_file
from cograph.cli.reading import TableReader, add_read_options
from cograph.cli.scores import print_operating_points, print_scores, print_thresholds
from cograph.cli.training_data import load_training_data
from cograph.errors import InputError
from cograph.utils import launcher

if TYPE_CHECKING:
    from cograph.data import Observations
    from cograph.estimators import CoFormerEstimator


@add_read_options
@add_model_options
def run_fit(
    context: Context,
    events: EventsArgument,
    *,
    model_path: Annotated[Path, Option("--out", metavar="MODEL", help="Model file to write.")],
    labels: LabelsOption = None,
    target: TargetOption = None,
    static: StaticOption = None,
    group: GroupOption = None,
    resume: Annotated[
        bool, Option("--resume", help="Continue an interrupted fit from the checkpoint MODEL.resume.")
    ] = False,
    quiet: Annotated[bool, Option("--quiet", "-q", help="Print only warnings and errors.")] = False,
    model_options: ModelOptions,
    reader: TableReader,
) -> None:
    """Train a classifier, a regressor, a survival model, a forecaster or an imputer."""
    model_options.check_combination(has_labels=bool(labels or target))

    # Every process of a distributed fit runs this command, and only rank 0 prints and writes.
    is_rank_zero = launcher.is_rank_zero(model_options.num_nodes)
    quiet = quiet or not is_rank_zero
    checkpoint_path = Path(f"{model_path}.resume")
    unfinished_path = Path(f"{model_path}.unfinished")
    if is_rank_zero:
        check_output_files(
            [model_path, checkpoint_path, unfinished_path], [events, labels, static, model_options.start_from]
        )
        context.with_resource(lock_output_file(model_path))
    _check_checkpoint(checkpoint_path, resume, quiet)

    model, data = load_training_data(
        reader,
        model_options,
        events,
        labels=labels,
        target=target,
        static=static,
        group=group,
        quiet=quiet,
        checkpoint=checkpoint_path,
    )
    try:
        model.fit(data)
    except KeyboardInterrupt:
        if not (is_rank_zero and model.__sklearn_is_fitted__()):
            raise
        _save_interrupted_model(model, model_path, unfinished_path, checkpoint_path)

    if is_rank_zero:
        model.save(model_path)
        checkpoint_path.unlink(missing_ok=True)
        if resume:
            unfinished_path.unlink(missing_ok=True)
    if not quiet:
        print_status(f"Wrote {model_path}.")
        _print_validation_scores(model, data)


def _check_checkpoint(path: Path, resume: bool, quiet: bool) -> None:
    """Raise `InputError` if a checkpoint exists without `resume`, and report whether the fit resumes."""
    if path.exists() and not resume:
        raise InputError(
            f"{path} is the checkpoint of an interrupted fit. Add --resume to continue it, or remove that "
            "file to start again."
        )
    if resume and not quiet:
        print_status(
            f"Resuming from {path}." if path.exists() else f"There is no {path}: starting from scratch."
        )


def _save_interrupted_model(
    model: "CoFormerEstimator", model_path: Path, unfinished_path: Path, checkpoint_path: Path
) -> NoReturn:
    """Save a partly trained model and exit. An existing model file may be better, so it is not replaced."""
    has_existing_model = model_path.exists()
    path = unfinished_path if has_existing_model else model_path
    model.save(path)
    message = f"Interrupted. Wrote the best weights so far to {path}."
    if has_existing_model:
        message += f" The existing {model_path} is unchanged."
    if checkpoint_path.exists():
        message += " Add --resume to the same command to continue."
    print_status(message)
    raise Exit(EXIT_INTERRUPTED) from None


def _print_validation_scores(model: "CoFormerEstimator", data: "Observations") -> None:
    from cograph.estimators.supervised import SupervisedEstimator

    rows = model.validation_rows_
    if not (isinstance(model, SupervisedEstimator) and len(rows)):
        return
    noun = "observations" if data.query_times is None else "labels"
    print_result(f"Scores on {len(rows):,} validation {noun} (slightly optimistic, as the fit used them):")
    model.set_params(check_units=False, empty="keep")
    evaluation = model.get_predictor().evaluate_validation(data, rows, model.validation_predictions_)
    print_scores(evaluation)
    print_thresholds(model)
    print_operating_points(evaluation)

"""The data and the estimator of `cograph fit` and `cograph cv`, in the order that finds a mistake soonest.

Validating the estimator's parameters imports torch, which takes seconds. Small tables are therefore read and
checked first, and large ones afterwards.
"""

from collections.abc import Iterable
from itertools import accumulate
from pathlib import Path
from typing import TYPE_CHECKING

from cograph.cli.model_options import ModelOptions
from cograph.cli.reading import TableReader, print_read_summary
from cograph.cli.support import parse_support_options
from cograph.cli.task_inference import TaskName
from cograph.errors import InputError, format_names

if TYPE_CHECKING:
    from cograph.data import Observations
    from cograph.data.store import ObservationStore
    from cograph.estimators import CoFormerEstimator

MAX_SMALL_INPUT_BYTES = 256 * 2**20  # reading this much takes about as long as importing torch


def load_training_data(
    reader: TableReader,
    model_options: ModelOptions,
    events: Path,
    *,
    labels: Path | None,
    target: list[str] | None,
    static: Path | None,
    group: str | None,
    quiet: bool,
    checkpoint: Path | None = None,
) -> tuple["CoFormerEstimator", "Observations"]:
    """Return the unfitted estimator and its training data. Unless `quiet`, print a summary of the data."""
    from cograph.io.pipeline import to_observations
    from cograph.io.reader import read_store

    create_model = None
    if _is_large_input(path for path in (events, labels, static) if path):
        create_model = model_options.prepare_factory(quiet, checkpoint)
    options = reader.merge_options(labels=labels, target=target, static=static, group=group)
    store = read_store(events=events, **options)
    _check_columns(store, model_options, group)
    create_model = create_model or model_options.prepare_factory(quiet, checkpoint)
    data = to_observations(store)
    if not quiet:
        print_read_summary(data)
    return create_model(data), data


def _is_large_input(paths: Iterable[Path]) -> bool:
    files = (file for path in paths for file in (path, *path.rglob("*")) if file.is_file())
    return any(total > MAX_SMALL_INPUT_BYTES for total in accumulate(file.stat().st_size for file in files))


def _check_columns(store: "ObservationStore", options: ModelOptions, group: str | None) -> None:
    """Raise `InputError` for a target, a group or a variate that the options name and the tables lack."""
    from cograph.io import match_names

    if store.y is None and options.horizon is None and options.task != TaskName.imputation:
        target = store.columns.get("target")
        problem = "There is nothing to predict." if target is None else f"No table has the target {target!r}."
        raise InputError(
            f"{problem} Pass --labels FILE and --target COLUMN, --horizon H to forecast, or "
            "--task imputation."
        )
    if group and store.groups is None:
        raise InputError(f"--group: no table has a column {group!r} with one value for each observation.")

    support = parse_support_options(options.bounds, options.angle)
    names_by_option = {
        "--forecast": options.forecast,
        "--known": options.known,
        "--bounds": support["bounds"],
        "--angle": support["angles"],
    }
    variate_names = [str(name).casefold() for name in store.variates]
    for option, names in names_by_option.items():
        unknown_names = [name for name in names or [] if match_names([name.casefold()], variate_names)[0] < 0]
        if unknown_names:
            raise InputError(
                f"{option} contains {format_names(unknown_names)}, which the training data lacks. Its "
                f"variates are {format_names(store.variates)}."
            )

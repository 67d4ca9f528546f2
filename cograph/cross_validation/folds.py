"""Fitting and predicting the folds, in this process or in several."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import joblib
import numpy as np
from sklearn.base import clone

from cograph.cross_validation.checkpoint import FoldStore
from cograph.cross_validation.protocol import ValidationProtocol
from cograph.errors import InputError, OutOfMemoryError, warn
from cograph.estimators import CoFormerEstimator, load
from cograph.training.planning import WORKER_BASE_BYTES
from cograph.utils.devices import count_usable_cores, resolve_device
from cograph.utils.memory import get_available_bytes

# A rough bound on a fold's memory besides its imports: its steps and baselines, and copies of the points.
FOLD_BASE_BYTES = 1_500_000_000
POINT_COPY_COUNT = 4


class FoldResult(NamedTuple):
    """A fold's fitted model, the result of `predict_fold`, and its warnings."""

    model: CoFormerEstimator
    predictions: Any
    warnings: list[Any]


def run_folds(
    model: CoFormerEstimator, protocol: ValidationProtocol, store: FoldStore | None, n_jobs: int | None
) -> list[FoldResult]:
    """Return the result of each fold, and issue each distinct warning once."""
    fold_count = len(protocol.folds)
    process_count = _count_processes(model, protocol, n_jobs)
    if store is not None and model.verbose:
        stored_count = sum(store.get_model_path(index).exists() for index in range(fold_count))
        _print_progress(f"{store.directory} has {stored_count} of the {fold_count} models of this run.")
    if model.verbose:
        _print_progress(f"Fitting {fold_count} folds, {process_count} at a time.")

    template = clone(model).set_params(verbose=model.verbose and process_count == 1)
    calls = (joblib.delayed(_run_fold)(template, protocol, store, index) for index in range(fold_count))
    thread_count = max(count_usable_cores() // process_count, 1)
    results = []
    with joblib.parallel_config("loky", inner_max_num_threads=thread_count, max_nbytes=None):
        for result in joblib.Parallel(process_count, return_as="generator", batch_size=1)(calls):
            results.append(result)
            if model.verbose:
                _print_progress(f"Finished {len(results)} of {fold_count} folds.")
    distinct_warnings = {str(warning): warning for result in results for warning in result.warnings}
    for warning in distinct_warnings.values():
        warn(warning)
    for result in results:
        result.model.set_params(verbose=model.verbose)
    return results


def _count_processes(model: CoFormerEstimator, protocol: ValidationProtocol, n_jobs: int | None) -> int:
    """Return the number of folds that run at once. By default it is limited by the cores and the memory."""
    fold_count = len(protocol.folds)
    if n_jobs is not None:
        return min(joblib.effective_n_jobs(n_jobs), fold_count)
    device = resolve_device(model.device)
    # Callbacks and loggers expect the user's own process.
    if device.type != "cpu" or model.devices > 1 or model.trainer_options:
        return 1
    storage = protocol.arguments.data.storage
    point_bytes = sum(column.nbytes for column in storage if isinstance(column, np.ndarray))
    fold_bytes = WORKER_BASE_BYTES + FOLD_BASE_BYTES + POINT_COPY_COUNT * point_bytes
    return int(max(min(count_usable_cores(), fold_count, get_available_bytes(device) // fold_bytes), 1))


def _run_fold(
    template: CoFormerEstimator, protocol: ValidationProtocol, store: FoldStore | None, fold_index: int
) -> FoldResult:
    model = clone(template)
    with _name_fold_in_errors(fold_index), _record_warnings() as records:
        _fit_or_load(model, protocol, store, fold_index)
        # The test rows come from the same tables as the training rows, so they have the same units.
        model.set_params(check_units=False)
        predictions = protocol.predict_fold(model, fold_index)
    model.set_params(check_units=template.check_units)
    return FoldResult(model, predictions, [record.message for record in records])


def _fit_or_load(
    model: CoFormerEstimator, protocol: ValidationProtocol, store: FoldStore | None, fold_index: int
) -> None:
    """Make `model` the fold's fitted model."""
    if store is None:
        protocol.fit_fold(model, fold_index)
        return
    model_path = store.get_model_path(fold_index)
    if model_path.exists():
        stored = load(model_path)
        model.model_ = stored.model_
        model.history_ = stored.history_
        model.seed_ = stored.seed_
        return
    checkpoint_path = store.get_checkpoint_path(fold_index)
    protocol.fit_fold(model.set_params(checkpoint=checkpoint_path), fold_index)
    model.set_params(checkpoint=None).save(model_path)
    checkpoint_path.unlink(missing_ok=True)


@contextmanager
def _name_fold_in_errors(fold_index: int) -> Iterator[None]:
    try:
        yield
    except OutOfMemoryError:
        raise
    except InputError as error:
        raise InputError(f"In fold {fold_index}, which has only part of the data: {error}") from error


@contextmanager
def _record_warnings() -> Iterator[list[warnings.WarningMessage]]:
    """Collect the warnings for users, which a worker process would print once for each fold."""
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as records:
        yield records


def _print_progress(message: str) -> None:
    print(message, file=sys.stderr, flush=True)

"""The checks of each id's update against the training data."""

from typing import Any

import numpy as np
import pandas as pd

from cograph.data import Observations, QueryTimes, expand_queries
from cograph.diagnostics.drift import find_out_of_range_series
from cograph.diagnostics.issues import DataIssue
from cograph.diagnostics.new_data import find_data_issues
from cograph.diagnostics.truncation import find_truncated_histories
from cograph.errors import InputError, format_names
from cograph.inference.model import FittedModel
from cograph.inference.predictor import Predictor
from cograph.io import is_meds, match_names
from cograph.io.schema import Schema
from cograph.preprocessing import Preprocessor
from cograph.streaming.backend import Arrays, IdUpdate, RejectedUpdateError, Status
from cograph.streaming.readings import ReadingConverter
from cograph.streaming.retention import compute_tie_margin
from cograph.tasks import SupervisedTask


def check_update(predictor: Predictor[Any], update: IdUpdate) -> list[str]:
    """Return any warnings about one id's update, or raise `InputError` to reject it."""
    model = predictor.model
    preprocessor = model.preprocessor
    check_units = predictor.options.check_units
    _reject_missing_static(model, update)
    if check_units and model.task.kind != "imputer":  # an imputer exists to score extreme readings
        _reject_extreme_readings(preprocessor, update.readings)
    data = ReadingConverter(model).build_observations([update])
    if is_too_late(update, preprocessor.time_scaler.time_scale):
        raise RejectedUpdateError(_describe_late_row(update, data), Status.TOO_LATE)

    # The input of the newest prediction is checked as `predict` would, as far as the state holds it.
    issues: list[DataIssue] = []
    if isinstance(model.task, SupervisedTask) and len(update.times):
        policy = model.task.context
        last_query = QueryTimes(np.zeros(1, np.int64), update.times[-1:])
        data, _ = policy.select_contexts(expand_queries(data, last_query))
        if policy.origin is not None and update.state.watermark == -np.inf:
            issues += find_truncated_histories(data, policy.origin, preprocessor.time_scaler)
    issues += find_data_issues(preprocessor.transform(data), check_durations=False)
    if check_units:
        _reject_unit_mismatch([issue.message for issue in issues if issue.is_unit_mismatch])
    return [issue.message for issue in issues if not issue.is_unit_mismatch]


def is_too_late(update: IdUpdate, time_scale: float) -> bool:
    """Return whether a new row belongs to the part of the history that has been trimmed."""
    watermark = update.state.watermark
    if watermark == -np.inf or not len(update.times):
        return False
    return bool(update.times[0] <= watermark + compute_tie_margin(watermark, time_scale))


def check_left_out_variates(model: FittedModel[Any], names: np.ndarray) -> list[str]:
    """Reject variates that the training tables lacked, and return a warning of other `names` of no input.

    The tables had a variate that is no input if, for example, only validation rows had it.
    """
    if not len(names):
        return []
    training_names = Schema.from_dict(model.schema.get("schema")).variates
    unknown_names = names[match_names(names, list(training_names)) < 0]
    if len(unknown_names):
        raise RejectedUpdateError(
            f"The model was not trained on the variates {format_names(unknown_names)}. Its variates are "
            f"{format_names(model.preprocessor.variate_names)}. Correct the names, or exclude them with "
            "--ignore, or ignore= in open_stream.",
            Status.UNKNOWN_VARIATE,
        )
    return [f"Left out variates not seen in training: {format_names(names)}."]


def _reject_extreme_readings(preprocessor: Preprocessor, readings: Arrays) -> None:
    """Raise `RejectedUpdateError` if the new values of a variate are extreme enough for another unit.

    An update often has one reading of a variate, which the majority of its history would outvote.
    """
    reference = preprocessor.reference_range
    variate = preprocessor.name_indices.searchsorted(readings["variate"])
    series_index, _ = pd.factorize(variate)
    series = find_out_of_range_series(
        reference, readings["value"], variate, np.zeros_like(variate), series_index
    )
    extreme_series = zip(series.column[series.is_extreme], series.median[series.is_extreme], strict=True)
    _reject_unit_mismatch(
        [
            f"The value {value:.4g} of {str(preprocessor.variates[column])!r} is far outside its range in "
            f"training, which is about {reference.low[column]:.4g} to {reference.high[column]:.4g}. It may "
            "be in another unit."
            for column, value in extreme_series
        ]
    )


def _reject_unit_mismatch(messages: list[str]) -> None:
    """Raise `RejectedUpdateError` with the first of `messages`, if there is any."""
    if messages:
        raise RejectedUpdateError(
            f"{messages[0]} Correct the readings, and send them again. If they are right, pass "
            "--no-check-units, or call model.set_params(check_units=False) before open_stream.",
            Status.UNIT_MISMATCH,
        )


def _reject_missing_static(model: FittedModel[Any], update: IdUpdate) -> None:
    encoder = model.preprocessor.static_encoder
    # In MEDS, a subject that lacks a static code has no row for it.
    optional_names = encoder.missing_indicator_columns if is_meds(model.schema) else []
    missing_names = [
        name
        for name in encoder.columns
        if name not in update.attributes.static and name not in optional_names
    ]
    if missing_names:
        raise InputError(
            f"The model was trained with the static features {format_names(missing_names)}, which the id "
            f"{update.key!r} lacks. Pass its row of static with its first readings."
        )


def _describe_late_row(update: IdUpdate, data: Observations) -> str:
    late_time = update.times[0]
    variates = update.readings["variate"][update.readings["time"] == late_time]
    subject = f"The reading of {str(data.variates[variates[0]])!r}" if len(variates) else "The row"
    time, limit = pd.Series(data.decode_times(np.array([late_time, update.state.watermark])))
    return (
        f"{subject} at time {time} is too late for the id {update.key!r}, whose history up to {limit} has "
        "been trimmed. Remove the readings up to that time, or delete the id and send its whole history."
    )

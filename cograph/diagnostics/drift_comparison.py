"""The statistical test of new data against a `DriftReference`."""

import numpy as np
import pandas as pd
from scipy.special import stdtr

from cograph.data import Observations
from cograph.diagnostics.drift_profile import (
    LEVEL,
    ROOT_RATE,
    SPREAD,
    DriftProfile,
    DriftReference,
    ObservationSample,
)
from cograph.errors import InputError
from cograph.io import match_names
from cograph.preprocessing import Preprocessor

FALSE_ALARM_PROBABILITY = 0.01  # for the whole table, by Bonferroni's correction
MIN_TRAINING_GROUPS = 5
MIN_NEW_OBSERVATIONS = 5  # the mean of fewer is too far from normal
# A significant difference is reported only from these sizes, since in large data any one is significant.
MIN_SHIFT = 0.25
MIN_RATIO = 1.25
MIN_VARIANCE = 1e-12  # for a statistic that is constant in both data sets
SECONDS_PER_HOUR = 3_600

NO_DRIFT = "ok"
VALUE_DRIFT = "values"
RATE_DRIFT = "rate"
VALUE_AND_RATE_DRIFT = "values and rate"
UNTESTED = "too little data"
UNKNOWN_VARIATE = "unknown variate"


def compute_drift_table(
    reference: DriftReference, preprocessor: Preprocessor, data: Observations
) -> pd.DataFrame:
    """Return the table that `CoFormerEstimator.compute_drift` describes."""
    if not data.sizes.any():
        raise InputError("The data has no readings to compare with the training data.")
    preprocessor.time_scaler.check_time_kind(data.time_kind)
    sample = ObservationSample.draw(preprocessor, data, data.groups)
    duration = float(np.median(sample.duration))
    training = reference.select_profile(duration)
    new = sample.compute_profile(training.block_duration)
    if training.block_duration:
        # Simultaneous recordings may share a cause, so only consecutive blocks count as independent.
        training_count = training.count
        group_count = training.count
        new_count = new.count.clip(max=max(1.0, duration / training.block_duration))
        is_tested = (training.count > 0) & (new.count > 0)
    else:
        # The effective sample sizes. New data that does not name its groups is taken to have the training's.
        correlation = training.correlation if reference.group_size > 1 else new.correlation
        new_group_size = np.minimum(sample.group_size or reference.group_size, new.count.clip(min=1))
        training_count = training.count / (1 + (reference.group_size - 1) * correlation)
        new_count = new.count / (1 + (new_group_size - 1) * correlation)
        group_count = training.count / reference.group_size
        is_tested = (group_count >= MIN_TRAINING_GROUPS) & (new.count >= MIN_NEW_OBSERVATIONS)
    is_tested[[LEVEL, SPREAD]] &= ~preprocessor.is_state
    p_values = _compute_p_values(
        training, new, training_count.clip(min=1), new_count.clip(min=1), group_count.clip(min=2) - 1
    )
    is_significant = is_tested & (p_values * is_tested.sum() < FALSE_ALARM_PROBABILITY)

    table = _build_effect_table(preprocessor, training, new)
    has_value_drift = is_significant[LEVEL] & (table["shift"].abs() >= MIN_SHIFT)
    has_value_drift |= is_significant[SPREAD] & _is_large_ratio(table["spread_ratio"])
    has_rate_drift = is_significant[ROOT_RATE] & _is_large_ratio(table["rate_ratio"])
    table["drifted"] = has_value_drift | has_rate_drift
    table["status"] = np.select(
        [has_value_drift & has_rate_drift, has_value_drift, has_rate_drift, is_tested.any(axis=0)],
        [VALUE_AND_RATE_DRIFT, VALUE_DRIFT, RATE_DRIFT, NO_DRIFT],
        UNTESTED,
    )
    unknown_names = _find_unknown_names(preprocessor, data)
    if not unknown_names:
        return table
    unknown_rows = pd.DataFrame({"variate": unknown_names, "drifted": True, "status": UNKNOWN_VARIATE})
    return pd.concat([table, unknown_rows], ignore_index=True)


def _compute_p_values(
    training: DriftProfile,
    new: DriftProfile,
    training_count: np.ndarray,
    new_count: np.ndarray,
    training_degrees: np.ndarray,
) -> np.ndarray:
    """Return `[3, V]` two-sided p-values of Welch's test, with at least the training variance for `new`."""
    training_error = training.variance.clip(min=MIN_VARIANCE) / training_count
    new_error = np.maximum(new.variance, training.variance) / new_count
    error = training_error + new_error
    new_degrees = (new.count - 1).clip(min=1)
    # Only the part of the variance that exceeds the training variance is estimated from the new blocks.
    excess_error = (new.variance - training.variance).clip(min=0) / new_count
    degrees = error**2 / ((error - excess_error) ** 2 / training_degrees + excess_error**2 / new_degrees)
    return 2 * stdtr(degrees, -np.abs(new.mean - training.mean) / np.sqrt(error))


def _build_effect_table(
    preprocessor: Preprocessor, training: DriftProfile, new: DriftProfile
) -> pd.DataFrame:
    """Return each network variate's name, and the size of each difference. An undefined one is NaN."""
    had_values = (training.count[LEVEL] > 0) & ~preprocessor.is_state
    has_values = (new.count[LEVEL] > 0) & ~preprocessor.is_state
    is_comparable = had_values & has_values
    time_factor = 1 if preprocessor.time_scaler.time_kind == "number" else SECONDS_PER_HOUR
    training_rate = np.where(training.count[ROOT_RATE] > 0, time_factor * _compute_rate(training), np.nan)
    rate = time_factor * _compute_rate(new)
    training_spread = np.where(is_comparable & (training.mean[SPREAD] > 0), training.mean[SPREAD], np.nan)
    names = {"variate": preprocessor.variates}
    if preprocessor.is_state.any():
        names["state"] = preprocessor.states
    return pd.DataFrame(
        {
            **names,
            "training_median": np.where(had_values, training.median, np.nan),
            "median": np.where(has_values, new.median, np.nan),
            "shift": np.where(is_comparable, new.mean[LEVEL] - training.mean[LEVEL], np.nan),
            "spread_ratio": new.mean[SPREAD] / training_spread,
            "training_rate": training_rate,
            "rate": rate,
            "rate_ratio": rate / training_rate,
        }
    )


def _compute_rate(profile: DriftProfile) -> np.ndarray:
    """Return the `[V]` mean rate of a block, from the moments of its square root."""
    count = profile.count[ROOT_RATE].clip(min=1)
    return profile.mean[ROOT_RATE] ** 2 + profile.variance[ROOT_RATE] * (count - 1) / count


def _is_large_ratio(ratio: pd.Series) -> pd.Series:
    return (ratio >= MIN_RATIO) | (ratio <= 1 / MIN_RATIO)


def _find_unknown_names(preprocessor: Preprocessor, data: Observations) -> list[object]:
    """Return the variates of `data` that are neither inputs nor excluded ones."""
    known_names = [*preprocessor.variate_names, *preprocessor.excluded_variates]
    return [data.variates[index] for index in np.flatnonzero(match_names(data.variates, known_names) < 0)]

"""Checks of the time unit and the durations of new data."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cograph.data import Points
from cograph.diagnostics.issues import DataIssue, format_observations
from cograph.preprocessing.preprocessor import PreprocessedDataset
from cograph.preprocessing.time_scaler import (
    MAX_INDEX,
    MEDIAN_INDEX,
    MIN_INDEX,
    MIN_TIME_DELTAS,
    PERCENTILE_5_INDEX,
    PERCENTILE_95_INDEX,
    TimeScaler,
    compute_spacings,
    is_multiple,
    measure_durations,
)

MIN_TIME_MISMATCH_FRACTION = 0.1  # of the observations; fewer in another unit give only a warning
FINE_SPACING_FACTOR = 6  # times below the 5th percentile of the training spacing
COARSE_SPACING_FACTOR = 8  # times above its 95th percentile
EXTREME_DURATION_FACTOR = 4  # times shorter or longer than any training observation
MIN_DURATION_DRIFT_OBSERVATIONS = 10


class SamplingStatistics(NamedTuple):
    """How new observations are sampled in time. Each field has shape `[G]`."""

    duration: np.ndarray
    delta_count: np.ndarray  # the number of time deltas between distinct times
    is_unit_mismatch: np.ndarray  # whether the observation's numeric times alone suggest another unit


def measure_sampling(
    time_scaler: TimeScaler, points: Points, durations: np.ndarray | None = None
) -> SamplingStatistics:
    """Measure each observation in `points`, and compare its spacing with the training data's.

    If `points` is a sample, `durations` is the result of `measure_durations` for the whole observations.
    """
    duration, delta_count = measure_durations(points) if durations is None else durations
    if time_scaler.time_kind != "number" or not time_scaler.spacing_quantiles:
        return SamplingStatistics(duration, delta_count, np.zeros(len(duration), bool))
    spacing = duration / delta_count.clip(min=1)
    min_spacing = min(
        time_scaler.spacing_quantiles[PERCENTILE_5_INDEX] / FINE_SPACING_FACTOR,
        time_scaler.spacing_quantiles[MIN_INDEX],
    )
    is_unit_mismatch = _is_too_coarse(time_scaler, spacing, duration)
    is_unit_mismatch |= (delta_count >= MIN_TIME_DELTAS) & (spacing < min_spacing)
    if time_scaler.resolution:
        is_short = (delta_count > 0) & (duration < time_scaler.max_duration / 20)
        if is_short.any():
            is_unit_mismatch |= is_short & _is_in_days(time_scaler.resolution, points)
    return SamplingStatistics(duration, delta_count, is_unit_mismatch)


def has_time_unit_mismatch(time_scaler: TimeScaler, sampling: SamplingStatistics) -> bool:
    """Return whether the median observation suggests another unit, even if few do individually.

    This is never true of the training data.
    """
    duration, delta_count, _ = sampling
    if time_scaler.time_kind != "number" or not time_scaler.spacing_quantiles or not delta_count.any():
        return False
    dense_spacings = compute_spacings(duration, delta_count, MIN_TIME_DELTAS)
    min_spacing = time_scaler.spacing_quantiles[PERCENTILE_5_INDEX] / FINE_SPACING_FACTOR
    if len(dense_spacings) >= 5 and _compute_upper_median(dense_spacings) < min_spacing:
        return True
    median_spacing = _compute_upper_median(compute_spacings(duration, delta_count, 1))
    median_duration = _compute_upper_median(duration[delta_count > 0])
    return bool(_is_too_coarse(time_scaler, median_spacing, median_duration))


def find_time_issues(
    dataset: PreprocessedDataset, sampling: SamplingStatistics, check_durations: bool
) -> Iterator[DataIssue]:
    """Yield an issue for times in another unit or else, with `check_durations`, for unusual durations."""
    time_scaler = dataset.preprocessor.time_scaler
    has_duration = sampling.delta_count > 0
    is_suspect = has_duration if has_time_unit_mismatch(time_scaler, sampling) else sampling.is_unit_mismatch
    if is_suspect.any():
        spacing = np.median(sampling.duration[is_suspect] / sampling.delta_count[is_suspect])
        yield DataIssue(
            f"The times of {format_observations(dataset.data, np.flatnonzero(is_suspect))} are about "
            f"{spacing:.3g} apart, and those in training about "
            f"{time_scaler.spacing_quantiles[MEDIAN_INDEX]:.3g}. They may be in another unit, such as "
            "minutes instead of hours.",
            is_unit_mismatch=bool(is_suspect.sum() >= MIN_TIME_MISMATCH_FRACTION * has_duration.sum()),
        )
    elif check_durations and time_scaler.duration_quantiles:
        yield from _find_duration_issues(dataset, sampling)


def _find_duration_issues(dataset: PreprocessedDataset, sampling: SamplingStatistics) -> Iterator[DataIssue]:
    time_scaler = dataset.preprocessor.time_scaler
    non_empty_indices = np.flatnonzero(dataset.data.sizes)
    duration = sampling.duration[non_empty_indices]
    is_short, is_long = _find_duration_outliers(time_scaler.duration_quantiles, duration)
    for comparative, is_outlier in (("shorter", is_short), ("longer", is_long)):
        if is_outlier.any():
            yield DataIssue(
                f"The records of {format_observations(dataset.data, non_empty_indices[is_outlier])} are far "
                f"{comparative} than those in training: about "
                f"{time_scaler.format_duration(np.median(duration[is_outlier]))}, against "
                f"{time_scaler.format_duration(time_scaler.duration_quantiles[MEDIAN_INDEX])}. Predictions "
                "may be less accurate."
            )


def _find_duration_outliers(
    training_quantiles: list[float], duration: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return masks of the durations that are far shorter, and far longer, than in training."""
    minimum, percentile_5, median, percentile_95, maximum = training_quantiles
    is_extremely_short = duration < minimum / EXTREME_DURATION_FACTOR
    is_extremely_short &= minimum > median / EXTREME_DURATION_FACTOR
    is_extremely_long = duration > maximum * EXTREME_DURATION_FACTOR
    # If training durations vary widely, no single duration is extreme, but the majority can still drift.
    is_short = duration < percentile_5 / 2
    is_long = duration > percentile_95 * 3
    min_drift_count = max(MIN_DURATION_DRIFT_OBSERVATIONS, len(duration) / 2)
    return (
        is_short if is_short.sum() >= min_drift_count else is_extremely_short,
        is_long if is_long.sum() >= min_drift_count else is_extremely_long,
    )


def _is_too_coarse(
    time_scaler: TimeScaler, spacing: np.ndarray | float, duration: np.ndarray | float
) -> np.ndarray:
    """Return whether both spacing and duration are too large. Sparse observations have only the former."""
    is_extreme_spacing = spacing > 4 * time_scaler.spacing_quantiles[MAX_INDEX]
    max_duration = time_scaler.max_duration * np.where(is_extreme_spacing, 1, EXTREME_DURATION_FACTOR)
    max_spacing = COARSE_SPACING_FACTOR * time_scaler.spacing_quantiles[PERCENTILE_95_INDEX]
    return (spacing > max_spacing) & (duration > max_duration)


def _is_in_days(resolution: float, points: Points) -> np.ndarray:
    """Return whether each observation's time deltas are multiples of `resolution / 24` but not of a quarter.

    A few sparse points in days have the spacing of a short observation in hours, but not its resolution.
    """
    observation_index = points.observation
    time_deltas = np.diff(points.time) * (np.diff(observation_index) == 0)

    def has_resolution(candidate: float) -> np.ndarray:
        is_off_grid = ~is_multiple(time_deltas, candidate)
        return np.bincount(observation_index[1:], is_off_grid, len(points.sizes)) == 0

    return has_resolution(resolution / 24) & ~has_resolution(resolution / 4)


def _compute_upper_median(values: np.ndarray) -> float:
    """Return the upper median. `np.median` would take longer than the rest of the check."""
    return float(np.sort(values)[len(values) // 2])

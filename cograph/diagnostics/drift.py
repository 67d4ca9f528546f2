"""Detection of values that have drifted from the training range, or that are in another unit.

A series is the values of one variate in one observation, or one cell of a static column. It is classified by
the majority of its values, so a few outliers have no effect. `benchmarks.false_alarms` measures the error
rates that result from the constants.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cograph.preprocessing.reference_range import MIN_MISMATCH_FRACTION, MIN_UNIT_RATIO, ReferenceRange

MIN_EXTREME_FRACTION = 0.8  # of its values, for a series to be extreme
MIN_MISMATCH_POINTS = 3  # in the extreme series of a column, for a unit mismatch
MIN_DRIFT_SERIES = 10  # out of range in a column, for drift
MIN_NEAR_ZERO_POINTS = 30  # a shorter series near zero may be a signal that is crossing zero
MIN_LONG_SERIES_POINTS = 200


class OutOfRangeSeries(NamedTuple):
    """`K` series with most of their values outside the reference range. Each field has shape `[K]`."""

    column: np.ndarray
    observation_index: np.ndarray
    point_count: np.ndarray
    median: np.ndarray
    median_magnitude: np.ndarray  # the median absolute value
    is_extreme: np.ndarray  # whether the series alone suggests another unit


class DriftResult(NamedTuple):
    """A column whose values differ from training."""

    column: int
    is_unit_mismatch: bool  # False for values that are only unusual
    observation_indices: np.ndarray
    median: float  # of the affected series


def find_out_of_range_series(
    reference: ReferenceRange,
    value: np.ndarray,
    column: np.ndarray,
    observation_index: np.ndarray,
    series_index: np.ndarray,
) -> OutOfRangeSeries:
    """Find the out-of-range series among `[N]` values. `series_index` numbers their series from 0."""
    magnitude = np.abs(value)
    point_counts = np.bincount(series_index)
    is_near_zero = magnitude < reference.min_magnitude[column]
    is_outlier = is_outside(value, column, reference.outlier_limits) | is_near_zero
    is_outlier &= value != 0  # zero is the same in any unit, and often encodes a missing value
    is_out_of_range = 2 * np.bincount(series_index, is_outlier) > point_counts
    if not is_out_of_range.any():
        return OutOfRangeSeries(
            column[:0], observation_index[:0], point_counts[:0], value[:0], magnitude[:0], is_out_of_range[:0]
        )

    rows = np.flatnonzero(is_out_of_range[series_index])
    value = value[rows]
    magnitude = magnitude[rows]
    column = column[rows]
    series_index = series_index[rows]
    is_extreme = is_outside(value, column, reference.extreme_limits)
    # A change of scale keeps the sign, unlike a sentinel value such as -1.
    is_extreme &= np.where(value < 0, reference.low[column] <= 0, reference.high[column] >= 0)
    is_extreme |= is_near_zero[rows] & (point_counts[series_index] >= MIN_NEAR_ZERO_POINTS)
    extreme_counts = np.bincount(series_index, is_extreme, len(is_out_of_range))[is_out_of_range]

    point_counts = point_counts[is_out_of_range]
    median_ranks = point_counts.cumsum() - (point_counts + 1) // 2  # once sorted by series and value
    median_rows = np.lexsort((value, series_index))[median_ranks]
    median_magnitude_rows = np.lexsort((magnitude, series_index))[median_ranks]
    return OutOfRangeSeries(
        column=column[median_rows],
        observation_index=observation_index[rows][median_rows],
        point_count=point_counts,
        median=value[median_rows],
        median_magnitude=magnitude[median_magnitude_rows],
        is_extreme=extreme_counts >= MIN_EXTREME_FRACTION * point_counts,
    )


def detect_drift(
    reference: ReferenceRange,
    out_of_range: OutOfRangeSeries,
    series_counts: np.ndarray,
    min_narrow_points: int = MIN_MISMATCH_POINTS,
) -> Iterator[DriftResult]:
    """Yield a result for each column that warrants a warning or an error.

    Args:
        reference: The limits of the `V` columns.
        out_of_range: The series outside those limits.
        series_counts: The total number of series in each column, `[V]`.
        min_narrow_points: The number of points in extreme series that suffices in a column whose training
            values hardly vary, such as body temperature.
    """
    if not len(out_of_range.column):
        return
    num_columns = len(series_counts)
    extreme_counts = np.bincount(out_of_range.column, out_of_range.is_extreme, num_columns)
    min_drift_counts = np.maximum(MIN_DRIFT_SERIES, reference.significant_fraction * series_counts)
    has_drifted = np.bincount(out_of_range.column, minlength=num_columns) >= min_drift_counts
    # One long series, such as a log, is as much evidence as many short ones.
    is_long_outlier = out_of_range.point_count >= MIN_LONG_SERIES_POINTS
    is_long_outlier &= is_outside(out_of_range.median, out_of_range.column, reference.training_limits)
    long_outlier_counts = np.bincount(out_of_range.column, is_long_outlier, num_columns)
    has_only_long_outliers = (long_outlier_counts == series_counts) & (series_counts > 0)

    for column in np.flatnonzero(has_drifted | has_only_long_outliers | (extreme_counts > 0)).tolist():
        in_column = out_of_range.column == column
        series = OutOfRangeSeries(*(field[in_column] for field in out_of_range))
        is_narrow = 0 < reference.high[column] < MIN_UNIT_RATIO * reference.low[column]
        min_points = min_narrow_points if is_narrow else MIN_MISMATCH_POINTS
        has_min_points = series.point_count[series.is_extreme].sum() >= min_points
        if extreme_counts[column] >= MIN_MISMATCH_FRACTION * series_counts[column] and has_min_points:
            is_unit_mismatch = True
            is_reported = series.is_extreme
        elif has_drifted[column] or has_only_long_outliers[column]:
            is_unit_mismatch = has_drifted[column] and _is_rescaled(reference, column, series)
            is_reported = np.ones_like(series.is_extreme)
        elif has_min_points or extreme_counts[column] == series_counts[column]:
            is_unit_mismatch = False
            is_reported = series.is_extreme
        else:
            continue
        median = float(np.median(series.median[is_reported]))
        yield DriftResult(column, is_unit_mismatch, series.observation_index[is_reported], median)


def _is_rescaled(reference: ReferenceRange, column: int, series: OutOfRangeSeries) -> bool:
    """Return whether the spread changed along with the magnitude, as it does in another unit but no shift."""
    magnitude = np.median(series.median_magnitude)
    training_magnitude = reference.median_magnitude[column]
    if not training_magnitude or 1 / MIN_UNIT_RATIO < magnitude / training_magnitude < MIN_UNIT_RATIO:
        return False
    spans_zero = reference.low[column] < 0 < reference.high[column]
    if spans_zero and abs(np.median(series.median)) < magnitude / 2:
        return True  # for values on both sides of zero, the magnitude is the spread
    upper_quartile, lower_quartile = np.quantile(series.median, [0.75, 0.25])
    relative_spread = (upper_quartile - lower_quartile) / magnitude
    return bool(relative_spread > reference.interquartile_range[column] / training_magnitude / 3)


def is_outside(value: np.ndarray, column: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """Return a mask of the values outside the `[2, V]` limits of their column."""
    lower_limit, upper_limit = limits
    return (value < lower_limit[column]) | (value > upper_limit[column])

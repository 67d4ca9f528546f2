"""The range of values that the training data makes plausible, against which new data is checked.

`benchmarks.false_alarms` measures the error rates that result from the constants.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import betaincinv

from cograph.preprocessing.scaler import Scaler

TAIL_FRACTION = 0.005  # of the training values lie outside the reference range, at each end
MIN_DISTINCT_VALUES = 4  # fewer training values, as of a flag or an event, define no range
SMALL_SAMPLE_SIZE = 16  # with about this many training values, the extreme limits are twice as wide
MIN_UNIT_RATIO = 1.8  # between two units; pounds to kilograms and Fahrenheit to Celsius exceed it
# A value is extreme at this many widths of the reference range beyond it: linear widths away from zero, and
# logarithmic widths towards zero.
EXTREME_LINEAR_WIDTHS = 3
EXTREME_LOG_WIDTHS = 5
NEAR_ZERO_FACTOR = 30  # times smaller than 90% of the training values, for a column that reaches zero
WIDE_RANGE_RATIO = 50  # of the ends of the reference range, from which a column spans orders of magnitude
MIN_MISMATCH_FRACTION = 0.25  # of a column's series; fewer in another unit give only a warning
FALSE_ALARM_PROBABILITY = 1e-6  # that data from the training distribution has too many out-of-range series


@dataclass
class ReferenceRange:
    """Limits for each of `V` columns or variates, derived from the quantiles in a scaler.

    A series is the values of one variate in one observation, or one cell of a static column.
    """

    low: np.ndarray  # [V] the quantile at `TAIL_FRACTION`
    high: np.ndarray  # [V] the quantile at `1 - TAIL_FRACTION`
    outlier_limits: np.ndarray  # [2, V] values beyond these count towards an out-of-range series
    extreme_limits: np.ndarray  # [2, V] values beyond these count towards a series in another unit
    training_limits: np.ndarray  # [2, V] the minimum and the maximum
    min_magnitude: np.ndarray  # [V] smaller absolute values count as extreme
    median_magnitude: np.ndarray  # [V] the median absolute value
    interquartile_range: np.ndarray  # [V]
    significant_fraction: np.ndarray  # [V] the fraction of out-of-range series that chance does not explain

    @classmethod
    def from_scaler(cls, scaler: Scaler, series_counts: np.ndarray | None = None) -> Self:
        """Derive the limits from `scaler` and, if known, the number of training series in each column."""
        knots = scaler.knots
        levels = np.array([TAIL_FRACTION, 0.25, 0.75, 1 - TAIL_FRACTION])
        low, lower_quartile, upper_quartile, high = scaler.get_quantiles(levels).T
        magnitudes = np.abs(scaler.get_quantiles(np.linspace(0.02, 0.98, 25)))
        small_magnitude, median_magnitude, large_magnitude = np.quantile(
            magnitudes, [0.1, 0.5, 0.9], axis=1, method="nearest"
        )
        distinct_counts = (np.diff(knots) > 0).sum(axis=1) + 1
        has_range = (distinct_counts >= MIN_DISTINCT_VALUES) & (high > low)
        if series_counts is None:
            series_counts = distinct_counts

        reaches_zero = has_range & (low <= 0) & (high >= 0)
        min_magnitude = np.where(reaches_zero, small_magnitude / NEAR_ZERO_FACTOR, 0)
        min_magnitude[large_magnitude / WIDE_RANGE_RATIO > small_magnitude] /= WIDE_RANGE_RATIO

        widening = 1 + (SMALL_SAMPLE_SIZE / np.maximum(series_counts, distinct_counts)) ** 2
        lower_limits = np.where(has_range, -_compute_upper_limits(-knots, -high, -low, widening), -np.inf)
        upper_limits = np.where(has_range, _compute_upper_limits(knots, low, high, widening), np.inf)
        outlier_limits, extreme_limits = np.stack([lower_limits, upper_limits], axis=1)

        # The fraction of a population within the range of a sample of size n follows Beta(n - 1, 2).
        min_coverage = betaincinv(np.maximum(series_counts - 1, 1), 2, FALSE_ALARM_PROBABILITY)
        return cls(
            low=low,
            high=high,
            outlier_limits=outlier_limits,
            extreme_limits=extreme_limits,
            training_limits=knots[:, [0, -1]].T,
            min_magnitude=min_magnitude,
            median_magnitude=median_magnitude,
            interquartile_range=upper_quartile - lower_quartile,
            significant_fraction=np.maximum(1 - min_coverage, MIN_MISMATCH_FRACTION),
        )


def _compute_upper_limits(
    knots: np.ndarray, low: np.ndarray, high: np.ndarray, widening: np.ndarray
) -> np.ndarray:
    """Return `[2, V]`: the upper outlier limit, and the upper extreme limit, above all training values.

    Limits towards zero are ratios, because a change of scale never crosses zero.
    """
    with np.errstate(all="ignore"):
        is_negative = high < 0
        range_ratio = np.where(is_negative, low / high, high / low)

        linear_limit = high + widening * EXTREME_LINEAR_WIDTHS * (high - low)
        outward_limit = np.maximum(MIN_UNIT_RATIO * knots.max(axis=1), linear_limit)
        outward_limit = np.where(
            low > 0, np.maximum(outward_limit, high * np.sqrt(range_ratio)), outward_limit
        )

        max_negative_knot = np.where(knots < 0, knots, -np.inf).max(axis=1)
        log_limit = high / range_ratio ** (widening * EXTREME_LOG_WIDTHS)
        inward_limit = np.maximum(max_negative_knot / MIN_UNIT_RATIO, log_limit)

        # In a wide range, the smallest magnitudes are a detection limit, which differs between instruments.
        is_wide = range_ratio > WIDE_RANGE_RATIO
        outlier_limit = np.where(is_negative & is_wide, high / WIDE_RANGE_RATIO, high)
        return np.array([outlier_limit, np.where(is_negative, inward_limit, outward_limit)])

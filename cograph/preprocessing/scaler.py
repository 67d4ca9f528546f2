"""Scaling of values to a range that a network can learn from, for any units and outliers."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from scipy.special import ndtr, ndtri

from cograph.ops.cpu.compiler import kernel

Scaling = Literal["standard", "rank", "robust"]
NUM_KNOTS = 64
KNOT_QUANTILES = np.r_[0, ndtr(np.linspace(-3.2, 3.2, NUM_KNOTS - 2)), 1]
# The knots at about the 14th percentile, the median and the 86th percentile.
ROBUST_KNOT_INDICES = [NUM_KNOTS // 2 - 11, NUM_KNOTS // 2, NUM_KNOTS // 2 + 10]
MAX_LINEAR_SCORE = 10.0  # in standard deviations; larger scores are compressed logarithmically
MAX_LINEAR_ROBUST_SCORE = 1000.0  # the same limit for robust scores
OUTLIER_FACTOR = 100.0  # times the upper quartile of the distance from the median


@dataclass
class Scaler:
    """Maps the values of `V` columns or variates to z-scores, robust scores or rank-based normal scores."""

    center: np.ndarray  # [V]
    scale: np.ndarray  # [V]
    knots: np.ndarray  # [V, NUM_KNOTS] the training values at `KNOT_QUANTILES`
    scores: np.ndarray  # [V, NUM_KNOTS] the normal score of each knot
    monotonic_tails: bool = False  # whether extreme values are compressed monotonically; format 1 clips them

    def __post_init__(self) -> None:
        self.center = np.asarray(self.center, float)
        self.scale = np.asarray(self.scale, float)
        self.knots = np.asarray(self.knots, float).reshape(-1, NUM_KNOTS)
        self.scores = np.asarray(self.scores, float).reshape(-1, NUM_KNOTS)

    @classmethod
    def fit(cls, samples: Iterable[np.ndarray]) -> Self:
        """Fit to one non-empty sample of finite values for each column."""
        centers = []
        scales = []
        knot_rows = []
        score_rows = []
        for sample in map(np.sort, samples):
            mean, std = compute_trimmed_moments(sample)
            knots = sample[np.round(KNOT_QUANTILES * (len(sample) - 1)).astype(np.int64)]
            midranks = (sample.searchsorted(knots, "left") + sample.searchsorted(knots, "right")) / 2
            centers.append(mean)
            scales.append(std)
            knot_rows.append(knots)
            score_rows.append(ndtri(midranks / len(sample)))
        return cls(
            center=np.array(centers),
            scale=np.array(scales),
            knots=np.array(knot_rows),
            scores=np.array(score_rows),
            monotonic_tails=True,
        )

    def transform(self, scaling: Scaling, value: np.ndarray, column: np.ndarray) -> np.ndarray:
        """Scale `[N]` values of the `[N]` columns. Extreme values are compressed logarithmically."""
        if scaling == "rank":
            return self._compute_rank_scores(value, column)
        if scaling == "robust":
            return self._compute_robust_scores(value, column)
        score = self.standardize(value, column)
        clipped = score.clip(-MAX_LINEAR_SCORE, MAX_LINEAR_SCORE)
        tail = _compress_tail(score - clipped)
        return clipped + (tail if self.monotonic_tails else tail.clip(-MAX_LINEAR_SCORE, MAX_LINEAR_SCORE))

    def standardize(self, value: np.ndarray, column: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Return the z-scores of `value`, without compression."""
        return (value - self.center[column]) / self.scale[column]

    def inverse_standardize(self, score: np.ndarray, column: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Convert z-scores back to the data's units."""
        return score * self.scale[column] + self.center[column]

    def get_quantiles(self, levels: np.ndarray) -> np.ndarray:
        """Return the quantiles of the training values at the nearest knots, `[V, len(levels)]`."""
        nearest_knots = np.abs(KNOT_QUANTILES - levels[:, None]).argmin(axis=1)
        return self.knots[:, nearest_knots]

    def get_robust_moments(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the `[V]` medians and positive spreads of the robust scores."""
        low, median, high = self.knots[:, ROBUST_KNOT_INDICES].T
        return median, np.where(high > low, high / 2 - low / 2, self.scale)

    def _compute_rank_scores(self, value: np.ndarray, column: np.ndarray) -> np.ndarray:
        score = np.empty(len(value))
        _interpolate_scores(value, column.astype(np.int32, copy=False), self.knots, self.scores, score)
        minimum = self.knots[:, 0]
        maximum = self.knots[:, -1]
        tail_rows = np.flatnonzero((value < minimum[column]) | (value > maximum[column]))
        if len(tail_rows):
            tail_value = value[tail_rows]
            tail_column = column[tail_rows]
            excess = tail_value - tail_value.clip(minimum[tail_column], maximum[tail_column])
            score[tail_rows] += self.monotonic_tails * _compress_tail(excess / self.scale[tail_column])
        return score

    def _compute_robust_scores(self, value: np.ndarray, column: np.ndarray) -> np.ndarray:
        median, spread = self.get_robust_moments()
        score = (value - median[column]) / spread[column]
        limit = MAX_LINEAR_ROBUST_SCORE
        tail_rows = np.flatnonzero(np.abs(score) > limit)
        clipped = score[tail_rows].clip(-limit, limit)
        score[tail_rows] = clipped + limit * _compress_tail((score[tail_rows] - clipped) / limit)
        return score


def compute_trimmed_moments(sample: np.ndarray) -> tuple[float, float]:
    """Return the mean and a positive standard deviation of `sample` without its extreme outliers."""
    distance = np.abs(sample - np.median(sample))
    if not distance.any():
        constant = float(sample[0])
        return constant, abs(constant) or 1.0
    typical_distance = np.quantile(distance[distance > 0], 0.75, method="lower")
    inliers = sample[distance <= OUTLIER_FACTOR * typical_distance]
    # Dividing by a power of two is exact, and keeps the squares from overflowing.
    _, exponent = np.frexp(np.abs(inliers).max())
    magnitude = 2.0 ** (exponent - 1)
    mean = float((inliers / magnitude).mean() * magnitude)
    std = float((inliers / magnitude).std() * magnitude)
    return mean, std or float(typical_distance)


def _compress_tail(excess: np.ndarray) -> np.ndarray:
    """Compress linearly near zero, then by a logarithm, then by a double one, so that 1e300 maps below 20."""
    compressed = np.arcsinh(np.nan_to_num(excess))
    clipped = compressed.clip(-MAX_LINEAR_SCORE, MAX_LINEAR_SCORE)
    return clipped + np.arcsinh(compressed - clipped)


@kernel
def _interpolate_scores(
    values: np.ndarray, columns: np.ndarray, knots: np.ndarray, scores: np.ndarray, out: np.ndarray
) -> None:
    """Compute `np.interp` with the knots of each value's column, which avoids a sort by column."""
    for row in range(len(values)):
        value = values[row]
        column = columns[row]
        left = 0
        step = NUM_KNOTS // 2
        while step:  # binary search for the last knot at or below `value`
            left += step * (knots[column, left + step] <= value)
            step //= 2
        out[row] = scores[column, left]
        if left < NUM_KNOTS - 1 and value > knots[column, left]:
            fraction = (value - knots[column, left]) / (knots[column, left + 1] - knots[column, left])
            out[row] += fraction * (scores[column, left + 1] - scores[column, left])

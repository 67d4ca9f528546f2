"""Quantiles at arbitrary levels from the network's `K` quantiles, calibrated on validation data.

The quantile function is piecewise linear in the normal score of the level. The network's quantiles at
`QUANTILE_LEVELS` are its knots, and it is extrapolated linearly beyond the outermost ones.
"""

from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri

from cograph.errors import InputError
from cograph.features.queries import ValueQueries
from cograph.features.series_index import SeriesIndex
from cograph.nn.value_readout import QUANTILE_LEVELS

KNOT_SCORES = ndtri(QUANTILE_LEVELS)
PRIOR_COUNT = 200  # a calibration from this many targets is shrunk halfway to its prior
MAX_NORMAL_SCORE = 8.0
POOLED_SAMPLE_SIZE_FACTOR = 4  # all variates together count as this many independent ones


class QuantileFunction(Protocol):
    """A fitted network's predictions, from which post-processing computes residuals."""

    def __call__(
        self,
        index: SeriesIndex,
        queries: ValueQueries,
        levels: np.ndarray,
        *,
        hidden_variates: np.ndarray | None = None,
    ) -> np.ndarray:
        """Return the `[Q, 1 + len(levels)]` point predictions and quantiles, in the data's units.

        `hidden_variates` is a `[V]` mask of variates that the encoder does not receive.
        """


def parse_quantile_levels(quantiles: ArrayLike | None) -> np.ndarray:
    """Convert the `quantiles` argument to a one-dimensional array, which is empty for None.

    Raises:
        InputError: If a level is not a number strictly between 0 and 1.
    """
    try:
        levels = np.atleast_1d(np.asarray(() if quantiles is None else quantiles, np.float64))
    except (TypeError, ValueError):
        levels = np.array([np.nan])
    if levels.ndim != 1 or not ((levels > 0) & (levels < 1)).all():
        raise InputError(f"quantiles must be numbers between 0 and 1, such as [0.1, 0.9], not {quantiles!r}.")
    return levels


def fit_quantile_calibration(
    knots: np.ndarray,
    target: np.ndarray,
    variate: np.ndarray,
    num_variates: int,
    weight: np.ndarray,
    max_sample_size: float = np.inf,
) -> np.ndarray:
    """Find the normal scores at which each variate's quantile function has the coverage `QUANTILE_LEVELS`.

    Each variate is shrunk to the pooled calibration of all variates, and that to the identity.

    Args:
        knots: `[Q, K]` the predicted quantiles.
        target: `[Q]` the true values.
        variate: `[Q]` the variate of each target.
        num_variates: The number of variates `V`.
        weight: `[Q]` the weight of each target.
        max_sample_size: The upper bound of one variate's effective sample size.

    Returns:
        The `[V, K]` calibrated scores.
    """
    scores = compute_normal_scores(target, knots).clip(-MAX_NORMAL_SCORE, MAX_NORMAL_SCORE)
    pooled = _shrink_to_prior(scores, weight, KNOT_SCORES, POOLED_SAMPLE_SIZE_FACTOR * max_sample_size)
    boundaries = np.bincount(variate, minlength=num_variates).cumsum()[:-1]
    groups = np.split(variate.argsort(kind="stable"), boundaries)
    return np.array(
        [_shrink_to_prior(scores[rows], weight[rows], pooled, max_sample_size) for rows in groups]
    )


def compute_normal_scores(value: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """Compute the normal score of each `[Q]` value under the distribution with its `[Q, K]` quantiles."""
    rows = np.arange(len(value))
    segment = (knots[:, 1:-1] <= value[:, None]).sum(1)
    lower = knots[rows, segment]
    upper = knots[rows, segment + 1]
    fraction = (value - lower) / (upper - lower).clip(min=1e-12)
    return KNOT_SCORES[segment] + fraction * np.diff(KNOT_SCORES)[segment]


def interpolate_quantiles(levels: np.ndarray, knots: np.ndarray, calibration: np.ndarray) -> np.ndarray:
    """Return the `[Q, len(levels)]` quantiles for `[Q, K]` knots and `[Q, K]` calibrated scores."""
    calibrated_scores = _evaluate_quantile_function(ndtri(levels)[None], calibration)
    quantiles = _evaluate_quantile_function(calibrated_scores, knots)
    # Rounding errors must not make quantiles cross.
    order = levels.argsort()
    quantiles[:, order] = np.maximum.accumulate(quantiles[:, order], axis=1)
    return quantiles


def _shrink_to_prior(
    scores: np.ndarray, weight: np.ndarray, prior: np.ndarray, max_sample_size: float
) -> np.ndarray:
    """Return the weighted quantiles of `scores` at `QUANTILE_LEVELS`, shrunk to `prior`."""
    if not len(scores):
        return prior
    empirical = np.quantile(scores, QUANTILE_LEVELS, weights=weight, method="inverted_cdf")
    return prior + (empirical - prior) / (1 + PRIOR_COUNT / min(len(scores), max_sample_size))


def _evaluate_quantile_function(scores: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """Invert `compute_normal_scores` for `[Q, L]` or `[1, L]` scores. The result is `[Q, L]`."""
    segment = KNOT_SCORES[1:-1].searchsorted(scores, "right")
    lower = np.take_along_axis(knots, segment, axis=1)
    upper = np.take_along_axis(knots, segment + 1, axis=1)
    return lower + (scores - KNOT_SCORES[segment]) / np.diff(KNOT_SCORES)[segment] * (upper - lower)

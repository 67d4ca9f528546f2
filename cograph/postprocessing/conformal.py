"""A regressor's quantiles, by normalised conformal prediction on validation residuals.

A gamma regression predicts the size of the residual from summaries of the input. The quantiles of the
residuals divided by that size give the quantiles of a new target. Each of these residuals is divided by a
size that was fitted without it, so the coverage does not depend on how good the gamma regression is.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import torch
from scipy.optimize import minimize
from scipy.special import ndtr, ndtri, stdtrit

from cograph.postprocessing.row_summaries import RowSummaries

MIN_ROWS = 2
MIN_ROWS_FOR_SCALE = 20
MAX_VARIATES = 48  # the most frequent ones have features of their own
MAX_KNOTS = 201
FOLD_COUNT = 5
# Pairs of gains on the few features of a whole row and on the many of its variates. A gain of 0 leaves out.
GAINS = [(0.1, 0.0), (0.3, 0.0), (1.0, 0.0), (0.3, 0.03), (0.3, 0.1), (1.0, 0.3)]
# Powers of the predicted size. One below 1 is better where the tails vary less than the mean size does.
SCALE_EXPONENTS = (1.0, 0.75, 0.5)
SELECTION_LEVELS = np.array([0.025, 0.1, 0.9, 0.975])  # at which the exponents are compared
ROW_FEATURE_COUNT = 6
MIN_RESIDUAL = 1e-6  # in standard deviations of the target
ROUGHNESS_OFFSET = 0.05  # in scaled units; it bounds the logarithm for a constant series


@dataclass
class ConformalQuantiles:
    """The distribution of one target's residual, in standard deviations of the target.

    Attributes:
        variates: The variates that have features of their own.
        lower: `[F]` the smallest value of each feature in validation. Features are clipped to their range.
        upper: `[F]` the largest.
        coefficients: `[F]` the effect of each feature on the logarithm of the residual's size.
        intercept: That logarithm where all features are 0.
        levels: `[K]` increasing quantile levels.
        scores: `[K]` the quantiles of the residual divided by its size.
        score_std: The root mean square of that ratio.
        sample_size: The number of validation residuals.
    """

    variates: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    coefficients: np.ndarray
    intercept: float
    levels: np.ndarray
    scores: np.ndarray
    score_std: float
    sample_size: int

    @classmethod
    def fit(
        cls,
        summaries: RowSummaries,
        output: np.ndarray,
        residual: np.ndarray,
        weight: np.ndarray,
        groups: np.ndarray,
    ) -> Self:
        """Fit to `[Q]` validation outputs, their residuals, weights and groups of dependent rows."""
        frequencies = (summaries.count > 0).sum(0).numpy()
        variates = np.sort((-frequencies).argsort(kind="stable")[:MAX_VARIATES])
        features = _build_features(summaries, output, variates)
        weight = weight / weight.mean()
        size = abs(residual).clip(min=MIN_RESIDUAL)
        coefficients, intercept, log_scale = _select_scale_model(features, size, weight, groups)
        exponent = min(SCALE_EXPONENTS, key=lambda value: _compute_pinball_loss(residual, value * log_scale))

        scores = residual / np.exp(exponent * log_scale)
        order = scores.argsort()
        # With equal weights, the i-th smallest of n scores has the level i / (n + 1).
        levels = (weight[order].cumsum() + (1 - weight[order]) / 2) / (len(scores) + 1)
        knot_levels = levels
        if len(levels) > MAX_KNOTS:
            knot_levels = ndtr(np.linspace(ndtri(levels[0]), ndtri(levels[-1]), MAX_KNOTS))
        return cls(
            variates=variates,
            lower=features.min(0),
            upper=features.max(0),
            coefficients=exponent * coefficients,
            intercept=exponent * intercept,
            levels=knot_levels,
            scores=np.interp(knot_levels, levels, scores[order]),
            score_std=float(np.sqrt(np.average(scores**2, weights=weight))),
            sample_size=len(scores),
        )

    def predict(self, summaries: RowSummaries, output: np.ndarray, levels: np.ndarray) -> np.ndarray:
        """Return the `[Q, len(levels)]` quantiles of the standardised target, given the `[Q]` outputs."""
        features = _build_features(summaries, output, self.variates).clip(self.lower, self.upper)
        scale = np.exp(features @ self.coefficients + self.intercept)
        # Beyond the most extreme validation residuals, the tails are those of Student's t distribution.
        covered_levels = levels.clip(self.levels[0], self.levels[-1])
        tails = stdtrit(self.sample_size, levels) - stdtrit(self.sample_size, covered_levels)
        scores = np.interp(levels, self.levels, self.scores) + self.score_std * tails
        return output[:, None] + scale[:, None] * scores


def _build_features(summaries: RowSummaries, output: np.ndarray, variates: np.ndarray) -> np.ndarray:
    """Return `ROW_FEATURE_COUNT` features of each row, then those of `variates` and the static ones."""
    level, count, roughness, age, static = (column.cpu().double() for column in summaries)
    is_present = (count > 0).double()
    log_roughness = (roughness + ROUGHNESS_OFFSET).log() * (count > 1)
    log_age = age.log1p()
    compressed_output = torch.from_numpy(output).asinh()
    row_features = [
        compressed_output,
        compressed_output.abs(),
        count.sum(1).log1p(),
        is_present.mean(1),
        log_roughness.sum(1) / (count > 1).sum(1).clamp(min=1),
        log_age.sum(1) / is_present.sum(1).clamp(min=1),
    ]
    variate_features = [level.asinh(), level.asinh().abs(), is_present, count.log1p(), log_roughness, log_age]
    selected_features = [feature[:, variates] for feature in variate_features]
    return torch.cat([torch.stack(row_features, dim=1), *selected_features, static.asinh()], dim=1).numpy()


def _compute_pinball_loss(residual: np.ndarray, log_scale: np.ndarray) -> float:
    """Return the loss of the quantiles that `log_scale` gives, with each level's divided by its tail mass."""
    scale = np.exp(log_scale)
    errors = residual[:, None] - scale[:, None] * np.quantile(residual / scale, SELECTION_LEVELS)
    losses = errors * (SELECTION_LEVELS - (errors < 0))
    return float((losses / np.minimum(SELECTION_LEVELS, 1 - SELECTION_LEVELS)).mean())


def _select_scale_model(
    features: np.ndarray, size: np.ndarray, weight: np.ndarray, groups: np.ndarray
) -> tuple[np.ndarray, float, np.ndarray]:
    """Select the penalty by cross-validation. Return the model, and its `[Q]` out-of-fold log scales."""
    intercept = float(np.log(np.average(size, weights=weight)))
    log_scale = np.full(len(size), intercept)
    folds = pd.factorize(groups)[0] % FOLD_COUNT
    if len(size) < MIN_ROWS_FOR_SCALE or not folds.any():
        return np.zeros(features.shape[1]), intercept, log_scale

    def compute_loss(log_scale: np.ndarray) -> float:
        return float(weight @ (log_scale + size / np.exp(log_scale)))

    def predict_out_of_fold(gain: np.ndarray) -> np.ndarray:
        predicted = np.empty(len(size))
        for fold in np.unique(folds):
            is_training = folds != fold
            training = features[is_training]
            coefficients, intercept = _fit_gamma(training, size[is_training], weight[is_training], gain)
            held_out = features[~is_training].clip(training.min(0), training.max(0))
            predicted[~is_training] = held_out @ coefficients + intercept
        return predicted

    is_row_feature = np.arange(features.shape[1]) < ROW_FEATURE_COUNT
    best_gain = np.zeros(features.shape[1])
    for row_gain, variate_gain in GAINS:
        gain = np.where(is_row_feature, row_gain, variate_gain)
        candidate = predict_out_of_fold(gain)
        if compute_loss(candidate) < compute_loss(log_scale):
            best_gain = gain
            log_scale = candidate
    return *_fit_gamma(features, size, weight, best_gain), log_scale


def _fit_gamma(
    features: np.ndarray, size: np.ndarray, weight: np.ndarray, gain: np.ndarray
) -> tuple[np.ndarray, float]:
    """Return the coefficients and intercept of a gamma regression with a normal prior of deviation `gain`."""
    mean = features.mean(0)
    std = features.std(0)
    factor = np.divide(gain, std, out=np.zeros_like(std), where=std > 1e-6)
    is_used = factor > 0
    design = (features[:, is_used] - mean[is_used]) * factor[is_used]
    initial_intercept = np.log(np.average(size, weights=weight))

    def compute_loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        slopes = parameters[1:]
        log_scale = initial_intercept + parameters[0] + design @ slopes
        ratio = size * np.exp(-log_scale.clip(min=-100))
        derivative = weight * (1 - ratio)
        loss = weight @ (log_scale + ratio) + slopes @ slopes / 2
        return loss, np.r_[derivative.sum(), derivative @ design + slopes]

    initial = np.zeros(1 + design.shape[1])
    result = minimize(compute_loss_and_gradient, initial, jac=True, method="L-BFGS-B", tol=1e-6)
    coefficients = np.zeros(len(gain))
    coefficients[is_used] = result.x[1:] * factor[is_used]
    return coefficients, float(initial_intercept + result.x[0] - mean @ coefficients)

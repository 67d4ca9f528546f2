"""Linear interpolation between a query's nearest points, and the scale of its residuals by distance.

Distances are binned on a log2 scale, in the preprocessor's time unit. The last bin is
for queries whose variate has no points. Residual scales are in standard deviations of the variate.
"""

from typing import NamedTuple

import numpy as np
import torch

from cograph.features.lags import LagFeatureExtractor, LagFeatures
from cograph.features.queries import ValueQueries
from cograph.features.series_index import SeriesIndex
from cograph.features.support import VariateSupport
from cograph.nn.baselines import LagLayout, compute_baselines, compute_interpolation_weights
from cograph.nn.value_readout import NUM_DISTANCE_BINS

MIN_LOG2_DISTANCE = -3  # of bin 0
PRIOR_COUNT = 10  # a bin with this many residuals is shrunk halfway to the next bin
MAX_RESIDUAL = 6.0
MIN_RESIDUAL_SCALE = 1e-7


class Interpolation(NamedTuple):
    """Linear interpolation between the nearest point on each side of a query, or the only such point."""

    value: np.ndarray  # [Q], NaN if there are no points
    weights: np.ndarray  # [Q, sides]
    distance_bin: np.ndarray  # [Q], fractional


def interpolate_nearest(features: LagFeatures, layout: LagLayout) -> Interpolation:
    """Interpolate each query's nearest points at the query time."""
    value = features.value[:, layout.nearest_columns]
    lag = features.lag[:, layout.nearest_columns]
    weights = compute_interpolation_weights(torch.from_numpy(lag)).numpy()
    has_points = weights.any(axis=1)
    # Between two points, this is proportional to the variance of a Brownian bridge.
    distance = (weights * np.nan_to_num(abs(lag))).sum(1).clip(min=2.0**MIN_LOG2_DISTANCE)
    distance_bin = (np.log2(distance) - MIN_LOG2_DISTANCE).clip(max=NUM_DISTANCE_BINS - 2)
    return Interpolation(
        value=np.where(has_points, (weights * np.nan_to_num(value)).sum(1), np.nan),
        weights=weights,
        distance_bin=np.where(has_points, distance_bin, NUM_DISTANCE_BINS - 1),
    )


def fit_residual_scales(
    extractor: LagFeatureExtractor,
    index: SeriesIndex,
    queries: ValueQueries,
    target: np.ndarray,
    support: VariateSupport,
) -> np.ndarray:
    """Return the `[V, DISTANCES]` RMS residual of the interpolation, or of a seasonal lag that is better."""
    preprocessor = index.preprocessor
    layout = extractor.layout
    num_variates = len(preprocessor.variates)
    std = preprocessor.scaler.scale[queries.variate]
    features = extractor.extract_features(index, queries, support)
    interpolation = interpolate_nearest(features, layout)
    target = support.align_angles(target, interpolation.value, queries.variate)
    residual = np.nan_to_num((target - interpolation.value) / std, nan=1.0)
    scales = compute_binned_rms(queries.variate, interpolation.distance_bin, residual, num_variates)
    if layout.num_seasonal_lags:
        lag_residuals = np.nan_to_num((features.value - target[:, None]) / std[:, None])
        estimates = compute_baselines(
            torch.from_numpy(lag_residuals).float(), torch.from_numpy(features.lag).float(), layout
        )
        # The last two groups of estimates are the seasonal lags, without and with a level adjustment.
        seasonal_columns = slice(-2 * layout.num_seasonal_lags, -layout.num_seasonal_lags)
        for residual in estimates.values.where(estimates.mask, 1.0)[:, seasonal_columns].numpy().T:
            seasonal_scale = compute_variate_rms(queries.variate, residual, num_variates)
            scales[:, :-1] = scales[:, :-1].clip(max=seasonal_scale[:, None])
    scales[preprocessor.is_event] = MIN_RESIDUAL_SCALE
    return scales


def compute_binned_rms(
    variate: np.ndarray, distance_bin: np.ndarray, residual: np.ndarray, num_variates: int
) -> np.ndarray:
    """Compute the `[V, DISTANCES]` RMS of residuals, each bin shrunk to the next. The last bin is 1."""
    flat_index = variate * NUM_DISTANCE_BINS + distance_bin.round().astype(np.int64)
    squares = residual.clip(-MAX_RESIDUAL, MAX_RESIDUAL) ** 2
    sums = np.bincount(flat_index, squares, num_variates * NUM_DISTANCE_BINS).reshape(num_variates, -1)
    counts = np.bincount(flat_index, minlength=num_variates * NUM_DISTANCE_BINS).reshape(num_variates, -1)
    mean_squares = np.ones((num_variates, NUM_DISTANCE_BINS))
    for column in reversed(range(NUM_DISTANCE_BINS - 1)):
        prior_sum = PRIOR_COUNT * mean_squares[:, column + 1]
        mean_squares[:, column] = (sums[:, column] + prior_sum) / (counts[:, column] + PRIOR_COUNT)
    return np.sqrt(mean_squares).clip(min=MIN_RESIDUAL_SCALE)


def compute_variate_rms(variate: np.ndarray, residual: np.ndarray, num_variates: int) -> np.ndarray:
    """Compute the `[V]` RMS of residuals at all distances, shrunk to 1."""
    return compute_binned_rms(variate, np.zeros(len(residual)), residual, num_variates)[:, 0]


def interpolate_residual_scales(
    scales: np.ndarray, variate: np.ndarray, distance_bin: np.ndarray
) -> np.ndarray:
    """Interpolate the `[V, DISTANCES]` scales geometrically at `[Q]` fractional bins."""
    lower_bin = distance_bin.astype(np.int64).clip(max=NUM_DISTANCE_BINS - 2)
    lower_scale = scales[variate, lower_bin]
    upper_scale = scales[variate, lower_bin + 1]
    return lower_scale * (upper_scale / lower_scale) ** (distance_bin - lower_bin)

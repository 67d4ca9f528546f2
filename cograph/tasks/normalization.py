"""The normalised batch that a `ValueReadout` receives, and the conversion of its outputs to the data's units.

A prediction is `loc + scale * output`. `loc` is the linear interpolation of the query's nearest points, and
`scale` is the typical residual of that interpolation.
"""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np
import torch
from scipy.special import expit, logit
from torch import Tensor
from torch_geometric.data import Batch

from cograph.data import QUERY, QueryTimes
from cograph.data.batch import add_query_nodes
from cograph.features.calendar import CalendarFeatures
from cograph.features.lags import LagFeatureExtractor
from cograph.features.queries import ValueQueries
from cograph.features.residual_scales import Interpolation, interpolate_nearest, interpolate_residual_scales
from cograph.features.series_index import SeriesIndex
from cograph.features.variates import VariateSpec
from cograph.io.calendar import to_local_time
from cograph.postprocessing.quantiles import KNOT_SCORES, interpolate_quantiles
from cograph.sampling.windows import Windows

MAX_Z_SCORE = 20.0  # inputs are clipped at this many standard deviations
MIN_CLIP_RANGE = 100  # but a query's lag features never at fewer of its `scale`
MAX_LOG_RATE = 30
COLUMNS_PER_COVARIATE = 4


class Normalization(NamedTuple):
    """The `[Q]` float64 columns of `batch[QUERY].normalization`."""

    loc: np.ndarray
    scale: np.ndarray
    calibration_bin: np.ndarray
    is_observed: np.ndarray  # 1 if the variate has a point at the query time

    @classmethod
    def from_batch(cls, batch: Batch) -> Self:
        """Return the columns stored in `batch`."""
        return cls(*batch[QUERY].normalization.cpu().numpy().T)


def build_normalized_batch(
    index: SeriesIndex,
    windows: Windows,
    *,
    spec: VariateSpec,
    lag_extractor: LagFeatureExtractor,
    calendar: CalendarFeatures,
    residual_scales: np.ndarray,
    volatility: np.ndarray,
    assign_calibration_bins: Callable[[ValueQueries, Interpolation], np.ndarray],
) -> Batch:
    """Build a batch whose query nodes have the attributes that `ValueReadout` lists, and `normalization`.

    `residual_scales` has shape `[V, NUM_DISTANCE_BINS]`, and `volatility` has shape `[Q]`.
    """
    queries = windows.queries
    variate = queries.variate
    scaler = index.preprocessor.scaler
    time_unit = index.preprocessor.time_scaler.time_scale
    layout = lag_extractor.layout
    features = lag_extractor.extract_features(index, queries, spec.support)
    interpolation = interpolate_nearest(features, layout)

    is_continuous = spec.is_continuous[variate]
    loc = np.where(np.isnan(interpolation.value), scaler.center[variate], interpolation.value) * is_continuous
    relative_scale = interpolate_residual_scales(residual_scales, variate, interpolation.distance_bin)
    relative_scale = np.where(is_continuous, relative_scale, 1.0)
    scale = np.where(is_continuous, relative_scale * scaler.scale[variate], 1.0)

    # In place, the query variate's features become normalised residuals, and the covariates' become z-scores.
    adjacent_width, seasonal_width, _ = layout.group_sizes
    lag_values, covariate_values = np.split(features.value, [adjacent_width + seasonal_width], axis=1)
    clip_range = np.maximum(MAX_Z_SCORE / relative_scale, MIN_CLIP_RANGE)[:, None]
    lag_values[:] = ((lag_values - loc[:, None]) / scale[:, None]).clip(-clip_range, clip_range)
    covariates = np.repeat(lag_extractor.future_covariates, COLUMNS_PER_COVARIATE).astype(np.int64)
    z_scores = scaler.standardize(covariate_values, covariates)
    covariate_values[:] = np.where(spec.is_continuous[covariates], z_scores, covariate_values)
    covariate_values.clip(-MAX_Z_SCORE, MAX_Z_SCORE, out=covariate_values)
    features.value[np.isnan(features.lag)] = 0

    # The network has never received a level outside the training range.
    clipped_loc = loc.clip(scaler.knots[variate, 0], scaler.knots[variate, -1])
    level = scaler.standardize(clipped_loc, variate) * is_continuous
    local_time = to_local_time(index.data, queries.observation_index, queries.time)
    float_attributes = {
        "lagged_values": features.value,
        "lag": features.lag,
        "level": level.clip(-MAX_Z_SCORE, MAX_Z_SCORE),
        "scale": relative_scale,
        "distance_bin": interpolation.distance_bin,
        "volatility_ratio": volatility,
        "features": calendar.transform(local_time),
    }

    first_times, _ = windows.points.get_time_bounds()
    first_time = first_times[windows.window_index]
    origin = queries.time if lag_extractor.bidirectional else queries.mask_start
    nearest_lag = features.lag[:, 0]
    normalization = Normalization(
        loc, scale, assign_calibration_bins(queries, interpolation), nearest_lag == 0
    )
    attributes = {name: column.astype(np.float32) for name, column in float_attributes.items()} | {
        "variate": variate.astype(np.int64),
        "origin": (origin - first_time) / time_unit,
        "anchor_time": (features.nearest_time - first_time[:, None]) / time_unit,
        "normalization": np.column_stack(normalization),
    }
    batch = index.inputs.build_batch(windows.observation_index, windows.points)
    query_times = QueryTimes(windows.window_index, (queries.time - first_time) / time_unit)
    tensors = {name: torch.from_numpy(column) for name, column in attributes.items()}
    return add_query_nodes(batch, query_times, **tensors)


def denormalize_outputs(
    outputs: Tensor,
    batch: Batch,
    levels: np.ndarray,
    *,
    spec: VariateSpec,
    loss_weights: np.ndarray,
    calibration: np.ndarray,
    rate_interval: float,
) -> Tensor:
    """Convert the network's outputs to `[Q, 1 + len(levels)]` point predictions and quantiles.

    The quantiles are meaningful only for continuous variates. `loss_weights` has shape `[V]`, and
    `calibration` has shape `[V, bins, K]`.
    """
    normalized = outputs.cpu().double().numpy()
    variate = batch[QUERY].variate.cpu().numpy()
    loc, scale, calibration_bin, is_observed = Normalization.from_batch(batch)
    # A variate that was never a training target is predicted as `loc`.
    normalized[loss_weights[variate] == 0] = [0, *KNOT_SCORES]
    point_output = normalized[:, 0]
    knots = normalized[:, 1:]
    quantiles = interpolate_quantiles(levels, knots, calibration[variate, calibration_bin.astype(np.int64)])
    residuals = np.column_stack([point_output, quantiles])
    predictions = loc[:, None] + scale[:, None] * residuals * (1 - is_observed[:, None])

    base_rate = spec.base_rates[variate]
    is_categorical = spec.is_categorical[variate]
    predictions[is_categorical, 0] = expit(point_output[is_categorical] + logit(base_rate[is_categorical]))
    is_event = spec.is_event[variate]
    relative_rate = np.exp(point_output[is_event].clip(max=MAX_LOG_RATE))
    predictions[is_event, 0] = relative_rate * base_rate[is_event] * rate_interval
    return torch.from_numpy(predictions)

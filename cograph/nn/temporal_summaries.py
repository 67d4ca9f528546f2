"""Summary statistics of the level and the dynamics of each series.

All are means or extremes of smooth functions of the points, so they need no sort and are differentiable.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from cograph.data import Series
from cograph.nn.chunk_pass import count_series_points, pool_series

VARIOGRAM_LAGS = (2, 4, 8, 16, 32, 64)  # in points
TIME_DELTA_SCALES = (0.06, 0.5)  # time constants that weight the changes between close points
RECENCY_SCALES = (4.0, 16.0)  # time constants that weight the recent levels
UNBINNED_CHANNELS = 11  # the first summaries, which are well scaled without quantile bins
SUMMARY_CHANNELS = UNBINNED_CHANNELS + 13 + len(VARIOGRAM_LAGS) + len(TIME_DELTA_SCALES) + len(RECENCY_SCALES)
MIN_EXPONENT = -30  # products of smaller weights would be denormal, and slow


class _PointFeatures(NamedTuple):
    """The columns of `ShapeFeatures`, each `[N]`."""

    level: Tensor
    z_score: Tensor
    slope: Tensor
    abs_slope: Tensor
    log_std: Tensor
    proximity: Tensor  # 1 / (1 + the time since the previous point)


def compute_temporal_summaries(temporal_features: Tensor, age: Tensor, series: Series) -> Tensor:
    """Return `[G, V, SUMMARY_CHANNELS]` summaries. Those of an empty series are meaningless.

    Args:
        temporal_features: The result of `ShapeFeatures`, `[N, 6]`, in `series.order`.
        age: The time from each point to the end of its observation, `[N]`, in `series.order`.
        series: The series of the graph.
    """
    features = _PointFeatures(*temporal_features.T.contiguous())
    level = features.level
    series_index = series.segments.segment_index
    ptr = series.segments.ptr
    position = series.segments.get_positions()

    # One value per series. The padding keeps the index of an empty series in bounds.
    first_level = F.pad(level, (0, 1)).index_select(0, ptr[:-1])
    oldest_age = F.pad(age, (0, 1)).index_select(0, ptr[:-1])
    newest_age = F.pad(age, (1, 0)).index_select(0, ptr[1:])
    count = count_series_points(ptr).to(level.dtype)

    # One value per point.
    time_to_last = age - newest_age.index_select(0, series_index)
    duration = (oldest_age - newest_age + 1e-3).index_select(0, series_index)
    relative_time = 1 - 2 * time_to_last / duration  # from -1 to 1
    change = _compute_lagged_difference(features.z_score, position, lag=1)
    time_delta = 1 / features.proximity.clamp(min=1e-6) - 1

    # Four groups of per-point terms, which are pooled in one pass.
    basic_terms = [level, -level, features.abs_slope, features.log_std]
    basic_terms.append((level - first_level.index_select(0, series_index)) ** 2)
    dynamics_terms = _compute_dynamics_terms(features, change, relative_time, position)
    change_weights = [_compute_decay(time_delta / scale) for scale in TIME_DELTA_SCALES]
    level_weights = [_compute_decay(time_to_last / scale) for scale in RECENCY_SCALES]
    abs_change = change.abs()
    weights = change_weights + level_weights
    weighted_terms = [weight * abs_change for weight in change_weights]
    weighted_terms += [weight * level for weight in level_weights]
    groups = [basic_terms, dynamics_terms, weights, weighted_terms]
    terms = torch.stack([term for group in groups for term in group]).T
    means, maxima, last_values = pool_series(terms, ptr).permute(1, 2, 0)

    basic_means, dynamics_means, weight_means, weighted_term_means = means.split(list(map(len, groups)))
    mean_level, _, mean_abs_slope, mean_log_std, mean_square = basic_means
    max_level, max_negated_level, max_abs_slope = maxima[:3]
    last_level = last_values[0]
    level_std = ((mean_square - (mean_level - first_level) ** 2).clamp(min=0) + 1e-4).sqrt()
    log_sampling_statistics = torch.stack([oldest_age, newest_age, count]).log1p() / 2
    basic_summaries = [
        *(mean_level, level_std, -max_negated_level, max_level),
        *(first_level, last_level, last_level - first_level),
        *(*log_sampling_statistics, count.sign()),
        *(mean_abs_slope, max_abs_slope, mean_log_std),
    ]
    weighted_means = weighted_term_means / (weight_means + 0.1 / count.clamp(min=1))
    summaries = torch.cat([torch.stack(basic_summaries), dynamics_means, weighted_means])
    return summaries.T.unflatten(0, (-1, series.num_variates))


def _compute_dynamics_terms(
    features: _PointFeatures, change: Tensor, relative_time: Tensor, position: Tensor
) -> list[Tensor]:
    """Return `[N]` terms whose means over a series describe its dynamics. `change` is that of the z-score."""
    z_score = features.z_score
    return [
        _compute_decay(3 * features.abs_slope),  # flatness
        features.abs_slope**2,  # volatility
        features.proximity,  # sampling density
        z_score.abs(),  # tail weight
        (2 * z_score).tanh(),  # skew near the mean
        z_score * z_score.abs(),  # skew in the tails
        change.abs(),  # roughness
        change * change.abs(),  # asymmetry of rises and falls
        z_score * relative_time,  # trend
        z_score * relative_time**2,  # curvature
        # The variogram, which shows periodicity.
        *(_compute_lagged_difference(z_score, position, lag).abs() for lag in VARIOGRAM_LAGS),
    ]


def _compute_lagged_difference(x: Tensor, position: Tensor, lag: int) -> Tensor:
    """Return `x[i] - x[i - lag]`, or 0 where the point's `position` in its series is less than `lag`."""
    return (x - x.roll(lag)) * (position >= lag)


def _compute_decay(x: Tensor) -> Tensor:
    return (-x).clamp(min=MIN_EXPONENT).exp()

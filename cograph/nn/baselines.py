"""Baseline predictions of a query's value from its lagged values, and network features of those values."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

MAX_LAGRANGE_WEIGHT = 2.0  # multiplies a block's distance from the linear interpolation
FEATURES_PER_COVARIATE = 5


class LagLayout(NamedTuple):
    """The layout of a query's lagged values, whose columns form three groups in this order.

    1. Blocks, `[num_sides, num_blocks]`: block means of the query's variate, nearest first.
    2. Seasonal lags, `[num_seasonal_lags, 1 + num_sides, 2]`: the two values around the lagged time of the
       query, and around that of its nearest point on each side.
    3. Future covariates, `[num_future_covariates, 2, 2]`: the two values around the query's time, and around
       its origin.
    """

    num_sides: int  # 1 for the past only, 2 for the past and then the future
    num_blocks: int  # the number of block means on each side
    num_seasonal_lags: int = 0  # the number of seasonal lags
    num_future_covariates: int = 0  # the number of future covariates

    @property
    def group_sizes(self) -> list[int]:
        """The number of columns in each of the three groups."""
        return [
            self.num_sides * self.num_blocks,
            self.num_seasonal_lags * (1 + self.num_sides) * 2,
            self.num_future_covariates * 4,
        ]

    @property
    def nearest_columns(self) -> slice:
        """The columns of the nearest value on each side."""
        return slice(0, self.num_sides * self.num_blocks, max(self.num_blocks, 1))

    @property
    def num_baselines(self) -> int:
        """The number of baseline predictions for each query."""
        return 1 + 2 * self.num_sides * self.num_blocks + 2 * self.num_seasonal_lags

    @property
    def num_features(self) -> int:
        """The number of network features for each query."""
        return (
            3 * self.num_sides * self.num_blocks
            + 4 * self.num_seasonal_lags
            + FEATURES_PER_COVARIATE * self.num_future_covariates
        )


class Baselines(NamedTuple):
    """The baseline predictions and the features of `Q` queries."""

    values: Tensor  # [Q, num_baselines]
    mask: Tensor  # [Q, num_baselines] whether the inputs of each baseline are present
    features: Tensor  # [Q, num_features]
    covariate_change: Tensor  # [Q, num_future_covariates] from the origin to the query


class _SeasonalLags(NamedTuple):
    """Each field is `[Q, num_seasonal_lags]`."""

    value: Tensor  # at the query's lagged time
    offset: Tensor  # the shift that aligns the lagged series with the query's nearest values
    deviation: Tensor  # of `value` from its mean over the seasonal lags
    distance: Tensor  # from the lagged time to the nearest point; infinite if there is none
    mask: Tensor  # whether there is such a point


class _FutureCovariates(NamedTuple):
    """Each field is `[Q, num_future_covariates]`, except `proximity`, which has two columns per covariate."""

    value: Tensor  # interpolated at the query's time
    origin_value: Tensor  # interpolated at the query's origin
    previous_value: Tensor  # of the last point before the query
    proximity: Tensor  # 1 / (1 + distance) to the point on each side, or 0 if it is missing


def compute_baselines(lagged_values: Tensor, lag: Tensor, layout: LagLayout) -> Baselines:
    """Compute the baselines and the features of each query.

    The baselines are, in order: the linear interpolation of the nearest values, each block's mean, the
    polynomial through each block and the nearest values, the value at each seasonal lag, and that value
    shifted to match the nearest values.

    Args:
        lagged_values: `[Q, num_columns]`, minus the linear interpolation at the query, so the first baseline
            is 0. A missing value must be 0.
        lag: Their time offsets, `[Q, num_columns]`, with NaN for a missing value.
        layout: The meaning of the columns.
    """
    block_values, seasonal_values, covariate_values = lagged_values.split(layout.group_sizes, 1)
    block_lag, seasonal_lag, covariate_lag = lag.split(layout.group_sizes, 1)
    nearest_lag = lag[:, layout.nearest_columns]
    has_block = ~block_lag.isnan()

    polynomial = _evaluate_polynomials(
        block_values, block_lag, lagged_values[:, layout.nearest_columns], nearest_lag
    )
    seasonal = _interpolate_seasonal_lags(seasonal_values, seasonal_lag, nearest_lag, layout)
    covariates = _interpolate_covariates(covariate_values, covariate_lag, layout)

    value_features = [
        *(block_values, polynomial),
        *(seasonal.value, seasonal.deviation, seasonal.offset),
        *(covariates.value, covariates.value - covariates.origin_value, covariates.previous_value),
    ]
    distances = torch.cat([block_lag.abs(), seasonal.distance], dim=1)
    features = [
        compute_signed_log(torch.cat(value_features, dim=1)),
        (distances.log1p() / 2).nan_to_num(nan=-1.0, posinf=-1.0),
        covariates.proximity,
    ]
    values = [F.pad(block_values, (1, 0)), polynomial, seasonal.value, seasonal.value + seasonal.offset]
    masks = [F.pad(has_block, (1, 0), value=True), has_block, seasonal.mask, seasonal.mask]
    return Baselines(
        torch.cat(values, dim=1),
        torch.cat(masks, dim=1),
        torch.cat(features, dim=1),
        covariate_change=covariates.value - covariates.origin_value,
    )


def compute_interpolation_weights(lag: Tensor) -> Tensor:
    """Return the weights of linear interpolation at lag 0, for `[..., 2]` or `[..., 1]` lags.

    A lag of NaN marks a missing value, which gets the weight 0.
    """
    is_present = (~lag.isnan()).to(lag.dtype)
    if lag.size(-1) == 1:
        return is_present
    # The sides are separate tensors, because sums along an axis of size 2 are slow.
    has_before, has_after = is_present.unbind(-1)
    distance_before, distance_after = lag.abs().nan_to_num(1.0).unbind(-1)
    is_tie = distance_before + distance_after == 0
    weight_before = has_before * (distance_after + is_tie)
    weight_after = has_after * (distance_before + is_tie)
    total = (weight_before + weight_after).clamp(min=1e-30)
    return torch.stack([weight_before / total, weight_after / total], dim=-1)


def interpolate_values(value: Tensor, lag: Tensor) -> Tensor:
    """Interpolate linearly at lag 0 between `[..., 2]` values, and return `[...]`."""
    before, after = (compute_interpolation_weights(lag) * value).unbind(-1)
    return before + after


def compute_signed_log(x: Tensor) -> Tensor:
    """Return `sign(x) * log(1 + |x|)`, which resembles asinh and is several times faster."""
    return x.abs().log1p().copysign(x)


def _evaluate_polynomials(
    block_values: Tensor, block_lag: Tensor, nearest_values: Tensor, nearest_lag: Tensor
) -> Tensor:
    """Evaluate at lag 0 the Lagrange polynomial through each block and the nearest values.

    It is a line with one side, and a parabola with two. The result has the shape of `block_values`.
    """
    value_delta = nearest_values[:, -1:] - nearest_values[:, :1]
    time_delta = nearest_lag[:, -1:] - nearest_lag[:, :1]
    slope = value_delta * (1 / time_delta).nan_to_num(nan=0.0, posinf=0.0, neginf=0.0)
    weight = torch.ones_like(block_lag)
    for side_lag in nearest_lag.split(1, dim=1):
        weight = weight * (side_lag / (side_lag - block_lag)).nan_to_num(nan=1.0, posinf=0.0, neginf=0.0)
    residual = block_values - slope * block_lag.nan_to_num()
    return residual * weight.clamp(-MAX_LAGRANGE_WEIGHT, MAX_LAGRANGE_WEIGHT) * ~block_lag.isnan()


def _interpolate_seasonal_lags(
    values: Tensor, lag: Tensor, nearest_lag: Tensor, layout: LagLayout
) -> _SeasonalLags:
    shape = (layout.num_seasonal_lags, 1 + layout.num_sides, 2)
    lag = lag.unflatten(1, shape)
    interpolated = interpolate_values(values.unflatten(1, shape), lag)
    at_query = interpolated[..., 0]
    at_nearest = interpolated[..., 1:]
    query_lag = lag[:, :, 0]
    distance = torch.minimum(*query_lag.abs().nan_to_num(torch.inf).unbind(2))
    mask = distance.isfinite()
    offset = -(at_nearest * compute_interpolation_weights(nearest_lag).unsqueeze(1)).sum(2)
    mean = at_query.sum(1, keepdim=True) / mask.sum(1, keepdim=True).clamp(min=1)
    return _SeasonalLags(at_query, offset, (at_query - mean) * mask, distance, mask)


def _interpolate_covariates(values: Tensor, lag: Tensor, layout: LagLayout) -> _FutureCovariates:
    shape = (layout.num_future_covariates, 2, 2)  # covariate, (query, origin), (before, after)
    values = values.unflatten(1, shape)
    lag = lag.unflatten(1, shape)
    at_query, at_origin = interpolate_values(values, lag).unbind(2)
    query_lag = lag[:, :, 0]
    proximity = (1 / (1 + query_lag.abs())).nan_to_num().flatten(1)
    return _FutureCovariates(
        value=at_query, origin_value=at_origin, previous_value=values[:, :, 0, 0], proximity=proximity
    )

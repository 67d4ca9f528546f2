"""Exponential smoothing on irregular times, as a weighted mean of many simple models of each history.

A model has a discounted mean as its level, a damped discounted regression slope as its trend, and seasonal
profiles. None has a parameter to optimise, so each is backtested from rolling origins within the history
itself, and weighted by its errors there. Tensors are `[G, W]`, as in `cograph.features.decomposition`.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from cograph.features.decomposition import EPSILON, Season, find_closed_phases, find_spikes, fit_profile

# Half-lives are in points. The first level is practically the last value.
LEVEL_HALF_LIVES = (0.1, 1, 2, 4, 8, 20, 64, math.inf)
SLOPE_HALF_LIVES = (3, 7, 20, math.inf)
DAMPING_FACTORS = (1.0, 0.7, 0.4)
MAX_HALVINGS = 300  # keeps the weights of old points from becoming denormal numbers, which are slow
MAX_LOG_VALUE = 7.0  # bounds exponential growth, relative to the history's largest value

# The backtest within a history.
ORIGIN_EXPONENT = 1.5  # origin `k` is `k ** ORIGIN_EXPONENT` points back, so recent errors weigh more
LEAD_COUNT = 4  # lead times from each origin, spaced geometrically from one point to one horizon
MIN_ORIGIN_POINTS = 4
MIN_ORIGIN_FRACTION = 0.15  # of the history, which precedes an origin
RECENT_HALF_LIFE = 16
MAX_UNAVOIDABLE_ERROR = 3.0  # in mean absolute changes between consecutive points

# A model's log-weight is its prior minus these multiples of the logarithms of its errors.
ERROR_EXPONENT = 2.0  # times the number of origins, divided by the square root of the horizon in points
RECENT_ERROR_EXPONENT = 4.0
SIMPLE_TREND_LOG_PRIOR = 2.0  # of no trend, and of the undamped slope of the whole history
MIN_DEMANDS_PER_HALF_LIFE = 6  # of an intermittent series


class Histories(NamedTuple):
    """`G` histories, each with `Q` times to forecast. Times are relative to the latest point."""

    time: Tensor  # [G, W] in units of the history's mean time delta
    value: Tensor  # [G, W]
    mask: Tensor  # [G, W]
    query_time: Tensor  # [G, Q]
    horizon: Tensor  # [G]
    seasons: list[Season]


class _Decomposition(NamedTuple):
    """The values without their seasonal terms. All are logarithms in a multiplicative decomposition."""

    adjusted: Tensor  # [G, W]
    point_season: Tensor  # [G, W]
    query_season: Tensor  # [G, Q]


class _Form(NamedTuple):
    """A seasonally adjusted series, and how its trend and a seasonal term give a value, in place."""

    decomposition: _Decomposition
    compose: Callable[[Tensor, Tensor], Tensor]


class _Backtest(NamedTuple):
    """The `L` targets after each of `O` origins."""

    origins: Tensor  # [O] columns of the histories
    column: Tensor  # [G, L, O] in the histories
    mask: Tensor  # [G, L, O]
    exponent: Tensor  # [G] of the errors in a model's weight

    def gather(self, values: Tensor) -> Tensor:
        """Return the `[G, L, O]` targets' entries of `[G, W]` `values`."""
        return values.gather(1, self.column.flatten(1)).view_as(self.column)


class _Moments:
    """Discounted means at each origin, for the half-lives of the levels and then those of the slopes."""

    def __init__(self, time: Tensor, mask: Tensor) -> None:
        self.time = time
        self.mask = mask
        self.discounts = _make_discounts(time.size(1))
        self.total_weight = self._sum(torch.ones_like(time)) + EPSILON
        self.mean_time = self._sum(time) / self.total_weight
        # A burst of points must not give a steep slope.
        self.time_variance = (self._sum(time**2) / self.total_weight - self.mean_time**2).clamp(min=1)

    def fit_lines(self, value: Tensor) -> tuple[Tensor, Tensor]:
        """Return the `[G, levels, O]` levels and the `[G, trends, O]` slopes, of which the first is 0."""
        mean = self._sum(value) / self.total_weight
        covariance = self._sum(value * self.time) / self.total_weight - mean * self.mean_time
        slope = (covariance / self.time_variance)[:, len(LEVEL_HALF_LIVES) :]
        slopes = [torch.zeros_like(slope[:, :1]), *(factor * slope for factor in DAMPING_FACTORS)]
        return mean[:, : len(LEVEL_HALF_LIVES)], torch.cat(slopes, dim=1)

    def extrapolate(self, level: Tensor, slope: Tensor, time: Tensor) -> Tensor:
        """Return `[G, levels, trends, L, O]` values at `[G, L, O]` times, from the first `O` origins."""
        origins = slice(time.size(2))
        lead_time = time[:, None] - self.mean_time[:, : len(LEVEL_HALF_LIVES), None, origins]
        return torch.addcmul(
            level[:, :, None, None, origins], slope[:, None, :, None, origins], lead_time[:, :, None]
        )

    def _sum(self, values: Tensor) -> Tensor:
        return torch.tensordot(values * self.mask, self.discounts, dims=1)


def forecast_histories(histories: Histories) -> tuple[Tensor, Tensor]:
    """Return the `[G, Q]` forecasts, and the mask of those that are 0 because their phase is closed.

    The gradient with respect to the values treats the weights of the models as constants.
    """
    unit = histories.value.detach().abs().amax(1, keepdim=True).clamp(min=EPSILON)
    value = histories.value / unit
    mask = histories.mask * ~find_spikes(value.detach(), histories.mask)
    is_closed = torch.zeros_like(histories.query_time, dtype=torch.bool)
    closed_phases = [find_closed_phases(value.detach(), mask, season) for season in histories.seasons]
    for season, is_phase_closed in zip(histories.seasons, closed_phases, strict=True):
        mask = mask * ~is_phase_closed.gather(1, season.phase)
        is_closed |= is_phase_closed.gather(1, season.query_phase)

    backtest = _plan_backtest(histories, mask)
    histories = histories._replace(value=value, mask=mask)
    moments = _Moments(histories.time, mask)
    forms = [_Form(_decompose(histories, value), Tensor.add_)]
    is_positive = ((value > 0) | (mask == 0)).all(1, keepdim=True)
    if is_positive.any():
        forms += _make_multiplicative_forms(histories)
    forecasts, errors = zip(*(_run_models(histories, form, moments, backtest) for form in forms), strict=True)
    target_weight = backtest.mask * _weigh_targets(errors[0], value.detach(), mask)
    log_prior = _compute_log_prior(value.detach(), mask)
    log_weights = [log_prior + _compute_log_likelihood(error, target_weight, backtest) for error in errors]
    log_weights[1:] = [log_weight.where(is_positive, -math.inf) for log_weight in log_weights[1:]]
    weight = torch.cat(log_weights, dim=1).softmax(1)
    mean = (weight[..., None] * torch.cat(forecasts, dim=1)).sum(1)
    return mean * unit * ~is_closed, is_closed


def _decompose(histories: Histories, value: Tensor) -> _Decomposition:
    """Subtract the profile of each season in turn."""
    point_season = torch.zeros_like(value)
    query_season = torch.zeros_like(histories.query_time)
    for season in histories.seasons:
        profile = fit_profile(value - point_season, histories.mask, season)
        point_season = point_season + profile.gather(1, season.phase)
        query_season = query_season + profile.gather(1, season.query_phase)
    return _Decomposition(value - point_season, point_season, query_season)


def _make_multiplicative_forms(histories: Histories) -> list[_Form]:
    """Return the forms with seasonal factors: an exponential trend and, if it is new, a linear one."""
    logarithms = _decompose(histories, histories.value.where(histories.value > 0, 1).log())
    # The mean of log-normal noise exceeds its median.
    correction = _estimate_noise_variance(logarithms.adjusted.detach(), histories.mask) / 2
    exponential = _Form(
        logarithms._replace(adjusted=logarithms.adjusted + correction),
        lambda trend, season: trend.add_(season).clamp_(max=MAX_LOG_VALUE).exp_(),
    )
    linear = _Form(_Decomposition(*(term.exp() for term in logarithms)), Tensor.mul_)
    return [exponential, linear] if histories.seasons else [exponential]


def _run_models(
    histories: Histories, form: _Form, moments: _Moments, backtest: _Backtest
) -> tuple[Tensor, Tensor]:
    """Return the `[G, models, Q]` forecasts and the `[G, models, L, O]` squared errors of `form`."""
    adjusted, point_season, query_season = form.decomposition
    level, slope = moments.fit_lines(adjusted)

    def predict(time: Tensor, season: Tensor) -> Tensor:
        return form.compose(moments.extrapolate(level, slope, time), season[:, None, None]).flatten(1, 2)

    with torch.no_grad():
        errors = predict(backtest.gather(histories.time), backtest.gather(point_season))
        errors.sub_(backtest.gather(histories.value)[:, None]).square_()
    return predict(histories.query_time[..., None], query_season[..., None]).squeeze(3), errors


def _weigh_targets(errors: Tensor, value: Tensor, mask: Tensor) -> Tensor:
    """Return `[G, L, O]` weights that bound the `errors` that no model avoids, such as at a level shift."""
    is_pair = mask[:, 1:] * mask[:, :-1]
    mean_change = (value.diff(dim=1).abs() * is_pair).sum(1) / is_pair.sum(1).clamp(min=1)
    max_error = (MAX_UNAVOIDABLE_ERROR * mean_change[:, None, None]) ** 2 + EPSILON
    return max_error / torch.maximum(errors.amin(1), max_error)


def _compute_log_likelihood(errors: Tensor, target_weight: Tensor, backtest: _Backtest) -> Tensor:
    """Return `[G, models]` from `[G, models, L, O]` squared errors. Every lead counts equally."""
    recency = torch.exp2(-backtest.origins.double() / RECENT_HALF_LIFE)
    weights = torch.stack([target_weight, target_weight * recency], dim=3)
    log_error, recent_log_error = (errors.transpose(1, 2) @ weights + EPSILON).log().mean(1).unbind(2)
    return -backtest.exponent[:, None] * log_error - RECENT_ERROR_EXPONENT * recent_log_error


def _compute_log_prior(value: Tensor, mask: Tensor) -> Tensor:
    """Return the `[G, models]` prior, which excludes short half-lives for an intermittent series.

    Its backtest may miss the few demands, and would then favour the models that forget them.
    """
    is_demand = (value != 0) & (mask > 0)
    is_zero = (value == 0) & (mask > 0)
    demand_count = is_demand.sum(1, keepdim=True)
    is_intermittent = 2 * (is_demand[:, 1:] & is_zero[:, :-1]).sum(1, keepdim=True) > demand_count
    min_half_life = MIN_DEMANDS_PER_HALF_LIFE * mask.sum(1, keepdim=True) / demand_count.clamp(min=1)
    level_half_life = value.new_tensor(LEVEL_HALF_LIVES)
    slope_half_life = value.new_tensor((math.inf, *SLOPE_HALF_LIVES * len(DAMPING_FACTORS)))
    half_life = torch.minimum(level_half_life[:, None], slope_half_life)
    log_prior = torch.zeros_like(half_life)
    log_prior[:, [0, len(SLOPE_HALF_LIVES)]] = SIMPLE_TREND_LOG_PRIOR
    return log_prior.flatten().masked_fill(is_intermittent & (half_life.flatten() < min_half_life), -math.inf)


def _plan_backtest(histories: Histories, mask: Tensor) -> _Backtest:
    """Choose the targets among the points in `mask`. A lead is at most a third of its history."""
    point_count = histories.mask.sum(1, keepdim=True)
    origins = _make_origins(mask.size(1))
    max_lead = torch.minimum(histories.horizon[:, None], point_count / 3).clamp(min=1)
    leads = (max_lead ** torch.linspace(0, 1, LEAD_COUNT, dtype=max_lead.dtype)).round().long()
    column = origins - leads[..., None]
    earlier_counts = mask.flip(1).cumsum(1).flip(1)[:, origins]
    min_count = (MIN_ORIGIN_FRACTION * mask.sum(1, keepdim=True)).clamp(min=MIN_ORIGIN_POINTS)
    is_target = (column >= 0) & (earlier_counts >= min_count)[:, None]
    column = column.clamp(min=0)
    target_mask = is_target * mask.gather(1, column.flatten(1)).view_as(column)
    exponent = ERROR_EXPONENT * target_mask.amax(1).sum(1) / max_lead[:, 0].sqrt()
    return _Backtest(origins, column, target_mask, exponent)


def _estimate_noise_variance(value: Tensor, mask: Tensor) -> Tensor:
    """Return `[G, 1]` half the variance of the changes between consecutive points."""
    is_pair = mask[:, 1:] * mask[:, :-1]
    weight = is_pair / is_pair.sum(1, keepdim=True).clamp(min=1)
    change = value.diff(dim=1)
    mean_change = (weight * change).sum(1, keepdim=True)
    return (weight * (change - mean_change) ** 2).sum(1, keepdim=True) / 2


def _make_origins(width: int) -> Tensor:
    """Return the `[O]` column of each origin. The first is the latest point."""
    columns = (torch.arange(math.ceil(width ** (1 / ORIGIN_EXPONENT))) ** ORIGIN_EXPONENT).round().long()
    return columns[columns < width]


@cache
@torch.inference_mode(False)  # the cached tensor also serves gradients
def _make_discounts(width: int) -> Tensor:
    """Return the `[W, half-lives, O]` weight of each point at each origin."""
    half_lives = torch.tensor(LEVEL_HALF_LIVES + SLOPE_HALF_LIVES, dtype=torch.float64)
    age = torch.arange(width)[:, None, None] - _make_origins(width)
    return torch.exp2(-(age / half_lives[:, None]).clamp(0, MAX_HALVINGS)) * (age >= 0)

"""Causal, exponentially weighted statistics of each series at each of its points."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from cograph.data import Series
from cograph.data.memo import cache_per_forward
from cograph.data.state_carry import get_state_carry
from cograph.nn.temporal_features import ABS_SLOPE_COLUMN, LEVEL_COLUMN, ShapeFeatures
from cograph.ops import compute_decayed_cumsum
from cograph.ops.scan import continue_decayed_cumsum

TIME_CONSTANTS = (3.0, 12.0, 64.0, torch.inf)  # in units of time
INVERSE_TEMPERATURE = 4.0  # of the soft maximum and minimum
MAX_ABS_LEVEL = 10.0  # beyond it, their exponentials would overflow float32
STATISTICS = ("mean", "maximum", "minimum", "abs_slope", "count")
RUNNING_CHANNELS = ShapeFeatures.out_channels + len(STATISTICS) * len(TIME_CONSTANTS)


class RunningMeans(NamedTuple):
    """The running means of `C` columns for `K` time constants."""

    means: Tensor  # [N, K, C]
    point_count: Tensor  # [N, K, 1] the effective number of points in each mean


@cache_per_forward
def find_series_continuations(series: Series) -> Tensor:
    """Return whether each point follows another of its series, `[N]`, in `series.order`."""
    carry = get_state_carry()
    if carry is None:
        return series.segments.get_positions() > 0
    return carry.is_point.index_select(0, carry.previous_rows)


def get_previous_rows(x: Tensor, series: Series) -> Tensor:
    """Return each point's previous row of `x`, `[N, ...]` in `series.order`, or at a first point its own."""
    carry = get_state_carry()
    if carry is None:
        previous = x.roll(1, 0)
    else:
        previous = carry.extend_rows("previous", x).index_select(0, carry.previous_rows)
    return previous.where(find_series_continuations(series).view(-1, *[1] * (x.dim() - 1)), x)


@cache_per_forward
def compute_time_deltas(series: Series) -> Tensor:
    """Return the float64 time since the previous point, `[N]` in `series.order`, or 0 at a first point."""
    carry = get_state_carry()
    previous_time = (
        series.time.roll(1) if carry is None else carry.row_time.index_select(0, carry.previous_rows)
    )
    return (series.time - previous_time).where(find_series_continuations(series), 0.0)


@cache_per_forward
def compute_decay_factors(
    series: Series, time_constants: Sequence[float] = TIME_CONSTANTS, dtype: torch.dtype = torch.float32
) -> Tensor:
    """Return `exp(-time_delta / tau)`, `[N, len(time_constants)]`, with 0 at the first point of a series."""
    time_delta = compute_time_deltas(series).to(dtype)
    exponent = torch.stack([time_delta / -time_constant for time_constant in time_constants], dim=1)
    return exponent.clamp(min=-30).exp() * find_series_continuations(series).unsqueeze(1)


def select_rows(x: Tensor, rows: Tensor | None) -> Tensor:
    """Return the `rows` of `x`, or all of them for None."""
    return x if rows is None else x.index_select(0, rows)


def compute_running_means(x: Tensor, decay: Tensor, rows: Tensor | None = None) -> RunningMeans:
    """Return the running means of `x`, `[N, C]` in series order, given `compute_decay_factors`, `[N, K]`.

    With `rows`, the result has only those.
    """
    terms = F.pad(x, (0, 1), value=1.0)  # the column of ones sums to the count
    carry = get_state_carry()
    if carry is None:
        padded_sums = compute_decayed_cumsum(terms, decay)
    else:
        key = carry.allocate_key("running_sums")
        terms = terms.to(torch.promote_types(terms.dtype, torch.float32))
        state = carry.read_tensor(key, terms, carry.num_series, decay.size(1), terms.size(1))
        padded_sums, state = continue_decayed_cumsum(terms, decay, carry.series.segments, state)
        carry.write_tensor(key, state)
    padded_sums = select_rows(padded_sums, rows)
    count = padded_sums[..., -1:].detach()
    return RunningMeans(padded_sums[..., :-1] / count, count)


def compute_running_statistics(
    temporal_features: Tensor, decay: Tensor, rows: Tensor | None = None
) -> Tensor:
    """Return `[N, RUNNING_CHANNELS]`: the `[N, 6]` features, and the `STATISTICS` for each time constant.

    The mean, the maximum and the minimum are relative to the point's level. With `rows`, the result has only
    those.
    """
    level = temporal_features[:, LEVEL_COLUMN]
    abs_slope = temporal_features[:, ABS_SLOPE_COLUMN]
    exp_level = (INVERSE_TEMPERATURE * level.clamp(-MAX_ABS_LEVEL, MAX_ABS_LEVEL)).exp()
    terms = torch.stack([level, exp_level, 1 / exp_level, abs_slope], dim=1)
    means, count = compute_running_means(terms, decay, rows)
    mean_level, mean_exp, mean_inverse_exp, mean_abs_slope = means.permute(2, 0, 1).contiguous()

    level = select_rows(level, rows).unsqueeze(1)
    relative_maximum = mean_exp.log() / INVERSE_TEMPERATURE - level
    relative_minimum = -mean_inverse_exp.log() / INVERSE_TEMPERATURE - level
    relative_mean = mean_level - level
    log_count = count.squeeze(2).log() / 2
    statistics = [relative_mean, relative_maximum, relative_minimum, mean_abs_slope - 0.5, log_count - 0.5]
    return torch.cat([select_rows(temporal_features, rows), *statistics], dim=1)

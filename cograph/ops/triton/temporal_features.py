# mypy: allow-untyped-defs
# Triton reads the annotations of a kernel as its own types, so only compile-time constants have one.
"""Temporal features on CUDA. A program takes one series, and loops over its rows with float64 sums."""

import triton
import triton.language as tl
from torch import Tensor

from cograph.ops.segments import Segments
from cograph.ops.triton.launch import launch_kernel

_LONG_SERIES_ROWS = 256  # above this mean length, a program has more rows and warps
_NUM_FEATURES = tl.constexpr(6)


def compute_features(
    value: Tensor, time: Tensor, change_scale: Tensor, series: Segments, min_time_delta: float, min_std: float
) -> Tensor:
    """Compute the same `[N, 6]` features as `compute_features_reference`, with no gradient."""
    out = value.new_empty(value.size(0), _NUM_FEATURES.value)
    num_series = series.causal.size(0)
    is_long = value.size(0) > _LONG_SERIES_ROWS * num_series
    inputs = (tensor.contiguous() for tensor in (value, time, change_scale, series.ptr, series.causal))
    grid = (num_series,)
    launch_kernel(
        temporal_features_kernel, grid, *inputs, out, min_time_delta, min_std**2,
        BLOCK_ROWS=512 if is_long else 32, num_warps=8 if is_long else 1,
    )  # fmt: skip
    return out


@triton.jit
def _load_scaled(value, rows, mask, origin, inverse_scale):
    values = tl.load(value + rows, mask=mask, other=0.0).to(tl.float64)
    return tl.where(mask, (values - origin) * inverse_scale, 0.0)


@triton.jit
def temporal_features_kernel(
    value, time, change_scale, ptr, causal, out, min_time_delta, min_variance, BLOCK_ROWS: tl.constexpr
):
    """Write the rows of one series in `out`."""
    series = tl.program_id(0)
    start = tl.load(ptr + series)
    stop = tl.load(ptr + series + 1)
    is_causal = tl.load(causal + series) != 0
    origin = tl.load(value + start, mask=start < stop, other=0.0).to(tl.float64)
    inverse_scale = 1.0 / tl.load(change_scale + series).to(tl.float64)

    # The sums of the whole series or, in a causal one, of the blocks so far.
    total = tl.zeros([1], tl.float64)
    square_total = tl.zeros([1], tl.float64)
    for offset in range(start, tl.where(is_causal, start, stop), BLOCK_ROWS):
        rows = offset + tl.arange(0, BLOCK_ROWS).to(tl.int64)
        scaled = _load_scaled(value, rows, rows < stop, origin, inverse_scale)
        total += tl.sum(scaled, 0)
        square_total += tl.sum(scaled * scaled, 0)

    for offset in range(start, stop, BLOCK_ROWS):
        rows = offset + tl.arange(0, BLOCK_ROWS).to(tl.int64)
        mask = rows < stop
        scaled = _load_scaled(value, rows, mask, origin, inverse_scale)
        added = tl.where(is_causal, scaled, 0.0)
        count = (tl.where(is_causal, rows + 1, stop) - start).to(tl.float64)
        mean = (total + tl.cumsum(added, 0)) / count
        variance = (square_total + tl.cumsum(added * added, 0)) / count - mean * mean
        variance = tl.where(variance < 0, 0.0, variance) + min_variance
        total += tl.sum(added, 0)
        square_total += tl.sum(added * added, 0)

        has_previous = mask & (rows > start)
        previous_time = tl.load(time + rows - 1, mask=has_previous, other=float("-inf"))
        time_delta = tl.load(time + rows, mask=mask, other=0.0) - previous_time
        change = scaled - _load_scaled(value, rows - 1, has_previous, origin, inverse_scale)
        rate = change / tl.where(time_delta < min_time_delta, min_time_delta, time_delta)
        steepness = tl.log(1.0 + tl.abs(rate))
        raw = tl.load(value + rows, mask=mask, other=0.0).to(tl.float64)
        abs_level = tl.log(tl.abs(raw) + tl.sqrt(raw * raw + 1.0))

        features = out + rows * _NUM_FEATURES
        tl.store(features, tl.where(raw < 0, -abs_level, abs_level), mask=mask)
        tl.store(features + 1, (scaled - mean) / tl.sqrt(variance), mask=mask)
        tl.store(features + 2, tl.where(rate < 0, -steepness, steepness), mask=mask)
        tl.store(features + 3, steepness, mask=mask)
        tl.store(features + 4, tl.log(variance) / 4, mask=mask)
        tl.store(features + 5, 1.0 / (1.0 + time_delta), mask=mask)

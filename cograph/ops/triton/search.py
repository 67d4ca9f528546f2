# mypy: allow-untyped-defs
# Triton reads the annotations of a kernel as its own types, so only compile-time constants have one.
"""The neighbour search on CUDA.

Torch sorts the points. A program then takes `BLOCK_SIZE` consecutive points, each of which finds the ends of
its range by binary search. The comparisons are those of the CPU sweep, in float64, so the ranges are equal.

Nothing synchronises with the host, so no value is checked: a non-finite time, or an observation with no rule,
gives meaningless ranges.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from cograph.errors import InputError
from cograph.ops.ties import compute_tie_tolerance

_BLOCK_SIZE = 128
_RELATIVE_TOLERANCE = tl.constexpr(compute_tie_tolerance(1.0))
_K_COLUMN, _RADIUS_COLUMN, _INTRA_K_COLUMN, _CAUSAL_COLUMN, _NUM_RULE_COLUMNS = map(tl.constexpr, range(5))


def find_neighbors(
    time: Tensor, variate: Tensor, batch: Tensor, tolerance: Tensor, rule: Tensor
) -> tuple[Tensor, ...]:
    """Return the start, stop and order of the intra ranges, followed by those of the inter ranges."""
    num_points = time.size(0)
    num_observations = tolerance.size(0)
    if not num_points:
        return tuple(batch.new_empty(0) for _ in range(6))
    if not num_observations:
        raise InputError("find_neighbors needs one tolerance and one rule for each observation; got none.")
    batch = batch.clamp(0, num_observations - 1).int()
    time_order = (time + 0.0).argsort(stable=True)  # adding zero makes -0.0 and 0.0 the same key
    sorted_batch, inter_order = _sort_by_key(batch, time_order)
    _, intra_order = _sort_by_key(variate, time_order)
    _, intra_order = _sort_by_key(batch, intra_order)
    observations = torch.arange(num_observations + 1, dtype=torch.int32, device=time.device)
    ptr = torch.searchsorted(sorted_batch, observations)

    num_programs = triton.cdiv(num_points, _BLOCK_SIZE)
    bounds = ptr.new_empty(2, 2, num_programs, _BLOCK_SIZE)  # relation, start or stop, position
    intra_bounds, inter_bounds = bounds
    inter_time = time[inter_order]
    arguments = (
        inter_time,
        sorted_batch,
        ptr,
        tolerance.contiguous(),
        rule.contiguous(),
        num_points,
        _BLOCK_SIZE,
    )
    with torch.cuda.device_of(time):
        launch = find_ranges[(num_programs,)]
        launch(*intra_bounds, time[intra_order], variate[intra_order], *arguments, enable_fp_fusion=False)
        launch(*inter_bounds, inter_time, None, *arguments, enable_fp_fusion=False)

    # Rounding can make a bound decrease at a tie, which the sweep never does. The cumulative maximum is taken
    # within blocks and then across them, since a single long one would run serially.
    bounds = bounds.cummax(-1).values
    previous_block_max = bounds[..., :-1, -1:].cummax(-2).values
    bounds[..., 1:, :].clamp_(min=previous_block_max)
    intra_start, intra_stop, inter_start, inter_stop = (
        row[:num_points].clone() for row in bounds.view(4, -1)
    )
    return intra_start, intra_stop, intra_order, inter_start, inter_stop, inter_order


def _sort_by_key(keys: Tensor, order: Tensor) -> tuple[Tensor, Tensor]:
    """Sort the rows in `order` stably by their `keys`. Return the sorted keys and rows."""
    sorted_keys, permutation = keys[order].sort(stable=True)
    return sorted_keys, order[permutation]


@triton.jit
def bisect_sorted(values, origin, bound, low, high, INCLUSIVE: tl.constexpr):
    """Return the first index in `[low, high)` at which `values - origin` is not below `bound`, or `high`.

    With `INCLUSIVE`, a difference equal to `bound` counts as below it.
    """
    while tl.max(high - low, 0) > 0:
        middle = (low + high) // 2
        difference = tl.load(values + middle, mask=low < high, other=0) - origin
        go_right = (low < high) & (difference <= bound if INCLUSIVE else difference < bound)
        low = tl.where(go_right, middle + 1, low)
        high = tl.where(go_right, high, middle)
    return low


@triton.jit
def _find_kth_distance(time, point_time, k, begin, limit):
    """Return the distance to the k-th nearest point of `[begin, limit)`, or infinity if it has at most k."""
    exceeds_k = limit - begin > k
    low = begin  # the k nearest end up as [low, low + k)
    high = tl.where(exceeds_k, limit - k, begin)
    while tl.max(high - low, 0) > 0:
        middle = (low + high) // 2
        left_distance = point_time - tl.load(time + middle, mask=low < high, other=0)
        right_distance = tl.load(time + middle + k, mask=low < high, other=0) - point_time
        go_right = (low < high) & (right_distance < left_distance)
        low = tl.where(go_right, middle + 1, low)
        high = tl.where(go_right, high, middle)
    earliest = tl.load(time + low, mask=exceeds_k, other=0)
    latest = tl.load(time + low + k - 1, mask=exceeds_k, other=0)
    return tl.where(exceeds_k, tl.maximum(point_time - earliest, latest - point_time), float("inf"))


@triton.jit(do_not_specialize=["num_points"])
def find_ranges(
    start, stop, time, variate, inter_time, batch, ptr, tolerances, rule, num_points, BLOCK_SIZE: tl.constexpr
):
    """Write ranges over the sorted `time`: inter ranges if `variate` is None, and otherwise intra ranges."""
    position = tl.program_id(0).to(tl.int64) * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE)
    point = tl.minimum(position, num_points - 1)
    point_time = tl.load(time + point)
    observation = tl.load(batch + point).to(tl.int64)
    begin = tl.load(ptr + observation)
    end = tl.load(ptr + observation + 1)
    max_abs_time = tl.maximum(tl.abs(tl.load(inter_time + begin)), tl.abs(tl.load(inter_time + end - 1)))
    tolerance = tl.load(tolerances + observation)
    min_tolerance = _RELATIVE_TOLERANCE * max_abs_time
    tolerance = tl.where(tolerance > min_tolerance, tolerance, min_tolerance)

    rule += _NUM_RULE_COLUMNS * observation
    if variate is None:
        count = tl.load(rule + _K_COLUMN)
        radius = tl.load(rule + _RADIUS_COLUMN)
    else:
        count = tl.load(rule + _INTRA_K_COLUMN)
        radius = tl.full([BLOCK_SIZE], -1.0, tl.float64)
        code = tl.load(variate + point)
        begin = bisect_sorted(variate, 0, code, begin, point, False)
        end = bisect_sorted(variate, 0, code, point + 1, end, True)
    is_causal = tl.load(rule + _CAUSAL_COLUMN) != 0
    limit = bisect_sorted(time, point_time, tolerance, tl.where(is_causal, point + 1, end), end, True)

    size = (end - begin).to(tl.float64)
    k = tl.where((count >= 1) & (count < size), count, size).to(tl.int64)
    max_distance = tl.where(radius >= 0, radius, _find_kth_distance(time, point_time, k, begin, limit))
    max_distance += tolerance
    tl.store(start + position, bisect_sorted(time, point_time, -max_distance, begin, point, False))
    tl.store(stop + position, bisect_sorted(time, point_time, max_distance, point + 1, limit, True))

"""The neighbour search on the CPU.

The points are sorted into segments: observations for the inter relation, series for the intra relation. One
sweep over each segment then finds all ranges, with pointers that only advance.
"""

import numpy as np

from cograph.errors import InputError
from cograph.ops.cpu.compiler import kernel
from cograph.ops.cpu.sorting import sort_by_key
from cograph.ops.ties import compute_tie_tolerance

# Passed to the kernel as an argument, since Numba's cache would not detect a change to it.
_RELATIVE_TOLERANCE = compute_tie_tolerance(1.0)
_SORTED, _UNSORTED, _INVALID_TIME, _INVALID_BATCH = range(4)


def find_neighbors(
    time: np.ndarray, variate: np.ndarray, batch: np.ndarray, tolerance: np.ndarray, rule: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Return the start, stop and order of the intra ranges, followed by those of the inter ranges."""
    num_points = len(time)
    num_observations = len(tolerance)
    if not num_points:
        return tuple(np.empty(0, np.int64) for _ in range(6))
    k, radius, intra_k, causal = rule.T.copy()
    is_valid_rule = ((k >= 1) | (radius >= 0)) & (intra_k >= 0)
    if not is_valid_rule.all():
        index = is_valid_rule.argmin()
        raise InputError(
            "Each rule needs k of at least 1 or a radius of at least 0, and intra_k of at least 0; "
            f"rule {index} has k={k[index]:g}, radius={radius[index]:g} and intra_k={intra_k[index]:g}."
        )
    tolerance = np.fmax(tolerance, 0.0)
    status = _check_points(time, batch, tolerance, _RELATIVE_TOLERANCE)
    if status == _INVALID_TIME:
        raise InputError("Times must be finite, but time contains NaN or infinity. Drop those points.")
    if status == _INVALID_BATCH:
        raise InputError(
            f"batch must be from 0 to {num_observations - 1}, since rule has one row for each observation; "
            f"got values from {batch.min()} to {batch.max()}."
        )

    if status == _SORTED:
        inter_order = np.arange(num_points)
        inter_ends = batch.searchsorted(np.arange(num_observations), "right")
    else:
        inter_order, inter_ends = sort_by_key(batch, num_observations, time.argsort(kind="stable"))
    intra_order, intra_ends = _sort_by_series(batch, num_observations, variate, inter_order)

    columns: list[np.ndarray] = []
    scratch = np.empty(num_points)
    for order, ends, counts, radii in (
        (intra_order, intra_ends, intra_k, np.full(num_observations, -1.0)),
        (inter_order, inter_ends, k, radius),
    ):
        start = np.empty(num_points, np.int64)
        stop = np.empty(num_points, np.int64)
        _sweep_segments(time, batch, order, ends, tolerance, counts, radii, causal, scratch, start, stop)
        columns += start, stop, order
    return tuple(columns)


def _sort_by_series(
    batch: np.ndarray, num_observations: int, variate: np.ndarray, order: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Sort `order` stably by (observation, variate). Also return the position at which each series ends."""
    min_code = int(variate.min())
    num_variates = int(variate.max()) - min_code + 1
    if num_observations * num_variates <= 4 * len(order) + 4096:
        series_index = batch * num_variates
        series_index += variate - min_code if min_code else variate
        return sort_by_key(series_index, num_observations * num_variates, order)
    # The pairs are too sparse for a counter each, so enumerate those that occur.
    _, dense_codes = np.unique(variate, return_inverse=True)
    pairs, series_index = np.unique(batch * len(order) + dense_codes, return_inverse=True)
    return sort_by_key(series_index, len(pairs), order)


@kernel
def _check_points(
    time: np.ndarray, batch: np.ndarray, tolerance: np.ndarray, relative_tolerance: float
) -> int:
    """Return whether the points are valid and sorted, and increase `tolerance` to cover float64 rounding."""
    status = _SORTED
    previous_time = 0.0
    previous_observation = -1
    for row in range(len(time)):
        point_time = time[row]
        observation = batch[row]
        if not abs(point_time) < np.inf:
            return _INVALID_TIME
        if observation < 0 or observation >= len(tolerance):
            return _INVALID_BATCH
        if observation < previous_observation or (
            observation == previous_observation and point_time < previous_time
        ):
            status = _UNSORTED
        if relative_tolerance * abs(point_time) > tolerance[observation]:
            tolerance[observation] = relative_tolerance * abs(point_time)
        previous_time = point_time
        previous_observation = observation
    return status


@kernel
def _sweep_segments(
    time: np.ndarray, batch: np.ndarray, order: np.ndarray, ends: np.ndarray, tolerances: np.ndarray,
    counts: np.ndarray, radii: np.ndarray, causal: np.ndarray, sorted_time: np.ndarray,
    start: np.ndarray, stop: np.ndarray,
) -> None:  # fmt: skip
    """Fill `start` and `stop` within each segment of `order`. A count of 0 selects the whole segment.

    `sorted_time` is scratch. Positions are unsigned, so that Numba emits no check for negative indices.
    """
    one = np.uint64(1)
    end = np.uint64(0)
    for segment in range(len(ends)):
        begin = end
        end = np.uint64(ends[segment])
        if begin == end:
            continue
        observation = batch[order[begin]]
        tolerance = tolerances[observation]
        radius = radii[observation]
        k = np.uint64(counts[observation]) if 1 <= counts[observation] < end - begin else end - begin
        if k == end - begin and radius < 0 and not causal[observation]:
            for position in range(begin, end):
                start[position] = begin
                stop[position] = end
            continue

        for position in range(begin, end):
            sorted_time[position] = time[np.uint64(order[position])]
        point = low = high = window = begin  # the k nearest are [window, window + k)
        limit = begin if causal[observation] else end  # candidates end here
        while point < end:
            point_time = sorted_time[point]
            while limit < end and sorted_time[limit] - point_time <= tolerance:
                limit += one
            if radius >= 0:
                max_distance = radius + tolerance
            elif limit - begin <= k:
                max_distance = np.inf
            else:
                while (
                    window + k < limit
                    and sorted_time[window + k] - point_time < point_time - sorted_time[window]
                ):
                    window += one
                left_distance = point_time - sorted_time[window]
                right_distance = sorted_time[window + k - one] - point_time
                max_distance = (
                    left_distance if left_distance > right_distance else right_distance
                ) + tolerance
            while point_time - sorted_time[low] > max_distance:
                low += one
            while high < limit and sorted_time[high] - point_time <= max_distance:
                high += one
            while point < end and sorted_time[point] == point_time:
                start[point] = low
                stop[point] = high
                point += one

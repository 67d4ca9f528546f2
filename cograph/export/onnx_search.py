"""The neighbour search in ONNX operators, for points that are sorted by observation and time.

The kernel's sweep is sequential. Here each of its pointers is a vectorised search instead.
"""

import numpy as np
from onnxscript import opset18 as op

from cograph.data.neighbors import NeighborRule
from cograph.export.onnx_ops import Value, get_size, make_constant, make_range, search_sorted, sort_values
from cograph.ops import compute_tie_tolerance


def translate_search(
    time: Value, variate: Value, batch: Value, tolerance: Value, rule: NeighborRule, num_variates: int
) -> tuple[Value, ...]:
    """Return the start, stop and order of the intra ranges, followed by those of the inter ranges."""
    rounding = op.Mul(op.Abs(time), make_constant(compute_tie_tolerance(1.0)))
    tolerance = op.Gather(op.ScatterElements(tolerance, batch, rounding, reduction="max"), batch)
    series_index, order = sort_values(op.Add(op.Mul(batch, num_variates), variate))
    # Sorting by series moves no point to the rows of another observation, so `tolerance` still applies.
    intra = _find_ranges(op.Gather(time, order), series_index, tolerance, rule.intra_k, None, rule.causal)
    inter = _find_ranges(time, batch, tolerance, rule.k, rule.radius, rule.causal)
    return *intra, order, *inter, make_range(get_size(time))


def _find_ranges(
    time: Value, segments: Value, tolerance: Value, k: int | None, radius: float | None, causal: bool
) -> tuple[Value, Value]:
    """Return the start and stop of each point's neighbours within its segment."""
    limit = search_sorted(time, None, op.Add(time, tolerance), segments)[0] if causal else None
    if radius is not None:
        distance = make_constant(radius)
    elif k is None:
        distance = make_constant(np.inf)
    else:
        window = _find_nearest_window(time, segments, k) if limit is None else op.Sub(limit, k)
        first_time = _get_time(time, segments, window, -np.inf)
        last_time = _get_time(time, segments, op.Add(window, k - 1), np.inf)
        distance = op.Max(op.Sub(time, first_time), op.Sub(last_time, time))
    distance = op.Add(distance, tolerance)
    if limit is not None:
        return search_sorted(time, op.Sub(time, distance), None, segments)[0], limit
    start, stop = search_sorted(time, op.Sub(time, distance), op.Add(time, distance), segments)
    return start, stop


def _find_nearest_window(time: Value, segments: Value, k: int) -> Value:
    """Return the first of each point's `k` nearest rows, or of its segment if that has fewer."""
    # A window advances by one row when the point is beyond the middle of the two rows that it would exchange.
    next_time = _get_time(time, segments, op.Add(make_range(get_size(time)), k), np.inf)
    midpoints = op.Mul(op.Add(time, next_time), make_constant(0.5))
    return search_sorted(midpoints, time, None, segments)[0]


def _get_time(time: Value, segments: Value, index: Value, default: float) -> Value:
    """Return `time[index]`, or `default` where `index` is outside the segment of its row."""
    clipped = op.Min(op.Max(index, 0), op.Sub(get_size(time), 1))
    is_inside = op.And(op.Equal(clipped, index), op.Equal(op.Gather(segments, clipped), segments))
    return op.Where(is_inside, op.Gather(time, clipped), make_constant(default))

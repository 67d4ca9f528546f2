"""Lookup of the points around each grid time, by vectorised binary search."""

import torch
import torch.nn.functional as F
from torch import Tensor

from cograph.ops.library import count_bits, export_as_operator
from cograph.ops.resampling_index import ResamplingIndex
from cograph.ops.time_grid import TimeGrid


def locate_points_reference(
    time: Tensor, start: Tensor, stop: Tensor, grid: TimeGrid, cutoff: Tensor, bin_end: Tensor
) -> ResamplingIndex:
    """Locate each variate's points, `time[start:stop]` with `[G, V]` bounds, around each grid time.

    Points up to `cutoff` count as at or before the grid time, and its bin ends at `bin_end`. Both are `[M]`.
    """
    observation_index = grid.runs.segment_index
    start = start[observation_index]
    stop = stop[observation_index]
    time = F.pad(time, (0, 1))

    limits = torch.stack([cutoff, bin_end]).unsqueeze(2)  # [2, M, 1]: both are searched at once
    next_point, bin_stop = _bisect_ranges(time, start.expand(2, -1, -1), stop.expand(2, -1, -1), limits)
    is_first = (grid.runs.get_positions() == 0).unsqueeze(1)
    bin_start = start.where(is_first, bin_stop.roll(1, 0)).minimum(bin_stop)  # a padding row has an empty bin

    is_causal = grid.runs.causal[observation_index].unsqueeze(1)
    grid_time = grid.time.unsqueeze(1)
    has_point = next_point.where(is_causal, stop) > start
    before = torch.maximum(next_point - 1, start).where(has_point, -1)
    after = torch.minimum(next_point, stop - 1).where(has_point & ~is_causal, before)
    left_delta = grid_time - time[before]
    right_delta = time[after] - grid_time
    fraction = (left_delta / (left_delta + right_delta)).where(after > before, 0.0).clamp(0, 1)
    distance = torch.minimum(left_delta.abs(), right_delta.abs()).where(has_point, torch.inf)
    return ResamplingIndex(bin_start, bin_stop, before, after, fraction.float(), distance.float())


@export_as_operator("bisect_ranges", lambda time, low, *_: low.new_empty(low.shape))
def _bisect_ranges(time: Tensor, low: Tensor, high: Tensor, limits: Tensor) -> Tensor:
    """Return the first index in each range `low:high` of `time` that exceeds `limits`, or else `high`."""
    for _ in range(count_bits(time.size(0))):
        middle = (low + high) // 2
        go_right = (low < high) & (time[middle] <= limits)
        low = (middle + 1).where(go_right, low)
        high = high.where(go_right, middle)
    return low

"""Regular time grids, onto which every variate of an observation is resampled."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from cograph.ops.segments import Segments

# In steps. It keeps rounding from deciding the size of a grid, or on which side of a grid time a point lies.
GRID_TOLERANCE = 1e-6
MAX_DELTA_STEPS = 32


class TimeGrid(NamedTuple):
    """The `M` grid times of `G` observations, sorted by observation and time.

    Attributes:
        time: The float64 grid times, shape `[M]`.
        runs: One segment of `time` for each observation.
    """

    time: Tensor
    runs: Segments


def build_time_grid(
    time: Tensor,
    batch: Tensor,
    causal: Tensor,
    step: float | Tensor,
    grid_size: int | Tensor | None = None,
    max_delta_steps: int = MAX_DELTA_STEPS,
    capacity: int | None = None,
) -> TimeGrid:
    """Build a grid that starts at each observation's first point and extends until it covers the last.

    Args:
        time: The float64 times of the points, sorted by observation and time, shape `[N]`.
        batch: The observation index of each point, shape `[N]`.
        causal: Whether each observation is causal, shape `[G]`.
        step: The spacing of the grid.
        grid_size: If set, the step is rescaled so that each observation has this many grid times. A causal
            observation ignores it, since its span is not known in advance.
        max_delta_steps: The time between consecutive points counts as at most this many steps, so the grid
            grows with the number of points and not with their span.
        capacity: If set, the grid is padded to this many times, and no shape depends on a value. It must be
            at least the size of the unpadded grid. `step` and `grid_size` may be scalar tensors.

    Returns:
        The grid. An observation with no points has no grid times.
    """
    point_ptr = torch.searchsorted(batch, torch.arange(causal.size(0) + 1, device=batch.device))
    step = step.double() if isinstance(step, Tensor) else time.new_full((), step, dtype=torch.float64)
    compressed_time = _compress_time(time, batch, max_delta_steps * step)
    first_time = F.pad(compressed_time, (0, 1))[point_ptr[:-1]]
    last_time = F.pad(compressed_time, (1, 0))[point_ptr[1:]]
    span = last_time - first_time

    sizes = (span / step - GRID_TOLERANCE).ceil().long() + 1
    steps = step.expand_as(span)
    if grid_size is not None:
        sizes = sizes.where(causal, grid_size)
        steps = steps.where(causal, span / (sizes - 1).clamp(min=1))
    segments = Segments.from_lengths(sizes.where(point_ptr.diff() > 0, 0), causal, capacity)
    observation_index = segments.segment_index
    if torch.compiler.is_exporting():  # a trace cannot branch on whether the grid is empty
        torch._check(observation_index.size(0) > 0)
    compressed_grid = first_time[observation_index] + segments.get_positions() * steps[observation_index]

    # Map back to real time as an offset from the preceding point, which skips the rest of a clipped delta.
    tolerance = GRID_TOLERANCE * step.clamp(max=1)
    previous = torch.searchsorted(compressed_time, compressed_grid + tolerance, right=True) - 1
    previous = torch.minimum(previous, point_ptr[1:][observation_index] - 1)
    return TimeGrid(time[previous] + (compressed_grid - compressed_time[previous]), segments)


def _compress_time(time: Tensor, batch: Tensor, max_delta: Tensor) -> Tensor:
    """Return the cumulative sum of the time deltas clipped at `max_delta`, with 1 between observations."""
    time_delta = time.diff(prepend=time[:1]).clamp(max=max_delta)
    is_same_observation = batch.diff(prepend=batch[:1]) == 0
    return time_delta.where(is_same_observation, 1.0).cumsum(0)

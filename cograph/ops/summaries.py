"""Summary statistics of the values in each range."""

import torch
import torch.nn.functional as F
from torch import Tensor

from cograph.ops.library import can_use_triton
from cograph.ops.pool import pool_segments
from cograph.ops.ranges import Ranges


def range_summaries(value: Tensor, time: Tensor, ranges: Ranges) -> Tensor:
    """Compute eight summary statistics of each range.

    Args:
        value: The measurements, shape `[N]`.
        time: Their times, shape `[N]`.
        ranges: `Nq` ranges that do not overlap and cover all `N` keys, with no `query_order`.

    Returns:
        A float32 tensor of shape `[Nq, 8]`. Its columns are the mean, the population standard deviation, the
        minimum, the maximum, the first value, the last value, the first time and the last time. An empty
        range gives zeros.

    Example:
        >>> ranges = Ranges(torch.tensor([0]), torch.tensor([2]))
        >>> range_summaries(torch.tensor([5.0, 1.0]), torch.tensor([0.0, 7.0]), ranges)
        tensor([[3., 2., 1., 5., 5., 1., 0., 7.]])
    """
    start, stop, _, key_order = ranges
    points = torch.stack([value.float(), time.float()], dim=1)
    if key_order is not None:
        points = points.index_select(0, key_order)
    value = points[:, 0]
    num_points = value.size(0)
    positions = torch.arange(num_points, device=stop.device)
    range_index = torch.searchsorted(stop.contiguous(), positions, right=True)

    padded = torch.cat([points, points.new_zeros(1, 2)])  # empty ranges read the last row
    is_nonempty = stop > start
    first, first_time = padded.index_select(0, torch.where(is_nonempty, start, num_points)).unbind(1)
    last, last_time = padded.index_select(0, torch.where(is_nonempty, stop - 1, num_points)).unbind(1)

    zeros = torch.zeros_like(first)
    count = (stop - start).clamp(min=1)

    def compute_means(terms: Tensor) -> Tensor:
        if can_use_triton(terms):  # `index_add` is not deterministic on CUDA
            return pool_segments(terms.unsqueeze(1), F.pad(stop, (1, 0)))[:, 0, 0]
        return zeros.index_add(0, range_index, terms) / count

    shifted = value - first.index_select(0, range_index)  # a constant range gets a variance of exactly zero
    shifted_mean = compute_means(shifted)
    centered = shifted - shifted_mean.index_select(0, range_index)
    variance = compute_means(centered * centered)
    is_constant = variance == 0
    # The gradient of the square root is infinite at zero.
    std = variance.masked_fill(is_constant, 1).sqrt().masked_fill(is_constant, 0)
    # The initial values are infinite, since one that ties with the extreme would get part of its gradient.
    minimum = (zeros + torch.inf).scatter_reduce(0, range_index, value, "amin").where(is_nonempty, 0)
    maximum = (zeros - torch.inf).scatter_reduce(0, range_index, value, "amax").where(is_nonempty, 0)
    mean = first + shifted_mean
    return torch.stack([mean, std, minimum, maximum, first, last, first_time, last_time], dim=1)

"""The neighbour search as a `torch.library` operator."""

from typing import Any

import torch
from torch import Tensor

from cograph.errors import InputError
from cograph.ops import triton
from cograph.ops.library import load_kernels, register_operator
from cograph.ops.ranges import Ranges


def find_neighbors(
    time: Tensor, variate: Tensor, batch: Tensor, tolerance: Tensor, rule: Tensor
) -> tuple[Ranges, Ranges]:
    """Find every point's intra and inter neighbours within its observation, including the point itself.

    Inter neighbours are the `k` points nearest in time, or all within `radius`. Intra neighbours are the
    points of the same variate, or the `intra_k` nearest of them. Points that tie with the farthest neighbour
    are included. With `causal`, only points at the same time or earlier are candidates. Two distances tie if
    they differ by at most `max(tolerance, 8 * eps * max |t|)` of their observation, with float64's `eps`.

    Rows may be in any order. The search takes linear time if they are sorted by observation and time.

    Args:
        time: The float64 time of each point, shape `[N]`.
        variate: The int64 variate code of each point, shape `[N]`.
        batch: The int64 observation index of each point, from 0 to `G - 1`, shape `[N]`.
        tolerance: The float64 tie tolerance of each observation, shape `[G]`.
        rule: A float64 row `(k, radius, intra_k, causal)` for each observation, shape `[G, 4]`. A negative
            `radius` selects `k`, and an `intra_k` of 0 selects the whole variate.

    Returns:
        The intra ranges, over a stable sort by (observation, variate, time), and the inter ranges, over a
        stable sort by (observation, time).

    Raises:
        InputError: If the shapes are inconsistent, a time is not finite, `batch` is out of range or a rule is
            invalid. The Triton kernel checks no values, to avoid synchronising: there, invalid values give
            meaningless ranges, but no out-of-bounds access.

    Example:
        >>> time = torch.tensor([0.0, 1.0, 5.0])
        >>> variate = torch.tensor([0, 1, 0])
        >>> batch = torch.tensor([0, 0, 0])
        >>> rule = torch.tensor([[2.0, -1.0, 0.0, 0.0]])
        >>> intra, inter = find_neighbors(time, variate, batch, torch.zeros(1), rule)
        >>> inter.start.tolist(), inter.stop.tolist()
        ([0, 0, 1], [2, 2, 3])
    """
    intra_start, intra_stop, intra_order, inter_start, inter_stop, inter_order = _search_neighbors(
        time.detach().double(), variate.long(), batch.long(), tolerance.double(), rule.double()
    )
    return (
        Ranges(intra_start, intra_stop, intra_order, intra_order),
        Ranges(inter_start, inter_stop, inter_order, inter_order),
    )


def _fake_search_neighbors(time: Tensor, *_: Any) -> tuple[Tensor, ...]:
    return tuple(time.new_empty(time.shape, dtype=torch.int64) for _ in range(6))


@register_operator("find_neighbors", _fake_search_neighbors)
def _search_neighbors(
    time: Tensor, variate: Tensor, batch: Tensor, tolerance: Tensor, rule: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor]:
    arguments = (time, variate, batch, tolerance, rule)
    if (
        (time.dim(), tolerance.dim()) != (1, 1)
        or not time.shape == variate.shape == batch.shape
        or rule.shape != (tolerance.size(0), 4)
    ):
        raise InputError(
            "find_neighbors takes time, variate and batch of shape [N], tolerance [G] and rule [G, 4]; got "
            f"{', '.join(str(list(tensor.shape)) for tensor in arguments)}."
        )
    if time.is_cuda and triton.is_available(time.device):
        return load_kernels("triton.search").find_neighbors(*arguments)
    arrays = (tensor.contiguous().numpy(force=True) for tensor in arguments)
    columns: Any = tuple(map(torch.from_numpy, load_kernels("cpu.search").find_neighbors(*arrays)))
    return columns if time.is_cpu else tuple(column.to(time.device) for column in columns)

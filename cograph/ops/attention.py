"""The public functions of attention over ranges."""

from typing import Literal

import torch
from torch import Tensor

from cograph.errors import InputError
from cograph.ops.attention_operator import apply_attention, apply_self_attention
from cograph.ops.library import get_autocast_dtype
from cograph.ops.ranges import Ranges

Backend = Literal["numba", "triton", "tiles"]


def range_attention(
    q: Tensor, k: Tensor, v: Tensor, start: Tensor, stop: Tensor, backend: Backend | None = None
) -> Tensor:
    r"""Attend from query `i` to the keys `start[i]` to `stop[i] - 1`, storing nothing for each pair.

    $$o_i = \sum_{j = start_i}^{stop_i - 1} \mathrm{softmax}_j(q_i \cdot k_j / \sqrt{D}) \, v_j$$

    `Nq` and `Nk` are the numbers of queries and keys, `H` is the number of heads and `D` the head size.
    Under autocast, `q`, `k` and `v` are cast as for a matrix product.

    Args:
        q: Queries, shape `[Nq, H, D]`.
        k: Keys, shape `[Nk, H, D]`.
        v: Values, shape `[Nk, H, D]`.
        start: Non-decreasing int32 or int64 index of each query's first key, shape `[Nq]`.
        stop: Non-decreasing exclusive end of each range, shape `[Nq]`, with `0 <= start <= stop <= Nk`.
        backend: `"numba"` (CPU, not float64), `"triton"` (NVIDIA Ampere or later, not float64, `D <= 256`)
            or `"tiles"` (any device and floating-point dtype). By default, the first of these that applies.

    Returns:
        The output, shape `[Nq, H, D]`. It is zero for a query whose range is empty.

    Raises:
        InputError: If shapes, dtypes or devices are inconsistent, if a range is out of bounds or decreases,
            or if `backend` does not support the inputs.

    Example:
        >>> q, k, v = torch.randn(3, 4, 2, 16)
        >>> start = torch.tensor([0, 0, 1, 3])
        >>> stop = torch.tensor([2, 3, 3, 4])
        >>> range_attention(q, k, v, start, stop).shape
        torch.Size([4, 2, 16])
    """
    arguments = {"q": q, "k": k, "v": v, "start": start, "stop": stop}
    for name, argument in arguments.items():
        if not isinstance(argument, Tensor):
            raise InputError(
                f"q, k, v, start and stop must be tensors, but {name} is a {type(argument).__name__}. "
                "Convert it with torch.as_tensor."
            )
    if start.dtype not in (torch.int32, torch.int64) or stop.dtype not in (torch.int32, torch.int64):
        raise InputError(f"start and stop must be int64 or int32; got {start.dtype} and {stop.dtype}.")
    return _attend(q, k, v, Ranges(start.long(), stop.long()), backend, validate=True)


def attend(q: Tensor, k: Tensor, v: Tensor, ranges: Ranges, backend: Backend | None = None) -> Tensor:
    """Compute `range_attention` for ranges that are known to be valid, such as those of `find_neighbors`.

    The values in `ranges` are not checked. Invalid ones give a meaningless result, but never an out-of-bounds
    memory access.

    Args:
        q: Queries, shape `[Nq, H, D]`.
        k: Keys, shape `[Nk, H, D]`.
        v: Values, shape `[Nk, H, D]`.
        ranges: The keys that each query attends to.
        backend: As in `range_attention`.

    Returns:
        The output, shape `[Nq, H, D]`. Row `i` belongs to row `i` of `q`, whatever `ranges.query_order` is.

    Raises:
        InputError: If shapes, dtypes or devices are inconsistent, or `backend` does not support the inputs.
    """
    return _attend(q, k, v, ranges, backend, validate=False)


def self_attend(qkv: Tensor, ranges: Ranges, backend: Backend | None = None) -> Tensor:
    """Compute `attend(*qkv.unbind(1), ranges)` with a single gradient tensor and no copy.

    Args:
        qkv: Packed queries, keys and values, shape `[N, 3, H, D]`.
        ranges: The keys that each query attends to. Its values are not checked.
        backend: As in `range_attention`.

    Returns:
        The output, shape `[N, H, D]`.

    Raises:
        InputError: If shapes, dtypes or devices are inconsistent, or `backend` does not support the inputs.
    """
    if qkv.dim() != 4 or qkv.size(1) != 3:
        raise InputError(f"qkv must have shape [N, 3, H, D]; got {list(qkv.shape)}.")
    return apply_self_attention(_apply_autocast(qkv), *ranges, backend)


def _attend(
    q: Tensor, k: Tensor, v: Tensor, ranges: Ranges, backend: Backend | None, validate: bool
) -> Tensor:
    q, k, v = map(_apply_autocast, (q, k, v))
    return apply_attention(q, k, v, *ranges, backend, validate)


def _apply_autocast(tensor: Tensor) -> Tensor:
    dtype = get_autocast_dtype(tensor) if tensor.is_floating_point() else None
    return tensor if dtype is None else tensor.to(dtype)

"""Argument validation for attention over ranges."""

import torch
from torch import Tensor

from cograph.errors import InputError
from cograph.ops.ranges import Ranges

_FLOAT_DTYPES = (torch.float32, torch.bfloat16, torch.float16, torch.float64)


def check_layout(q: Tensor, k: Tensor, v: Tensor, ranges: Ranges) -> None:
    """Check the shapes, dtypes and devices that the kernels rely on, without reading any value."""
    if q.dim() != 3 or k.shape != v.shape or q.shape[1:] != k.shape[1:]:
        raise InputError(
            "q must have shape [Nq, H, D], and k and v shape [Nk, H, D]; "
            f"got {list(q.shape)}, {list(k.shape)} and {list(v.shape)}."
        )
    if q.dtype not in _FLOAT_DTYPES or not q.dtype == k.dtype == v.dtype:
        raise InputError(
            f"q, k and v must have the same floating-point dtype; got {q.dtype}, {k.dtype} and {v.dtype}."
        )
    device = q.device
    if any(tensor is not None and tensor.device != device for tensor in (k, v, *ranges)):
        raise InputError(f"k, v and the ranges must be on the device of q. Move them to {device}.")
    for name, tensor, indexed in zip(ranges._fields, ranges, (q, q, q, k), strict=True):
        if tensor is not None and (tensor.shape != indexed.shape[:1] or tensor.dtype != torch.int64):
            row_kind = "keys" if name == "key_order" else "queries"
            raise InputError(
                f"{name} must hold one int64 for each of the {indexed.size(0)} {row_kind}; "
                f"got {tensor.dtype} of shape {list(tensor.shape)}."
            )


def check_bounds(start: Tensor, stop: Tensor, num_keys: int) -> None:
    """Check that `0 <= start <= stop <= num_keys` and that `start` and `stop` never decrease."""
    is_out_of_bounds = (start < 0) | (stop < start) | (stop > num_keys)
    is_invalid = is_out_of_bounds.clone()
    is_invalid[1:] |= (start[1:] < start[:-1]) | (stop[1:] < stop[:-1])
    if not is_invalid.any():
        return
    index = int(is_invalid.nonzero()[0])
    description = f"Range {index} is [{int(start[index])}, {int(stop[index])})"
    if is_out_of_bounds[index]:
        raise InputError(
            f"{description}, out of bounds: it must satisfy 0 <= start <= stop <= {num_keys}, the key count."
        )
    raise InputError(
        f"{description}, after [{int(start[index - 1])}, {int(stop[index - 1])}), but start and stop must "
        "never decrease. Sort the queries by range, and put an empty range at the stop of the previous one."
    )

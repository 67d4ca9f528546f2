"""Allocation of output tensors."""

from collections.abc import Sequence
from math import prod

import numpy as np
import torch
from torch import Tensor

_MIN_HUGE_PAGE_BYTES = 2**25  # bytes from which the C library maps new pages for every allocation
_CACHE_LINE_BYTES = 64


def empty_like(
    tensor: Tensor, shape: Sequence[int] | None = None, dtype: torch.dtype | None = None
) -> Tensor:
    """Return a contiguous, uninitialised tensor, by default with the shape and dtype of `tensor`.

    Large CPU tensors are allocated by NumPy, which requests huge pages. With ordinary pages, the page faults
    cost about as much as the attention that fills them.
    """
    shape = tensor.shape if shape is None else shape
    dtype = dtype or tensor.dtype
    num_bytes = prod(shape) * dtype.itemsize
    if num_bytes < _MIN_HUGE_PAGE_BYTES or not tensor.is_cpu:
        return tensor.new_empty(shape, dtype=dtype)
    buffer = np.empty(num_bytes + _CACHE_LINE_BYTES, np.uint8)
    alignment_offset = -buffer.ctypes.data % _CACHE_LINE_BYTES
    storage = torch.from_numpy(buffer[alignment_offset : alignment_offset + num_bytes]).untyped_storage()
    flat = torch.empty(0, dtype=dtype, device="cpu").set_(storage)
    return flat.resize_(tuple(shape))  # a view could not be modified in place under autograd

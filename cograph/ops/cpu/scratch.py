"""One thread's scratch memory for attention."""

from typing import NamedTuple

import numpy as np

from cograph.ops.cpu.compiler import subroutine
from cograph.ops.cpu.plan import BLOCK_SIZE
from cograph.ops.cpu.vectors import LANES, VECTOR_BYTES

_CACHE_LINE_BYTES = 64
KEY_PADDING = 4  # the softmax rounds a tile's key count up to a multiple of this


class Scratch(NamedTuple):
    """Addresses of contiguous float32 matrices. The forward pass allocates only the first six."""

    packed: int  # [D / 2, LANES, 2]: a tile's rows, packed for dot products
    q: int  # [BLOCK_SIZE + LANES, D]
    result: int  # like q: the output, or the gradient of q
    weights: int  # [capacity + KEY_PADDING, LANES]
    k: int  # [capacity + KEY_PADDING, D]
    v: int  # like k
    grad: int  # like q
    dscores: int  # like weights: first the gradient of the weights, then that of the scores
    dk: int  # like k
    dv: int  # like k


def _get_buffer_sizes(capacity: int, row_bytes: int) -> tuple[int, int, int, int]:
    """Return the bytes of a tile's rows, a block's queries, a tile's weights and a block's keys.

    All are multiples of the cache line size.
    """
    num_keys = capacity + KEY_PADDING
    weight_bytes = (num_keys * VECTOR_BYTES | _CACHE_LINE_BYTES - 1) + 1
    key_bytes = (num_keys * row_bytes | _CACHE_LINE_BYTES - 1) + 1
    return LANES * row_bytes, (BLOCK_SIZE + LANES) * row_bytes, weight_bytes, key_bytes


_get_buffer_sizes_compiled = subroutine(_get_buffer_sizes)


def allocate_scratch(capacity: int, row_bytes: int, for_backward: bool) -> np.ndarray:
    """Allocate the memory that `partition_scratch` divides, for heads of `row_bytes` bytes."""
    tile_bytes, query_bytes, weight_bytes, key_bytes = _get_buffer_sizes(capacity, row_bytes)
    forward_bytes = tile_bytes + 2 * query_bytes + weight_bytes + 2 * key_bytes
    backward_bytes = query_bytes + weight_bytes + 2 * key_bytes if for_backward else 0
    return np.empty(_CACHE_LINE_BYTES + forward_bytes + backward_bytes, np.uint8)


@subroutine
def partition_scratch(address: int, capacity: int, row_bytes: int) -> Scratch:
    """Divide the memory at `address` into buffers that are aligned to cache lines."""
    tile_bytes, query_bytes, weight_bytes, key_bytes = _get_buffer_sizes_compiled(capacity, row_bytes)
    packed = (address + _CACHE_LINE_BYTES - 1) & -_CACHE_LINE_BYTES
    q = packed + tile_bytes
    result = q + query_bytes
    weights = result + query_bytes
    k = weights + weight_bytes
    v = k + key_bytes
    grad = v + key_bytes
    dscores = grad + query_bytes
    dk = dscores + weight_bytes
    dv = dk + key_bytes
    return Scratch(packed, q, result, weights, k, v, grad, dscores, dk, dv)

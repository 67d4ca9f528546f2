"""Counting sort of rows by small integer keys: one pass counts the keys, and a second moves the rows."""

import numpy as np

from cograph.ops.cpu.compiler import kernel


def sort_by_key(keys: np.ndarray, num_keys: int, order: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Sort the permutation `order` stably by its rows' `keys`, which are from 0 to `num_keys - 1`.

    Returns:
        The sorted permutation, and the position at which each key ends, shape `[num_keys]`.
    """
    sorted_order = np.empty_like(order)
    offsets = np.zeros(num_keys + 1, np.int64)
    _counting_sort(keys, order, offsets, sorted_order)
    return sorted_order, offsets[:-1]


@kernel
def is_in_bounds(values: np.ndarray, limit: int) -> bool:
    """Return whether every value is from 0 to `limit - 1`."""
    sign_bits = 0
    for i in range(len(values)):
        sign_bits |= values[i] | (limit - 1 - values[i])
    return sign_bits >= 0


@kernel
def _counting_sort(keys: np.ndarray, order: np.ndarray, offsets: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(keys)):
        offsets[np.uint64(keys[row] + 1)] += 1
    for index in range(1, len(offsets)):
        offsets[index] += offsets[index - 1]
    for position in range(len(order)):
        row = order[position]
        key = np.uint64(keys[np.uint64(row)])  # unsigned, so that Numba emits no check for a negative index
        out[np.uint64(offsets[key])] = row
        offsets[key] += 1

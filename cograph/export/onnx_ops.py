"""Sorting, searching and indexing in ONNX operators, which the translations share."""

from typing import Any

import numpy as np
import onnx_ir as ir
from onnxscript import opset18 as op

OPSET_VERSION = 18
Value = Any  # a traced tensor of onnxscript, whose operators add nodes to the graph


def make_constant(value: Any, dtype: Any = np.float64) -> Value:
    """Return a constant. The exporter would round a Python float to float32 before casting it."""
    return op.Constant(value=ir.tensor(np.array(value, dtype)))


def get_size(x: Value, axis: int = 0) -> Value:
    """Return one size of `x`, with the shape `[1]`."""
    return op.Shape(x, start=axis, end=axis + 1 or None)


def make_range(size: Value) -> Value:
    """Return the integers below `size`, which has the shape `[1]`."""
    return op.Range(0, op.Squeeze(size), 1)


def sort_values(x: Value, axis: int = 0, descending: bool = False) -> tuple[Value, Value]:
    """Return the sorted values and their indices. `TopK` is specified to be stable."""
    return op.TopK(x, get_size(x, axis), axis=axis, largest=descending, sorted=True)


def restore_order(x: Value, order: Value) -> Value:
    """Return the vector `out` with `out[order] = x`."""
    return op.ScatterElements(x, order, x)


def search_sorted(
    keys: Value, left_values: Value | None, right_values: Value | None, segments: Value | None = None
) -> list[Value]:
    """Count the sorted keys below each of `left_values`, and at or below each of `right_values`.

    One stable sort merges the three vectors, so the memory is linear in their lengths. With `segments`, the
    non-decreasing segment of each row of all three, rows compare by segment first. The result has an entry
    for each of the two that is not None.
    """
    parts = [part for part in (left_values, keys, right_values) if part is not None]
    key_part = int(left_values is not None)
    sizes = [get_size(part) for part in parts]
    _, order = sort_values(op.Concat(*parts, axis=0))
    if segments is not None:
        _, by_segment = sort_values(op.Gather(op.Concat(*[segments] * len(parts), axis=0), order))
        order = op.Gather(order, by_segment)
    flags = [op.Expand(make_constant(index == key_part, np.int64), size) for index, size in enumerate(sizes)]
    counts = restore_order(op.CumSum(op.Gather(op.Concat(*flags, axis=0), order), 0), order)

    results = []
    if left_values is not None:
        results.append(op.Slice(counts, [0], sizes[0]))
    if right_values is not None:
        total = get_size(counts)
        results.append(op.Slice(counts, op.Sub(total, sizes[-1]), total))
    return results

"""ONNX translations of cograph's operators, and of those of torch that the exporter lacks or gets wrong."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
import torch
from onnxscript import DOUBLE, FLOAT, INT64, script
from onnxscript import opset18 as op

from cograph.data.neighbors import NeighborRule
from cograph.export.onnx_attention import translate_attention
from cograph.export.onnx_ops import (
    Value,
    get_size,
    make_constant,
    make_range,
    restore_order,
    search_sorted,
    sort_values,
)
from cograph.export.onnx_search import translate_search

ERROR_MESSAGE_KEY = "cograph.error_message"  # in the metadata of a node that fails on invalid input
GROUP_BLOCK_SIZE = 16  # rows that use one copy of their group's weights
MAX_VECTOR_ROWS = 2  # so few rows are multiplied one by one, which saves repacking the weights in each call
MAX_SQUARED_MAGNITUDE = 1e150


def create_translations(rule: NeighborRule, num_variates: int) -> dict[Any, Callable[..., Any]]:
    """Return the translation of each operator, for a model whose graphs all have `rule`."""

    def find_neighbors(time: Value, variate: Value, batch: Value, tolerance: Value, _: Value) -> Any:
        return translate_search(time, variate, batch, tolerance, rule, num_variates)

    aten = torch.ops.aten
    cograph = torch.ops.cograph
    return {
        cograph.check_all.default: _check_all,
        cograph.check_length.default: _check_length,
        cograph.find_neighbors.default: find_neighbors,
        cograph.range_attention.default: _attend,
        cograph.self_range_attention.default: _self_attend,
        cograph.grouped_linear.default: _apply_grouped_linear,
        cograph.decayed_cumsum.default: _compute_decayed_cumsum,
        cograph.bisect_ranges.default: _bisect_ranges,
        # Missing, or quadratic in memory.
        aten.searchsorted.Tensor: _search_sorted,
        aten.sort.stable: _sort_stable,
        aten.repeat_interleave.Tensor: _repeat_interleave,
        # The exporter uses ScatterND, whose sums race between ONNX Runtime's threads.
        aten.index_add.default: _index_add,
        # ONNX Runtime has no float64 kernel.
        aten.asinh.default: _asinh,
        # The exporter rounds float64 tensors, or their scalars, to float32.
        aten.isinf.default: _is_infinite,
        aten.clamp.default: _clamp,
        aten.scalar_tensor.default: _make_scalar,
        aten.full_like.default: _fill_like,
        # Faster in ONNX Runtime than the exporter's.
        aten.index_copy.default: _index_copy,
        aten.baddbmm.default: _apply_stacked_linear,
        aten.index_select.default: _index_select,
        aten.stack.default: _stack,
        aten.unbind.int: _unbind,
    }


def _check_all(x: Value, is_valid: Value, message: str) -> Value:
    # ONNX has no assertion, but an index out of bounds is an error that quotes the name of its node.
    error_count = op.ReduceSum(op.Cast(op.Not(is_valid), to=INT64.dtype), keepdims=False)
    checked = op.Gather(op.Unsqueeze(x, [0]), error_count)
    checked.producer().metadata_props[ERROR_MESSAGE_KEY] = message
    return checked


def _check_length(x: Value, reference: Value, message: str) -> Value:
    return _check_all(x, op.Equal(get_size(x), get_size(reference)), message)


def _attend(
    q: Value,
    k: Value,
    v: Value,
    start: Value,
    stop: Value,
    query_order: Value | None,
    key_order: Value | None,
    backend: str | None,
    validate: bool,
) -> tuple[Value, Value]:
    out = translate_attention(q, k, v, start, stop, query_order, key_order)
    return out, op.Gather(out, 0, axis=2)  # the second output serves only the backward pass


def _self_attend(
    qkv: Value,
    start: Value,
    stop: Value,
    query_order: Value | None,
    key_order: Value | None,
    backend: str | None,
) -> tuple[Value, Value]:
    q, k, v = (op.Gather(qkv, index, axis=1) for index in range(3))
    return _attend(q, k, v, start, stop, query_order, key_order, backend, validate=False)


def _apply_grouped_linear(x: Value, weight: Value, bias: Value, group: Value) -> Value:
    """Sort the rows by group, pad each group to whole blocks, and multiply all blocks at once."""
    sorted_group, order = sort_values(group)
    rows = make_range(get_size(group))
    group_zeros = op.Expand(make_constant(0, np.int64), get_size(weight))
    sizes = op.ScatterElements(group_zeros, group, op.Expand(1, get_size(group)), reduction="add")
    padding = op.Mod(op.Neg(sizes), GROUP_BLOCK_SIZE)
    padded_row = op.Add(rows, op.Gather(op.CumSum(padding, 0, exclusive=True), sorted_group))
    padded_zeros = op.Expand(make_constant(0, np.int64), op.ReduceSum(op.Add(sizes, padding)))
    source = op.Reshape(op.ScatterElements(padded_zeros, padded_row, order), [-1, GROUP_BLOCK_SIZE])
    block_group = op.Gather(group, op.Gather(source, 0, axis=1))
    blocks = op.MatMul(op.Gather(x, source), op.Gather(weight, block_group))
    out = op.Gather(op.Flatten(blocks, axis=2), restore_order(padded_row, order))
    return op.Add(out, op.Gather(bias, group))


def _compute_decayed_cumsum(x: Value, decay: Value) -> Value:
    decay = op.Unsqueeze(decay, [2])
    out = op.Expand(op.Unsqueeze(x, [1]), op.Shape(decay))
    return _scan_rows(out, decay, make_range(get_size(x)), make_constant(1, np.int64))


@script()
def _scan_rows(out: FLOAT, decay: FLOAT, rows: INT64, shift: INT64) -> FLOAT:
    """Run the passes of `decayed_cumsum_reference`, until no row has a weight on an earlier one."""
    decay = decay * op.CastLike(op.Unsqueeze(rows > 0, [1, 2]), decay)
    has_weights = op.ReduceMax(decay, keepdims=0) > 0.0
    while has_weights:
        source = op.Max(rows - shift, 0)
        out = out + decay * op.Gather(out, source)
        decay = decay * op.Gather(decay, source)
        shift = shift * 2
        has_weights = op.ReduceMax(decay, keepdims=0) > 0.0
    return out


def _bisect_ranges(time: Value, low: Value, high: Value, limits: Value) -> Value:
    return _bisect_loop(time, low, high, limits, op.ReduceMax(op.Sub(high, low), keepdims=False))


@script()
def _bisect_loop(time: DOUBLE, low: INT64, high: INT64, limits: DOUBLE, length: INT64) -> INT64:
    """Halve `length`, the most by which the result can exceed `low`, until it is 0."""
    is_open = length > 0
    while is_open:
        candidate = op.Min(low + (length + 1) / 2, high)
        low = low + (candidate - low) * op.CastLike(op.Gather(time, candidate - 1) <= limits, low)
        length = length / 2
        is_open = length > 0
    return low


def _search_sorted(
    sorted_sequence: Value,
    self: Value,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Value | None = None,
) -> Value:
    values = op.Reshape(self, [-1])
    sides = (None, values) if right or side == "right" else (values, None)
    return op.Reshape(search_sorted(sorted_sequence, *sides)[0], op.Shape(self), allowzero=True)


def _sort_stable(
    self: Value, stable: bool = True, dim: int = -1, descending: bool = False
) -> tuple[Value, Value]:
    return sort_values(self, dim, descending)


def _repeat_interleave(repeats: Value, output_size: int | None = None) -> Value:
    return search_sorted(op.CumSum(repeats, 0), None, make_range(op.ReduceSum(repeats)))[0]


def _index_add(self: Value, dim: int, index: Value, source: Value, alpha: float = 1) -> Value:
    assert alpha == 1
    rank = len(source.shape)
    if rank > 1:
        other_axes = [axis for axis in range(rank) if axis != dim % rank]
        index = op.Expand(op.Unsqueeze(index, other_axes), op.Shape(source))
    return op.ScatterElements(self, index, source, axis=dim, reduction="add")


def _index_copy(self: Value, dim: int, index: Value, source: Value) -> Value:
    """Scatter only the row numbers, since a gather copies whole rows at a time."""
    size = get_size(self, dim)
    rows = op.ScatterElements(make_range(size), index, op.Add(make_range(get_size(index)), size))
    return op.Gather(op.Concat(self, source, axis=dim), rows, axis=dim)


def _apply_stacked_linear(self: Value, batch1: Value, batch2: Value) -> Value:
    row_count = batch1.shape[1]
    if not isinstance(row_count, int) or row_count > MAX_VECTOR_ROWS:
        return op.Add(op.MatMul(batch1, batch2), self)
    product = op.MatMul(op.Unsqueeze(batch1, [2]), op.Unsqueeze(batch2, [1]))
    return op.Add(op.Squeeze(product, [2]), self)


def _index_select(self: Value, dim: int, index: Value) -> Value:
    return op.Gather(self, index if len(index.shape) else op.Unsqueeze(index, [0]), axis=dim)


def _stack(tensors: Sequence[Value], dim: int = 0) -> Value:
    if dim == 0 and len(tensors[0].shape) == 1:
        shape = op.Concat(make_constant([len(tensors)], np.int64), get_size(tensors[0]), axis=0)
        return op.Reshape(op.Concat(*tensors, axis=0), shape, allowzero=True)
    return op.Concat(*(op.Unsqueeze(tensor, [dim]) for tensor in tensors), axis=dim)


def _unbind(self: Value, dim: int = 0) -> list[Value]:
    return [op.Gather(self, index, axis=dim) for index in range(self.shape[dim])]


def _asinh(self: Value) -> Value:
    if self.dtype != ir.DataType.DOUBLE:
        return op.Asinh(self)
    magnitude = op.Abs(self)
    clipped = op.Min(magnitude, make_constant(MAX_SQUARED_MAGNITUDE))
    # The ratio is exactly 1 below the limit. Above it, the function is a logarithm plus a constant.
    ratio = op.Max(op.Div(magnitude, make_constant(MAX_SQUARED_MAGNITUDE)), make_constant(1))
    root = op.Sqrt(op.Add(op.Mul(clipped, clipped), make_constant(1)))
    return op.Mul(op.Sign(self), op.Add(op.Log(op.Add(clipped, root)), op.Log(ratio)))


def _is_infinite(self: Value) -> Value:
    return op.IsInf(self)


def _clamp(self: Value, min: float | None = None, max: float | None = None) -> Value:
    clamped = self if min is None else op.Max(self, _cast_scalar(min, self.dtype))
    return clamped if max is None else op.Min(clamped, _cast_scalar(max, self.dtype))


def _make_scalar(
    s: float, dtype: int = ir.DataType.FLOAT, layout: str = "", device: str = "", pin_memory: bool = False
) -> Value:
    return _cast_scalar(s, ir.DataType(dtype))


def _fill_like(
    self: Value,
    fill_value: float,
    dtype: int = -1,
    layout: str = "",
    device: str = "",
    pin_memory: bool = False,
    memory_format: str = "",
) -> Value:
    return op.Expand(
        _cast_scalar(fill_value, self.dtype if dtype == -1 else ir.DataType(dtype)), op.Shape(self)
    )


def _cast_scalar(value: Any, dtype: ir.DataType) -> Value:
    """Convert a Python number, or a size that is known only at run time."""
    return op.Cast(value, to=dtype) if isinstance(value, ir.Value) else make_constant(value, dtype.numpy())

# mypy: allow-untyped-defs
# Triton reads the annotations of a kernel as its own types, so only compile-time constants have one.
"""The grouped linear layer on CUDA, over the rows sorted by group.

For the product, a program takes `_BLOCK_ROWS` sorted rows and a block of outputs, and loops over the groups
among those rows. For the weight gradient, it takes one part of a group's rows and a block of its weights.
Torch sums the parts, so there are no atomics.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd.function import once_differentiable

from cograph.ops.triton.launch import launch_kernel
from cograph.ops.triton.tiles import matmul

_BLOCK_ROWS = tl.constexpr(64)
_BLOCK_INPUTS = tl.constexpr(32)
_ROWS_PER_PART = 256  # on average
_MAX_PARTIAL_ELEMENTS = 2**24  # of the gradients of all parts


class GroupedLinear(torch.autograd.Function):
    """`grouped_linear` in `dtype`. Codes that are out of range are clamped."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, group: Tensor, dtype: torch.dtype
    ) -> Tensor:
        """Return the `[N, O]` output."""
        num_groups = weight.size(0)
        key_dtype = torch.int16 if num_groups < 2**15 else torch.int32  # a radix sort has a pass per byte
        sorted_group, order = group.clamp(0, num_groups - 1).to(key_dtype).sort(stable=True)
        x = x.to(dtype).contiguous()
        weight = weight.to(dtype)
        ctx.save_for_backward(x, weight, sorted_group, order)
        return _apply_weights(x, weight, bias.contiguous(), sorted_group, order)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        """Return the gradients of `x`, `weight` and `bias`."""
        x, weight, sorted_group, order = ctx.saved_tensors
        needs_dx, needs_dweight, needs_dbias, *_ = ctx.needs_input_grad
        grad = grad.contiguous()
        dx = _apply_weights(grad, weight.mT, None, sorted_group, order) if needs_dx else None
        if not (needs_dweight or needs_dbias):
            return dx, None, None, None, None
        dweight, dbias = _sum_outer_products(x, grad, sorted_group, order, weight.size(0))
        return dx, dweight, dbias, None, None


def _get_block_outputs(num_outputs: int) -> int:
    return 32 if num_outputs <= 64 else 128


def _apply_weights(
    x: Tensor, weight: Tensor, bias: Tensor | None, sorted_group: Tensor, order: Tensor
) -> Tensor:
    num_rows, num_inputs = x.shape
    num_outputs = weight.size(2)
    out = x.new_empty(num_rows, num_outputs)
    block_outputs = _get_block_outputs(num_outputs)
    grid = triton.cdiv(num_rows, _BLOCK_ROWS.value), triton.cdiv(num_outputs, block_outputs)
    launch_kernel(
        grouped_product_kernel, grid, x, weight, bias, out, sorted_group, order,
        num_rows, num_inputs, num_outputs, *weight.stride(), block_outputs, num_stages=2,
    )  # fmt: skip
    return out


def _sum_outer_products(
    x: Tensor, grad: Tensor, sorted_group: Tensor, order: Tensor, num_groups: int
) -> tuple[Tensor, Tensor]:
    """Return the float32 gradients of the weights and of the bias."""
    num_rows, num_inputs = x.shape
    num_outputs = grad.size(1)
    shape = num_groups, num_inputs + 1, num_outputs  # the last row is the bias
    max_parts = _MAX_PARTIAL_ELEMENTS // (num_groups * (num_inputs + 1) * num_outputs)
    num_parts = max(1, min(max_parts, num_rows // (num_groups * _ROWS_PER_PART)))
    parts = x.new_empty(num_parts, *shape, dtype=torch.float32)
    groups = torch.arange(num_groups + 1, dtype=sorted_group.dtype, device=x.device)
    ptr = torch.searchsorted(sorted_group, groups)
    block_outputs = _get_block_outputs(num_outputs)
    num_input_blocks = triton.cdiv(num_inputs, _BLOCK_INPUTS.value)
    grid = num_parts * num_groups, num_input_blocks, triton.cdiv(num_outputs, block_outputs)
    launch_kernel(
        outer_product_kernel, grid, x, grad, parts, ptr, order,
        num_parts, num_groups, num_inputs, num_outputs, block_outputs, num_stages=2,
    )  # fmt: skip
    return parts[:, :, :-1].sum(0), parts[:, :, -1].sum(0)


@triton.jit
def _load_block(base, rows, row_mask, columns, num_columns):
    mask = row_mask[:, None] & (columns < num_columns)[None, :]
    return tl.load(base + rows[:, None] * num_columns + columns[None, :], mask=mask, other=0.0)


@triton.jit(do_not_specialize=["num_rows"])
def grouped_product_kernel(
    x, weight, bias, out, sorted_group, order, num_rows, num_inputs, num_outputs,
    group_stride, input_stride, output_stride, BLOCK_OUTPUTS: tl.constexpr,
):  # fmt: skip
    """Write `BLOCK_OUTPUTS` columns of `_BLOCK_ROWS` rows of `out`."""
    first_position = tl.program_id(0).to(tl.int64) * _BLOCK_ROWS
    positions = first_position + tl.arange(0, _BLOCK_ROWS)
    is_valid = positions < num_rows
    rows = tl.load(order + positions, mask=is_valid, other=0)
    groups = tl.load(sorted_group + positions, mask=is_valid, other=-1).to(tl.int64)
    outputs = tl.program_id(1) * BLOCK_OUTPUTS + tl.arange(0, BLOCK_OUTPUTS)
    group = tl.max(groups, 0)
    while group >= 0:
        is_member = groups == group
        result = tl.zeros([_BLOCK_ROWS, BLOCK_OUTPUTS], tl.float32)
        for offset in range(0, num_inputs, _BLOCK_INPUTS):
            inputs = offset + tl.arange(0, _BLOCK_INPUTS)
            indices = group * group_stride + inputs[:, None] * input_stride + outputs[None, :] * output_stride
            is_weight = (inputs < num_inputs)[:, None] & (outputs < num_outputs)[None, :]
            weights = tl.load(weight + indices, mask=is_weight, other=0.0)
            result = matmul(_load_block(x, rows, is_member, inputs, num_inputs), weights, result)
        if bias is not None:
            offsets = tl.load(bias + group * num_outputs + outputs, mask=outputs < num_outputs, other=0.0)
            result += offsets.to(tl.float32)[None, :]
        mask = is_member[:, None] & (outputs < num_outputs)[None, :]
        tl.store(out + rows[:, None] * num_outputs + outputs[None, :], result, mask=mask)
        group = tl.max(tl.where(groups < group, groups, -1), 0)


@triton.jit(do_not_specialize=["num_parts", "num_groups"])
def outer_product_kernel(
    x, grad, parts, ptr, order, num_parts, num_groups, num_inputs, num_outputs, BLOCK_OUTPUTS: tl.constexpr
):
    """Write one block of `parts`. A group's blocks of rows are assigned to its parts in turn."""
    part = tl.program_id(0) // num_groups
    group = tl.program_id(0) % num_groups
    inputs = tl.program_id(1) * _BLOCK_INPUTS + tl.arange(0, _BLOCK_INPUTS)
    outputs = tl.program_id(2) * BLOCK_OUTPUTS + tl.arange(0, BLOCK_OUTPUTS)
    start = tl.load(ptr + group)
    stop = tl.load(ptr + group + 1)
    dweight = tl.zeros([_BLOCK_INPUTS, BLOCK_OUTPUTS], tl.float32)
    dbias = tl.zeros([BLOCK_OUTPUTS], tl.float32)
    for offset in range(start + part * _BLOCK_ROWS, stop, num_parts * _BLOCK_ROWS):
        positions = offset + tl.arange(0, _BLOCK_ROWS)
        rows = tl.load(order + positions, mask=positions < stop, other=0)
        values = _load_block(x, rows, positions < stop, inputs, num_inputs)
        gradient = _load_block(grad, rows, positions < stop, outputs, num_outputs)
        dweight = matmul(tl.trans(values), gradient, dweight)
        dbias += tl.sum(gradient.to(tl.float32), 0)
    parts += tl.program_id(0).to(tl.int64) * (num_inputs + 1) * num_outputs
    mask = (inputs < num_inputs)[:, None] & (outputs < num_outputs)[None, :]
    tl.store(parts + inputs[:, None] * num_outputs + outputs[None, :], dweight, mask=mask)
    if tl.program_id(1) == 0:
        tl.store(parts + num_inputs * num_outputs + outputs, dbias, mask=outputs < num_outputs)

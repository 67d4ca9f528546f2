"""A linear layer whose weights depend on each row's group."""

from typing import Any

import torch
from torch import Tensor

from cograph.errors import InputError
from cograph.ops import triton
from cograph.ops.library import (
    can_use_kernel,
    can_use_triton,
    get_autocast_dtype,
    load_kernels,
    register_operator,
)
from cograph.ops.reference.grouped import grouped_linear_reference


def grouped_linear(x: Tensor, weight: Tensor, bias: Tensor, group: Tensor) -> Tensor:
    """Compute `out[n] = x[n] @ weight[group[n]] + bias[group[n]]` without copying the weights for each row.

    Args:
        x: Input rows in any order, shape `[N, I]`.
        weight: The weight matrix of each of `V` groups, shape `[V, I, O]`.
        bias: The bias of each group, shape `[V, O]`.
        group: The integer group code of each row, from 0 to `V - 1`, shape `[N]`.

    Returns:
        The output, shape `[N, O]`.

    Raises:
        InputError: If the shapes are inconsistent or `group` is floating-point. On the CPU, also if dtypes or
            devices differ or a code is out of range.

    Example:
        >>> weight = torch.tensor([[[2.0]], [[10.0]]])
        >>> group = torch.tensor([1, 0, 1])
        >>> grouped_linear(torch.ones(3, 1), weight, torch.zeros(2, 1), group).flatten()
        tensor([10.,  2., 10.])
    """
    if (
        (x.dim(), weight.dim()) != (2, 3)
        or x.size(1) != weight.size(1)
        or bias.shape != (weight.size(0), weight.size(2))
        or group.shape != x.shape[:1]
        or group.is_floating_point()
    ):
        raise InputError(
            "grouped_linear takes x [N, I], weight [V, I, O], bias [V, O] and integer group [N]; got "
            f"{list(x.shape)}, {list(weight.shape)}, {list(bias.shape)}, {group.dtype} {list(group.shape)}."
        )
    dtype = get_autocast_dtype(x)
    if all(map(can_use_triton, (x, weight, bias, group))) and x.dtype in triton.DTYPES:
        return load_kernels("triton.grouped").GroupedLinear.apply(x, weight, bias, group, dtype or x.dtype)
    if not x.is_cpu:
        return grouped_linear_reference(x, weight, bias, group.long())
    if dtype is not None:
        x = x.to(dtype)
        weight = weight.to(dtype)
        bias = bias.to(dtype)
    has_same_dtype = x.is_floating_point() and x.dtype == weight.dtype == bias.dtype
    if not (has_same_dtype and weight.is_cpu and bias.is_cpu and group.is_cpu):
        raise InputError(
            "x, weight and bias must have the same floating-point dtype, and be on the device of group; got "
            f"x {x.dtype} on {x.device}, weight {weight.dtype} on {weight.device}, "
            f"bias {bias.dtype} on {bias.device} and group on {group.device}."
        )
    if x.dtype != torch.float64:
        return _forward(x, weight, bias, group.long())
    if can_use_kernel(group):
        check_codes(group, len(weight))
    return grouped_linear_reference(x, weight, bias, group.long())


def check_codes(codes: Tensor, num_codes: int) -> None:
    """Raise `InputError` unless all `codes` are from 0 to `num_codes - 1`.

    `codes` must be on the CPU, where reading them needs no device synchronisation.
    """
    if not load_kernels("cpu.sorting").is_in_bounds(codes.long().contiguous().numpy(), num_codes):
        raise InputError(
            f"Variate or group codes must be from 0 to {num_codes - 1}; got codes from {int(codes.min())} to "
            f"{int(codes.max())}. Build the model with more variates, or recode them."
        )


def _fake_forward(x: Tensor, weight: Tensor, bias: Tensor, group: Tensor) -> Tensor:
    return x.new_empty(x.size(0), weight.size(2))


@register_operator("grouped_linear", _fake_forward)
def _forward(x: Tensor, weight: Tensor, bias: Tensor, group: Tensor) -> Tensor:
    check_codes(group, len(weight))
    matmul = load_kernels("cpu.matmul")
    groups = matmul.sort_groups(group, len(weight))
    return matmul.apply_weights(x.float(), weight.float(), bias.float(), groups).to(x.dtype)


def _fake_backward(
    grad: Tensor, x: Tensor, weight: Tensor, group: Tensor, needs_dx: bool
) -> tuple[Tensor, ...]:
    dbias = x.new_empty(weight.size(0), weight.size(2))
    return x.new_empty(x.shape if needs_dx else 0), x.new_empty(weight.shape), dbias


@register_operator("grouped_linear_backward", _fake_backward)
def _backward(
    grad: Tensor, x: Tensor, weight: Tensor, group: Tensor, needs_dx: bool
) -> tuple[Tensor, Tensor, Tensor]:
    matmul = load_kernels("cpu.matmul")
    grad = grad.float().contiguous()
    groups = matmul.sort_groups(group, len(weight))
    dx = matmul.apply_weights(grad, weight.float().mT, None, groups) if needs_dx else x.new_empty(0)
    dweight = matmul.sum_outer_products(x.float(), grad, groups)
    ones = grad.new_ones(1).expand(len(x), 1)
    dbias = matmul.sum_outer_products(ones, grad, groups).squeeze(1)
    return dx.to(x.dtype), dweight.to(x.dtype), dbias.to(x.dtype)


def _setup_context(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
    x, weight, _, group = inputs
    ctx.save_for_backward(x, weight, group)


def _compute_gradients(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    needs_dx = ctx.needs_input_grad[0]
    dx, dweight, dbias = _backward(grad, *ctx.saved_tensors, needs_dx)
    return dx if needs_dx else None, dweight, dbias, None


torch.library.register_autograd(_forward, _compute_gradients, setup_context=_setup_context)

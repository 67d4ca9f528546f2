"""Attention over ranges as `torch.library` operators, and backend selection.

A backend is a module with two functions, which are never called with an empty tensor:

- `forward(q, k, v, ranges)` returns the output `[Nq, H, D]` and `lse`, a float32 `[Nq, H]` tensor in which it
  may save the log-sum-exp of the scores for its backward pass.
- `backward(grad_out, q, k, v, out, lse, ranges, dq, dk, dv)` overwrites the last three, which may be strided.
"""

from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from cograph.errors import InputError
from cograph.ops import threads, triton  # noqa: F401  (`threads` must register its hook before any fork)
from cograph.ops.attention_checks import check_bounds, check_layout
from cograph.ops.library import is_traced, load_kernels, register_operator
from cograph.ops.memory import empty_like
from cograph.ops.ranges import Ranges

_BACKEND_MODULES = {"numba": "cpu.attention", "triton": "triton.attention", "tiles": "tiles"}


def _select_backend(name: str | None, q: Tensor) -> ModuleType:
    """Return the module of backend `name`, or of the fastest backend that supports `q` if it is None."""
    can_use_numba = q.is_cpu and q.dtype != torch.float64
    if name is None:
        if can_use_numba:
            name = "numba"
        elif triton.supports_attention(q):
            name = "triton"
        else:
            name = "tiles"
    elif name not in _BACKEND_MODULES:
        raise InputError(f"backend must be 'numba', 'triton', 'tiles' or None; got {name!r}.")
    elif name == "numba" and not can_use_numba:
        raise InputError(f"backend='numba' does not support {q.dtype} on {q.device}. Use backend='tiles'.")
    return load_kernels(_BACKEND_MODULES[name])


def _allocate_outputs(q: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    """Return uninitialised `out` and `lse`. This is also the fake implementation of the forward operator."""
    return q.new_empty(q.shape), q.new_empty(q.shape[:2], dtype=torch.float32)


def _run_forward(
    q: Tensor, k: Tensor, v: Tensor, ranges: Ranges, backend: str | None
) -> tuple[Tensor, Tensor]:
    module = _select_backend(backend, q)
    if q.numel() and k.numel():
        return module.forward(q, k, v, ranges)
    out, lse = _allocate_outputs(q)
    return out.zero_(), lse.zero_()


def _run_backward(
    grad: Tensor,
    inputs: tuple[Tensor, ...],
    out: Tensor,
    lse: Tensor,
    ranges: Ranges,
    backend: str | None,
    gradients: tuple[Tensor, ...],
) -> None:
    """Overwrite `gradients` with those of `inputs`, which are `(q, k, v)`."""
    q, k, v = inputs
    if q.numel() and k.numel() and v.numel():
        _select_backend(backend, q).backward(grad, q, k, v, out, lse, ranges, *gradients)
    else:
        for gradient in gradients:
            gradient.zero_()


def _attention_forward(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    start: Tensor,
    stop: Tensor,
    query_order: Tensor | None,
    key_order: Tensor | None,
    backend: str | None,
    validate: bool,
) -> tuple[Tensor, Tensor]:
    ranges = Ranges(start, stop, query_order, key_order)
    check_layout(q, k, v, ranges)
    if validate:
        check_bounds(start, stop, k.size(0))
    return _run_forward(q, k, v, ranges, backend)


def _attention_backward(
    grad: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    start: Tensor,
    stop: Tensor,
    query_order: Tensor | None,
    key_order: Tensor | None,
    out: Tensor,
    lse: Tensor,
    backend: str | None,
) -> tuple[Tensor, Tensor, Tensor]:
    gradients = empty_like(q), empty_like(k), empty_like(v)
    ranges = Ranges(start, stop, query_order, key_order)
    _run_backward(grad, (q, k, v), out, lse, ranges, backend, gradients)
    return gradients


def _fake_attention_backward(
    grad: Tensor, q: Tensor, k: Tensor, v: Tensor, *_: Any
) -> tuple[Tensor, Tensor, Tensor]:
    return q.new_empty(q.shape), k.new_empty(k.shape), v.new_empty(v.shape)


def _self_attention_forward(
    qkv: Tensor,
    start: Tensor,
    stop: Tensor,
    query_order: Tensor | None,
    key_order: Tensor | None,
    backend: str | None,
) -> tuple[Tensor, Tensor]:
    q, k, v = qkv.unbind(1)
    ranges = Ranges(start, stop, query_order, key_order)
    check_layout(q, k, v, ranges)
    return _run_forward(q, k, v, ranges, backend)


def _self_attention_backward(
    grad: Tensor,
    qkv: Tensor,
    start: Tensor,
    stop: Tensor,
    query_order: Tensor | None,
    key_order: Tensor | None,
    out: Tensor,
    lse: Tensor,
    backend: str | None,
) -> Tensor:
    gradient = empty_like(qkv)
    ranges = Ranges(start, stop, query_order, key_order)
    _run_backward(grad, qkv.unbind(1), out, lse, ranges, backend, gradient.unbind(1))
    return gradient


def _fake_self_attention_forward(qkv: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    return _allocate_outputs(qkv[:, 0])


def _fake_self_attention_backward(grad: Tensor, qkv: Tensor, *_: Any) -> Tensor:
    return qkv.new_empty(qkv.shape)


def _register_differentiable(
    name: str,
    *,
    forward: Callable[..., Any],
    backward: Callable[..., Any],
    fake_forward: Callable[..., Any],
    fake_backward: Callable[..., Any],
    num_differentiable: int,
) -> Callable[..., Tensor]:
    """Register `forward` and `backward` as operators, and return a differentiable function that calls them.

    `forward` takes `num_differentiable` tensors, then the fields of `Ranges`, then the backend. The returned
    function uses the operators for traced tensors, and an `autograd.Function` for ordinary ones.
    """
    forward_operator = register_operator(name, fake_forward)(forward)
    backward_operator = register_operator(f"{name}_backward", fake_backward)(backward)
    num_tensors = num_differentiable + len(Ranges._fields)

    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
        out, lse = output
        ctx.save_for_backward(*inputs[:num_tensors], out, lse)
        ctx.backend = inputs[num_tensors]
        ctx.mark_non_differentiable(lse)
        ctx.set_materialize_grads(False)  # avoids a kernel that fills the gradient of `lse` with zeros

    def compute_gradients(
        backward_function: Callable[..., Any], ctx: Any, grad_out: Tensor | None, grad_lse: None
    ) -> tuple[Any, ...]:
        if grad_out is None:
            return (None,) * len(ctx.needs_input_grad)
        gradients = backward_function(grad_out, *ctx.saved_tensors, ctx.backend)
        padding = [None] * (len(ctx.needs_input_grad) - num_differentiable)
        return (gradients, *padding) if num_differentiable == 1 else (*gradients, *padding)

    class RangeAttention(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, *inputs: Any) -> tuple[Tensor, Tensor]:
            output = forward(*inputs)
            setup_context(ctx, inputs, output)
            return output

        @staticmethod
        @once_differentiable
        def backward(ctx: Any, *grads: Any) -> tuple[Any, ...]:
            return compute_gradients(backward, ctx, *grads)

    def apply(first_input: Tensor, *other_inputs: Any) -> Tensor:
        # The dispatcher would add 50% to the host time, so only traced tensors go through it.
        function = forward_operator if is_traced(first_input) else RangeAttention.apply
        out, _ = function(first_input, *other_inputs)
        return out

    torch.library.register_autograd(
        forward_operator, partial(compute_gradients, backward_operator), setup_context=setup_context
    )
    return apply


apply_attention = _register_differentiable(
    "range_attention",
    forward=_attention_forward,
    backward=_attention_backward,
    fake_forward=_allocate_outputs,
    fake_backward=_fake_attention_backward,
    num_differentiable=3,
)
apply_self_attention = _register_differentiable(
    "self_range_attention",
    forward=_self_attention_forward,
    backward=_self_attention_backward,
    fake_forward=_fake_self_attention_forward,
    fake_backward=_fake_self_attention_backward,
    num_differentiable=1,
)

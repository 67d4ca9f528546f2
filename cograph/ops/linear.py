"""A linear layer that uses the full width of AVX-512 on AMD processors.

Torch sends float32 matrix products to MKL, which reaches half the peak rate there. Its other library, oneDNN,
is fast, but compiles and caches code for every new row count, and each batch has a different one.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from cograph.ops.library import can_use_kernel, get_autocast_dtype, load_kernels

_MIN_MULTIPLICATIONS = 2**24  # below this, the Python overhead of the kernel outweighs its gain


def linear(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Compute `F.linear(x, weight, bias)`, with the Numba kernel where that is faster."""
    use_kernel = (
        can_use_kernel(x)
        and x.dim() == weight.dim() == 2
        and len(x) * weight.numel() >= _MIN_MULTIPLICATIONS
        and weight.shape == (*bias.shape, x.size(1))
        and all(can_use_kernel(tensor) and tensor.dtype == torch.float32 for tensor in (x, weight, bias))
        and get_autocast_dtype(x) is None
        and load_kernels("cpu.vectors").IS_AMD_AVX512
    )
    return _Linear.apply(x, weight, bias) if use_kernel else F.linear(x, weight, bias)


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        matmul = load_kernels("cpu.matmul")
        return matmul.apply_weights(x, weight.T[None], bias[None], matmul.make_single_group(len(x)))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        x, weight, _ = inputs
        ctx.save_for_backward(x, weight)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        x, weight = ctx.saved_tensors
        needs_dx, needs_dweight, needs_dbias = ctx.needs_input_grad
        if torch.is_grad_enabled():  # double backward needs differentiable operations
            return grad @ weight, grad.T @ x, grad.sum(0)
        matmul = load_kernels("cpu.matmul")
        groups = matmul.make_single_group(len(x))
        dx = matmul.apply_weights(grad, weight[None], None, groups) if needs_dx else None
        dweight = matmul.sum_outer_products(grad, x, groups)[0] if needs_dweight else None
        dbias = grad.sum(0) if needs_dbias else None
        return dx, dweight, dbias

"""Operator registration and the choice between a kernel and its reference implementation."""

from collections.abc import Callable
from functools import cache, wraps
from importlib import import_module
from types import ModuleType
from typing import Any

import torch

from cograph.ops import triton

KERNEL_DTYPES = (torch.float32, torch.bfloat16)  # that the Numba kernels read and write
_MAX_SIZE_BITS = 31
_CONCRETE_TENSOR_TYPES = (torch.Tensor, torch.nn.Parameter)


def register_operator(name: str, fake: Callable[..., Any]) -> Callable[[Callable[..., Any]], Any]:
    """Return a decorator that registers an annotated function as `torch.ops.cograph.<name>`.

    Autograd and `torch.compile` then treat the function as one node, and `fake` gives its output shapes.
    `torch.library.custom_op` does the same, but its wrappers cost as much as a small observation's attention.
    """

    def decorator(function: Callable[..., Any]) -> Any:
        qualified_name = f"cograph::{name}"
        schema = torch.library.infer_schema(function, mutates_args=())
        torch.library.define(qualified_name, schema, tags=(torch.Tag.pt2_compliant_tag,))
        torch.library.impl(qualified_name, "default", function)
        torch.library.register_fake(qualified_name, fake)
        return getattr(torch.ops.cograph, name).default

    return decorator


def export_as_operator(name: str, fake: Callable[..., Any]) -> Callable[[Callable[..., Any]], Any]:
    """Return a decorator that makes a function one operator under `torch.export`, and changes nothing else.

    It is for a loop whose length depends on a size, which a trace would unroll to its upper bound.
    """

    def decorator(function: Callable[..., Any]) -> Any:
        operator = register_operator(name, fake)(function)

        @wraps(function)
        def wrapper(*args: Any) -> Any:
            return operator(*args) if torch.compiler.is_exporting() else function(*args)

        return wrapper

    return decorator


@cache
def load_kernels(module_name: str) -> ModuleType:
    """Import the kernel module `cograph.ops.<module_name>` lazily, as Numba and Triton are slow to import."""
    return import_module(f"cograph.ops.{module_name}")


def get_autocast_dtype(tensor: torch.Tensor) -> torch.dtype | None:
    """Return the dtype to which autocast would cast `tensor` in a matrix product, or None if it would not."""
    device_type = "cpu" if tensor.is_cpu else tensor.device.type
    if tensor.dtype == torch.float64 or device_type == "meta" or not torch.is_autocast_enabled(device_type):
        return None
    return torch.get_autocast_dtype(device_type)


def is_traced(tensor: torch.Tensor) -> bool:
    """Return whether torch is compiling, or `tensor` is a meta tensor or a subclass that may have no data."""
    return torch.compiler.is_compiling() or type(tensor) not in _CONCRETE_TENSOR_TYPES or tensor.is_meta


def count_bits(size: int | torch.SymInt) -> int:
    """Return `size.bit_length()`, or an upper bound that does not constrain a symbolic `size`."""
    is_symbolic = torch.compiler.is_compiling() or isinstance(size, torch.SymInt)
    return _MAX_SIZE_BITS if is_symbolic else int(size).bit_length()


def can_use_kernel(tensor: torch.Tensor) -> bool:
    """Return whether `tensor` may be passed to a Numba kernel that is not a registered operator."""
    return tensor.is_cpu and not is_traced(tensor)


def can_use_triton(tensor: torch.Tensor) -> bool:
    """Return whether `tensor` may be passed to a Triton kernel that is not a registered operator."""
    return not is_traced(tensor) and triton.is_available(tensor.device) and tensor.numel() > 0

"""Input checks as operators, since the ONNX exporter removes assertions.

Each returns a copy of its first argument. Whatever uses that copy runs after the check.
"""

from typing import Any

from torch import Tensor

from cograph.errors import InputError
from cograph.ops.library import register_operator


def _fake_copy(x: Tensor, *_: Any) -> Tensor:
    return x.clone()


@register_operator("check_all", _fake_copy)
def check_all(x: Tensor, is_valid: Tensor, message: str) -> Tensor:
    """Return `x`, or raise `InputError` with `message` if any element of `is_valid` is false."""
    if not is_valid.all():
        raise InputError(message)
    return x.clone()


@register_operator("check_length", _fake_copy)
def check_length(x: Tensor, reference: Tensor, message: str) -> Tensor:
    """Return `x`, or raise `InputError` with `message` if it has another number of rows than `reference`."""
    if len(x) != len(reference):
        raise InputError(message)
    return x.clone()

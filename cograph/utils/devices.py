"""The choice of the device, the precision and the number of threads."""

import os
import threading
from collections.abc import Sequence
from types import ModuleType

import joblib
import torch

from cograph.errors import InputError

MIN_BFLOAT16_CHANNELS = 128  # below it, the casts cost more than bfloat16 products save
_forked_threads: set[int] = set()


def resolve_device(name: str, count: int = 1) -> torch.device:
    """Return the device that `name` selects, and check that `count` consecutive devices start there."""
    if name == "auto":
        # CUDA cannot be used in a forked process.
        can_use_cuda = torch.cuda.is_available() and not _call_private_probe(torch.cuda, "_is_in_bad_fork")
        name = "cuda" if can_use_cuda else "cpu"
    device_type, colon, index = str(name).partition(":")
    if device_type not in ("cpu", "cuda") or (colon and not index.isdigit()):
        raise InputError(f"device must be 'auto', 'cpu', 'cuda' or 'cuda:N'; got {name!r}.")
    if device_type == "cuda":
        last_index = int(index or 0) + count - 1
        device_count = torch.cuda.device_count()
        if last_index >= device_count:
            raise InputError(
                f"There is no device 'cuda:{last_index}': torch sees {device_count} CUDA devices."
            )
    return torch.device(name)


def count_usable_cores() -> int:
    """Return torch's number of threads, limited by the CPU quota and the affinity.

    In a thread that has forked it is 1, because OpenMP would wait for threads that no longer exist.
    """
    if threading.get_ident() in _forked_threads:
        return 1
    return min(torch.get_num_threads(), joblib.cpu_count())


def supports_bfloat16(device: torch.device) -> bool:
    """Return whether `device` multiplies in bfloat16 natively. Emulation is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return _call_private_probe(torch.cpu, "_is_avx512_bf16_supported")


def resolve_precision(precision: str, device: torch.device, hidden_channels: int) -> str:
    """Return Lightning's name of the training precision. Prediction always uses float32."""
    if precision == "auto":
        use_bfloat16 = hidden_channels >= MIN_BFLOAT16_CHANNELS and supports_bfloat16(device)
        return "bf16-mixed" if use_bfloat16 else "32-true"
    if precision not in ("32-true", "bf16-mixed"):
        raise InputError(f"precision must be 'auto', '32-true' or 'bf16-mixed'; got {precision!r}.")
    return precision


def create_constant(values: Sequence[float], like: torch.Tensor) -> torch.Tensor:
    """Return `like.new_tensor(values)` without a copy from the host, which a CUDA graph cannot capture."""
    return torch.stack([like.new_full((), value) for value in values])


def _call_private_probe(module: ModuleType, name: str) -> bool:
    """Call a private function of torch, or return False if this version lacks it."""
    return hasattr(module, name) and getattr(module, name)()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _forked_threads.add(threading.get_ident()))

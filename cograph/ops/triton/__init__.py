"""The Triton kernels for CUDA, and the check of whether they can run.

Triton itself is imported only when a GPU needs it.
"""

import os
import shutil
import sysconfig
import warnings
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import torch
from torch import Tensor

DTYPES = (torch.float32, torch.bfloat16, torch.float16)
MAX_HEAD_SIZE = 256


@cache
def is_available(device: torch.device) -> bool:
    """Return whether Triton works and `device` is an NVIDIA GPU with bfloat16 and TF32 tensor cores."""
    if device.type != "cuda" or torch.version.cuda is None or find_spec("triton") is None:
        return False
    return torch.cuda.get_device_capability(device) >= (8, 0) and _can_launch()


@cache
def _can_launch() -> bool:
    """Return whether Triton can launch kernels. If not, warn once with the reason."""
    reason = _find_missing_build_tool() or _find_driver_error()
    if reason:
        warnings.warn(
            f"Attention falls back to the slower backend 'tiles', because Triton {reason}.", stacklevel=1
        )
    return not reason


def _find_missing_build_tool() -> str | None:
    """Describe a missing build tool. Triton builds C extensions at run time, even if its driver is cached."""
    compilers = [os.environ["CC"]] if "CC" in os.environ else ["gcc", "clang"]
    if not any(map(shutil.which, compilers)):
        return "needs a C compiler. Install gcc or clang, or set CC"
    scheme = sysconfig.get_default_scheme().replace("posix_local", "posix_prefix")  # Debian's has no headers
    if not Path(sysconfig.get_path("include", scheme), "Python.h").is_file():
        return "needs Python's headers. Install them, for example as python3-dev"
    return None


def _find_driver_error() -> str | None:
    try:
        import_module("triton.runtime").driver.active.get_current_target()
    except Exception as error:  # from the compiler, the linker or an assertion, depending on what is missing
        return f"could not start ({type(error).__name__}: {error})"
    return None


def supports_attention(q: Tensor) -> bool:
    """Return whether the attention kernels support the device, dtype and head size of `q`, `[N, H, D]`."""
    return q.is_cuda and q.dtype in DTYPES and 0 < q.size(-1) <= MAX_HEAD_SIZE and is_available(q.device)

"""Decorators that compile and cache the Numba kernels."""

import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba

# Without reference counting (`_nrt`), kernels cannot allocate: their callers pass in all their memory.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}
_SOURCE_FILES = sorted(Path(__file__).parent.glob("*.py"))
_SOURCE_CHECKSUM = zlib.crc32(b"".join(path.read_bytes() for path in _SOURCE_FILES))


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a serial kernel on first use. It releases the GIL, and is cached wherever Numba can write."""
    # Numba would not detect a change to a subroutine in another file, so the cache key covers them all.
    function.__qualname__ += f"_{_SOURCE_CHECKSUM:08x}"
    compiled = numba.njit(**_OPTIONS)(function)
    with suppress(RuntimeError):  # no writable directory: compile in each process
        compiled.enable_caching()
    return compiled


def subroutine(function: Callable[..., Any]) -> Any:
    """Compile a function that only kernels call, so that it needs no Python wrapper."""
    options: dict[str, Any] = {**_OPTIONS, "no_cpython_wrapper": True}
    return numba.njit(**options)(function)

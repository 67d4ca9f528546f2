"""Exception types and helpers for the errors and warnings that a user can act on."""

import inspect
import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

# On the CPU, and in CUDA's libraries, torch reports a failed allocation as a generic RuntimeError.
_OUT_OF_MEMORY_PATTERN = re.compile(
    r"out of memory|DefaultCPUAllocator|_ALLOC_FAILED|bad_alloc|bad allocation"
)


class InputError(ValueError):
    """Invalid data or parameters. The message states the problem and how to correct it."""


class OutOfMemoryError(InputError, MemoryError):
    """The operation needs more memory than is available on the host or the GPU.

    It is both an `InputError` and a `MemoryError`, so a handler for either catches it.
    """


@contextmanager
def translate_memory_errors() -> Iterator[None]:
    """Translate the allocation failures of torch and NumPy into `OutOfMemoryError`."""
    try:
        yield
    except OutOfMemoryError:
        raise
    except (MemoryError, RuntimeError) as error:
        if not (isinstance(error, MemoryError) or _OUT_OF_MEMORY_PATTERN.search(str(error))):
            raise
        raise OutOfMemoryError(_format_out_of_memory_message(str(error))) from error


def _format_out_of_memory_message(cause: str) -> str:
    is_gpu_error = re.search("CUDA|CUBLAS|CUDNN", cause)
    size_match = re.search(r"allocate ([\d.]+ \w+)", cause)
    location = " on the GPU" if is_gpu_error else ""
    allocation = f" while allocating {size_match[1]}" if size_match else ""
    advice = "use the CPU (--device cpu)" if is_gpu_error else "free some memory"
    return (
        f"Out of memory{location}{allocation}. Use fewer or shorter observations, train with a lower "
        f"batch_size or hidden_channels (--batch-size, --hidden-channels), or {advice}."
    )


def warn(message: str) -> None:
    """Emit a `UserWarning` that is attributed to the first stack frame outside cograph."""
    frame = inspect.currentframe()
    stack_level = 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in ("cograph", "contextlib"):
        frame = frame.f_back
        stack_level += 1
    warnings.warn(message, stacklevel=stack_level)


def format_names(names: Iterable[object], max_count: int = 8) -> str:
    """Format the first `max_count` names for a message, followed by the number of omitted ones."""
    names = list(names)
    quoted_names = ", ".join(repr(str(name)) for name in names[:max_count])
    if len(names) <= max_count:
        return quoted_names
    return f"{quoted_names} and {len(names) - max_count:,} more"

"""Thread-local control of torch's thread count and wait policy.

`torch.set_num_threads` also sets the count for every thread of the program that starts afterwards. The
settings of OpenMP and MKL are thread-local, so those are used where their C functions are available.
"""

import ctypes
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from typing import Any

import torch

_TeamCallback = ctypes.CFUNCTYPE(None, ctypes.py_object)
_call_function = _TeamCallback(lambda function: function())


def has_openmp() -> bool:
    """Return whether torch is linked to a runtime with GNU OpenMP's interface."""
    return _find_c_function("GOMP_parallel") is not None


def run_team(function: Callable[[], None], num_threads: int) -> None:
    """Call `function`, which must not raise, on each of `num_threads` threads of the caller's OpenMP team."""
    _find_c_function("GOMP_parallel")(_call_function, ctypes.py_object(function), num_threads, 0)


@contextmanager
def use_threads(num_threads: int) -> Iterator[None]:
    """Run the calling thread's operations on `num_threads` threads, which sleep instead of spinning."""
    wait_policy = _suppress_spin_waits() if num_threads > 1 and has_openmp() else nullcontext()
    with use_thread_count(num_threads), wait_policy:
        yield


@contextmanager
def use_thread_count(num_threads: int) -> Iterator[None]:
    """Set only the calling thread's thread count, for a worker whose parent has set the wait policy."""
    previous_count = torch.get_num_threads()
    set_threads = _find_c_function("omp_set_num_threads") or torch.set_num_threads
    set_blas_threads = _find_c_function("MKL_Set_Num_Threads_Local") or (lambda _: 0)
    set_threads(num_threads)
    previous_blas_count = set_blas_threads(num_threads)
    try:
        yield
    finally:
        set_threads(previous_count)
        set_blas_threads(previous_blas_count)


@contextmanager
def _suppress_spin_waits() -> Iterator[None]:
    """Keep waiting threads from spinning on a core that a working thread needs.

    GNU OpenMP reads `OMP_WAIT_POLICY` once, when torch is imported, and by default spins 300,000 times. While
    it has more threads than there are CPUs, it spins only 100 times. So an idle team of that size exists for
    the duration of the context. The team exits with the thread that created it.
    """
    exit_event = threading.Event()

    def keep_idle_team() -> None:
        run_team(lambda: None, _find_c_function("omp_get_num_procs")() + 1)
        exit_event.wait()

    team_thread = threading.Thread(target=keep_idle_team, name="cograph idle team", daemon=True)
    team_thread.start()
    try:
        yield
    finally:
        exit_event.set()
        team_thread.join()


@cache
def _find_c_function(name: str) -> Any:
    """Return the C function `name` from the libraries that torch is linked to, or None."""
    return getattr(ctypes.CDLL(torch._C.__file__), name, None)

"""Memory usage of the current process, on Linux and on a CUDA device."""

import ctypes
import gc
import threading
from collections.abc import Callable
from pathlib import Path

import torch


def read_memory_gb(field: str) -> float:
    """Read a field of /proc/self/status: VmRSS (resident), VmHWM (peak resident) or RssAnon (private)."""
    lines = Path("/proc/self/status").read_text().splitlines()
    kibibytes = next(int(line.split()[1]) for line in lines if line.startswith(f"{field}:"))
    return kibibytes * 1024 / 1e9


def measure_added_gb(function: Callable[[], object]) -> float:
    """Measure the peak resident memory that one call of `function` adds."""
    gc.collect()
    ctypes.CDLL("libc.so.6").malloc_trim(0)  # Otherwise the call would reuse freed memory.
    Path("/proc/self/clear_refs").write_text("5")  # Resets VmHWM.
    initial_gb = read_memory_gb("VmRSS")
    function()
    return read_memory_gb("VmHWM") - initial_gb


def measure_private_peak_gb(function: Callable[[], object]) -> float:
    """Measure peak private memory during a call, sampled every 10 ms. Memory-mapped files are excluded."""
    samples = [read_memory_gb("RssAnon")]
    finished = threading.Event()

    def poll_memory() -> None:
        while not finished.wait(0.01):
            samples.append(read_memory_gb("RssAnon"))

    threading.Thread(target=poll_memory, daemon=True).start()
    try:
        function()
    finally:
        finished.set()
    return max(samples)


def measure_added_cuda_bytes(function: Callable[[], object]) -> int:
    """Measure the peak GPU memory that one call of `function` adds."""
    initial_bytes = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    function()
    return torch.cuda.max_memory_allocated() - initial_bytes

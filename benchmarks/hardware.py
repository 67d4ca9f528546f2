"""The hardware description that is stored with each result."""

import platform
from pathlib import Path

import torch


def describe_machine(device: str = "cpu") -> str:
    """Return the GPU's name, or the CPU's name, instruction set and thread count."""
    if torch.device(device).type == "cuda":
        return torch.cuda.get_device_name(device)
    thread_count = torch.get_num_threads()
    threads = "1 thread" if thread_count == 1 else f"{thread_count} threads"
    return f"{_get_processor_name()}, {torch.backends.cpu.get_cpu_capability()}, {threads}"


def _get_processor_name() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    if cpuinfo.exists():
        for line in cpuinfo.read_text().splitlines():
            if "model name" in line:
                return line.partition(":")[2].strip()
    return platform.processor()

"""The available memory of a device, within the limit of a container or a batch job."""

from contextlib import suppress
from itertools import product
from pathlib import Path
from typing import NamedTuple

import psutil
import torch

PROCESS_CGROUP_FILE = Path("/proc/self/cgroup")
CGROUP_MOUNT = Path("/sys/fs/cgroup")


class _CgroupLayout(NamedTuple):
    directory: str
    limit_files: tuple[str, ...]
    usage_file: str
    page_cache_entries: tuple[str, str]  # in memory.stat


_CGROUP_V1 = _CgroupLayout(
    "memory",
    ("memory.limit_in_bytes",),
    "memory.usage_in_bytes",
    ("total_active_file", "total_inactive_file"),
)
# Above memory.high a process is throttled almost to a halt, and above memory.max it is killed.
_CGROUP_V2 = _CgroupLayout(
    "", ("memory.max", "memory.high"), "memory.current", ("active_file", "inactive_file")
)


def get_available_bytes(device: torch.device) -> int:
    """Return the number of bytes that this process can still allocate on `device`."""
    if device.type == "cuda":
        free_bytes, _ = torch.cuda.mem_get_info(device)
        return free_bytes + torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return min([psutil.virtual_memory().available, *get_cgroup_available_bytes()])


def get_cgroup_available_bytes() -> list[int]:
    """Return the bytes left under each limit of this process's control group and of its ancestors."""
    if not PROCESS_CGROUP_FILE.exists():
        return []
    available = []
    for line in PROCESS_CGROUP_FILE.read_text("utf-8").splitlines():
        _, controllers, name = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        layout = _CGROUP_V1 if controllers else _CGROUP_V2
        group = Path(name.lstrip("/"))
        # A container may see the host's name of its group, while that group is mounted as the root.
        for ancestor, limit_file in product((group, *group.parents), layout.limit_files):
            directory = CGROUP_MOUNT / layout.directory / ancestor
            with suppress(OSError, ValueError):  # the group is not mounted here, or its limit is "max"
                available.append(_read_available_bytes(directory, limit_file, layout))
    return available


def _read_available_bytes(directory: Path, limit_file: str, layout: _CgroupLayout) -> int:
    limit = int((directory / limit_file).read_bytes())
    usage = int((directory / layout.usage_file).read_bytes())
    # Usage includes the page cache, such as a memory-mapped data set, which the kernel frees on demand.
    with suppress(OSError):
        entries = dict(line.split() for line in (directory / "memory.stat").read_text("utf-8").splitlines())
        usage -= sum(int(entries.get(name, 0)) for name in layout.page_cache_entries)
    return max(0, limit - usage)

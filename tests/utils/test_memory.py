"""The available memory under the limits of Linux control groups."""

from types import SimpleNamespace

import pytest
import torch

import cograph
from cograph.datasets import simulate_wearable
from cograph.utils import memory

MB = 1_000_000
HOST_MEGABYTES = 64_000


def make_v1_files(group, limit, usage, page_cache=0):
    stat = f"inactive_file 0\ntotal_inactive_file {page_cache // 2}\ntotal_active_file {page_cache // 2}\n"
    files = {"memory.limit_in_bytes": limit, "memory.usage_in_bytes": usage, "memory.stat": stat}
    return {f"memory/{group}/{name}": content for name, content in files.items()}


def make_v2_files(group, limit, usage, page_cache=0):
    stat = f"file {page_cache + 7}\nshmem 7\ninactive_file {page_cache // 2}\nactive_file {page_cache // 2}\n"
    files = {"memory.max": limit, "memory.current": usage, "memory.stat": stat}
    return {f"./{group}/{name}": content for name, content in files.items()}


# The content of /proc/self/cgroup, the files under /sys/fs/cgroup, and the expected megabytes.
CGROUP_CASES = {
    "not Linux": (None, {}, HOST_MEGABYTES),
    "v2 container": ("0::/", make_v2_files("", 500 * MB, 100 * MB), 400),
    "v2 with page cache": ("0::/", make_v2_files("", 500 * MB, 499 * MB, 300 * MB), 301),
    "v2 without a limit": ("0::/a", make_v2_files("a", "max", 100 * MB), HOST_MEGABYTES),
    "v2 job": (
        "0::/job/step",
        make_v2_files("job/step", "max", MB) | make_v2_files("job", 500 * MB, 200 * MB),
        300,
    ),
    "v2 with only memory.high": ("0::/", make_v2_files("", "max", 100 * MB) | {"memory.high": 300 * MB}, 200),
    "v2 with a lower memory.high": (
        "0::/",
        make_v2_files("", 500 * MB, 100 * MB) | {"memory.high": 300 * MB},
        200,
    ),
    "v2 without memory.high": ("0::/", make_v2_files("", 500 * MB, 100 * MB) | {"memory.high": "max"}, 400),
    "v2 usage above the limit": ("0::/", make_v2_files("", 500 * MB, 501 * MB), 0),
    "v2 limit above the host": ("0::/", make_v2_files("", 99_000 * MB, MB), HOST_MEGABYTES),
    "v1 container": (
        "5:cpu:/x\n4:memory:/docker/abc\n0::/",
        make_v1_files("", 500 * MB, 300 * MB, 100 * MB),
        300,
    ),
    "v1 job": (
        "4:cpuset,memory:/job",
        make_v1_files("job", 500 * MB, 100 * MB) | make_v1_files("", 2**63 - 4096, MB),
        400,
    ),
    "v1 of another controller": (
        "5:cpu:/job\n4:memory:/",
        make_v1_files("job", 500 * MB, MB),
        HOST_MEGABYTES,
    ),
}


def mock_cgroups(monkeypatch, directory, process_cgroups, files):
    """Write control group files to `directory`, and make the process read those."""
    host_memory = SimpleNamespace(available=HOST_MEGABYTES * MB)
    monkeypatch.setattr(memory.psutil, "virtual_memory", lambda: host_memory)
    monkeypatch.setattr(memory, "CGROUP_MOUNT", directory)
    monkeypatch.setattr(memory, "PROCESS_CGROUP_FILE", directory / "cgroup")
    if process_cgroups:
        files = files | {"cgroup": process_cgroups}
    for name, content in files.items():
        path = directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(str(content).rstrip() + "\n")


@pytest.mark.parametrize(("process_cgroups", "files", "megabytes"), CGROUP_CASES.values(), ids=CGROUP_CASES)
def test_lowest_limit_determines_the_available_memory(
    monkeypatch, tmp_path, process_cgroups, files, megabytes
):
    mock_cgroups(monkeypatch, tmp_path, process_cgroups, files)
    assert memory.get_available_bytes(torch.device("cpu")) == megabytes * MB


def test_fit_that_exceeds_the_container_limit_raises_an_error(monkeypatch, tmp_path):
    data = simulate_wearable(2, variates=2, steps=20_000, removed=0.5)
    monkeypatch.setattr("cograph.inference.memory.MIN_CHECKED_BYTES", 0)
    mock_cgroups(monkeypatch, tmp_path, "0::/", make_v2_files("", 500 * MB, 499 * MB))
    with pytest.raises(cograph.InputError, match=r"has 0\.0 GB free"):
        cograph.CoFormerClassifier(device="cpu", max_epochs=1).fit(data, [0, 1])

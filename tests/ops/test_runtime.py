"""The CPU kernels with threads, forks, Numba's cache and other instruction sets."""

import multiprocessing
import os
import platform
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import pytest
import torch

import cograph
from cograph.ops import Ranges, memory, self_attend, threads

CHECK_SCRIPT = """
import torch
from dense_attention import compute_dense_attention, compute_relative_error
from cograph import ops
from cograph.ops.cpu import attention_kernels, vectors

torch.manual_seed(0)
rule = torch.tensor([[30.0, -1, 0, 0]])
_, ranges = ops.find_neighbors(torch.rand(301), torch.zeros(301), torch.zeros(301), torch.zeros(1), rule)
for scale in (1, 30):
    qkv = (torch.randn(301, 3, 2, 16) * scale).requires_grad_()
    actual = ops.self_attend(qkv, ranges)
    expected = compute_dense_attention(*qkv.unbind(1), ranges)
    assert compute_relative_error(actual, expected) < 1e-5
    (actual_grad,) = torch.autograd.grad(actual.square().sum(), qkv)
    (expected_grad,) = torch.autograd.grad(expected.square().sum(), qkv)
    assert compute_relative_error(actual_grad, expected_grad) < 1e-5

x = torch.randn(50, 5)
weight = torch.randn(3, 5, 40, requires_grad=True)
group = torch.arange(50) % 3
out = ops.grouped_linear(x, weight, torch.zeros(3, 40), group)
assert compute_relative_error(out, (x[:, None] @ weight[group]).squeeze(1)) < 1e-5
(dweight,) = torch.autograd.grad(out.sum(), weight)
assert compute_relative_error(dweight[..., -1], torch.stack([x[code::3].sum(0) for code in range(3)])) < 1e-5
print(len(attention_kernels.backward.stats.cache_hits), vectors.LANES, ops.__file__)
"""


class CheckResult(NamedTuple):
    is_cached: bool
    num_lanes: int
    package_path: Path


def run_check_script(directory, prelude="", **variables):
    """Run `prelude` and `CHECK_SCRIPT` in a new process, with these environment `variables`."""
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith(("NUMBA_", "XDG_"))
    }
    environment |= {"PYTHONPATH": str(Path(__file__).parents[1] / "helpers"), **variables}
    command = [sys.executable, "-c", prelude + CHECK_SCRIPT]
    process = subprocess.run(
        command, cwd=directory, env=environment, capture_output=True, text=True, check=False
    )
    assert process.returncode == 0, process.stderr
    cache_hits, num_lanes, path = process.stdout.split(maxsplit=2)
    return CheckResult(int(cache_hits) > 0, int(num_lanes), Path(path.strip()))


def run_attention():
    """Return the bytes of the output and gradient, for overlapping ranges that occupy several threads."""
    generator = torch.Generator().manual_seed(0)
    qkv = torch.randn(300, 3, 2, 16, generator=generator).requires_grad_()
    grad = torch.randn(300, 2, 16, generator=generator)
    out = self_attend(qkv, Ranges(torch.arange(300) // 10, torch.full((300,), 300)))
    (dqkv,) = torch.autograd.grad(out, qkv, grad)
    return out.detach().numpy().tobytes(), dqkv.numpy().tobytes()


@pytest.fixture(params=["openmp", "thread pool"])
def thread_backend(request, monkeypatch, two_threads):
    if request.param == "thread pool":
        monkeypatch.setattr(threads, "has_openmp", lambda: False)


def test_chunks_run_concurrently(thread_backend):
    barrier = threading.Barrier(2, timeout=30)
    chunks = []

    def record_chunk(start, stop):
        barrier.wait()
        chunks.append((start, stop))

    threads.run_chunks(record_chunk, [0, 3, 7])
    assert sorted(chunks) == [(0, 3), (3, 7)]


def test_error_in_a_chunk_propagates(thread_backend):
    with pytest.raises(ZeroDivisionError):
        threads.run_chunks(lambda start, stop: 1 / (start - 3), [0, 3, 7])


def test_results_are_identical_with_concurrent_callers(thread_backend):
    expected = run_attention()
    with ThreadPoolExecutor(3) as executor:
        assert all(actual == expected for actual in executor.map(lambda _: run_attention(), range(6)))


def _run_chunks_in_child():
    barrier = threading.Barrier(2, timeout=30)
    threads.run_chunks(lambda start, stop: barrier.wait(), [0, 1, 2])
    torch.set_num_threads(1)  # as a DataLoader worker does, since torch's threads do not survive a fork
    run_attention()


@pytest.mark.skipif(sys.platform != "linux", reason="fork is safe only on Linux")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_threads_work_in_a_forked_child(thread_backend):
    run_attention()
    child = multiprocessing.get_context("fork").Process(target=_run_chunks_in_child, daemon=True)
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


def test_numpy_allocated_outputs_are_aligned_contiguous_tensors(monkeypatch):
    expected = run_attention()
    monkeypatch.setattr(memory, "_MIN_HUGE_PAGE_BYTES", 1)
    assert run_attention() == expected
    tensor = memory.empty_like(torch.empty(5, 3, dtype=torch.bfloat16))
    assert tensor.is_contiguous()
    assert tensor.data_ptr() % 64 == 0
    assert tensor.untyped_storage().nbytes() == 30


@pytest.mark.slow
def test_kernels_are_cached_between_processes(tmp_path):
    results = [run_check_script(tmp_path, NUMBA_CACHE_DIR=str(tmp_path)) for _ in range(2)]
    assert [result.is_cached for result in results] == [False, True]


@pytest.mark.slow
def test_kernels_work_without_a_writable_cache_directory(tmp_path):
    package = tmp_path / "cograph"
    shutil.copytree(Path(cograph.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    # Create files at the cache directories' paths, since permissions do not restrict root.
    (package / "ops" / "cpu" / "__pycache__").touch()
    (tmp_path / "home").touch()
    result = run_check_script(tmp_path, HOME=str(tmp_path / "home"))
    assert result.package_path.resolve().is_relative_to(package.resolve())
    assert not list(tmp_path.rglob("*.nbi"))


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() != "x86_64", reason="uses x86 feature names")
@pytest.mark.parametrize(("features", "num_lanes"), [("+avx512f", 16), ("+neon", 8)])
def test_tilings_of_other_instruction_sets_are_correct(tmp_path, features, num_lanes):
    # The tiling is chosen for `features`, and then compiled for the host's processor.
    prelude = (
        f"from numba.core import config; config.CPU_FEATURES = {features!r}\n"
        "import cograph.ops.cpu.vectors; config.CPU_FEATURES = None\n"
    )
    assert run_check_script(tmp_path, prelude, NUMBA_CACHE_DIR=str(tmp_path)).num_lanes == num_lanes

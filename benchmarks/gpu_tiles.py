"""Time candidate tilings of the three Triton attention kernels.

    python -m benchmarks.gpu_tiles

Copy the fastest tilings to `cograph/ops/triton/tuning.py`.
"""

import argparse
import json
import math
import os
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import product
from multiprocessing import get_context
from pathlib import Path

import torch
from triton.errors import TritonError

from benchmarks.gpu_plan import RELATIONS
from benchmarks.timing import time_function
from cograph.ops import Ranges
from cograph.ops.triton import attention
from cograph.ops.triton.tuning import Tiling, Tilings, get_default_tilings

DTYPES = (torch.float32, torch.bfloat16)
HEAD_SHAPES = ((8, 32), (4, 16))  # Number of heads and head size.
BATCH_SIZES = {"P12-like": 1024, "PAM-shaped": 128}  # Large enough that launch overhead is negligible.
CANDIDATES = [  # The arguments of `make_tilings`.
    *[(16, 16, 1, 1), (16, 16, 1, 3), (16, 32, 1, 1), (16, 32, 1, 2), (16, 32, 1, 3), (32, 16, 1, 1)],
    *[(32, 16, 1, 2), (32, 16, 1, 3), (32, 32, 1, 2), (32, 16, 2, 1), (32, 16, 2, 3), (32, 32, 2, 3)],
    *[(64, 16, 4, 3), (64, 32, 4, 1), (64, 32, 4, 2), (64, 32, 4, 3)],
]


def make_tilings(rows_per_program: int, rows_per_iteration: int, warps: int, stages: int) -> Tilings:
    """Return the tilings of the three kernels. The key-gradient kernel iterates over queries, not keys."""
    query_tiling = Tiling(rows_per_program, rows_per_iteration, warps, stages)
    key_tiling = Tiling(rows_per_iteration, rows_per_program, warps, stages)
    return Tilings(query_tiling, query_tiling, key_tiling)


class AttentionProblem:
    """Random inputs and gradient buffers for running the attention kernels over `ranges`."""

    def __init__(self, ranges: Ranges, dtype: torch.dtype, head_shape: tuple[int, int]) -> None:
        heads, head_size = head_shape
        self.ranges = ranges
        self.default_tilings = get_default_tilings(dtype, head_size)
        self.qkv = torch.randn(len(ranges.start), 3, heads, head_size, dtype=dtype, device="cuda")
        self.output_grad = torch.randn_like(self.qkv[:, 0])
        self.qkv_grad = torch.empty_like(self.qkv)

    def forward(self, tilings: Tilings) -> None:
        """Run the forward kernel and save its outputs for `backward`."""
        self.saved = attention.forward(*self.qkv.unbind(1), self.ranges, tilings)

    def backward(self, tilings: Tilings) -> None:
        """Run both backward kernels."""
        inputs = self.qkv.unbind(1)
        gradients = self.qkv_grad.unbind(1)
        attention.backward(self.output_grad, *inputs, *self.saved, self.ranges, *gradients, tilings)

    def compute_outputs(self, tilings: Tilings) -> torch.Tensor:
        """Compute the attention output and the three gradients, stacked as `[N, 4, H, D]`."""
        self.qkv_grad.fill_(torch.nan)
        self.forward(tilings)
        self.backward(tilings)
        output, *_ = self.saved
        return torch.cat([output[:, None], self.qkv_grad], dim=1).float()

    def time_kernels(self, tilings: Tilings) -> dict[str, float]:
        """Return the milliseconds of the forward pass, and of the backward pass with one kernel retiled."""
        query_tilings = self.default_tilings._replace(query_gradients=tilings.query_gradients)
        key_tilings = self.default_tilings._replace(key_gradients=tilings.key_gradients)
        functions = {
            "forward": partial(self.forward, tilings),
            "query_gradients": partial(self.backward, query_tilings),
            "key_gradients": partial(self.backward, key_tilings),
        }
        return {
            name: 1e3 * time_function(function, "cuda", rounds=2, round_seconds=0.005).fastest
            for name, function in functions.items()
        }


def compile_kernels(job: tuple[torch.dtype, tuple[int, int], tuple[int, ...]]) -> None:
    """Fill Triton's disk cache for one dtype, head shape and candidate."""
    dtype, head_shape, candidate = job
    positions = torch.arange(64, device="cuda")
    ranges = Ranges(positions, positions + 1, positions, positions)
    with suppress(TritonError):
        AttentionProblem(ranges, dtype, head_shape).compute_outputs(make_tilings(*candidate))


def time_candidates(problem: AttentionProblem) -> Iterator[dict]:
    """Yield the timings of each candidate that compiles, and its relative difference from the default."""
    expected = problem.compute_outputs(problem.default_tilings)
    for candidate in CANDIDATES:
        tilings = make_tilings(*candidate)
        with suppress(TritonError):
            difference = float((problem.compute_outputs(tilings) - expected).norm() / expected.norm())
            yield {"tiling": candidate, "difference": difference} | problem.time_kernels(tilings)


def main() -> None:
    """Time every candidate and print the three fastest for each kernel."""
    from benchmarks.gpu_cases import build_batch  # Slow to import, and the workers do not need it.
    from cograph.data import ranges_of

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, help="JSON Lines file for all timings")
    options = parser.parse_args()
    with ProcessPoolExecutor(min(14, os.cpu_count() or 1), get_context("spawn")) as pool:
        list(pool.map(compile_kernels, product(DTYPES, HEAD_SHAPES, CANDIDATES)))

    workloads = {
        f"{dataset} {relation}": ranges
        for dataset, batch_size in BATCH_SIZES.items()
        for relation, ranges in zip(RELATIONS, ranges_of(build_batch(dataset, batch_size)), strict=True)
    }
    rows = []
    for dtype, head_shape in product(DTYPES, HEAD_SHAPES):
        shape_rows = [
            {"shape": f"{dtype} {head_shape}", "workload": workload} | timings
            for workload, ranges in workloads.items()
            for timings in time_candidates(AttentionProblem(ranges, dtype, head_shape))
        ]
        rows += shape_rows
        if options.out:
            options.out.write_text("".join(json.dumps(row) + "\n" for row in rows))
        _print_fastest(shape_rows)


def _print_fastest(rows: list[dict]) -> None:
    """Print each kernel's three fastest tilings, ranked by the geometric mean over the workloads."""
    print(f"{rows[0]['shape']}: tilings differ by at most {max(row['difference'] for row in rows):.1e}")
    for kernel in Tilings._fields:
        times: dict[tuple, list[float]] = {}
        for row in rows:
            times.setdefault(row["tiling"], []).append(row[kernel])
        for tiling in sorted(times, key=lambda tiling: math.prod(times[tiling]))[:3]:
            print(f"  {kernel:16} {tiling!s:16}", *(f"{ms:6.2f}" for ms in times[tiling]), "ms", flush=True)


if __name__ == "__main__":
    main()

"""Time cograph and its peers on the CPU.

    python -m benchmarks.speed --data DIRECTORY [PART...]

Each part runs in its own process and replaces its rows in the results file. The command then updates the
tables and plots of docs/benchmarks.md and docs/scaling.md. It needs an idle machine, Linux for the memory
measurements, and a C++ compiler for the peers.
"""

import argparse
import os
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from pkgutil import resolve_name

from benchmarks.storage import get_results_path, update_json

# Functions are given by name, so that only the worker process imports torch.
PARTS = {
    "operator": "benchmarks.speed_layers:time_operator",
    "forward": "benchmarks.speed_layers:time_forward_pass",
    "search": "benchmarks.speed_layers:time_neighbor_search",
    "step": "benchmarks.speed_layers:time_training_step",
    "limit": "benchmarks.speed_layers:measure_throughput",
    "kernels": "benchmarks.speed_kernels:time_kernel_ablations",
    "growth": "benchmarks.speed_scale:time_sequence_lengths",
    "ties": "benchmarks.speed_scale:time_tied_timestamps",
    "wide": "benchmarks.speed_scale:time_wide_step",
    "long_fit": "benchmarks.speed_scale:time_long_fit",
    "long_prediction": "benchmarks.speed_scale:time_long_prediction",
    "mapped": "benchmarks.speed_scale:measure_memory_mapped_fit",
}
# These parts have peers that would otherwise spend much of their time on page faults.
HUGE_PAGE_PARTS = {"operator", "forward", "step", "growth"}


def main() -> None:
    """Run the requested parts and update the manual."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {list(PARTS)} (default: all)")
    parser.add_argument("--data", type=Path, default=Path("datasets"))
    parser.add_argument("--results", type=Path, help="write to this file and do not update the manual")
    options = parser.parse_args()
    unknown_parts = set(options.parts) - set(PARTS)
    if unknown_parts:
        parser.error(f"unknown parts: {sorted(unknown_parts)}")

    path = options.results or get_results_path("speed")
    for part in options.parts or PARTS:
        os.environ["THP_MEM_ALLOC_ENABLE"] = str(int(part in HUGE_PAGE_PARTS))  # torch reads this only once.
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            result = pool.submit(_run_part, part, options.data).result()
        update_json(path, part, result)
    if not options.results:
        from benchmarks.speed_report import write_report

        write_report()


def _run_part(part: str, data_directory: Path) -> dict:
    import torch

    from benchmarks.hardware import describe_machine

    torch._dynamo.config.recompile_limit = 64  # Beyond the limit, a new shape would silently run uncompiled.
    warnings.filterwarnings("ignore", "The records of")  # Inputs are deliberately longer than in training.
    rows = []
    for row in resolve_name(PARTS[part])(data_directory):
        row = {
            name: float(f"{value:.4g}") if isinstance(value, float) else value for name, value in row.items()
        }
        print(part, row, file=sys.stderr, flush=True)
        rows.append(row)
    return {"machine": describe_machine(), "rows": rows}


if __name__ == "__main__":
    main()

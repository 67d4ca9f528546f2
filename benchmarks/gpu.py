"""Run the GPU tests, then time whole fits, and cograph's operators beside their peers.

    python -m benchmarks.gpu

Compilation takes most of the time, so worker processes compile the peers while the tests run. The
measurements then run one at a time, with exclusive use of the GPU, and each is stored at once. The fits on
the CPU run on other cores while the operators are timed.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress
from importlib import import_module
from importlib.util import find_spec
from itertools import takewhile
from multiprocessing import get_context
from pathlib import Path
from typing import Any

from benchmarks.gpu_plan import COMPILED_CASES, CPU_FIT_CORES, EAGER_CASES, FITS, STEP_CASES, Case
from benchmarks.gpu_report import format_fit_report, format_gpu_report
from benchmarks.storage import get_results_path, write_json

REPOSITORY_ROOT = Path(__file__).parents[1]
LONG_STEP_SECONDS = 20
SHUTDOWN_SECONDS = 15


def main() -> int:
    """Run the tests and the benchmark, and return pytest's exit code."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=get_results_path("gpu"), help="path of the JSON results")
    parser.add_argument("--skip-tests", action="store_true", help="run only the benchmark")
    parser.add_argument("--verbose", action="store_true", help="print all fields of each measurement")
    parser.add_argument(
        "--jobs", type=int, default=os.cpu_count(), help="processes; each needs up to 4 GB of GPU memory"
    )
    parser.add_argument("--max-seconds", type=float, default=420, help="later measurements are omitted")
    parser.add_argument(
        "--data",
        type=lambda path: Path(path).absolute(),
        default=os.environ.get("COGRAPH_DATA", "datasets"),
        help="directory of p12/ and suite/; without them, the fits use simulated data",
    )
    options = parser.parse_args()

    start = time.perf_counter()
    deadline = start + options.max_seconds - SHUTDOWN_SECONDS
    with ExitStack() as stack:
        test_process = None if options.skip_tests else stack.enter_context(_start_tests(options.jobs))
        workers = _start_workers(options.jobs, stack)
        gpu_worker, cpu_worker = (stack.enter_context(_create_worker()) for _ in range(2))
        compilations = [
            gpu_worker.submit(_call_function, "gpu_fits", "warm_up_fits", "cuda", options.data),
            cpu_worker.submit(_call_function, "gpu_fits", "warm_up_fits", "cpu", options.data),
            *(worker.submit(_call_gpu_function, "warm_up", case) for case, worker in workers.items()),
        ]
        environment = _call_gpu_function("describe_environment")
        if environment is None:
            parser.error("This benchmark needs a CUDA device and a CUDA build of PyTorch.")
        for case in STEP_CASES + EAGER_CASES:
            _call_gpu_function("warm_up", case)
        exit_code = test_process.wait() if test_process else 0
        wait(compilations)
        test_status = "FAILED" if exit_code else "passed"
        results = environment | {"tests": "skipped" if options.skip_tests else test_status}
        results |= {"search": _call_gpu_function("time_neighbor_search"), "rows": [], "fits": []}

        def record_row(section: str, row: dict) -> None:
            results.setdefault(section, []).append(row)
            results["seconds"] = time.perf_counter() - start
            write_json(options.out, results)
            is_brief = section == "rows" and not options.verbose
            message = ", ".join(row[name] for name in Case._fields) if is_brief else json.dumps(row)
            print(f"{results['seconds']:4.0f} s  {message}", file=sys.stderr, flush=True)

        for name in FITS:
            fit = gpu_worker.submit(_call_function, "gpu_fits", "time_fit", name, "cuda", options.data)
            record_row("fits", fit.result())
        gpu_worker.shutdown()
        cpu_fits = {name: stack.enter_context(_start_cpu_fit(name, options.data)) for name in FITS}
        for row in takewhile(lambda _: time.perf_counter() < deadline, _run_cases(workers)):
            record_row("rows", row)
        if time.perf_counter() < deadline - LONG_STEP_SECONDS:
            with suppress(RuntimeError):  # A smaller GPU runs out of memory.
                record_row("long_steps", _call_gpu_function("measure_long_step"))
        for name, process in cpu_fits.items():
            record_row("fits", _wait_for_cpu_fit(name, process, deadline))

    print(format_gpu_report(results), format_fit_report(results), sep="\n\n")
    return exit_code


def _call_function(module: str, name: str, *arguments: Any) -> Any:
    """Call a function of a benchmark module, which is imported lazily because its import takes seconds."""
    return getattr(import_module(f"benchmarks.{module}"), name)(*arguments)


def _call_gpu_function(name: str, *arguments: Any) -> Any:
    return _call_function("gpu_cases", name, *arguments)


def _create_worker() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, get_context("spawn"))


def _start_cpu_fit(name: str, data_directory: Path) -> subprocess.Popen:
    command = [sys.executable, "-m", "benchmarks.gpu_fits", "--device=cpu", f"--data={data_directory}", name]
    environment = os.environ | {"OMP_NUM_THREADS": str(CPU_FIT_CORES), "CUDA_VISIBLE_DEVICES": ""}
    return subprocess.Popen(command, cwd=REPOSITORY_ROOT, env=environment, stdout=subprocess.PIPE)


def _wait_for_cpu_fit(name: str, process: subprocess.Popen, deadline: float) -> dict:
    """Return the row that `process` prints, or a failure if it has printed none by `deadline`."""
    with suppress(subprocess.TimeoutExpired):
        process.wait(max(deadline - time.perf_counter(), 0))
    process.kill()
    output, _ = process.communicate()
    return json.loads(output) if output else {"fit": name, "device": "cpu", "failure": "It did not finish."}


def _start_tests(job_count: int) -> subprocess.Popen:
    options = ["-q", "-rs", "--tb=short", "--disable-warnings", "-p", "no:benchmark", "-m", "gpu"]
    if find_spec("xdist"):
        options += ["-n", str(min(6, job_count // 2))]
    # A GPU host may have other library versions, whose warnings must not fail the tests.
    command = [sys.executable, "-m", "pytest", "tests/gpu", "-W", "default", *options]
    return subprocess.Popen(command, cwd=REPOSITORY_ROOT, env=os.environ | {"OMP_NUM_THREADS": "1"})


def _start_workers(job_count: int, stack: ExitStack) -> dict[Case, ProcessPoolExecutor]:
    """Assign a process to each compiled case. Both relations use the same process, to share kernels."""
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")  # Otherwise each process starts its own pool.
    group_by_case = {case: (case.data, case.dtype, case.peer) for case in COMPILED_CASES}
    groups = list(dict.fromkeys(group_by_case.values()))
    worker_count = max(1, min(len(groups), job_count * 3 // 4))
    pools = [stack.enter_context(_create_worker()) for _ in range(worker_count)]
    return {case: pools[groups.index(group) % worker_count] for case, group in group_by_case.items()}


def _run_cases(workers: dict[Case, ProcessPoolExecutor]) -> Iterator[dict]:
    for case, worker in workers.items():
        yield worker.submit(_call_gpu_function, "run_case", case).result()
    with ThreadPoolExecutor(len(workers)) as pool:  # In parallel, because each shutdown takes seconds.
        for worker in set(workers.values()):
            pool.submit(worker.shutdown)
    for case in STEP_CASES + EAGER_CASES:
        yield _call_gpu_function("run_case", case)


if __name__ == "__main__":
    sys.exit(main())

"""Time fitting and prediction with the default preset.

    python -m benchmarks.default_speed --data DIRECTORY [PART...]

The part `p12` times fitting and prediction on P12. `peers` compares the fit with the same fit on one core and
with GRU-D, which requires `pip install pypots`. `busy` repeats some jobs on one core, beside a busy process
and in two concurrent processes. All parts need Linux and two idle cores. The command then updates its tables
in docs/benchmarks.md.
"""

import argparse
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from benchmarks.hardware import describe_machine
from benchmarks.reporting import format_table, update_page
from benchmarks.storage import load_results, record_result

REPOSITORY_ROOT = Path(__file__).parents[1]
WORKER_SCRIPT = Path(__file__).with_name("default_jobs.py")
P12_JOBS = {  # The title and time unit of each job.
    "p12_fit": ("`fit`", "s"),
    "many_stays": ("`predict_proba` on 1,199 stays, per stay", "ms"),
    "one_stay": ("`predict_proba` on one stay", "ms"),
    "command": ("`cograph predict` on 11,988 stays", "s"),
}
UNITS_PER_SECOND = {"s": 1, "ms": 1e3}
CONTENTION_JOB_TITLES = {
    "small_fit": "Fitting 300 simulated observations",
    "paper_fit": "One epoch of the paper preset on 64 stays",
    "many_stays": "Predicting 1,199 stays",
    "one_stay": "Predicting one stay",
}
CONDITION_TITLES = {
    "one core": "One core",
    "busy": "Beside a busy process",
    "two at once": "Two concurrent jobs",
}


def start_worker(data_directory: Path, core_count: int = 2) -> subprocess.Popen:
    """Start a `default_jobs` process that is pinned to `core_count` cores."""
    cpu_list = ",".join(map(str, sorted(os.sched_getaffinity(0))[:core_count]))
    python_path = os.pathsep.join(filter(None, [str(REPOSITORY_ROOT), os.environ.get("PYTHONPATH")]))
    return subprocess.Popen(
        ["taskset", "--cpu-list", cpu_list, sys.executable, "-P", WORKER_SCRIPT, data_directory],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env=os.environ | {"PYTHONPATH": python_path},
    )


def time_job(job: str, *workers: subprocess.Popen) -> float:
    """Start `job` on all `workers` simultaneously, and return the seconds of the slowest."""

    def broadcast_line(line: str) -> list[str]:
        for worker in workers:
            print(line, file=worker.stdin, flush=True)
        return [worker.stdout.readline() for worker in workers]

    broadcast_line(job)
    return max(map(float, broadcast_line("start")))


@contextmanager
def run_busy_process() -> Iterator[None]:
    """Keep one core busy for the duration of the context."""
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()


def time_p12_jobs(data_directory: Path) -> dict[str, Any]:
    """Time fitting and prediction on P12 with two idle cores."""
    with start_worker(data_directory) as worker:
        time_job("one_stay", worker)  # Warm-up.
        return {job: time_job(job, worker) for job in P12_JOBS}


def time_peer_fits(data_directory: Path) -> dict[str, Any]:
    """Time GRU-D's fit on P12, and the default fit on two cores and on one."""
    with start_worker(data_directory) as worker:
        seconds = {job: time_job(job, worker) for job in ("gru_d_fit", "p12_fit")}
    with start_worker(data_directory, core_count=1) as worker:
        return seconds | {"p12_fit on one core": time_job("p12_fit", worker)}


def time_under_contention(data_directory: Path) -> dict[str, Any]:
    """Time each job on two idle cores and under each of `CONDITION_TITLES`."""
    seconds = {}
    with (
        start_worker(data_directory) as worker,
        start_worker(data_directory) as second_worker,
        start_worker(data_directory, core_count=1) as single_core_worker,
    ):
        time_job("one_stay", worker, second_worker, single_core_worker)  # Waits until all have started.
        for job in CONTENTION_JOB_TITLES:
            seconds[job] = {"alone": time_job(job, worker), "one core": time_job(job, single_core_worker)}
            with run_busy_process():
                seconds[job]["busy"] = time_job(job, worker)
            seconds[job]["two at once"] = time_job(job, worker, second_worker)
    return seconds


PARTS = {"p12": time_p12_jobs, "peers": time_peer_fits, "busy": time_under_contention}


def write_tables(results: dict[str, Any]) -> None:
    """Update the tables of the default preset in docs/benchmarks.md."""
    p12_rows = [
        [title, f"{UNITS_PER_SECOND[unit] * results['p12'][job]:.3g} {unit}"]
        for job, (title, unit) in P12_JOBS.items()
    ]
    fit_seconds = results["peers"]
    one_core_ratio = fit_seconds["p12_fit on one core"] / fit_seconds["p12_fit"]
    gru_d_ratio = fit_seconds["gru_d_fit"] / fit_seconds["p12_fit"]
    note = (
        f"The fit takes {one_core_ratio:.1f} times as long on one core. "
        f"On two cores, fitting GRU-D takes {gru_d_ratio:.1f} times as long as fitting the default preset."
    )
    contention_rows = []
    for job, title in CONTENTION_JOB_TITLES.items():
        seconds = results["busy"][job]
        ratios = [f"{seconds[condition] / seconds['alone']:.1f}×" for condition in CONDITION_TITLES]
        contention_rows.append([title, *ratios])
    sections = {
        "default preset": format_table(["Operation on P12", "Time"], p12_rows) + f"\n\n{note}",
        "busy": format_table(
            ["Time relative to two idle cores", *CONDITION_TITLES.values()], contention_rows
        ),
    }
    update_page("benchmarks.md", sections)


def main() -> None:
    """Run the requested parts, and update the manual once all parts have results."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {list(PARTS)} (default: all)")
    parser.add_argument("--data", type=Path, default=Path("datasets"))
    options = parser.parse_args()
    for part in options.parts or PARTS:
        record_result("default_speed", part, PARTS[part](options.data) | {"machine": describe_machine()})
    results = load_results("default_speed")
    if PARTS.keys() <= results.keys():
        write_tables(results)


if __name__ == "__main__":
    main()

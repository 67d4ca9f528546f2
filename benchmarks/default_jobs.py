"""The worker process of `benchmarks.default_speed`. Its argument is the data directory.

For each job name on standard input, the worker prepares the job, prints "ready" and waits for another line.
It then runs the job and prints the elapsed seconds.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import redirect_stdout, suppress
from functools import partial
from pathlib import Path

import psutil

import cograph
from benchmarks.timing import time_call
from cograph.datasets import P12, simulate

Timer = Callable[[], float]
SINGLE_STAY_COUNT = 200
BATCH_PREDICTION_REPEATS = 3
PAPER_STAY_COUNT = 64


class Jobs:
    """The timed jobs. The method `prepare_NAME` returns a function that times the job NAME."""

    def __init__(self, data_directory: Path, temporary_directory: Path) -> None:
        self.p12_directory = data_directory / "p12"
        self.temporary_directory = temporary_directory
        data = P12(self.p12_directory, "mortality")
        self.train, self.validation, self.test = (data[indices] for indices in data.split(1))
        # This loads every kernel. One epoch suffices, since prediction time does not depend on the weights.
        self.model = cograph.CoFormerClassifier(max_epochs=1, verbose=False)
        self.model.fit(self.train[:1000]).predict_proba(self.test[:100])

    def prepare_small_fit(self) -> Timer:
        """Prepare a default fit on 300 simulated observations."""
        data = simulate(300)
        # This data uses other networks than P12, so their kernels need a separate warm-up.
        cograph.CoFormerClassifier(max_epochs=1, verbose=False).fit(data)
        return partial(time_call, partial(cograph.CoFormerClassifier(verbose=False).fit, data))

    def prepare_p12_fit(self) -> Timer:
        """Prepare a default fit on P12."""
        model = cograph.CoFormerClassifier(verbose=False)
        return partial(time_call, partial(model.fit, self.train, validation=self.validation))

    def prepare_paper_fit(self) -> Timer:
        """Prepare one epoch of the paper preset on `PAPER_STAY_COUNT` stays."""
        model = cograph.CoFormerClassifier(preset="paper", max_epochs=1, verbose=False)
        model.fit(self.train[:4], [0, 1, 0, 1])
        labels = [0, 1] * (PAPER_STAY_COUNT // 2)
        return partial(time_call, partial(model.fit, self.train[:PAPER_STAY_COUNT], labels))

    def prepare_gru_d_fit(self) -> Timer:
        """Prepare a fit of GRU-D on P12."""
        from benchmarks.gru_d import GRUD

        with redirect_stdout(sys.stderr):
            import pypots.classification  # noqa: F401

        return partial(time_call, partial(GRUD(seed=1).fit, self.train, self.validation))

    def prepare_many_stays(self) -> Timer:
        """Prepare a prediction for the full test set, timed per stay."""
        predict = partial(self.model.predict_proba, self.test)

        def time_per_stay() -> float:
            seconds = statistics.median(time_call(predict) for _ in range(BATCH_PREDICTION_REPEATS))
            return seconds / len(self.test)

        return time_per_stay

    def prepare_one_stay(self) -> Timer:
        """Prepare single-stay predictions, timed as the mean per call."""
        calls = [partial(self.model.predict_proba, self.test[[index]]) for index in range(SINGLE_STAY_COUNT)]
        return lambda: statistics.mean(map(time_call, calls))

    def prepare_command(self) -> Timer:
        """Prepare `cograph predict` on all of P12."""
        table_directory = self.temporary_directory / "tables"
        model_path = self.temporary_directory / "model"
        run_cograph("dataset", "p12", "--root", self.p12_directory, "--out", table_directory)
        self.model.save(model_path)
        inputs = [table_directory / "events.parquet", "--static", table_directory / "static.csv"]
        return partial(time_call, partial(run_cograph, "predict", model_path, *inputs))


def run_cograph(*arguments: object) -> None:
    """Run the `cograph` command in a subprocess."""
    command = [sys.executable, "-Pm", "cograph", *map(str, arguments)]
    subprocess.run(command, check=True, capture_output=True)


def kill_workers() -> None:
    """Kill this process's training workers, so that each timed fit includes their start-up."""
    for child in psutil.Process().children():
        with suppress(psutil.NoSuchProcess):
            if "resource_tracker" not in " ".join(child.cmdline()):
                child.kill()
                while child.status() != psutil.STATUS_ZOMBIE:
                    time.sleep(0.01)


def main() -> None:
    """Run the jobs named on standard input until it ends."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        jobs = Jobs(Path(sys.argv[1]), Path(temporary_directory))
        while name := sys.stdin.readline().strip():
            timer = getattr(jobs, f"prepare_{name}")()
            kill_workers()
            print("ready", flush=True)
            sys.stdin.readline()
            print(timer(), flush=True)


if __name__ == "__main__":
    main()

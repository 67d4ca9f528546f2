"""Time and private memory of a prediction and of a training step on one long observation.

    python -m benchmarks.any_length [--predict N...] [--train N...] [--wide N...] [--settings JSON]

Each measurement runs in its own process, on prepared data that repeats one simulated recording. It needs
Linux, and 20 bytes of disk and 20 of memory for each point of the largest observation while that is written.
"""

import argparse
import json
import tempfile
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np

import cograph
from benchmarks.hardware import describe_machine
from benchmarks.memory import measure_private_peak_gb
from benchmarks.speed_scale import simulate_recordings
from benchmarks.steps import make_training_step
from benchmarks.storage import get_results_path, write_json
from cograph import CoFormerClassifier, Observations
from cograph.data import Points
from cograph.nn.builders import get_members

BLOCK_POINTS = 100_000
WIDE_NEIGHBORHOODS = {"k": 30, "intra_k": 256}


def prepare_recording(point_count: int, directory: Path) -> None:
    """Write one observation of `point_count` points as prepared data."""
    data = simulate_recordings(BLOCK_POINTS)
    block = data.get_points()
    period = block.time[-1] - block.time[0] + np.diff(block.time).max()
    offsets = period * np.arange(point_count // len(block.time) + 1)
    time_column = np.add.outer(offsets, block.time).ravel()[:point_count]
    variate = np.resize(block.variate, point_count)
    points = Points(np.array([0, point_count]), time_column, variate, np.resize(block.value, point_count))
    Observations(points, data.ids, data.variates).save(directory)


def fit_model(path: Path, settings: dict) -> None:
    """Save a classifier that has trained for one epoch, which is sufficient for timing."""
    model = CoFormerClassifier(max_epochs=1, device="cpu", verbose=False, **settings)
    model.fit(simulate_recordings(1_000, 4), [0, 1, 0, 1]).save(path)


def measure_task(task: str, model_path: Path, directory: Path) -> dict:
    """Measure `predict_proba` of the whole model, or a training step of its first network."""
    warnings.filterwarnings("ignore", "The records of")  # They are deliberately longer than in training.
    model = cograph.load(model_path).set_params(device="cpu")

    def run_task(data: Observations) -> None:
        if task == "predict":
            model.predict_proba(data)
        else:
            network = get_members(model.network_)[0].requires_grad_()
            make_training_step(network, model.to_batch(data))()

    run_task(simulate_recordings(1_000))  # Loads the kernels.
    data = Observations.open(directory)
    start_time = time.perf_counter()
    start_cpu_time = time.process_time()
    private_gb = measure_private_peak_gb(lambda: run_task(data))
    seconds = {"s": time.perf_counter() - start_time, "cpu s": time.process_time() - start_cpu_time}
    return {"points": int(data.sizes[0]), **seconds, "private gb": private_gb}


def run_in_new_process[Result](function: Callable[..., Result], *arguments: object) -> Result:
    """Call `function` in a process that has never held any points."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main() -> None:
    """Run the measurements and store them."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--predict", type=float, nargs="*", default=[1e6, 1e7, 1e8], help="numbers of points")
    parser.add_argument("--train", type=float, nargs="*", default=[1e6, 1e7], help="numbers of points")
    parser.add_argument(
        "--wide", type=float, nargs="*", default=[1e6], help=f"steps with {WIDE_NEIGHBORHOODS}"
    )
    parser.add_argument(
        "--settings", type=json.loads, default={}, help="parameters of the classifier, as JSON"
    )
    parser.add_argument("--out", type=Path, default=get_results_path("any_length"))
    options = parser.parse_args()
    cases = [
        ("train", WIDE_NEIGHBORHOODS, options.wide),
        ("train", {}, options.train),
        ("predict", {}, options.predict),
    ]

    rows = []
    for task, settings, point_counts in cases:
        with tempfile.TemporaryDirectory() as model_directory:
            model_path = Path(model_directory, "model.cograph")
            if point_counts:
                fit_model(model_path, options.settings | settings)
            for point_count in point_counts:
                with tempfile.TemporaryDirectory() as directory:
                    prepare_recording(int(point_count), Path(directory))
                    result = run_in_new_process(measure_task, task, model_path, Path(directory))
                rows.append({"task": task, **settings, **result})
                print(json.dumps(rows[-1]), flush=True)
                write_json(
                    options.out, {"machine": describe_machine(), "settings": options.settings, "rows": rows}
                )


if __name__ == "__main__":
    main()

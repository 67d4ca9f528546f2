"""Compare a model with its ONNX file: the time of one prediction, and of a new process's first one.

    python -m benchmarks.export --model MODEL --onnx FILE --data DIRECTORY

FILE is from `cograph export MODEL`, and DIRECTORY is from `cograph prepare` or `Observations.save`. Both
predict on one thread, from inputs that are already in memory. It needs an idle machine.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

import cograph
from benchmarks.hardware import describe_machine
from benchmarks.storage import record_result
from benchmarks.timing import time_call, time_functions
from cograph.export import build_inputs
from cograph.export.onnx_file import create_runner
from cograph.export.verification import measure_difference

TIMED_OBSERVATION_COUNT = 50
COMPARED_OBSERVATION_COUNT = 1_000
PROCESS_COUNT = 3
ONNX_PROGRAM = """
import sys, numpy, onnxruntime
onnxruntime.InferenceSession(sys.argv[1]).run(None, dict(numpy.load(sys.argv[2])))
"""
LIBRARY_PROGRAM = """
import sys, cograph
cograph.load(sys.argv[1]).set_params(device="cpu").predict(cograph.Observations.open(sys.argv[2]))
"""


def measure_latency(model: Any, onnx_path: Path, data: cograph.Observations) -> dict[str, float]:
    """Return the mean milliseconds for one observation, and the largest difference in a prediction."""
    run = create_runner(onnx_path.read_bytes())
    timed_data = data[:TIMED_OBSERVATION_COUNT]
    observations = [timed_data[index : index + 1] for index in range(len(timed_data))]
    calls = build_inputs(model.model_, timed_data)
    functions = {
        "library": lambda: [model.predict(observation) for observation in observations],
        "onnx": lambda: [run(arrays) for arrays in calls],
    }
    timings = time_functions(functions, rounds=3, repeats=3)
    result = {f"{name}_ms": 1e3 * timing.median / len(observations) for name, timing in timings.items()}
    return result | {
        "speedup": result["library_ms"] / result["onnx_ms"],
        "mean_points": timed_data.sizes.mean(),
        "max_difference": measure_difference(model.model_, run, data[:COMPARED_OBSERVATION_COUNT]),
    }


def measure_startup(
    model: Any, model_path: Path, onnx_path: Path, data: cograph.Observations
) -> dict[str, float]:
    """Return the median seconds from starting Python to its exit, after one prediction."""
    with tempfile.TemporaryDirectory() as directory:
        arrays_path = Path(directory, "inputs.npz")
        data_path = Path(directory, "data")
        np.savez(arrays_path, **build_inputs(model.model_, data[:1])[0])
        data[:1].save(data_path)
        commands = {
            "library_seconds": [sys.executable, "-c", LIBRARY_PROGRAM, model_path, data_path],
            "onnx_seconds": [sys.executable, "-c", ONNX_PROGRAM, onnx_path, arrays_path],
        }
        return {
            name: statistics.median(
                time_call(partial(subprocess.run, command, check=True)) for _ in range(PROCESS_COUNT)
            )
            for name, command in commands.items()
        }


def main() -> None:
    """Measure and record both comparisons."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    for name in ("model", "onnx", "data"):
        parser.add_argument(f"--{name}", type=Path, required=True)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    model = cograph.load(arguments.model).set_params(device="cpu")
    data = cograph.Observations.open(arguments.data)
    record_result("export", "machine", describe_machine())
    record_result("export", "latency", measure_latency(model, arguments.onnx, data))
    record_result("export", "startup", measure_startup(model, arguments.model, arguments.onnx, data))


if __name__ == "__main__":
    main()

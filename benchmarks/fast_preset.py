"""Compare the fast preset with MiniRocket on the suite, in accuracy and in time.

    python -m benchmarks.fast_preset --data DIRECTORY --peer-python PYTHON

`PYTHON` is the interpreter of an environment with aeon, as for `benchmarks.rockets`. Both models use all
cores, which must be idle. The command then updates its table in docs/benchmarks.md.
"""

import argparse
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import cograph
from benchmarks import suite
from benchmarks.hardware import describe_machine
from benchmarks.reporting import format_table, update_page
from benchmarks.storage import read_json_lines, record_result

SEED = 1


def run_fast_preset(data_directory: Path) -> dict[str, Any]:
    """Return the fit time and the test accuracy of the fast preset on each dataset."""
    results = {}
    for name in suite.DATASETS:
        train, test = suite.load_dataset(name, data_directory)
        model = cograph.CoFormerClassifier(preset="fast", random_state=SEED, verbose=False, device="cpu")
        start = time.perf_counter()
        model.fit(train)
        fit_seconds = round(time.perf_counter() - start, 1)
        accuracy = (model.predict(test) == test.y).mean()
        results[name] = {"fit_seconds": fit_seconds, "accuracy": round(accuracy, 5)}
    return suite.summarize_run(results)


def run_minirocket(data_directory: Path, python: Path) -> dict[str, Any]:
    """Return the same for MiniRocket, which runs in the interpreter `python`."""
    with tempfile.TemporaryDirectory() as directory:
        results_path = Path(directory) / "results.jsonl"
        options = ["--peers", "minirocket", "--splits", str(SEED), "--data", data_directory]
        subprocess.run([python, "-m", "benchmarks.rockets", *options, "--results", results_path], check=True)
        return read_json_lines(results_path)[0]


def main() -> None:
    """Run both models, store the results and update the manual."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("datasets"))
    parser.add_argument("--peer-python", type=Path, required=True)
    options = parser.parse_args()
    runs = {
        "Fast preset": run_fast_preset(options.data),
        "MiniRocket": run_minirocket(options.data, options.peer_python),
    }
    machine = describe_machine()
    rows = []
    for title, run in runs.items():
        record_result("fast_preset", title, run | {"machine": machine})
        accuracy = statistics.mean(result["accuracy"] for result in run["sets"].values())
        rows.append([title, f"{100 * accuracy:.1f}", f"{run['fit_seconds']:.0f} s"])
    table = format_table([f"Model ({machine})", "Mean accuracy", "Total fit time"], rows)
    update_page("benchmarks.md", {"fast preset": table})


if __name__ == "__main__":
    main()

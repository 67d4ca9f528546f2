"""Time whole default fits on a GPU or on the CPU, and print one line of JSON for each.

    python -m benchmarks.gpu_fits [--device cpu] [--data DIRECTORY] [FIT...]

DIRECTORY contains p12/ and suite/. Where it lacks one, simulated data of the same size replaces it.
"""

import argparse
import json
import os
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.metrics import roc_auc_score

import cograph
from benchmarks.gpu_plan import FITS
from benchmarks.suite import get_dataset_directory, load_dataset
from benchmarks.tasks import load_split
from benchmarks.timing import time_call, time_repeated_calls
from benchmarks.values_speed import simulate_sensor_log
from cograph import Observations
from cograph.data import QueryTimes
from cograph.datasets import simulate_icu, simulate_wearable
from cograph.ops.openmp import use_thread_count

P12_SIZES = 9_590, 1_199  # of the training set and the test set
NATOPS_SIZE = 180  # of each of the two
STAY_COUNT = 4_000
STAY_HOURS = 48
ALERT_HOURS = 12
LOG_MINUTES = 30_000
WARM_UP_OBSERVATIONS = 100


def load_fit(name: str, data_directory: Path) -> tuple[Any, Observations, Observations, bool]:
    """Return the estimator, the training and test sets, and whether they are real."""
    if name == "P12":
        if (data_directory / "p12").is_dir():
            training, _, test = load_split("p12-mortality", data_directory, 1)
            return cograph.CoFormerClassifier(), training, test, True
        training, test = (simulate_icu(size, seed) for seed, size in enumerate(P12_SIZES))
        return cograph.CoFormerClassifier(), training, test, False
    if name.startswith("natops"):
        model = cograph.CoFormerClassifier(preset="directional" if "directional" in name else "default")
        if get_dataset_directory("natops", data_directory).is_dir():
            return model, *load_dataset("natops", data_directory), True
        data = simulate_wearable(2 * NATOPS_SIZE, variates=24, steps=51, removed=0.5)
        return model, data[:NATOPS_SIZE], data[NATOPS_SIZE:], False
    if name == "labels in time":
        data = simulate_hourly_labels(STAY_COUNT)
        return cograph.CoFormerClassifier(), data, simulate_hourly_labels(STAY_COUNT // 4, seed=1), False
    log = simulate_sensor_log()
    training, test = cograph.read(log[:LOG_MINUTES]), cograph.read(log[LOG_MINUTES : LOG_MINUTES + 1_000])
    model = cograph.CoFormerForecaster(horizon="6h") if name == "forecaster" else cograph.CoFormerImputer()
    return model, training, test, False


def simulate_hourly_labels(stay_count: int, seed: int = 0) -> Observations:
    """Simulate stays with a label every hour, which is 1 in the last `ALERT_HOURS` of a positive stay."""
    stays = simulate_icu(stay_count, seed)
    hours = np.arange(1.0, STAY_HOURS + 1)
    queries = QueryTimes(np.arange(stay_count).repeat(STAY_HOURS), np.tile(hours, stay_count))
    y = np.outer(stays.y, hours > STAY_HOURS - ALERT_HOURS).ravel()
    return Observations(
        stays.get_points(), stays.ids, stays.variates, y=y, queries=queries, static=stays.static
    )


def compute_score(model: Any, test: Observations) -> tuple[str, float]:
    """Return the name and the value of a test score, which shows that the devices train equally well."""
    if not isinstance(model, cograph.CoFormerClassifier):
        backtest = model.backtest(test)
        return "MAE", float((backtest["prediction"] - backtest["value"]).abs().mean())
    if len(model.classes_) == 2:
        return "AUROC", float(roc_auc_score(test.y, model.predict_proba(test)[:, 1]))
    return "accuracy", float(np.mean(model.predict(test) == test.y))


def warm_up_fits(device: str, data_directory: Path) -> None:
    """Load the data, and compile the kernels of each fit by training for one epoch."""
    for name in FITS:
        model, training, test, _ = load_fit(name, data_directory)
        model.set_params(device=device, max_epochs=1, verbose=False)
        # Errors recur in `time_fit`. On the CPU, the smaller set is enough.
        with suppress(Exception), warnings.catch_warnings(action="ignore"), use_thread_count(1):
            model.fit(test[:WARM_UP_OBSERVATIONS] if device == "cpu" else training).transform(test[:1])


def time_fit(name: str, device: str, data_directory: Path) -> dict[str, Any]:
    """Return the time and the test score of one fit, with any warnings about graphs."""
    model, training, test, is_real = load_fit(name, data_directory)
    model.set_params(device=device, random_state=0, verbose=False)
    row: dict[str, Any] = {"fit": name, "device": device, "is_real": is_real}
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            row["seconds"] = time_call(lambda: model.fit(training))
            row["score_name"], row["score"] = compute_score(model, test)
        except Exception as error:  # One failing fit must not abort the others.
            return row | {"failure": f"{type(error).__name__}: {error}"[:2000]}
        if name == "P12":
            row["predict_one_ms"] = 1e3 * time_repeated_calls(lambda: model.predict_proba(test[:1]))
            row["predict_all_ms"] = 1e3 * time_repeated_calls(lambda: model.predict_proba(test))
    return row | {"fallbacks": [str(item.message) for item in caught if "CUDA graphs" in str(item.message)]}


def main() -> None:
    """Time the fits that the command line names."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--data", type=Path, default=os.environ.get("COGRAPH_DATA", "datasets"))
    parser.add_argument("fits", nargs="*", metavar="FIT", help="; ".join(FITS))
    options = parser.parse_args()
    for name in options.fits or FITS:
        print(json.dumps(time_fit(name, options.device, options.data)), flush=True)


if __name__ == "__main__":
    main()

"""Time forecasting, imputation and anomaly detection.

    python -m benchmarks.values_speed --data DIRECTORY [PART...]

DIRECTORY contains logs/. The machine must be otherwise idle.
"""

import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import cograph
from benchmarks.hardware import describe_machine
from benchmarks.reporting import format_table, update_page
from benchmarks.runner import run_parts
from benchmarks.timing import time_call, time_repeated_calls

LONG_LOG_MINUTES = 132_000
SHORT_LOG_MINUTES = 60
MINUTES_PER_DAY = 1_440
VARIATE_COUNT = 8
MISSING_FRACTION = 0.05
LOG_READ_OPTIONS = {"traffic": "--time date_time", "air_quality": "--gap -200"}


def time_command(arguments: str) -> float:
    """Return the seconds that `cograph ARGUMENTS` takes in a subprocess."""
    command = [sys.executable, "-m", "cograph", *arguments.split()]
    return time_call(partial(subprocess.run, command, check=True, capture_output=True))


def simulate_sensor_log() -> pd.DataFrame:
    """Simulate a wide table with one row per minute, daily seasonality, a common drift and missing values."""
    rng = np.random.default_rng(0)
    minute = np.arange(LONG_LOG_MINUTES)[:, None]
    phase = rng.random(VARIATE_COUNT)
    noise = rng.normal(0, 0.1, (LONG_LOG_MINUTES, VARIATE_COUNT))
    drift = rng.normal(0, 0.01, minute.shape).cumsum(0)
    values = np.sin(2 * np.pi * minute / MINUTES_PER_DAY + phase) + noise + drift
    is_missing = rng.random(values.shape) < MISSING_FRACTION
    log = pd.DataFrame(values.round(3)).mask(is_missing).add_prefix("sensor")
    return log.assign(time=pd.date_range("2024-01-01", periods=LONG_LOG_MINUTES, freq="min"))


def time_log_fits(data_directory: Path, evaluation_split: str) -> dict[str, float]:
    """Time `cograph fit` of a forecaster on each public log."""
    seconds = {}
    with tempfile.TemporaryDirectory() as output_directory:
        for name, options in LOG_READ_OPTIONS.items():
            path = f"{data_directory}/logs/{name}.csv.gz"
            seconds[name] = time_command(
                f"fit {path} {options} --horizon 24h --out {output_directory}/{name}"
            )
    return seconds


def make_jobs(
    model: cograph.CoFormerForecaster | cograph.CoFormerImputer, path: str
) -> dict[str, tuple[Callable[[], object], str]]:
    """Return the estimator call and the equivalent subcommand of each job on the CSV file at `path`."""
    data = cograph.read(path, **model.columns_)
    if isinstance(model, cograph.CoFormerImputer):
        return {
            "Fill": (partial(model.fill, path), "predict"),
            "Anomalies": (partial(model.anomalies, data), "anomalies"),
        }
    query = model.forecast(data, steps=1)[:1]
    return {
        "Forecast": (partial(model.forecast, data), "predict"),
        "Explain one forecast": (partial(model.explain, data, query), "explain --output sensor0"),
        "Backtest": (partial(model.backtest, data), "evaluate"),
    }


def time_estimator(data_directory: Path, evaluation_split: str, estimator: str) -> dict[str, Any]:
    """Time each job four times: the estimator and the command on a short log, then both on a long log."""
    log = simulate_sensor_log()
    with tempfile.TemporaryDirectory() as directory:
        short_path = f"{directory}/short.csv"
        long_path = f"{directory}/long.csv"
        model_path = f"{directory}/model"
        log[:SHORT_LOG_MINUTES].to_csv(short_path, index=False)
        log.to_csv(long_path, index=False)
        task_options = "--horizon 6h" if estimator == "forecaster" else "--task imputation"
        fit_seconds = time_command(f"fit {long_path} {task_options} --out {model_path}")
        seconds = {f"Fit the {estimator}": [None, None, None, fit_seconds]}
        model = cograph.load(model_path)
        for path in (short_path, long_path):
            for job, (function, subcommand) in make_jobs(model, path).items():
                estimator_seconds = time_repeated_calls(function)
                command_seconds = time_command(f"{subcommand} {model_path} {path}")
                seconds.setdefault(job, []).extend([estimator_seconds, command_seconds])
    return {"machine": describe_machine(), "seconds": seconds}


PARTS = {
    "logs": time_log_fits,
    "forecaster": partial(time_estimator, estimator="forecaster"),
    "imputer": partial(time_estimator, estimator="imputer"),
}


def write_tables(results: dict[str, Any]) -> None:
    """Update the table of job times, and the fit times below it, in docs/benchmarks.md."""
    seconds = results["forecaster"]["seconds"] | results["imputer"]["seconds"]
    *_, forecaster_fit = seconds.pop("Fit the forecaster")
    *_, imputer_fit = seconds.pop("Fit the imputer")
    rows = [
        [job, f"{short:.2g} ({short_command:.2g})", f"{long:.2g} ({long_command:.2g})"]
        for job, (short, short_command, long, long_command) in seconds.items()
    ]
    table = format_table(["Seconds: estimator (command)", "450 points", "1 million points"], rows)
    note = (
        f"On 1 million points, `cograph fit` takes {forecaster_fit:.0f} s for a forecaster and "
        f"{imputer_fit:.0f} s for an imputer.\nFitting a forecaster on either public log takes at most "
        f"{max(results['logs'].values()):.0f} s ({results['imputer']['machine']})."
    )
    update_page("benchmarks.md", {"values": f"{table}\n\n{note}"})


if __name__ == "__main__":
    run_parts("values_speed", PARTS, write_tables, __doc__)

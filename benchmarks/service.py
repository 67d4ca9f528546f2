"""Measure streams, `cograph serve` and `cograph drift` on the hourly records of P19.

    python -m benchmarks.service --model MODEL --stays DIRECTORY [PART...]

MODEL is from the fit in docs/production.md, and DIRECTORY is P19's training_setA. The parts `stream` and
`service` need an idle machine. The part `drift` does not use the model.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import requests

import cograph
from benchmarks.hardware import describe_machine
from benchmarks.storage import record_result
from cograph.diagnostics.drift_comparison import compute_drift_table
from cograph.diagnostics.drift_profile import DriftReference
from cograph.preprocessing import Preprocessor

BED_COUNT = 300
HISTORY_HOURS = 24  # that each bed has before the timed updates
TIMED_HOURS = 8
LONG_STAY_HOURS = 223
LONG_STAY_TIMED_HOURS = 25  # its last ones
CLIENT_COUNTS = (1, 8)
REQUEST_COUNT = 1_000  # for each number of clients
DRIFT_STAY_COUNT = 5_000  # of which half are the reference
DRIFT_SAMPLE_SIZES = (10, 30, 300)
DRIFT_TRIAL_COUNT = 100
HEART_RATE_SHIFT = 25


def read_stays(paths: Iterator[Path], count: int, min_hours: int = 0) -> pd.DataFrame:
    """Return the first `count` stays that have `min_hours` rows, with the columns `id` and `hour` from 0."""
    tables = []
    for path in paths:
        table = pd.read_csv(path, sep="|")
        if len(table) >= min_hours:
            tables.append(table.assign(id=path.stem, hour=table.index))
        if len(tables) == count:
            break
    return pd.concat(tables, ignore_index=True)


def select_hours(stays: pd.DataFrame, start: int, stop: int) -> pd.DataFrame:
    """Return the rows of each stay from `start` up to `stop`."""
    return stays[stays["hour"].between(start, stop - 1)].drop(columns="hour")


def measure_stream(model_path: Path, long_stay: pd.DataFrame, stays: pd.DataFrame) -> dict[str, Any]:
    """Compare hourly updates of one long stay, and of all `stays`, with rescoring their whole histories."""
    model = cograph.load(model_path).set_params(check_units=False)  # so that both accept the same readings
    last_hours = range(LONG_STAY_HOURS - LONG_STAY_TIMED_HOURS, LONG_STAY_HOURS)
    return {
        f"one stay of {LONG_STAY_HOURS} hours": compare_with_rescoring(model, long_stay, last_hours),
        f"{BED_COUNT} beds": compare_with_rescoring(
            model, stays, range(HISTORY_HOURS, HISTORY_HOURS + TIMED_HOURS)
        ),
    }


def compare_with_rescoring(model: Any, stays: pd.DataFrame, hours: range) -> dict[str, float]:
    """Return the median seconds of an hourly update, and of reading and predicting up to that hour."""
    stream = model.open_stream()
    stream.update(select_hours(stays, 0, hours.start))
    rounds = [select_hours(stays, hour, hour + 1) for hour in hours]
    histories = [select_hours(stays, 0, hour + 1) for hour in hours]
    queries = [rows[["id", "ICULOS"]] for rows in rounds]
    results, update_seconds = time_calls(stream.update, rounds)
    expected, batch_seconds = time_calls(
        lambda history, query: model.predict_table(cograph.read(history, **model.columns_), query),
        histories,
        queries,
    )
    difference = pd.concat(results)["p_1"].to_numpy() - pd.concat(expected)["p_1"].to_numpy()
    return {
        "update": update_seconds,
        "batch": batch_seconds,
        "speedup": batch_seconds / update_seconds,
        "maximum difference": np.abs(difference).max(),
    }


def time_calls(function: Callable[..., Any], *arguments: list[Any]) -> tuple[list[Any], float]:
    """Return the results of `map(function, *arguments)`, and the median seconds of a call."""
    results = []
    seconds = []
    for call_arguments in zip(*arguments, strict=True):
        start_time = time.perf_counter()
        results.append(function(*call_arguments))
        seconds.append(time.perf_counter() - start_time)
    return results, float(np.median(seconds))


@contextmanager
def start_service(model_path: Path) -> Iterator[str]:
    """Yield the URL of a service with a new state file."""
    environment = {name: value for name, value in os.environ.items() if name != "COGRAPH_TOKEN"}
    with tempfile.TemporaryDirectory() as directory:
        options = ["--state", f"{directory}/state.sqlite", "--port", "0"]
        command = [sys.executable, "-m", "cograph", "serve", str(model_path), *options]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as process:
            try:
                line = process.stderr.readline()
                url_match = re.search(r"http://127\.0\.0\.1:\d+", line)
                if url_match is None:
                    raise RuntimeError(f"The service did not start: {line}")
                yield url_match[0]
            finally:
                process.terminate()


def post_updates(url: str, tables: list[pd.DataFrame]) -> list[float]:
    """Send each table once the previous one is answered, and return the seconds of each request."""
    bodies = [{"events": json.loads(table.to_json(orient="records"))} for table in tables]
    seconds = []
    with requests.Session() as session:
        session.trust_env = False
        for body in bodies:
            start_time = time.perf_counter()
            session.post(f"{url}/update", json=body, timeout=600).raise_for_status()
            seconds.append(time.perf_counter() - start_time)
    return seconds


def measure_service(model_path: Path, stays: pd.DataFrame, request_count: int) -> dict[str, Any]:
    """Return the throughput and the latencies of requests with one hour of one bed, or of all beds."""
    hours = range(HISTORY_HOURS, HISTORY_HOURS + TIMED_HOURS)
    rounds = [select_hours(stays, hour, hour + 1) for hour in hours]
    rows = [table[index : index + 1] for table in rounds for index in range(len(table))][:request_count]
    workloads = {
        f"one bed, {count} clients": [rows[first::count] for first in range(count)] for count in CLIENT_COUNTS
    }
    workloads[f"{BED_COUNT} beds, one client"] = [rounds]
    results = {}
    for name, client_tables in workloads.items():
        with start_service(model_path) as url, ThreadPoolExecutor(len(client_tables)) as executor:
            post_updates(url, [select_hours(stays, start, start + 8) for start in range(0, HISTORY_HOURS, 8)])
            start_time = time.perf_counter()
            seconds = np.concatenate(
                list(executor.map(post_updates, [url] * len(client_tables), client_tables))
            )
            elapsed = time.perf_counter() - start_time
        results[name] = {
            "requests": len(seconds),
            "requests per second": len(seconds) / elapsed,
            "median seconds": np.median(seconds),
            "99th percentile seconds": np.quantile(seconds, 0.99),
        }
    return results


def measure_drift(stays: pd.DataFrame) -> dict[str, Any]:
    """Return how often a sample of held-out stays has drift, without and with a shift of the heart rate."""
    stays = stays.drop(columns=["hour", "SepsisLabel"])
    data = cograph.read(stays, time="ICULOS")
    shifted = cograph.read(stays.assign(HR=stays["HR"] + HEART_RATE_SHIFT), time="ICULOS")
    rng = np.random.default_rng(0)
    training_indices, test_indices = np.array_split(rng.permutation(len(data)), 2)
    preprocessor = Preprocessor.fit(data[training_indices], "rank")
    reference = DriftReference.fit(preprocessor, data[training_indices], None)
    results = {}
    for size in DRIFT_SAMPLE_SIZES:
        false_alarm_count = 0
        detection_count = 0
        for _ in range(DRIFT_TRIAL_COUNT):
            indices = rng.choice(test_indices, size, replace=False)
            false_alarm_count += compute_drift_table(reference, preprocessor, data[indices])["drifted"].any()
            table = compute_drift_table(reference, preprocessor, shifted[indices])
            detection_count += table.set_index("variate")["drifted"]["HR"]
        results[f"{size} stays"] = {
            "false alarms": false_alarm_count / DRIFT_TRIAL_COUNT,
            "detections": detection_count / DRIFT_TRIAL_COUNT,
        }
    return results


def main() -> None:
    """Run the parts that the command line names, and store their results."""
    parts = ["stream", "service", "drift"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", choices=parts)
    parser.add_argument("--model", type=Path, required=True)
    parser.add_argument("--stays", type=Path, required=True)
    parser.add_argument("--requests", type=int, default=REQUEST_COUNT)
    arguments = parser.parse_args()
    for part in arguments.parts or parts:
        paths = iter(sorted(arguments.stays.glob("*.psv")))
        if part == "drift":
            record_result("service", part, measure_drift(read_stays(paths, DRIFT_STAY_COUNT)))
            continue
        stays = read_stays(paths, BED_COUNT, HISTORY_HOURS + TIMED_HOURS)
        if part == "stream":
            result = measure_stream(arguments.model, read_stays(paths, 1, LONG_STAY_HOURS), stays)
        else:
            result = measure_service(arguments.model, stays, arguments.requests)
        record_result("service", part, result | {"machine": describe_machine()})


if __name__ == "__main__":
    main()

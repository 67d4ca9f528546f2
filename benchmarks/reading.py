"""Time `cograph.read` on CSV files of 1 and 10 million points, and on a static table of 10,000 columns.

    python -m benchmarks.reading

The files are generated in several layouts and read from the page cache.
"""

import argparse
import json
import statistics
import tempfile
import time
import timeit
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from benchmarks.hardware import describe_machine
from benchmarks.storage import get_results_path, write_json
from cograph.data.limits import MAX_STATIC_FEATURES
from cograph.io import read

VARIATE_COUNT = 36
WIDE_COLUMN_COUNT = 16
ROWS_PER_OBSERVATION = 400
STATIC_ROW_COUNT = 50
LAYOUTS = ("long", "shuffled", "iso dates", "day-first dates", "decimal commas", "wide")


def write_events(path: Path, layout: str, point_count: int) -> int:
    """Write a CSV file with about `point_count` points, and return its number of rows."""
    rng = np.random.default_rng(0)
    row_count = point_count // 4 if layout == "wide" else point_count
    ids = np.arange(row_count) // ROWS_PER_OBSERVATION
    seconds = np.arange(row_count) % ROWS_PER_OBSERVATION * 400 + rng.integers(0, 400, row_count)
    columns = {"id": 100_000 + ids, "time": (seconds / 3600).round(4)}
    if layout.endswith("dates"):
        start_times = rng.integers(1_500_000_000, 1_700_000_000, ids[-1] + 1)
        timestamps = pa.array(start_times[ids] + seconds, pa.timestamp("s"))
        columns["time"] = (
            timestamps if layout == "iso dates" else pc.strftime(timestamps, "%d/%m/%Y %H:%M:%S")
        )
    if layout == "wide":  # A quarter of the cells have values.
        for index in range(WIDE_COLUMN_COUNT):
            values = rng.normal(80, 20, row_count).round(2)
            columns[f"sensor_{index}"] = pa.array(values, mask=rng.random(row_count) > 0.25)
    else:
        names = pa.array([f"sensor_{index}" for index in range(VARIATE_COUNT)])
        columns["variate"] = names.take(rng.integers(0, VARIATE_COUNT, row_count))
        columns["value"] = rng.normal(80, 20, row_count).round(2)
    if layout == "decimal commas":
        for name in ("time", "value"):
            columns[name] = pc.replace_substring(pa.array(columns[name]).cast(pa.string()), ".", ",")
    table = pa.table(columns)
    if layout == "shuffled":
        table = table.take(rng.permutation(row_count))
    delimiter = ";" if layout == "decimal commas" else ","
    pyarrow.csv.write_csv(table, path, pyarrow.csv.WriteOptions(delimiter=delimiter, quoting_style="none"))
    return row_count


def time_reading(path: Path, repeats: int) -> dict:
    """Return the wall-clock and CPU seconds of the repeat with the median wall-clock time."""
    timings = []
    for _ in range(repeats):
        pa.default_memory_pool().release_unused()  # Otherwise only the small file would reuse pooled memory.
        wall_start = time.perf_counter()
        cpu_start = time.process_time()
        point_count = int(read(path).sizes.sum())
        timings.append((time.perf_counter() - wall_start, time.process_time() - cpu_start))
    seconds, cpu_seconds = sorted(timings)[len(timings) // 2]
    return {"points": point_count, "seconds": round(seconds, 3), "cpu_seconds": round(cpu_seconds, 3)}


def time_layout(directory: Path, layout: str, point_count: int, repeats: int) -> dict:
    """Time a file with `point_count` points and a file with a tenth as many."""
    path = directory / "events.csv"
    result = {}
    for size, count in {"small": point_count // 10, "large": point_count}.items():
        row_count = write_events(path, layout, count)
        result[size] = {"rows": row_count, "megabytes": round(path.stat().st_size / 1e6)}
        result[size] |= time_reading(path, repeats)
    return result | {"ratio": round(result["large"]["seconds"] / result["small"]["seconds"], 1)}


def time_static_table(directory: Path, repeats: int) -> dict:
    """Return the median seconds of cograph and pandas on a static table of the maximum width."""
    path = directory / "static.csv"
    values = np.random.default_rng(0).normal(size=(STATIC_ROW_COUNT, MAX_STATIC_FEATURES)).round(3)
    pd.DataFrame(values).add_prefix("feature_").to_csv(path, index_label="id")
    events = pd.DataFrame({"id": range(STATIC_ROW_COUNT), "time": 0, "x": 1.0})

    def time_median(function: Callable[[], object]) -> float:
        return round(statistics.median(timeit.repeat(function, repeat=repeats, number=1)), 3)

    return {
        "rows": STATIC_ROW_COUNT,
        "columns": MAX_STATIC_FEATURES,
        "seconds": time_median(lambda: read(events, static=path)),
        "pandas_seconds": time_median(lambda: pd.read_csv(path)),
    }


def main() -> None:
    """Time the requested layouts and the static table, and store the results."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "--readings", type=int, default=10_000_000, help="number of points in the larger file"
    )
    parser.add_argument("--layouts", nargs="+", choices=LAYOUTS, default=LAYOUTS)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--out", type=Path, default=get_results_path("reading"))
    options = parser.parse_args()

    layouts = {}
    with tempfile.TemporaryDirectory() as directory:
        for layout in options.layouts:
            layouts[layout] = time_layout(Path(directory), layout, options.readings, options.repeats)
            print(layout, json.dumps(layouts[layout]), flush=True)
        static = time_static_table(Path(directory), options.repeats)
        print("static", json.dumps(static))
    write_json(options.out, {"machine": describe_machine(), "layouts": layouts, "static": static})


if __name__ == "__main__":
    main()

"""Time parsing P12 and P19 from the publishers' files, and reopening the cached result.

python -m benchmarks.parsing --data DIRECTORY
"""

import argparse
import json
import os
import statistics
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

from benchmarks.hardware import describe_machine
from benchmarks.storage import get_results_path, write_json
from cograph.datasets import P12, P19


@contextmanager
def use_empty_cache() -> Iterator[None]:
    """Point the dataset cache at an empty temporary directory."""
    with tempfile.TemporaryDirectory() as directory, patch.dict(os.environ, XDG_CACHE_HOME=directory):
        yield


def time_parsing(dataset_class: type[P12 | P19], directory: Path, repeats: int) -> dict:
    """Return median wall-clock seconds. Parsing starts from an empty cache and includes writing it."""
    with use_empty_cache():
        dataset_class(directory)  # Any download happens here and is not timed.
    seconds = {"parse_s": [], "reopen_s": [], "reopen_and_read_all_s": []}
    for _ in range(repeats):
        with use_empty_cache():
            start = time.perf_counter()
            dataset_class(directory)
            parse_end = time.perf_counter()
            data = dataset_class(directory)
            reopen_end = time.perf_counter()
            point_count = len(
                data.get_points().time
            )  # Reopening only memory-maps the points; this copies them.
            seconds["parse_s"].append(parse_end - start)
            seconds["reopen_s"].append(reopen_end - parse_end)
            seconds["reopen_and_read_all_s"].append(time.perf_counter() - parse_end)
    medians = {name: round(statistics.median(values), 3) for name, values in seconds.items()}
    return {"observations": len(data), "points": point_count, **medians}


def main() -> None:
    """Time both datasets and store the results."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=os.environ.get("COGRAPH_DATA", "datasets"))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--out", type=Path, default=get_results_path("parsing"))
    options = parser.parse_args()
    results = {"machine": describe_machine(), "repeats": options.repeats}
    for name, dataset_class in {"p12": P12, "p19": P19}.items():
        results[name] = time_parsing(dataset_class, options.data / name, options.repeats)
    write_json(options.out, results)
    print(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()

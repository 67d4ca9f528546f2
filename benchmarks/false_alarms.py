"""Measure the drift check's false positives on real test sets and its detections on corrupted ones.

    python -m benchmarks.false_alarms --data DIRECTORY

DIRECTORY contains p12/, p19/, dsa/ and suite/. Each directory in suite/ has an events.parquet and a
labels.csv with the columns id and split. No network is trained.
"""

import argparse
import os
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

import cograph
from benchmarks import suite
from benchmarks.reporting import format_table, update_page
from benchmarks.storage import get_results_path, write_json
from benchmarks.tasks import SPLIT_NUMBERS, load_split
from cograph import Observations
from cograph.data import Points
from cograph.diagnostics.new_data import find_data_issues
from cograph.preprocessing import Preprocessor

MAX_SINGLE_CHECKS = 100  # Corrupted observations of each test set that are checked individually.
UNKNOWN_VARIATES_MESSAGE = "Left out variates not seen in training"  # Always true, so not a false positive.
PARTIAL_CORRUPTION = "Times of 45% of the ids × 3,600"  # Undefined for a single observation.


def generate_splits(data_directory: Path) -> Iterator[tuple[str, Observations, Observations]]:
    """Yield the name, training set and test set of each split."""
    for name, task in {"P12": "p12-mortality", "P19": "p19", "DSA": "dsa"}.items():
        for split in SPLIT_NUMBERS:
            train, _, test = load_split(task, data_directory, split)
            yield f"{name}, split {split}", train, test
    stays = cograph.datasets.P19(data_directory / "p19")
    is_hospital_b = np.array([str(id_).lstrip("p").zfill(6) >= "1" for id_ in stays.ids])
    yield "P19, hospital A to B", stays[~is_hospital_b], stays[is_hospital_b]
    for name in sorted(set(suite.DATASETS) - {"dsa"}):
        yield name, *suite.load_dataset(name, data_directory)


def run_drift_check(preprocessor: Preprocessor, data: Observations) -> str:
    """Return the outcome of the drift check: `"refused"`, `"warned"` or `"passed"`."""
    issues = [
        issue
        for issue in find_data_issues(preprocessor.transform(data))
        if not issue.message.startswith(UNKNOWN_VARIATES_MESSAGE)
    ]
    if any(issue.is_unit_mismatch for issue in issues):
        return "refused"
    return "warned" if issues else "passed"


def scale_times(points: Points, factor: float, fraction: float = 1.0) -> Points:
    """Multiply the times of the last `fraction` of the observations by `factor`."""
    mask = points.observation >= (1 - fraction) * len(points.sizes)
    return points._replace(time=np.where(mask, factor * points.time, points.time))


def scale_variate(points: Points, variate: int, factor: float) -> Points:
    """Multiply the values of `variate` by `factor`."""
    return points._replace(value=points.value * np.where(points.variate == variate, factor, 1))


def truncate_to_first_tenth(points: Points) -> Points:
    """Keep the first tenth of each observation's time span."""
    start, end = points.get_time_bounds()
    cutoff = start + (end - start) / 10
    return points.where(points.time <= cutoff[points.observation])


def make_corruptions(variate: int) -> dict[str, Callable[[Points], Points]]:
    """Return functions that corrupt the times or the values of `variate`, by name."""
    return {
        "Times × 60": partial(scale_times, factor=60),
        "Times ÷ 60": partial(scale_times, factor=1 / 60),
        PARTIAL_CORRUPTION: partial(scale_times, factor=3600, fraction=0.45),
        "One variate × 1,000": partial(scale_variate, variate=variate, factor=1000),
        "One variate ÷ 1,000": partial(scale_variate, variate=variate, factor=1 / 1000),
        "One variate × 10": partial(scale_variate, variate=variate, factor=10),
        "One variate ÷ 10": partial(scale_variate, variate=variate, factor=1 / 10),
        "One variate absent": lambda points: points.where(points.variate != variate),
        "The first tenth of each record": truncate_to_first_tenth,
    }


def count_outcomes(preprocessor: Preprocessor, data: Observations, indices: np.ndarray) -> dict[str, Counter]:
    """Count the outcomes for `data` as a whole, and for each observation at `indices` individually."""
    single_outcomes = Counter(run_drift_check(preprocessor, data[[index]]) for index in indices)
    return {"whole": Counter([run_drift_check(preprocessor, data)]), "alone": single_outcomes}


def evaluate_split(train: Observations, test: Observations) -> dict[str, dict[str, Counter]]:
    """Count the outcomes for the unchanged test set and for each corruption of it."""
    preprocessor = Preprocessor.fit(train, "rank")
    points = test.get_points()
    result = {"Unchanged": count_outcomes(preprocessor, test, np.arange(len(test)))}
    most_frequent_variate = int(np.bincount(points.variate).argmax())
    candidates = np.unique(points.observation[points.variate == most_frequent_variate])
    indices = np.random.default_rng(0).permutation(candidates)[:MAX_SINGLE_CHECKS]
    for name, corrupt in make_corruptions(most_frequent_variate).items():
        corrupted_points = corrupt(points)
        if len(corrupted_points.time):
            data = Observations(corrupted_points, test.ids, test.variates, static=test.static)
            result[name] = count_outcomes(
                preprocessor, data, indices[:0] if name == PARTIAL_CORRUPTION else indices
            )
    return result


def format_summary(results: dict[str, dict]) -> str:
    """Format a table of the outcome counts, summed over the splits."""

    def format_cell(corruption: str, mode: str) -> str:
        counts: Counter = Counter()
        for result in results.values():
            if corruption in result:
                counts.update(result[corruption][mode])
        return f"{counts['refused']:,} / {counts['warned']:,} of {counts.total():,}" if counts else ""

    corruptions = next(iter(results.values()))
    rows = [[name, format_cell(name, "whole"), format_cell(name, "alone")] for name in corruptions]
    header = ["Test data", "Whole sets: refused / warned", "One observation: refused / warned"]
    return format_table(header, rows)


def main() -> None:
    """Evaluate every split and update the table in docs/api.md."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=os.environ.get("COGRAPH_DATA", "datasets"))
    options = parser.parse_args()
    results = {name: evaluate_split(train, test) for name, train, test in generate_splits(options.data)}
    write_json(get_results_path("false_alarms"), results)
    summary = format_summary(results)
    update_page("api.md", {"false alarms": summary})
    print(summary)


if __name__ == "__main__":
    main()

"""Measure how much models of labels in time rely on position in the record, with and without splicing.

    python -m benchmarks.position --data DIRECTORY

DIRECTORY contains survival/turbofan/train_FD001.txt.gz. The tables of docs/accuracy.md are then updated.
"""

import argparse
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import root_mean_squared_error

import cograph
from benchmarks.reporting import format_table, update_page
from benchmarks.storage import record_result
from cograph.config import PRESETS

RECIPES = {
    "**With splicing**": PRESETS["default"].replace(networks=1),
    "`splice=0.0`": PRESETS["default"].replace(networks=1, splice=0.0),
}
SUBJECT_COUNT = 12
TEST_PROTOCOLS = (("ABCD", 50), ("DCBA", 50), ("BADC", 50), ("ABCD", 15), ("CADB", 150))  # order and steps
TRAINING_ENGINE_COUNT = 70
CYCLES_LEFT = 20
TRUNCATED_CYCLES = 30

Scores = dict[str, dict[str, float]]  # by model and column


def make_protocol_table(
    subject_count: int, order: Sequence[int], length: Any = 40, seed: int = 0, length_jitter: float = 0.0
) -> pd.DataFrame:
    """Return recordings in which each activity `y` of `order` lasts about `length` steps.

    The means of `x` in consecutive activities are two standard deviations apart, and `z` is noise. `length`
    is a number, or an array with an entry for each of `order`.
    """
    rng = np.random.default_rng(seed)
    tables = []
    for subject in range(subject_count):
        lengths = length * (1 + length_jitter * rng.uniform(-1, 1, len(order)))
        activity = np.repeat(order, lengths.astype(int))
        noise = rng.normal(size=(2, len(activity)))
        columns = {"time": np.arange(len(activity)), "x": 2 * activity + noise[0], "z": noise[1]}
        tables.append(pd.DataFrame({"id": subject, **columns, "y": activity}))
    return pd.concat(tables, ignore_index=True)


def evaluate_protocols() -> Scores:
    """Train on one order of activities, and compute the accuracy on each of `TEST_PROTOCOLS`."""
    train = make_protocol_table(SUBJECT_COUNT, range(4), 50)
    tests = {
        f"{order}, {length} steps": make_protocol_table(
            SUBJECT_COUNT, list(map("ABCD".index, order)), length, 1
        )
        for order, length in TEST_PROTOCOLS
    }
    scores = {}
    for name, recipe in RECIPES.items():
        model = cograph.CoFormerClassifier(preset=recipe, verbose=False).fit(cograph.read(train, target="y"))
        scores[name] = {title: model.score(cograph.read(test, target="y")) for title, test in tests.items()}
    peer = LogisticRegression().fit(train[["x", "z"]], train["y"])
    scores["Logistic regression"] = {
        title: peer.score(test[["x", "z"]], test["y"]) for title, test in tests.items()
    }
    return scores


def evaluate_turbofans(data_directory: Path) -> Scores:
    """Predict the cycles left from whole histories, and from only the last `TRUNCATED_CYCLES`."""
    names = ["id", "time", *(f"input_{index}" for index in range(24))]
    table = pd.read_csv(data_directory / "survival/turbofan/train_FD001.txt.gz", sep=r"\s+", names=names)
    table["y"] = table.groupby("id")["time"].transform("max") - table["time"]
    train = cograph.read(table[table["id"] <= TRAINING_ENGINE_COUNT], target="y")
    test_table = table[table["id"] > TRAINING_ENGINE_COUNT]
    test = cograph.read(test_table, target="y")
    is_recent = test_table["y"].between(CYCLES_LEFT, CYCLES_LEFT + TRUNCATED_CYCLES - 1)
    truncated = cograph.read(test_table[is_recent], target="y")
    scores = {}
    for name, recipe in RECIPES.items():
        model = cograph.CoFormerRegressor(preset=recipe, verbose=False).fit(train)
        predictions = model.predict(test)
        truncated_predictions = model.predict(truncated)[truncated.y == CYCLES_LEFT]
        scores[name] = {
            "RMSE on whole histories": root_mean_squared_error(test.y, predictions),
            f"Mean prediction with {CYCLES_LEFT} cycles left": predictions[test.y == CYCLES_LEFT].mean(),
            f"The same from only the last {TRUNCATED_CYCLES} cycles": truncated_predictions.mean(),
        }
    return scores


def format_scores(scores: Scores, precision: int) -> str:
    """Format a table with a row for each model."""
    table = pd.DataFrame(scores).T
    rows = [[name, *(f"{score:.{precision}f}" for score in row)] for name, row in table.iterrows()]
    return format_table(["Model", *table.columns], rows)


def main() -> None:
    """Run both experiments and update the manual."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("datasets"))
    options = parser.parse_args()
    warnings.filterwarnings("ignore", "One input alone|.*appears to be truncated")
    protocol_scores = evaluate_protocols()
    record_result("position", "protocol", protocol_scores)
    turbofan_scores = evaluate_turbofans(options.data)
    record_result("position", "turbofan", turbofan_scores)
    sections = {"protocol": format_scores(protocol_scores, 2), "turbofan": format_scores(turbofan_scores, 1)}
    update_page("accuracy.md", sections)


if __name__ == "__main__":
    main()

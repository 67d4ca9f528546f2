"""Compare the regressor's prediction intervals on P12's SOFA score with intervals of constant width.

    python -m benchmarks.prediction_intervals --data DIRECTORY

DIRECTORY contains p12/. Both kinds of interval surround the same predictions, and are calibrated on the same
validation set.
"""

from pathlib import Path
from typing import Any

import numpy as np

import cograph
from benchmarks.reporting import format_table, update_page
from benchmarks.runner import run_parts
from benchmarks.tasks import load_split

COVERAGES = (80, 95)
METHOD_TITLES = {"cograph": "**cograph**", "constant": "Constant width"}


def score_interval(y: np.ndarray, lower: np.ndarray, upper: np.ndarray, coverage: int) -> dict[str, float]:
    """Return the coverage in percent, the mean width, and Gneiting and Raftery's interval score."""
    width = upper - lower
    distance = abs(y - y.clip(lower, upper))
    return {
        "coverage": 100 * np.mean(distance == 0),
        "width": width.mean(),
        "score": np.mean(width + 2 / (1 - coverage / 100) * distance),
    }


def evaluate_sofa(data_directory: Path, evaluation_split: str) -> dict[str, Any]:
    """Fit the default regressor on split 1, and score both kinds of interval on its test set."""
    train, validation, test = load_split("p12-sofa", data_directory, 1)
    if evaluation_split == "validation":
        test = validation[1::2]
        validation = validation[::2]
    model = cograph.CoFormerRegressor(random_state=1, verbose=False).fit(train, validation=validation)
    assert validation.y is not None and test.y is not None
    residual_sizes = np.sort(abs(validation.y - model.predict(validation)))
    predictions = model.predict(test)
    results: dict[str, Any] = {"rows": len(test), "rmse": np.sqrt(np.mean((test.y - predictions) ** 2))}
    for coverage in COVERAGES:
        tail = (1 - coverage / 100) / 2
        lower, upper = model.predict(test, quantiles=[tail, 1 - tail]).T
        radius = residual_sizes[int(np.ceil((len(residual_sizes) + 1) * coverage / 100)) - 1]
        # The score is never negative, so the constant interval is cut at 0 too.
        constant_lower = (predictions - radius).clip(min=0)
        results[str(coverage)] = {
            "cograph": score_interval(test.y, lower, upper, coverage),
            "constant": score_interval(test.y, constant_lower, predictions + radius, coverage),
        }
    return results


def write_tables(results: dict[str, Any]) -> None:
    """Update the table in docs/regression.md."""
    rows = []
    for coverage in COVERAGES:
        for method, title in METHOD_TITLES.items():
            scores = results["sofa"][str(coverage)][method]
            cells = [f"{scores['coverage']:.1f}%", f"{scores['width']:.2f}", f"{scores['score']:.2f}"]
            rows.append([f"{coverage}%", title, *cells])
    header = ["Interval", "Method", "Coverage", "Mean width", "Interval score"]
    update_page("regression.md", {"sofa": format_table(header, rows)})


if __name__ == "__main__":
    run_parts("prediction_intervals", {"sofa": evaluate_sofa}, write_tables, __doc__)

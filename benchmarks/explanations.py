"""Measure the speed and faithfulness of explanations on P12's test set.

    python -m benchmarks.explanations MODEL --data DIRECTORY

Faithfulness is the change in the prediction after removing the top-ranked points, compared with removing
the same number of random points.
"""

import argparse
import json
import os
import time
from functools import partial
from pathlib import Path

import numpy as np
from scipy.special import logit

import cograph
from benchmarks.hardware import describe_machine
from benchmarks.storage import get_results_path, write_json
from benchmarks.timing import time_call
from cograph import CoFormerClassifier, Observations
from cograph.datasets import P12

REMOVED_FRACTION = 0.05
RANDOM_REPEATS = 5
MAX_SINGLE_STAYS = 50


def predict_log_odds(model: CoFormerClassifier, data: Observations) -> np.ndarray:
    """Predict the log-odds of the positive class."""
    return logit(model.predict_proba(data)[:, 1])


def remove_top_points(data: Observations, scores: np.ndarray) -> Observations:
    """Remove the `REMOVED_FRACTION` of each observation's points with the highest `scores`."""
    points = data.get_points()
    order = np.lexsort((-scores, points.observation))
    rank = np.empty(len(scores))
    rank[order] = np.arange(len(scores)) - points.ptr[points.observation]
    removed_counts = np.ceil(REMOVED_FRACTION * points.sizes)
    points = points.where(rank >= removed_counts[points.observation])
    return Observations(points, data.ids, data.variates, static=data.static)


def evaluate_removal(model: CoFormerClassifier, data: Observations, contribution: np.ndarray) -> dict:
    """Compute the mean changes in the log-odds after removing top-ranked and random points."""
    original_log_odds = predict_log_odds(model, data)
    rng = np.random.default_rng(0)

    def compute_change(scores: np.ndarray) -> np.ndarray:
        return predict_log_odds(model, remove_top_points(data, scores)) - original_log_odds

    top_change = np.abs(compute_change(np.abs(contribution)))
    random_changes = [np.abs(compute_change(rng.random(len(contribution)))) for _ in range(RANDOM_REPEATS)]
    random_change = np.mean(random_changes, axis=0)
    return {
        "share_removed": REMOVED_FRACTION,
        "absolute_change_top": top_change.mean(),
        "absolute_change_random": random_change.mean(),
        "ratio": top_change.mean() / random_change.mean(),
        "share_of_stays_where_top_moves_more": (top_change > random_change).mean(),
        "signed_change_most_positive": compute_change(contribution).mean(),
        "signed_change_most_negative": compute_change(-contribution).mean(),
    }


def main() -> None:
    """Explain the test stays and store the measurements."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a classifier fitted on P12 mortality")
    parser.add_argument("--data", type=Path, default=os.environ.get("COGRAPH_DATA", "datasets"))
    parser.add_argument("--split", type=int, default=1)
    parser.add_argument("--stays", type=int, help="number of stays (default: the full test set)")
    parser.add_argument("--out", type=Path, default=get_results_path("explanations"))
    options = parser.parse_args()
    model = cograph.load(options.model).set_params(device="cpu")
    p12 = P12(options.data / "p12")
    _, _, test_indices = p12.split(options.split)
    data = p12[test_indices[: options.stays]]

    model.predict(data[:1])
    first_seconds = time_call(partial(model.explain, data[:1]))  # Imports Captum and loads backward kernels.
    single_seconds = [
        time_call(partial(model.explain, data[[index]])) for index in range(min(MAX_SINGLE_STAYS, len(data)))
    ]
    start = time.perf_counter()
    table = model.explain(data)
    total_seconds = time.perf_counter() - start

    stays = table.groupby("id").first()
    relative_error = (stays["error"] / (stays["output"] - stays["baseline"])).abs()
    point_contributions = table.loc[table["kind"] == "point", "contribution"].to_numpy()
    result = {
        "machine": describe_machine(),
        "split": options.split,
        "stays": len(data),
        "points": int(data.sizes.sum()),
        "removal": evaluate_removal(model, data, point_contributions),
        "error_as_share_of_change": {
            "median": relative_error.median(),
            "percentile_95": relative_error.quantile(0.95),
        },
        "seconds": {
            "first_stay": first_seconds,
            "one_stay_median": np.median(single_seconds),
            "one_stay_slowest": max(single_seconds),
            "all_stays": total_seconds,
        },
        "stays_per_second": len(data) / total_seconds,
    }
    write_json(options.out, result)
    print(json.dumps(result, indent=2))


if __name__ == "__main__":
    main()

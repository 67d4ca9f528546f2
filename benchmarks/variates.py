"""Measure the CPU time and memory of one epoch as the number of variates grows.

    python -m benchmarks.variates [PART...]

Each result is stored when it finishes. The wide tables have a fixed number of rows, so their points grow in
proportion to their variates. The coded stays have a fixed number of points and labels.
"""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

import cograph
from benchmarks.hardware import describe_machine
from benchmarks.memory import measure_added_gb
from benchmarks.reporting import format_table
from benchmarks.runner import run_parts
from cograph.estimators import CoFormerEstimator

VARIATE_COUNTS = (100, 1_000, 10_000)
ROW_COUNT = 50
FACTOR_COUNT = 4
STAY_COUNT = 200
POINTS_PER_STAY = 100
LABEL_HOURS = (8.0, 16.0, 24.0, 32.0, 40.0)


def simulate_wide_table(num_variates: int) -> cograph.Observations:
    """Simulate one recording whose variates are noisy mixtures of a few random walks."""
    rng = np.random.default_rng(0)
    factors = rng.normal(size=(1, ROW_COUNT, FACTOR_COUNT)).cumsum(1)
    noise = rng.normal(size=(1, ROW_COUNT, num_variates))
    return cograph.Observations.from_dense(factors @ rng.normal(size=(FACTOR_COUNT, num_variates)) + noise)


def simulate_coded_stays(num_variates: int) -> cograph.Observations:
    """Simulate stays whose points are spread evenly over the variates, with random labels in time."""
    rng = np.random.default_rng(0)
    point_count = STAY_COUNT * POINTS_PER_STAY
    events = {
        "id": np.arange(STAY_COUNT).repeat(POINTS_PER_STAY),
        "time": rng.uniform(0, 48, point_count),
        "variate": rng.permutation(point_count) % num_variates,
        "value": rng.normal(size=point_count),
    }
    labels = {
        "id": np.arange(STAY_COUNT).repeat(len(LABEL_HOURS)),
        "prediction_time": np.tile(LABEL_HOURS, STAY_COUNT),
        "label": rng.integers(2, size=STAY_COUNT * len(LABEL_HOURS)),
    }
    return cograph.read(pd.DataFrame(events), pd.DataFrame(labels), "label")


def measure_fit(model: CoFormerEstimator, data: cograph.Observations) -> dict[str, float]:
    """Return the CPU seconds and the added memory of one fit in this process."""
    start = time.process_time()
    added_gb = measure_added_gb(partial(model.fit, data))
    return {"cpu_seconds": time.process_time() - start, "added_gb": added_gb}


def measure_growth(
    data_directory: Path,
    evaluation_split: str,
    create_model: Callable[..., CoFormerEstimator],
    simulate: Callable[[int], cograph.Observations],
) -> dict[str, Any]:
    """Fit one network for one epoch with each of `VARIATE_COUNTS`."""
    torch.set_num_threads(1)
    model = create_model(max_epochs=1, networks=1, device="cpu", verbose=False)
    model.fit(simulate(10))  # loads the kernels
    fits = {str(count): measure_fit(model, simulate(count)) for count in VARIATE_COUNTS}
    return {"machine": describe_machine(), "fits": fits}


PARTS = {
    "timeline": partial(
        measure_growth, create_model=cograph.CoFormerClassifier, simulate=simulate_coded_stays
    ),
    "forecaster": partial(
        measure_growth, create_model=partial(cograph.CoFormerForecaster, 3), simulate=simulate_wide_table
    ),
    "imputer": partial(measure_growth, create_model=cograph.CoFormerImputer, simulate=simulate_wide_table),
}


def print_table(results: dict[str, Any]) -> None:
    """Print the CPU time and the added memory of each part."""
    rows = [
        [
            name,
            *(
                f"{fit['cpu_seconds']:.1f} s, {fit['added_gb']:.2f} GB"
                for fit in results[name]["fits"].values()
            ),
        ]
        for name in PARTS
    ]
    print(format_table(["Variates", *(f"{count:,}" for count in VARIATE_COUNTS)], rows))


if __name__ == "__main__":
    run_parts("variates", PARTS, print_table, __doc__)

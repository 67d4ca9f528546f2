"""Evaluate forecasts on two sensor logs and on P12.

    python -m benchmarks.forecasting --data DIRECTORY [PART...]

DIRECTORY contains logs/ and p12/. The logs require `pip install chronos-forecasting`. P12 follows
t-PatchGNN's protocol, on its split in p12/splits/tpatchgnn.csv. The result of each part is stored when it
finishes.
"""

import time
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.forecasting_logs import evaluate_log, evaluate_with_holidays
from benchmarks.forecasting_peers import LastValueForecaster, TreeForecaster
from benchmarks.forecasting_task import (
    HORIZON_HOURS,
    compute_coverage,
    compute_errors,
    compute_value_ranges,
    make_problem,
    read_split,
)
from benchmarks.logs import LOGS
from benchmarks.reporting import format_table, update_page
from benchmarks.runner import run_parts
from benchmarks.tasks import Split
from cograph import CoFormerForecaster
from cograph.datasets import p12_forecasting

P12_MODEL_TITLES = {"last_value": "Last value", "lightgbm": "LightGBM", "cograph": "**forecaster**"}
LOG_MODEL_TITLES = {
    "last_value": "Last value",
    "last_cycle": "Seasonal naive",
    "trees": "LightGBM",
    "chronos": "Chronos-Bolt small",
    "prediction": "**forecaster**",
    "q0.5": "**forecaster, median**",
}


def evaluate_model(
    name: str, split: Split, evaluation_split: str, seed: int, max_epochs: int | None = None
) -> dict[str, float]:
    """Fit the model `name` with early stopping, and score it on the `"validation"` or `"test"` set."""
    problem = make_problem(split.test if evaluation_split == "test" else split.validation)
    model = {
        "last_value": LastValueForecaster(),
        "lightgbm": TreeForecaster(seed),
        "cograph": CoFormerForecaster(HORIZON_HOURS, random_state=seed, max_epochs=max_epochs, device="cpu"),
    }[name]
    fit_start = time.perf_counter()
    model.fit(split.train, validation=split.validation)
    fit_end = time.perf_counter()
    if name == "cograph":
        table = model.forecast(problem.history, problem.future[["id", "time", "variate"]], [0.1, 0.9])
        prediction = table["prediction"].to_numpy()
        coverage = compute_coverage(problem.future, table["q0.1"], table["q0.9"])
    else:
        prediction = model.predict(problem)
        coverage = {}
    seconds = {"fit_seconds": fit_end - fit_start, "predict_seconds": time.perf_counter() - fit_end}
    errors = compute_errors(problem.future, prediction, compute_value_ranges(split.train, split.validation))
    return {key: float(f"{value:.4g}") for key, value in (errors | coverage | seconds).items()}


def evaluate_p12(data_directory: Path, evaluation_split: str) -> dict[str, Any]:
    """Evaluate every model on t-PatchGNN's split of P12."""
    root = data_directory / "p12"
    split = read_split(p12_forecasting(root), root / "splits" / "tpatchgnn.csv")
    return {name: evaluate_model(name, split, evaluation_split, seed=0) for name in P12_MODEL_TITLES}


PARTS = {
    **{name: partial(evaluate_log, name) for name in LOGS},
    "holidays": evaluate_with_holidays,
    "p12": evaluate_p12,
}


def write_tables(results: dict[str, Any]) -> None:
    """Update the forecasting tables of docs/accuracy.md."""
    holiday_errors = results["holidays"]
    sections = {
        "forecast logs": _format_log_table(results["traffic"], results["air_quality"]),
        "holidays": (
            "With holidays as a known future covariate, the MAE on traffic is "
            f"{holiday_errors['prediction']:.0f} for the forecaster and "
            f"{holiday_errors['trees']:.0f} for LightGBM."
        ),
        "forecasting": _format_p12_table(results["p12"]),
    }
    update_page("accuracy.md", sections)


def _format_log_table(traffic: dict[str, float], air_quality: dict[str, float]) -> str:
    rows = [
        [title, f"{traffic[name]:,.0f}", f"{air_quality[name]:.3f}"]
        for name, title in LOG_MODEL_TITLES.items()
    ]
    rows.append(["80% interval coverage", f"{traffic['coverage']:.1%}", f"{air_quality['coverage']:.1%}"])
    return format_table(["MAE", "Traffic (vehicles)", "Air quality (standard deviations)"], rows)


def _format_p12_table(scores: dict[str, dict[str, float]]) -> str:
    rows = [
        [title, f"{1e3 * scores[name]['mse']:.2f}", f"{1e2 * scores[name]['mae']:.2f}"]
        for name, title in P12_MODEL_TITLES.items()
    ]
    rows.append(["t-PatchGNN, as published", "4.98", "3.72"])
    return format_table(["P12", "MSE × 1000", "MAE × 100"], rows)


if __name__ == "__main__":
    run_parts("forecasting", PARTS, write_tables, __doc__)

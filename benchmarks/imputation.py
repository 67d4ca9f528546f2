"""Evaluate imputation on P12, on the air quality log and on synthetic signals.

    python -m benchmarks.imputation --data DIRECTORY [PART...]

DIRECTORY contains p12/ and logs/. The part `saits` requires `pip install pypots`. The result of each part is
stored when it finishes.
"""

import time
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch

import cograph
from benchmarks.hardware import describe_machine
from benchmarks.logs import load_log, select_points
from benchmarks.reporting import format_table, update_page
from benchmarks.runner import run_parts
from cograph import Observations
from cograph.datasets import P12

MASKED_FRACTION = 0.1
P12_HOURS = 48
SECONDS_PER_DAY = 86_400


class MaskedGrid(NamedTuple):
    """Values of shape `[observations, hours, variates]`, and a copy with random values set to NaN."""

    values: np.ndarray
    masked: np.ndarray


def load_p12_grids(data_directory: Path) -> dict[str, MaskedGrid]:
    """Load P12's training, validation and test sets as standardised hourly means.

    SAITS requires a regular grid, so both models receive the same gridded values.
    """
    data = P12(data_directory / "p12")
    rng = np.random.default_rng(0)
    points = data.get_points()
    hour = points.time.astype(int).clip(max=P12_HOURS - 1)
    hourly_means = pd.Series(points.value).groupby([points.observation, hour, points.variate]).mean()
    grid = np.full((len(data), P12_HOURS, len(data.variates)), np.nan, np.float32)
    grid[tuple(hourly_means.index.get_level_values(level) for level in range(3))] = hourly_means

    boundaries = [round(0.64 * len(data)), round(0.8 * len(data))]
    train, validation, test = np.split(rng.permutation(grid), boundaries)
    mean = np.nanmean(train, axis=(0, 1))
    std = np.nanstd(train, axis=(0, 1))
    grids = {}
    for name, values in {"train": train, "validation": validation, "test": test}.items():
        values = (values - mean) / np.where(std > 0, std, 1)
        grids[name] = MaskedGrid(values, np.where(rng.random(values.shape) < MASKED_FRACTION, np.nan, values))
    return grids


def evaluate_p12(data_directory: Path, evaluation_split: str, model: str) -> dict[str, Any]:
    """Return the errors on the masked values of P12, and the CPU time of the fit."""
    grids = load_p12_grids(data_directory)
    train = grids["train"].values
    validation = grids["validation"]
    expected, inputs = grids[evaluation_split]
    target_mask = np.isnan(inputs) & ~np.isnan(expected)
    torch.set_num_threads(1)  # cograph then starts no worker, so this process's CPU time covers the fit.
    if model == "saits":
        from benchmarks.saits import Saits

        _, step_count, variate_count = train.shape
        saits = Saits(step_count, variate_count)
        start = time.process_time()
        saits.fit(train, validation.masked, validation.values)
        fit_seconds = time.process_time() - start
        prediction = saits.impute(inputs)[target_mask]
    else:
        imputer = cograph.CoFormerImputer(verbose=False)
        start = time.process_time()
        imputer.fit(Observations.from_dense(train), validation=Observations.from_dense(validation.values))
        fit_seconds = time.process_time() - start
        queries = pd.DataFrame(np.argwhere(target_mask), columns=["id", "time", "variate"])
        prediction = imputer.predict(Observations.from_dense(inputs), queries)
    residual = prediction - expected[target_mask]
    return {
        "mae": np.abs(residual).mean(),
        "rmse": np.sqrt(np.square(residual).mean()),
        "fit_seconds": fit_seconds,
        "machine": describe_machine(),
    }


def compare_with_interpolation(
    imputer: cograph.CoFormerImputer, data: Observations, target_mask: np.ndarray
) -> dict[str, float]:
    """Return the standardised MAE of `imputer` and of linear interpolation, averaged over the variates."""
    events = data.to_frame()
    observed = events[~target_mask]
    queries = events[target_mask].copy()
    predictions = pd.concat(imputer.predict_pieces(select_points(data, ~target_mask), queries, (0.1, 0.9)))
    queries[["cograph", "lower", "upper"]] = predictions[["prediction", "q0.1", "q0.9"]].to_numpy()
    for variate, rows in queries.groupby("variate", observed=True):
        series = observed[observed["variate"] == variate]
        queries.loc[rows.index, "interpolation"] = np.interp(
            pd.to_numeric(rows["time"]), pd.to_numeric(series["time"]), series["value"]
        )
    errors = queries[["cograph", "interpolation"]].sub(queries["value"], axis=0).abs()
    errors = errors.groupby(queries["variate"]).mean().div(events.groupby("variate")["value"].std(), axis=0)
    return {**errors.mean(), "coverage": queries["value"].between(queries["lower"], queries["upper"]).mean()}


def evaluate_air_quality(data_directory: Path, evaluation_split: str) -> dict[str, Any]:
    """Mask whole days, also in training: 10% for each variate separately, and 5% for all variates."""
    data = load_log("air_quality", data_directory).full
    points = data.get_points()
    rng = np.random.default_rng(int(evaluation_split == "test"))
    day = ((points.time - points.time[0]) // SECONDS_PER_DAY).astype(int)
    day_count = day.max() + 1
    day_type = rng.choice(["all variates", "one variate", "unmasked"], day_count, p=[0.05, 0.5, 0.45])[day]
    is_selected = rng.random((day_count, len(data.variates))) < 0.2
    masks = {
        "one variate": (day_type == "one variate") & is_selected[day, points.variate],
        "all variates": day_type == "all variates",
    }
    train = select_points(data, ~(masks["one variate"] | masks["all variates"]))
    imputer = cograph.CoFormerImputer(verbose=False).fit(train)
    return {name: compare_with_interpolation(imputer, data, mask) for name, mask in masks.items()}


def evaluate_sine_waves(data_directory: Path, evaluation_split: str) -> dict[str, Any]:
    """Mask 10% of three noiseless sums of sines, each sampled at 5,000 random times."""
    rng = np.random.default_rng(int(evaluation_split == "test"))
    times = rng.uniform(0, 5_000, (3, 5_000, 1))
    periods = rng.uniform(40, 400, (3, 1, 4))
    values = np.sin(2 * np.pi * times / periods + periods).sum(2)
    variates = np.repeat(list("abc"), 5_000)
    events = pd.DataFrame({"id": 0, "time": times.ravel(), "variate": variates, "value": values.ravel()})
    data = cograph.read(events)
    target_mask = rng.random(data.sizes.sum()) < MASKED_FRACTION
    imputer = cograph.CoFormerImputer(verbose=False).fit(select_points(data, ~target_mask))
    return compare_with_interpolation(imputer, data, target_mask)


PARTS = {
    "saits": partial(evaluate_p12, model="saits"),
    "cograph": partial(evaluate_p12, model="cograph"),
    "air_quality": evaluate_air_quality,
    "smooth": evaluate_sine_waves,
}


def write_tables(results: dict[str, Any]) -> None:
    """Update the imputation tables of docs/accuracy.md."""
    p12_results = {"SAITS, width 64": results["saits"], "**imputer**": results["cograph"]}
    p12_rows = [
        [title, f"{result['mae']:.3f}", f"{result['rmse']:.3f}", f"{result['fit_seconds']:.0f}"]
        for title, result in p12_results.items()
    ]
    signal_results = {f"Air quality: {name}": result for name, result in results["air_quality"].items()}
    signal_results["Noiseless sines"] = results["smooth"]
    signal_rows = [
        [title, f"{result['interpolation']:.3g}", f"{result['cograph']:.3g}", f"{result['coverage']:.1%}"]
        for title, result in signal_results.items()
    ]
    header = ["MAE (standard deviations)", "Linear interpolation", "**imputer**", "80% interval coverage"]
    sections = {
        "p12 gaps": format_table(["P12", "MAE", "RMSE", "Fit time (s)"], p12_rows),
        "gaps": format_table(header, signal_rows),
    }
    update_page("accuracy.md", sections)


if __name__ == "__main__":
    run_parts("imputation", PARTS, write_tables, __doc__)

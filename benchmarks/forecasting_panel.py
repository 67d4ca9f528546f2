"""Compare the forecaster with AutoETS and naive forecasts, on a seeded panel of ordinary kinds of series.

    python -m benchmarks.forecasting_panel [--models MODEL...] [--seeds SEED...] [--networks N]

The model `ets` requires `pip install statsforecast`, and may be run from an environment without cograph.
Each result is stored when it finishes, and a later run skips it unless `--overwrite` is given.
"""

import argparse
import itertools
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks.reporting import format_table
from benchmarks.storage import append_json_line, get_results_path, read_json_lines

ORIGIN_COUNT = 3  # consecutive horizons after the training data
MODEL_TITLES = {"last": "Last value", "seasonal": "Seasonal naive", "ets": "AutoETS", "cograph": "forecaster"}
WEEKDAY_FACTORS = np.array([1.0, 0.9, 0.9, 1.0, 1.2, 1.5, 0.5])

Forecast = Callable[[pd.DataFrame], np.ndarray]  # from a `[T, series]` history to `[horizon, series]` values


class SeriesKind(NamedTuple):
    """One kind of series. `generate` maps a generator and `[T, series]` step indices to values."""

    generate: Callable[[np.random.Generator, np.ndarray], np.ndarray]
    frequency: str
    length: int  # of the training data
    horizon: int
    season_length: int = 1
    series_count: int = 1


def _generate_level_shifts(rng: np.random.Generator, step: np.ndarray) -> np.ndarray:
    first_shift, last_shift = rng.integers([80, 330], [250, 380])
    return rng.normal(50 + 25 * (step >= first_shift) + 30 * (step >= last_shift), 3)


def _generate_many_series(rng: np.random.Generator, step: np.ndarray) -> np.ndarray:
    level = rng.lognormal(3.5, 0.7, step.shape[1]) * np.exp(rng.normal(0, 0.02, step.shape).cumsum(0))
    return level * WEEKDAY_FACTORS[step % 7] * rng.lognormal(0, 0.1, step.shape)


KINDS = {
    "trend": SeriesKind(lambda rng, step: rng.normal(100 + 0.5 * step, 4), "D", 365, 14),
    "growth": SeriesKind(lambda rng, step: 20 * rng.lognormal(0.012 * step, 0.03), "D", 300, 14),
    "level shift": SeriesKind(_generate_level_shifts, "D", 400, 14),
    "decay": SeriesKind(lambda rng, step: 500 * rng.lognormal(-step / 70, 0.04), "D", 200, 14),
    "random walk": SeriesKind(lambda rng, step: 100 + rng.normal(size=step.shape).cumsum(0), "D", 400, 14),
    "counts": SeriesKind(lambda rng, step: rng.poisson(6 * WEEKDAY_FACTORS[step % 7]), "D", 365, 14, 7),
    "intermittent": SeriesKind(
        lambda rng, step: (rng.random(step.shape) < 0.15) * (1 + rng.poisson(5, step.shape)),
        "W",
        104,
        13,
        1,
        20,
    ),
    "monthly": SeriesKind(
        lambda rng, step: rng.normal(250 + 1.5 * step + 40 * np.sin(step * np.pi / 6), 8), "ME", 96, 12, 12
    ),
    "business days": SeriesKind(
        lambda rng, step: rng.normal(np.array([140, 110, 100, 100, 60])[step % 5], 6), "B", 300, 10, 5
    ),
    "hourly": SeriesKind(
        lambda rng, step: (
            rng.normal(20 + 5 * np.sin(step * np.pi / 12), 1) + rng.normal(0, 0.1, step.shape).cumsum(0)
        ),
        "h",
        24 * 40,
        24,
        24,
    ),
    "short": SeriesKind(lambda rng, step: rng.normal(30 + 0.4 * step, 2), "W", 36, 4),
    "many series": SeriesKind(_generate_many_series, "D", 140, 14, 7, 30),
}


def generate_series(name: str, seed: int) -> pd.DataFrame:
    """Return the training and test values of the kind `name`, with a column for each series."""
    kind = KINDS[name]
    time = pd.date_range("2016-01-04", periods=kind.length + ORIGIN_COUNT * kind.horizon, freq=kind.frequency)
    step = np.arange(len(time))[:, None].repeat(kind.series_count, axis=1)
    rng = np.random.default_rng([seed, *name.encode()])
    return pd.DataFrame(kind.generate(rng, step), time, dtype=float)


def forecast_seasonal_naive(history: pd.DataFrame, horizon: int, season_length: int) -> np.ndarray:
    """Repeat the last season."""
    return history.to_numpy()[-season_length:][np.arange(horizon) % season_length]


def forecast_ets(history: pd.DataFrame, horizon: int, season_length: int) -> np.ndarray:
    """Fit AutoETS to each series of `history`, with the true season length."""
    from statsforecast.models import AutoETS

    model = AutoETS(season_length=season_length)
    return np.column_stack(
        [model.forecast(values.copy(), horizon)["mean"] for values in history.to_numpy().T]
    )


def fit_forecaster(training: pd.DataFrame, horizon: pd.Timedelta, networks: int | None) -> Forecast:
    """Fit the forecaster once, and return its default forecast from any history."""
    import cograph

    def read_history(history: pd.DataFrame) -> cograph.Observations:
        events = history.rename_axis("time").reset_index().melt("time", var_name="id", value_name="y")
        return cograph.read(events)

    model = cograph.CoFormerForecaster(horizon, networks=networks, verbose=False).fit(read_history(training))

    def forecast(history: pd.DataFrame) -> np.ndarray:
        table = model.forecast(read_history(history))
        return table.pivot(index="time", columns="id", values="prediction").to_numpy()

    return forecast


def evaluate_model(model: str, name: str, seed: int, networks: int | None = None) -> float:
    """Return the RMSE of `model` over `ORIGIN_COUNT` consecutive horizons of the kind `name`."""
    kind = KINDS[name]
    series = generate_series(name, seed)
    forecast: Forecast
    if model == "cograph":
        horizon = series.index[kind.length + kind.horizon - 1] - series.index[kind.length - 1]
        forecast = fit_forecaster(series[: kind.length], horizon, networks)
    else:
        function = forecast_ets if model == "ets" else forecast_seasonal_naive
        season_length = 1 if model == "last" else kind.season_length
        forecast = partial(function, horizon=kind.horizon, season_length=season_length)
    predictions = [forecast(series[:stop]) for stop in range(kind.length, len(series), kind.horizon)]
    return float(np.sqrt(np.mean((np.concatenate(predictions) - series[kind.length :].to_numpy()) ** 2)))


def format_summary(records: list[dict]) -> str:
    """Return a table of the mean RMSE over the seeds that every model has, relative to AutoETS."""
    errors = pd.DataFrame(records).pivot_table("rmse", ["kind", "seed"], "model", "last", sort=False).dropna()
    errors = errors.groupby("kind", sort=False).mean().reindex(columns=list(MODEL_TITLES))
    ratios = errors.div(errors["ets"], axis=0)
    ratios.loc["Geometric mean"] = np.exp(np.log(ratios).mean())
    rows = [[str(name), *(f"{ratio:.2f}" for ratio in row)] for name, row in ratios.iterrows()]
    return format_table(["RMSE relative to AutoETS", *MODEL_TITLES.values()], rows)


def main() -> None:
    """Evaluate the missing results, and print the summary."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=list(MODEL_TITLES), default=list(MODEL_TITLES))
    parser.add_argument("--kinds", nargs="+", choices=list(KINDS), default=list(KINDS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--networks", type=int, help="The forecaster's number of networks.")
    parser.add_argument("--overwrite", action="store_true")
    default_path = get_results_path("forecasting_panel").with_suffix(".jsonl")
    parser.add_argument("--out", type=Path, default=default_path)
    arguments = parser.parse_args()

    finished = {
        (record["seed"], record["kind"], record["model"]) for record in read_json_lines(arguments.out)
    }
    for seed, name, model in itertools.product(arguments.seeds, arguments.kinds, arguments.models):
        if arguments.overwrite or (seed, name, model) not in finished:
            record = {"seed": seed, "kind": name, "model": model}
            record["rmse"] = evaluate_model(model, name, seed, arguments.networks)
            if model == "cograph":
                record["networks"] = arguments.networks
            append_json_line(arguments.out, record)
    print(format_summary(read_json_lines(arguments.out)))


if __name__ == "__main__":
    main()

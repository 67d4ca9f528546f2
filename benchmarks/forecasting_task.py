"""P12 forecasting by t-PatchGNN's protocol (Zhang et al., ICML 2024): predict all points after hour 24."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks.tasks import Split
from cograph import InputError, Observations

HISTORY_HOURS = 24.0
HORIZON_HOURS = 24.0
SUBSET_NAMES = ("train", "validation", "test")


class ForecastProblem(NamedTuple):
    """The points before a forecast origin, and the points to predict."""

    history: Observations
    future: pd.DataFrame  # Columns: id, time, variate, value, observation_index and variate_index.


def read_split(data: Observations, path: Path) -> Split:
    """Split `data` by the CSV file `path`, whose column `split` names the subset of each `id`."""
    subsets = pd.read_csv(path, dtype=str, index_col="id")["split"].reindex(data.ids.astype(str))
    if not subsets.isin(SUBSET_NAMES).all():
        raise InputError(f"{path} must assign every id to one of {SUBSET_NAMES}.")
    return Split(*(data[np.flatnonzero(subsets == name)] for name in SUBSET_NAMES))


def make_problem(data: Observations, origin: float = HISTORY_HOURS) -> ForecastProblem:
    """Separate the points before the hour `origin` from those within the horizon that starts there."""
    points = data.get_points()
    is_history = points.time < origin
    future_points = points.where(~is_history & (points.time <= origin + HORIZON_HOURS))
    future = Observations(future_points, data.ids, data.variates).to_frame()
    future = future.assign(observation_index=future_points.observation, variate_index=future_points.variate)
    history = Observations(points.where(is_history), data.ids, data.variates)
    return ForecastProblem(history, future)


def compute_value_ranges(*datasets: Observations) -> np.ndarray:
    """Compute each variate's divisor for min-max scaling. A constant variate gets 1."""
    events = pd.concat([data.to_frame() for data in datasets])
    values = events.groupby("variate", observed=False)["value"]
    value_ranges = (values.max() - values.min()).to_numpy()
    return np.where(value_ranges > 0, value_ranges, 1.0)


def compute_errors(future: pd.DataFrame, prediction: np.ndarray, scale: np.ndarray) -> dict[str, float]:
    """Compute the scaled MSE and MAE, averaged within each variate and then over the variates in `future`."""
    residual = (prediction - future["value"]) / scale[future["variate_index"]]
    return {
        "mse": _average_over_variates(residual**2, future),
        "mae": _average_over_variates(residual.abs(), future),
    }


def compute_coverage(future: pd.DataFrame, lower: np.ndarray, upper: np.ndarray) -> dict[str, float]:
    """Compute prediction interval coverage over all points, and averaged over the variates."""
    is_covered = future["value"].between(lower, upper)
    return {
        "coverage": float(is_covered.mean()),
        "coverage_by_variate": _average_over_variates(is_covered, future),
    }


def _average_over_variates(values: pd.Series, future: pd.DataFrame) -> float:
    return float(values.groupby(future["variate_index"]).mean().mean(skipna=False))

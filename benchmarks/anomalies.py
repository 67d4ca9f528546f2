"""Detect synthetic anomalies injected into two sensor logs.

    python -m benchmarks.anomalies --data DIRECTORY

DIRECTORY contains logs/. Every model is fitted on the training period and scores the period after it.
"""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.ensemble import IsolationForest
from sklearn.metrics import average_precision_score

import cograph
from benchmarks.logs import LOGS, load_log, to_hourly_table
from benchmarks.reporting import format_table, update_page
from benchmarks.runner import run_parts

MODEL_TITLES = {"isolation forest": "Isolation forest", "median": "Rolling median", "cograph": "**imputer**"}
ANOMALY_TYPES = ("spike", "stuck", "shift")
ANOMALY_SPACING = 150  # Points of one variate for each anomaly.
MIN_LENGTH = 8  # Points in a stuck or shifted segment.
MAX_LENGTH = 25  # Exclusive.
SPIKE_RANGE = (1.5, 4.0)  # Standard deviations.
SHIFT_RANGE = (1.0, 2.0)  # Standard deviations.
MEDIAN_WINDOW_HOURS = (5, 25, 169)
SCORED_VARIATES = {"traffic": ["traffic_volume", "temp"]}  # Its other variates are text or mostly constant.
ALERT_THRESHOLD = 0.99


def inject_anomalies(events: pd.DataFrame, mask: pd.Series, seed: int) -> pd.DataFrame:
    """Inject anomalies into the rows of `events` selected by `mask`, and add the column `anomaly_type`."""
    events = events.assign(anomaly_type="")
    rng = np.random.default_rng(seed)
    for _, series in events[mask].groupby("variate", observed=True):
        values = series["value"].to_numpy(float, copy=True)
        types = np.full(len(series), "", object)
        std = values.std()
        block_starts = range(0, len(series) - ANOMALY_SPACING, ANOMALY_SPACING)
        first_type_index = rng.integers(len(ANOMALY_TYPES))
        for type_index, block_start in enumerate(block_starts, first_type_index):
            anomaly_type = ANOMALY_TYPES[type_index % len(ANOMALY_TYPES)]
            is_spike = anomaly_type == "spike"
            start = block_start + rng.integers(1, ANOMALY_SPACING - MAX_LENGTH)
            length = 1 if is_spike else rng.integers(MIN_LENGTH, MAX_LENGTH)
            offset = rng.choice([-1, 1]) * std * rng.uniform(*(SPIKE_RANGE if is_spike else SHIFT_RANGE))
            segment = slice(start, start + length)
            values[segment] = values[start - 1] if anomaly_type == "stuck" else values[segment] + offset
            types[segment] = anomaly_type
        events.loc[series.index, "value"] = values
        events.loc[series.index, "anomaly_type"] = types
    return events


def score_rolling_median(hourly: pd.DataFrame, train: pd.DataFrame, window: int) -> pd.DataFrame:
    """Score each value by its absolute residual from a centred rolling median, relative to training."""

    def compute_residuals(table: pd.DataFrame) -> pd.DataFrame:
        return (table - table.rolling(window, min_periods=1, center=True).median()).abs()

    return compute_residuals(hourly) / compute_residuals(train).mean()


def score_isolation_forest(hourly: pd.DataFrame, train: pd.DataFrame) -> pd.DataFrame:
    """Score each variate with an isolation forest on its value, differences, rolling std and hour."""

    def build_features(series: pd.Series) -> pd.DataFrame:
        differences = {lag: series.diff(lag) for lag in (1, -1, 24, 168)}
        rolling_std = series.rolling(7, min_periods=1, center=True).std()
        log_std = np.log1p(100 * rolling_std / train[series.name].std())
        features = pd.DataFrame(
            {"value": series, "log_std": log_std, "hour": series.index.hour} | differences
        )
        return features[series.notna()].fillna(0).rename(columns=str)

    scores = {}
    for variate in hourly:
        forest = IsolationForest(random_state=0).fit(build_features(train[variate]))
        features = build_features(hourly[variate])
        scores[variate] = pd.Series(-forest.score_samples(features), features.index)
    return pd.DataFrame(scores)


def evaluate_log(name: str, data_directory: Path, evaluation_split: str = "test") -> dict[str, Any]:
    """Compute each model's average precision for all anomalies, and for each type against clean points."""
    train, clean, split_time = load_log(name, data_directory, evaluation_split)
    imputer = cograph.CoFormerImputer(verbose=False).fit(train)

    events = clean.to_frame()
    is_scored_variate = events["variate"].isin(SCORED_VARIATES.get(name, clean.variates))
    is_scored = (events["time"] >= split_time) & is_scored_variate
    events = inject_anomalies(events, is_scored, seed=int(evaluation_split == "test"))[is_scored]
    points = clean.get_points()
    values = points.value.copy()
    values[is_scored] = events["value"]
    corrupted = clean.with_points(points._replace(value=values))

    def score_with_imputer(data: cograph.Observations) -> pd.Series:
        return imputer.anomalies(data).set_index(["time", "variate"])["score"]

    event_keys = pd.MultiIndex.from_arrays([events["time"], events["variate"].astype(str)])
    _, variates = event_keys.levels
    hourly = to_hourly_table(corrupted)[variates]
    train_hourly = to_hourly_table(train)[variates]
    clean_scores = score_with_imputer(clean)
    scores_by_model = {
        "cograph": score_with_imputer(corrupted),
        "isolation forest": score_isolation_forest(hourly, train_hourly).stack(),
    }
    for window in MEDIAN_WINDOW_HOURS:
        scores_by_model[f"median of {window}"] = score_rolling_median(hourly, train_hourly, window).stack()

    def compute_average_precision(scores: pd.Series, anomaly_types: tuple[str, ...]) -> float:
        mask = events["anomaly_type"].isin(["", *anomaly_types]).to_numpy()
        return average_precision_score(events["anomaly_type"][mask] != "", scores.loc[event_keys[mask]])

    type_groups = {"all": ANOMALY_TYPES} | {anomaly_type: (anomaly_type,) for anomaly_type in ANOMALY_TYPES}
    result = {
        model: {group: compute_average_precision(scores, types) for group, types in type_groups.items()}
        for model, scores in scores_by_model.items()
    }
    clean_scores = clean_scores[clean_scores.index.get_level_values("time") >= split_time]
    return result | {"flagged": (clean_scores > ALERT_THRESHOLD).mean()}


def write_tables(results: dict[str, Any]) -> None:
    """Update the anomaly table of docs/accuracy.md. Each cell has one score for each log."""

    def get_best_scores(log: str, model: str) -> pd.Series:
        """Return the maximum over a model's configurations, such as the windows of the rolling median."""
        configurations = [scores for name, scores in results[log].items() if name.startswith(model)]
        return pd.DataFrame(configurations).max()

    rows = []
    for model, title in MODEL_TITLES.items():
        scores = pd.DataFrame([get_best_scores(log, model) for log in LOGS])
        cells = [" / ".join(f"{score:.2f}" for score in scores[group]) for group in scores]
        rows.append([title, *cells])
    table = format_table(["Traffic / air quality", "All", "Spikes", "Stuck values", "Level shifts"], rows)
    rates = " and ".join(f"{results[log]['flagged']:.1%}" for log in LOGS)
    note = f"Without injected anomalies, {rates} of the points in the two logs score above {ALERT_THRESHOLD}."
    update_page("accuracy.md", {"anomalies": f"{table}\n\n{note}"})


if __name__ == "__main__":
    run_parts("anomalies", {name: partial(evaluate_log, name) for name in LOGS}, write_tables, __doc__)

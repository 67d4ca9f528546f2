"""Detect the real pump faults in the 20 valve experiments of the Skoltech Anomaly Benchmark.

    python -m benchmarks.skab --data DIRECTORY

DIRECTORY contains skab/. For each experiment, every model is fitted on the first 400 rows and scores the
others. Experiments with a stored result are skipped, so delete results/skab.json to measure them again.
"""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.decomposition import PCA
from sklearn.metrics import average_precision_score, roc_auc_score

import cograph
from benchmarks.reporting import format_table, update_page
from benchmarks.runner import run_parts
from benchmarks.storage import load_results

EXPERIMENTS = [*(f"valve1_{number}" for number in range(16)), *(f"valve2_{number}" for number in range(4))]
DEVELOPMENT_EXPERIMENTS = ["valve1_0", "valve1_5", "valve1_10", "valve1_15", "valve2_0"]
TRAINING_ROWS = 400
IMPUTER_SETTINGS: dict[str, Any] = {"networks": 1, "hidden_channels": 8, "heads": 2, "max_epochs": 1}
PCA_COMPONENT_COUNTS = range(1, 8)
MODEL_TITLES = {"z-score": "z-score", "pca": "PCA reconstruction", "cograph": "**imputer**"}
METRICS = {"AUROC": roc_auc_score, "average precision": average_precision_score}


def score_baselines(train: pd.DataFrame, test: pd.DataFrame) -> dict[str, np.ndarray]:
    """Return the score of each row of `test` for each configuration of the z-score and of PCA."""
    std = train.std().replace(0, 1)
    train_scores = ((train - train.mean()) / std).to_numpy()
    z_scores = ((test - train.mean()) / std).to_numpy()
    scores = {"z-score, maximum": abs(z_scores).max(axis=1), "z-score, squares": (z_scores**2).sum(axis=1)}
    for component_count in PCA_COMPONENT_COUNTS:
        pca = PCA(component_count).fit(train_scores)
        errors = z_scores - pca.inverse_transform(pca.transform(z_scores))
        scores[f"pca, {component_count} components"] = (errors**2).sum(axis=1)
    return scores


def evaluate_experiment(name: str, data_directory: Path) -> dict[str, Any]:
    """Compute each model's metrics. The imputer's score of a row is the maximum over its sensors."""
    table = pd.read_csv(data_directory / "skab" / f"{name}.csv.gz", sep=";", parse_dates=["datetime"])
    labels = table["anomaly"][TRAINING_ROWS:]
    sensors = table.drop(columns=["anomaly", "changepoint"]).set_index("datetime").rename_axis("time")
    train = sensors.iloc[:TRAINING_ROWS]
    test = sensors.iloc[TRAINING_ROWS:]
    imputer = cograph.CoFormerImputer(verbose=False, **IMPUTER_SETTINGS).fit(cograph.read(train))
    point_scores = imputer.anomalies(cograph.read(test))
    scores_by_model = score_baselines(train, test)
    scores_by_model["cograph"] = point_scores.groupby("time")["score"].max().loc[test.index].to_numpy()
    return {
        model: {metric: compute_metric(labels, scores) for metric, compute_metric in METRICS.items()}
        for model, scores in scores_by_model.items()
    }


def write_tables(results: dict[str, Any]) -> None:
    """Update the table in docs/imputation.md. A baseline has its best configuration in each column."""
    test_experiments = [name for name in EXPERIMENTS if name not in DEVELOPMENT_EXPERIMENTS]
    columns = {}
    for split, names in {"Test": test_experiments, "Development": DEVELOPMENT_EXPERIMENTS}.items():
        means = sum(pd.DataFrame(results[name]).T for name in names) / len(names)
        best = means.groupby(means.index.str.split(",").str[0]).max()
        columns |= {f"{split} {metric}": best[metric] for metric in METRICS}
    rows = [
        [title, *(f"{scores[model]:.2f}" for scores in columns.values())]
        for model, title in MODEL_TITLES.items()
    ]
    update_page("imputation.md", {"skab": format_table(["Model", *columns], rows)})


def load_or_evaluate_experiment(name: str, data_directory: Path, evaluation_split: str) -> dict[str, Any]:
    """Return the stored result of an experiment, so that an interrupted run resumes, or else compute it."""
    return load_results("skab").get(name) or evaluate_experiment(name, data_directory)


if __name__ == "__main__":
    parts = {name: partial(load_or_evaluate_experiment, name) for name in EXPERIMENTS}
    run_parts("skab", parts, write_tables, __doc__)

"""Metrics of a backtest: of forecasts, or of imputations of masked points."""

from typing import Any

import numpy as np
import pandas as pd

from cograph.metrics.bootstrap import Scorer, Scores, bootstrap_scores, compute_masked_mean, sum_by_cluster
from cograph.metrics.result import Evaluation

BASELINE_DESCRIPTIONS = {  # by column of the backtest table
    "last_value": "each variate's last value",
    "last_cycle": "its value one cycle earlier, whichever is better",
    "interpolation": "by linear interpolation",
}


def score_backtest(task_name: str, backtest: pd.DataFrame, cluster_index: np.ndarray) -> Evaluation:
    """Evaluate a backtest table against the best baseline of each variate.

    Scaled errors are in standard deviations, averaged over the continuous variates. The probability of a
    category and the rate of an event have no prediction interval, and are scored by their RMSE.
    """
    variate, unique_variates = pd.factorize(backtest["variate"], sort=True)
    variate_names = list(unique_variates)
    y_true = backtest["value"].to_numpy()
    y_pred = backtest["prediction"].to_numpy()
    has_interval = backtest["q0.1"].notna()
    is_continuous = has_interval.groupby(variate).any().to_numpy()  # [num_variates]
    is_covered = backtest["value"].between(backtest["q0.1"], backtest["q0.9"]).to_numpy()

    # The best baseline has the lowest absolute error for a continuous variate, and else squared error.
    baselines = backtest[[column for column in BASELINE_DESCRIPTIONS if column in backtest]]
    baseline_errors = baselines.sub(y_true, axis=0).abs().pow(2 - has_interval, axis=0)
    best_baseline = baseline_errors.groupby(variate).mean().to_numpy().argmin(axis=1)  # [num_variates]
    baseline_pred = baselines.to_numpy()[np.arange(len(y_true)), best_baseline[variate]]
    baseline_coverage = np.full(len(y_true), np.nan)  # a baseline has no prediction interval

    scorer = _make_scorer(y_true, y_pred, is_covered, variate, variate_names, is_continuous, cluster_index)
    baseline_scorer = _make_scorer(
        y_true, baseline_pred, baseline_coverage, variate, variate_names, is_continuous, cluster_index
    )
    return Evaluation(
        kind=task_name,
        scores=bootstrap_scores(scorer, baseline_scorer, cluster_index, sample_sizes={}),
        baseline=" or ".join(BASELINE_DESCRIPTIONS[column] for column in baselines),
        names=variate_names,
        truth=y_true,
        predicted=y_pred,
        backtest=backtest,
    )


def _make_scorer(
    y_true: np.ndarray,
    y_pred: np.ndarray,
    is_covered: np.ndarray,
    variate: np.ndarray,
    variate_names: list[Any],
    is_continuous: np.ndarray,
    cluster_index: np.ndarray,
) -> Scorer:
    error = y_pred - y_true
    std = pd.Series(y_true).groupby(variate).std().to_numpy()[:, None]
    terms = (1, abs(error), error**2, is_covered)
    cluster_sums = [sum_by_cluster(term, cluster_index, variate, len(variate_names)) for term in terms]

    def compute_scores(weights: np.ndarray) -> Scores:
        # Each is `[num_variates, num_resamples]`.
        count, absolute_error, squared_error, covered_count = (sums @ weights for sums in cluster_sums)
        mae = absolute_error / count
        rmse = np.sqrt(squared_error / count)
        scores = {}
        if is_continuous.any():
            is_scalable = (count > 0) & (std > 0) & is_continuous[:, None]
            coverage = covered_count[is_continuous].sum(axis=0) / count[is_continuous].sum(axis=0)
            scores["", "scaled MAE"] = compute_masked_mean(mae / std, is_scalable)
            scores["", "scaled RMSE"] = compute_masked_mean(rmse / std, is_scalable)
            scores["", "share in the 80% band"] = coverage
        for code, name in enumerate(variate_names):
            if is_continuous[code]:
                scores[str(name), "MAE"] = mae[code]
            else:
                scores[str(name), "RMSE"] = rmse[code]
        return scores

    return compute_scores

"""Metrics of regression."""

import numpy as np

from cograph.metrics.bootstrap import Scorer, Scores, bootstrap_scores, sum_by_cluster
from cograph.metrics.result import Evaluation


def score_regression(
    y_true: np.ndarray, y_pred: np.ndarray, target_names: list[str], cluster_index: np.ndarray
) -> Evaluation:
    """Compute the MAE, RMSE and R2 of `[num_rows, num_targets]` predictions, in each target's own unit."""
    scorer = _make_scorer(y_true, y_pred, target_names, cluster_index)
    baseline_scorer = _make_scorer(y_true, y_true.mean(axis=0), target_names, cluster_index)
    return Evaluation(
        kind="regressor",
        scores=bootstrap_scores(scorer, baseline_scorer, cluster_index, sample_sizes={}),
        baseline="the mean of this data",
        names=target_names,
        truth=y_true,
        predicted=y_pred,
    )


def _make_scorer(
    y_true: np.ndarray, y_pred: np.ndarray, target_names: list[str], cluster_index: np.ndarray
) -> Scorer:
    errors = (y_pred - y_true).T
    deviations = (y_true - y_true.mean(axis=0)).T  # centred, to keep the variance accurate far from zero
    sums_by_target = {}
    for name, error, deviation in zip(target_names, errors, deviations, strict=True):
        terms = (1, abs(error), error**2, deviation, deviation**2)
        sums_by_target[name] = [sum_by_cluster(term, cluster_index) for term in terms]

    def compute_scores(weights: np.ndarray) -> Scores:
        scores = {}
        for name, cluster_sums in sums_by_target.items():
            weighted_sums = ((sums @ weights).ravel() for sums in cluster_sums)
            count, absolute_error, squared_error, deviation, squared_deviation = weighted_sums
            total_sum_of_squares = squared_deviation - deviation**2 / count
            has_variance = total_sum_of_squares > 1e-12 * squared_deviation
            scores[name, "MAE"] = absolute_error / count
            scores[name, "RMSE"] = np.sqrt(squared_error / count)
            scores[name, "R2"] = np.where(has_variance, 1 - squared_error / total_sum_of_squares, np.nan)
        return scores

    return compute_scores

"""Paired comparisons with baselines, and verdicts."""

import numpy as np
import pytest
from scipy.stats import ttest_rel

from cograph.metrics import DecisionRule, score_classification, score_regression
from cograph.metrics.comparison import compare_with_baselines, decide_verdicts


def compare_errors(errors, baseline_errors, clusters=None):
    """Return the comparison table and the verdict of regressors with these errors."""
    y = 50.0 * (np.arange(len(errors))[:, None] % 2)
    clusters = np.arange(len(y)) if clusters is None else clusters
    evaluation = score_regression(y, y + errors[:, None], ["y"], clusters)
    baselines = {
        name: score_regression(y, y + values[:, None], ["y"], clusters)
        for name, values in baseline_errors.items()
    }
    table = compare_with_baselines(evaluation, baselines)
    (verdict,) = decide_verdicts(evaluation, table)
    return table.set_index(["score", "baseline"]), verdict


@pytest.mark.parametrize("copy_count", [1, 10])
def test_interval_is_that_of_the_paired_t_test_on_the_clusters(copy_count):
    rng = np.random.default_rng(0)
    errors = rng.uniform(1, 5, 40)
    other_errors = errors + rng.normal(0.1, 0.1, 40)
    clusters = np.arange(40).repeat(copy_count)
    table, _ = compare_errors(errors[clusters], {"other": other_errors[clusters]}, clusters)
    row = table.loc["MAE", "other"]
    expected = ttest_rel(errors, other_errors).confidence_interval()
    assert [row.difference_low, row.difference_high] == pytest.approx(expected, abs=0.003)
    assert row.low < errors.mean() < row.high  # the unpaired interval could not separate them
    assert row.winner == "cograph"


@pytest.mark.parametrize(
    ("factors", "row_count", "outcome", "headline"),
    [
        ([2, 3], 30, "better", "cograph is better than every baseline."),
        ([2, 0.5], 30, "worse", "The second is better than cograph on this data."),
        ([1, 3], 30, "inconclusive", "cograph is not significantly better than the first."),
        (
            [2, 0.5],
            4,
            "inconclusive",
            "There is too little independent data to compare cograph with the second.",
        ),
    ],
)
def test_verdict_names_the_strongest_baseline(factors, row_count, outcome, headline):
    errors = np.random.default_rng(0).normal(size=row_count)
    _, verdict = compare_errors(errors, {"first": factors[0] * errors, "second": factors[1] * errors})
    assert (verdict.score, verdict.outcome, verdict.headline) == ("RMSE", outcome, headline)


def test_perfect_ranking_of_few_rows_does_not_beat_chance():
    y = np.arange(10) % 2
    evaluation = score_classification(y, np.eye(2)[y], [0, 1], np.arange(10))
    (verdict,) = decide_verdicts(evaluation, compare_with_baselines(evaluation, {}))
    assert (verdict.score, verdict.outcome) == ("AUROC", "inconclusive")


def test_rows_are_decided_by_their_own_thresholds():
    y = np.array([0, 1, 0, 1])
    y_score = np.array([0.1, 0.3, 0.7, 0.9])
    rule = DecisionRule(row_thresholds=np.array([0.2, 0.2, 0.8, 0.8]))
    evaluation = score_classification(y, np.column_stack([1 - y_score, y_score]), [0, 1], np.arange(4), rule)
    assert evaluation.scores.set_index("score")["value"][["accuracy", "precision"]].tolist() == [1, 1]

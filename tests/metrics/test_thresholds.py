"""Tests of operating curves and of the thresholds that they select."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

from cograph.metrics.thresholds import CONSTRAINT_METRICS, OperatingCurve, ThresholdConstraint


def simulate_predictions(rng, num_rows, positive_fraction=0.2):
    is_positive = rng.random(num_rows) < positive_fraction
    return is_positive, expit(rng.normal(size=num_rows) + 2 * is_positive - 3)


def compute_metrics(is_positive, is_alert, weight):
    true_positive_weight = weight[is_positive & is_alert].sum()
    values = (
        true_positive_weight / weight[is_positive].sum(),
        true_positive_weight / (weight[is_alert].sum() or np.nan),
        weight[is_alert].sum() / weight.sum(),
    )
    return dict(zip(CONSTRAINT_METRICS, values, strict=True))


@given(
    st.integers(0, 999), st.sampled_from(CONSTRAINT_METRICS), st.integers(1, 100), st.sampled_from([1, 2, 9])
)
def test_threshold_satisfies_its_weighted_constraint_with_ties(seed, metric, percent, decimals):
    rng = np.random.default_rng(seed)
    level = percent / 100
    is_positive, y_score = simulate_predictions(rng, 200)
    y_score = y_score.round(decimals).clip(0.01)
    weight = rng.integers(1, 4, 200).astype(float)
    curve = OperatingCurve.from_predictions(is_positive, y_score, weight)
    operating_point = curve.select_operating_point(ThresholdConstraint(metric, level))
    actual = compute_metrics(is_positive, y_score > operating_point["threshold"], weight)
    assert operating_point[list(CONSTRAINT_METRICS)].to_dict() == pytest.approx(actual, nan_ok=True)
    if metric == "alert_rate":
        next_alert_rate = compute_metrics(
            is_positive, y_score >= y_score[y_score <= operating_point["threshold"]].max(initial=0), weight
        )[metric]
        assert actual[metric] <= level + 1e-9
        assert next_alert_rate > level or level == 1
    elif metric == "sensitivity":
        assert actual[metric] >= level - 1e-9
    else:
        case_weight = (weight[is_positive] ** 2).sum() / weight[is_positive].sum()
        adjusted_precisions = [
            weight[is_positive & (y_score >= threshold)].sum()
            / (weight[y_score >= threshold].sum() + case_weight)
            for threshold in y_score
        ]
        assert actual[metric] >= min(level, max(adjusted_precisions)) - 1e-9


def test_sensitivity_from_few_positives_holds_on_new_data():
    rng = np.random.default_rng(0)
    _, test_score = simulate_predictions(rng, 20_000, positive_fraction=1)
    curves = (
        OperatingCurve.from_predictions(*simulate_predictions(rng, 75), np.ones(75), None, np.array([0.8]))
        for _ in range(300)
    )
    actual = [
        (test_score > curve.thresholds[curve.find_threshold_indices("sensitivity", 0.8)]).mean()
        for curve in curves
    ]
    assert 0.8 < np.mean(actual) < 0.9


def test_consecutive_positives_of_one_observation_count_as_one_case():
    is_positive, y_score = simulate_predictions(np.random.default_rng(0), 100)
    hourly_curve = OperatingCurve.from_predictions(
        is_positive.repeat(9), y_score.repeat(9), np.ones(900), np.arange(900) // 9
    )
    assert hourly_curve.positives == is_positive.sum()
    assert (
        hourly_curve.thresholds
        == OperatingCurve.from_predictions(is_positive, y_score, np.ones(100)).thresholds
    )


def test_threshold_is_not_dominated_by_another():
    y_score = np.r_[np.linspace(0.9, 0.99, 50), np.linspace(0.01, 0.1, 50)]
    curve = OperatingCurve.from_predictions(y_score > 0.5, y_score, np.ones(100))
    for constraint in (ThresholdConstraint("sensitivity", 0.6), ThresholdConstraint("alert_precision", 0.6)):
        assert curve.select_operating_point(constraint)["threshold"] == pytest.approx(0.5)


def test_curve_is_small_and_accurate_between_its_levels():
    is_positive, y_score = simulate_predictions(np.random.default_rng(0), 100_000, 0.014)
    curve = OperatingCurve.from_predictions(is_positive, y_score, np.ones(len(y_score)))
    assert len(curve.thresholds) < 700
    assert (
        0.8125
        <= curve.select_operating_point(ThresholdConstraint("sensitivity", 0.8125))["sensitivity"]
        < 0.825
    )
    assert (
        0.012
        <= curve.select_operating_point(ThresholdConstraint("alert_rate", 0.0125))["alert_rate"]
        <= 0.0125
    )

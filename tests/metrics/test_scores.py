"""Tests of the metrics against scikit-learn, and of their confidence intervals."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import ndtr, softmax
from scipy.stats import binomtest
from sklearn import metrics

from cograph import InputError
from cograph.metrics import bootstrap, score_backtest, score_classification, score_regression


def get_scores(evaluation, target=""):
    return evaluation.scores[evaluation.scores["target"] == target].set_index("score")


@settings(max_examples=10)
@given(st.integers(0, 1000), st.integers(2, 4), st.integers(8, 60))
def test_classification_metrics_match_scikit_learn_with_ties(seed, num_classes, num_rows):
    rng = np.random.default_rng(seed)
    y = rng.permutation(num_rows) % num_classes
    probability = softmax(rng.integers(0, 3, (num_rows, num_classes)), axis=1)
    ranked_classes = [1] if num_classes == 2 else range(num_classes)
    y_pred = probability.argmax(1)
    expected = {
        "AUROC": np.mean([metrics.roc_auc_score(y == code, probability[:, code]) for code in ranked_classes]),
        "AUPRC": np.mean(
            [metrics.average_precision_score(y == code, probability[:, code]) for code in ranked_classes]
        ),
        "accuracy": metrics.accuracy_score(y, y_pred),
        "balanced accuracy": metrics.balanced_accuracy_score(y, y_pred),
        "log loss": metrics.log_loss(y, probability),
    }
    if num_classes == 2:
        expected["Brier score"] = metrics.brier_score_loss(y, probability[:, 1])
        expected["specificity"], expected["sensitivity"] = metrics.recall_score(y, y_pred, average=None)
        expected["precision"] = metrics.precision_score(y, y_pred, zero_division=np.nan)
        expected["alert rate"] = y_pred.mean()
    else:
        expected["macro F1"] = metrics.f1_score(y, y_pred, average="macro")
    actual = get_scores(score_classification(y, probability, range(num_classes), np.arange(num_rows)))
    assert actual["value"].to_dict() == pytest.approx(expected, nan_ok=True)
    assert actual["baseline"]["AUROC"] == pytest.approx(0.5)
    assert actual["baseline"]["accuracy"] == pytest.approx(np.bincount(y).max() / num_rows)


def test_regression_metrics_match_scikit_learn_far_from_zero():
    y, noise = np.random.default_rng(0).standard_normal((2, 50, 2))
    y += [0, 1e9]
    evaluation = score_regression(y, y + noise, ["a", "b"], np.arange(50))
    for column, name in enumerate("ab"):
        y_true = y[:, column]
        y_pred = (y + noise)[:, column]
        scorers = metrics.mean_absolute_error, metrics.root_mean_squared_error, metrics.r2_score
        assert get_scores(evaluation, name)["value"].tolist() == pytest.approx(
            [scorer(y_true, y_pred) for scorer in scorers]
        )
        assert get_scores(evaluation, name)["baseline"]["RMSE"] == pytest.approx(y_true.std())


def test_interval_width_matches_theory_and_ignores_copies_within_a_cluster():
    y = np.arange(400) % 5 > 0
    probability = np.tile([0.1, 0.9], (400, 1))
    for num_copies in (1, 4):
        evaluation = score_classification(
            y.repeat(num_copies),
            probability.repeat(num_copies, axis=0),
            [False, True],
            np.arange(400).repeat(num_copies),
        )
        accuracy = get_scores(evaluation).loc["accuracy"]
        assert accuracy["high"] - accuracy["low"] == pytest.approx(
            2 * 1.96 * np.sqrt(0.8 * 0.2 / 400), rel=0.15
        )


def test_undefined_metrics_are_nan():
    actual = get_scores(
        score_classification(np.zeros(3, int), np.tile([0.7, 0.3], (3, 1)), [0, 1], np.arange(3))
    )
    assert np.isnan(actual["value"]["AUROC"])
    assert actual["value"]["accuracy"] == 1
    assert actual["low"].isna().all()


def test_unseen_classes_count_as_errors_and_disjoint_labels_raise():
    probability = np.tile([0.7, 0.3], (4, 1))
    with pytest.warns(UserWarning, match="'c'"):
        actual = get_scores(
            score_classification(np.array(list("aabc")), probability, ["a", "b"], np.arange(4))
        )
    assert actual["value"]["accuracy"] == 0.5
    with pytest.raises(InputError, match="the model's classes are 'a', 'b'"):
        score_classification(np.arange(4), probability, ["a", "b"], np.arange(4))


def test_forecast_errors_are_scaled_per_variate():
    value = np.array([-1.0, 0, 1, -100, 0, 100])
    table = pd.DataFrame({"variate": list("aaabbb"), "value": value, "last_value": 0.0})
    table = table.assign(prediction=value + np.repeat([0.5, 10], 3), **{"q0.1": -2.0, "q0.9": 2.0})
    evaluation = score_backtest("forecaster", table, np.arange(6))
    assert get_scores(evaluation)["value"].tolist() == pytest.approx([0.3, 0.3, 4 / 6])
    assert get_scores(evaluation)["baseline"]["scaled MAE"] == pytest.approx(2 / 3)
    assert get_scores(evaluation, "b")["value"]["MAE"] == pytest.approx(10)


def test_six_correct_predictions_get_the_exact_binomial_interval():
    y = np.arange(6) % 2
    actual = get_scores(score_classification(y, np.eye(2)[y] * 0.98 + 0.01, [0, 1], np.arange(6)))
    assert actual["low"]["accuracy"] == pytest.approx(binomtest(6, 6).proportion_ci().low)
    assert actual["low"]["AUROC"] < 0.5
    assert actual["high"]["AUROC"] == 1
    proportions = actual.drop(["log loss", "Brier score"])
    assert (proportions["high"] - proportions["low"] > 0.25).all()


@pytest.mark.parametrize("num_rows", [6, 200])
def test_perfect_regression_predictions_have_intervals_of_zero_width(num_rows):
    y = 100 * np.random.default_rng(0).standard_normal((num_rows, 1))
    actual = get_scores(score_regression(y, y, [""], np.arange(num_rows)))
    assert actual[["low", "high"]].to_numpy().tolist() == [[0, 0], [0, 0], [1, 1]]


def test_error_interval_depends_on_the_errors_and_not_on_the_baseline():
    y, noise = np.random.default_rng(0).standard_normal((2, 400, 1))
    standard_error = np.abs(noise).std() / np.sqrt(400)
    for target_scale in (1, 1e6):
        evaluation = score_regression(target_scale * y, target_scale * y + noise, [""], np.arange(400))
        mae = get_scores(evaluation).loc["MAE"]
        assert mae["high"] - mae["low"] == pytest.approx(2 * 1.96 * standard_error, rel=0.1)


def test_proportion_of_independent_rows_has_about_the_clopper_pearson_interval():
    y = 1 * (np.arange(200) >= 6)
    accuracy = get_scores(score_classification(y, np.tile([0.1, 0.9], (200, 1)), [0, 1], np.arange(200))).loc[
        "accuracy"
    ]
    assert accuracy[["low", "high"]].tolist() == pytest.approx(binomtest(194, 200).proportion_ci(), abs=0.003)


def test_rare_class_without_errors_limits_the_balanced_accuracy():
    y = 1 * (np.arange(500) < 10)
    y_pred = y | (np.arange(500) >= 475)
    actual = get_scores(score_classification(y, np.eye(2)[y_pred] * 0.98 + 0.01, [0, 1], np.arange(500)))
    assert actual["low"]["balanced accuracy"] < 0.9


def test_rare_class_limits_the_effective_sample_size():
    y = 1 * (np.arange(500) < 2)
    actual = get_scores(score_classification(y, np.eye(2)[y] * 0.98 + 0.01, [0, 1], np.arange(500)))
    assert (actual["low"][["AUROC", "AUPRC", "balanced accuracy"]] < 0.6).all()
    assert actual["low"]["accuracy"] > 0.98


def test_intervals_from_eight_observations_cover_the_true_values(monkeypatch):
    monkeypatch.setattr(bootstrap, "MAX_RESAMPLES", 200)
    rng = np.random.default_rng(0)
    y = np.arange(8) % 2
    covered = []
    true_values = {"AUROC": ndtr(2 / np.sqrt(2)), "accuracy": ndtr(1), "MAE": np.sqrt(2 / np.pi), "R2": 0.75}
    for _ in range(60):
        y_score = ndtr(2 * y - 1 + rng.normal(size=8))
        target = 2 * rng.normal(size=(8, 1))
        classification = score_classification(
            y, np.column_stack([1 - y_score, y_score]), [0, 1], np.arange(8)
        )
        regression = score_regression(target, target + rng.normal(size=(8, 1)), [""], np.arange(8))
        actual = pd.concat([get_scores(classification), get_scores(regression)])
        covered.append(
            [actual["low"][name] <= value <= actual["high"][name] for name, value in true_values.items()]
        )
    assert np.mean(covered, axis=0).min() >= 0.9

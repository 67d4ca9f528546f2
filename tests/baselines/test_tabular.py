"""The linear and boosting baselines."""

import numpy as np
import pytest

from cograph.baselines.tabular import (
    TABULAR_BASELINES,
    TabularProblem,
    fit_gradient_boosting,
    fit_linear_model,
)
from cograph.model_selection.group_folds import Fold


def make_problem(features, y, class_count=0):
    rows = np.arange(len(y))
    folds = [Fold(rows[rows % 2 != index], rows[rows % 2 == index]) for index in range(2)]
    return TabularProblem(features, y, np.ones(len(y)), class_count, folds)


def test_each_model_learns_its_kind_of_function_in_any_unit():
    features, test_features = np.random.default_rng(0).normal(size=(2, 300, 3))
    for fit, function in ((fit_linear_model, np.positive), (fit_gradient_boosting, np.abs)):
        predict = fit(make_problem(features, 1e-6 * function(features[:, 0])))
        assert np.std(1e6 * predict(test_features)[:, 0] - function(test_features[:, 0])) < 0.2


def test_linear_model_shrinks_noise_features():
    rng = np.random.default_rng(0)
    predict = fit_linear_model(make_problem(rng.normal(size=(60, 100)), np.arange(60) // 30, 2))
    assert abs(predict(rng.normal(size=(200, 100))) - 0.5).mean() < 0.1


@pytest.mark.parametrize("fit", TABULAR_BASELINES.values())
@pytest.mark.parametrize("y", [[0] * 12, [0] * 11 + [2], [0] * 6 + [2] * 6])
def test_absent_classes_and_missing_columns_give_valid_probabilities(fit, y):
    features = np.column_stack([np.arange(12.0), np.full(12, np.nan)])
    probabilities = fit(make_problem(features, np.array(y), 3))(np.array([[1.0, 5.0], [np.nan, np.nan]]))
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    assert not probabilities[:, 1].any()

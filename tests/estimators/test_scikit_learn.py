"""The estimators in scikit-learn's model selection tools and pipelines."""

import joblib
import numpy as np
import pytest
from fitting import TINY_PARAMETERS, have_equal_weights, make_classifier, make_regressor
from sklearn import config_context
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline

from cograph import CoFormerForecaster, Observations, load


def test_estimator_types_are_recognized():
    assert is_classifier(make_classifier())
    assert is_regressor(make_regressor())


@pytest.mark.parametrize("backend", ["threading", pytest.param("loky", marks=pytest.mark.slow)])
def test_parallel_cross_validation_equals_fitting_each_fold(small, backend):
    groups = np.arange(len(small)) // 2
    splitter = GroupKFold(2)
    model = make_classifier(max_epochs=1)
    expected = []
    for train, test in splitter.split(small, small.y, groups):
        fold_model = clone(model).fit(small[train], groups=groups[train])
        expected.append(roc_auc_score(small.y[test], fold_model.predict_proba(small[test])[:, 1]))
    with joblib.parallel_config(backend):
        actual = cross_val_score(
            model,
            small,
            small.y,
            groups=groups,
            cv=splitter,
            scoring="roc_auc",
            n_jobs=2,
            params={"groups": groups},
            error_score="raise",
        )
    np.testing.assert_allclose(actual, expected)


def test_grid_search_refits_with_the_best_parameters(small):
    grid = {"k": [2, 5]}
    search = GridSearchCV(
        make_classifier(max_epochs=1), grid, cv=2, scoring="neg_log_loss", error_score="raise"
    )
    search.fit(small, small.y)
    assert len(set(search.cv_results_["mean_test_score"])) == 2
    assert search.best_estimator_.recipe_.k == search.best_params_["k"]
    assert search.predict(small).shape == (len(small),)


def test_cross_val_predict_returns_regression_targets_in_their_unit(small):
    y = 100.0 + small.y
    predictions = cross_val_predict(make_regressor(max_epochs=1), small, y, cv=2)
    assert predictions.shape == y.shape
    assert abs(predictions - y).max() < 3


def test_estimator_is_a_transformer_in_a_pipeline(small, small_model):
    pipeline = make_pipeline(make_classifier(), LogisticRegression()).set_output(transform="pandas")
    transformer, final_estimator = clone(pipeline).fit(small, small.y).named_steps.values()
    reversed_data = small[::-1]
    table = transformer.transform(data=reversed_data)
    assert table.index.tolist() == reversed_data.ids.tolist()
    assert list(table) == list(small_model.get_feature_names_out()) == list(final_estimator.feature_names_in_)
    np.testing.assert_array_equal(table, small_model.transform(reversed_data))
    assert list(transformer.transform(small, points=True))[:3] == ["id", "time", "variate"]
    with config_context(transform_output="pandas"):
        assert list(small_model.transform(small[:0])) == list(table)


def test_feature_names_match_the_embeddings_with_static_features():
    static = {"age": np.arange(12.0), "ward": list("ab") * 6}
    data = Observations.from_dense(np.random.default_rng(0).normal(size=(12, 6, 2)), static=static)
    model = CoFormerForecaster(horizon=2.0, **TINY_PARAMETERS | {"max_epochs": 1})
    assert model.fit_transform(data).shape == (12, len(model.get_feature_names_out()))


def test_random_state_may_be_a_numpy_random_state(small, tmp_path):
    first = make_classifier(random_state=np.random.RandomState(3), max_epochs=1).fit(small)
    second = make_classifier(random_state=np.random.RandomState(3), max_epochs=1).fit(small)
    assert have_equal_weights(first, second)
    first.save(tmp_path / "model")
    refitted = clone(load(tmp_path / "model")).set_params(verbose=False).fit(small)
    assert have_equal_weights(refitted, first)
    assert not have_equal_weights(second.fit(small), first)  # the generator's state has advanced

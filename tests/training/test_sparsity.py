"""The detection of sparse records, and the default classifier's recipe for them."""

import numpy as np
import pytest

import cograph
from cograph import Observations
from cograph.datasets import simulate
from cograph.estimators import PRESETS
from cograph.training import sparsity

QUICK = {"max_epochs": 1, "verbose": False}


@pytest.fixture
def sparse_data(monkeypatch):
    monkeypatch.setattr(sparsity, "MIN_OBSERVATIONS", 40)
    return simulate(60, num_variates=16, num_points=40)


def get_readouts(model):
    return [member.readout for member in model.recipe_.member_recipes]


@pytest.mark.parametrize(
    ("num_observations", "num_variates", "num_observed_variates", "series_length", "expected"),
    [
        (1000, 16, 16, 7, True),
        (999, 16, 16, 7, False),
        (1000, 15, 15, 7, False),
        (1000, 16, 16, 8, False),
        (1000, 30, 15, 7, False),
        (1000, 30, 30, 0, False),
    ],
)
def test_many_observations_of_many_short_series_are_sparse(
    num_observations, num_variates, num_observed_variates, series_length, expected
):
    values = np.zeros((num_observations, series_length, num_variates))
    values[:, :, num_observed_variates:] = np.nan
    assert sparsity.is_sparse(Observations.from_dense(values)) is expected


@pytest.mark.slow
def test_sparse_classifier_trains_saves_and_explains(sparse_data, tmp_path):
    model = cograph.CoFormerClassifier(**QUICK).fit(sparse_data)
    assert get_readouts(model) == ["summaries", "slots"]
    assert model.recipe_.scaling == "rank"
    assert len(model.validation_rows_) == 12  # two folds, one for each member

    model.save(tmp_path / "model")
    loaded = cograph.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.predict_proba(sparse_data), model.predict_proba(sparse_data))

    explanation = model.explain(sparse_data[:1])
    expected_total = explanation["output"][0] - explanation["baseline"][0]
    assert explanation["contribution"].sum() == pytest.approx(expected_total, abs=0.02)


def test_replaced_settings_override_the_sparse_recipe(sparse_data):
    preset = PRESETS["default"].replace(scaling="standard", jitter=0.0)
    model = cograph.CoFormerClassifier(preset=preset, networks=3, **QUICK).fit(sparse_data)
    actual = [(member.scaling, member.jitter) for member in model.recipe_.member_recipes]
    assert actual == [("standard", 0)] * 3


def test_regressor_does_not_use_the_sparse_recipe(sparse_data):
    model = cograph.CoFormerRegressor(networks=2, **QUICK).fit(sparse_data, np.linspace(0, 1, 60))
    assert get_readouts(model) == ["summaries", "moments"]


@pytest.mark.parametrize(("pretraining_count", "second_readout"), [(60, "slots"), (30, "moments")])
def test_scaling_of_a_pretrained_model_selects_the_recipe(sparse_data, pretraining_count, second_readout):
    pretrained = cograph.CoFormerClassifier(networks=2, **QUICK).fit(sparse_data[:pretraining_count])
    model = cograph.CoFormerClassifier(networks=2, start_from=pretrained, **QUICK).fit(sparse_data)
    assert get_readouts(model) == ["summaries", second_readout]

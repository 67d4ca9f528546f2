"""Fits that continue a model of the same task."""

import copy

import numpy as np
import pandas as pd
import pytest
from fitting import make_classifier
from numpy.testing import assert_allclose
from planted import get_fitted_model, get_tables
from sklearn.base import clone
from sklearn.metrics import roc_auc_score
from timed_data import make_stays
from timed_models import get_timed_model

import cograph
from cograph import CoFormerClassifier, CoFormerRegressor, InputError
from cograph.estimators import PRESETS

EVENTS, LABELS, STATIC = get_tables()
FROZEN_RECIPE = PRESETS["default"].replace(learning_rate=1e-30, muon_learning_rate=0.0)
QUICK = {"max_epochs": 1, "verbose": False}

pytestmark = pytest.mark.filterwarnings(
    "ignore:One input alone", "ignore:The threshold for .* rests on fewer"
)


def read_new_data(target, events=EVENTS, static=STATIC):
    """Return 40 observations that no cached model was trained on."""
    return cograph.read(events.assign(value=events["value"] + 0.01), LABELS, target, static)[:40]


def test_regressor_keeps_its_head_buffers_and_target_scaling():
    source, data = get_fitted_model("regression")
    expected = source.predict(data)
    model = CoFormerRegressor(preset=FROZEN_RECIPE, start_from=source, **QUICK)
    assert_allclose(model.fit(read_new_data(["cost", "days"])).predict(data), expected, rtol=1e-5)
    assert_allclose(source.predict(data), expected, rtol=0)


def test_threshold_goal_and_operating_point_pass_along_a_chain_of_files(tmp_path):
    source, data = get_timed_model("risk")
    source.save(tmp_path / "source")
    model = CoFormerClassifier(start_from=tmp_path / "source", **QUICK).fit(make_stays(8, seed=2))
    assert model.get_params()["sensitivity"] is None
    assert np.mean(model.predict(data) == source.predict(data)) > 0.95
    assert_allclose(model.operating_curve()["sensitivity"], source.operating_curve()["sensitivity"])
    assert model.threshold_ in model.operating_curve()["threshold"].tolist()
    model.save(tmp_path / "model")
    assert cograph.load(tmp_path / "model").sensitivity == 0.9

    model.set_threshold(0.3).save(tmp_path / "model")
    assert cograph.load(tmp_path / "model").sensitivity is None


def test_own_goal_replaces_the_goal_of_the_source(tmp_path):
    source = copy.copy(get_fitted_model("binary")[0]).set_threshold(sensitivity=0.5, positive="no")
    model = CoFormerClassifier(start_from=source, alert_rate=0.2, **QUICK).fit(read_new_data("sick"))
    model.save(tmp_path / "model")
    loaded = cograph.load(tmp_path / "model")
    assert (loaded.sensitivity, loaded.alert_rate, loaded.positive) == (None, 0.2, "no")


@pytest.mark.slow
@pytest.mark.parametrize("networks", [1, 3])
def test_ensemble_size_may_change(networks):
    source, data = get_fitted_model("binary")
    model = CoFormerClassifier(start_from=source, networks=networks, **QUICK).fit(read_new_data("sick"))
    assert model.recipe_.networks == networks
    assert roc_auc_score(data.y, model.predict_proba(data)[:, 1]) > 0.95


@pytest.mark.slow
def test_rare_new_variate_is_left_out_and_other_static_features_give_new_heads():
    source, _ = get_fitted_model("binary")
    model = CoFormerClassifier(start_from=source, networks=1, **QUICK)
    events = EVENTS.assign(variate=EVENTS["variate"].mask(EVENTS.index % 100 == 0, "zinc"))
    with pytest.warns(UserWarning, match="Left out the variates 'zinc'"):
        assert clone(model).fit(read_new_data("sick", events)).variates_ == source.variates_
    with pytest.warns(UserWarning, match="static features 'ward'.*new heads"):
        model.fit(read_new_data("sick", static=STATIC.drop(columns="ward")))


def test_other_width_and_other_unit_are_errors():
    source, _ = get_fitted_model("binary")
    with pytest.raises(InputError, match="Leave out hidden_channels"):
        CoFormerClassifier(start_from=source, hidden_channels=6, **QUICK).fit(read_new_data("sick"))
    with pytest.raises(InputError, match="Convert them"):
        data = read_new_data("sick", EVENTS.assign(time=EVENTS["time"] * 3600))
        CoFormerClassifier(start_from=source, **QUICK).fit(data)


@pytest.mark.slow
def test_several_labels_keep_their_probabilities():
    data = cograph.datasets.simulate(90, num_points=16)
    y = np.column_stack([data.y, np.arange(90) % 3 == 0]).astype(float)
    y[::7, 1] = np.nan
    source = make_classifier().fit(data[:60], y[:60])
    model = CoFormerClassifier(start_from=source, **QUICK).fit(data[60:], y[60:])
    assert_allclose(model.predict_proba(data), source.predict_proba(data), atol=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("task", ["forecast", "impute"])
def test_self_supervised_model_keeps_its_head(task):
    source, data = get_fitted_model(task)
    new_data = cograph.read(EVENTS, static=STATIC if task == "impute" else None)[24:48]
    model = clone(source).set_params(preset=FROZEN_RECIPE, start_from=source).fit(new_data)
    queries = pd.DataFrame({"id": data.ids[:4], "time": 25.0, "variate": "heat"})
    outputs, expected = (item.network_(item.to_batch(data[:4], queries)).detach() for item in (model, source))
    assert_allclose(outputs, expected, atol=1e-5)


@pytest.mark.slow
def test_higher_prevalence_raises_the_probabilities():
    data = cograph.datasets.simulate(700, num_points=8)
    rng = np.random.default_rng(0)
    source = make_classifier().fit(data[:500], rng.random(500) < 0.1)
    y = rng.random(200) < 0.4
    model = CoFormerClassifier(start_from=source, **QUICK).fit(data[500:], y)
    assert model.predict_proba(data[:100])[:, 1].mean() == pytest.approx(y.mean(), abs=0.07)


@pytest.mark.slow
def test_survival_model_keeps_its_risks():
    data = cograph.read(
        EVENTS,
        LABELS.assign(days=25 + LABELS["days"] % 40, died=LABELS["days"] % 2),
        "died",
        event_time="days",
        group="patient",
    )
    source = cograph.CoFormerSurvival(networks=1, **QUICK).fit(data[:72])
    model = cograph.CoFormerSurvival(start_from=source, **QUICK).fit(data[72:])
    assert model.horizons_ == source.horizons_
    assert np.corrcoef(model.predict(data), source.predict(data))[0, 1] > 0.95

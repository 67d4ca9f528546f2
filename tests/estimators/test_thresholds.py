"""The decision thresholds of a classifier, and the goals that select them."""

import copy
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from fitting import RunAtStep, SimulatedCrash, have_equal_weights, make_classifier, raise_crash
from sklearn.base import clone

import cograph
from cograph import InputError, Observations
from cograph.estimators.scores import evaluate

OBSERVATION_COUNT = 2_000
QUICK = {"batch_size": 128, "learning_rate": 0.01}


def make_imbalanced_data(seed):
    """Return observations and two noisy labels with a prevalence of about 10%. `data.y` is the first."""
    rng = np.random.default_rng(seed)
    levels = rng.normal(size=(OBSERVATION_COUNT, 2))
    labels = (levels + 1.3 * rng.normal(size=levels.shape) > 2.1).astype(int)
    return Observations.from_dense(levels[:, None].repeat(2, axis=1), y=labels[:, 0]), labels


TRAINING_DATA, TRAINING_LABELS = make_imbalanced_data(seed=0)
TEST_DATA, TEST_LABELS = make_imbalanced_data(seed=1)
IS_POSITIVE = TEST_DATA.y == 1


@pytest.fixture(scope="module")
def shared_model():
    return make_classifier(**QUICK, networks=6, max_epochs=1, sensitivity=0.8).fit(TRAINING_DATA)


@pytest.fixture
def model(shared_model):
    return copy.deepcopy(shared_model)


def predict_risk(model):
    return model.predict_proba(TEST_DATA)[:, 1]


def compute_scores(model, y=None):
    return evaluate(model, TEST_DATA, y).scores.set_index("score")["value"]


def test_goal_holds_on_test_data_and_every_method_uses_its_threshold(model):
    alerts = model.predict(TEST_DATA)
    sensitivity = alerts[IS_POSITIVE].mean()
    assert model.threshold_ < 0.3
    assert 0.72 < sensitivity < 0.95
    assert alerts.tolist() == (predict_risk(model) > model.threshold_).tolist()
    assert alerts.tolist() == model.predict_table(TEST_DATA)["prediction"].tolist()
    scores = compute_scores(model)
    assert scores["accuracy"] == model.score(TEST_DATA) == np.mean(alerts == TEST_DATA.y)
    assert scores["sensitivity"] == sensitivity
    assert scores["alert rate"] == alerts.mean()


def test_loaded_model_keeps_its_threshold_and_can_change_it_without_data(model, tmp_path):
    model.save(tmp_path / "model")
    loaded = cograph.load(tmp_path / "model")
    assert loaded.threshold_ == model.threshold_
    assert loaded.sensitivity == 0.8
    pd.testing.assert_frame_equal(loaded.operating_curve(), model.operating_curve())

    loaded.set_threshold(alert_rate=0.1)
    assert loaded.predict(TEST_DATA).mean() == pytest.approx(0.1, abs=0.04)
    assert clone(loaded).sensitivity is None
    assert clone(loaded).alert_rate == 0.1

    is_alert = loaded.set_threshold(alert_precision=0.25).predict(TEST_DATA) == 1
    assert IS_POSITIVE[is_alert].mean() > 0.2
    assert loaded.set_threshold(0.2).threshold_ == 0.2
    assert loaded.set_threshold().threshold_ == 0.5
    assert loaded.set_threshold(sensitivity=0.8).threshold_ == model.threshold_


def test_set_threshold_uses_the_given_data_and_sample_weights(model):
    weights = np.where(predict_risk(model) > 0.1, 1, 9)
    model.set_threshold(sensitivity=0.6, data=TEST_DATA, sample_weight=weights)
    alerts = model.predict(TEST_DATA)[IS_POSITIVE]
    assert 0.6 <= np.average(alerts, weights=weights[IS_POSITIVE]) < 0.66
    assert alerts.mean() > 0.75


def test_fit_uses_the_sample_weights_of_the_validation_data():
    first_values = TEST_DATA.get_points().value[::4]  # each observation has four points
    weights = np.where(first_values > 0.5, 1, 9)
    model = make_classifier(**QUICK, alert_rate=0.2)
    model.fit(TRAINING_DATA[:500], validation=(TEST_DATA, TEST_DATA.y, weights))
    alerts = model.predict(TEST_DATA)
    assert 0.19 < np.average(alerts, weights=weights) <= 0.2
    assert alerts.mean() > 0.3


def test_each_of_several_labels_has_its_own_threshold():
    partial_labels = TEST_LABELS.astype(float)
    partial_labels[::3, 1] = np.nan
    model = make_classifier(**QUICK, sensitivity=0.7)
    model.fit(TRAINING_DATA[:500], TRAINING_LABELS[:500], validation=(TEST_DATA, partial_labels))
    assert compute_scores(model, partial_labels)["sensitivity"].between(0.7, 0.74).all()
    assert model.threshold_.shape == (2,)
    assert model.predict(TEST_DATA).tolist() == (model.predict_proba(TEST_DATA) > model.threshold_).tolist()
    assert model.set_threshold([0, 1]).predict(TEST_DATA).mean(axis=0).tolist() == [1, 0]
    assert "never or hardly ever predicts 'y1'" in evaluate(model, TEST_DATA[:50], TEST_LABELS[:50]).notes[0]


def test_majority_class_that_sorts_last_is_not_assumed_to_be_positive():
    class_names = np.array(["survived", "died"])
    y = class_names[TRAINING_DATA.y]
    with pytest.raises(InputError, match="--positive"):
        make_classifier(RunAtStep(0, 0, raise_crash), sensitivity=0.8).fit(TRAINING_DATA, y)
    model = make_classifier(**QUICK).fit(TRAINING_DATA, y)
    with pytest.raises(InputError, match="--positive"):
        model.set_threshold(sensitivity=0.8)

    alerts = model.set_threshold(sensitivity=0.8, positive="died").predict(TEST_DATA) == "died"
    assert alerts[IS_POSITIVE].mean() > 0.65
    assert alerts.mean() < 0.7
    assert compute_scores(model, class_names[TEST_DATA.y])["AUPRC"] < 0.6
    assert model.explain(TEST_DATA[:1])["explained"][0] == "log-odds of class died"


@pytest.mark.parametrize(
    ("parameters", "y", "message"),
    [
        ({"sensitivity": 0.8, "alert_rate": 0.1}, None, "only one of"),
        *(({"sensitivity": level}, None, "a fraction above 0") for level in (80, 0, True, "0.8", np.nan)),
        ({"alert_rate": 0.1}, np.arange(OBSERVATION_COUNT) % 3, "has 3 classes"),
        ({"positive": 2}, None, "one of the classes"),
        ({"positive": 1}, TRAINING_LABELS, "Leave out positive"),
    ],
)
def test_invalid_goal_raises_an_error_before_training(parameters, y, message):
    with pytest.raises(InputError, match=message):
        make_classifier(RunAtStep(0, 0, raise_crash), **parameters).fit(TRAINING_DATA, y)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"threshold": 2}, "threshold must be a probability"),
        ({"threshold": [0.1, 0.2]}, "threshold must be a probability"),
        ({"threshold": 0.1, "alert_rate": 0.1}, "either a threshold or"),
    ],
)
def test_failed_set_threshold_leaves_the_model_unchanged(model, shared_model, arguments, message):
    with pytest.raises(InputError, match=message):
        model.set_threshold(**arguments, positive=0)
    assert model.threshold_ == shared_model.threshold_
    assert model.positive is None
    assert model.model_.task.positive_index == 1


def test_unreachable_goal_selects_the_nearest_threshold(model):
    risk_rank = (-predict_risk(model)).argsort().argsort()
    y = (risk_rank // 100 == 1).astype(int)  # the precision peaks at 0.5, with 200 alerts
    with pytest.warns(UserWarning, match=r"No threshold gives the alert precision 0\.9.*gives 0\.5"):
        model.set_threshold(alert_precision=0.9, data=TEST_DATA, y=y)
    assert model.predict(TEST_DATA).sum() == 200


def test_threshold_that_few_positives_support_gives_a_warning(model):
    risk_rank = (-predict_risk(model)).argsort().argsort()
    y = np.isin(risk_rank // 4, [0, 300, 301, 302]).astype(int)  # only four positives have a high risk
    with pytest.warns(UserWarning, match="fewer than 10 positive validation cases"):
        model.set_threshold(alert_precision=0.7, data=TEST_DATA, y=y)


def test_model_stays_fitted_if_the_warning_about_missing_validation_data_is_an_error():
    model = make_classifier(sensitivity=0.8)
    with warnings.catch_warnings(), pytest.raises(UserWarning, match="threshold stays"):
        warnings.filterwarnings("error", "No validation data")
        model.fit(TRAINING_DATA[:4], [0, 1, 0, 1])
    assert model.threshold_ == 0.5
    model.set_params(check_units=False).set_threshold(alert_rate=0.3, data=TEST_DATA)
    assert model.threshold_ != 0.5


def test_fit_resumes_with_a_different_goal(small, tmp_path):
    checkpoint = tmp_path / "checkpoint"
    with pytest.raises(SimulatedCrash):
        make_classifier(RunAtStep(1, 0, raise_crash), checkpoint=checkpoint, sensitivity=0.8).fit(small)
    resumed = make_classifier(RunAtStep(0, 0, raise_crash), checkpoint=checkpoint, alert_rate=0.3).fit(small)
    assert have_equal_weights(resumed, make_classifier().fit(small))


def test_format_2_model_has_the_default_threshold_and_needs_data_for_a_goal():
    model = cograph.load(Path(__file__).parents[1] / "fixtures" / "format_2" / "multi_label.cograph")
    assert set(model.threshold_) == {0.5}
    with pytest.raises(InputError, match="stores no validation predictions"):
        model.set_threshold(sensitivity=0.8)

"""`sample_weight`, for every task."""

import numpy as np
import pandas as pd
import pytest
from fitting import (
    TINY_PARAMETERS,
    RunAtStep,
    SimulatedCrash,
    have_equal_weights,
    make_classifier,
    make_regressor,
    raise_crash,
)

from cograph import CoFormerForecaster, InputError, Observations

# All observations have the same inputs and one of two labels, so only the weights decide the prediction.
LABELS = np.arange(120) % 2
WEIGHT = np.where(LABELS, 9.0, 1.0)
IDENTICAL_DATA = Observations.from_dense(np.ones((120, 2, 1)))
PARAMETERS = {"max_epochs": 8, "learning_rate": 0.02}


@pytest.mark.slow
def test_weights_determine_class_label_and_regression_predictions():
    def fit_weighted(make_estimator, y):
        return make_estimator(**PARAMETERS).fit(IDENTICAL_DATA, y, sample_weight=WEIGHT)

    assert fit_weighted(make_classifier, LABELS).predict_proba(IDENTICAL_DATA[:1])[0, 1] == pytest.approx(
        0.9, abs=0.06
    )
    labels = fit_weighted(make_classifier, np.c_[LABELS, 1 - LABELS]).predict_proba(IDENTICAL_DATA[:1])[0]
    assert labels == pytest.approx([0.9, 0.1], abs=0.06)
    assert fit_weighted(make_regressor, 10.0 * LABELS).predict(IDENTICAL_DATA[:1])[0] == pytest.approx(
        9, abs=1
    )


def test_weights_determine_a_forecast_and_its_quantiles():
    data = Observations.from_dense(np.c_[0 * LABELS, 2 * LABELS - 1.0][:, :, None])
    model = CoFormerForecaster(horizon=1.0, **TINY_PARAMETERS | {"max_epochs": 2, "learning_rate": 0.02})
    model.fit(data, sample_weight=WEIGHT)
    forecast = model.forecast(Observations.from_dense(np.zeros((1, 1, 1))), quantiles=[0.3], steps=1).iloc[0]
    assert forecast["prediction"] == pytest.approx(0.8, abs=0.25)
    assert forecast["q0.3"] > 0
    assert model.score(data, sample_weight=LABELS) == pytest.approx(model.score(data[LABELS == 1]))
    assert model.score(data, sample_weight=WEIGHT) > model.score(data)


def test_zero_weight_excludes_a_row_and_a_common_factor_has_no_effect(small):
    weight = pd.Series(np.where(np.arange(40) < 30, 4.0, 0.0), small.ids).rename_axis("id")[::-1]
    assert have_equal_weights(
        make_classifier().fit(small, sample_weight=weight), make_classifier().fit(small[:30])
    )


def test_validation_set_has_its_own_weights():
    model = make_classifier(**PARAMETERS).fit(
        IDENTICAL_DATA, LABELS, validation=(IDENTICAL_DATA, LABELS, WEIGHT)
    )
    assert model.predict_proba(IDENTICAL_DATA[:1])[0, 1] > 0.8


def test_checkpoint_rejects_other_weights(small, tmp_path):
    with pytest.raises(SimulatedCrash):
        make_classifier(RunAtStep(1, 0, raise_crash), checkpoint=tmp_path / "checkpoint").fit(small)
    with pytest.raises(InputError, match="other data or settings"):
        make_classifier(checkpoint=tmp_path / "checkpoint").fit(small, sample_weight=1 + small.y)


@pytest.mark.parametrize(
    "weight", [[1] * 39, [0] * 40, [-1] + [1] * 39, [np.nan] * 40, ["a"] * 40, np.ones((40, 2))]
)
def test_invalid_weights_are_rejected(small, weight):
    with pytest.raises(InputError, match="sample_weight"):
        make_classifier().fit(small, sample_weight=weight)

"""Fits that start from a pretrained model."""

import numpy as np
import pytest
import torch
from fitting import RunAtStep, SimulatedCrash, raise_crash
from numpy.testing import assert_array_equal
from planted import get_fitted_model, get_tables
from sklearn.base import clone

import cograph
from cograph import CoFormerClassifier, CoFormerForecaster, InputError
from cograph.estimators import PRESETS
from cograph.nn.builders import get_members

EVENTS, LABELS, _ = get_tables()
QUICK = {"max_epochs": 1, "verbose": False, "networks": 3}
FROZEN_RECIPE = PRESETS["default"].replace(learning_rate=1e-30, muon_learning_rate=0.0)

# One variate of this data determines the label. Whether a cached model is fitted here depends on test order.
pytestmark = pytest.mark.filterwarnings("ignore:One input alone")


def read_labeled_data(events=EVENTS):
    return cograph.read(events, LABELS, "sick")[40:]


def get_pretrained_model(task):
    model, _ = get_fitted_model(task)
    return model


@pytest.mark.parametrize("task", ["impute", "forecast", "multiclass"])
def test_encoder_and_scaling_are_copied_by_variate_name_and_a_new_variate_is_added(task, tmp_path):
    source = get_pretrained_model(task)
    source.save(tmp_path / "source")
    data = read_labeled_data(EVENTS.replace({"variate": {"$x$": "zinc"}}))
    model = CoFormerClassifier(preset=FROZEN_RECIPE, start_from=tmp_path / "source", **QUICK).fit(data)
    assert "zinc" in model.variates_

    shared_variates = ["heat", "<b>pulse</b>"]
    indices = [model.variates_.index(name) for name in shared_variates]
    source_indices = [source.variates_.index(name) for name in shared_variates]
    assert indices != source_indices
    assert_array_equal(
        model.preprocessor_.scaler.knots[indices], source.preprocessor_.scaler.knots[source_indices]
    )
    assert model.preprocessor_.time_scaler.time_scale == source.preprocessor_.time_scaler.time_scale

    encoder = get_members(model.network_)[0].encoder
    source_encoder = get_members(source.network_)[0].encoder
    source_embeddings = source_encoder.embedding.variate_embedding.weight[source_indices]
    assert torch.equal(encoder.embedding.variate_embedding.weight[indices], source_embeddings)
    source_scales = source_encoder.temporal_features.change_scale[source_indices]
    assert torch.equal(encoder.temporal_features.change_scale[indices], source_scales)
    assert encoder.temporal_features.change_scale[model.variates_.index("zinc")] != 1
    assert torch.equal(encoder.lags[0].conv.weight, source_encoder.lags[0].conv.weight)

    model.save(tmp_path / "model")
    (tmp_path / "source").unlink()
    assert_array_equal(cograph.load(tmp_path / "model").predict_proba(data), model.predict_proba(data))


def test_encoder_sizes_are_copied_and_the_source_is_not_modified():
    data = read_labeled_data()
    source = CoFormerClassifier(hidden_channels=10, heads=2, **QUICK | {"networks": 1}).fit(data)
    expected = source.predict_proba(data)
    model = clone(CoFormerForecaster(6, start_from=source, **QUICK)).fit(data)
    members_with_encoder = model.network_.networks[::2]
    assert [member.encoder.hidden_channels for member in members_with_encoder] == [10] * 2
    assert np.isfinite(model.forecast(data[:1])["prediction"]).all()
    assert_array_equal(source.predict_proba(data), expected)


@pytest.mark.parametrize(
    ("events", "parameters", "message"),
    [
        (EVENTS, {"start_from": CoFormerClassifier()}, "a fitted model"),
        (EVENTS, {"hidden_channels": 6}, "Leave out hidden_channels"),
        (EVENTS.assign(variate="other " + EVENTS["variate"]), {}, "none of those"),
        (EVENTS.assign(time=EVENTS["time"] * 3600), {}, "Convert them"),
    ],
    ids=["unfitted", "width", "variates", "time unit"],
)
def test_incompatible_source_raises_an_error(events, parameters, message):
    model = CoFormerClassifier(start_from=get_pretrained_model("impute"), **QUICK).set_params(**parameters)
    with pytest.raises(InputError, match=message):
        model.fit(read_labeled_data(events))


def test_checkpoint_resumes_only_with_the_same_source(tmp_path):
    data = read_labeled_data()
    source = get_pretrained_model("impute")
    model = CoFormerClassifier(start_from=source, checkpoint=tmp_path / "checkpoint", **QUICK)
    with pytest.raises(SimulatedCrash):
        clone(model).set_params(trainer_options={"callbacks": RunAtStep(0, None, raise_crash)}).fit(data)
    with pytest.raises(InputError, match="other data or settings"):
        clone(model).set_params(start_from=get_pretrained_model("forecast")).fit(data)
    assert len(model.fit(data).network_.networks) == 3

"""Model files, a checkpoint and prepared data of format 2, as users have them on disk."""

import json
import runpy
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from fitting import RunAtStep, SimulatedCrash, make_classifier, raise_crash

import cograph
from cograph import InputError, Observations
from cograph.estimators import PRESETS, Recipe
from cograph.estimators.opening import read_checkpoint

DIRECTORY = Path(__file__).parents[1] / "fixtures" / "format_2"
WRITER = runpy.run_path(str(DIRECTORY / "write.py"))
EXPECTED = json.loads((DIRECTORY / "predictions.json").read_text())
EVENTS, LABELS, STATIC = WRITER["make_tables"]()
pytestmark = pytest.mark.filterwarnings("ignore:One input alone")


def load_model(name):
    return cograph.load(DIRECTORY / f"{name}.cograph").set_params(device="cpu")


def assert_predicts(model, data, name, atol=1e-5):
    np.testing.assert_allclose(
        WRITER["compute_predictions"](model, data), EXPECTED[name], rtol=1e-4, atol=atol
    )


@pytest.mark.parametrize("name", WRITER["DATA"])
def test_model_predicts_the_same_before_and_after_saving_again(name, tmp_path):
    model = load_model(name)
    data = WRITER["DATA"][name]()
    assert_predicts(model, data, name)
    model.save(tmp_path / "again")
    assert_predicts(cograph.load(tmp_path / "again").set_params(device="cpu"), data, name)


def test_model_of_truncated_records_predicts_the_same_for_queries():
    model = load_model("classifier_cut")
    queries = LABELS[["id", "prediction_time"]]
    data = cograph.read(EVENTS, static=STATIC, queries=queries, **model.columns_)
    assert_predicts(model, data, "classifier_cut")


def test_prepared_data_holds_the_events_up_to_each_prediction_time():
    data = Observations.open(DIRECTORY / "prepared")
    assert (data.ids.tolist(), data.y.tolist()) == (LABELS["id"].tolist(), LABELS["fast"].tolist())
    pd.testing.assert_frame_equal(data.static, STATIC.drop(columns="id"), check_dtype=False)
    expected = EVENTS.merge(LABELS).query("time <= prediction_time")[list(EVENTS)]
    assert sorted(data.to_frame().astype(str).to_numpy().tolist()) == sorted(
        expected.astype(str).to_numpy().tolist()
    )
    assert_predicts(load_model("classifier_cut"), data, "classifier_cut")


def test_checkpoint_keeps_the_default_preset_that_it_began_with(tmp_path, monkeypatch):
    data = Observations.open(DIRECTORY / "prepared")
    path = tmp_path / "checkpoint"
    with pytest.raises(SimulatedCrash):
        make_classifier(RunAtStep(1, 0, raise_crash), checkpoint=path).fit(data)
    monkeypatch.setitem(PRESETS, "default", PRESETS["default"].replace(weight_decay=0.123))
    assert make_classifier(checkpoint=path).fit(data).recipe_.weight_decay != 0.123


def test_checkpoint_without_a_preset_gets_the_default_of_format_2(checkpoint):
    preset = Recipe(**read_checkpoint(Path(checkpoint)).state["origin"]["default_preset"])
    assert preset.resolve_task("regressor").resolve_member(0).head.linear
    assert len(preset.ensemble.member_overrides) == 3


@pytest.fixture
def checkpoint(tmp_path):
    return shutil.copy(DIRECTORY / "unfinished.checkpoint", tmp_path)


def test_checkpoint_resumes_to_the_model_of_the_uninterrupted_fit(checkpoint):
    data = Observations.open(DIRECTORY / "prepared")
    epochs = WRITER["EpochCounter"]()
    uninterrupted = load_model("classifier_cut")
    model = WRITER["make_unfinished_estimator"](checkpoint, epochs).fit(data)
    histories = uninterrupted.history_.networks
    assert epochs.count == sum(len(history.train_loss) for history in histories) - WRITER["EPOCHS_DONE"]
    assert model.history_.networks[0].train_loss == histories[0].train_loss
    assert_predicts(model, data, "classifier_cut", atol=0.02)  # processors round differently as they train


def test_checkpoint_rejects_other_labels(checkpoint):
    data = Observations.open(DIRECTORY / "prepared")
    with pytest.raises(InputError, match="other data or settings"):
        WRITER["make_unfinished_estimator"](checkpoint).fit(data, np.roll(data.y, 1))

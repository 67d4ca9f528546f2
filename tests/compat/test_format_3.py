"""Model files, checkpoints and prepared data of format 3, as users have them on disk."""

import json
import runpy
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import cograph
from cograph import InputError, Observations

DIRECTORY = Path(__file__).parents[1] / "fixtures" / "format_3"
WRITER = runpy.run_path(str(DIRECTORY / "write.py"))
EXPECTED = json.loads((DIRECTORY / "predictions.json").read_text())
# One input of the small tables predicts the label, and the imputer is backtested on its training data.
pytestmark = pytest.mark.filterwarnings("ignore:One input alone", "ignore:The model was trained on")


def load_model(path):
    return cograph.load(path).set_params(device="cpu")


def assert_outputs_close(actual, expected, tolerance):
    assert actual.keys() == expected.keys()
    for name, values in actual.items():
        if values.dtype.kind == "f":
            np.testing.assert_allclose(values, expected[name], rtol=tolerance, atol=tolerance, err_msg=name)
        else:
            assert values.tolist() == expected[name], name


@pytest.mark.parametrize("name", WRITER["CASES"])
def test_model_predicts_the_same_before_and_after_saving_again(name, tmp_path):
    model = load_model(DIRECTORY / f"{name}.cograph")
    outputs = WRITER["compute_predictions"](name, model)
    assert_outputs_close(outputs, EXPECTED[name], tolerance=1e-4)
    model.save(tmp_path / "model")
    reloaded = load_model(tmp_path / "model")
    np.testing.assert_equal(WRITER["compute_predictions"](name, reloaded), outputs)
    assert reloaded.get_params() == model.get_params()
    assert reloaded.history_ == model.history_


@pytest.mark.parametrize(
    "name", ["recipe", "timeline", "pretrained", pytest.param("forecaster", marks=pytest.mark.slow)]
)
@pytest.mark.filterwarnings("ignore:The threshold for .* rests on fewer")
def test_checkpoint_resumes_to_the_model_of_the_uninterrupted_fit(name, tmp_path):
    checkpoint = shutil.copy(DIRECTORY / f"{name}.checkpoint", tmp_path)
    counter = WRITER["EpochCounter"]()
    model = WRITER["fit_with_checkpoint"](name, checkpoint, counter)
    assert counter.count == WRITER["PARAMETERS"]["max_epochs"] - WRITER["COMPLETED_EPOCHS"]
    case, _ = WRITER["CHECKPOINTS"][name]
    outputs = WRITER["compute_predictions"](case, model)
    key = "forecast" if case == "forecaster" else "predict_proba"
    # Processors round differently during training.
    np.testing.assert_allclose(outputs[key], EXPECTED[f"{name}.checkpoint"][key], rtol=0.02, atol=0.02)


def test_resumed_checkpoint_can_be_resumed_again(tmp_path):
    checkpoint = shutil.copy(DIRECTORY / "timeline.checkpoint", tmp_path)
    with pytest.raises(InterruptedError):
        WRITER["fit_with_checkpoint"]("timeline", checkpoint, WRITER["EpochCounter"](1))
    counter = WRITER["EpochCounter"]()
    WRITER["fit_with_checkpoint"]("timeline", checkpoint, counter)
    assert counter.count == 1


def test_checkpoint_rejects_other_labels(tmp_path):
    checkpoint = shutil.copy(DIRECTORY / "timeline.checkpoint", tmp_path)
    data = WRITER["read_data"]("timeline")
    model = WRITER["create_estimator"]("timeline", networks=1, hidden_channels=8, checkpoint=checkpoint)
    with pytest.raises(InputError, match="other data or settings"):
        model.fit(data, np.roll(data.y, 1))


def test_prepared_data_keeps_its_points_queries_and_labels():
    actual = Observations.open(DIRECTORY / "prepared")
    expected = WRITER["read_data"]("timeline")
    pd.testing.assert_frame_equal(actual.to_frame(), expected.to_frame())
    pd.testing.assert_frame_equal(actual.queries, expected.queries)
    pd.testing.assert_frame_equal(actual.static, expected.static)
    np.testing.assert_array_equal(actual.y, expected.y)
    probabilities = load_model(DIRECTORY / "timeline.cograph").predict_proba(actual[:6])
    np.testing.assert_allclose(probabilities, EXPECTED["timeline"]["predict_proba"], atol=1e-4)

"""Unfinished checkpoints of format 1."""

import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from fitting import RunAtStep, SimulatedCrash, have_equal_weights, raise_crash
from lightning.pytorch import Callback

from cograph import CoFormerClassifier, CoFormerForecaster, InputError, load
from cograph.serialization.checkpoint import CHECKPOINT_FORMAT

FIXTURES = Path(__file__).parents[1] / "fixtures"
WRITER = runpy.run_path(str(FIXTURES / "write_checkpoint.py"))
DATA = WRITER["make_data"]()
VALIDATION_ROWS = [5, 8, 9, 13, 14, 22, 32, 39]  # of the fit that wrote the checkpoint
TRAINING = DATA[np.delete(np.arange(len(DATA)), VALIDATION_ROWS)]
pytestmark = pytest.mark.filterwarnings("ignore:One input alone")


class InitialWeightRecorder(Callback):
    """Records the weights at the start of each network's training."""

    def __init__(self):
        self.weights = []

    def on_train_start(self, trainer, module):
        self.weights.append(flatten_tensors(module.network.state_dict().values()))


def flatten_tensors(tensors):
    """Return all values in one vector, without the names and shapes that a migration may change."""
    return torch.cat([tensor.flatten().float() for tensor in tensors])


@pytest.fixture
def checkpoint(tmp_path):
    return shutil.copy(FIXTURES / "unfinished_v1.checkpoint", tmp_path)


@pytest.mark.parametrize(
    ("data", "validation"),
    [
        pytest.param(TRAINING, DATA[VALIDATION_ROWS], id="given"),
        pytest.param(DATA, None, id="drawn"),
    ],
)
def test_checkpoint_resumes_from_its_weights(checkpoint, data, validation):
    _, state, tensors = CHECKPOINT_FORMAT.read(checkpoint)
    stored = flatten_tensors(tensor for name, tensor in tensors.items() if name.startswith("network."))
    recorder = InitialWeightRecorder()
    options = {"checkpoint": checkpoint, "trainer_options": {"callbacks": [recorder]}}
    model = CoFormerClassifier(**WRITER["SETTINGS"], **options).fit(data, validation=validation)
    assert torch.isin(stored, torch.cat(recorder.weights)).all()
    assert model.history_.train_loss[: WRITER["EPOCHS_DONE"]] == [loss for loss, _ in state["curves"]]
    assert len(model.history_.train_loss) == WRITER["SETTINGS"]["max_epochs"]
    assert (model.predict(data) == data.y).mean() > 0.9


def test_checkpoint_rejects_other_data(checkpoint):
    model = CoFormerClassifier(**WRITER["SETTINGS"], checkpoint=checkpoint)
    with pytest.raises(InputError, match="other data or settings"):
        model.fit(TRAINING, np.roll(TRAINING.y, 1), validation=DATA[VALIDATION_ROWS])


def test_resumed_fit_can_be_resumed_again(checkpoint, tmp_path):
    other = shutil.copy(checkpoint, tmp_path / "other")
    model = CoFormerClassifier(**WRITER["SETTINGS"], checkpoint=checkpoint)
    with pytest.raises(SimulatedCrash):
        model.set_params(trainer_options={"callbacks": RunAtStep(4, 0, raise_crash)}).fit(DATA)
    uninterrupted = CoFormerClassifier(**WRITER["SETTINGS"], checkpoint=other).fit(DATA)
    assert have_equal_weights(model.set_params(trainer_options=None).fit(DATA), uninterrupted)


def test_forecaster_checkpoint_is_finished_with_the_legacy_network(tmp_path):
    writer = runpy.run_path(str(FIXTURES / "write_forecaster_checkpoint.py"))
    recorder = InitialWeightRecorder()
    checkpoint = shutil.copy(FIXTURES / "unfinished_forecaster_v1.checkpoint", tmp_path)
    data = writer["make_recording"]()
    _, state, tensors = CHECKPOINT_FORMAT.read(checkpoint)
    options = {"checkpoint": checkpoint, "trainer_options": {"callbacks": [recorder]}}
    model = CoFormerForecaster(**writer["SETTINGS"], **options).fit(data)
    stored = flatten_tensors(tensor for name, tensor in tensors.items() if name.startswith("network."))
    assert torch.isin(stored, recorder.weights[0]).all()
    assert model.history_.train_loss[:2] == [loss for loss, _ in state["curves"]]
    assert model.history_.train_loss[3] < model.history_.train_loss[0]
    model.save(tmp_path / "model")
    assert load(tmp_path / "model").forecast(data).equals(model.forecast(data))

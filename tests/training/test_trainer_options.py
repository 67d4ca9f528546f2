"""The trainer options that concern a whole ensemble: `max_time` and loggers."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from fitting import have_equal_weights, make_classifier
from lightning.pytorch import Callback
from lightning.pytorch.loggers import CSVLogger, TensorBoardLogger

from cograph.training import time_limit


class StepClock(Callback):
    """A clock on which each training step takes one second. It records each network's learning rates."""

    def __init__(self, monkeypatch):
        self.seconds = 0
        self.learning_rates = []
        monkeypatch.setattr(time_limit, "time", SimpleNamespace(monotonic=lambda: self.seconds))

    def on_train_start(self, trainer, module):
        self.learning_rates.append([])

    def on_train_batch_start(self, trainer, module, batch, batch_idx):
        self.seconds += 1
        self.learning_rates[-1].append(trainer.optimizers[0].param_groups[0]["lr"])


def make_limited_classifier(clock, seconds, **parameters):
    options = {"max_time": {"seconds": seconds}, "callbacks": clock}
    return make_classifier(trainer_options=options, **parameters)


def test_networks_divide_max_time_and_anneal_within_it(monkeypatch, small):
    clock = StepClock(monkeypatch)
    model = make_limited_classifier(clock, 40, networks=2, max_epochs=1000).fit(small)
    assert [len(rates) for rates in clock.learning_rates] == [18, 18]
    assert all(rates[-1] < 0.1 * max(rates) for rates in clock.learning_rates)
    assert model.recipe_.networks == 2
    assert not model.history_.interrupted
    assert model.model_.task.calibration.loss is not None


def test_networks_that_max_time_leaves_no_time_for_are_omitted(monkeypatch, small):
    clock = StepClock(monkeypatch)
    model = make_limited_classifier(clock, 0.5, networks=3).fit(small)
    assert clock.seconds == 1
    assert model.recipe_.networks == 1
    assert np.isfinite(model.predict_proba(small)).all()


def test_max_time_that_is_not_reached_changes_nothing(monkeypatch, small, small_model):
    assert have_equal_weights(make_limited_classifier(StepClock(monkeypatch), 100).fit(small), small_model)


def test_checkpoint_of_a_fit_that_reached_max_time_resumes(monkeypatch, small, tmp_path):
    clock = StepClock(monkeypatch)
    model = make_limited_classifier(clock, 10, networks=2, max_epochs=4, checkpoint=tmp_path / "checkpoint")
    assert len(model.fit(small).history_.train_loss) < 4
    model.set_params(trainer_options=None).fit(small)
    assert [len(history.train_loss) for history in model.history_.networks] == [4, 4]


def test_csv_logger_has_a_run_for_each_network(small, tmp_path):
    logger = CSVLogger(tmp_path, prefix="fit")
    model = make_classifier(networks=2, trainer_options={"logger": logger}).fit(small)
    for number, history in enumerate(model.history_.networks, 1):
        metrics = pd.read_csv(f"{logger.log_dir}/network_{number}/metrics.csv")
        assert metrics["fit-train_loss"].tolist() == pytest.approx(history.train_loss)


def test_tensorboard_logger_has_a_run_for_each_network(small, tmp_path):
    pytest.importorskip("tensorboardX")
    logger = TensorBoardLogger(tmp_path, name="", version="trial")
    make_classifier(networks=2, max_epochs=1, trainer_options={"logger": [logger]}).fit(small)
    runs = {path.parent.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("events.*")}
    assert runs == {"trial/network_1", "trial/network_2"}

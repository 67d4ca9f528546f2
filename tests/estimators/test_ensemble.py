"""Ensembles, whose members are trained separately, each with its own recipe."""

import signal
from collections import defaultdict

import numpy as np
import pytest
import torch
from fitting import (
    RunAtStep,
    SimulatedCrash,
    have_equal_weights,
    make_classifier,
    make_regressor,
    make_signal_sender,
    raise_crash,
)
from lightning.pytorch import Callback
from lightning.pytorch.callbacks import EarlyStopping

import cograph
from cograph.estimators import PRESETS, CoFormerRegressor
from cograph.tasks import RegressionTask

RECIPE = PRESETS["paper"].replace(one_cycle=True, learning_rate=0.01, dropout=0.0)


class TargetRecorder(Callback):
    """Records the targets of each training batch, by ensemble member."""

    def __init__(self):
        self.batches_by_member = defaultdict(list)

    def on_train_batch_start(self, trainer, module, batch, batch_idx):
        self.batches_by_member[module].append(batch.y)


class StatefulNetwork(torch.nn.Module):
    """A network with running statistics, a data-dependent buffer and hidden weights."""

    def __init__(self):
        super().__init__()
        self.register_buffer("totals", torch.zeros(2))  # of observations and of points
        self.layers = torch.nn.Sequential(
            torch.nn.Linear(1, 4), torch.nn.BatchNorm1d(4), torch.nn.Linear(4, 1)
        )

    def prepare(self, batches):
        for batch in batches:
            self.totals += torch.tensor([len(batch.y), len(batch["point"].x)])

    def get_hidden_weights(self):
        return [self.layers[0].weight]

    def forward(self, batch):
        points = batch["point"]
        return torch.zeros(batch.num_graphs, 1).index_add(0, points.batch, self.layers(points.x))

    def forward_heads(self, batch):
        return self(batch).unsqueeze(0)


def get_epoch_counts(model):
    return [len(history.train_loss) for history in model.history_.networks]


def test_each_member_uses_its_own_batch_size_and_step_count(small):
    recipe = RECIPE.replace(
        max_epochs=None,
        hidden_channels=8,
        heads=1,
        num_layers=1,
        networks=2,
        member_overrides=[
            {"batch_size": 3, "min_steps": 16, "max_data_passes": 0},
            {"batch_size": 20, "min_steps": 1, "max_data_passes": 5, "hidden_channels": 4},
        ],
    )
    recorder = TargetRecorder()
    model = cograph.CoFormerClassifier(
        preset=recipe, verbose=False, trainer_options={"callbacks": [recorder]}
    )
    model.fit(small)
    batch_sizes = [list(map(len, batches)) for batches in recorder.batches_by_member.values()]
    assert batch_sizes == [[3] * 16, [20] * 8]
    assert max(get_epoch_counts(model)) <= 8

    batch = model.to_batch(small)
    member_outputs = torch.stack([member(batch) for member in model.network_.networks])
    ensemble_outputs = model.network_(batch)
    assert not torch.allclose(member_outputs[0], member_outputs[1])
    assert (ensemble_outputs >= member_outputs.amin(0)).all()
    assert (ensemble_outputs <= member_outputs.amax(0)).all()


def test_annealed_fit_keeps_the_last_epoch_even_if_another_scored_better(small):
    y = small.y.astype(float)
    history = make_regressor(preset=RECIPE, max_epochs=6).fit(small, y, validation=(small, 1 - y)).history_
    assert history.best_epoch == 5
    assert np.argmin(history.validation_score) < 5


def test_annealed_fit_without_validation_data_validates_only_the_last_epoch(small):
    history = make_regressor(preset=RECIPE, max_epochs=3).fit(small, small.y.astype(float)).history_
    assert [score is None for score in history.validation_score] == [True, True, False]


def test_with_folds_each_row_is_predicted_by_the_member_that_did_not_train_on_it(small):
    y = np.arange(40.0)  # the target identifies the row
    groups = np.arange(40) // 2
    recorder = TargetRecorder()
    model = make_regressor(
        preset=RECIPE.replace(folds=4), networks=4, max_epochs=1, trainer_options={"callbacks": [recorder]}
    ).fit(small, y, groups)
    assert model.validation_ids_.tolist() == small.ids.tolist()
    assert model.preprocessor_.num_observations == 40

    scaler = model.model_.task.target_scaler
    validation_counts = np.zeros(40)
    for member, batches in zip(model.network_.networks, recorder.batches_by_member.values(), strict=True):
        training_rows = scaler.inverse_standardize(torch.cat(batches).numpy()).round().astype(int).ravel()
        validation_rows = np.setdiff1d(np.arange(40), training_rows)
        assert not set(groups[validation_rows]) & set(groups[training_rows])
        outputs = member(model.to_batch(small[validation_rows])).detach().numpy()
        expected = scaler.inverse_standardize(outputs).ravel()
        np.testing.assert_allclose(model.validation_predictions_[validation_rows], expected, rtol=1e-4)
        validation_counts[validation_rows] += 1
    assert (validation_counts == 1).all()


@pytest.mark.slow
def test_variants_of_a_round_share_a_fold_and_the_better_one_gets_more_weight():
    data = cograph.datasets.simulate(200, num_points=8)
    member_recipe = PRESETS["default"].resolve_task("regressor").resolve_member(0)
    recipe = member_recipe.replace(member_overrides=[{"learning_rate": 1e-9}, {}], folds=4)
    model = CoFormerRegressor(preset=recipe, networks=4, max_epochs=8, verbose=False)
    model.fit(data, data.sizes.astype(float))
    member_weights = model.network_.member_weights
    assert len(model.validation_ids_) == 100
    assert member_weights.sum() == pytest.approx(1)
    assert member_weights[0] == member_weights[2] < 0.2
    assert member_weights[1] == member_weights[3]


def test_label_smoothing_bounds_the_loss_from_below():
    y = np.arange(40) % 2
    data = cograph.Observations.from_dense((y + np.arange(40) / 400).reshape(40, 1, 1), y=y)

    def compute_final_loss(label_smoothing):
        model = make_classifier(preset=RECIPE.replace(label_smoothing=label_smoothing), max_epochs=5)
        with pytest.warns(UserWarning, match="One input alone"):
            return model.fit(data).history_.train_loss[-1]

    assert compute_final_loss(0.0) < 0.3
    assert compute_final_loss(0.4) == pytest.approx(0.5004, abs=0.03)  # the entropy of (0.8, 0.2)


def test_network_is_initialized_once_without_augmentation_and_resumes_with_its_buffers(
    small, monkeypatch, tmp_path
):
    monkeypatch.setattr(RegressionTask, "create_network", lambda *_: StatefulNetwork())
    recipe = RECIPE.replace(drop_points=0.5, muon_learning_rate=0.02, ema_window_fraction=0.5)
    parameters = {"preset": recipe, "max_epochs": 3}
    y = small.y.astype(float)
    uninterrupted = make_regressor(**parameters).fit(small, y)
    training_data = small[~np.isin(small.ids, uninterrupted.validation_ids_)]
    assert uninterrupted.network_.totals.tolist() == [len(training_data), training_data.sizes.sum()]
    assert uninterrupted.network_.layers[1].num_batches_tracked == 3 * 2

    parameters["checkpoint"] = tmp_path / "checkpoint"
    with pytest.raises(SimulatedCrash):
        make_regressor(**parameters, trainer_options={"callbacks": RunAtStep(1, 1, raise_crash)}).fit(
            small, y
        )
    assert have_equal_weights(make_regressor(**parameters).fit(small, y), uninterrupted)


def test_interrupt_omits_the_members_that_had_not_begun_and_the_fit_can_resume(small, ctrl_c, tmp_path):
    member_actions = iter([lambda module: None, make_signal_sender(signal.SIGINT)])
    parameters = {"networks": 3, "checkpoint": tmp_path / "checkpoint"}
    model = make_classifier(RunAtStep(0, 0, lambda module: next(member_actions)(module)), **parameters)
    with pytest.raises(KeyboardInterrupt):
        model.fit(small)
    assert get_epoch_counts(model) == [2, 1]

    model.save(tmp_path / "model")
    loaded = cograph.load(tmp_path / "model")
    assert loaded.history_ == model.history_
    assert have_equal_weights(loaded, model)
    assert have_equal_weights(
        make_classifier(**parameters).fit(small), make_classifier(networks=3).fit(small)
    )


def test_early_stopping_callback_is_reset_for_each_member(small):
    early_stopping = EarlyStopping("train_loss", min_delta=100, patience=1)
    model = make_classifier(early_stopping, networks=2, max_epochs=4).fit(small)
    assert get_epoch_counts(model) == [2, 2]

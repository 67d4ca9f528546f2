"""The parameters and arguments of `fit`."""

import copy

import numpy as np
import pytest
import torch
from fitting import EARLY_STOPPING_PRESET, RunAtStep, have_equal_weights, make_classifier, make_regressor
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger

import cograph
from cograph import InputError
from cograph.preprocessing import Preprocessor
from cograph.transforms import TimeGraph

INVALID_PARAMETERS = [
    ("preset", "huge", "no preset 'huge'"),
    ("preset", {}, "^preset must be a name or a Recipe"),
    ("max_epochs", 0, "^max_epochs must .*; got 0"),
    ("random_state", -1, "^random_state .*; got -1"),
    ("random_state", "seven", "^random_state .*; got 'seven'"),
    ("heads", 3, r"multiple of heads \(3\)"),
    ("k", 0, "^k must .*; got 0"),
    ("radius", "1h", "^radius must .*; got '1h'"),
    ("causal", "no", "^causal must be True or False"),
    ("search", "tree", "^search must .*'tree'"),
    ("batch_size", 1.5, r"^batch_size must .*; got 1\.5"),
    ("learning_rate", 0, "^learning_rate must .*; got 0"),
    ("device", "tpu", "^device must .*; got 'tpu'"),
    ("device", "cuda:99", "no device 'cuda:99'"),
    ("precision", "16", "^precision must .*; got '16'"),
    ("devices", 0, "^devices must .*; got 0"),
    ("num_nodes", 2, "num_nodes=2"),
    ("empty", "skip", "^empty must .*; got 'skip'"),
    ("checkpoint", True, "^checkpoint must be the path of a file"),
    ("checkpoint", "no/such/directory/file", "^checkpoint must .*no/such/directory"),
    ("checkpoint", ".", "^checkpoint must .*is a directory"),
    ("trainer_options", {"max_time": 60}, "^max_time .*; got 60"),
    ("trainer_options", {"max_time": "1h"}, "^max_time .*; got '1h'"),
    ("trainer_options", {"max_time": {"seconds": 0}}, "^max_time .* positive"),
    ("trainer_options", {"loger": False}, "^trainer_options has 'loger'"),
    ("trainer_options", {"max_epochs": 9}, "sets 'max_epochs' itself.*trainer_options"),
]


def test_paper_preset_trains_and_saves(small, tmp_path):
    model = make_classifier(preset="paper").fit(small)
    model.save(tmp_path / "model")
    loaded = cograph.load(tmp_path / "model")
    assert loaded.recipe_ == model.recipe_
    assert loaded.history_ == model.history_
    np.testing.assert_array_equal(loaded.predict_proba(small), model.predict_proba(small))


def test_early_stopping_scores_the_validation_data_and_keeps_the_best_epoch(small):
    y = small.y.astype(float)
    validation_y = 1 - y  # so that training makes the validation score worse
    model = make_regressor(preset=EARLY_STOPPING_PRESET, max_epochs=20, learning_rate=0.02)
    model.fit(small, y, validation=(small, validation_y))
    scores = model.history_.validation_score
    best_epoch = model.history_.best_epoch
    assert best_epoch == np.argmin(scores)
    assert scores[best_epoch] < 0.9 * scores[-1]
    normalized_error = np.mean((model.predict(small) - validation_y) ** 2) / y.var()
    assert normalized_error == pytest.approx(scores[best_epoch], rel=1e-4)
    assert 10 <= len(scores) < 20  # it stopped early, but not in the first half


def test_validation_labels_must_be_training_classes(small):
    with pytest.raises(InputError, match="lack: '2'"):
        make_classifier().fit(small, validation=(small[:2], [1, 2]))


def test_random_state_none_draws_a_seed_that_reproduces_the_model(small):
    first = make_classifier(random_state=None, max_epochs=1).fit(small)
    second = make_classifier(random_state=None, max_epochs=1).fit(small)
    assert first.seed_ != second.seed_
    assert have_equal_weights(make_classifier(random_state=first.seed_, max_epochs=1).fit(small), first)


@pytest.mark.parametrize(
    "mode",
    [torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")],
    ids=["no_grad", "inference_mode", "autocast"],
)
def test_torch_mode_of_the_caller_changes_neither_fit_nor_prediction(small, small_model, mode):
    with mode():
        actual = make_classifier().fit(small).predict_proba(small)
    np.testing.assert_array_equal(actual, small_model.predict_proba(small))


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_bfloat16_training_loss_is_close_to_float32(small, preset):
    mixed = make_classifier(preset=preset, precision="bf16-mixed").fit(small)
    full = make_classifier(preset=preset, precision="32-true").fit(small)
    assert not have_equal_weights(mixed, full)
    assert {weight.dtype for weight in mixed.network_.parameters()} == {torch.float32}
    np.testing.assert_allclose(mixed.history_.train_loss, full.history_.train_loss, atol=0.05)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    INVALID_PARAMETERS,
    ids=[f"{name}={value}" for name, value, _ in INVALID_PARAMETERS],
)
def test_invalid_parameter_is_named_before_preprocessing(small, monkeypatch, name, value, message):
    monkeypatch.setattr(Preprocessor, "fit", lambda *_: pytest.fail("Preprocessing began."))
    model = make_classifier(**{name: value})
    with pytest.raises(InputError, match=message):
        model.fit(small)
    with pytest.raises(InputError, match=message):
        model.check_settings()


def test_invalid_data_raises_an_error_in_fit_and_predict(small, small_model):
    transformed = copy.copy(small)
    transformed.transform = TimeGraph(k=3)
    for data, message in [(np.zeros((4, 2)), "Expected Observations"), (transformed, "transform = None")]:
        for method in (make_classifier().fit, small_model.predict):
            with pytest.raises(InputError, match=message):
                method(data)
    with pytest.raises(InputError, match="no observations"):
        make_classifier().fit(small[:0])


def test_invalid_labels_leave_a_fitted_model_unchanged(small, small_model):
    model = copy.deepcopy(small_model)
    with pytest.raises(InputError, match="only one class"):
        model.fit(small, np.zeros(len(small)))
    np.testing.assert_array_equal(model.predict_proba(small), small_model.predict_proba(small))


def test_lightning_loggers_and_callbacks_are_used(small, tmp_path):
    calls = []
    checkpoint_callback = ModelCheckpoint(tmp_path / "checkpoints", monitor="validation_score")
    options = {
        "logger": CSVLogger(tmp_path),
        "callbacks": [checkpoint_callback, RunAtStep(1, None, calls.append)],
    }
    model = make_classifier(trainer_options=options).fit(small)
    assert len(calls) == 1
    assert float(checkpoint_callback.best_model_score) == pytest.approx(min(model.history_.validation_score))
    assert "validation_score" in next(tmp_path.rglob("metrics.csv")).read_text()


def test_progress_is_written_to_stderr_only_if_verbose(small, capfd):
    make_classifier().fit(small)
    assert capfd.readouterr() == ("", "")
    make_classifier(verbose=True).fit(small)
    captured = capfd.readouterr()
    assert captured.out == ""
    assert [line.split()[1] for line in captured.err.splitlines()] == ["1/2", "2/2"]


@pytest.mark.parametrize(
    ("estimator_class", "name"),
    [
        (cograph.CoFormerForecaster, "horizon"),
        (cograph.CoFormerImputer, "lookback"),
        (cograph.CoFormerRegressor, "window"),
    ],
)
def test_check_settings_validates_durations(estimator_class, name):
    for duration in (3, "3", "24h", np.timedelta64(1, "D")):
        estimator_class(**{name: duration}).check_settings()
    for duration in (-1, 0, "-2h", "soon"):
        with pytest.raises(InputError, match=f"The {name} .*got {duration!r}"):
            estimator_class(**{name: duration}).check_settings()

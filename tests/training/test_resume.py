"""Resuming a fit from its checkpoint."""

import signal

import numpy as np
import pytest
from fitting import (
    EARLY_STOPPING_PRESET,
    RunAtStep,
    SimulatedCrash,
    have_equal_weights,
    make_classifier,
    make_regressor,
    make_signal_sender,
    raise_crash,
    run_in_fork,
)
from lightning.pytorch import Callback
from sklearn.model_selection import cross_val_score

import cograph
from cograph import InputError
from cograph.datasets import simulate

DATA = simulate(40, num_points=16)


@pytest.fixture
def checkpoint(tmp_path):
    """The checkpoint of a fit that crashed in its second epoch."""
    with pytest.raises(SimulatedCrash):
        make_classifier(RunAtStep(1, 0, raise_crash), checkpoint=tmp_path / "checkpoint").fit(DATA)
    return tmp_path / "checkpoint"


@pytest.mark.parametrize("preset", ["default", pytest.param("paper", marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("epoch", "step"),
    [
        pytest.param(0, 1, marks=pytest.mark.slow),
        pytest.param(1, None, marks=pytest.mark.slow),
        (2, 0),
        pytest.param(3, None, marks=pytest.mark.slow),
    ],
)
def test_killed_fit_resumes_to_an_identical_model_file(tmp_path, preset, epoch, step):
    params = {"preset": preset, "max_epochs": 4, "batch_size": None}
    resumable_params = params | {"checkpoint": tmp_path / "checkpoint"}
    kill_callback = RunAtStep(epoch, step, make_signal_sender(signal.SIGKILL))
    last_saved_epoch = epoch if step is None else epoch - 1
    crash_on_repeat = RunAtStep(last_saved_epoch, 0, raise_crash)
    actual_path = tmp_path / "resumed"
    expected_path = tmp_path / "uninterrupted"
    assert (
        run_in_fork(lambda: make_classifier(kill_callback, **resumable_params).fit(DATA)) == -signal.SIGKILL
    )
    assert (
        run_in_fork(lambda: make_classifier(crash_on_repeat, **resumable_params).fit(DATA).save(actual_path))
        == 0
    )
    assert run_in_fork(lambda: make_classifier(Callback(), **params).fit(DATA).save(expected_path)) == 0
    assert actual_path.read_bytes() == expected_path.read_bytes()


def test_resuming_after_early_stopping_trains_no_further(tmp_path):
    def fit_regressor(**params):
        model = make_regressor(preset=EARLY_STOPPING_PRESET, max_epochs=14, learning_rate=0.02, **params)
        return model.fit(DATA, 1.0 * DATA.y, validation=(DATA, 1.0 - DATA.y))

    expected = fit_regressor()
    last_epoch = len(expected.history_.train_loss) - 1
    assert last_epoch < 13
    with pytest.raises(SimulatedCrash):
        fit_regressor(
            checkpoint=tmp_path / "checkpoint",
            trainer_options={"callbacks": RunAtStep(last_epoch, None, raise_crash)},
        )
    actual = fit_regressor(checkpoint=tmp_path / "checkpoint")
    assert have_equal_weights(actual, expected)
    assert actual.history_ == expected.history_


def test_fit_with_an_empty_validation_set_resumes(tmp_path):
    with pytest.raises(SimulatedCrash):
        make_classifier(RunAtStep(1, 0, raise_crash), checkpoint=tmp_path / "checkpoint").fit(
            DATA, validation=DATA[:0]
        )
    actual = make_classifier(checkpoint=tmp_path / "checkpoint").fit(DATA, validation=DATA[:0])
    assert have_equal_weights(actual, make_classifier().fit(DATA, validation=DATA[:0]))


def test_unseeded_fit_resumes_with_its_original_seed(tmp_path):
    params = {"random_state": None, "checkpoint": tmp_path / "checkpoint"}
    with pytest.raises(SimulatedCrash):
        make_classifier(RunAtStep(1, 0, raise_crash), **params).fit(DATA)
    resumed = make_classifier(RunAtStep(0, 0, raise_crash), **params).fit(DATA)
    assert have_equal_weights(resumed, make_classifier(random_state=resumed.seed_).fit(DATA))
    assert make_classifier(**params).fit(DATA).seed_ != resumed.seed_


def test_resuming_with_other_data_or_parameters_raises(checkpoint):
    original_bytes = checkpoint.read_bytes()
    points = DATA.get_points()
    points.value[5] += 1e-3
    modified_data = cograph.Observations(points, DATA.ids, DATA.variates)
    for params, data, y in [
        ({"k": 5}, DATA, DATA.y),
        ({"max_epochs": 3}, DATA, DATA.y),
        ({"random_state": 1}, DATA, DATA.y),
        ({"precision": "bf16-mixed"}, DATA, DATA.y),
        ({}, DATA, 1 - DATA.y),
        ({}, modified_data, DATA.y),
    ]:
        with pytest.raises(InputError, match="other data or settings"):
            make_classifier(checkpoint=checkpoint, **params).fit(data, y)
    assert checkpoint.read_bytes() == original_bytes


def test_finished_checkpoint_is_reused_by_the_same_fit_and_overwritten_by_others(checkpoint):
    finished_model = make_classifier(checkpoint=checkpoint).fit(DATA)
    assert have_equal_weights(
        make_classifier(RunAtStep(1, 0, raise_crash), checkpoint=checkpoint).fit(DATA), finished_model
    )

    def cross_validate(model):
        return cross_val_score(model, DATA, DATA.y, cv=2, scoring="neg_log_loss", error_score="raise")

    np.testing.assert_array_equal(cross_validate(finished_model), cross_validate(make_classifier()))


def test_truncated_checkpoint_or_model_file_raises_and_is_not_overwritten(checkpoint):
    checkpoint.write_bytes(checkpoint.read_bytes()[:-9])
    with pytest.raises(InputError, match=r"truncated.*Remove it"):
        make_classifier(checkpoint=checkpoint).fit(DATA)
    make_classifier().fit(DATA).save(checkpoint)
    with pytest.raises(InputError, match="not a cograph checkpoint"):
        make_classifier(checkpoint=checkpoint).fit(DATA)
    assert cograph.load(checkpoint).kind == "classifier"

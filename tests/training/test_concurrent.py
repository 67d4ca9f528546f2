"""The training loop of a GPU, run on the CPU with a function call in place of each CUDA graph."""

import runpy
import shutil
import signal
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from fitting import SimulatedCrash, have_equal_weights, make_classifier

from cograph import CoFormerClassifier, CoFormerForecaster
from cograph.estimators import PRESETS
from cograph.serialization.checkpoint import CHECKPOINT_FORMAT
from cograph.training import concurrent, planning
from cograph.training.capture import DeviceStream
from cograph.training.monitor import ProgressMonitor
from cograph.training.step import TrainingStep

FIXTURES = Path(__file__).parents[1] / "fixtures"
NO_NOISE_PRESET = PRESETS["default"].replace(
    task_overrides={},
    member_overrides=[],
    drop_points=0.0,
    drop_variates=0.0,
    variate_offset_std=0.0,
    readout_dropout=0.0,
    ema_window_fraction=0.3,
)


@pytest.fixture
def use_streams(monkeypatch):
    """Return a function that selects the loop for later fits, and returns the list of replayed functions."""
    replays = []

    def capture_graph(stream, function):
        return lambda: replays.append(function) or function()

    def select_loop(stream_count=8, worker_count=0):
        def plan_processes(jobs, plans, runtime):
            return replace(runtime, num_streams=stream_count, num_loader_workers=worker_count)

        monkeypatch.setattr("cograph.training.fit.plan_processes", plan_processes)
        return replays

    monkeypatch.setattr(DeviceStream, "capture_graph", capture_graph)
    return select_loop


def run_after_step(monkeypatch, step_count, action):
    """Call `action` when a network has taken `step_count` steps."""
    advance_schedules = TrainingStep.advance_schedules

    def advance_and_act(step):
        advance_schedules(step)
        if step.completed_steps == step_count:
            action()

    monkeypatch.setattr(TrainingStep, "advance_schedules", advance_and_act)


def crash_after_epoch(monkeypatch, epoch_count):
    """Fail the fit once the checkpoint of a network has `epoch_count` epochs."""
    record_progress = ProgressMonitor.record_progress

    def record_and_crash(monitor, job_index, update):
        record_progress(monitor, job_index, update)
        if update.snapshot and update.completed_epochs == epoch_count:
            raise SimulatedCrash

    monkeypatch.setattr(ProgressMonitor, "record_progress", record_and_crash)


def assert_close_models(actual, expected, data):
    np.testing.assert_allclose(actual.history_.train_loss, expected.history_.train_loss, rtol=1e-4)
    np.testing.assert_allclose(actual.predict_proba(data), expected.predict_proba(data), atol=2e-3)


def test_loop_trains_the_same_model_as_lightning(use_streams, small):
    expected = make_classifier(preset=NO_NOISE_PRESET, max_epochs=3).fit(small)
    replays = use_streams()
    actual = make_classifier(preset=NO_NOISE_PRESET, max_epochs=3).fit(small)
    assert len(replays) >= 6
    assert_close_models(actual, expected, small)


@pytest.mark.slow
def test_result_depends_on_neither_streams_nor_workers(use_streams, small):
    use_streams(stream_count=1)
    expected = make_classifier(networks=3).fit(small)
    use_streams(stream_count=2, worker_count=2)
    generator_state = torch.get_rng_state()
    assert have_equal_weights(make_classifier(networks=3).fit(small), expected)
    assert torch.equal(torch.get_rng_state(), generator_state)


@pytest.mark.slow
def test_resumed_fit_equals_an_uninterrupted_one(use_streams, small, tmp_path, monkeypatch):
    use_streams()
    expected = make_classifier(networks=2, max_epochs=3).fit(small)
    model = make_classifier(networks=2, max_epochs=3, checkpoint=tmp_path / "checkpoint")
    with monkeypatch.context() as patch, pytest.raises(SimulatedCrash):
        crash_after_epoch(patch, 2)
        model.fit(small)
    run_after_step(monkeypatch, 1, lambda: pytest.fail("The fit started again."))
    assert have_equal_weights(model.fit(small), expected)
    assert have_equal_weights(model.fit(small), expected)  # from the finished checkpoint


@pytest.mark.slow
@pytest.mark.parametrize("stream_counts", [(0, 1), (1, 0)])
def test_each_loop_resumes_the_checkpoint_of_the_other(
    use_streams, small, tmp_path, monkeypatch, stream_counts
):
    expected = make_classifier(preset=NO_NOISE_PRESET, max_epochs=4).fit(small)
    model = make_classifier(preset=NO_NOISE_PRESET, max_epochs=4, checkpoint=tmp_path / "checkpoint")
    use_streams(stream_counts[0])
    with monkeypatch.context() as patch, pytest.raises(SimulatedCrash):
        crash_after_epoch(patch, 2)
        model.fit(small)
    use_streams(stream_counts[1])
    crash_after_epoch(monkeypatch, 1)  # only a fit that starts again reaches it
    assert_close_models(model.fit(small), expected, small)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:One input alone")
def test_checkpoint_of_format_1_resumes_without_an_optimizer_state(use_streams, tmp_path):
    writer = runpy.run_path(str(FIXTURES / "write_checkpoint.py"))
    checkpoint = shutil.copy(FIXTURES / "unfinished_v1.checkpoint", tmp_path)
    _, state, _ = CHECKPOINT_FORMAT.read(checkpoint)
    use_streams()
    model = CoFormerClassifier(**writer["SETTINGS"], checkpoint=checkpoint).fit(writer["make_data"]())
    stored_losses = [loss for loss, _ in state["curves"]]
    assert model.history_.train_loss[: len(stored_losses)] == pytest.approx(stored_losses)
    assert model.history_.train_loss[-1] < stored_losses[0]
    assert len(model.history_.train_loss) > len(stored_losses)


@pytest.mark.slow
def test_interrupt_keeps_every_started_network(use_streams, small, monkeypatch, ctrl_c):
    use_streams(stream_count=2)
    run_after_step(monkeypatch, 2, lambda: signal.raise_signal(signal.SIGINT))
    model = make_classifier(networks=3, max_epochs=5)
    with pytest.raises(KeyboardInterrupt, match="keeps the best weights"):
        model.fit(small)
    assert [len(history.train_loss) for history in model.history_.networks] == [1, 1]
    assert np.isfinite(model.predict_proba(small)).all()


@pytest.mark.slow
def test_max_time_stops_all_networks(use_streams, small):
    use_streams()
    model = make_classifier(networks=2, max_epochs=10**5, trainer_options={"max_time": {"seconds": 2}})
    histories = model.fit(small).history_.networks
    assert len(histories) == 2
    assert all(0 < len(history.train_loss) < 1000 for history in histories)


@pytest.mark.slow
@pytest.mark.parametrize("max_cached_batches", [0, 100])
def test_each_epoch_validates_on_the_same_queries(use_streams, small, monkeypatch, max_cached_batches):
    use_streams()
    monkeypatch.setattr(concurrent, "MAX_CACHED_VALIDATION_BATCHES", max_cached_batches)
    scored_targets = []
    compute_score = concurrent.TrainingState.compute_score

    def record_targets(state, outputs):
        scored_targets.append(torch.cat([output.y for output in outputs]))
        return compute_score(state, outputs)

    monkeypatch.setattr(concurrent.TrainingState, "compute_score", record_targets)
    model = CoFormerForecaster(horizon=3.0, networks=1, max_epochs=2, device="cpu", verbose=False).fit(small)
    assert torch.equal(*scored_targets)
    assert np.isfinite(model.history_.validation_score).all()


@pytest.mark.parametrize(
    ("parameters", "available_bytes", "has_triton", "expected_streams"),
    [
        ({}, 1e12, True, 3),
        ({"trainer_options": {"max_time": {"hours": 1}}}, 1e12, True, 3),
        ({"trainer_options": {"max_steps": 5}}, 1e12, True, 0),
        ({"edges": True}, 1e12, True, 0),
        ({}, 1e3, True, 0),
        ({}, 1e12, False, 0),
    ],
)
def test_lightning_trains_what_the_loop_cannot(
    small, monkeypatch, parameters, available_bytes, has_triton, expected_streams
):
    def check_plan(jobs, plans, runtime):
        runtime = planning.plan_processes(jobs, plans, replace(runtime, device=torch.device("cuda")))
        assert runtime.num_streams == expected_streams
        raise SimulatedCrash

    monkeypatch.setattr(planning.triton, "is_available", lambda device: has_triton)
    monkeypatch.setattr(planning, "get_available_bytes", lambda device: available_bytes)
    monkeypatch.setattr("cograph.training.fit.plan_processes", check_plan)
    with pytest.raises(SimulatedCrash):
        make_classifier(networks=3, **parameters).fit(small)

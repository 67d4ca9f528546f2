"""Signals, full disks, divergence, extreme inputs, threads and workers, and the side effects of a fit."""

import errno
import multiprocessing
import os
import resource
import signal
import subprocess
import sys
import tracemalloc
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from fitting import (
    EARLY_STOPPING_PRESET,
    RunAtStep,
    have_equal_weights,
    make_classifier,
    make_signal_sender,
    run_in_fork,
)

import cograph
from cograph import InputError, Observations
from cograph.data import Points
from cograph.data.limits import MAX_STATIC_FEATURES, MAX_VARIATES
from cograph.datasets import simulate, simulate_icu
from cograph.training import DivergedError
from cograph.utils.files import atomic_path

DATA = simulate(40, num_points=16)


@pytest.fixture(scope="module")
def model():
    return make_classifier().fit(DATA)


@pytest.mark.parametrize(("signal_count", "step", "epochs"), [(1, 0, 3), (1, None, 3), (2, 0, 2)])
def test_ctrl_c_keeps_the_best_weights_and_the_fit_resumes(ctrl_c, tmp_path, signal_count, step, epochs):
    settings = {"preset": EARLY_STOPPING_PRESET, "max_epochs": 5, "checkpoint": tmp_path / "checkpoint"}
    model = make_classifier(
        RunAtStep(2, step, make_signal_sender(*[signal.SIGINT] * signal_count)), **settings
    )
    with pytest.raises(KeyboardInterrupt):
        model.fit(DATA)
    history = model.history_
    assert history.interrupted and epochs <= len(history.train_loss) <= epochs + (step is None)
    assert model.model_.task.calibration.loss == pytest.approx(min(history.validation_score), rel=1e-4)
    assert np.isfinite(model.predict_proba(DATA)).all()
    assert have_equal_weights(
        make_classifier(**settings).fit(DATA),
        make_classifier(preset=EARLY_STOPPING_PRESET, max_epochs=5).fit(DATA),
    )


def test_second_ctrl_c_in_the_first_epoch_leaves_the_estimator_unfitted(ctrl_c):
    model = make_classifier(RunAtStep(0, 0, make_signal_sender(signal.SIGINT, signal.SIGINT)))
    with pytest.raises(KeyboardInterrupt):
        model.fit(DATA)
    assert not hasattr(model, "history_")


def test_sigterm_terminates_the_process():
    assert (
        run_in_fork(lambda: make_classifier(RunAtStep(0, 0, make_signal_sender(signal.SIGTERM))).fit(DATA))
        == -signal.SIGTERM
    )


def test_failed_write_names_the_file_and_keeps_the_old_one(model, tmp_path):
    path = tmp_path / "model"
    checkpoint = tmp_path / "checkpoint"
    path.write_text("old")

    def write_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
        for failing_path, action in [
            (path, model.save),
            (checkpoint, lambda target: make_classifier(checkpoint=target).fit(DATA)),
        ]:
            with pytest.raises(OSError) as error:
                action(failing_path)
            assert (error.value.errno, error.value.filename) == (errno.EFBIG, str(failing_path))

    assert run_in_fork(write_files) == 0
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "old"


def test_sigkill_during_save_keeps_the_old_file(model, tmp_path):
    (tmp_path / "model").write_text("old")

    def save_model():
        os.fsync = make_signal_sender(signal.SIGKILL)
        model.save(tmp_path / "model")

    assert run_in_fork(save_model) == -signal.SIGKILL
    assert (tmp_path / "model").read_text() == "old"


def test_atomic_write_preserves_links_permissions_and_pipes(tmp_path):
    real = tmp_path / "real"
    link = tmp_path / "link"
    pipe = tmp_path / "pipe"
    real.touch(0o600)
    link.symlink_to(real)
    with atomic_path(link) as temporary_path:
        temporary_path.write_text("new")
    assert link.is_symlink() and real.read_text() == "new" and real.stat().st_mode & 0o777 == 0o600
    os.mkfifo(pipe)
    with atomic_path(pipe) as temporary_path:
        assert temporary_path == pipe
    assert pipe.is_fifo()


def test_non_finite_loss_raises_and_leaves_no_model():
    model = make_classifier(learning_rate=1e30)
    with pytest.raises(DivergedError, match="Lower learning_rate"):
        model.fit(DATA)
    assert not hasattr(model, "network_")


def test_too_many_variates_or_static_features_are_rejected():
    with pytest.raises(InputError, match="variates, and the limit"):
        Observations.from_dense(np.ones((2, 1, MAX_VARIATES + 1)))
    categories = np.arange(200)[:, None].repeat(MAX_STATIC_FEATURES // 100 + 1, axis=1) // 2
    data = Observations.from_dense(np.ones((200, 1, 1)), static=categories.astype(str))
    with pytest.raises(InputError, match="static features, and the limit"):
        make_classifier().fit(data, np.arange(200) % 2, validation=(data[:0], []))


def make_data_with_point(column, value):
    points = DATA.get_points()
    getattr(points, column)[points.ptr[8] - 1] = value  # the last point of observation 7
    return Observations(points, DATA.ids, DATA.variates, y=DATA.y)


@pytest.mark.parametrize(("column", "value"), [("value", np.nan), ("value", -np.inf), ("time", np.inf)])
def test_manually_packed_points_must_be_finite(model, column, value):
    data = make_data_with_point(column, value)
    for call in (
        model.predict,
        make_classifier().fit,
        lambda validation: make_classifier().fit(DATA, validation=validation),
    ):
        with pytest.raises(InputError, match=r"'7'.*not finite"):
            call(data)


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_extreme_values_give_finite_predictions(preset):
    for data in (make_data_with_point("value", 1e300), make_data_with_point("time", 1e12)):
        assert np.isfinite(make_classifier(preset=preset, max_epochs=1).fit(data).predict_proba(data)).all()


def test_concurrent_threads_predict_the_same(model, two_threads):
    parts = [DATA[start : start + 9] for start in range(32)]
    with ThreadPoolExecutor(4) as pool:
        for actual, part in zip(pool.map(model.predict_proba, parts), parts, strict=True):
            np.testing.assert_allclose(actual, model.predict_proba(part), atol=1e-6)


def test_forked_worker_predicts_after_its_parent_used_several_threads(two_threads, tmp_path):
    data = simulate_icu(60)  # large enough for torch to use its threads
    model = make_classifier(max_epochs=1).fit(data, np.arange(60) % 2)
    model.save(tmp_path / "model")
    expected = model.predict_proba(data)

    def check_predictions():
        for estimator in (model, cograph.load(tmp_path / "model")):
            np.testing.assert_allclose(estimator.predict_proba(data), expected, atol=1e-6)
        assert torch.get_num_threads() == 2

    assert run_in_fork(check_predictions) == 0


@pytest.mark.slow
def test_spawned_worker_predicts_the_same(model):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        actual = pool.submit(model.predict_proba, DATA).result(120)
    np.testing.assert_allclose(actual, model.predict_proba(DATA), atol=1e-6)


SIDE_EFFECT_SCRIPT = """
import logging, os, pickle, random, signal, sys, warnings
import cograph, numpy as np, torch, torch_geometric, sklearn.base

def get_state():
    return {
        "environment": dict(os.environ),
        "signals": [signal.getsignal(number) for number in signal.valid_signals()],
        "logging": (logging.root.level, list(logging.root.handlers), logging.root.manager.disable),
        "random": pickle.dumps((random.getstate(), np.random.get_state(), torch.get_rng_state().tolist())),
        "torch": (torch.get_num_threads(), torch.is_grad_enabled(), torch.get_default_dtype(),
                  torch.get_float32_matmul_precision(), torch.are_deterministic_algorithms_enabled(),
                  torch.backends.cudnn.benchmark, torch.distributed.is_initialized()),
        "numpy": np.geterr(),
        "streams": (sys.stdout, sys.stderr, sys.excepthook, warnings.showwarning),
        "files": [sorted(os.listdir(directory)) for directory in (".", os.environ["TMPDIR"])],
    }

before = get_state()
data = cograph.Observations.from_dense(np.random.default_rng(0).normal(size=(40, 5, 2)), y=[0, 1] * 20)
for devices in (1, 2):
    model = cograph.CoFormerClassifier(max_epochs=1, random_state=None, device="cpu", devices=devices)
    model.set_params(networks=2)
    model.fit(data).save("model")
    cograph.load("model").predict(data)
    os.remove("model")
after = get_state()
for name in before:
    assert before[name] == after[name], name
"""


@pytest.mark.slow
def test_first_fit_changes_no_global_state_and_leaves_no_file(tmp_path):
    for name in ("work", "temporary"):
        (tmp_path / name).mkdir()
    # What this process has imported must not reach the fresh one through the environment.
    inherited = {name: os.environ[name] for name in ("PATH", "HOME", "OMP_NUM_THREADS") if name in os.environ}
    environment = inherited | {"TMPDIR": str(tmp_path / "temporary"), "WORLD_SIZE": "1"}
    environment["PYTHONPATH"] = str(Path(cograph.__file__).parents[1])
    command = [sys.executable, "-c", SIDE_EFFECT_SCRIPT]
    process = subprocess.run(command, cwd=tmp_path / "work", env=environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert [line.split()[0] for line in process.stderr.splitlines()] == ["epoch"] * 4


@pytest.mark.slow
def test_memory_of_a_fit_on_mapped_data_does_not_grow_with_its_points(tmp_path):
    count = 80_000
    size = 200
    step = np.tile(np.arange(size, dtype=np.int32), count)
    points = Points(size * np.arange(count + 1), step * 1.0, step % 4, np.sqrt(step))
    Observations(points, np.arange(count), list("abcd"), y=np.arange(count) % 2).save(tmp_path / "data")
    data = Observations.open(tmp_path / "data")
    peaks = []
    for part in (data[: count // 2 + 5_000], data):
        options = {"limit_train_batches": 1, "limit_val_batches": 1}
        model = make_classifier(max_epochs=1, checkpoint=tmp_path / "checkpoint", trainer_options=options)
        tracemalloc.start()
        model.fit(part, validation=part[:500])
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert (peaks[1] - peaks[0]) / (
        size * (count // 2 - 5_000)
    ) < 2  # bytes for estimator added point, which has 20 on disk

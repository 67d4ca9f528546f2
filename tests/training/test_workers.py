"""Worker processes, and parallel training of an ensemble's networks in them."""

import os
import signal
import time
import weakref
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from itertools import islice

import joblib
import numpy as np
import psutil
import pytest
import torch
from fitting import TINY_PARAMETERS, have_equal_weights, make_classifier

from cograph import CoFormerForecaster, CoFormerImputer, InputError
from cograph.datasets import simulate
from cograph.estimators import PRESETS
from cograph.nn import CoFormerPredictor
from cograph.training import fit, planning, run, trainer
from cograph.utils.processes import InterruptFlag, run_workers, workers

DATA = simulate(40, num_points=16)
ENSEMBLE_PARAMS = {"preset": PRESETS["default"].replace(folds=3), "networks": 3, "max_epochs": 3}
LIGHTWEIGHT_MODULE = "cograph.errors"
TIMEOUT_SECONDS = 120


@pytest.fixture
def two_cores(monkeypatch, two_threads):
    monkeypatch.setattr(joblib, "cpu_count", lambda: 2)


class FitAbortedError(Exception):
    pass


def get_planned_workers_and_threads(monkeypatch, **params):
    def abort_fit(jobs, runtime):
        raise FitAbortedError(runtime.num_workers, runtime.num_threads)

    monkeypatch.setattr(fit, "train_networks", abort_fit)
    with pytest.raises(FitAbortedError) as error:
        make_classifier(**{"networks": 4, "max_epochs": 500} | params).fit(DATA)
    return error.value.args


def test_worker_count_depends_on_cores_memory_and_fit_duration(monkeypatch, two_cores):
    assert get_planned_workers_and_threads(monkeypatch) == (1, 1)
    assert get_planned_workers_and_threads(monkeypatch, networks=1) == (0, None)
    assert get_planned_workers_and_threads(monkeypatch, max_epochs=2) == (0, 1)
    assert get_planned_workers_and_threads(monkeypatch, trainer_options={"logger": False}) == (0, 1)
    for module, function_name, value in [
        (planning, "get_available_bytes", 10**8),
        (joblib, "cpu_count", 1),
        (torch, "get_num_threads", 1),
    ]:
        with monkeypatch.context() as patch:
            patch.setattr(module, function_name, lambda *_, value=value: value)
            assert get_planned_workers_and_threads(patch) == (0, 1)


def call_in_worker(*functions, interrupt=None, report_progress=None):
    """Call the functions in turn in one new worker, and return their results."""

    def call_functions(_, worker):
        flag = interrupt or InterruptFlag()
        return [worker.call_function(function, flag, report_progress) for function in functions]

    with run_workers(1, call_functions, LIGHTWEIGHT_MODULE, {}, reuse=False) as (future,):
        return future.result()


def test_worker_reports_progress_stops_on_request_and_exits_with_the_block():
    def wait_for_interrupt(worker_interrupt, report_progress):
        os.kill(os.getpid(), signal.SIGINT)  # a terminal sends it to the whole process group
        report_progress("started")
        while not worker_interrupt.is_set:
            time.sleep(0.01)
        return os.getpid()

    interrupt = InterruptFlag()

    def request_stop(progress):
        interrupt.is_set = True

    (pid,) = call_in_worker(wait_for_interrupt, interrupt=interrupt, report_progress=request_stop)
    assert not psutil.pid_exists(pid)


def test_worker_receives_large_arrays_out_of_band_and_frees_them():
    contiguous = np.arange(2**18, dtype=np.float64)
    strided = contiguous[::2]
    arrays = [contiguous, strided, np.asfortranarray(contiguous.reshape(512, -1)), contiguous[:3]]

    def create_reference_cycle(*_):
        first_array = arrays[0]
        first_array[0] += 1  # it must be writable
        copies = [array.copy() for array in arrays]
        arrays.append(arrays)
        os.array_reference = weakref.ref(first_array)  # a module keeps it between calls
        return copies

    _, pickled_function, *_ = workers._serialize_call(create_reference_cycle)
    assert len(pickled_function) < 1.1 * strided.nbytes  # of the large arrays, only this one is in band
    actual_arrays, surviving_array = call_in_worker(create_reference_cycle, lambda *_: os.array_reference())
    assert surviving_array is None
    expected_arrays = [array.copy() for array in arrays]
    expected_arrays[0][0] += 1
    for actual, expected in zip(actual_arrays, expected_arrays, strict=True):
        np.testing.assert_array_equal(actual, expected)


def test_worker_exception_and_worker_exit_are_raised_in_the_parent():
    def raise_error(*_):
        raise InputError("raised in the worker")

    with pytest.raises(InputError, match="raised in the worker"):
        call_in_worker(raise_error)
    with pytest.raises(ChildProcessError, match="exit status 7"):
        call_in_worker(lambda *_: os._exit(7))


def force_worker(monkeypatch, directory, disrupt=None):
    """Make the next fit use a worker, and return a function that lists the epochs of that fit.

    Each epoch is listed as the process that ran it, "parent" or "worker", and its thread count. The parent
    waits for the worker's first epoch, and then calls `disrupt(worker_pid)` once. If there is a `disrupt`,
    the worker waits for an interrupt after that epoch, so that its job is certain to be unfinished.
    """
    parent_pid = os.getpid()
    epoch_log = directory / "epochs"
    pid_file = directory / "worker.pid"
    pending_disruptions = [disrupt] if disrupt else []

    def wait_until(condition):
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not condition() and time.monotonic() < deadline:
            time.sleep(0.05)

    def train_network(job, snapshot, runtime, interrupt, report_progress):
        def synchronize_epoch(update):
            report_progress(update)
            if update.history is None:
                return
            is_worker = os.getpid() != parent_pid
            with epoch_log.open("a") as file:
                print("worker" if is_worker else "parent", torch.get_num_threads(), file=file)
            if is_worker:
                (directory / "worker.pid.tmp").write_text(str(os.getpid()))
                (directory / "worker.pid.tmp").replace(pid_file)
                wait_until(lambda: disrupt is None or interrupt.is_set)
            else:
                wait_until(pid_file.exists)
                if pending_disruptions:
                    pending_disruptions.pop()(int(pid_file.read_text()))

        return trainer.train_network(job, snapshot, runtime, interrupt, synchronize_epoch)

    def list_epochs():
        return epoch_log.read_text().splitlines()

    monkeypatch.setattr(planning, "WORKER_STARTUP_SECONDS", 0)
    monkeypatch.setattr(run, "_train_network", train_network)
    return list_epochs


@pytest.fixture
def sequential_model(two_cores):
    return make_classifier(**ENSEMBLE_PARAMS).fit(DATA)


@pytest.mark.slow
def test_fit_with_a_worker_equals_the_sequential_fit(monkeypatch, tmp_path, sequential_model):
    list_epochs = force_worker(monkeypatch, tmp_path)
    model = make_classifier(**ENSEMBLE_PARAMS).fit(DATA)
    assert have_equal_weights(model, sequential_model)
    assert model.history_ == sequential_model.history_
    assert set(list_epochs()) == {"parent 1", "worker 1"}
    assert len(list_epochs()) == 9  # the parent did not retry a failed job of the worker
    (worker,) = workers._idle_workers
    assert worker.process.is_alive()


@pytest.mark.slow
@pytest.mark.parametrize("create_model", [partial(CoFormerForecaster, horizon=4.0), CoFormerImputer])
def test_self_supervised_fit_with_a_worker_equals_the_sequential_fit(
    monkeypatch, tmp_path, two_cores, create_model
):
    params = TINY_PARAMETERS | {"networks": 2, "max_epochs": 1}
    expected = create_model(**params).fit(DATA)
    list_epochs = force_worker(monkeypatch, tmp_path)
    assert have_equal_weights(create_model(**params).fit(DATA), expected)
    assert sorted(list_epochs()) == ["parent 1", "worker 1"]


def test_planning_workers_leaves_the_order_of_the_initialization_batches_unchanged(monkeypatch):
    def fit_with_idle_workers(num_workers):
        monkeypatch.setattr(
            fit, "plan_processes", lambda jobs, plans, runtime: replace(runtime, num_workers=num_workers)
        )
        return make_classifier(max_epochs=1, batch_size=2).fit(DATA)

    monkeypatch.setattr(run, "run_workers", lambda *_, **__: nullcontext([]))
    # As with large data, only the first batches initialize the network.
    prepare = CoFormerPredictor.prepare
    monkeypatch.setattr(CoFormerPredictor, "prepare", lambda self, batches: prepare(self, islice(batches, 1)))
    assert have_equal_weights(fit_with_idle_workers(1), fit_with_idle_workers(0))


@pytest.mark.slow
def test_sigint_stops_the_worker_and_resuming_equals_the_sequential_fit(
    monkeypatch, tmp_path, sequential_model, ctrl_c
):
    model = make_classifier(**ENSEMBLE_PARAMS, checkpoint=tmp_path / "checkpoint")
    with monkeypatch.context() as patch:
        force_worker(patch, tmp_path, disrupt=lambda _: os.kill(os.getpid(), signal.SIGINT))
        with pytest.raises(KeyboardInterrupt):
            model.fit(DATA)
    assert model.recipe_.networks == 2
    assert [len(history.train_loss) for history in model.history_.networks] == [1, 1]
    (worker,) = workers._idle_workers
    assert worker.process.pid == int((tmp_path / "worker.pid").read_text())
    assert psutil.Process(worker.process.pid).cpu_percent(0.5) < 10

    resume_directory = tmp_path / "resume"
    resume_directory.mkdir()
    force_worker(monkeypatch, resume_directory)
    assert have_equal_weights(model.fit(DATA), sequential_model)
    assert workers._idle_workers == [worker]


@pytest.mark.slow
def test_job_of_a_killed_worker_is_retried_and_equals_the_sequential_fit(
    monkeypatch, tmp_path, sequential_model
):
    list_epochs = force_worker(monkeypatch, tmp_path, disrupt=lambda pid: os.kill(pid, signal.SIGKILL))
    assert have_equal_weights(make_classifier(**ENSEMBLE_PARAMS).fit(DATA), sequential_model)
    assert sorted(list_epochs()) == ["parent 1"] * 9 + ["worker 1"]
    assert not psutil.pid_exists(int((tmp_path / "worker.pid").read_text()))

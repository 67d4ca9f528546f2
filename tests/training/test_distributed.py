"""Distributed training with two processes on the loopback interface."""

import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import cloudpickle
import numpy as np
import psutil
import pytest
import torch
from fitting import TINY_PARAMETERS, RunAtStep, have_equal_weights, make_classifier
from lightning.pytorch import Callback

import cograph
from cograph import InputError, Observations
from cograph.datasets import simulate
from cograph.estimators import PRESETS
from cograph.training import RuntimeSettings, distributed, is_first_process, run
from cograph.training.distributed import DistributedContext

DATA = simulate(41, num_points=16)
LOOPBACK_ENVIRONMENT = {
    "MASTER_ADDR": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
}


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        _, port = server.getsockname()
        return str(port)


def start_python(arguments, directory, **variables):
    environment = os.environ | LOOPBACK_ENVIRONMENT | {"OMP_NUM_THREADS": "1"} | variables
    environment["PYTHONPATH"] = os.pathsep.join(map(str, [Path(cograph.__file__).parents[1], *sys.path]))
    command = [sys.executable, *arguments]
    return subprocess.Popen(command, cwd=directory, env=environment, stderr=subprocess.PIPE, text=True)


def wait_for_success(*processes):
    """Assert that all processes exit with status 0, and return their standard error."""
    outputs = []
    try:
        for process in processes:
            _, stderr = process.communicate(timeout=300)
            outputs.append(stderr)
    finally:
        for process in processes:
            process.terminate()
    assert [process.returncode for process in processes] == [0] * len(processes), "\n".join(outputs)
    return "".join(outputs)


def run_with_torchrun(arguments, directory):
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node", "2"]
    rendezvous = ["--master-addr", "127.0.0.1", "--master-port", find_free_port()]
    return wait_for_success(start_python([*launcher, *rendezvous, *arguments], directory))


def run_on_two_nodes(arguments, directory):
    port = find_free_port()
    processes = [start_python(arguments, directory, NODE_RANK=rank, MASTER_PORT=port) for rank in ("0", "1")]
    return wait_for_success(*processes)


def make_srun_environment(task_index, task_count, node_count=1):
    """Return the variables of one task, with Slurm's cyclic distribution over the nodes."""
    local_index, node_index = divmod(task_index, node_count)
    variables = {
        "NTASKS": task_count,
        "STEP_NUM_TASKS": task_count,
        "STEP_NUM_NODES": node_count,
        "PROCID": task_index,
        "NODEID": node_index,
        "LOCALID": local_index,
    }
    return {f"SLURM_{name}": str(value) for name, value in variables.items()}


def run_with_simulated_srun(arguments, directory):
    port = find_free_port()
    environments = [make_srun_environment(index, 2) for index in range(2)]
    return wait_for_success(
        *(start_python(arguments, directory, MASTER_PORT=port, **variables) for variables in environments)
    )


def list_workers():
    return [child for child in psutil.Process().children() if "popen_loky" in " ".join(child.cmdline())]


@pytest.mark.slow
def test_gradients_and_scores_equal_those_of_one_process(tmp_path):
    class GradientRecorder(Callback):
        def __init__(self):
            self.gradients = []
            self.batch_sizes = []

        def on_before_optimizer_step(self, trainer, pl_module, optimizer):
            gradients = [
                torch.zeros_like(weight) if weight.grad is None else weight.grad
                for weight in pl_module.network.parameters()
            ]
            self.gradients.append(torch.cat([gradient.flatten() for gradient in gradients]))

        def on_train_batch_start(self, trainer, pl_module, batch, batch_idx):
            self.batch_sizes.append(len(batch.y))

        def on_train_end(self, trainer, pl_module):
            storage = pl_module.job.training_loader.collate_fn.source.inputs.data.storage
            record = {
                "gradients": torch.stack(self.gradients),
                "batch_sizes": self.batch_sizes,
                "is_memory_mapped": not storage.value.flags.writeable,
            }
            torch.save(record, tmp_path / f"{trainer.global_rank} of {trainer.world_size}")

    DATA.save(tmp_path / "data")
    data = Observations.open(tmp_path / "data")
    # Dropout and augmentation differ between ranks. Batches of 3, 3 and 1 rows give uneven shards.
    random_fields = [
        "dropout",
        "readout_dropout",
        "drop_points",
        "drop_variates",
        "jitter",
        "variate_offset_std",
    ]
    recipe = PRESETS["default"].replace(**dict.fromkeys(random_fields, 0))

    def fit_classifier(devices):
        model = make_classifier(
            GradientRecorder(), devices=devices, preset=recipe, batch_size=3, learning_rate=1e-4
        )
        return model.fit(data[:7], validation=data[7:20])

    single_model = fit_classifier(devices=1)
    distributed_model = fit_classifier(devices=2)
    expected = torch.load(tmp_path / "0 of 1")
    rank_0 = torch.load(tmp_path / "0 of 2")
    rank_1 = torch.load(tmp_path / "1 of 2")
    assert 0 in rank_0["batch_sizes"] + rank_1["batch_sizes"]
    assert np.add(rank_0["batch_sizes"], rank_1["batch_sizes"]).tolist() == expected["batch_sizes"]
    assert torch.equal(rank_0["gradients"], rank_1["gradients"])
    torch.testing.assert_close(rank_0["gradients"], expected["gradients"], atol=1e-4, rtol=1e-2)
    # In the first step the weights are still identical.
    torch.testing.assert_close(rank_0["gradients"][0], expected["gradients"][0], atol=1e-6, rtol=1e-4)
    scores = distributed_model.history_.validation_score
    np.testing.assert_allclose(scores, single_model.history_.validation_score, rtol=1e-4)
    assert distributed_model.model_.task.calibration.loss == pytest.approx(scores[-1], rel=1e-5)
    assert rank_0["is_memory_mapped"]
    assert rank_1["is_memory_mapped"]
    assert not list_workers()


def test_memory_mapped_data_is_pickled_as_its_path(tmp_path):
    simulate(40, num_points=5_000).save(tmp_path / "data")
    assert len(cloudpickle.dumps(Observations.open(tmp_path / "data")[5:])) < 10_000


@pytest.mark.slow
def test_forecaster_trains_with_empty_shards():
    model = cograph.CoFormerForecaster(
        horizon=4.0, **TINY_PARAMETERS | {"devices": 2, "batch_size": 1, "max_epochs": 1}
    )
    assert np.isfinite(model.fit(DATA[:12]).forecast(DATA[:2])["prediction"]).all()


@pytest.mark.slow
def test_ranks_stop_together_at_max_time():
    model = make_classifier(
        devices=2, networks=2, max_epochs=10**5, trainer_options={"max_time": {"seconds": 20}}
    )
    assert not model.fit(DATA).history_.interrupted
    assert np.isfinite(model.predict_proba(DATA)).all()


@pytest.mark.slow
def test_sigint_stops_all_ranks_and_resuming_equals_the_uninterrupted_fit(tmp_path, ctrl_c):
    def interrupt_parent(pl_module):
        if pl_module.global_rank == 1:
            os.kill(os.getppid(), signal.SIGINT)
            time.sleep(2)  # until the parent has forwarded it

    params = {"devices": 2, "max_epochs": 4, "batch_size": 4}
    model = make_classifier(RunAtStep(1, 0, interrupt_parent), checkpoint=tmp_path / "checkpoint", **params)
    with pytest.raises(KeyboardInterrupt):
        model.fit(DATA)
    assert len(model.history_.train_loss) == 2
    assert len(model.predict(DATA)) == len(DATA)
    assert not list_workers()
    model.set_params(trainer_options=None)
    assert have_equal_weights(model.fit(DATA), make_classifier(**params).fit(DATA))


@pytest.mark.slow
def test_exception_on_one_rank_is_raised_unchanged_and_terminates_the_other(capfd):
    def raise_on_rank_1(pl_module):
        if pl_module.global_rank == 1:
            raise InputError("raised on rank 1")

    with pytest.raises(InputError, match="raised on rank 1"):
        make_classifier(RunAtStep(0, 0, raise_on_rank_1), devices=2).fit(DATA)
    assert not list_workers()
    assert "Traceback" not in capfd.readouterr().err


@pytest.mark.slow
def test_workers_exit_when_their_parent_is_killed(tmp_path):
    script = """
import os, time, fitting, cograph
def write_pid_and_sleep(pl_module):
    open(str(os.getpid()), "w").close()
    time.sleep(600)
model = fitting.make_classifier(fitting.RunAtStep(0, 0, write_pid_and_sleep), devices=2)
model.fit(cograph.datasets.simulate(40))
"""
    with start_python(["-c", script], tmp_path) as parent:
        while len(list(tmp_path.iterdir())) < 2 and parent.poll() is None:
            time.sleep(0.1)
        children = [psutil.Process(int(path.name)) for path in tmp_path.iterdir()]
        parent.kill()
        parent.communicate(timeout=60)  # the workers hold this pipe open until they exit
    assert len(children) == 2


REPEATED_FIT_SCRIPT = """
import os, sys, cograph, fitting
rank = int(os.environ.get("RANK") or os.environ["NODE_RANK"])
num_nodes = int(sys.argv[1])
data = cograph.datasets.simulate(41, num_points=16)
for fit_index in range(2):
    fitting.make_classifier(random_state=None, num_nodes=num_nodes).fit(data).save(f"{fit_index}-{rank}")
try:
    fitting.make_classifier(num_nodes=num_nodes).fit(data[rank::2])
except cograph.InputError as error:
    print(error, file=sys.stderr)
"""


@pytest.mark.slow
@pytest.mark.parametrize(("launch", "num_nodes"), [(run_with_torchrun, 1), (run_on_two_nodes, 2)])
def test_unseeded_ranks_produce_the_same_model_in_consecutive_fits(tmp_path, launch, num_nodes):
    def read_model_files(fit_index):
        return {(tmp_path / f"{fit_index}-{rank}").read_bytes() for rank in range(2)}

    (tmp_path / "fit.py").write_text(REPEATED_FIT_SCRIPT)
    stderr = launch(["fit.py", str(num_nodes)], tmp_path)
    assert len(read_model_files(0)) == len(read_model_files(1)) == 1
    assert read_model_files(0) != read_model_files(1)
    assert stderr.count("have different data or parameters") == 2


@pytest.mark.slow
def test_fit_command_writes_the_same_model_with_every_launcher(tmp_path):
    DATA.to_frame().assign(label=np.repeat(DATA.y, DATA.sizes)).to_csv(tmp_path / "events.csv", index=False)
    command = ["-m", "cograph", "fit", "events.csv", "--target", "label", "--device", "cpu"]
    command += ["--max-epochs", "2", "--networks", "2"]
    outputs = [
        wait_for_success(start_python([*command, "--devices", "2", "--out", "devices"], tmp_path)),
        run_with_torchrun([*command, "--out", "torchrun"], tmp_path),
        run_on_two_nodes([*command, "--num-nodes", "2", "--out", "nodes"], tmp_path),
        run_with_simulated_srun([*command, "--out", "srun"], tmp_path),
    ]
    for stderr in outputs:
        assert stderr.count("Wrote") == 1
        assert stderr.count("epoch 2/2") == 2
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        "devices",
        "events.csv",
        "nodes",
        "srun",
        "torchrun",
    ]
    assert len({(tmp_path / name).read_bytes() for name in ("devices", "torchrun", "nodes", "srun")}) == 1


def test_torchrun_environment_is_parsed_and_validated(monkeypatch):
    torchrun_environment = {"WORLD_SIZE": "6", "LOCAL_WORLD_SIZE": "2", "RANK": "5", "MASTER_PORT": "29500"}
    for name, value in (LOOPBACK_ENVIRONMENT | torchrun_environment).items():
        monkeypatch.setenv(name, value)
    expected = DistributedContext(
        num_nodes=3, devices_per_node=2, node_rank=2, local_rank=1, address="127.0.0.1", port=29500
    )
    assert DistributedContext.from_environment(1, 1) == expected
    assert DistributedContext.from_environment(2, 3) == expected
    assert not is_first_process()
    with pytest.raises(InputError, match="started 6 processes"):
        DistributedContext.from_environment(4, 1)


@pytest.mark.parametrize("has_address", [True, False])
def test_only_one_srun_task_is_the_first_and_tasks_with_an_address_are_ranks(monkeypatch, has_address):
    rendezvous = LOOPBACK_ENVIRONMENT | {"MASTER_PORT": "29500"} if has_address else {}
    is_first = []
    ranks = []
    for task_index in range(4):
        for name, value in (make_srun_environment(task_index, 4, node_count=2) | rendezvous).items():
            monkeypatch.setenv(name, value)
        is_first.append(is_first_process())
        context = DistributedContext.from_environment(1, 1)
        ranks.append((context.rank, context.local_rank, context.world_size))
    assert is_first == [True, False, False, False]
    assert ranks == ([(0, 0, 4), (2, 0, 4), (1, 1, 4), (3, 1, 4)] if has_address else [(0, 0, 1)] * 4)


def test_batch_script_without_srun_is_one_process_and_ignores_hpc_checkpoints(
    monkeypatch, tmp_path, small, small_model
):
    for name, value in (LOOPBACK_ENVIRONMENT | {"SLURM_NTASKS": "4", "SLURM_PROCID": "0"}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "hpc_ckpt_1.ckpt").write_text("the checkpoint of another program")
    assert is_first_process()
    assert have_equal_weights(make_classifier().fit(small), small_model)


@pytest.mark.parametrize(("has_nccl", "backend"), [(True, "nccl"), (False, "gloo")])
def test_rank_selects_its_gpu_before_it_joins_the_process_group(monkeypatch, has_nccl, backend):
    calls = []
    monkeypatch.setattr(torch.distributed, "is_nccl_available", lambda: has_nccl)
    monkeypatch.setattr(torch.cuda, "set_device", calls.append)
    monkeypatch.setattr(DistributedContext, "init_process_group", lambda _, key, name: calls.append(name))
    monkeypatch.setattr(run, "_train_jobs", lambda *_: calls.append("train"))
    runtime = RuntimeSettings(torch.device("cuda:2"), DistributedContext(devices_per_node=2, local_rank=1))
    run._train_as_rank([], runtime, "key", None, None)
    assert calls == [torch.device("cuda:3"), backend, "train"]


def test_store_does_not_use_libuv_on_windows(monkeypatch):
    monkeypatch.setattr(distributed, "sys", SimpleNamespace(platform="win32"))
    store = DistributedContext(devices_per_node=2).open_store()
    store.set("key", "value")
    assert store.get("key") == b"value"
    assert not store.libuvBackend

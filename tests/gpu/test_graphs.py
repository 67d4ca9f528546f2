"""CUDA graphs train the model that eager calls do, and a step that cannot be captured still trains."""

import copy
import warnings
from dataclasses import replace

import numpy as np
import pytest
import torch
from default_networks import NETWORK_KINDS, get_default_jobs

import cograph
from cograph.datasets import simulate_icu
from cograph.training import capture
from cograph.training.capture import DeviceStream
from cograph.training.concurrent import train_concurrently
from cograph.training.distributed import DistributedContext
from cograph.training.settings import RuntimeSettings
from cograph.training.state import TrainingState
from cograph.utils.processes import InterruptFlag

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device"),
]


def train_jobs(jobs, precision):
    """Return the results of two epochs of copies of `jobs`, at rates that keep rounding errors small."""
    jobs = [
        job._replace(
            network=copy.deepcopy(job.network),
            settings=replace(
                job.settings,
                max_epochs=2,
                precision=precision,
                learning_rate=1e-4,
                muon_learning_rate=job.settings.muon_learning_rate / 50,
            ),
        )
        for job in jobs
    ]
    runtime = RuntimeSettings(torch.device("cuda"), DistributedContext())
    return train_concurrently(
        jobs, [None] * len(jobs), runtime, InterruptFlag(), [lambda _: None] * len(jobs)
    )


@pytest.mark.parametrize(
    ("kind", "precision"),
    [*((kind, "32-true") for kind in NETWORK_KINDS), ("dense classifier", "bf16-mixed")],
)
def test_graphs_give_the_losses_of_eager_calls(kind, precision, monkeypatch):
    captured_functions = []
    capture_graph = DeviceStream.capture_graph

    def record_capture(stream, function):
        captured_functions.append(function)
        return capture_graph(stream, function)

    monkeypatch.setattr(DeviceStream, "capture_graph", record_capture)
    jobs = get_default_jobs(kind)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Training continues without CUDA graphs")
        results = train_jobs(jobs, precision)
    assert len(captured_functions) >= len(jobs)
    monkeypatch.setattr(capture, "MAX_GRAPHS", 0)
    for actual, expected in zip(results, train_jobs(jobs, precision), strict=True):
        np.testing.assert_allclose(actual.history.train_loss, expected.history.train_loss, rtol=5e-3)


def test_step_that_synchronises_falls_back(monkeypatch):
    compute_row_losses = TrainingState.compute_row_losses

    def read_loss_on_host(state, batch):
        losses = compute_row_losses(state, batch)
        assert float(losses.detach().sum()) > 0
        return losses

    data = simulate_icu(200)
    model = cograph.CoFormerClassifier(max_epochs=3, batch_size=16, device="cuda", verbose=False)
    with monkeypatch.context() as patch, pytest.warns(UserWarning, match="capture failed"):
        patch.setattr(TrainingState, "compute_row_losses", read_loss_on_host)
        expected = model.fit(data).history_.train_loss
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Training continues without CUDA graphs")
        np.testing.assert_allclose(model.fit(data).history_.train_loss, expected, rtol=0.05)

"""A padded step gives the results of an unpadded one, and the whole step waits for nothing."""

import copy
import sys

import numpy as np
import pytest
import torch
from default_networks import NETWORK_KINDS, get_default_jobs
from operator_modes import HostCopyGuard, OperatorCounter

from cograph.data.padding import get_batch_size
from cograph.loader.prefetch import BatchPool, BatchRequest
from cograph.training.state import TrainingState
from cograph.training.static_shapes import create_padder
from cograph.training.step import TrainingStep

pytestmark = pytest.mark.slow

MAX_OPERATORS = 1800  # with the plain forms of the operators, of which the Triton kernels replace many


def build_batches(job):
    """Return a copy of `job` with random weights, and one batch without and with padding."""
    job = job._replace(network=copy.deepcopy(job.network))
    pool = BatchPool([job.training_loader.collate_fn], worker_count=0)
    request = BatchRequest(0, job.training_loader.rows[:7], seed=(0,))
    (batch,) = pool.iter_batches([request])
    graph = batch.to_graph("cpu")
    job.network.prepare([graph])
    generator = torch.Generator().manual_seed(0)
    for weight in job.network.parameters():  # a layer of zeros would hide the gradients before it
        weight.data += 0.05 * torch.randn(weight.shape, generator=generator)
    (padded,) = pool.iter_batches([request._replace(pad=create_padder(job.network, graph))])
    return job, batch, padded


def compute_results(job, batch):
    """Return the loss, the gradients and the buffers after a training pass with no dropout."""
    state = TrainingState(job._replace(network=copy.deepcopy(job.network)))
    for module in state.modules():
        if hasattr(module, "dropout"):
            module.dropout = 0.0
    graph = batch.to_graph("cpu")
    loss = state.compute_row_losses(graph).sum() / graph.loss_divisor
    loss.backward()
    gradients = {name: weight.grad for name, weight in state.network.named_parameters()}
    return {"loss": loss} | gradients | dict(state.network.named_buffers())


@pytest.mark.parametrize("kind", NETWORK_KINDS)
def test_padding_changes_no_loss_gradient_or_statistic(kind):
    for job in get_default_jobs(kind):
        job, batch, padded = build_batches(job)
        size, capacity = (np.array(get_batch_size(item.to_graph("cpu"))) for item in (batch, padded))
        assert padded.has_static_shapes
        assert (capacity > 1.1 * size)[size > 0].all()
        torch.testing.assert_close(
            compute_results(job, padded), compute_results(job, batch), rtol=1e-3, atol=2e-5
        )


@pytest.mark.parametrize("kind", NETWORK_KINDS)
def test_whole_step_reads_no_value_on_the_host(kind, monkeypatch):
    def check_learning_rate(*_, lr, **options):
        assert lr.is_meta

    # torch's wrappers reject the meta device, and its fused AdamW has no meta kernel for a tensor `lr`.
    monkeypatch.setattr(torch, "_fused_adamw_", check_learning_rate)
    monkeypatch.setattr("torch.utils._foreach_utils._get_foreach_kernels_supported_devices", lambda: ["meta"])
    monkeypatch.setattr(sys.modules["torch.optim.adam"], "_device_dtype_check_for_fused", lambda weight: None)
    for job in get_default_jobs(kind):
        job, _, padded = build_batches(job)
        device = torch.device("meta")
        step = TrainingStep(TrainingState(job).to(device), device)
        graph = padded.to_graph(device)
        step(graph)  # creates the optimizer's state
        with OperatorCounter() as counter, HostCopyGuard():
            step.advance_schedules()
            step(graph)
        print(kind, type(job.network.readout).__name__, counter.count)
        assert 100 < counter.count <= MAX_OPERATORS

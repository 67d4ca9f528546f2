"""Off the CPU, no default network reads a value on the host or copies a host tensor, in either pass.

Meta tensors have no values, so a synchronisation or a value-dependent shape raises an error.
"""

import copy

import pytest
import torch
from default_networks import NETWORK_KINDS, build_training_batch, get_default_jobs
from operator_modes import HostCopyGuard, OperatorCounter
from sample_graphs import NUM_VARIATES, make_random_batch

from cograph.nn import CoFormerPredictor, MomentReadout
from cograph.transforms import TimeGraph

MAX_OPERATORS = 1700  # of the plain forms, of which the Triton kernels replace many


@pytest.mark.slow
@pytest.mark.parametrize("kind", NETWORK_KINDS)
def test_training_step_runs_without_values(kind):
    for job in get_default_jobs(kind):
        batch = build_training_batch(job).to("meta")
        network = copy.deepcopy(job.network).to("meta").train()
        with OperatorCounter() as counter, HostCopyGuard():
            network.forward_heads(batch).sum().backward()
        assert 50 < counter.count <= MAX_OPERATORS


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("stretch", [False, True])
@pytest.mark.parametrize("sizes", [(31, 0, 7, 12), (20, 1, 0)])
def test_grid_padding_changes_no_output_or_gradient(causal, stretch, sizes, monkeypatch):
    torch.manual_seed(0)
    batch = make_random_batch(*sizes, transform=TimeGraph(causal=causal))
    readout = MomentReadout(NUM_VARIATES, 0, 2, hidden_channels=8, resolution=9, stretch=stretch)
    network = CoFormerPredictor(None, readout).eval()

    def compute_results():
        out = network(batch)
        return [out, *torch.autograd.grad(out.sin().sum(), list(network.parameters()))]

    expected = compute_results()
    batch.grid_capacity = readout.count_grid_nodes(batch) + 11
    monkeypatch.setattr("cograph.ops.library.is_traced", lambda tensor: True)
    torch.testing.assert_close(compute_results(), expected, rtol=1e-4, atol=1e-4)

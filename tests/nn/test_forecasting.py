"""The forecasting network of model files of formats 1 and 2."""

import numpy as np
import pytest
import torch

from cograph import Observations
from cograph.nn import CoFormer, CoFormerForecastNetwork
from cograph.nn.value_readout import QUANTILE_LEVELS


def build_batch(num_observations, queries):
    """Return histories of three variates with missing values, and queries as (observation, variate, lead)."""
    values = np.random.default_rng(0).normal(size=(2, 9, 3))
    data = Observations.from_dense(np.where(values > -0.5, values, np.nan))
    batch = data.collate(np.arange(num_observations))
    batch["point"].change = batch["point"].x[:, 0] - 1
    batch.level = torch.ones(num_observations, 3)
    observation_index, variate, lead = torch.tensor(queries).reshape(-1, 3).T
    batch["query"].batch = observation_index.long()
    batch["query"].variate = variate.long()
    batch["query"].lead = lead
    return batch


@pytest.fixture
def network():
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        return CoFormerForecastNetwork(CoFormer(3, 16, 2, 1), horizon=4.0).eval()


def test_query_depends_only_on_its_observation(network):
    batch = build_batch(2, [(1, 2, 0.5), (0, 1, 1.0), (1, 0, 0.1)])
    batch["point"].x.requires_grad_()
    out = network(batch)
    assert out.shape == (3, 1 + len(QUANTILE_LEVELS))
    quantiles = out[:, 1:]
    assert (quantiles.diff() > 0).all()
    (gradient,) = torch.autograd.grad(out[1].sum(), batch["point"].x)
    assert torch.equal(gradient[:, 0] != 0, batch["point"].batch == 0)


@pytest.mark.parametrize("num_observations", [0, 2])
def test_batch_without_queries_gives_every_parameter_a_zero_gradient(network, num_observations):
    """DDP waits for the gradient of every parameter."""
    network.forward_heads(build_batch(num_observations, [])).sum().backward()
    assert all(weight.grad is not None and not weight.grad.any() for weight in network.parameters())

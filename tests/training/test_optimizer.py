"""`MuonAdamW` against the optimizers of torch."""

import copy
from dataclasses import replace

import pytest
import torch

from cograph.training import OptimizationSettings
from cograph.training.optimizer import _orthogonalize_matrices, build_optimizer

SETTINGS = OptimizationSettings(
    max_epochs=1,
    learning_rate=1e-2,
    muon_learning_rate=0.05,
    weight_decay=0.1,
    one_cycle=False,
    ema_window_fraction=0.0,
    gradient_clip=None,
    early_stopping_epochs=None,
    precision="32-true",
    seed=0,
)


class SequentialNetwork(torch.nn.Sequential):
    def get_hidden_weights(self):
        *hidden_layers, _ = self
        return [layer.weight for layer in hidden_layers]


def run_steps(network, *optimizers):
    """Take three steps with seeded random gradients, and return all parameters as one vector."""
    generator = torch.Generator().manual_seed(0)
    for _ in range(3):
        for weight in network.parameters():
            weight.grad = torch.randn(weight.numel(), generator=generator).view(weight.shape)
        for optimizer in optimizers:
            optimizer.step()
    return torch.nn.utils.parameters_to_vector(network.parameters())


@pytest.fixture
def network():
    torch.manual_seed(0)
    return SequentialNetwork(*(torch.nn.Linear(*shape) for shape in [(6, 12), (12, 6), (6, 12), (12, 2)]))


def test_hidden_weights_match_torch_muon_and_other_weights_match_adamw(network):
    initial_weights = torch.nn.utils.parameters_to_vector(network.parameters())
    reference = copy.deepcopy(network)
    output_layer = reference[-1]
    muon = torch.optim.Muon(reference.get_hidden_weights(), 0.05, weight_decay=0.1)
    adamw_groups = [
        {"params": [output_layer.weight]},
        {"params": [layer.bias for layer in reference], "weight_decay": 0},
    ]
    adamw = torch.optim.AdamW(adamw_groups, 1e-2, weight_decay=0.1)
    expected = run_steps(reference, muon, adamw) - initial_weights
    actual = run_steps(network, build_optimizer(network, SETTINGS)) - initial_weights
    assert (actual - expected).norm() < 0.03 * expected.norm()  # `torch.optim.Muon` rounds to bfloat16
    output_size = sum(weight.numel() for weight in output_layer.parameters())
    torch.testing.assert_close(actual[-output_size:], expected[-output_size:])


def test_convolution_weight_is_updated_as_a_matrix_with_a_row_for_each_output_channel():
    linear = torch.nn.Linear(15, 4)
    convolution = torch.nn.Conv1d(3, 4, 5)
    convolution.load_state_dict({"weight": linear.weight.view(4, 3, 5), "bias": linear.bias})
    output_layer = torch.nn.Linear(4, 1)
    linear_network = SequentialNetwork(linear, output_layer)
    convolution_network = SequentialNetwork(convolution, copy.deepcopy(output_layer))
    expected = run_steps(linear_network, build_optimizer(linear_network, SETTINGS))
    actual = run_steps(convolution_network, build_optimizer(convolution_network, SETTINGS))
    torch.testing.assert_close(actual, expected)


def test_zero_muon_learning_rate_selects_plain_adamw(network):
    assert type(build_optimizer(network, replace(SETTINGS, muon_learning_rate=0))) is torch.optim.AdamW


@pytest.mark.parametrize("rank", [2, 16])
def test_wide_matrix_is_orthogonalized_like_the_direct_iteration(rank, monkeypatch):
    generator = torch.Generator().manual_seed(0)
    matrices = torch.randn(2, 16, rank, generator=generator) @ torch.randn(
        2, rank, 1_000, generator=generator
    )
    actual = _orthogonalize_matrices(matrices)
    monkeypatch.setattr("cograph.training.optimizer.MAX_DIRECT_ASPECT_RATIO", 1_000)
    expected = _orthogonalize_matrices(matrices)
    assert (actual - expected).norm() < 1e-3 * expected.norm()

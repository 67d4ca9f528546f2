"""Gradient checkpointing and chunking in the encoder."""

import math
from unittest.mock import Mock

import pytest
import torch

from cograph.datasets import simulate
from cograph.nn import CoFormer, memory


@pytest.fixture
def batch():
    return simulate(4).collate(slice(4))


def build_encoder(dropout):
    torch.manual_seed(0)
    return CoFormer(6, 16, 2, 3, variate_channels=8, dropout=dropout)


def run_forward_backward(encoder, batch):
    """Return the output followed by all gradients, and the number of elements saved for the backward pass."""
    saved_sizes = []

    def record_size(tensor):
        saved_sizes.append(tensor.numel())
        return tensor

    torch.manual_seed(1)
    with torch.autograd.graph.saved_tensors_hooks(record_size, lambda tensor: tensor):
        out = encoder(batch)
    gradients = torch.autograd.grad(out.sin().sum(), list(encoder.parameters()))
    return [out, *gradients], sum(saved_sizes)


def test_checkpointing_starts_above_budget_and_preserves_results(monkeypatch, batch):
    encoder = build_encoder(dropout=0.2)
    expected, full_size = run_forward_backward(encoder, batch)
    monkeypatch.setattr(memory, "MAX_CPU_ACTIVATION_BYTES", 1)
    actual, checkpointed_size = run_forward_backward(encoder, batch)
    torch.testing.assert_close(actual, expected)
    assert checkpointed_size < full_size / 2


@pytest.mark.parametrize("grad_enabled", [True, False])
def test_chunking_preserves_results(monkeypatch, batch, grad_enabled):
    chunk_size = 37
    encoder = build_encoder(dropout=0.0)
    expected, _ = run_forward_backward(encoder, batch)
    monkeypatch.setattr(memory, "MAX_CHUNK_BYTES", 4 * encoder.out_channels * chunk_size)
    forward_hook = Mock(return_value=None)
    encoder.embedding.register_forward_hook(forward_hook)
    if grad_enabled:
        actual, _ = run_forward_backward(encoder, batch)
    else:
        with torch.no_grad():
            actual = [encoder(batch)]
    torch.testing.assert_close(actual, expected[: len(actual)], rtol=1e-4, atol=1e-4)
    assert forward_hook.call_count == math.ceil(batch["point"].num_nodes / chunk_size)


@pytest.mark.parametrize(("budget", "expected"), [(1, 3), (1215, 3), (1216, 2), (2047, 1), (2048, 0)])
def test_budget_includes_inputs_of_checkpointed_blocks(monkeypatch, budget, expected):
    # `budget` is in elements per point. A block saves 512 of them, or 96 if it is checkpointed.
    x = torch.zeros(10, 96, requires_grad=True)
    monkeypatch.setattr(memory, "MAX_CPU_ACTIVATION_BYTES", budget * x.element_size() * len(x))
    assert memory.count_checkpointed_blocks(x, num_blocks=4, hidden_channels=64) == expected


@pytest.mark.parametrize(("grad_enabled", "expected_sizes"), [(True, [100]), (False, [10] * 10)])
def test_chunking_is_disabled_near_budget_only_with_gradients(monkeypatch, grad_enabled, expected_sizes):
    monkeypatch.setattr(memory, "MAX_CHUNK_BYTES", 4 * 10)
    monkeypatch.setattr(memory, "MAX_CPU_ACTIVATION_BYTES", 4 * 200)
    chunk_sizes = []

    def record_size(chunk):
        chunk_sizes.append(len(chunk))
        return chunk

    with torch.set_grad_enabled(grad_enabled):
        memory.apply_in_chunks(record_size, 1, torch.zeros(100, 1))
    assert chunk_sizes == expected_sizes

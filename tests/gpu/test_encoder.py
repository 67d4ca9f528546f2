"""The encoder on CUDA, compared with the same encoder on the CPU."""

import copy

import pytest
import torch
from dense_attention import compute_relative_error
from temporal_models import MODEL_BUILDERS

from cograph.data import INTER, INTRA, POINT, ranges_of, relations
from cograph.datasets import simulate_icu
from cograph.nn import CoFormer
from cograph.ops import triton
from cograph.transforms import TimeGraph

pytestmark = pytest.mark.gpu

RULES = [{}, {"k": 5, "intra_k": 4, "causal": True}, {"radius": 1.5}, {"edges": True}]


@pytest.fixture
def encoder():
    torch.manual_seed(0)
    return CoFormer(36, hidden_channels=64, heads=4, num_layers=2, dropout=0.0)


def make_icu_batch(device="cpu", **rule):
    return TimeGraph(**rule)(simulate_icu(4).collate(slice(None)).to(device))


def run_forward_backward(encoder, batch):
    out = encoder(batch)
    gradients = torch.autograd.grad(out.float().sin().sum(), list(encoder.parameters()))
    return out.cpu(), torch.cat([x.flatten() for x in gradients]).cpu()


@pytest.mark.parametrize("rule", RULES, ids=str)
def test_output_and_gradients_match_the_cpu(rule, encoder, device):
    expected_out, expected_gradient = run_forward_backward(encoder, make_icu_batch(**rule))
    out, gradient = run_forward_backward(copy.deepcopy(encoder).to(device), make_icu_batch(device, **rule))
    assert compute_relative_error(out, expected_out) < 2e-5
    assert compute_relative_error(gradient, expected_gradient) < 1e-3  # rounding can flip a ReLU


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("kind", MODEL_BUILDERS)
def test_convolution_time_grid_and_summary_models_match_the_cpu(kind, causal, device):
    torch.manual_seed(0)
    model = MODEL_BUILDERS[kind](36, 0)
    model.prepare([make_icu_batch()])
    expected_out, expected_gradient = run_forward_backward(model, make_icu_batch(k=5, causal=causal))
    out, gradient = run_forward_backward(
        copy.deepcopy(model).to(device), make_icu_batch(device, k=5, causal=causal)
    )
    assert compute_relative_error(out, expected_out) < 1e-3
    assert compute_relative_error(gradient, expected_gradient) < 1e-2


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_autocast_is_close_to_float32(dtype, encoder, device):
    expected_results = run_forward_backward(encoder, make_icu_batch())
    encoder = copy.deepcopy(encoder).to(device)
    batch = make_icu_batch(device)
    with torch.autocast(device.type, dtype):
        actual_results = run_forward_backward(encoder, batch)
    for actual, expected in zip(actual_results, expected_results, strict=True):
        assert compute_relative_error(actual, expected) < 0.05


def test_search_and_layers_do_not_synchronize(encoder, device, forbid_sync):
    if not triton.is_available(device):
        pytest.skip("needs Triton and an Ampere or later GPU")
    encoder = encoder.to(device)
    batch = make_icu_batch(device)
    x = torch.randn(batch[POINT].num_nodes, encoder.out_channels, device=device, requires_grad=True)
    with forbid_sync():
        neighbors = relations(batch, ranges_of(batch))
        out = x
        for block, relation in zip(encoder.blocks, (INTRA, INTER) * 2, strict=True):
            out = block(out, neighbors[relation])
        out.square().sum().backward()
    assert x.grad.isfinite().all()
    assert x.grad.any()
    with pytest.raises(RuntimeError, match="synchronizing"), forbid_sync():
        x.sum().item()

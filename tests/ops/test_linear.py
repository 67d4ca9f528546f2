"""The Numba kernel of the linear layer, compared with `F.linear`."""

import pytest
import torch
import torch.nn.functional as F
from dense_attention import compute_relative_error

from cograph.ops.linear import linear


@pytest.fixture(autouse=True)
def forced_kernel(monkeypatch):
    monkeypatch.setattr("cograph.ops.linear._MIN_MULTIPLICATIONS", 1)
    monkeypatch.setattr("cograph.ops.cpu.vectors.IS_AMD_AVX512", True)


def make_inputs(num_rows, in_channels, out_channels):
    torch.manual_seed(0)
    x = torch.randn(in_channels, num_rows).T
    weight = torch.randn(out_channels, in_channels)
    bias = torch.randn(out_channels)
    return [tensor.requires_grad_() for tensor in (x, weight, bias)]


def run_forward_backward(function, leaves):
    """Return the output and the gradients of x, weight and bias."""
    out = function(*leaves)
    grad = torch.arange(out.numel()).sin().view(out.T.shape).T.to(out.dtype)
    return [out, *torch.autograd.grad(out, leaves, grad)]


@pytest.mark.parametrize("sizes", [(1, 1, 1), (7, 33, 31), (129, 32, 72), (1001, 288, 256), (300, 5, 96)])
def test_output_and_gradients_match_float64(sizes, monkeypatch):
    monkeypatch.setattr("cograph.ops.cpu.matmul.empty_like", lambda x, shape: x.new_full(shape, torch.nan))
    leaves = make_inputs(*sizes)
    out, *gradients = run_forward_backward(linear, leaves)
    expected_results = run_forward_backward(F.linear, [leaf.double() for leaf in leaves])
    assert out.grad_fn.name() == "_LinearBackward"
    for actual, expected in zip([out, *gradients], expected_results, strict=True):
        assert actual.shape == expected.shape
        assert compute_relative_error(actual, expected) < 1e-5


def test_products_do_not_depend_on_the_thread_count(two_threads):
    leaves = make_inputs(1001, 100, 200)
    *actual, _ = run_forward_backward(linear, leaves)  # torch computes the gradient of the bias
    torch.set_num_threads(1)
    *expected, _ = run_forward_backward(linear, leaves)
    assert all(map(torch.equal, actual, expected))


def test_double_backward_matches_torch():
    x, weight, bias = make_inputs(9, 4, 3)

    def compute_second_derivatives(function):
        (dx,) = torch.autograd.grad(function(x, weight, bias).sin().sum(), x, create_graph=True)
        return torch.autograd.grad(dx.square().sum(), (x, weight, bias))

    actual = compute_second_derivatives(linear)
    torch.testing.assert_close(actual, compute_second_derivatives(F.linear), rtol=1e-4, atol=1e-4)


def test_autocast_and_mismatched_shapes_fall_back_to_torch():
    x, weight, bias = make_inputs(9, 4, 3)
    with torch.autocast("cpu", torch.bfloat16):
        assert torch.equal(linear(x, weight, bias), F.linear(x, weight, bias))
    for arguments in ((x[:, :3], weight, bias), (x, weight, bias[:2])):
        with pytest.raises(RuntimeError):
            linear(*arguments)

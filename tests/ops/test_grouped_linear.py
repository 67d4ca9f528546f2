"""The grouped linear layer and its reference implementation, compared with a float64 einsum."""

import pytest
import torch
from dense_attention import compute_relative_error

from cograph.errors import InputError
from cograph.ops import grouped_linear
from cograph.ops.reference.grouped import grouped_linear_reference


def make_inputs(num_rows, in_channels, out_channels, dtype=torch.float32):
    """Return x, weight, bias and group for 7 groups, of which groups 0 and 6 have no rows."""
    torch.manual_seed(0)
    x = torch.randn(in_channels, num_rows, dtype=dtype).T.requires_grad_()
    weight = torch.randn(7, in_channels, out_channels, dtype=dtype, requires_grad=True)
    bias = torch.randn(7, out_channels, dtype=dtype, requires_grad=True)
    return x, weight, bias, torch.randint(1, 6, (num_rows,))


def compute_expected(x, weight, bias, group):
    return torch.einsum("ni,vio->nvo", x.double(), weight.double())[range(len(x)), group] + bias[group]


@pytest.mark.parametrize("function", [grouped_linear, grouped_linear_reference])
@pytest.mark.parametrize(
    "sizes", [(0, 4, 4), (1, 1, 1), (9001, 32, 32), (333, 1, 32), (50, 200, 7), (99, 128, 130), (70, 64, 96)]
)
def test_output_and_gradients_match_float64(function, sizes):
    *leaves, group = make_inputs(*sizes)
    actual = function(*leaves, group)
    expected = compute_expected(*leaves, group)
    assert actual.shape == expected.shape
    assert compute_relative_error(actual, expected) < 1e-5
    grad = torch.randn_like(actual)
    actual_grads = torch.autograd.grad(actual, leaves, grad)
    expected_grads = torch.autograd.grad(expected, leaves, grad.double())
    for actual_grad, expected_grad in zip(actual_grads, expected_grads, strict=True):
        assert compute_relative_error(actual_grad, expected_grad) < 1e-5


def test_gradcheck_passes_in_float64_with_constant_input():
    x, weight, bias, group = make_inputs(12, 3, 2, torch.float64)
    assert torch.autograd.gradcheck(
        lambda *leaves: grouped_linear(x.detach(), *leaves, group), (weight, bias)
    )


@pytest.mark.parametrize("function", [grouped_linear, grouped_linear_reference])
@pytest.mark.parametrize("num_channels", [16, 128])
def test_autocast_casts_the_inputs(function, num_channels):
    x, weight, bias, group = make_inputs(40, num_channels, num_channels)
    with torch.autocast("cpu", torch.bfloat16):
        out = function(x, weight, bias, group)
        out.sum().backward()
    assert out.dtype == torch.bfloat16
    assert weight.grad.dtype == torch.float32
    assert compute_relative_error(out, compute_expected(x, weight, bias, group)) < 2e-2


@pytest.mark.parametrize("code", [-1, 7])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_out_of_range_codes_raise(code, dtype):
    x, weight, bias, group = make_inputs(5, 4, 4, dtype)
    group[2] = code
    with pytest.raises(InputError, match="from 0 to 6"):
        grouped_linear(x, weight, bias, group)


def test_mismatched_shapes_and_dtypes_raise():
    x, weight, bias, group = make_inputs(5, 4, 4)
    with pytest.raises(InputError, match=r"weight \[V, I, O\]"):
        grouped_linear(x[:, :3], weight, bias, group)
    with pytest.raises(InputError, match="same floating-point dtype"):
        grouped_linear(x.double(), weight, bias, group)

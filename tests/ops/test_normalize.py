"""The fused layer normalisation, compared with `F.layer_norm`."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from cograph.ops import normalize_rows


@given(st.sampled_from([0, 1, 7, 3001]), st.sampled_from([1, 37, 40]), st.sampled_from([0.0, 30.0]))
def test_output_and_gradient_match_float64(num_rows, width, offset):
    generator = torch.Generator().manual_seed(num_rows)
    x = (torch.randn(num_rows, 2 * width, generator=generator) + offset)[:, ::2].requires_grad_()
    grad = torch.randn(num_rows, width, generator=generator)
    x_float64 = x.detach().double().requires_grad_()
    actual = normalize_rows(x)
    expected = F.layer_norm(x_float64, (width,))
    torch.testing.assert_close(actual, expected.float(), rtol=1e-4, atol=1e-4)
    (actual_grad,) = torch.autograd.grad(actual, x, grad)
    (expected_grad,) = torch.autograd.grad(expected, x_float64, grad.double())
    torch.testing.assert_close(actual_grad, expected_grad.float(), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("width", [1, 37, 288])
def test_bfloat16_output_equals_rounded_float32(width):
    x = torch.randn(50, width, generator=torch.Generator().manual_seed(0), requires_grad=True)
    expected = normalize_rows(x)
    actual = normalize_rows(x, torch.bfloat16)
    assert torch.equal(actual, expected.bfloat16())
    grad = actual.detach().roll(1, 0)
    actual_grad = torch.autograd.grad(actual, x, grad)
    expected_grad = torch.autograd.grad(expected, x, grad.float())
    torch.testing.assert_close(actual_grad, expected_grad, rtol=1e-2, atol=1e-2)

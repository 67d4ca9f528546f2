"""The statistics, seeding and gradients of the fused dropout."""

import pytest
import torch

from cograph.ops import dropout


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_mask_is_unbiased_uncorrelated_and_reused_in_backward(dtype):
    torch.manual_seed(0)
    x = torch.ones(2000, 3, 64, dtype=dtype, requires_grad=True)
    out = dropout(x, 0.2, True)
    assert out.unique().tolist() == [0, 1.25]
    (dx,) = torch.autograd.grad(out.sum(), x)
    assert torch.equal(dx, out)
    dropped = (out == 0).float()
    dropped_next_call = (dropout(x, 0.2, True) == 0).float()
    assert (dropped.mean((0, 1)) - 0.2).abs().max() < 0.025
    for other in (dropped_next_call, dropped.roll(1, 0), dropped.roll(1, 1), dropped.roll(1, 2)):
        assert (dropped * other).mean() == pytest.approx(0.04, abs=0.002)


def test_dropout_follows_the_seed_adds_the_residual_and_is_off_in_evaluation():
    x, residual = torch.randn(2, 50, 10, generator=torch.Generator().manual_seed(0))
    torch.manual_seed(1)
    expected = residual + dropout(x, 0.5, True)
    torch.manual_seed(1)
    torch.testing.assert_close(dropout(x, 0.5, True, residual), expected)
    assert torch.equal(dropout(x, 0.5, False, residual), residual + x)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64])
@pytest.mark.parametrize("residual_shape", [(301, 37), (37,)])
def test_gradients_with_a_residual_match_an_explicit_mask(dtype, residual_shape):
    torch.manual_seed(0)
    x = torch.randn(37, 301, dtype=dtype).T.requires_grad_()
    residual = torch.randn(residual_shape, requires_grad=True)
    torch.manual_seed(1)
    expected = residual + x * dropout(torch.ones_like(x), 0.5, True)
    torch.manual_seed(1)
    actual = dropout(x, 0.5, True, residual)
    torch.testing.assert_close(
        [actual, *torch.autograd.grad(actual.sin().sum(), (x, residual))],
        [expected, *torch.autograd.grad(expected.sin().sum(), (x, residual))],
    )

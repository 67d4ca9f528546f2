"""Summary statistics of ranges, compared with a loop over the ranges."""

import torch
from hypothesis import given
from hypothesis import strategies as st

from cograph.ops import Ranges, range_summaries

STD_COLUMN = 1


def make_partition(lengths, key_order=None):
    """Return consecutive ranges of these `lengths`."""
    lengths = torch.tensor(lengths, dtype=torch.int64)
    return Ranges(lengths.cumsum(0) - lengths, lengths.cumsum(0), None, key_order)


@given(st.lists(st.integers(0, 6), max_size=8))
def test_output_and_gradient_match_a_loop(lengths):
    torch.manual_seed(0)
    num_points = sum(lengths)
    value = torch.randn(num_points, requires_grad=True)
    time = torch.randn(num_points)
    order = torch.randperm(num_points)
    expected = torch.zeros(len(lengths), 8) + 0 * value.sum()
    for i, rows in enumerate(order.split(lengths) if lengths else []):
        if len(rows):
            x = value[rows]
            t = time[rows]
            std = x.std(correction=0) if len(x) > 1 else x.new_zeros(())
            expected[i] = torch.stack([x.mean(), std, x.min(), x.max(), x[0], x[-1], t[0], t[-1]])
    with torch.autocast("cpu", torch.bfloat16):
        actual = range_summaries(value, time, make_partition(lengths, order))
    torch.testing.assert_close(actual, expected)
    grad = torch.randn_like(actual)
    actual_grad = torch.autograd.grad(actual, value, grad)
    expected_grad = torch.autograd.grad(expected, value, grad)
    torch.testing.assert_close(actual_grad, expected_grad, atol=1e-4, rtol=1e-4)


def test_constant_ranges_have_zero_std_and_finite_gradients():
    value = torch.tensor([0.1] * 7 + [0.0], requires_grad=True)
    out = range_summaries(value, torch.zeros(8), make_partition([7, 1]))
    out.sum().backward()
    assert out[:, STD_COLUMN].tolist() == [0, 0]
    assert value.grad.isfinite().all()
    assert value.grad[7] == 5

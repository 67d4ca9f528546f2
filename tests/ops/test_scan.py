"""Cumulative sums with decay, compared with their recurrence."""

import pytest
import torch

from cograph.ops import compute_decayed_cumsum


def evaluate_recurrence(x, decay):
    rows = []
    total = torch.zeros(decay.size(1), x.size(1), dtype=x.dtype)
    for x_row, decay_row in zip(x, decay, strict=True):
        total = x_row + decay_row.unsqueeze(1) * total
        rows.append(total)
    return torch.stack(rows)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=["kernel", "reference"])
@pytest.mark.parametrize("num_rows", [1, 2, 33, 130])
def test_output_and_gradient_match_the_recurrence(num_rows, dtype):
    torch.manual_seed(num_rows)
    x = torch.randn(num_rows, 5, dtype=dtype, requires_grad=True)
    grad = torch.randn(num_rows, 3, 5, dtype=dtype)
    decay = (2 * torch.rand(num_rows, 3, dtype=dtype)).clamp(max=1) * (torch.rand(num_rows, 1) > 0.1)
    actual = compute_decayed_cumsum(x, decay)
    expected = evaluate_recurrence(x, decay)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(torch.autograd.grad(actual, x, grad), torch.autograd.grad(expected, x, grad))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_empty_input_gives_empty_output(dtype):
    assert compute_decayed_cumsum(torch.zeros(0, 2, dtype=dtype), torch.zeros(0, 3)).shape == (0, 3, 2)

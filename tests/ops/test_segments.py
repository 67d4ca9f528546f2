"""Convolution, pooling and downsampling of packed segments, compared with torch on each segment."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F

from cograph.ops import Segments, convolve_segments, pool_segments

LENGTHS = [3, 0, 1, 131, 2, 17, 0, 300]


def make_segments(lengths):
    """Return segments of which every second one is causal."""
    return Segments.from_lengths(torch.tensor(lengths), torch.arange(len(lengths)) % 2 == 1)


def assert_output_and_gradients_close(function, reference, *shapes, dtype):
    """Compare `function` in `dtype` with `reference` in float64, on random inputs of `shapes`."""
    torch.manual_seed(0)
    leaves = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]
    actual = function(*(leaf.to(dtype) for leaf in leaves)).double()
    expected = reference(*leaves)
    grad = torch.randn_like(expected)
    torch.testing.assert_close(
        [actual, *torch.autograd.grad(actual, leaves, grad)],
        [expected, *torch.autograd.grad(expected, leaves, grad)],
        rtol=1e-4,
        atol=2e-3 if dtype == torch.float32 else 1e-9,
    )


# float64 uses the reference implementation, as do channel counts that differ or are not multiples of 8.
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize(
    ("in_channels", "out_channels", "kernel_size"), [(8, 8, 5), (48, 48, 5), (8, 8, 2), (3, 7, 3)]
)
def test_convolution_matches_conv1d_on_each_segment(in_channels, out_channels, kernel_size, dtype):
    segments = make_segments(LENGTHS)

    def convolve_separately(x, weight, bias):
        outputs = []
        for rows, causal in zip(x.split(LENGTHS), segments.causal, strict=True):
            if len(rows):
                left_padding = kernel_size - 1 if causal else kernel_size // 2
                padded = F.pad(rows.T, (left_padding, kernel_size - 1 - left_padding))
                outputs.append(F.conv1d(padded, weight.mT, bias).T)
        return torch.cat(outputs)

    shapes = (sum(LENGTHS), in_channels), (out_channels, kernel_size, in_channels), (out_channels,)
    function = partial(convolve_segments, segments=segments)
    assert_output_and_gradients_close(function, convolve_separately, *shapes, dtype=dtype)


def test_convolution_is_correct_when_threads_split_a_segment(two_threads):
    function = partial(convolve_segments, segments=make_segments([9_000, 5, 4_000]))
    # In float64, the same function uses the reference implementation.
    assert_output_and_gradients_close(function, function, (13_005, 8), (8, 5, 8), (8,), dtype=torch.float32)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_pooling_returns_mean_maximum_and_last_row(dtype):
    def pool_separately(x):
        segments = [rows if len(rows) else x.new_zeros(1, 5) for rows in x.relu().split(LENGTHS)]
        return torch.stack([torch.stack([rows.mean(0), rows.amax(0), rows[-1]]) for rows in segments])

    def pool_packed(x):
        return pool_segments(x.relu(), make_segments(LENGTHS).ptr)

    assert_output_and_gradients_close(pool_packed, pool_separately, (sum(LENGTHS), 5), dtype=dtype)


def test_downsampling_pairs_rows_within_their_segment():
    segments: Segments = make_segments([3, 0, 4, 1])
    downsampled, pairs = segments.pair_rows()
    assert downsampled.ptr.tolist() == [0, 2, 2, 4, 5]
    assert pairs.tolist() == [[0, 1], [2, 2], [3, 4], [5, 6], [7, 7]]

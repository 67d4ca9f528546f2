"""The CPU backends of attention over ranges, compared with dense float64 attention."""

import pytest
import torch
from dense_attention import build_dense_mask, compute_dense_attention, compute_relative_error
from hypothesis import given
from hypothesis import strategies as st

from cograph.errors import InputError
from cograph.ops import Ranges, attend, range_attention, self_attend

parametrize_backends = pytest.mark.parametrize("backend", ["numba", "tiles"])


@pytest.fixture(autouse=True)
def fixed_seed():
    torch.manual_seed(0)


def make_random_ranges(num_queries, num_keys, max_length, shuffle=True):
    """Return valid ranges that include duplicates, unused keys and empty ranges."""
    start = torch.randint(0, num_keys + 1, (num_queries,)).sort().values
    length = torch.randint(-1, max_length + 1, (num_queries,)).clamp(min=0)
    stop = (start + length).clamp(max=num_keys)
    stop = stop.cummax(0).values if num_queries else stop
    orders = [torch.randperm(num_queries), torch.randperm(num_keys)] if shuffle else []
    return Ranges(start, stop, *orders)


def make_segment_ranges(*lengths):
    """Return ranges in which each point attends to its whole segment."""
    lengths = torch.tensor(lengths)
    stop = lengths.cumsum(0).repeat_interleave(lengths)
    return Ranges(stop - lengths.repeat_interleave(lengths), stop)


def make_inputs(num_queries, num_keys, num_heads=2, head_size=16):
    """Return q, k, v and the gradient of the output."""
    row_counts = num_queries, num_keys, num_keys, num_queries
    return [torch.randn(num_rows, num_heads, head_size) for num_rows in row_counts]


def run_forward_backward(function, q, k, v, grad, *arguments):
    """Return the output and the gradients of q, k and v."""
    leaves = [tensor.detach().requires_grad_() for tensor in (q, k, v)]
    out = function(*leaves, *arguments)
    return out, *torch.autograd.grad(out, leaves, grad.to(out.dtype))


def assert_matches_dense(tensors, ranges, backend, tolerance=1e-5):
    expected_results = run_forward_backward(
        compute_dense_attention, *(tensor.double() for tensor in tensors), ranges
    )
    actual_results = run_forward_backward(attend, *tensors, ranges, backend)
    for actual, expected in zip(actual_results, expected_results, strict=True):
        assert actual.dtype == tensors[0].dtype
        assert actual.shape == expected.shape
        if expected.any():
            assert compute_relative_error(actual, expected) < tolerance
        else:  # the softmax of a single key has zero gradient
            assert (actual.abs() < tolerance).all()


@parametrize_backends
@pytest.mark.parametrize(
    "head_size", [1, 8, 12, 16, *(pytest.param(size, marks=pytest.mark.slow) for size in (24, 32, 72))]
)
def test_matches_dense_for_any_head_size(backend, head_size):
    assert_matches_dense(make_inputs(601, 555, 3, head_size), make_random_ranges(601, 555, 70), backend)


@parametrize_backends
@given(st.integers(0, 40), st.integers(0, 700), st.integers(0, 90), st.booleans(), st.integers(0, 999))
def test_matches_dense_for_any_lengths(backend, num_queries, num_keys, max_length, shuffle, seed):
    torch.manual_seed(seed)
    tensors = make_inputs(num_queries, num_keys)
    assert_matches_dense(tensors, make_random_ranges(num_queries, num_keys, max_length, shuffle), backend)


@parametrize_backends
@pytest.mark.parametrize("num_threads", [1, 3])
@pytest.mark.parametrize("lengths", [(1,), (1, 70, 2, 1, 33) * 12, (700, 3, 300)])
def test_matches_dense_for_any_thread_count(backend, num_threads, lengths):
    previous_count = torch.get_num_threads()
    torch.set_num_threads(num_threads)
    try:
        assert_matches_dense(make_inputs(sum(lengths), sum(lengths)), make_segment_ranges(*lengths), backend)
    finally:
        torch.set_num_threads(previous_count)


@parametrize_backends
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.bfloat16, 3e-2), (torch.float16, 4e-3)])
def test_matches_dense_in_half_precision(backend, dtype, tolerance):
    tensors = [tensor.to(dtype) for tensor in make_inputs(300, 280)]
    assert_matches_dense(tensors, make_random_ranges(300, 280, 40), backend, tolerance)


def test_bfloat16_equals_float32_rounded_once():
    tensors = [tensor.bfloat16() for tensor in make_inputs(100, 90)]
    ranges = make_random_ranges(100, 90, 30)
    float32_results = run_forward_backward(attend, *(tensor.float() for tensor in tensors), ranges)
    for actual, expected in zip(run_forward_backward(attend, *tensors, ranges), float32_results, strict=True):
        assert torch.equal(actual, expected.bfloat16())


def test_float64_keeps_its_precision():
    tensors = [tensor.double() for tensor in make_inputs(99, 120)]
    assert_matches_dense(tensors, make_random_ranges(99, 120, 30), backend=None, tolerance=1e-12)


@pytest.mark.parametrize(("scale", "offset"), [(4, 0), (30, 0), (1, 30), (1, 1e4)])
def test_large_logits_stay_accurate(scale, offset):
    q, k, v, grad = make_inputs(300, 300)
    q = q * scale
    k = k * scale
    q[..., 0] = offset  # channel 0 shifts all logits equally, and is left out of the comparison
    k[..., 0] = -offset
    ranges = make_segment_ranges(100, 150, 50)
    expected_results = run_forward_backward(
        compute_dense_attention, q.double(), k.double(), v.double(), grad, ranges
    )
    actual_results = run_forward_backward(attend, q, k, v, grad, ranges)
    for actual, expected in zip(actual_results, expected_results, strict=True):
        assert compute_relative_error(actual[..., 1:], expected[..., 1:]) < 1e-5


@parametrize_backends
def test_long_ranges_stay_accurate(backend):
    ranges = Ranges(torch.arange(20), torch.arange(20) + 29_981)
    q, k, v, grad = make_inputs(20, 30_000, num_heads=1)
    assert_matches_dense([q, k, v + 1, grad], ranges, backend)


@parametrize_backends
@pytest.mark.parametrize(
    "change_layout",
    [
        pytest.param(lambda x: x.transpose(0, 1).contiguous().transpose(0, 1), id="head-major"),
        pytest.param(lambda x: x.permute(2, 1, 0).contiguous().permute(2, 1, 0), id="channel-major"),
        pytest.param(lambda x: torch.cat([x, x], 2)[..., 3:19], id="sliced"),
        pytest.param(lambda x: x[:, :1].expand(x.shape), id="expanded"),
    ],
)
def test_matches_dense_for_strided_inputs(backend, change_layout):
    tensors = [change_layout(tensor) for tensor in make_inputs(70, 50)]
    assert_matches_dense(tensors, make_random_ranges(70, 50, 20), backend)


@parametrize_backends
@pytest.mark.parametrize("head_size", [16, 12])
def test_self_attend_equals_attend(backend, head_size):
    qkv = torch.randn(90, 3, 2, head_size, requires_grad=True)
    ranges = make_random_ranges(90, 90, 20)
    actual = self_attend(qkv, ranges, backend)
    expected = attend(*qkv.unbind(1), ranges, backend)
    assert torch.equal(actual, expected)
    (actual_grad,) = torch.autograd.grad(actual.square().sum(), qkv)
    (expected_grad,) = torch.autograd.grad(expected.square().sum(), qkv)
    assert torch.equal(actual_grad, expected_grad)


@parametrize_backends
@pytest.mark.parametrize("extreme_value", [torch.nan, torch.inf, 3e38])
@pytest.mark.parametrize("input_index", range(4), ids=["q", "k", "v", "grad"])
def test_extreme_values_do_not_leak_between_observations(backend, extreme_value, input_index):
    tensors = make_inputs(40, 40)
    ranges = make_segment_ranges(13, 6, 21)
    expected_results = run_forward_backward(attend, *tensors, ranges, backend)
    modified_rows = slice(13, 19)
    other_rows = torch.cat([torch.arange(13), torch.arange(19, 40)])
    tensors[input_index][modified_rows] = extreme_value
    actual_results = run_forward_backward(attend, *tensors, ranges, backend)
    for actual, expected in zip(actual_results, expected_results, strict=True):
        torch.testing.assert_close(actual[other_rows], expected[other_rows])
    if extreme_value != 3e38:
        assert not all(result[modified_rows].isfinite().all() for result in actual_results)


@parametrize_backends
def test_unused_keys_and_empty_ranges_give_exact_zeros(backend):
    ranges = Ranges(torch.tensor([5, 9, 9, 400, 900]), torch.tensor([9, 9, 12, 403, 900]))
    mask = build_dense_mask(ranges, 1000)
    query_mask = mask.any(1)
    key_mask = mask.any(0)
    q, k, v, grad = make_inputs(5, 1000)
    q[~query_mask] = k[~key_mask] = v[~key_mask] = torch.nan
    out, dq, dk, dv = run_forward_backward(attend, q, k, v, grad, ranges, backend)
    for result, is_used in ((out, query_mask), (dq, query_mask), (dk, key_mask), (dv, key_mask)):
        assert result.isfinite().all()
        assert result[is_used].all()
        assert not result[~is_used].any()


@parametrize_backends
@given(
    st.lists(
        st.tuples(*[st.integers(-3, 40) | st.integers(-(2**63), 2**63 - 1)] * 4), min_size=1, max_size=30
    )
)
def test_invalid_ranges_cause_no_out_of_bounds_access(backend, rows):
    ranges = Ranges(*torch.tensor(rows).unbind(1))
    padded = torch.full((4, len(rows) + 100, 2, 16), torch.nan)
    tensors = padded[:, 50:-50].fill_(1.0)
    # Every row of the results is written only if the orders are permutations.
    for result in run_forward_backward(attend, *tensors, Ranges(ranges.start, ranges.stop), backend):
        assert result.isfinite().all()
    run_forward_backward(attend, *tensors, ranges, backend)
    assert padded.isnan().sum() == 4 * 100 * 2 * 16


@pytest.mark.parametrize(
    ("start", "stop", "message"),
    [
        ([1, 0], [2, 2], "never decrease"),
        ([0, 0], [2, 1], "never decrease"),
        ([-1, 0], [2, 2], "out of bounds"),
        ([0, 0], [2, 4], "out of bounds"),
        ([0, 2], [1, 1], "out of bounds"),
        ([0], [1], "one int64 for each"),
        ([0.0, 0.0], [1.0, 1.0], "must be int64"),
    ],
)
def test_invalid_ranges_raise(start, stop, message):
    q, k, v, _ = make_inputs(2, 3)
    with pytest.raises(InputError, match=message):
        range_attention(q, k, v, torch.tensor(start), torch.tensor(stop))


def test_invalid_tensors_and_backends_raise():
    q, k, v, _ = make_inputs(2, 3)
    start = torch.tensor([0, 1])
    stop = torch.tensor([2, 3])
    for tensors, backend, message in [
        ((q[0], k, v), None, "shape"),
        ((q, k, v[:2]), None, "shape"),
        ((q[..., :8], k, v), None, "shape"),
        ((q, k.double(), v), None, "floating-point"),
        ((q.long(), k.long(), v.long()), None, "floating-point"),
        ((q.numpy(), k, v), None, "must be tensors"),
        ((q, k, v), "fast", "backend must be"),
        ((q.double(), k.double(), v.double()), "numba", "backend='tiles'"),
    ]:
        with pytest.raises(InputError, match=message):
            range_attention(*tensors, start, stop, backend)


@parametrize_backends
def test_autocast_casts_the_inputs(backend):
    q, k, v, _ = make_inputs(50, 50)
    q.requires_grad_()
    ranges = make_segment_ranges(20, 30)
    with torch.autocast("cpu", torch.bfloat16):
        out = range_attention(q, k.bfloat16(), v, ranges.start.int(), ranges.stop.int(), backend)
        out.sum().backward()
    assert out.dtype == torch.bfloat16
    assert q.grad.dtype == torch.float32
    assert compute_relative_error(out, compute_dense_attention(q, k, v, ranges)) < 3e-2

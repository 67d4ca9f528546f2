"""The Triton attention kernels, compared with dense float64 attention. These also run in the interpreter."""

import pytest
import torch
from dense_attention import compute_dense_attention, compute_relative_error

from cograph.ops import Ranges

attention = pytest.importorskip("cograph.ops.triton.attention")
pytestmark = pytest.mark.gpu

TOLERANCE = {torch.float32: 1e-5, torch.float16: 3e-3, torch.bfloat16: 2e-2}


@pytest.fixture
def generator():
    return torch.Generator().manual_seed(0)


@pytest.fixture
def size_factor(device):
    """The factor by which inputs are larger on CUDA than in the slow interpreter."""
    return 13 if device.type == "cuda" else 1


def make_random_ranges(num_queries, num_keys, max_length, generator, shuffle=True):
    """Return valid ranges that include overlaps, unused keys and empty ranges."""
    start = torch.randint(num_keys + 1, (num_queries,), generator=generator).sort().values
    length = torch.randint(-max_length, max_length + 1, (num_queries,), generator=generator).clamp(min=0)
    stop = (start + length).clamp(max=num_keys).cummax(0).values
    start[: num_queries // 10] = stop[: num_queries // 10] = 0
    if not shuffle:
        return Ranges(start, stop)
    query_order = torch.randperm(num_queries, generator=generator)
    key_order = torch.randperm(num_keys, generator=generator)
    return Ranges(start, stop, query_order, key_order)


def make_inputs(num_queries, num_keys, num_heads, head_size, dtype, generator):
    """Return q, k, v and the gradient of the output."""
    row_counts = num_queries, num_keys, num_keys, num_queries
    return [
        torch.randn(num_rows, num_heads, head_size, generator=generator).to(dtype) for num_rows in row_counts
    ]


def run_kernels(tensors, ranges, device):
    """Return the output and the three gradients, using views into NaN padding that must stay unmodified."""
    ranges = Ranges(*(None if column is None else column.to(device) for column in ranges))
    *differentiable, _ = tensors
    buffers = [
        x.new_full((len(x) + 2, 3, *x.shape[1:]), torch.nan, device=device) for x in tensors + differentiable
    ]
    q, k, v, grad, *gradients = (buffer[1:-1, 1] for buffer in buffers)
    for view, x in zip((q, k, v, grad), tensors, strict=True):
        view.copy_(x)
    out, lse = attention.forward(q, k, v, ranges)
    attention.backward(grad, q, k, v, out, lse, ranges, *gradients)
    for buffer in buffers:
        assert buffer[[0, -1]].isnan().all()
        assert buffer[:, [0, 2]].isnan().all()
    return [x.cpu() for x in (out, *gradients)]


def run_dense(tensors, ranges):
    *differentiable, grad = tensors
    leaves = [x.double().requires_grad_() for x in differentiable]
    out = compute_dense_attention(*leaves, ranges)
    return [out, *torch.autograd.grad(out, leaves, grad.double())]


def assert_matches_dense(tensors, ranges, device, tolerance_factor=1):
    for actual, expected in zip(
        run_kernels(tensors, ranges, device), run_dense(tensors, ranges), strict=True
    ):
        assert actual.dtype == tensors[0].dtype
        assert compute_relative_error(actual, expected) < tolerance_factor * TOLERANCE[actual.dtype]


@pytest.mark.parametrize(
    ("num_heads", "head_size", "dtype"),
    [
        *[(*shape, dtype) for shape in [(8, 32), (4, 16)] for dtype in TOLERANCE],
        *[
            (*shape, dtype)
            for shape in [(4, 8), (3, 5), (1, 48), (1, 128), (1, 200)]
            for dtype in (torch.float32, torch.bfloat16)
        ],
    ],
    ids=str,
)
def test_output_and_gradients_match_dense(num_heads, head_size, dtype, device, size_factor, generator):
    if device.type == "cpu":
        if dtype == torch.bfloat16:
            pytest.skip("the interpreter has no bfloat16 arithmetic")
        num_heads = min(num_heads, 2)
    num_queries = 70 * size_factor
    num_keys = 83 * size_factor
    tensors = make_inputs(num_queries, num_keys, num_heads, head_size, dtype, generator)
    assert_matches_dense(tensors, make_random_ranges(num_queries, num_keys, 40, generator), device)


@pytest.mark.parametrize(("num_queries", "num_keys"), [(1, 2), (1, 150), (150, 2), (64, 64), (65, 129)])
def test_matches_dense_at_tile_boundaries_without_orders(num_queries, num_keys, device, generator):
    tensors = make_inputs(num_queries, num_keys, 1, 16, torch.float32, generator)
    ranges = Ranges(torch.zeros(num_queries).long(), torch.full((num_queries,), num_keys))
    assert_matches_dense(tensors, ranges, device)


def test_long_ranges_stay_accurate(device, size_factor, generator):
    num_keys = 20 * size_factor**3 + 200
    tensors = make_inputs(3, num_keys, 1, 16, torch.float32, generator)
    ranges = Ranges(torch.tensor([0, 0, num_keys // 2]), torch.tensor([num_keys // 2, num_keys, num_keys]))
    assert_matches_dense(tensors, ranges, device)


def test_large_scores_do_not_overflow(device, generator):
    q, k, v, grad = make_inputs(50, 50, 1, 16, torch.float32, generator)
    ranges = make_random_ranges(50, 50, 20, generator, shuffle=False)
    assert_matches_dense([100 * q, k, v, grad], ranges, device, tolerance_factor=30)


def test_empty_ranges_give_zeros(device, generator):
    start = stop = torch.arange(40)
    results = run_kernels(make_inputs(40, 40, 1, 16, torch.float32, generator), Ranges(start, stop), device)
    assert all((result == 0).all() for result in results)


@pytest.mark.filterwarnings("ignore:invalid value")  # from NumPy, in the interpreter
@pytest.mark.parametrize(
    ("num_heads", "head_size", "dtype"), [(4, 16, torch.float32), (8, 32, torch.float16)], ids=str
)
def test_non_finite_value_affects_only_ranges_that_contain_it(num_heads, head_size, dtype, device, generator):
    q, k, v, _ = make_inputs(40, 40, num_heads if device.type == "cuda" else 1, head_size, dtype, generator)
    order = torch.arange(40)
    start = order // 10 * 10
    ranges = Ranges(start, start + 10, order, order)
    expected = compute_dense_attention(q, k, v, ranges)
    k[12] = torch.nan
    v[13] = torch.nan
    v[35] = torch.inf
    device_ranges = Ranges(*(column.to(device) for column in ranges))
    out, _ = attention.forward(q.to(device), k.to(device), v.to(device), device_ranges)
    actual = out.cpu()
    is_unaffected = start % 20 == 0
    assert compute_relative_error(actual[is_unaffected], expected[is_unaffected]) < TOLERANCE[dtype]
    assert not actual[~is_unaffected].isfinite().any()


def test_forward_returns_the_log_sum_exp(device, generator):
    q, k, v, _ = (x.to(device) for x in make_inputs(5, 40, 1, 16, torch.float32, generator))
    start = torch.zeros(5, dtype=torch.long, device=device)
    _, lse = attention.forward(q, k, v, Ranges(start, start + 40))
    logits = q.squeeze(1).double() @ k.squeeze(1).double().T / 4
    assert compute_relative_error(lse, logits.logsumexp(1, keepdim=True)) < 1e-6


def test_matches_dense_for_strided_inputs(device, generator):
    *differentiable, _ = make_inputs(30, 30, 4, 16, torch.float32, generator)
    ranges = make_random_ranges(30, 30, 10, generator)
    expected_results = run_dense([*differentiable, torch.ones(30, 4, 16)], ranges)
    q, k, v = (x.to(device).permute(2, 1, 0).contiguous().permute(2, 1, 0) for x in differentiable)
    strided_ranges = Ranges(*torch.stack(ranges, 1).to(device).unbind(1))
    gradients = [torch.full_like(x, torch.nan) for x in (q, k, v)]
    out, lse = attention.forward(q, k, v, strided_ranges)
    attention.backward(q.new_ones(()).expand(30, 4, 16), q, k, v, out, lse, strided_ranges, *gradients)
    for actual, expected in zip((out, *gradients), expected_results, strict=True):
        assert compute_relative_error(actual.cpu(), expected) < 1e-5


@pytest.mark.parametrize("max_index", [60, 2**40])
def test_invalid_ranges_cause_no_out_of_bounds_access(max_index, device, generator):
    tensors = make_inputs(50, 50, 4, 16, torch.float32, generator)
    start, stop, invalid_order = torch.randint(-max_index, max_index, (3, 50), generator=generator)
    out, dq, *_ = run_kernels(tensors, Ranges(start, stop, torch.arange(50), invalid_order), device)
    assert out.isfinite().all()  # an out-of-bounds read would have loaded a NaN
    assert dq.isfinite().all()
    run_kernels(tensors, Ranges(start, stop, invalid_order, invalid_order), device)

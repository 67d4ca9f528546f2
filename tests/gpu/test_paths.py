"""Every attention backend on CUDA, through the public operators and `PointAttentionConv`."""

import copy

import pytest
import torch
from dense_attention import compute_dense_attention, compute_relative_error

from cograph.data import INTER, POINT, ranges_of
from cograph.datasets import simulate_icu, simulate_wearable
from cograph.nn import PointAttentionConv
from cograph.ops import Ranges, attend, range_attention, ranges_to_edges, self_attend, triton
from cograph.transforms import TimeGraph

pytestmark = pytest.mark.gpu

TOLERANCE = {torch.float32: 1e-5, torch.float16: 3e-3, torch.bfloat16: 2e-2, torch.float64: 1e-12}


@pytest.fixture
def icu_batch(device):
    torch.manual_seed(0)
    return simulate_icu(3).collate(slice(None)).to(device)


@pytest.fixture(params=[0, 1], ids=["intra", "inter"])
def ranges(request, icu_batch):
    return ranges_of(icu_batch)[request.param]


@pytest.fixture
def triton_required(device):
    if not triton.is_available(device):
        pytest.skip("needs Triton and an Ampere or later GPU")


def run_forward_backward(function, x, grad):
    x = x.detach().requires_grad_()
    out = function(x)
    return out, *torch.autograd.grad(out, x, grad.to(out))


@pytest.mark.parametrize("dtype", TOLERANCE, ids=str)
@pytest.mark.parametrize("backend", [None, "tiles"], ids=["default", "tiles"])
def test_operator_equals_dense_attention(backend, dtype, ranges, device):
    qkv = torch.randn(len(ranges.start), 3, 8, 32, device=device).to(dtype)
    grad = torch.randn_like(qkv[:, 0])
    expected_results = run_forward_backward(
        lambda x: compute_dense_attention(*x.unbind(1), ranges), qkv.double(), grad
    )
    for function in (
        lambda x: self_attend(x, ranges, backend),
        lambda x: attend(*x.unbind(1), ranges, backend),
    ):
        for actual, expected in zip(run_forward_backward(function, qkv, grad), expected_results, strict=True):
            assert actual.dtype == dtype
            assert compute_relative_error(actual, expected) < TOLERANCE[dtype]


def test_head_size_above_the_triton_limit_falls_back(device):
    q, k, v = torch.randn(3, 20, 1, 320, device=device)
    start = torch.arange(20, device=device) // 2
    expected = compute_dense_attention(q, k, v, Ranges(start, start + 5))
    assert compute_relative_error(range_attention(q, k, v, start, start + 5), expected) < 1e-5


@pytest.mark.parametrize("edges", ["sorted", "shuffled"])
def test_message_passing_equals_the_fused_layer_on_the_cpu(edges, ranges, device):
    layer = PointAttentionConv(24, 64, heads=4)
    x = torch.randn(len(ranges.start), 24)
    grad = torch.randn(len(ranges.start), 64)
    expected_results = run_forward_backward(
        lambda x: layer(x, Ranges(*(column.cpu() for column in ranges))), x, grad
    )
    edge_index = ranges_to_edges(ranges)
    _, target = edge_index
    sort_keys = target if edges == "sorted" else torch.rand(edge_index.size(1), device=device)
    edge_index = edge_index[:, sort_keys.argsort()]
    device_layer = copy.deepcopy(layer).to(device)
    actual_results = run_forward_backward(lambda x: device_layer(x, edge_index), x.to(device), grad)
    for actual, expected in zip(actual_results, expected_results, strict=True):
        assert compute_relative_error(actual.cpu(), expected) < 2e-5


def test_torch_cluster_finds_the_same_edges(icu_batch):
    pytest.importorskip("torch_cluster")
    expected = TimeGraph(edges=True, search="sweep")(icu_batch)
    actual = TimeGraph(edges=True, search="torch_cluster")(icu_batch)
    assert actual[INTER].edge_index.device == icu_batch[POINT].x.device
    assert torch.equal(actual[INTER].edge_index, expected[INTER].edge_index)


@pytest.mark.usefixtures("triton_required")
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_triton_is_deterministic_and_does_not_synchronize(dtype, device, forbid_sync):
    batch = simulate_wearable(16).collate(slice(None)).to(device)
    qkv = torch.randn(batch[POINT].num_nodes, 3, 8, 32, device=device).to(dtype)
    grad = torch.randn_like(qkv[:, 0])
    for ranges in ranges_of(batch):
        with forbid_sync():
            first, *others = (
                run_forward_backward(lambda x, r=ranges: self_attend(x, r), qkv, grad) for _ in range(4)
            )
        assert all(torch.equal(a, b) for other in others for a, b in zip(first, other, strict=True))


@pytest.mark.usefixtures("triton_required")
def test_offsets_beyond_32_bits_are_correct(device):
    num_points = 2**31 // (3 * 8 * 32) + 1000
    free_bytes, _ = torch.cuda.mem_get_info()
    if free_bytes < 20e9:
        pytest.skip("needs 20 GB of free GPU memory")
    qkv = torch.randn(num_points, 3, 8, 32, device=device, dtype=torch.bfloat16)
    position = torch.arange(num_points, device=device)
    ranges = Ranges(position // 10 * 10, (position // 10 * 10 + 10).clamp(max=num_points), position, position)
    actual_results = run_forward_backward(lambda x: self_attend(x, ranges), qkv, qkv[:, 0])

    tail_start = (num_points - 200) // 10 * 10
    tail_ranges = Ranges(ranges.start[tail_start:] - tail_start, ranges.stop[tail_start:] - tail_start)
    expected_results = run_forward_backward(
        lambda x: compute_dense_attention(*x.unbind(1), tail_ranges),
        qkv[tail_start:].double(),
        qkv[tail_start:, 0],
    )
    errors = [
        compute_relative_error(actual[tail_start:], expected)
        for actual, expected in zip(actual_results, expected_results, strict=True)
    ]
    del qkv, actual_results
    torch.cuda.empty_cache()
    assert max(errors) < TOLERANCE[torch.bfloat16]

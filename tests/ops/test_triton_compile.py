"""The Triton kernels compile for Ampere and Hopper, with the arguments of their actual launches."""

import re
from types import SimpleNamespace

import pytest
import torch

from cograph import ops
from cograph.ops import Ranges

triton = pytest.importorskip("triton")
attention = pytest.importorskip("cograph.ops.triton.attention")
search = pytest.importorskip("cograph.ops.triton.search")
pytestmark = pytest.mark.slow

MIN_SHARED_MEMORY_BYTES = 99 * 1024  # sm_86 and sm_89


@pytest.fixture(params=[80, 90], ids=["sm_80", "sm_90"])
def compiled_kernels(request, monkeypatch):
    """A list to which each launch appends its kernel, built for a mock GPU instead of being run."""
    target = triton.backends.compiler.GPUTarget("cuda", request.param, 32)
    mock_driver = SimpleNamespace(
        get_current_device=lambda: request.param,
        get_current_stream=lambda device: 0,
        get_current_target=lambda: target,
    )
    kernels = []

    def make_launcher(kernel, grid):
        return lambda *args, **options: kernels.append(kernel.warmup(*args, grid=grid, **options))

    monkeypatch.setattr(triton.runtime.driver, "_active", mock_driver)
    monkeypatch.setattr(triton.JITFunction, "__getitem__", make_launcher)
    monkeypatch.setattr(attention, "supports_attention", lambda q: True)
    return kernels


def launch_attention(num_points, num_heads, head_size, dtype, has_orders=True):
    qkv, gradient = torch.empty(2, num_points, 3, num_heads, head_size, dtype=dtype)
    position = torch.arange(num_points)
    ranges = Ranges(position, position + 1, *([position] * 2 if has_orders else []))
    out, lse = attention.forward(*qkv.unbind(1), ranges)
    attention.backward(out, *qkv.unbind(1), out, lse, ranges, *gradient.unbind(1))


@pytest.mark.parametrize(
    ("num_heads", "head_size", "dtype", "has_orders"),
    [
        (8, 32, torch.float32, True),
        (8, 32, torch.bfloat16, True),
        (4, 8, torch.float16, False),
        (1, 256, torch.float32, False),
    ],
    ids=str,
)
def test_attention_uses_tensor_cores_and_no_atomics(
    compiled_kernels, num_heads, head_size, dtype, has_orders
):
    launch_attention(100, num_heads, head_size, dtype, has_orders)
    assert len(compiled_kernels) == 3
    for kernel in compiled_kernels:
        ptx = kernel.asm["ptx"]
        assert kernel.asm["cubin"]
        assert "mma." in ptx.replace("mma_async", "mma")
        assert not re.search(r"\s(atom|red)\.", ptx)
        assert kernel.metadata.shared <= MIN_SHARED_MEMORY_BYTES


def test_attention_compiles_once_for_all_lengths(compiled_kernels):
    for num_points in (1, 16, 100, 4097):
        launch_attention(num_points, 8, 32, torch.bfloat16)
    assert len({kernel.hash for kernel in compiled_kernels}) == 3


def test_search_compiles_once_for_all_lengths(compiled_kernels):
    for num_points in (1, 16, 1001):
        zeros = torch.zeros(num_points, dtype=torch.long)
        search.find_neighbors(
            zeros.double(), zeros, zeros, torch.zeros(1).double(), torch.ones(1, 4).double()
        )
    assert len({kernel.hash for kernel in compiled_kernels}) == 2
    assert all(kernel.asm["cubin"] for kernel in compiled_kernels)


def launch_layer_operators(num_points):
    segments = ops.Segments.from_lengths(torch.tensor([num_points, 0]), torch.tensor([True, False]))
    x = torch.zeros(num_points, 24, requires_grad=True)
    time = torch.arange(num_points).double()
    weight = torch.zeros(2, 24, 24, requires_grad=True)
    outputs = [
        ops.normalize_rows(x, torch.bfloat16),
        *ops.normalize.add_and_normalize(x, x.bfloat16(), 0.5, torch.bfloat16),
        ops.dropout(x.bfloat16(), 0.5, True, x),
        ops.grouped_linear(x, weight, weight[:, 0], segments.segment_index),
        ops.pool_segments(x, segments.ptr),
        ops.convolve_segments(x, weight.transpose(0, 1), weight[0, 0], segments),
        ops.compute_decayed_cumsum(x, x[:, :2]),
    ]
    sum(out.sum() for out in outputs).backward()
    ops.compute_temporal_features(time.float(), time, torch.ones(2), segments)
    ops.find_latest_points(
        time, segments.ptr[:-1, None], segments.ptr[1:, None], ops.TimeGrid(time, segments)
    )


def test_layer_kernels_have_no_atomics_and_compile_once_for_similar_lengths(compiled_kernels, monkeypatch):
    monkeypatch.setattr(ops.triton, "is_available", lambda device: True)
    launch_layer_operators(600)
    first_kernels = {kernel.hash: kernel for kernel in compiled_kernels}
    launch_layer_operators(1024)
    assert {kernel.hash for kernel in compiled_kernels} == first_kernels.keys()
    assert len({kernel.name for kernel in compiled_kernels}) == 11
    for kernel in first_kernels.values():
        assert kernel.asm["cubin"]
        assert not re.search(r"\s(atom|red)\.", kernel.asm["ptx"])

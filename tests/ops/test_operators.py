"""The operators under `torch.library.opcheck`, `torch.compile` and fake tensors."""

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch._subclasses import FakeTensorMode

from cograph import ops
from cograph.errors import InputError

# opcheck reads the gradient of a non-leaf tensor. torch hides that warning, but not where it is an error.
allow_non_leaf_grad = pytest.mark.filterwarnings("ignore:The .grad attribute of a Tensor:UserWarning")


def make_search_arguments(num_points, num_observations):
    """Return time, variate, batch, tolerance and rule for `find_neighbors`."""
    torch.manual_seed(num_points)
    variate = torch.randint(0, 4, (num_points,))
    batch = torch.randint(0, num_observations, (num_points,))
    time = torch.rand(num_points).double()
    rule = torch.tensor([[5.0, -1, 0, 0]] * num_observations).double()
    return time, variate, batch, torch.zeros(num_observations).double(), rule


def make_leaves(*shapes):
    return [torch.randn(shape, requires_grad=True) for shape in shapes]


@pytest.mark.slow
@allow_non_leaf_grad
@pytest.mark.parametrize(("backend", "head_size"), [("numba", 16), ("numba", 12), ("tiles", 16)])
def test_attention_passes_opcheck(backend, head_size):
    ranges, _ = ops.find_neighbors(*make_search_arguments(30, 2))
    q, k, v, qkv = make_leaves(*[(30, 2, head_size)] * 3, (30, 3, 2, head_size))
    torch.library.opcheck(torch.ops.cograph.range_attention, (q, k, v, *ranges, backend, True))
    torch.library.opcheck(torch.ops.cograph.self_range_attention, (qkv, *ranges, backend))


@pytest.mark.slow
@allow_non_leaf_grad
def test_search_and_grouped_linear_pass_opcheck():
    arguments = make_search_arguments(30, 2)
    torch.library.opcheck(torch.ops.cograph.find_neighbors, arguments)
    _, variate, *_ = arguments
    for width in (5, 128):
        leaves = make_leaves((30, width), (4, width, width), (4, width))
        torch.library.opcheck(torch.ops.cograph.grouped_linear, (*leaves, variate))


@pytest.mark.slow
def test_one_compiled_graph_handles_all_sizes():
    def run_model(x, weight, bias, time, variate, batch, tolerance, rule):
        intra, inter = ops.find_neighbors(time, variate, batch, tolerance, rule)
        qkv = ops.grouped_linear(x, weight, bias, variate).view(-1, 3, 2, 16)
        out = ops.self_attend(qkv, intra) + ops.range_attention(*qkv.unbind(1), inter.start, inter.stop)
        rows = torch.arange(x.size(0))
        return out.sum((1, 2)) + ops.range_summaries(x[:, 0], x[:, 1], ops.Ranges(rows, rows + 1)).sum(1)

    counter = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(run_model, backend=counter, fullgraph=True, dynamic=True)
    for num_points, num_observations in [(30, 2), (47, 5), (300, 9)]:
        arguments = make_search_arguments(num_points, num_observations)
        leaves = make_leaves((num_points, 7), (4, 7, 96), (4, 96))
        actual = compiled(*leaves, *arguments)
        expected = run_model(*leaves, *arguments)
        torch.testing.assert_close(actual, expected)
        actual_grads = torch.autograd.grad(actual.sum(), leaves)
        expected_grads = torch.autograd.grad(expected.sum(), leaves)
        torch.testing.assert_close(actual_grads, expected_grads, atol=1e-3, rtol=1e-4)
    assert counter.frame_count == 1


@pytest.mark.slow
def test_compiled_attention_raises_on_invalid_ranges():
    compiled = torch.compile(ops.range_attention, backend="aot_eager", fullgraph=True)
    with pytest.raises(InputError, match="never decrease"):
        compiled(*make_leaves(*[(2, 1, 16)] * 3), torch.tensor([1, 0]), torch.tensor([2, 2]))


def test_fake_tensors_do_not_reach_a_kernel():
    with FakeTensorMode():
        x = ops.dropout(ops.normalize_rows(torch.empty(9, 24)), 0.5, True)
        rows = torch.arange(9)
        assert ops.self_attend(x.view(9, 3, 1, 8), ops.Ranges(rows, rows + 1)).shape == (9, 1, 8)

"""The ONNX translation of each operator, against the operator itself."""

import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from torch.export import Dim

from cograph.data.neighbors import NeighborRule
from cograph.ops import Ranges, attend, find_neighbors, grouped_linear, pool_segments
from cograph.ops.reference.grid_lookup import _bisect_ranges
from cograph.ops.reference.scan import decayed_cumsum_reference

onnxruntime = pytest.importorskip("onnxruntime")
pytestmark = pytest.mark.slow

NUM_VARIATES = 3
RULES = [
    NeighborRule(k=4, intra_k=3),
    NeighborRule(k=5, intra_k=1, causal=True),
    NeighborRule(radius=0.3),
    NeighborRule(radius=0.2, causal=True),
]
SEEDS = st.integers(0, 2**32 - 1)


class FunctionModule(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, inputs):
        return self.function(*inputs)


def convert_function(function, example_inputs, rule=RULES[0]):
    """Return a function that runs `function` in ONNX Runtime, for any number of rows."""
    import onnx_ir

    from cograph.export.conversion import convert_program
    from cograph.export.translations import create_translations

    shapes = [{0: Dim.AUTO} for _ in example_inputs]
    program = torch.export.export(FunctionModule(function), (list(example_inputs),), dynamic_shapes=(shapes,))
    model = convert_program(program, create_translations(rule, NUM_VARIATES))
    session = onnxruntime.InferenceSession(onnx_ir.to_proto(model).SerializeToString())
    names = [entry.name for entry in session.get_inputs()]

    def run_session(*inputs):
        outputs = session.run(None, {name: x.numpy() for name, x in zip(names, inputs, strict=True)})
        return tuple(map(torch.from_numpy, outputs))

    return run_session


def make_points(size, seed):
    """Return sorted points of two observations, whose times tie up to rounding."""
    rng = np.random.default_rng(seed)
    batch = np.sort(rng.integers(2, size=size))
    time = rng.integers(1 + rng.integers(2 * size), size=size) * 0.1 + 7.3 - 7.3
    time = np.where(rng.random(size) < 0.3, np.nextafter(time, np.inf), time)
    time = time[np.lexsort((time, batch))]
    return tuple(
        map(torch.from_numpy, (time, rng.integers(NUM_VARIATES, size=size), batch, np.full(2, 1e-12)))
    )


def search_neighbors(rule, time, variate, batch, tolerance):
    intra, inter = find_neighbors(time, variate, batch, tolerance, rule.to_tensor(2, time.device))
    return *intra[:3], *inter[:3]


@pytest.fixture(scope="module", params=RULES)
def rule(request):
    return request.param


@pytest.fixture(scope="module")
def run_search(rule):
    return convert_function(lambda *inputs: search_neighbors(rule, *inputs), make_points(9, 0), rule)


@given(size=st.integers(1, 60), seed=SEEDS)
def test_search_finds_the_ranges_of_the_kernel(rule, run_search, size, seed):
    points = make_points(size, seed)
    torch.testing.assert_close(run_search(*points), search_neighbors(rule, *points))


def make_attention_inputs(query_count, key_count, seed):
    generator = torch.Generator().manual_seed(seed)
    bounds = torch.randint(key_count + 1, (2, query_count), generator=generator).sort(1).values
    q, k, v = (torch.randn(count, 2, 4, generator=generator) for count in (query_count, key_count, key_count))
    orders = (torch.randperm(count, generator=generator) for count in (query_count, key_count))
    return q, k, v, bounds.amin(0) // 2, bounds.amax(0), *orders


def apply_attention(q, k, v, *ranges):
    return (attend(q, k, v, Ranges(*ranges)),)


@pytest.fixture(scope="module")
def run_attention():
    return convert_function(apply_attention, make_attention_inputs(5, 7, 0))


@given(query_count=st.integers(1, 70), key_count=st.integers(1, 50), seed=SEEDS)
@example(query_count=300, key_count=60_000, seed=0)  # several iterations of the loop
def test_attention_equals_the_kernel(run_attention, query_count, key_count, seed):
    inputs = make_attention_inputs(query_count, key_count, seed)
    torch.testing.assert_close(run_attention(*inputs), apply_attention(*inputs))


def make_row_inputs(size, seed):
    generator = torch.Generator().manual_seed(seed)
    x = torch.randn(size, 3, generator=generator)
    weight = torch.randn(4, 3, 2, generator=generator)
    group = torch.randint(4, (size,), generator=generator)
    decay = torch.rand(size, 2, generator=generator) ** 0.1 * (
        torch.rand(size, 1, generator=generator) > 0.03
    )
    magnitude = 10 ** (300 * torch.rand(size, dtype=torch.float64, generator=generator) ** 8 - 3)
    return x, weight, group, decay, magnitude * x[:, 0]


def apply_row_operators(x, weight, group, decay, wide):
    keys, order = x[:, 0].round().sort(stable=True)
    values = x[:, 1].round()
    rows = torch.arange(x.size(0))
    return (
        grouped_linear(x, weight, weight[:, 0], group),
        decayed_cumsum_reference(x, decay),
        _bisect_ranges(torch.cat([keys, keys[:1]]), rows // 3, rows, values),
        order,
        torch.searchsorted(keys, values),
        torch.searchsorted(keys, values, right=True),
        torch.repeat_interleave(group),
        weight[:, :, 0].index_add(0, group, x),
        torch.empty_like(x).index_copy(0, order, x),
        wide.asinh(),
        (wide * 1e200).isinf(),
        pool_segments(x + 1e3, (x.size(0) * torch.arange(3)) // 2) - 1e3,  # needs the kernel's float64 sums
        wide.clamp(0.1, 1e200) == 0.1,
        torch.full_like(wide, 0.1) == wide.where(group > 9, 0.1),
    )


@pytest.fixture(scope="module")
def run_row_operators():
    return convert_function(apply_row_operators, make_row_inputs(9, 0))


@given(size=st.integers(1, 200), seed=SEEDS)
def test_row_operators_equal_torch(run_row_operators, size, seed):
    inputs = make_row_inputs(size, seed)
    torch.testing.assert_close(run_row_operators(*inputs), apply_row_operators(*inputs))

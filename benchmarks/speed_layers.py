"""CPU timings of the attention operator, the neighbour search and a training step, against their peers."""

from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Batch

from benchmarks import peers
from benchmarks.attention import FlexAttention, FusedAttention, MessagePassingAttention, PaddedAttention
from benchmarks.memory import measure_added_gb
from benchmarks.steps import build_paper_model, make_training_step
from benchmarks.tasks import load_split
from benchmarks.timing import Timing, time_functions
from cograph.data import POINT, Observations, ranges_of
from cograph.datasets import simulate_wearable
from cograph.nn import CoFormerPredictor
from cograph.ops import Ranges
from cograph.preprocessing import Preprocessor
from cograph.transforms import TimeGraph
from cograph.utils.devices import supports_bfloat16

# Each batch has about 5,000 points, which is near the memory limit of the message-passing peers.
BATCH_SIZES = {"P12": 16, "DSA": 6, "PAM-shaped": 1}
REAL_DATA_TASKS = {"P12": "p12-mortality", "DSA": "dsa"}
PAPER_HEAD_SHAPE = (8, 32)  # Number of heads and head size.
DEFAULT_HEAD_SHAPE = (1, 24)
OPERATORS = {
    "cograph": FusedAttention,
    "fallback": partial(FusedAttention, backend="tiles"),  # cograph's own fallback, so not a peer.
    "padded": PaddedAttention,
    "message passing": MessagePassingAttention,
    "message passing, compiled": partial(MessagePassingAttention, compiled=True),
}
FORWARD_ONLY_OPERATORS = {
    "cograph": FusedAttention,
    "flex 16": partial(FlexAttention, block_size=16),
    "flex 32": partial(FlexAttention, block_size=32),
}
MATRIX_SIZE = 2048


@cache
def load_observations(dataset: str, data_directory: Path) -> Observations:
    """Load the first 256 training observations of a real dataset, or simulate PAM-shaped ones."""
    if dataset in REAL_DATA_TASKS:
        return load_split(REAL_DATA_TASKS[dataset], data_directory, 1).train[:256]
    return simulate_wearable(8)


def build_batch(dataset: str, data_directory: Path, batch_size: int | None = None) -> Batch:
    """Build a standardised batch with the default graph."""
    data = load_observations(dataset, data_directory)
    indices = np.arange(batch_size or BATCH_SIZES[dataset])
    return TimeGraph()(Preprocessor.fit(data, "standard").transform(data).build_batch(indices))


def time_operator(data_directory: Path) -> Iterator[dict]:
    """Yield the milliseconds of the forward and backward pass of each attention implementation."""
    for row, qkv, ranges in _generate_operator_cases(data_directory):
        output_grad = torch.randn_like(qkv[:, 0])
        operators = {name: create_operator(qkv, ranges) for name, create_operator in OPERATORS.items()}
        expected = operators["cograph"].compute_gradient(output_grad)
        for operator in operators.values():
            torch.testing.assert_close(operator.compute_gradient(output_grad), expected, rtol=1e-3, atol=1e-3)
        functions = {
            name: operator.make_forward_backward(output_grad) for name, operator in operators.items()
        }
        yield row | _to_milliseconds(time_functions(functions, rounds=3))


def time_forward_pass(data_directory: Path) -> Iterator[dict]:
    """Yield forward-pass milliseconds against FlexAttention, which has no backward pass on the CPU."""
    for row, qkv, ranges in _generate_operator_cases(data_directory):
        operators = {
            name: create_operator(qkv, ranges) for name, create_operator in FORWARD_ONLY_OPERATORS.items()
        }
        expected = operators["cograph"].forward()
        for operator in operators.values():
            torch.testing.assert_close(
                operator.from_layout(operator.forward()), expected, rtol=1e-3, atol=1e-3
            )
        functions = {name: operator.forward for name, operator in operators.items()}
        yield row | _to_milliseconds(time_functions(functions, rounds=5))


def time_neighbor_search(data_directory: Path) -> Iterator[dict]:
    """Yield the milliseconds of cograph's search for both relations, and of `knn_graph` for inter edges."""
    from torch_cluster import knn_graph

    for dataset in BATCH_SIZES:
        batch = build_batch(dataset, data_directory, 128 if dataset in REAL_DATA_TASKS else 8)
        points = batch[POINT]
        functions = {
            "cograph": partial(ranges_of, batch),
            "knn_graph": partial(knn_graph, points.time.unsqueeze(1), 30, points.batch, loop=True),
        }
        row = {"data": dataset, "points": points.num_nodes}
        yield row | _to_milliseconds(time_functions(functions, rounds=5))


def time_training_step(data_directory: Path) -> Iterator[dict]:
    """Yield the time and memory of a training step of the paper's model with each attention."""
    cases = [("P12", dtype) for dtype in _get_supported_dtypes()] + [("DSA", "float32")]
    for dataset, dtype in cases:
        batch = build_batch(dataset, data_directory)
        model = build_paper_model(len(load_observations(dataset, data_directory).variates))
        edge_batch = TimeGraph(edges=True)(batch)
        steps = {
            "cograph": make_training_step(model, batch, dtype),
            "padded": make_training_step(peers.copy_with_padded_attention(model), batch, dtype),
            "message passing": make_training_step(peers.copy_with_transformer_conv(model), edge_batch, dtype),
        }
        if (dataset, dtype) == ("P12", "float32"):  # One case suffices: with huge pages, compiling is slower.
            compiled_model = peers.copy_with_transformer_conv(model, compiled=True)
            steps["message passing, compiled"] = make_training_step(compiled_model, edge_batch)
        row = {"data": dataset, "dtype": dtype, "points": batch[POINT].num_nodes}
        for name, timing in time_functions(steps, rounds=3).items():
            row |= {f"{name} s": timing.median, f"{name} gb": measure_added_gb(steps[name])}
        yield row


def measure_throughput(data_directory: Path) -> Iterator[dict]:
    """Yield a step's seconds and GFLOP, and the GFLOP/s of a large matrix product in each torch library."""
    batch = build_batch("P12", data_directory)
    model = build_paper_model(len(load_observations("P12", data_directory).variates))
    step_gflop = _count_matmul_gflop(model, batch[POINT].num_nodes)
    functions = {}
    for dtype in _get_supported_dtypes():
        matrix = torch.randn(MATRIX_SIZE, MATRIX_SIZE, dtype=getattr(torch, dtype))
        functions[dtype, "step"] = make_training_step(model, batch, dtype)
        functions[dtype, "torch.mm"] = partial(torch.mm, matrix, matrix)
        functions[dtype, "oneDNN"] = partial(
            torch.ops.mkldnn._linear_pointwise, matrix, matrix, None, "none", [], ""
        )
    timings = time_functions(functions, rounds=5, repeats=3)
    matrix_gflop = 2 * MATRIX_SIZE**3 / 1e9
    for dtype in _get_supported_dtypes():
        rates = {
            library: matrix_gflop / timings[dtype, library].fastest for library in ("torch.mm", "oneDNN")
        }
        yield {"dtype": dtype, "s": timings[dtype, "step"].median, "gflop": step_gflop} | rates


def _generate_operator_cases(data_directory: Path) -> Iterator[tuple[dict, Tensor, Ranges]]:
    """Yield the description, a random `qkv` and the ranges for each dataset, head shape and relation."""
    torch.manual_seed(0)
    cases = [(dataset, PAPER_HEAD_SHAPE) for dataset in BATCH_SIZES] + [("P12", DEFAULT_HEAD_SHAPE)]
    for dataset, (heads, head_size) in cases:
        relation_ranges = ranges_of(build_batch(dataset, data_directory))
        for relation, ranges in zip(("intra", "inter"), relation_ranges, strict=True):
            qkv = torch.randn(len(ranges.start), 3, heads, head_size)
            row = {"data": dataset, "relation": relation, "heads": f"{heads}×{head_size}", "points": len(qkv)}
            yield row, qkv, ranges


def _to_milliseconds(timings: dict[str, Timing]) -> dict[str, float]:
    return {name: 1e3 * timing.median for name, timing in timings.items()}


def _get_supported_dtypes() -> list[str]:
    return ["float32", "bfloat16"] if supports_bfloat16(torch.device("cpu")) else ["float32"]


def _count_matmul_gflop(model: CoFormerPredictor, point_count: int) -> float:
    """Count the GFLOP of a step's per-point matrix products: 2 operations per weight in each of 3 passes."""
    weights = [
        parameter
        for module in model.encoder.modules()
        if not isinstance(module, torch.nn.Embedding)  # A lookup, not a matrix product.
        for name, parameter in module.named_parameters(recurse=False)
        if name.endswith("weight")
    ]
    weights.append(model.readout.pooling.attention.lin_key_value.weight)
    return 6 * point_count * sum(weight.size(-1) * weight.size(-2) for weight in weights) / 1e9

"""The measurements of the GPU benchmark. Each times a peer and cograph on the same batch in one process."""

import platform
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from importlib.metadata import version
from time import perf_counter

import torch
from torch import Tensor
from torch_geometric.data import Batch

from benchmarks import peers
from benchmarks.attention import FlexAttention, FusedAttention, MessagePassingAttention, PaddedAttention
from benchmarks.gpu_plan import COMPILED_PEERS, FALLBACK, RELATIONS, Case
from benchmarks.memory import measure_added_cuda_bytes
from benchmarks.steps import build_paper_model, make_training_step
from benchmarks.timing import capture_function, time_cuda_kernels, time_function
from cograph.data import POINT, Observations, ranges_of, to_graph
from cograph.datasets import simulate_icu, simulate_wearable
from cograph.nn import CoFormerPredictor
from cograph.ops import Ranges
from cograph.transforms import TimeGraph

DEVICE = torch.device("cuda")
FULL_BATCH_SIZE = 128
LONG_POINT_COUNT = 50_000_000
HEADS = 8
HEAD_SIZE = 32
OPERATOR_TENSORS_PER_EDGE = 9  # Tensors of shape `[edges, heads, head_size]` that `TransformerConv` needs.
SIMULATORS = {"P12-like": simulate_icu, "PAM-shaped": simulate_wearable}
OPERATOR_PEERS = {
    "TransformerConv": MessagePassingAttention,
    "TransformerConv, compiled": partial(MessagePassingAttention, compiled=True),
    "FlexAttention, blocks of 128": FlexAttention,
    "FlexAttention, blocks of 64": partial(FlexAttention, block_size=64),
    "Padded dense": PaddedAttention,
    FALLBACK: partial(FusedAttention, backend="tiles"),
}
STEP_PEERS = {
    "TransformerConv": peers.copy_with_transformer_conv,
    "TransformerConv, compiled": partial(peers.copy_with_transformer_conv, compiled=True),
    "FlexAttention, blocks of 64": peers.copy_with_flex_attention,
}


def describe_environment() -> dict | None:
    """Return the GPU's name, the library versions and the problem sizes, or `None` without CUDA."""
    if not torch.cuda.is_available():
        return None
    versions = {name: version(name) for name in ("torch", "triton", "torch-geometric")}
    return {
        "device": torch.cuda.get_device_name(),
        "versions": {"python": platform.python_version(), "cuda": torch.version.cuda} | versions,
        "heads": [HEADS, HEAD_SIZE],
        "full_batch": FULL_BATCH_SIZE,
    }


@cache
def simulate_dataset(dataset: str, observation_count: int) -> Observations:
    """Simulate `observation_count` observations in the shape of `dataset`."""
    return SIMULATORS[dataset](observation_count)


def build_batch(dataset: str, batch_size: int) -> Batch:
    """Build a batch of simulated observations on the GPU."""
    data = simulate_dataset(dataset, max(batch_size, FULL_BATCH_SIZE))
    return TimeGraph()(data.collate(slice(batch_size)).to(DEVICE))


def warm_up(case: Case) -> None:
    """Compile the kernels of `case`.

    Errors are ignored, because other processes may fill the GPU meanwhile. Real errors recur in `run_case`.
    """
    torch._dynamo.config.recompile_limit = 64  # Beyond the limit, a new shape would silently run uncompiled.
    with suppress(Exception):
        _run_once(case)
    torch.cuda.empty_cache()


def run_case(case: Case) -> dict:
    """Measure `case` and return its row of results."""
    try:
        row = _compare_steps(case) if case.task == "step" else _compare_operators(case)
    except Exception as error:  # One failing peer must not abort the other cases.
        row = {"failure": f"{type(error).__name__}: {error}"[:2000]}
    if case.peer in COMPILED_PEERS:  # The next case runs in another process.
        torch.cuda.empty_cache()
    return case._asdict() | row


def time_neighbor_search() -> list[dict]:
    """Time the neighbour search for both relations on a full batch of each dataset."""
    batches = {dataset: build_batch(dataset, FULL_BATCH_SIZE) for dataset in SIMULATORS}
    return [
        {
            "data": dataset,
            "points": batch[POINT].num_nodes,
            "ms": 1e3 * time_function(partial(ranges_of, batch), DEVICE).median,
        }
        for dataset, batch in batches.items()
    ]


def measure_long_step(point_count: int = LONG_POINT_COUNT) -> dict:
    """Measure a float32 training step of two layers of width 64 on one observation of 8 variates."""
    torch.manual_seed(0)
    time = torch.arange(point_count, dtype=torch.float64, device=DEVICE) / 4
    variate = torch.randint(8, (point_count,), device=DEVICE)
    graph = to_graph(time, variate, torch.randn(point_count, device=DEVICE))
    batch = TimeGraph(k=30, intra_k=256)(Batch.from_data_list([graph]))
    model = build_paper_model(8, hidden_channels=64, heads=4, num_layers=2).to(DEVICE)
    run_step = make_training_step(model, batch)
    torch.cuda.reset_peak_memory_stats()
    start = perf_counter()
    run_step()
    torch.cuda.synchronize()
    seconds = perf_counter() - start
    return {"points": point_count, "seconds": seconds, "gb": torch.cuda.max_memory_allocated() / 1e9}


def _run_once(case: Case) -> None:
    if case.task == "step":
        make_training_step(_build_model(case.data), build_batch(case.data, 1), case.dtype)()
        return
    batch_size = FULL_BATCH_SIZE if case.peer in COMPILED_PEERS else 1
    qkv, output_grad, ranges, _ = _build_operator_inputs(case, batch_size)
    for create_operator in (OPERATOR_PEERS[case.peer], FusedAttention):
        create_operator(qkv, ranges).make_forward_backward(output_grad)()


def _count_edges(ranges: Ranges) -> int:
    return int((ranges.stop - ranges.start).sum())


def _can_allocate(edge_count: int, tensor_count: int, dtype: str) -> bool:
    """Return whether `tensor_count` tensors of shape `[edge_count, HEADS, HEAD_SIZE]` fit on the GPU."""
    required_bytes = tensor_count * edge_count * HEADS * HEAD_SIZE * getattr(torch, dtype).itemsize
    return required_bytes < torch.cuda.get_device_properties(DEVICE).total_memory


def _build_operator_inputs(case: Case, batch_size: int) -> tuple[Tensor, Tensor, Ranges, dict]:
    """Return a random `qkv`, an output gradient, the ranges and their sizes, halving the batch to fit."""
    ranges = ranges_of(build_batch(case.data, batch_size))[RELATIONS.index(case.task)]
    point_count = len(ranges.start)
    edge_count = _count_edges(ranges)
    needs_edges = "TransformerConv" in case.peer
    if (
        batch_size > 1
        and needs_edges
        and not _can_allocate(edge_count, OPERATOR_TENSORS_PER_EDGE, case.dtype)
    ):
        return _build_operator_inputs(case, batch_size // 2)
    generator = torch.Generator(DEVICE).manual_seed(0)
    randn = partial(torch.randn, dtype=getattr(torch, case.dtype), device=DEVICE, generator=generator)
    qkv = randn(point_count, 3, HEADS, HEAD_SIZE)
    output_grad = randn(point_count, HEADS, HEAD_SIZE)
    return qkv, output_grad, ranges, {"observations": batch_size, "points": point_count, "edges": edge_count}


def _compare_operators(case: Case) -> dict:
    qkv, output_grad, ranges, row = _build_operator_inputs(case, FULL_BATCH_SIZE)
    fused = FusedAttention(qkv, ranges, "triton")
    peer = OPERATOR_PEERS[case.peer](qkv, ranges)
    row["difference"] = _compute_relative_difference(
        peer.compute_gradient(output_grad), fused.compute_gradient(output_grad)
    )
    for prefix, operator in (("peer", peer), ("cograph", fused)):
        function = operator.make_forward_backward(output_grad)
        row |= _measure_function(prefix, function)
        row[f"{prefix}_gpu_ms"] = 1e3 * time_cuda_kernels(function)
        if "FlexAttention" in case.peer:  # Both are so fast that an eager call mostly measures the host.
            row[f"{prefix}_eager_ms"] = row[f"{prefix}_ms"]
            row |= _time_milliseconds(prefix, capture_function(function))
    return row


def _build_model(dataset: str) -> CoFormerPredictor:
    data = simulate_dataset(dataset, FULL_BATCH_SIZE)
    return build_paper_model(len(data.variates), data.num_classes).to(DEVICE)


def _estimate_max_batch_size(case: Case, tensors_per_edge: int) -> int:
    """Halve the batch size until `tensors_per_edge` tensors for each edge fit on the GPU."""
    batch_size = FULL_BATCH_SIZE
    while batch_size > 1:
        edge_count = sum(map(_count_edges, ranges_of(build_batch(case.data, batch_size))))
        if _can_allocate(edge_count, tensors_per_edge, case.dtype):
            break
        batch_size //= 2
    return batch_size


def _compare_steps(case: Case) -> dict:
    """Compare steps at the largest batch size that the peer supports, and time cograph on a full batch."""
    model = _build_model(case.data)
    needs_edges = "TransformerConv" in case.peer
    peer_model = STEP_PEERS[case.peer](model)
    peer_transform = TimeGraph(edges=needs_edges)
    with torch.no_grad(), torch.compiler.set_stance("force_eager" if needs_edges else "default"):
        batch = build_batch(case.data, 1)
        difference = _compute_relative_difference(
            peer_model.eval()(peer_transform(batch)), model.eval()(batch)
        )
    row = {"difference": difference}

    # Message passing saves at least the query, key and value of each edge in each layer.
    batch_size = _estimate_max_batch_size(case, 3 * model.encoder.num_layers if needs_edges else 0)
    while "peer_ms" not in row:
        batch = build_batch(case.data, batch_size)
        try:
            row |= _measure_function(
                "peer", make_training_step(peer_model, peer_transform(batch), case.dtype)
            )
        except torch.OutOfMemoryError:
            if batch_size == 1:
                raise
            batch_size //= 2
        peer_model.zero_grad()
    row |= {"observations": batch_size, "points": batch[POINT].num_nodes}
    row |= _measure_function("cograph", make_training_step(model, batch, case.dtype))
    with suppress(torch.OutOfMemoryError):
        full_batch = build_batch(case.data, FULL_BATCH_SIZE)
        full_step = make_training_step(model, full_batch, case.dtype)
        row |= _measure_function("cograph_full_batch", full_step)
        if not needs_edges and case.data == "P12-like":  # The other step is too long to wait for the host.
            row |= _time_milliseconds("cograph_captured", capture_function(full_step))
    return row


def _measure_function(prefix: str, function: Callable[[], object]) -> dict:
    return _time_milliseconds(prefix, function) | {f"{prefix}_mb": measure_added_cuda_bytes(function) / 1e6}


def _time_milliseconds(prefix: str, function: Callable[[], object]) -> dict:
    timing = time_function(function, DEVICE, rounds=3, round_seconds=0.03)
    return {
        f"{prefix}_ms": 1e3 * timing.median,
        f"{prefix}_spread": (timing.slowest - timing.fastest) / timing.median,
    }


def _compute_relative_difference(actual: Tensor, expected: Tensor) -> float:
    return float((actual.float() - expected.float()).norm() / expected.float().norm())

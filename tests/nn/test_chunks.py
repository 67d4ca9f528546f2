"""A network gives the same outputs and gradients in overlapping chunks as in one pass."""

import copy
from collections.abc import Callable
from itertools import product

import numpy as np
import pytest
import torch
from tiny_chunks import CHUNK_POINTS, use_tiny_chunks
from torch_geometric.data import Batch, HeteroData

from cograph import to_graph
from cograph.data import POINT
from cograph.data.chunked_batch import ChunkedBatch
from cograph.nn import (
    BranchReadout,
    CoFormer,
    CoFormerPredictor,
    DirectionalCoFormer,
    MeanReadout,
    MomentReadout,
    SlotReadout,
    SummaryReadout,
    chunk_pass,
    chunk_quantiles,
)
from cograph.nn.receptive_field import find_encoder_hops
from cograph.transforms import TimeGraph

QUICK_CASES = [("branches", "nearest"), ("slots", "causal")]
NUM_VARIATES = 5  # the last has no points
RULES = {
    "nearest": TimeGraph(k=4, intra_k=3),
    "causal": TimeGraph(k=3, intra_k=2, causal=True),
    "radius": TimeGraph(radius=1.5, intra_k=2),
}


def make_graph(num_points: int, seed: int) -> HeteroData:
    """Return shuffled points with tied times, long gaps, a sparse variate and one that ends early."""
    rng = np.random.default_rng(seed)
    time = rng.choice([0.0, 0.5, 1.0, 1.37, 400.0], num_points, p=[0.3, 0.25, 0.2, 0.24, 0.01]).cumsum()
    variate = rng.choice(4, num_points, p=[0.55, 0.3, 0.01, 0.14])
    variate[(variate == 3) & (np.arange(num_points) > num_points // 3)] = 1
    value = rng.normal(variate + np.sin(np.arange(num_points) / 50))
    features = rng.normal(size=(num_points, 2))
    order = rng.permutation(num_points)
    return to_graph(time[order], variate[order], value[order], rng.normal(size=1), features=features[order])


def make_batch(rule: str, seed: int = 0) -> Batch:
    return RULES[rule](Batch.from_data_list([make_graph(size, seed + size) for size in (40, 0, 600, 90)]))


def build_coformer() -> CoFormer:
    options = {"variate_channels": 2, "dropout": 0.0, "context": True, "shape": True, "lag_layers": 1}
    return CoFormer(NUM_VARIATES, 8, 2, 2, feature_channels=2, **options)


def build_directional() -> CoFormerPredictor:
    encoder = DirectionalCoFormer(NUM_VARIATES, 12, feature_channels=2)
    readout = BranchReadout(NUM_VARIATES, 12, 2, 1, encoder.num_outputs, dropout=0.0, feature_channels=2)
    torch.nn.init.normal_(readout.pooling.out.weight, std=0.1)
    return CoFormerPredictor(encoder, readout)


NETWORKS: dict[str, Callable[[], CoFormerPredictor]] = {
    "branches": build_directional,
    "summaries": lambda: CoFormerPredictor(
        build_coformer(), SummaryReadout(NUM_VARIATES, 10, 2, 1, attention=True, dropout=0.0)
    ),
    "mean": lambda: CoFormerPredictor(build_coformer(), MeanReadout(NUM_VARIATES, 10, 2, 1, 8, 2)),
    "coarse grid": lambda: CoFormerPredictor(
        build_coformer(), MomentReadout(NUM_VARIATES, 10, 2, 1, 6, 3, 9, stretch=True, dropout=0.0)
    ),
    "fine grid": lambda: CoFormerPredictor(
        None, MomentReadout(NUM_VARIATES, 0, 2, 1, 6, 3, 400, dropout=0.0)
    ),
    "slots": lambda: CoFormerPredictor(build_coformer(), SlotReadout(NUM_VARIATES, 10, 2, 1, dropout=0.0)),
}


def run_step(network: CoFormerPredictor, batch: Batch) -> dict[str, torch.Tensor]:
    """Return the outputs, the gradients and the buffers after `prepare` and one training step."""
    network = copy.deepcopy(network)
    network.prepare([batch])
    outputs = network.forward_heads(batch)
    (outputs * torch.linspace(-1, 2, outputs.numel()).view_as(outputs)).sum().backward()
    gradients = {name: weight.grad for name, weight in network.named_parameters()}
    with torch.inference_mode():
        embeddings = network.eval().embed(batch)
    return {"outputs": outputs, "embeddings": embeddings, **gradients, **dict(network.named_buffers())}


@pytest.mark.parametrize(
    ("name", "rule"),
    [
        pytest.param(*case, marks=() if case in QUICK_CASES else pytest.mark.slow)
        for case in product(NETWORKS, RULES)
    ],
)
def test_chunks_give_the_outputs_gradients_and_buffers_of_one_pass(name, rule, monkeypatch):
    torch.manual_seed(0)
    network = NETWORKS[name]()
    batch = make_batch(rule)
    expected = run_step(network, batch)
    sizes = use_tiny_chunks(monkeypatch)
    torch.testing.assert_close(run_step(network, batch), expected, rtol=1e-3, atol=1e-4)
    assert CHUNK_POINTS <= max(sizes) < 0.7 * batch[POINT].num_nodes


@pytest.mark.parametrize("rule", [*RULES.values(), TimeGraph(k=40, intra_k=12)])
@pytest.mark.parametrize("is_directional", [False, True])
def test_the_halo_gives_each_point_of_a_chunk_its_own_features(is_directional, rule):
    torch.manual_seed(0)
    encoder = (
        DirectionalCoFormer(NUM_VARIATES, 6, 1, 1, feature_channels=2) if is_directional else build_coformer()
    )
    batch = ChunkedBatch(rule(make_graph(1_200, seed=1)), NUM_VARIATES)
    paths = [find_encoder_hops(encoder, rule.rule.causal)]
    with torch.no_grad():
        expected = encoder(batch.load_graph(np.arange(1_200)))
        for start in range(0, 1_200, 170):
            halo = batch.halo_search.find_halo(start, start + 3, paths)
            rows = np.union1d(halo, np.arange(start, start + 3))
            features = chunk_pass.ChunkPass(batch, rows).run_function(encoder)
            actual = features[rows.searchsorted(start) :][:3]
            torch.testing.assert_close(actual, expected[start : start + 3], rtol=0, atol=1e-5)
            assert len(halo) < 1_000


def test_the_backward_pass_keeps_no_activations_of_the_points(monkeypatch):
    network = NETWORKS["mean"]()
    graph = RULES["nearest"](make_graph(450, seed=0))

    def count_saved_rows() -> int:
        row_counts = []

        def record_rows(tensor: torch.Tensor) -> torch.Tensor:
            row_counts.append(len(tensor) if tensor.dim() else 1)
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(record_rows, lambda tensor: tensor):
            network(graph)
        return max(row_counts)

    assert count_saved_rows() >= 450
    use_tiny_chunks(monkeypatch)
    assert count_saved_rows() < CHUNK_POINTS


@pytest.mark.slow
def test_dropout_has_the_same_mask_when_a_chunk_is_recomputed(monkeypatch):
    torch.manual_seed(0)
    encoder = CoFormer(NUM_VARIATES, 8, 2, 1, variate_channels=2, dropout=0.5, feature_channels=2)
    network = CoFormerPredictor(encoder, MeanReadout(NUM_VARIATES, 10, 2, attention=False))
    use_tiny_chunks(monkeypatch)
    steps = []
    for recompute in (chunk_pass.recompute_in_backward, lambda function, _: function()):
        monkeypatch.setattr(chunk_pass, "recompute_in_backward", recompute)
        torch.manual_seed(1)
        steps.append(run_step(network, make_batch("nearest")))
    torch.testing.assert_close(*steps)


@pytest.mark.parametrize("reason", ["whole series", "edges", "value gradients", "subclass"])
def test_a_batch_that_cannot_be_divided_takes_one_pass(reason, monkeypatch):
    class CustomReadout(MeanReadout):
        pass

    readout_class = CustomReadout if reason == "subclass" else MeanReadout
    network = CoFormerPredictor(build_coformer(), readout_class(NUM_VARIATES, 10, 2, 1, 8, 2))
    graph = TimeGraph(4, intra_k=None if reason == "whole series" else 3, edges=reason == "edges")(
        make_graph(200, seed=0)
    )
    graph[POINT].x.requires_grad_(reason == "value gradients")
    sizes = use_tiny_chunks(monkeypatch)
    network(graph)
    assert not sizes


def test_the_radix_selection_is_exact_for_negative_tied_and_extreme_values():
    rng = np.random.default_rng(0)
    signals = [
        rng.normal(size=500),
        rng.integers(-2, 3, 500),
        rng.normal(size=500) * 10.0 ** rng.integers(-30, 30, 500),
    ]
    values = np.array(signals, np.float32)
    ranks = np.array([0, 1, 1, 137, 250, 498, 499])
    actual = chunk_quantiles._select_by_radix(lambda: iter(np.array_split(values, 3, axis=1)), ranks)
    np.testing.assert_array_equal(actual, np.sort(values)[:, ranks])

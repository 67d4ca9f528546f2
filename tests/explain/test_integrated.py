"""`integrated_gradients` on score functions whose attributions are known."""

import copy

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch_geometric.utils import scatter

from cograph import InputError
from cograph.data import Points, to_batch
from cograph.explain import integrated_gradients
from cograph.transforms import TimeGraph


def make_batch_and_zero_baseline(point_counts):
    rng = np.random.default_rng(0)
    num_graphs = len(point_counts)
    graph_index = np.repeat(np.arange(num_graphs), point_counts)
    time = rng.random(len(graph_index))
    value = rng.uniform(1, 2, len(graph_index))
    points = Points.pack(graph_index, time, np.zeros_like(graph_index), value, num_graphs)
    batch = to_batch(points, static=torch.tensor(rng.random((num_graphs, 2))).float())
    baseline = copy.copy(batch)
    baseline["point"].x = torch.zeros_like(batch["point"].x)
    baseline.static = torch.zeros_like(batch.static)
    return batch, baseline


def sum_by_graph(batch, values):
    return scatter(values.squeeze(1), batch["point"].batch, 0, len(batch.static))


@settings(max_examples=20)
@given(st.lists(st.integers(0, 6), min_size=1, max_size=5), st.sampled_from([1, 30, 10_000]))
def test_additive_score_is_attributed_term_by_term(point_counts, batch_points):
    def score(batch):
        return sum_by_graph(batch, batch["point"].x ** 3) - 2 * batch.static[:, 1]

    batch, baseline = make_batch_and_zero_baseline(point_counts)
    actual = integrated_gradients(score, batch, baseline, batch_points=batch_points)
    np.testing.assert_allclose(actual.points, batch["point"].x.squeeze(1) ** 3, rtol=1e-4)
    np.testing.assert_allclose(actual.static, batch.static.numpy() * [0, -2], rtol=1e-4)
    np.testing.assert_allclose(actual.error, 0, atol=1e-4)


def test_only_the_graph_with_a_steep_score_is_refined():
    batch, baseline = make_batch_and_zero_baseline([3, 3])
    batch.slope = baseline.slope = torch.tensor([0.5, 3000.0])
    evaluation_counts = torch.zeros(2)

    def score(batch):
        evaluation_counts.add_(torch.bincount((batch.slope > 1).long(), minlength=2))
        slope = batch.slope[batch["point"].batch, None]
        return sum_by_graph(batch, ((batch["point"].x - 0.6) * slope).sigmoid())

    actual = integrated_gradients(score, batch, baseline)
    assert actual.complete.all()
    smooth_count, steep_count = evaluation_counts
    assert 2 * smooth_count < steep_count < 1_000
    np.testing.assert_allclose(actual.points[batch["point"].batch == 1], 1, atol=0.03)


def test_explicit_edges_are_rejected():
    batch, baseline = make_batch_and_zero_baseline([3])
    with pytest.raises(InputError, match="no explicit edges"):
        integrated_gradients(sum, TimeGraph(edges=True)(batch), baseline)


def test_a_score_that_is_logarithmic_near_the_baseline_takes_few_evaluations():
    batch, baseline = make_batch_and_zero_baseline([4])
    positions = []

    def score(graphs):
        positions.extend((graphs.static[:, 0] / batch.static[0, 0]).tolist())
        return sum_by_graph(graphs, (1e3 * graphs["point"].x).log1p())

    actual = integrated_gradients(score, batch, baseline)
    np.testing.assert_allclose(actual.points, (1e3 * batch["point"].x.squeeze(1)).log1p(), rtol=0.005)
    assert len(set(positions)) == len(positions) <= 21


def test_errors_that_cancel_between_subintervals_are_refined():
    batch, baseline = make_batch_and_zero_baseline([2])
    batch["point"].x = torch.ones(2, 1)

    def score(graphs):
        rise, fall = graphs["point"].x.view(-1, 2).T
        return (3000 * (rise - 0.4)).sigmoid() - (3000 * (fall - 0.9)).sigmoid()

    np.testing.assert_allclose(integrated_gradients(score, batch, baseline).points, [1, -1], atol=0.02)


def test_a_jump_is_reported_as_incomplete():
    batch, baseline = make_batch_and_zero_baseline([1])
    actual = integrated_gradients(lambda graphs: (graphs["point"].x[:, 0] > 0.7).float(), batch, baseline)
    assert not actual.complete.any()
    assert actual.error.tolist() == [1]

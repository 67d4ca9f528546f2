"""Assertions of a model's invariances. `model` maps a graph or a batch to a tensor, without dropout."""

import torch
from sample_graphs import replace_point_attributes
from torch_geometric.data import Batch

from cograph.data import POINT


def _assert_close(actual, expected):
    assert expected.isfinite().all()
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-5)


def assert_row_order_invariant(model, graph, per_point):
    """Assert that permuting the points changes nothing, or with `per_point` only permutes the output."""
    order = torch.randperm(graph[POINT].num_nodes, generator=torch.Generator().manual_seed(0))
    expected = model(graph)
    actual = model(graph.subgraph({POINT: order}))
    _assert_close(actual, expected[order] if per_point else expected)


def assert_batch_invariant(model, graphs):
    """Assert that each graph has the same output in a batch as by itself."""
    actual = model(Batch.from_data_list(graphs))
    expected = torch.cat([model(graph) for graph in graphs])
    _assert_close(actual, expected)


def assert_time_shift_invariant(model, graph, shift=1.7e9):
    shifted = replace_point_attributes(graph, time=graph[POINT].time + shift)
    _assert_close(model(shifted), model(graph))


def assert_causal(model, graph):
    """Assert that the per-point outputs of the past do not change when the future is modified or removed."""
    points = graph[POINT]
    is_past = points.time <= points.time.median()
    is_future = ~is_past
    assert is_future.any()
    expected = model(graph)[is_past]
    modified = replace_point_attributes(
        graph, x=points.x + is_future[:, None], time=points.time + 3 * is_future
    )
    _assert_close(model(modified)[is_past], expected)
    _assert_close(model(graph.subgraph({POINT: is_past})), expected)

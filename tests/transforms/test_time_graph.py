"""`TimeGraph` against a brute-force search, and its handling of ties and of modified graphs."""

import numpy as np
import pytest
import torch
from brute_force import edges_to_mask, find_neighbors_brute_force
from hypothesis import given, settings
from sample_graphs import (
    BATCH_STRATEGY,
    RULE_STRATEGY,
    make_random_batch,
    make_random_graph,
    replace_point_attributes,
    to_edge_set,
)
from torch_geometric.data import Batch

from cograph import InputError, to_graph
from cograph.data import INTER, INTRA, POINT, relations
from cograph.ops import ranges_to_edges
from cograph.transforms import TimeGraph


def find_inter_neighbors(time, **rule):
    """Return the sorted inter neighbours of each point of one variate."""
    zeros = [0] * len(time)
    graph = TimeGraph(**rule, edges=True)(to_graph(time, zeros, zeros))
    source, target = graph[INTER].edge_index
    return [sorted(source[target == point].tolist()) for point in range(len(time))]


def expand_ranges(graph):
    """Return the set of edges of each relation, for a graph that has only a rule."""
    return {relation: to_edge_set(ranges_to_edges(ranges)) for relation, ranges in relations(graph).items()}


@settings(max_examples=150)
@given(BATCH_STRATEGY, RULE_STRATEGY)
def test_edges_match_brute_force_search(batch, rule):
    points = batch[POINT]
    graph = TimeGraph(**rule, edges=True)(batch)
    radius = -1 if rule["radius"] is None else rule["radius"]
    encoded_rule = [rule["k"], radius, rule["intra_k"] or 0, rule["causal"]]
    encoded_rules = torch.tensor([encoded_rule] * batch.num_graphs, dtype=torch.float64)
    masks = find_neighbors_brute_force(
        points.time, points.variate, points.batch, batch.tolerance, encoded_rules
    )
    for relation, expected_mask in zip((INTRA, INTER), masks, strict=True):
        edge_index = graph[relation].edge_index
        _, target = edge_index
        assert edges_to_mask(edge_index, points.num_nodes).equal(expected_mask)
        assert edge_index.size(1) == expected_mask.sum()
        assert (target.diff() >= 0).all()
    explicit_edges = {relation: to_edge_set(edges) for relation, edges in relations(graph).items()}
    assert expand_ranges(TimeGraph(**rule)(batch)) == explicit_edges


@pytest.mark.parametrize(
    ("time", "rule", "expected"),
    [
        ([0, 1, 2, 5], {"k": 2}, [[0, 1], [0, 1, 2], [1, 2], [2, 3]]),
        ([0, 1, 1, 5], {"k": 2, "causal": True}, [[0], [1, 2], [1, 2], [1, 2, 3]]),
        ([0, 1, 3], {"radius": 2}, [[0, 1], [0, 1, 2], [1, 2]]),
        ([3] * 40, {}, [list(range(40))] * 40),
        ([4, 2], {}, [[0, 1], [0, 1]]),
        ([4], {}, [[0]]),
        ([], {}, []),
    ],
)
def test_inter_neighbors_of_small_examples(time, rule, expected):
    assert find_inter_neighbors(time, **rule) == expected


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("causal", [False, True])
def test_graph_is_invariant_to_time_unit(dtype, causal):
    hours = np.random.default_rng(0).integers(0, 48, 60)
    days = (100 + hours / 24).astype(dtype)
    assert find_inter_neighbors(days, k=6, causal=causal) == find_inter_neighbors(hours, k=6, causal=causal)
    expected = find_inter_neighbors(hours, radius=2, causal=causal)
    assert find_inter_neighbors(days, radius=2 / 24, causal=causal) == expected


def test_unix_seconds_keep_their_precision():
    time = [1700000000.0, 1700000001.0, 1700000060.0]
    assert find_inter_neighbors(time, radius=1) == [[0, 1], [0, 1], [2]]


def test_batch_keeps_rule_of_each_graph():
    graphs = [TimeGraph(k=k)(to_graph([0, 1], [0, 1], [0, 0])) for k in (1, 2)]
    actual = expand_ranges(Batch.from_data_list(graphs))[INTER]
    assert actual == {(0, 0), (1, 1), (2, 2), (2, 3), (3, 2), (3, 3)}


@pytest.mark.parametrize(
    "modify_graph",
    [
        lambda graph: graph.subgraph({POINT: graph[POINT].x[:, 0] > 0}),
        lambda graph: graph.subgraph({POINT: graph[POINT].time.argsort(descending=True)}),
        lambda graph: replace_point_attributes(
            graph, time=graph[POINT].time.flip(0), variate=graph[POINT].variate // 2
        ),
    ],
    ids=["subgraph", "sorted", "replaced"],
)
def test_ranges_reflect_modified_points(modify_graph):
    graph = TimeGraph(k=3)(make_random_graph(20))
    original_edges = expand_ranges(graph)
    modified = modify_graph(graph)
    points = modified[POINT]
    expected = expand_ranges(TimeGraph(k=3)(to_graph(points.time, points.variate, points.x)))
    assert expand_ranges(modified) == expected
    assert expected != original_edges


def test_pyg_subgraph_of_batch_can_be_transformed_and_split():
    batch = make_random_batch(6, 0, 9)
    mask = batch[POINT].x[:, 0] > 0
    graphs = TimeGraph(k=2, edges=True)(batch.subgraph({POINT: mask})).to_data_list()
    assert [graph[POINT].num_nodes for graph in graphs] == [mask[:6].sum(), 0, mask[6:].sum()]
    assert all(graph.validate() for graph in graphs)


def test_new_rule_removes_existing_edges():
    graph = make_random_graph(12)
    actual = TimeGraph(k=2)(TimeGraph(k=9, edges=True)(graph))
    assert actual.edge_types == []
    assert expand_ranges(actual) == expand_ranges(TimeGraph(k=2)(graph))


@pytest.mark.parametrize(
    ("name", "value"),
    [("k", 0), ("k", 2.5), ("intra_k", 0), ("radius", -1), ("radius", np.nan), ("search", "tree")],
)
def test_invalid_parameter_raises_input_error(name, value):
    with pytest.raises(InputError, match=f"^{name} must be"):
        TimeGraph(**{name: value})


def test_repr_omits_unused_parameters():
    assert repr(TimeGraph()) == "TimeGraph(k=30)"
    transform = TimeGraph(radius=0, causal=True, edges=True)
    assert repr(transform) == "TimeGraph(radius=0, causal=True, edges=True)"

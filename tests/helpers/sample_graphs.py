"""Small graphs for tests, seeded or drawn by hypothesis, and assertions that compare them."""

import numpy as np
import torch
from hypothesis import strategies as st
from torch_geometric.data import Batch

from cograph.data import POINT, to_graph

NUM_VARIATES = 4
NUM_STATIC_FEATURES = 3


def make_random_graph(num_points, seed=0):
    """Return a graph of unsorted points with many ties in time, but no variate twice at one time."""
    rng = np.random.default_rng([seed, num_points])
    flat_index = rng.permutation(2 * num_points + NUM_VARIATES)[:num_points]
    time_index, variate = np.divmod(flat_index, NUM_VARIATES)
    distinct_times = np.cumsum(rng.integers(1, 4, num_points + 1) / 2)
    value = rng.normal(size=num_points)
    static = rng.normal(size=NUM_STATIC_FEATURES)
    return to_graph(distinct_times[time_index], variate, value, static, y=seed % 2)


def make_random_graphs(*sizes):
    return [make_random_graph(num_points, seed) for seed, num_points in enumerate(sizes)]


def make_random_batch(*sizes, transform=lambda graph: graph):
    return Batch.from_data_list([transform(graph) for graph in make_random_graphs(*sizes)])


@st.composite
def draw_graph(draw):
    """Draw up to 24 points at integer times with ties or at arbitrary times, in float32 or float64."""
    integer_times = st.integers(0, draw(st.sampled_from([0, 5, 40])))
    time = np.array(draw(st.lists(integer_times | st.floats(0, 40, width=16), max_size=24)), float)
    time = draw(st.sampled_from([time, time / 24, time * 0.1 - 2, time + 1.7e9, time * 1e6]))
    variate = draw(st.lists(st.integers(0, 2), min_size=len(time), max_size=len(time)))
    dtype = draw(st.sampled_from(["f8", "f4"]))
    return to_graph(time.astype(dtype), variate, np.zeros(len(time)))


BATCH_STRATEGY = st.lists(draw_graph(), min_size=1, max_size=3).map(Batch.from_data_list)
RULE_STRATEGY = st.fixed_dictionaries(
    {
        "k": st.sampled_from([1, 2, 3, 7, 30]),
        "radius": st.none() | st.sampled_from([0, 1 / 24, 0.3, 2, 3e6, np.inf]),
        "intra_k": st.none() | st.integers(1, 5),
        "causal": st.booleans(),
    }
)


def to_edge_set(edge_index):
    """Return the edges as a set of (source, target) tuples."""
    return set(map(tuple, edge_index.T.tolist()))


def assert_same_graph(actual, expected):
    """Assert that two graphs have the same attributes, with the same dtypes, shapes and values."""
    torch.testing.assert_close(actual.to_dict(), expected.to_dict(), rtol=0, atol=0, equal_nan=True)


def assert_same_graphs(actual, expected):
    for actual_graph, expected_graph in zip(actual, expected, strict=True):
        assert_same_graph(actual_graph, expected_graph)


def replace_point_attributes(graph, **columns):
    """Return a copy of `graph` in which the given point attributes are replaced."""
    graph = graph.clone()
    graph[POINT].update(columns)
    return graph

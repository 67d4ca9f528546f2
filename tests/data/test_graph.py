"""Tests of `to_graph` and of the accessors of a graph."""

import numpy as np
import pytest
import torch
from sample_graphs import make_random_batch, make_random_graph, replace_point_attributes
from torch_geometric.data import Batch, Data, HeteroData

from cograph import InputError, to_graph
from cograph.data import INTER, INTRA, POINT, get_batch_index, relations
from cograph.ops import Ranges
from cograph.transforms import TimeGraph


def test_points_keep_their_input_order_and_values():
    graph = to_graph([1700000060.5, 1700000000, 1700000000], [2, 0, 0], [0, -3, 2], static=[1, 2], y=1)
    points = graph[POINT]
    assert graph.node_types == [POINT]
    assert points.time.dtype == torch.float64
    assert (points.time - 1700000000).tolist() == [60.5, 0, 0]
    assert points.variate.dtype == torch.long
    assert points.variate.tolist() == [2, 0, 0]
    assert points.x.dtype == torch.float32
    assert points.x.tolist() == [[0], [-3], [2]]
    assert graph.static.tolist() == [[1, 2]]
    assert graph.y.tolist() == [1]


def test_reversed_read_only_and_unsigned_arrays_are_accepted():
    time = np.arange(3.0)[::-1]
    time.flags.writeable = False
    points = to_graph(time, np.array([0, 1, 1], np.uint16), time[:, None])[POINT]
    assert points.time.tolist() == points.x[:, 0].tolist() == [2, 1, 0]


@pytest.mark.parametrize(("y", "shape", "dtype"), [(1, (2,), "int64"), ([0.5, 1.5], (2, 2), "float32")])
def test_targets_batch_to_one_row_per_observation(y, shape, dtype):
    batch = Batch.from_data_list([to_graph([0], [0], [1], y=y), to_graph([], [], [], y=y)])
    assert batch.y.shape == shape
    assert batch.y.dtype == getattr(torch, dtype)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        (([0, 1], [0], [1, 2]), "one entry for each point"),
        (([[0]], [[0]], [[1]]), "one entry for each point"),
        (([0], [0], [[1, 2]]), "one entry for each point"),
        (([0], [0.5], [1]), "integer codes"),
        (([0], [-1], [1]), "integer codes"),
        (([0], ["HR"], [1]), "variate must be numeric.*cograph.read"),
        ((np.array(["2020-01-01"], "M8[s]"), [0], [1]), "time must be numeric"),
        (([np.nan], [0], [1]), "finite"),
        (([0], [0], [np.inf]), "finite"),
        (([0], [0], [1e39]), "float32"),
    ],
)
def test_invalid_columns_raise(columns, message):
    with pytest.raises(InputError, match=message):
        to_graph(*columns)


def test_number_of_graphs_includes_empty_observations():
    batch, num_graphs = get_batch_index(make_random_batch(2, 0, 1, 0))
    assert (batch.tolist(), num_graphs) == ([0, 0, 2], 4)


def test_explicit_edges_override_only_their_own_edge_type():
    graph = TimeGraph(k=2)(make_random_graph(9))
    graph[INTER].edge_index = torch.tensor([[0], [1]])
    assert "edge_index" not in graph[INTRA]  # this lookup creates an empty store
    actual = relations(graph)
    assert actual[INTER] is graph[INTER].edge_index
    assert isinstance(actual[INTRA], Ranges)


def test_manually_built_graph_has_the_same_neighbors():
    reference_graph = make_random_graph(40)
    manual_graph = HeteroData()
    manual_graph[POINT].update(
        {"time": reference_graph[POINT].time.float(), "variate": reference_graph[POINT].variate.int()}
    )
    with pytest.raises(InputError, match="num_nodes"):  # otherwise two graphs would count as one
        relations(Batch.from_data_list([manual_graph] * 2))
    manual_graph[POINT].num_nodes = 40
    torch.testing.assert_close(
        relations(Batch.from_data_list([manual_graph] * 2)),
        relations(Batch.from_data_list([reference_graph] * 2)),
    )


@pytest.mark.parametrize(
    "graph",
    [
        Data(x=torch.ones(2, 1)),
        HeteroData(node={"x": torch.ones(2, 1)}),
        [make_random_graph(2)],
        replace_point_attributes(make_random_graph(2), time=torch.ones(2, 1)),
        replace_point_attributes(make_random_graph(2), variate=torch.ones(2)),
    ],
)
def test_malformed_graph_raises(graph):
    for function in (relations, TimeGraph()):
        with pytest.raises(InputError, match=r"cograph\.to_graph"):
            function(graph)

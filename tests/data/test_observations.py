"""Tests of `Observations` as a PyG data set."""

import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from sample_graphs import assert_same_graph, assert_same_graphs
from sklearn.model_selection import train_test_split
from torch_geometric.data import Batch, Dataset

from cograph import InputError, Observations
from cograph.data import INTER, POINT, Points
from cograph.transforms import TimeGraph

POINTS = Points.pack([0, 0, 0, 2, 3, 3], [2.5, 0, 1, 7, 4, 4], [1, 0, 0, 1, 1, 0], [1, 0, -3, 4, 5, 6], 5)


def make_dataset(**overrides):
    static = pd.DataFrame({"age": [50, None, 70, 80, 90], "unit": ["b", "a", None, "b", "a"]})
    defaults = {"y": ["yes", "no", "no", "maybe", "yes"], "static": static, "groups": [1, 1, 2, 2, 3]}
    return Observations(POINTS, list("abcde"), ["HR", "Temp"], **defaults | overrides)


def test_observations_are_a_pyg_dataset():
    data = make_dataset()
    assert isinstance(data, Dataset)
    assert len(data) == len(list(data)) == 5
    assert repr(data[:3]) == "Observations(3 observations, 2 variates, 4 points)"
    assert data.num_node_features == {POINT: 1}
    assert data[0][POINT].time.tolist() == [0, 1, 2.5]
    assert data[0][POINT].x.tolist() == [[0], [-3], [1]]


@pytest.mark.parametrize("index", [3, -2, np.int32(3), torch.tensor(3)])
def test_scalar_index_returns_a_graph(index):
    assert make_dataset()[index][POINT].x.tolist() == [[6], [5]]


@pytest.mark.parametrize(
    ("index", "ids"),
    [
        (slice(1, 3), "bc"),
        (slice(None, None, -2), "eca"),
        (slice(None, 0.4), "ab"),
        ([3, -1, 3], "ded"),
        ([], ""),
        (range(2), "ab"),
        (np.array([2, 0], np.int32), "ca"),
        (torch.tensor([2]), "c"),
        (pd.Series([4, 1], index=[7, 8]), "eb"),
        ([True, False, False, True, False], "ad"),
        (torch.tensor([False, True, True, False, False]), "bc"),
        ((np.array([1, 3]), ...), "bd"),
    ],
)
def test_array_index_returns_a_view(index, ids):
    data = make_dataset()
    view = data[index]
    rows = ["abcde".index(name) for name in ids]
    assert view.storage is data.storage
    assert "".join(view.ids) == ids
    for name in ("y", "groups", "sizes"):
        assert getattr(view, name).tolist() == getattr(data, name)[rows].tolist()
    pd.testing.assert_frame_equal(view.static, data.static.iloc[rows].reset_index(drop=True))
    assert_same_graphs(view, [data[row] for row in rows])


@pytest.mark.parametrize("index", [5, -6, [5], [True, False], [0.5]])
def test_invalid_index_raises(index):
    with pytest.raises(IndexError):
        make_dataset()[index]


def test_shuffle_and_nested_views_compose():
    torch.manual_seed(0)
    data = make_dataset()
    shuffled, order = data.shuffle(return_perm=True)
    assert order.tolist() != list(range(5))
    assert shuffled[1:][[0, -1]].ids.tolist() == data.ids[order[[1, 4]]].tolist()


def test_train_test_split_returns_views():
    train, test = train_test_split(make_dataset(), test_size=2, random_state=0)
    assert isinstance(train, Observations)
    assert sorted([*train.ids, *test.ids]) == list("abcde")


def test_strings_are_encoded_by_sorted_rank_in_every_view():
    batch = make_dataset()[[4, 2, 1]].collate(slice(None))
    assert batch.y.tolist() == [2, 1, 1]
    np.testing.assert_equal(batch.static.numpy(), [[90, 0], [70, np.nan], [np.nan, 0]])


@pytest.mark.parametrize(
    ("y", "expected"),
    [(None, 0), (list("abcab"), 3), ([1, 2, 3, 1, 2], 4), ([True] * 4 + [False], 2), (np.eye(5, 4), 4)],
)
def test_num_classes_covers_the_labels_of_the_graphs(y, expected):
    assert make_dataset(y=y).num_classes == make_dataset(y=y)[:1].num_classes == expected


@pytest.mark.parametrize(
    "y", [None, list("abcab"), np.ones((5, 1)), np.eye(5, 2), np.arange(5).astype(object)]
)
@pytest.mark.parametrize("index", [[0, 3, 1], [1], torch.tensor([2]), [2, 2, 4]])
def test_collate_equals_from_data_list(y, index):
    data = make_dataset(y=y)
    graphs = [data[row] for row in index]
    assert_same_graph(data.collate(index), Batch.from_data_list(graphs))
    assert_same_graphs(data.collate(index).to_data_list(), graphs)


def test_collate_accepts_an_empty_index():
    batch = make_dataset().collate([])
    assert batch.num_graphs == 0
    assert batch.static.shape == (0, 2)
    assert batch.to_data_list() == []


def test_graphs_and_batches_are_copies():
    data = make_dataset()
    for graph in (data[0], data.collate([0])):
        graph.apply(torch.Tensor.zero_)
    assert data[0][POINT].time.tolist() == [0, 1, 2.5]
    assert data[0].static[0, 0] == 50
    assert data[0].y == 2


def test_transform_is_preserved_by_views_and_pickling():
    data = pickle.loads(pickle.dumps(make_dataset(transform=TimeGraph(k=1, edges=True))[[3]]))
    assert data[0][INTER].edge_index.tolist() == [[0, 1, 0, 1], [0, 0, 1, 1]]


def test_to_frame_returns_long_format():
    frame = make_dataset(time_kind="date")[[3, 1, 2]].to_frame()
    times = pd.to_datetime([4, 4, 7], unit="s")
    assert frame.to_dict("list") == {
        "id": list("ddc"),
        "time": list(times),
        "variate": ["HR", "Temp", "Temp"],
        "value": [6, 5, 4],
    }


def test_length_mismatch_raises():
    with pytest.raises(InputError, match="y has 2 rows for 5 observations"):
        make_dataset(y=[0, 1])

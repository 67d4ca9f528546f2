"""Tests of queries and of the view with one row per query."""

import numpy as np
import pandas as pd
import pytest
import torch
from timed_data import copy_observations, make_activities, make_stays
from torch_geometric.data import Batch

from cograph import InputError
from cograph.data import QUERY, QueryTimes, expand_queries
from cograph.data.queries import BirthTimes

DATA = make_stays(5, hours=6)


def test_view_has_the_queries_and_targets_of_its_observations():
    view = DATA[[3, 1]]
    table = DATA.queries.assign(y=DATA.y)
    expected = pd.concat([table[table.id == 3], table[table.id == 1]], ignore_index=True)
    pd.testing.assert_frame_equal(view.queries.assign(y=view.y), expected)
    assert repr(view).endswith("12 queries)")
    assert list(make_activities(1).queries) == ["id", "start_time", "time"]


def test_queries_are_nodes_of_graphs_and_batches():
    graphs = list(DATA)
    batch = DATA.collate(slice(None))
    assert graphs[2][QUERY].y.tolist() == DATA[[2]].y.tolist()
    for name in ("time", "y", "batch"):
        assert torch.equal(Batch.from_data_list(graphs)[QUERY][name], batch[QUERY][name])


def test_single_query_becomes_the_end_attribute():
    data = copy_observations(DATA, y=np.arange(5), queries=QueryTimes(np.arange(5), np.arange(5) + 7.0))
    assert (data[2].end.item(), data[2].y.item(), data[2].node_types) == (9, 2, ["point"])


@pytest.mark.parametrize("seed", range(5))
def test_excerpt_contains_the_points_from_start_to_query_time(seed):
    rng = np.random.default_rng(seed)
    start, time = np.sort(rng.integers(-4, 30, (2, 20)) / 4, axis=0)
    queries = QueryTimes(rng.integers(0, 5, 20), time, start)
    frame = DATA.to_frame()
    excerpts = expand_queries(DATA, queries)
    for row, (observation_index, last_time, first_time) in enumerate(zip(*queries, strict=True)):
        expected = frame[(frame.id == observation_index) & frame.time.between(first_time, last_time)]
        expected = expected.reset_index(drop=True)
        pd.testing.assert_frame_equal(excerpts[[row]].to_frame(), expected)
    assert excerpts.storage is DATA.storage


def test_age_is_evaluated_at_each_query_time():
    data = copy_observations(DATA, births=BirthTimes("weight", np.array([-10.0, 2, np.nan, 0, 0]), 2.0))
    ages = expand_queries(data).static["weight"].to_numpy().reshape(5, 6)
    np.testing.assert_array_equal(ages[:3, [0, 4]], [[5, 7], [np.nan, 1], [np.nan, np.nan]])


@pytest.mark.parametrize(
    ("queries", "message"),
    [
        (([1, 0], [0, 0]), "sorted by observation"),
        (([0, 0], [1, 0]), "sorted by observation"),
        (([0, 5], [0, 0]), "from 0 to 4"),
        (([0, 1], [0, np.nan]), "finite time"),
        (([0, 1], [0, 0], [0, 1]), "not after its time"),
        (([0, 1, 2], [0, 0, 0]), "2 rows for 3 queries"),
    ],
)
def test_invalid_queries_raise(queries, message):
    with pytest.raises(InputError, match=message):
        copy_observations(DATA, y=[0, 1], queries=QueryTimes(*queries))

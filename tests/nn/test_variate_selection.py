"""Lookups of selected variates, against the lookup of all variates."""

import numpy as np
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch_geometric.data import Batch

from cograph import to_graph
from cograph.data import series_of
from cograph.data.latest import find_adjacent_points
from cograph.nn.variate_selection import find_own_points, select_series

VARIATE_COUNT = 5
QUERY_COUNT = 20


@settings(max_examples=25)
@given(
    st.lists(st.integers(0, 12), min_size=1, max_size=3),
    st.sets(st.integers(0, VARIATE_COUNT - 1), min_size=1),
    st.integers(0, 100),
)
def test_lookups_find_the_points_of_the_full_lookup(point_counts, selected_variates, seed):
    rng = np.random.default_rng(seed)
    graphs = []
    for count in point_counts:
        time, variate = np.divmod(rng.permutation(4 * VARIATE_COUNT)[:count], VARIATE_COUNT)
        graphs.append(to_graph(time=time.astype(float), variate=variate, value=rng.normal(size=count)))
    graph = Batch.from_data_list(graphs)
    series = series_of(graph, VARIATE_COUNT)
    batch = torch.from_numpy(rng.integers(len(graphs), size=QUERY_COUNT))
    query_time = torch.from_numpy(rng.integers(-1, 9, QUERY_COUNT) / 2)
    query_variate = torch.from_numpy(rng.integers(VARIATE_COUNT, size=QUERY_COUNT))
    expected = find_adjacent_points(graph, series, batch, query_time, num_sides=2)

    own_points = find_own_points(series, batch, query_variate, query_time)
    for points, side in zip(own_points, expected.sides, strict=True):
        assert torch.equal(points, side.point[expected.inverse_index, query_variate])

    variates = torch.tensor(sorted(selected_variates))
    selected_series, rows = select_series(series, variates)
    assert torch.equal(selected_series.order, series.order[rows])
    actual = find_adjacent_points(graph, selected_series, batch, query_time, num_sides=2)
    padded_rows = torch.cat([rows, torch.tensor([-1])])
    for side, expected_side in zip(actual.sides, expected.sides, strict=True):
        assert torch.equal(padded_rows[side.point], expected_side.point[:, variates])
        assert torch.equal(side.age, expected_side.age[:, variates])

"""Tests of `Observations.from_dense`."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from numpy import nan
from sample_graphs import to_edge_set

from cograph import InputError, Observations
from cograph.data import INTER
from cograph.data.dense import widen_time
from cograph.transforms import TimeGraph

# [2 observations, 3 steps, 2 variates], the layout of PyPOTS.
DENSE_VALUES = np.array([[[0, nan], [nan, nan], [-3, 2]], [[nan, nan], [nan, nan], [nan, nan]]])
EXPECTED_ROWS = [[0, 0, 0, 0], [0, 2, 0, -3], [0, 2, 1, 2]]


def to_rows(data):
    return data.to_frame().to_numpy(float).tolist()


@given(arrays(float, array_shapes(min_dims=3, max_dims=3), elements=st.sampled_from([nan, 0.0, -1.0, 2.5])))
def test_pypots_and_aeon_layouts_keep_exactly_the_non_missing_entries(values):
    num_observations, _, num_variates = values.shape
    expected = [[*index, value] for index, value in np.ndenumerate(values) if not np.isnan(value)]
    channels_last = Observations.from_dense(values)
    channels_first = Observations.from_dense(values.transpose(0, 2, 1), channels_first=True)
    for data in (channels_last, channels_first):
        assert to_rows(data) == expected
        assert len(data) == num_observations
        assert len(data.variates) == num_variates


@pytest.mark.parametrize(
    "values",
    [
        DENSE_VALUES.tolist(),
        torch.tensor(DENSE_VALUES).float(),
        [DENSE_VALUES[0], DENSE_VALUES[1, :1]],
        [pd.DataFrame(array) for array in DENSE_VALUES],
        np.ma.masked_equal(np.nan_to_num(DENSE_VALUES, nan=-999).astype(int), -999),
    ],
    ids=["nested lists", "tensor", "ragged list", "data frames", "masked array"],
)
def test_other_containers_are_accepted(values):
    data = Observations.from_dense(values)
    assert to_rows(data) == EXPECTED_ROWS
    assert data.sizes.tolist() == [3, 0]


def test_channels_first_accepts_unequal_lengths():
    data = Observations.from_dense([np.ones((2, 3)), np.ones((2, 5))], channels_first=True)
    assert data.sizes.tolist() == [6, 10]
    assert data.variates == [0, 1]


@pytest.mark.parametrize(
    "time", [[9, 7, 5], pd.Series([9, 7, 5], index=[3, 4, 5]), torch.tensor([[9, nan, 5], [nan] * 3])]
)
def test_times_may_be_shared_unsorted_or_padded(time):
    assert to_rows(Observations.from_dense(DENSE_VALUES, time)) == [[0, 5, 0, -3], [0, 5, 1, 2], [0, 9, 0, 0]]


def test_ids_variates_labels_and_static_features_are_stored():
    data = Observations.from_dense(
        DENSE_VALUES, ids=["a", "b"], variates=["HR", "T"], y=[1, 0], static=[[5], [6]]
    )
    assert data.ids.tolist() == ["a", "b"]
    assert data.variates == ["HR", "T"]
    assert data[1].y.tolist() == [0]
    assert data[1].static.tolist() == [[6]]


@pytest.mark.parametrize("step", [1 / 24, 0.1, 1 / 60, 0.0125])
def test_evenly_spaced_float32_times_remain_evenly_spaced(step):
    values = np.ones((1, 48, 1))
    transform = TimeGraph(k=2, edges=True)
    expected = transform(Observations.from_dense(values)[0])
    time = (np.arange(48) * step).astype(np.float32)
    actual = transform(Observations.from_dense(values, time)[0])
    assert to_edge_set(actual[INTER].edge_index) == to_edge_set(expected[INTER].edge_index)


@given(arrays(np.float32, st.integers(0, 5), elements=st.floats(-1e6, 1e6, width=32)))
def test_widening_changes_a_time_by_at_most_its_rounding_error(time):
    assert (np.abs(widen_time(time) - time) <= np.spacing(np.abs(time))).all()


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        ({"values": DENSE_VALUES[0]}, "add its axis"),
        ({"values": {"X": DENSE_VALUES}}, "pass its 'X'"),
        ({"values": [np.ones((2, 3)), np.ones((2, 5))]}, "channels_first"),
        ({"values": DENSE_VALUES.transpose(0, 2, 1), "variates": ["HR", "T"]}, "channels_first"),
        ({"values": DENSE_VALUES.transpose(0, 2, 1), "time": [0, 1, 2]}, "channels_first"),
        ({"values": np.nan_to_num(DENSE_VALUES, nan=np.inf)}, "Observation 0 has an infinite"),
        ({"time": [nan, 1, 2]}, "missing time"),
        ({"time": np.ones((2, 3, 2))}, "one entry for each step"),
        ({"time": 1.0}, "one entry for each step"),
        ({"time": np.arange(3).astype("M8[s]")}, "For dates"),
        ({"variates": ["HR", "HR"]}, "duplicates of 'HR'"),
        ({"ids": [7, 7]}, "duplicates of '7'"),
    ],
)
def test_invalid_arguments_raise(kwargs, message):
    with pytest.raises(InputError, match=message):
        Observations.from_dense(**{"values": DENSE_VALUES} | kwargs)

"""Detection of rows that depend on each other."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from recordings import make_random_walks, make_rounded_stays, make_windows

import cograph
from cograph import Observations
from cograph.model_selection import shared_readings
from cograph.model_selection.dependence import RowDependence


def find_group_codes(data, groups=None):
    merged = RowDependence.from_rows(data, groups).groups
    return np.arange(len(data)) if merged is None else pd.factorize(merged)[0]


@given(st.integers(0, 100), st.integers(1, 14), st.booleans(), st.sampled_from([1, 8]))
def test_windows_of_one_recording_form_one_group(seed, stride, is_dated, decimals):
    data = make_windows(make_random_walks(4, 90, seed).round(decimals), 20, stride, is_dated)
    order = np.random.default_rng(seed).permutation(len(data))
    expected = np.arange(4).repeat(len(data) // 4)[order]
    assert_array_equal(find_group_codes(data[order]), pd.factorize(expected)[0])


def test_one_shared_dated_reading_links_two_windows():
    data = make_windows(make_random_walks(1, 3000), 11, 10)
    assert not find_group_codes(data).any()


def test_windows_that_divide_a_time_step_are_linked():
    events = Observations.from_dense(make_random_walks(1, 200, variate_count=3)).to_frame()
    windows = [events[start : start + 50].assign(id=start) for start in range(0, 550, 20)]
    assert not find_group_codes(cograph.read(pd.concat(windows))).any()


def test_windows_of_events_without_values_are_linked_by_their_times():
    time = np.random.default_rng(0).exponential(size=500).cumsum()
    index = np.arange(0, 480, 10)[:, None] + np.arange(20)
    assert not find_group_codes(Observations.from_dense(np.ones((48, 20, 1)), time[index])).any()


def test_copies_of_an_observation_are_grouped_and_merge_declared_groups():
    data = Observations.from_dense(make_random_walks(6, 10)[[0, 1, 2, 3, 4, 5, 0]])
    assert find_group_codes(data).tolist() == [0, 1, 2, 3, 4, 5, 0]
    assert find_group_codes(data, np.array(list("aabbcdd"))).tolist() == [0, 0, 1, 1, 2, 0, 0]


def test_large_data_is_searched_in_full_if_a_sample_has_overlaps(monkeypatch):
    monkeypatch.setattr(shared_readings, "MAX_SAMPLED_POINTS", 2_000)
    assert not find_group_codes(make_windows(make_random_walks(1, 2000), 20, 10)).any()


def make_stores():
    rng = np.random.default_rng(0)
    weather = make_random_walks(1, 60, variate_count=10).repeat(200, axis=0)
    return Observations.from_dense(np.dstack([weather, rng.poisson(1, (200, 60))]))


@pytest.mark.parametrize(
    "make_data",
    [
        lambda: make_rounded_stays(3000),
        make_stores,
        lambda: make_windows(make_random_walks(3, 600), 20, 20),
        lambda: Observations.from_dense(np.random.default_rng(0).integers(0, 2, (500, 12, 1))),
        lambda: Observations.from_dense(make_random_walks(2, 30).repeat(20, axis=0)),
        lambda: Observations.from_dense(np.full((5, 3, 1), np.nan)),
    ],
    ids=["rounded vital signs", "shared weather", "adjacent windows", "flags", "templates", "no points"],
)
def test_independent_observations_are_not_grouped(make_data):
    assert RowDependence.from_rows(make_data(), None).groups is None


@given(st.lists(st.booleans(), min_size=38, max_size=38), st.integers(0, 6), st.booleans())
def test_adjacent_rows_equal_brute_force(mask, gap, is_dated):
    data = make_windows(make_random_walks(2, 110), 20, 5, is_dated)
    mask = np.array(mask) & (np.arange(38) % 9 == 0)
    recording, rank = np.divmod(np.arange(38), 19)
    is_near = (recording[:, None] == recording) & (np.abs(rank[:, None] - rank) <= max(gap, 3))
    order = np.random.default_rng(0).permutation(38)
    actual = RowDependence.from_rows(data[order], None).find_adjacent_rows(mask[order], gap)
    assert_array_equal(actual, is_near[mask].any(axis=0)[order])

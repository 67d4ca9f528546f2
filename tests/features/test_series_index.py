"""Searches and block means of `SeriesIndex`."""

import numpy as np
from forecast_cases import build_series_index, make_queries, make_series
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import cograph
from cograph.data.points import searchsorted_spans
from cograph.ops.cpu.blocks import get_sampled_rows

SORTED_TIMES = st.lists(st.integers(0, 400), min_size=1, max_size=40, unique=True).map(sorted)


@settings(deadline=None, max_examples=50)
@given(SORTED_TIMES, st.lists(st.integers(-1, 401), min_size=1, max_size=6))
def test_compiled_and_vectorized_searches_match_searchsorted(time_roots, limit_roots):
    time = np.array(time_roots, float) ** 2
    limits = np.array(limit_roots, float) ** 2 - 1
    index = build_series_index(cograph.Observations.from_dense(np.ones((2, len(time), 1)), time))
    start = index.ptr[:-1]
    stop = index.ptr[1:]
    expected = np.searchsorted(time, limits, "right")
    actual = index.search_after(start, stop, np.tile(limits, (2, 1))) - start[:, None]
    assert_array_equal(actual, [expected] * 2)
    assert_array_equal(searchsorted_spans(index.time, start, stop, limits[[0, 0]]) - start, expected[0])


def test_block_mean_is_the_mean_of_its_sampled_rows():
    index = build_series_index(make_series(np.random.default_rng(0).normal(size=100)))
    start = np.array([0, 5, 20, 7])
    stop = np.array([1, 13, 97, 7])
    (time,), (value,) = index.compute_block_means(start[None], stop[None], np.zeros((1, 1), int))
    rows, block_index = get_sampled_rows(start, stop)
    assert_allclose(value[:3], np.bincount(block_index, index.value[rows]) / np.bincount(block_index))
    assert np.bincount(block_index).tolist() == [1, 8, 8]
    assert time[1] == 8.5
    assert np.isnan(time[3])


def test_categories_share_one_series():
    events = make_queries("a", [0.0, 1, 2, 3], "door").assign(value=["shut", "open", "shut", "open"])
    index = build_series_index(cograph.read(events))
    _, frequencies = index.compute_block_means(
        start=np.array([[0], [0]]), stop=np.array([[3], [3]]), variate=np.array([[0], [1]])
    )
    assert_allclose(frequencies[:, 0], [1 / 3, 2 / 3])

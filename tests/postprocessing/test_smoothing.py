"""Viterbi smoothing of class probabilities."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import log_softmax
from timed_data import copy_observations, make_activities, make_stays

from cograph.data import QueryTimes, expand_queries
from cograph.postprocessing.smoothing import EMISSION_WEIGHT, ViterbiSmoother


@given(st.integers(0, 999))
def test_decoded_path_matches_exhaustive_search(seed):
    rng = np.random.default_rng(seed)
    log_probabilities = log_softmax(4 * rng.normal(size=(6, 3)), axis=1)
    smoother = ViterbiSmoother(rng.uniform(2, 6, 3).tolist(), 1.0)
    is_first = np.isin(np.arange(6), [0, rng.integers(6)])
    costs = np.log(2 * (np.array(smoother.mean_durations) - 1))
    paths = np.array(list(itertools.product(range(3), repeat=6)))
    is_transition = (np.diff(paths) != 0) & ~is_first[1:]
    emission_scores = EMISSION_WEIGHT * log_probabilities[np.arange(6), paths].sum(axis=1)
    transition_costs = (costs[paths[:, :-1]] * is_transition).sum(axis=1)
    expected = paths[(emission_scores - transition_costs).argmax()]
    assert smoother.decode(log_probabilities, is_first).tolist() == expected.tolist()


def test_isolated_errors_are_removed_and_a_short_segment_remains():
    rng = np.random.default_rng(0)
    expected = np.r_[np.arange(10).repeat(40), [3] * 6, [9] * 40]
    short_segment = slice(400, 406)
    noisy = np.where(rng.random(len(expected)) < 0.15, rng.integers(0, 19, len(expected)), expected)
    noisy[short_segment] = 3
    log_probabilities = log_softmax(6 * np.eye(19)[noisy], axis=1)
    path = ViterbiSmoother([40.0] * 19, 1.0).decode(log_probabilities, np.arange(len(expected)) == 0)
    assert np.count_nonzero(np.diff(noisy)) > 80
    assert np.count_nonzero(np.diff(path)) == 11
    assert np.mean(path == expected) > 0.98
    assert (path[short_segment] == 3).all()


def test_consecutive_equal_labels_form_one_segment():
    intervals = expand_queries(make_activities(2, 3, 101))
    actual = ViterbiSmoother.fit(intervals, np.array([0, 0, 1, 1, 0, 0]), 2, 10.0)
    assert actual == ViterbiSmoother([200, 100], 5)
    hourly = expand_queries(make_stays(2, hours=4))
    actual = ViterbiSmoother.fit(hourly, np.array([0, 0, 0, 1, 1, 1, 0, 0]), 2, None)
    assert actual == ViterbiSmoother([2.5, 1.5], 1)


def test_labels_at_every_point_are_decoded_at_a_coarser_step():
    queries = QueryTimes(np.zeros(4_000, int), np.arange(4_000) / 100)
    data = copy_observations(make_stays(1), y=None, queries=queries)
    smoother = ViterbiSmoother.fit(expand_queries(data), np.arange(4_000) // 1_000 % 2, 2, None)
    assert smoother.step == pytest.approx(0.5)

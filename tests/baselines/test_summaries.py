"""The features of the baselines."""

import numpy as np
import pytest
from timed_data import copy_observations, make_stays

from cograph.baselines import summaries
from cograph.baselines.summaries import Summarizer
from cograph.data import expand_queries
from cograph.preprocessing import Preprocessor


@pytest.fixture(scope="module")
def stays():
    data = make_stays(4, hours=6)
    return data, Summarizer.from_preprocessor(Preprocessor.fit(data, "standard"))


def test_features_include_each_statistic_of_the_points_up_to_the_query(stays):
    data, summarizer = stays
    queries = expand_queries(data)
    features = summarizer.summarize_rows(queries)
    assert features.shape[1] == 2 + 3 * summaries.FULL_SUMMARY_COUNT + 1
    expected = []
    for index in range(len(queries)):
        points = queries.get_points([index])
        points = points.where(points.variate == 1)
        value = summarizer.preprocessor.scaler.standardize(points.value, points.variate)
        row = [np.log1p(len(value)), *[np.nan] * 7]
        if len(value):
            row[1:7] = value[0], value[-1], value.mean(), value.std(), value.max(), value[-4:].mean()
        if len(value) > 1:
            row[7] = abs(np.diff(value)).mean()
        expected.append(row)
    for column in np.transpose(expected):
        assert np.isclose(features, column[:, None], atol=1e-5, equal_nan=True).all(axis=0).any()


def test_features_depend_on_no_later_point_other_row_or_chunk_size(stays, monkeypatch):
    data, summarizer = stays
    expected = summarizer.summarize_rows(expand_queries(data))
    points = data.get_points()
    changed = copy_observations(data, points._replace(value=points.value + 1e6 * (points.time > 3)))
    rows = np.random.default_rng(0).permutation(np.flatnonzero(data.query_times.time <= 3))
    monkeypatch.setattr(summaries, "MAX_CHUNK_POINTS", 7)
    np.testing.assert_array_equal(summarizer.summarize_rows(expand_queries(changed)[rows]), expected[rows])


def test_feature_limit_keeps_the_most_frequent_variates(stays, monkeypatch):
    data, full_summarizer = stays
    monkeypatch.setattr(summaries, "MAX_FEATURES", 2 * summaries.BASIC_SUMMARY_COUNT)
    summarizer = Summarizer.from_preprocessor(full_summarizer.preprocessor)
    assert np.argmin(summarizer.preprocessor.point_counts) not in summarizer.variates
    assert summarizer.summarize_rows(expand_queries(data)).shape == (24, 2 + summaries.MAX_FEATURES + 1)

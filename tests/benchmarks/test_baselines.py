"""The LightGBM and GRU-D baselines of the accuracy benchmark."""

import numpy as np
import pytest

from benchmarks.gru_d import resample_hourly
from benchmarks.scoring import compute_scores
from cograph import Observations
from cograph.datasets import simulate_icu, simulate_wearable

boosted_trees = pytest.importorskip("benchmarks.boosted_trees", reason="needs LightGBM")


def test_summaries_match_pandas():
    data = simulate_icu(12)
    series = data.to_frame().groupby(["id", "variate"], observed=False)
    expected = series["value"].agg(["count", "mean", "min", "max", "first", "last"])
    expected["std"] = series["value"].std(ddof=0)
    expected["change"] = expected["last"] - expected["first"]
    expected["last_time"] = series["time"].max()
    actual = boosted_trees.compute_summaries(data).reshape(expected.shape)
    np.testing.assert_allclose(actual, expected, atol=1e-12)


@pytest.mark.slow
def test_boosted_trees_learn_and_match_variates_by_name():
    data = simulate_wearable(400, variates=3, steps=200)
    model = boosted_trees.BoostedTrees(thread_count=1).fit(data[:300], data[300:350])
    test = data[350:]
    assert compute_scores("dsa", test.y, model.predict(test))["accuracy"] > 0.7
    points = test.get_points()
    reordered = Observations(points._replace(variate=2 - points.variate), test.ids, test.variates[::-1])
    np.testing.assert_array_equal(model.predict_proba(reordered), model.predict_proba(test))


def test_resample_hourly_averages_each_hour():
    data = Observations.from_dense([[[1, 0], [3, np.nan], [np.nan, 5]]], time=[0.1, 0.9, 3])
    np.testing.assert_array_equal(resample_hourly(data, 3), [[[2, 0], [np.nan, np.nan], [np.nan, 5]]])

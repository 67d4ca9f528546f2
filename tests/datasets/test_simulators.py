"""Tests of the simulated data sets."""

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.neighbors import KNeighborsClassifier

from cograph import InputError
from cograph.data import Points
from cograph.datasets import simulate, simulate_icu, simulate_wearable


@pytest.mark.parametrize("simulator", [simulate, simulate_icu, simulate_wearable])
@settings(max_examples=8, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(count=st.integers(1, 5), seed=st.integers(0, 2**32))
def test_points_are_sorted_and_determined_by_the_seed(simulator, count, seed):
    data = simulator(count, seed=seed)
    points = data.get_points()
    repacked = Points.pack(points.observation, points.time, points.variate, points.value, count)
    for actual, expected in zip(points, repacked, strict=True):
        np.testing.assert_array_equal(actual, expected, strict=True)
    assert not data.to_frame().duplicated(["id", "time", "variate"]).any()
    assert data.to_frame().equals(simulator(count, seed=seed).to_frame())
    assert not data.to_frame().equals(simulator(count, seed=seed + 1).to_frame())


def compute_holdout_accuracy(model, features, y):
    train_size = len(y) // 2
    return model.fit(features[:train_size], y[:train_size]).score(features[train_size:], y[train_size:])


def test_summary_statistics_do_not_predict_the_class():
    data = simulate(2000)
    summaries = ["count", "mean", "min", "max", "std", "first", "last"]
    features = data.to_frame().groupby(["id", "variate"], observed=True)["value"].agg(summaries).unstack()
    trees = HistGradientBoostingClassifier(max_iter=30, max_bins=32)
    assert compute_holdout_accuracy(trees, features.to_numpy(), data.y) < 0.56


@pytest.mark.parametrize("num_classes", [2, 3, 8])
def test_correlation_between_variates_predicts_the_class(num_classes):
    data = simulate(400, num_classes=num_classes)
    frame = data.to_frame()
    frame["value"] -= frame.groupby("variate", observed=True)["value"].transform("mean")
    frame["value"] *= np.sign(frame["time"] - 12)
    direction = np.sign(frame.pivot_table("value", "id", "variate", fill_value=0, observed=True).to_numpy())
    first_sensor_direction = direction[:, :1]
    assert compute_holdout_accuracy(KNeighborsClassifier(), direction * first_sensor_direction, data.y) > 0.95
    assert np.ptp(np.bincount(data.y)) <= 1


def test_icu_stays_resemble_p12():
    data = simulate_icu(500)
    points = data.get_points()
    point_counts = np.bincount(points.variate)
    assert len(point_counts) == 36
    assert point_counts.max() > 50 * point_counts.min()
    assert 400 < data.sizes.mean() < 480
    assert 47 < points.time.max() < 48
    assert np.mean(np.diff(points.time) == 0) > 0.7
    assert 0.09 < data.y.mean() < 0.19


def test_wearable_recordings_lose_the_requested_fraction_of_points():
    data = simulate_wearable(16, variates=5, steps=2000, removed=0.25)
    assert data.sizes.mean() == pytest.approx(7500, rel=0.01)
    assert data.num_classes == 8


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: simulate(0), "num_observations must be at least 1"),
        (lambda: simulate(num_variates=4, num_classes=5), "from 1 to 4"),
        (lambda: simulate_wearable(removed=60), "fraction"),
    ],
)
def test_invalid_arguments_raise(call, message):
    with pytest.raises(InputError, match=message):
        call()

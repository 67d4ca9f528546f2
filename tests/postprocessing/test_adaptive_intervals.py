"""Rescaling of a forecaster's prediction intervals by their recent coverage."""

import copy

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import cograph
from cograph import CoFormerForecaster

TRAINING_SIZE = 1_000
HORIZON = 10
LEVELS = [0.1, 0.5, 0.9]
RNG = np.random.default_rng(0)
LOG = pd.DataFrame(
    {"id": "a", "time": np.arange(3_000), "x": RNG.normal(size=3_000), "y": RNG.normal(size=3_000)}
)


@pytest.fixture(scope="module")
def model():
    estimator = CoFormerForecaster(HORIZON, max_epochs=1, networks=1, verbose=False)
    return estimator.fit(cograph.read(LOG[:TRAINING_SIZE]))


@pytest.fixture(scope="module")
def reference_coverage(model):
    return measure_coverage(model)


def disable_adaptation(model):
    static_model = copy.deepcopy(model)
    static_model.model_.task.coverage_horizon_count = 0
    return static_model


def measure_coverage(model):
    table = model.backtest(cograph.read(LOG))
    return table["value"].between(table["q0.1"], table["q0.9"]).groupby(table["variate"]).mean()


@pytest.mark.parametrize("width_factor", [0.5, 1.7])
def test_only_the_miscalibrated_variate_is_corrected(model, reference_coverage, width_factor):
    miscalibrated = copy.deepcopy(model)
    miscalibrated.model_.task.calibration[0] *= width_factor
    assert abs(measure_coverage(disable_adaptation(miscalibrated))["x"] - 0.8) > 0.12
    coverage = measure_coverage(miscalibrated)
    assert coverage["x"] == pytest.approx(0.8, abs=0.07)
    assert coverage["y"] == reference_coverage["y"] == pytest.approx(0.8, abs=0.03)


@pytest.mark.parametrize(("new_point_count", "is_rescaled"), [(HORIZON - 1, False), (5 * HORIZON, True)])
def test_only_the_interval_changes_and_only_after_a_new_horizon(model, new_point_count, is_rescaled):
    history = cograph.read(LOG[: TRAINING_SIZE + new_point_count])
    adaptive = model.forecast(history, quantiles=LEVELS)
    static = disable_adaptation(model).forecast(history, quantiles=LEVELS)
    assert_allclose(adaptive[["prediction", "q0.5"]], static[["prediction", "q0.5"]])
    assert np.allclose(adaptive["q0.9"], static["q0.9"]) != is_rescaled


def test_backtest_interval_equals_that_of_the_truncated_history(model):
    table = model.backtest(cograph.read(LOG[:1_400]), LEVELS, every=7)
    origin = table["origin"].unique()[30]
    expected = table[table["origin"] == origin]
    history = LOG[LOG["time"] <= origin]
    with_second_id = pd.concat([LOG.assign(id="b"), history])
    for events in (history, history[600:], with_second_id):
        actual = model.predict(cograph.read(events), expected, LEVELS)
        assert_allclose(actual, expected.filter(regex="^q"), atol=1e-4)


def test_interval_is_unchanged_after_an_outage_and_for_an_empty_history(model):
    log = LOG[:1_500]
    events = log[~log["time"].between(1_300, 1_496)].melt(["id", "time"], var_name="variate")
    data = cograph.read(events)
    empty_data = data.with_points(data.get_points().where(np.zeros(len(events), bool)))
    queries = pd.DataFrame({"id": "a", "time": [1_505], "variate": "x"})
    for history in (data, empty_data):
        expected = disable_adaptation(model).predict(history, queries, LEVELS)
        assert_allclose(model.predict(history, queries, LEVELS), expected)

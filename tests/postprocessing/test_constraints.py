"""Projection of predictions onto the support of their variates."""

import numpy as np
import pandas as pd
import pytest
from forecast_cases import build_series_index, make_queries, make_series
from numpy.testing import assert_allclose, assert_array_equal

import cograph
from cograph import CoFormerForecaster, CoFormerImputer
from cograph.features.queries import make_forecast_queries, make_unmasked_queries
from cograph.features.support import SupportDeclarations, VariateSupport
from cograph.postprocessing.constraints import predict_within_support

TINY = {"max_epochs": 1, "networks": 1, "hidden_channels": 8, "verbose": False}
COUNTS = np.random.default_rng(0).poisson(3, 100).astype(float)


def project(training_values, history, time, predict, origin=None):
    """Project `predict(time)` onto the support of `training_values`, as forecasts if there is an `origin`."""
    training_index = build_series_index(make_series(training_values))
    support = VariateSupport.fit(training_index, np.ones(1, bool), SupportDeclarations())
    zeros = np.zeros(len(time), np.int64)
    queries = make_unmasked_queries(zeros, time, zeros)
    if origin is not None:
        queries = make_forecast_queries(zeros, time, zeros, np.full(len(time), origin))
    return predict_within_support(
        support,
        build_series_index(history),
        queries,
        lambda knots: predict(knots.time),
        max_distance=40.0,
        is_mean=origin is not None,
    )


def predict_constants(time):
    return np.tile([0.4, -2.3, 1.6], (len(time), 1))


@pytest.mark.parametrize(("origin", "expected"), [(99.0, [0.4, 0, 2]), (None, [0, 0, 2])])
def test_only_the_mean_of_counts_is_fractional(origin, expected):
    actual = project(COUNTS, make_series(COUNTS), np.array([101.0]), predict_constants, origin)
    assert_array_equal(actual, [expected])


@pytest.mark.parametrize(("origin", "expected"), [(99.0, [0.4, 0, 2]), (100.0, [0.4, -2.3, 1.6])])
def test_inferred_support_ends_when_the_history_contradicts_it(origin, expected):
    history = make_series(np.append(COUNTS, -0.5))
    assert_array_equal(project(COUNTS, history, np.array([101.0]), predict_constants, origin), [expected])


@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize("origin", [None, 99.0])
def test_monotonic_predictions_never_reverse_and_ignore_other_queries(direction, origin):
    time = np.arange(100.0)
    value = direction * (time + 200.5)
    is_observed = (time < 30) | (time > 60)
    history = make_series(value[is_observed], time[is_observed])

    def predict(time):
        return direction * (time + 200.5 + 4 * np.sin(time))[:, None] + [0, -3, 3]

    query_time = np.arange(-20, 130, 0.25) if origin is None else np.arange(99.25, 130, 0.25)
    actual = project(value, history, query_time, predict, origin)
    assert (direction * np.diff(actual, axis=0) > -1e-9).all()
    assert (actual[:, 1] <= actual[:, 2]).all()
    assert abs(actual[:, 0] - direction * (query_time + 200.5)).max() < 4.5
    assert_allclose(project(value, history, query_time[::37], predict, origin), actual[::37])


def test_forecasts_respect_the_support_after_loading(tmp_path):
    rng = np.random.default_rng(0)
    log = pd.DataFrame({"time": np.arange(120), "count": rng.poisson(0.5, 120)})
    log["flag"] = rng.integers(2, size=120)
    log["meter"] = rng.exponential(size=120).cumsum()
    log["humidity"] = rng.normal(99, 2, 120).clip(max=100)
    data = cograph.read(log)
    CoFormerForecaster(8, bounds={"humidity": (0, 100)}, **TINY).fit(data).save(tmp_path / "model")
    table = cograph.load(tmp_path / "model").forecast(data, quantiles=[0.01, 0.99])
    columns = table.pivot(index="time", columns="variate", values=["prediction", "q0.01", "q0.99"])
    forecasts = columns.swaplevel(axis=1)
    assert (forecasts["count"]["q0.01"] == 0).all()
    assert (forecasts["count"]["q0.99"] % 1 == 0).all()
    assert set(forecasts["flag"][["q0.01", "q0.99"]].stack()) == {0, 1}
    assert forecasts["humidity"].max(axis=None) == 100
    assert forecasts["meter"].min(axis=None) >= log["meter"].max()
    assert (forecasts["meter"].diff()[1:] >= 0).all(axis=None)


def test_angles_are_imputed_and_scored_along_the_shorter_arc():
    rng = np.random.default_rng(0)
    time = np.arange(400.0)
    direction = (10 * np.sin(time / 2) + rng.normal(0, 2, 400)) % 360
    is_missing = time % 7 == 3
    data = make_series(direction[~is_missing], time[~is_missing])
    model = CoFormerImputer(angles="x", **TINY).fit(data)
    predictions = model.predict(data, make_queries("only", time[is_missing], "x"))
    assert ((predictions >= 0) & (predictions < 360)).all()
    assert abs((predictions - direction[is_missing] + 180) % 360 - 180).max() < 15
    table = model.backtest(make_series(direction, time + 1_000))
    assert table[["prediction", "interpolation"]].sub(table["value"], axis=0).abs().max(axis=None) < 20

"""Exponential smoothing, on series whose continuation is known."""

import numpy as np
import pandas as pd
import pytest
from forecast_cases import build_series_index, make_random_walks, make_series
from numpy.testing import assert_allclose

import cograph
from cograph.features.calendar import WEEK
from cograph.features.queries import make_forecast_queries
from cograph.features.statistical_forecast import StatisticalForecaster

STEP = np.arange(214.0)
WEEKLY_FACTORS = np.array([1.0, 0.9, 0.9, 1.0, 1.2, 1.5, 0.5])[np.arange(214) % 7]
MEANS = {
    "constant": np.full(214, -3.0),
    "trend": 50 + STEP / 2,
    "decay": 500 * np.exp(-STEP / 50),
    "growth": 20 * np.exp(STEP / 60),
    "level shift": 50.0 + 30 * (STEP >= 185),
    "additive season": STEP - 300 + 20 * WEEKLY_FACTORS,
    "multiplicative season": (20 + STEP) * WEEKLY_FACTORS,
    "closed weekends": (20 + STEP) * (STEP % 7 < 5),
}


def create_forecaster(index, horizon, periods=(), lookback=np.inf):
    return StatisticalForecaster.create(
        index.preprocessor, list(periods), horizon=horizon, max_lead_time=5 * horizon, lookback=lookback
    )


def make_series_queries(time, origin):
    zeros = np.zeros(len(time), np.int64)
    return make_forecast_queries(zeros, time, zeros, np.full(len(time), origin))


def forecast_last_points(data, count, periods=(), lookback=np.inf):
    """Forecast the last `count` points of the only series of `data` from those before them."""
    index = build_series_index(data)
    origin = index.time[-count - 1]
    forecaster = create_forecaster(index, index.time[-1] - origin, periods, lookback)
    return forecaster.predict(index, make_series_queries(index.time[-count:], origin))


def add_noise(mean, relative_std=0.01):
    return mean * np.random.default_rng(0).normal(1, relative_std, len(mean))


@pytest.mark.parametrize("name", MEANS)
@pytest.mark.parametrize("kept_fraction", [1, 0.6])
def test_series_is_continued(name, kept_fraction):
    is_kept = (np.random.default_rng(1).random(214) < kept_fraction) | (STEP >= 199)
    data = make_series(add_noise(MEANS[name])[is_kept], STEP[is_kept])
    forecasts = forecast_last_points(data, 14, periods=[7])
    assert_allclose(forecasts.value, MEANS[name][-14:], rtol=0.03)
    assert (forecasts.is_closed == (MEANS[name][-14:] == 0)).all()


def test_forecast_ignores_later_points_and_those_before_the_lookback():
    value = add_noise(MEANS["trend"])
    changed = np.where((STEP < 150) | (STEP >= 200), -value, value)
    expected, actual = (forecast_last_points(make_series(item), 14, lookback=50) for item in (value, changed))
    assert_allclose(actual.value, expected.value)


def test_spike_is_ignored():
    value = add_noise(MEANS["multiplicative season"])
    value[195] = 99_999
    forecasts = forecast_last_points(make_series(value), 14, periods=[7])
    assert_allclose(forecasts.value, MEANS["multiplicative season"][-14:], rtol=0.03)


def test_rare_demand_is_neither_a_spike_nor_a_closed_phase():
    value = np.zeros(214)
    value[[20, 75, 130, 185]] = [5, 5, 300, 5]
    forecasts = forecast_last_points(make_series(value), 14, periods=[7])
    assert forecasts.value.mean() > 0.5
    assert not forecasts.is_closed.any()


@pytest.mark.parametrize("frequency", ["ME", "MS", "QS"])
def test_calendar_data_has_a_yearly_season(frequency):
    time = pd.date_range("2000-01-01", periods=48, freq=frequency)
    mean = 100.0 + np.arange(48) + 50 * (time.month == 10)
    forecasts = forecast_last_points(
        cograph.read(pd.DataFrame({"time": time, "x": add_noise(mean, 0.002)})), 12
    )
    assert_allclose(forecasts.value, mean[-12:], rtol=0.01)


def test_closed_phases_follow_local_time():
    time = pd.date_range("2024-03-01", "2024-04-07", freq="h", tz="Europe/Rome")
    is_open = (time.hour >= 9) & (time.hour < 18) & (time.day_of_week < 6)
    data = cograph.read(pd.DataFrame({"time": time, "x": add_noise(10.0 * is_open)}))
    forecasts = forecast_last_points(data, 168, periods=[WEEK / 7, WEEK])
    assert (forecasts.is_closed == ~is_open[-168:]).all()


def test_short_or_stale_series_has_no_forecast():
    index = build_series_index(make_series(STEP))
    forecaster = create_forecaster(index, horizon=10)
    assert np.isnan(forecaster.predict(index, make_series_queries(np.array([7.0]), 6.0)).value).all()
    assert np.isnan(forecaster.predict(index, make_series_queries(np.array([301.0]), 300.0)).value).all()


def test_forecast_is_independent_of_other_queries():
    index = build_series_index(cograph.read(make_random_walks(4, 60)))
    rng = np.random.default_rng(0)
    origin = rng.choice([6.0, 12.0, 20.0], 700, p=[0.02, 0.02, 0.96])
    observation_index = (origin < 20) * rng.integers(4, size=700)
    queries = make_forecast_queries(
        observation_index, origin + rng.random(700), rng.integers(2, size=700), origin
    )
    forecaster = create_forecaster(index, horizon=1, periods=[2])
    together = forecaster.predict(index, queries).value
    rows = np.argsort(origin)[[0, 20, 100, 699]]
    separate = [forecaster.predict(index, queries.select(row[None])).value[0] for row in rows]
    assert np.isfinite(together).all()
    assert_allclose(together[rows], separate)


@pytest.mark.parametrize("name", ["trend", "decay", "multiplicative season", "closed weekends"])
def test_gradient_times_the_values_is_the_forecast(name):
    index = build_series_index(make_series(add_noise(MEANS[name])))
    forecaster = create_forecaster(index, horizon=14, periods=[7])
    query = make_series_queries(np.array([205.0]), 199.0)
    rows, gradient = forecaster.compute_gradient(index, query)
    assert rows.max() == 199
    assert gradient @ index.value[rows] == pytest.approx(forecaster.predict(index, query).value[0])

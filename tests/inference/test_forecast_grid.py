"""The default times of a forecast, which follow the frequency of the training data."""

import copy

import numpy as np
import pandas as pd
import pytest
from forecast_cases import build_series_index, make_series

import cograph
from cograph import CoFormerForecaster, InputError
from cograph.data.store import decode_timestamps
from cograph.features.frequency import infer_frequencies
from cograph.inference.forecast_grid import ForecastGrid
from cograph.io.parsing.durations import parse_duration, parse_month_count

TINY = {"max_epochs": 1, "networks": 1, "hidden_channels": 8, "verbose": False}
MONTHS = pd.date_range("2016-01-31", periods=96, freq="ME")
SALES = np.random.default_rng(0).normal(300, 10, 96)


@pytest.fixture(scope="module")
def model():
    return CoFormerForecaster("12 months", **TINY).fit(make_series(SALES, MONTHS))


def get_default_times(model, time, horizon):
    """Return the default times of a copy of `model` that has the frequency of `time`, and `horizon`."""
    index = build_series_index(make_series(np.arange(len(time)) % 5.0, time))
    task = copy.copy(model.model_.task)
    task.horizon = parse_duration(horizon, index.data.time_kind, "horizon")
    task.horizon_months = parse_month_count(horizon)
    task.max_lead_time = 4 * task.horizon
    task.frequencies = infer_frequencies(index, np.ones(1, bool), np.zeros(1, bool))
    (queries,) = ForecastGrid(task, index, None, None).iter_chunks()
    return pd.Index(decode_timestamps(queries.time, index.data.time_kind))


@pytest.mark.parametrize("timezone", [None, "America/New_York"])
@pytest.mark.parametrize(
    ("frequency", "horizon", "expected_count"),
    [
        ("D", "200d", 200),
        ("B", "14d", 10),
        (pd.offsets.CustomBusinessDay(weekmask="Sun Mon Tue Wed Thu"), "2 weeks", 10),
        (pd.offsets.CustomBusinessDay(weekmask="Mon Wed Fri"), "14d", 6),
        ("bh", "7d", 40),
        ("15min", "3h", 12),
        ("W-TUE", "182d", 26),
        ("28D", "84d", 3),
        ("ME", "12 months", 12),
        ("ME", "365d", 12),
        ("MS", "1y", 12),
        ("BME", "6mo", 6),
        ("SMS", "3mo", 6),
        (pd.DateOffset(months=1), "3 months", 3),
        ("QE", "2y", 8),
        ("YS", "3 years", 3),
    ],
    ids=str,
)
def test_default_times_continue_the_calendar(model, frequency, horizon, expected_count, timezone):
    time = pd.date_range("1975-01-15", periods=200 + expected_count, freq=frequency).tz_localize(timezone)
    history = time[:200].delete([17, 90, 91])  # missing rows and holidays
    expected = time[200:] if timezone is None else time[200:].tz_convert(None)
    assert get_default_times(model, history, horizon).tolist() == expected.tolist()


def test_horizon_within_a_weekend_gives_the_next_business_day(model):
    time = pd.bdate_range(end="2024-02-23", periods=100)
    assert get_default_times(model, time, "1d").tolist() == [pd.Timestamp("2024-02-26")]


def test_numeric_times_have_their_step_or_even_steps(model):
    np.testing.assert_allclose(get_default_times(model, np.arange(100) / 10, 0.3), [10, 10.1, 10.2])
    time = np.random.default_rng(0).exponential(size=100).cumsum()
    np.testing.assert_allclose(get_default_times(model, time, 12) - time[-1], np.arange(1, 25) / 2)


def test_steps_and_every_override_the_frequency(model):
    data = make_series(SALES, MONTHS)
    assert len(model.forecast(data, steps=24)) == 24
    expected = pd.date_range("2024-03-31", periods=4, freq="QE")
    assert model.forecast(data, every="3 months")["time"].tolist() == expected.tolist()
    for arguments in ({"every": "2y"}, {"every": "1y", "steps": 2}):
        with pytest.raises(InputError, match="every"):
            model.forecast(data, **arguments)


def test_backtest_rolls_by_calendar_months(model):
    data = make_series(SALES[::-1], MONTHS)
    table = model.backtest(data)
    assert set(table.groupby("origin").size()) == {12}
    assert set(table["origin"].dt.strftime("%m-%d")) == {"12-31"}
    origins = pd.DatetimeIndex(model.backtest(data, every="1 month")["origin"].unique())
    assert origins.tolist() == pd.date_range(origins[0], "2022-12-31", freq="ME").tolist()


def test_regular_queries_by_month_are_local_month_starts():
    time = pd.to_datetime(["2024-02-01", "2024-04-10"]).tz_localize("Europe/Berlin")
    data = make_series([1.0, 2.0], time)
    actual = pd.to_datetime(cograph.regular_queries(data, "1 month")["time"], utc=True)
    assert actual.tolist() == pd.date_range(time[0], periods=4, freq="MS").tolist()


@pytest.mark.slow
def test_each_variate_has_its_own_frequency():
    time = pd.date_range("2024-01-01", periods=24 * 12 + 6, freq="h")
    log = pd.DataFrame({"time": time, "load": np.random.default_rng(0).normal(size=len(time))})
    data = cograph.read(log.assign(total=log["load"].where(time.hour == 0)))
    table = CoFormerForecaster("2d", **TINY).fit(data).forecast(data)
    assert table["variate"].value_counts().to_dict() == {"load": 48, "total": 2}
    assert set(table.query("variate == 'total'")["time"].dt.hour) == {0}
    assert table["time"].is_monotonic_increasing

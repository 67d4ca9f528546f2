"""Accuracy of `CoFormerForecaster` on synthetic data with a known structure."""

from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
from forecast_cases import make_queries, make_random_walks, make_series

import cograph
from cograph import CoFormerForecaster

pytestmark = pytest.mark.slow


def test_trend_is_extrapolated_beyond_the_training_range():
    value = 2 * np.arange(5000) + np.random.default_rng(0).normal(size=5000)
    model = CoFormerForecaster(10, max_epochs=6, verbose=False).fit(make_series(value[:500]))
    for end, expected_warning in ((500, nullcontext()), (5000, pytest.warns(UserWarning, match="'x'"))):
        time = end + np.array([0.0, 4, 9])
        with expected_warning:
            actual = model.predict(make_series(value[:end]), make_queries("only", time, "x"))
        assert actual == pytest.approx(2 * time, abs=3)
    ((lower, upper),) = model.predict(
        make_series(value[:500]), make_queries("only", 535.0, "x"), [0.01, 0.99]
    )
    assert 1030 < lower < 1070 < upper < 1090  # a trend that stops at the horizon would give 1018


def test_seasonality_is_continued():
    rng = np.random.default_rng(0)
    time = np.sort(rng.uniform(0, 1500, 1500))
    value = np.sin(time * 2 * np.pi / 17) + rng.normal(0, 0.05, 1500)
    model = CoFormerForecaster(12, networks=1, verbose=False).fit(make_series(value[:1000], time[:1000]))
    residuals = []
    for end in range(1100, 1480, 20):
        query_time = time[end:][time[end:] < time[end - 1] + 12]
        predictions = model.predict(
            make_series(value[:end], time[:end]), make_queries("only", query_time, "x")
        )
        residuals.extend(predictions - value[end : end + len(query_time)])
    assert np.mean(np.square(residuals)) < 0.2 * value.var()


def test_prediction_intervals_have_nominal_coverage_on_new_data():
    model = CoFormerForecaster(5, max_epochs=4, verbose=False).fit(cograph.read(make_random_walks(600)))
    table = model.backtest(cograph.read(make_random_walks(600, seed=1)))
    assert 0.74 < table["value"].between(table["q0.1"], table["q0.9"]).mean() < 0.86

    events = make_random_walks(600, seed=2)
    history = cograph.read(events[events["time"] < 7])
    future = cograph.read(events).to_frame().query("time > 14")
    lead_time = future["time"] - future["id"].map(history.to_frame().groupby("id")["time"].max())
    future = future[lead_time < 18]
    lower, upper = model.predict(history, future, [0.1, 0.9]).T
    assert 0.72 < future["value"].between(lower, upper).mean() < 0.88  # two to four horizons ahead


def test_weekly_seasonality_follows_local_time_across_a_dst_transition():
    time = pd.date_range("2024-01-01", "2024-04-05", freq="h", tz="Europe/Rome")
    noise = np.random.default_rng(0).normal(0, 0.1, len(time))
    log = pd.DataFrame({"time": time, "load": 10.0 * ((time.hour == 8) & (time.day_of_week < 5)) + noise})
    model = CoFormerForecaster("24h", networks=1, verbose=False).fit(cograph.read(log[time < "2024-03-20"]))
    table = model.backtest(cograph.read(log))
    summer = table[table["time"] > "2024-03-31"]
    assert model.cycles_ == [86_400, 7 * 86_400]
    assert (summer["prediction"] - summer["value"]).abs().max() < 2
    assert (summer["last_cycle"] - summer["value"]).abs().max() < 1


def test_seasonal_profile_is_ignored_after_a_level_shift(tmp_path):
    time = pd.date_range("2024-01-01", periods=24 * 200, freq="h")
    noise = np.random.default_rng(0).normal(0, 0.2, len(time))
    value = np.sin(time.hour * np.pi / 12) * (1 + time.day_of_week) + noise
    log = pd.DataFrame({"time": time, "load": value + 5 * (time >= "2024-06-01")})
    model = CoFormerForecaster("24h", networks=1, verbose=False).fit(cograph.read(log[time < "2024-06-01"]))
    model.save(tmp_path / "model")
    model = cograph.load(tmp_path / "model")
    assert model.model_.task.lag_extractor.profile is not None
    table = model.backtest(cograph.read(log)).query("time > '2024-07-12'")
    assert (table["prediction"] - table["value"]).abs().mean() < 0.6

    history = cograph.read(log[:3000])
    query = model.forecast(history).iloc[[5]]
    explanation = model.explain(history, query)
    total = explanation["baseline"][0] + explanation["contribution"].sum()
    assert total == pytest.approx(query["prediction"].item(), abs=1e-3)


def test_future_covariates_are_used_and_required():
    rng = np.random.default_rng(0)
    log = pd.DataFrame({"time": np.arange(1500), "price": rng.normal(size=1500)})
    log["sales"] = 20 - 3 * log["price"] + rng.normal(0, 0.1, 1500)
    model = CoFormerForecaster(6, known="price", max_epochs=8, verbose=False).fit(cograph.read(log[:1200]))
    history = cograph.read(log[:1306].assign(sales=log["sales"][:1300]))
    table = model.forecast(history, steps=6)
    assert set(table["variate"]) == {"sales"}
    assert table["prediction"].to_numpy() == pytest.approx(log["sales"][1300:1306], abs=1)
    largest = model.explain(history, table.iloc[[3]]).sort_values("contribution", key=abs).iloc[-1]
    assert (largest["variate"], largest["time"]) == ("price", 1303)
    with pytest.raises(cograph.InputError, match="'price' is known in advance"):
        model.forecast(cograph.read(log[:1300]))


@pytest.mark.parametrize("event_value", [np.nan, 1.0])
def test_event_is_forecast_as_a_rate(event_value):
    rng = np.random.default_rng(0)
    rates = np.resize([0.1, 1.0], 120)
    counts = rng.poisson(rates * 40)
    alarms = make_queries(np.arange(120).repeat(counts), rng.uniform(0, 40, counts.sum()), "alarm")
    load = make_queries(np.arange(120).repeat(41), np.tile(np.arange(41.0), 120), "load")
    load["value"] = rates.repeat(41) + rng.normal(0, 0.1, len(load))
    data = cograph.read(pd.concat([load, alarms.assign(value=event_value)]))
    model = CoFormerForecaster(5, max_epochs=8, verbose=False).fit(data)
    table = model.backtest(data).query("variate == 'alarm'")
    means = table.groupby(table["id"] % 2)[["prediction", "value"]].mean()
    assert means.to_numpy() == pytest.approx(np.array([[0.1, 0.1], [1, 1]]), rel=0.35)

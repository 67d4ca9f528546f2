"""Day-ahead forecasts of the sensor logs from each midnight, with LightGBM and Chronos-Bolt as peers."""

from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np
import pandas as pd

import cograph
from benchmarks.logs import LOGS, LogSplit, load_log, select_points, to_hourly_table

ONE_HOUR = pd.Timedelta("1h")
HOURS_PER_DAY = 24
LAG_DAYS = (1, 2, 7, 14, 21)
CHRONOS_CONTEXT_LENGTH = 2_048
CHRONOS_BATCH_SIZE = 32


def make_daily_origins(data: cograph.Observations, split_time: pd.Timestamp) -> pd.DataFrame:
    """Return one forecast origin for each day from `split_time`. Each includes the value at 23:00."""
    last_time = data.to_frame()["time"].max()
    return pd.DataFrame(
        {"id": data.ids[0], "time": pd.date_range(split_time, last_time, freq="D") - ONE_HOUR}
    )


def build_lag_features(hourly: pd.Series, holiday: pd.Series | None) -> pd.DataFrame:
    """Build calendar features, five daily lags and statistics of the day before the forecast origin."""
    features = {"hour": hourly.index.hour, "weekday": hourly.index.day_of_week}
    features |= {f"lag {days}": hourly.shift(days * HOURS_PER_DAY) for days in LAG_DAYS}
    if holiday is not None:
        features |= {f"holiday {days}": holiday.shift(days * HOURS_PER_DAY) for days in (0, *LAG_DAYS)}
    weekly_change = hourly - hourly.shift(7 * HOURS_PER_DAY)
    recent_statistics = {
        "last": hourly.ffill(),
        "mean": hourly.rolling(HOURS_PER_DAY, min_periods=1).mean(),
        "weekly change": weekly_change.rolling(HOURS_PER_DAY, min_periods=1).mean(),
    }
    origins = hourly.index.floor("D") - ONE_HOUR
    features |= {name: values.reindex(origins).to_numpy() for name, values in recent_statistics.items()}
    return pd.DataFrame(features)


def forecast_with_lightgbm(
    hourly: pd.Series, split_time: pd.Timestamp, holiday: pd.Series | None = None
) -> pd.Series:
    """Forecast with LightGBM under the absolute error.

    The last seventh of the training period selects the number of trees. The model is then refitted on the
    full training period.
    """
    features = build_lag_features(hourly, holiday)
    targets = hourly[hourly.index < split_time].dropna()

    def build_dataset(y: pd.Series) -> lightgbm.Dataset:
        return lightgbm.Dataset(features.loc[y.index], y)

    validation_start = -len(targets) // 7
    parameters = {
        "objective": "l1",
        "learning_rate": 0.05,
        "feature_fraction": 0.8,
        "seed": 0,
        "verbosity": -1,
    }
    tuning_booster = lightgbm.train(
        parameters,
        build_dataset(targets[:validation_start]),
        num_boost_round=2000,
        valid_sets=[build_dataset(targets[validation_start:])],
        callbacks=[lightgbm.early_stopping(50, verbose=False)],
    )
    booster = lightgbm.train(parameters, build_dataset(targets), tuning_booster.best_iteration)
    return pd.Series(booster.predict(features), features.index)


@cache
def _load_chronos() -> Any:
    from chronos import BaseChronosPipeline

    return BaseChronosPipeline.from_pretrained("amazon/chronos-bolt-small")


def forecast_with_chronos(hourly: pd.Series, split_time: pd.Timestamp) -> pd.Series:
    """Forecast the median with zero-shot Chronos-Bolt. Requires `pip install chronos-forecasting`."""
    import torch

    model = _load_chronos()
    days = pd.date_range(split_time, hourly.index[-1], freq="D")
    contexts = [
        torch.tensor(hourly[: day - ONE_HOUR].to_numpy(np.float32)[-CHRONOS_CONTEXT_LENGTH:]) for day in days
    ]
    medians = []
    for start in range(0, len(days), CHRONOS_BATCH_SIZE):
        batch = contexts[start : start + CHRONOS_BATCH_SIZE]
        quantiles, _ = model.predict_quantiles(batch, HOURS_PER_DAY, [0.5])
        medians.append(quantiles)
    prediction = torch.cat(medians).flatten().numpy()
    return pd.Series(prediction, pd.date_range(split_time, periods=len(prediction), freq="h"))


def evaluate_log(name: str, data_directory: Path, evaluation_split: str) -> dict[str, float]:
    """Compare the forecaster with LightGBM and Chronos-Bolt on the log `name`."""
    peers = {"trees": forecast_with_lightgbm, "chronos": forecast_with_chronos}
    log = load_log(name, data_directory, evaluation_split)
    return _compare_forecasts(log, peers, variates=LOGS[name].target_variates)


def evaluate_with_holidays(data_directory: Path, evaluation_split: str) -> dict[str, float]:
    """Compare the forecaster with LightGBM on traffic, with holidays as a known future covariate.

    The log names a holiday only at its first hour, so that variate is replaced by an hourly indicator.
    """
    _, data, split_time = load_log("traffic", data_directory, evaluation_split)
    events = data.to_frame().astype({"variate": str})
    hours = to_hourly_table(data).index
    is_holiday_variate = events["variate"] == "holiday"
    holiday_dates = events["time"][is_holiday_variate & (events["value"] != "None")].dt.floor("D")
    holiday = pd.Series(hours.floor("D").isin(holiday_dates), hours, float)
    holiday_events = pd.DataFrame(
        {"id": data.ids[0], "time": hours, "variate": "holiday", "value": holiday.values}
    )
    data = cograph.read(pd.concat([events[~is_holiday_variate], holiday_events]))
    train = select_points(data, data.to_frame()["time"] < split_time)
    peers = {"trees": partial(forecast_with_lightgbm, holiday=holiday)}
    log = LogSplit(train, data, split_time)
    return _compare_forecasts(log, peers, variates=LOGS["traffic"].target_variates, known="holiday")


def _compare_forecasts(
    log: LogSplit, peers: dict[str, Callable[..., pd.Series]], **forecaster_options: Any
) -> dict[str, float]:
    """Return each model's MAE. With several variates, errors are standardised and then averaged."""
    model = cograph.CoFormerForecaster("24h", verbose=False, **forecaster_options).fit(log.train)
    table = model.backtest(log.full, (0.1, 0.5, 0.9), make_daily_origins(log.full, log.split_time))
    hourly = to_hourly_table(log.full)
    for name, forecast in peers.items():
        for variate, rows in table.groupby("variate"):
            table.loc[rows.index, name] = forecast(hourly[variate], log.split_time)[rows["time"]].to_numpy()
    residuals = table[["prediction", "q0.5", "last_value", "last_cycle", *peers]].sub(table["value"], axis=0)
    errors = residuals.abs().groupby(table["variate"]).mean()
    if len(errors) > 1:
        errors = errors.div(to_hourly_table(log.train).std()[errors.index], axis=0)
    return {**errors.mean(), "coverage": table["value"].between(table["q0.1"], table["q0.9"]).mean()}

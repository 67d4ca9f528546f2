"""The two public sensor logs that datasets/logs.md describes. Each is a single observation."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import cograph
from cograph import Observations


class LogConfig(NamedTuple):
    """How one log is read and split."""

    read_options: dict[str, Any]
    target_variates: list[str] | None  # None selects all variates.
    start_date: str
    # The start and end date of each evaluation period. Training ends where the evaluated period starts.
    periods: dict[str, tuple[str, str]]


class LogSplit(NamedTuple):
    """A log's training period, the log up to the end of the evaluation period, and the time between."""

    train: Observations
    full: Observations
    split_time: pd.Timestamp


LOGS = {
    "traffic": LogConfig(
        read_options={"time": "date_time"},
        target_variates=["traffic_volume"],
        start_date="2016-01-01",
        periods={"validation": ("2017-07-01", "2018-04-01"), "test": ("2018-04-01", "2018-10-01")},
    ),
    "air_quality": LogConfig(
        read_options={"gaps": -200},
        target_variates=None,
        start_date="2004-03-10",
        periods={"validation": ("2004-10-15", "2005-01-01"), "test": ("2005-01-01", "2005-04-05")},
    ),
}


def load_log(name: str, data_directory: Path, evaluation_split: str = "test") -> LogSplit:
    """Load the log `name` for evaluation on its `"validation"` or `"test"` period."""
    config = LOGS[name]
    data = cograph.read(data_directory / "logs" / f"{name}.csv.gz", **config.read_options)
    time = data.to_frame()["time"]
    split_date, end_date = config.periods[evaluation_split]
    train = select_points(data, (time >= config.start_date) & (time < split_date))
    full = select_points(data, (time >= config.start_date) & (time < end_date))
    return LogSplit(train, full, pd.Timestamp(split_date))


def select_points(data: Observations, mask: np.ndarray | pd.Series) -> Observations:
    """Return `data` with only the points where `mask` is true."""
    return data.with_points(data.get_points().where(np.asarray(mask)))


def to_hourly_table(data: Observations) -> pd.DataFrame:
    """Convert a log to a table with one row for each hour and one column for each numeric variate."""
    events = data.to_frame()
    events = events[~events["variate"].isin(data.states)].astype({"value": float, "variate": str})
    return events.pivot(index="time", columns="variate", values="value").asfreq("h")

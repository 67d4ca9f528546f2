"""The validation split of forecasters and imputers."""

import numpy as np
import pandas as pd
import pytest

import cograph
from cograph.config import PRESETS
from cograph.tasks import ForecastingTask, ImputationTask
from cograph.training.validation_split import SplitRequest, create_split


@pytest.mark.parametrize(
    "task", [ForecastingTask(horizon=3_600), ImputationTask()], ids=lambda task: task.name
)
@pytest.mark.parametrize(("log_count", "window_count"), [(1, 120), (12, 10)])
def test_overlapping_windows_stay_in_one_fold(task, log_count, window_count):
    rng = np.random.default_rng(0)
    time = pd.date_range("2024-01-01", periods=10 * window_count + 30, freq="h")
    logs = [pd.DataFrame({"time": time, "x": rng.normal(size=len(time))}) for _ in range(log_count)]
    windows = [log[start : start + 40] for log in logs for start in range(0, 10 * window_count, 10)]
    data = cograph.read(pd.concat(window.assign(id=number) for number, window in enumerate(windows)))
    dataset = task.create_dataset(data)
    split = create_split(SplitRequest(task, dataset, dataset, None, PRESETS["default"], 0, None))
    assert len(split.training) > 50
    assert len(split.validation) > 10
    assert not np.isin(split.validation.data.get_points().value, split.training.data.get_points().value).any()

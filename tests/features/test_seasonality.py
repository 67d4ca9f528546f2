"""Detection of seasonal periods."""

import numpy as np
import pytest
from forecast_cases import build_series_index, make_series

from cograph.features.seasonality import detect_seasonal_periods


def detect_periods(value, time=None):
    return detect_seasonal_periods(build_series_index(make_series(value, time)), np.ones(1, bool))


@pytest.mark.parametrize("period", [7, 17.3, 288])
def test_period_is_detected_with_irregular_times_and_a_trend(period):
    rng = np.random.default_rng(0)
    time = rng.uniform(0, 6000, 6000)
    value = np.sin(2 * np.pi * time / period) + time / 300 + rng.normal(0, 0.3, 6000)
    assert detect_periods(value, time) == pytest.approx([period], rel=0.005)


def test_day_and_week_are_detected_in_numeric_hours():
    hour = np.arange(24 * 7 * 12)
    value = np.sin(np.pi * hour / 24) ** 4 * np.where(hour // 24 % 7 < 5, 1, 0.4)
    assert detect_periods(value + np.random.default_rng(0).normal(0, 0.05, len(hour))) == [24, 168]


def test_noise_and_random_walks_rarely_have_a_period():
    noise = np.random.default_rng(0).normal(size=(20, 2000))
    assert not any(map(detect_periods, noise))
    assert sum(bool(detect_periods(walk)) for walk in noise.cumsum(1)) <= 2

"""Time-of-day and day-of-week features."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from cograph.features.series_index import SeriesIndex
from cograph.io.parsing.event_times import SECONDS_PER_DAY

HOUR = SECONDS_PER_DAY / 24
DAYS_PER_WEEK = 7
WEEK = DAYS_PER_WEEK * SECONDS_PER_DAY
DAILY_HARMONICS = (1, 2, 3, 4, 6, 8)
MAX_FIT_POINTS = 100_000
# The numbers of distinct days and hours of the day that the training data needs for each feature.
MIN_DAYS_FOR_TIME_OF_DAY = 3
MIN_HOURS_FOR_TIME_OF_DAY = 4
MIN_DAYS_FOR_DAY_OF_WEEK = 14


@dataclass
class CalendarFeatures:
    """Fourier features of the time of day, and a one-hot encoding of the day of the week."""

    use_time_of_day: bool = False
    use_day_of_week: bool = False

    @classmethod
    def fit(cls, index: SeriesIndex) -> Self:
        """Enable each feature if the training data has dates that cover it well enough to learn from."""
        if index.data.time_kind != "date":
            return cls()
        time = index.time[:: 1 + index.num_rows // MAX_FIT_POINTS]
        days = np.unique(time // SECONDS_PER_DAY)
        hours = np.unique(time % SECONDS_PER_DAY // HOUR)
        use_time_of_day = len(days) >= MIN_DAYS_FOR_TIME_OF_DAY and len(hours) >= MIN_HOURS_FOR_TIME_OF_DAY
        # Weekly data has a single day of the week, and monthly data has arbitrary ones.
        use_day_of_week = len(days) >= MIN_DAYS_FOR_DAY_OF_WEEK and np.median(np.diff(days)) < DAYS_PER_WEEK
        return cls(use_time_of_day, bool(use_day_of_week))

    @property
    def num_channels(self) -> int:
        """The number of features."""
        return 2 * len(DAILY_HARMONICS) * self.use_time_of_day + DAYS_PER_WEEK * self.use_day_of_week

    def transform(self, local_time: np.ndarray) -> np.ndarray:
        """Return the `[Q, num_channels]` features of `[Q]` local times, in seconds since 1970."""
        features = [np.zeros((len(local_time), 0), np.float32)]
        if self.use_time_of_day:
            phase = np.outer(
                local_time % SECONDS_PER_DAY * (2 * np.pi / SECONDS_PER_DAY), DAILY_HARMONICS
            ).astype(np.float32)
            features += [np.sin(phase), np.cos(phase)]
        if self.use_day_of_week:
            day_of_week = (local_time // SECONDS_PER_DAY % DAYS_PER_WEEK).astype(np.int64)
            features.append(2 * np.eye(DAYS_PER_WEEK, dtype=np.float32)[day_of_week])
        return np.hstack(features)

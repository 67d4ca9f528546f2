"""The median of each variate at each hour of the week or day, which is less noisy than a seasonal lag."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import torch

from cograph.features.calendar import HOUR, SECONDS_PER_DAY, WEEK
from cograph.features.series_index import SeriesIndex
from cograph.io.calendar import to_local_time

MIN_PERIOD_COUNT = 20  # with fewer, a median would leak the training targets that it is computed from
MAX_DEVIATION = 0.25  # in standard deviations
MAX_DRIFT = 4.0  # in mean deviations; a median that is further from the latest seasonal lags is ignored
MAX_FIT_POINTS = 400_000


@dataclass
class SeasonalMedianProfile:
    """Training medians for each local hour of a week or a day.

    Attributes:
        phase: The second within each hour to which a median applies.
        medians: `[V, hours]`, NaN where there are too few points or the variate has no profile.
        mean_deviations: `[V]` the mean absolute deviation of a point from its median.
    """

    phase: float
    medians: np.ndarray
    mean_deviations: np.ndarray

    @classmethod
    def fit(cls, index: SeriesIndex, variate_mask: np.ndarray) -> Self | None:
        """Fit the variates in the `[V]` mask, on data with dates. Return None if no variate has a profile."""
        rows = np.random.default_rng(0).permutation(index.num_rows)[:MAX_FIT_POINTS]
        variate, value = index.decode_rows(rows)
        time = to_local_time(index.data, index.observation_index[index.find_series(rows)], index.time[rows])
        periods = [
            period for period in (WEEK, SECONDS_PER_DAY) if len(np.unique(time // period)) >= MIN_PERIOD_COUNT
        ]
        if not periods:
            return None
        phase = float(np.median(time % HOUR))
        num_hours = int(periods[0] // HOUR)
        num_variates = len(variate_mask)
        bin_index = variate * num_hours + np.round((time - phase) / HOUR).astype(np.int64) % num_hours
        statistics = pd.Series(value).groupby(bin_index).agg(["median", "size"])
        reliable_medians = statistics["median"].where(statistics["size"] >= MIN_PERIOD_COUNT / 2)
        medians = reliable_medians.reindex(range(num_variates * num_hours)).to_numpy()
        deviations = pd.Series(abs(value - medians[bin_index]))
        mean_deviations = deviations.groupby(variate).mean().reindex(range(num_variates)).to_numpy()
        # If the calendar explains a variate only in part, its level may differ in the next season.
        has_profile = variate_mask & (mean_deviations < MAX_DEVIATION * index.preprocessor.scaler.scale)
        if not has_profile.any():
            return None
        medians = np.where(has_profile[:, None], medians.reshape(-1, num_hours), np.nan)
        return cls(phase, medians, mean_deviations)

    @property
    def period(self) -> float:
        """The length of the profile in seconds."""
        return HOUR * self.medians.shape[1]

    def get_adjacent_medians(
        self, variate: np.ndarray, local_time: np.ndarray, seasonal_values: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Look up the hours before and after each time.

        Args:
            variate: `[Q]` the variate of each query.
            local_time: `[Q, E]` local times, of which the first column is the query time.
            seasonal_values: `[Q, K]` the observed values whole periods away from the query time. A query
                gets NaN if their median has drifted from the profile.

        Returns:
            The `[Q, 2 * E]` lags in seconds, and the medians at those lags.
        """
        fractional_hour = ((local_time - self.phase) / HOUR)[..., None]
        hour = np.floor(fractional_hour) + np.arange(2)
        hour_index = np.nan_to_num(hour).astype(np.int64) % self.medians.shape[1]
        value = self.medians[variate[:, None, None], hour_index]
        if seasonal_values.size:
            recent_median = torch.from_numpy(seasonal_values).nanmedian(1).values.numpy()
            query_median = value[:, 0, 0]
            value[abs(query_median - recent_median) > MAX_DRIFT * self.mean_deviations[variate]] = np.nan
        lag = np.where(np.isnan(value), np.nan, (hour - fractional_hour) * HOUR)
        shape = (len(lag), 2 * local_time.shape[1])
        return lag.reshape(shape), value.reshape(shape)

"""Rescaling of a forecaster's prediction intervals by their recent coverage, to follow distribution shift.

A history is divided into horizons, and the latest ones before a forecast origin are backtested. The grid
does not depend on the queries, so the origins of a rolling backtest share those forecasts.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from cograph.data import Observations, QueryTimes
from cograph.data.points import expand_spans, searchsorted_spans
from cograph.features.queries import ValueQueries, make_forecast_queries
from cograph.features.series_index import SeriesIndex
from cograph.features.variates import VariateSpec, VariateType
from cograph.postprocessing.quantiles import QuantileFunction

LOWER_LEVEL = 0.1
UPPER_LEVEL = 0.9
NOMINAL_COVERAGE = UPPER_LEVEL - LOWER_LEVEL
PRIOR_HORIZONS = 2  # with nominal coverage, which are added to the backtested ones
MAX_POINTS_PER_HORIZON = 24  # of each variate
MIN_HISTORY_HORIZONS = 8  # before the first backtested horizon


@dataclass(frozen=True, kw_only=True)
class AdaptiveIntervalScaler:
    """Computes the factor by which each forecast's prediction interval is widened.

    Attributes:
        spec: The variates to forecast.
        horizon: The length of one backtested forecast.
        max_lead_time: The maximum lead time that the model supports.
        max_horizon_count: The maximum number of backtested horizons before each origin.
        training_end: The last time of the long training observations, if there were any. Residuals on
            training data are too small, so the grid starts there.
    """

    spec: VariateSpec
    horizon: float
    max_lead_time: float
    max_horizon_count: int
    training_end: float | None

    def compute_scale(
        self, index: SeriesIndex, queries: ValueQueries, predict: QuantileFunction
    ) -> np.ndarray:
        """Compute the `[Q]` factors that would have given nominal coverage, assuming normal residuals."""
        origins, inverse_index = QueryTimes(queries.observation_index, queries.mask_start).deduplicate()
        cutoffs, start, stop = self._find_recent_cutoffs(index.data, origins)
        if not len(cutoffs.time):
            return np.ones(queries.num_queries)
        statistics = self._measure_coverage(index, cutoffs, predict)
        prefix_sums = np.pad(statistics.cumsum(axis=1), ((0, 0), (1, 0), (0, 0)))
        coverage_sum, horizon_count = (
            prefix_sums[:, stop[inverse_index], queries.variate]
            - prefix_sums[:, start[inverse_index], queries.variate]
        )
        coverage = (coverage_sum + PRIOR_HORIZONS * NOMINAL_COVERAGE) / (horizon_count + PRIOR_HORIZONS)
        return ndtri((1 + NOMINAL_COVERAGE) / 2) / ndtri((1 + coverage) / 2)

    def _find_recent_cutoffs(
        self, data: Observations, origins: QueryTimes
    ) -> tuple[QueryTimes, np.ndarray, np.ndarray]:
        """Return the distinct starts of the horizons to backtest, and each origin's span among them."""
        first_times, _ = data.get_time_bounds()
        first_time = first_times[origins.observation]  # NaN for an empty history
        grid_start = first_time if self.training_end is None else np.full_like(first_time, self.training_end)
        stop_step = (origins.time - grid_start) // self.horizon
        min_step = np.ceil((first_time - grid_start) / self.horizon + MIN_HISTORY_HORIZONS).clip(min=0)
        counts = np.nan_to_num(stop_step - min_step).clip(0, self.max_horizon_count).astype(np.int64)
        steps = (stop_step - counts).repeat(counts) + expand_spans(np.zeros_like(counts), counts)
        time = grid_start.repeat(counts) + steps * self.horizon
        cutoffs, inverse_index = QueryTimes(origins.observation.repeat(counts), time).deduplicate()
        start = np.append(inverse_index, 0)[counts.cumsum() - counts]
        return cutoffs, start, start + counts

    def _measure_coverage(
        self, index: SeriesIndex, cutoffs: QueryTimes, predict: QuantileFunction
    ) -> np.ndarray:
        """Return `[2, cutoffs, V]`: the coverage of each cutoff's horizon, and whether it has points."""
        shape = (len(cutoffs.time), self.spec.num_variates)
        name_mask = self.spec.get_target_name_mask(index.preprocessor, VariateType.CONTINUOUS)
        bounds = cutoffs.time[:, None] + [0, self.horizon]
        cutoff_index, rows, _ = index.sample_rows(
            cutoffs.observation, name_mask, bounds, MAX_POINTS_PER_HORIZON
        )
        time = index.data.storage.time
        origin = time[searchsorted_spans(time, *index.data.get_spans(cutoffs.observation), cutoffs.time) - 1]
        # After an outage, a point may be too far from the last point before its cutoff.
        is_in_range = index.time[rows] - origin[cutoff_index] <= self.max_lead_time
        cutoff_index = cutoff_index[is_in_range]
        rows = rows[is_in_range]
        if not len(rows):
            return np.zeros((2, *shape))

        variate, value = index.decode_rows(rows)
        queries = make_forecast_queries(
            cutoffs.observation[cutoff_index], index.time[rows], variate, origin[cutoff_index]
        )
        prediction, lower, upper = predict(index, queries, np.array([LOWER_LEVEL, UPPER_LEVEL])).T
        value = self.spec.support.align_angles(value, prediction, variate)
        flat_index = cutoff_index * self.spec.num_variates + variate
        bin_count = len(origin) * self.spec.num_variates
        has_width = lower < upper  # the interval of a closed phase is one value, which no scale changes
        is_covered = has_width & (lower <= value) & (value <= upper)
        covered_counts = np.bincount(flat_index, is_covered, bin_count).reshape(shape)
        point_counts = np.bincount(flat_index, has_width, bin_count).reshape(shape)
        return np.stack([covered_counts / point_counts.clip(min=1), point_counts > 0])

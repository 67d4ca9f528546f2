"""Forecasts and rolling-origin backtests of a fitted model."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from cograph.data import Observations
from cograph.errors import InputError, format_names, warn
from cograph.features.frequency import Frequency
from cograph.features.queries import ValueQueries, make_forecast_queries
from cograph.features.series_index import SeriesIndex
from cograph.inference.forecast_grid import ForecastGrid
from cograph.inference.values import DEFAULT_BACKTEST_QUANTILES, ValuePredictor
from cograph.io import read_query_times
from cograph.io.calendar import to_local_time
from cograph.io.parsing.durations import Duration, parse_duration, parse_month_count
from cograph.metrics import Evaluation, score_backtest
from cograph.model_selection.backtest import (
    BacktestTargets,
    Period,
    make_forecast_targets,
    make_rolling_cutoffs,
)
from cograph.model_selection.naive_baselines import predict_seasonal_naive
from cograph.model_selection.resampling import get_backtest_clusters
from cograph.sampling.windows import DURATION_TOLERANCE
from cograph.tasks.forecasting import ForecastingTask

MIN_COVARIATE_GAP = 2  # in `ForecastingTask.covariate_time_deltas`; a shorter gap is interpolated
COVARIATE_TOLERANCE = 1e-3  # for rounding errors of times


class ForecastPredictor(ValuePredictor[ForecastingTask]):
    """Forecasts with a fitted model. `CoFormerForecaster` documents the arguments and the results."""

    def parse_queries(self, index: SeriesIndex, queries: Any, require_category: bool = False) -> ValueQueries:
        """Read and check the user's `queries`, whose origins are the ends of their histories.

        A query on an empty history has a lead time of one horizon.
        """
        parsed = super().parse_queries(index, queries, require_category)
        origin = self.task.find_origins(index)[parsed.observation_index]
        origin = np.where(np.isnan(origin), parsed.time - self.task.horizon, origin)
        forecasts = make_forecast_queries(parsed.observation_index, parsed.time, parsed.variate, origin)
        self._check_lead_times(index.data, forecasts)
        self._check_future_covariates(index, forecasts.observation_index, forecasts.time)
        return forecasts

    def iter_grid_forecasts(
        self, history: Observations, steps: int | None, every: Duration | None, quantiles: ArrayLike | None
    ) -> Iterator[pd.DataFrame]:
        """Check the arguments, and return a lazy iterator over the forecasts of a `ForecastGrid`."""
        index = self.build_index(history)
        grid = ForecastGrid(self.task, index, steps, every)
        if self.task.covariate_time_deltas:
            for queries in grid.iter_chunks():
                self._check_future_covariates(index, queries.observation_index, queries.time)
        return self._iter_tables(index, grid.iter_chunks(), quantiles)

    def backtest(
        self,
        data: Observations,
        quantiles: ArrayLike | None,
        origins: Any = None,
        every: Duration | None = None,
    ) -> pd.DataFrame:
        """Forecast one horizon from each of `origins`, or from rolling origins that are `every` apart."""
        task = self.task
        index = self.build_index(data)
        data = index.data
        horizon = Period(task.horizon, task.horizon_months)
        if origins is None:
            step = horizon
            if every is not None:
                step = Period(parse_duration(every, data.time_kind, "step"), parse_month_count(every))
            training_end = self._find_training_ends(data)
            cutoffs = make_rolling_cutoffs(data, training_end, horizon, task.lag_extractor.lookback, step)
        else:
            cutoffs = read_query_times(origins, data)
        targets = make_forecast_targets(task.spec, index.inputs, cutoffs, horizon, task.max_lead_time)
        if not len(targets.value):
            raise InputError(
                "No observation has points on both sides of an origin, so there is nothing to forecast."
            )
        targets = self._drop_covariate_gaps(index, targets)
        table, queries, _ = self._predict_backtest_table(index, targets, quantiles, naive_column="last_value")
        table["origin"] = data.decode_times(queries.mask_start)
        if task.seasonal_periods:
            seasonal = predict_seasonal_naive(task.spec, index, queries, task.seasonal_periods, table)
            true_value = table["value"].to_numpy()
            table["last_cycle"] = task.spec.support.align_angles(seasonal, true_value, queries.variate)
        return table

    def evaluate(self, data: Observations, y: Any = None, predictions: Any = None) -> Evaluation:
        """Return the scores of the backtest on `data`. `y` and `predictions` are ignored."""
        table = self.backtest(data, DEFAULT_BACKTEST_QUANTILES)
        return score_backtest(self.task.kind, table, get_backtest_clusters(data, table, "origin"))

    def _get_max_extrapolation(self) -> float:
        return self.task.max_lead_time

    def _check_lead_times(self, data: Observations, queries: ValueQueries) -> None:
        """Raise `InputError` unless each query is after its origin, by at most `max_lead_time`."""
        is_in_history = queries.time <= queries.mask_start
        if is_in_history.any():
            raise InputError(
                f"{_describe_invalid_queries(data, queries, is_in_history, 'inside the history')} "
                "Query later times, on the same time axis as the history, or truncate the history."
            )
        is_too_far = queries.time - queries.mask_start > self.task.max_lead_time * DURATION_TOLERANCE
        if is_too_far.any():
            max_lead_time = self.preprocessor.time_scaler.format_duration(self.task.max_lead_time)
            raise InputError(
                f"{_describe_invalid_queries(data, queries, is_too_far, 'too far ahead')} The maximum "
                f"lead time is {max_lead_time}. Query earlier times, or fit with a longer horizon."
            )

    def _check_future_covariates(
        self, index: SeriesIndex, observation_index: np.ndarray, time: np.ndarray
    ) -> None:
        """Raise `InputError` if a regularly sampled future covariate is missing at a query `time`."""
        for _, problem in self._iter_covariate_gaps(index, observation_index, time):
            raise InputError(f"{problem} Add them to the history as rows at those times.")

    def _drop_covariate_gaps(self, index: SeriesIndex, targets: BacktestTargets) -> BacktestTargets:
        """Return `targets` without those that `parse_queries` would reject, or raise if none is left."""
        queries = targets.queries
        is_kept = np.ones(queries.num_queries, bool)
        for is_missing, problem in self._iter_covariate_gaps(index, queries.observation_index, queries.time):
            is_kept &= ~is_missing
            if not is_kept.any():
                raise InputError(
                    f"{problem} No forecast is left to backtest. Add them as rows at those times."
                )
            warn(f"{problem} The backtest omits the {is_missing.sum():,} forecasts for those times.")
        return BacktestTargets(queries.select(np.flatnonzero(is_kept)), targets.value[is_kept])

    def _iter_covariate_gaps(
        self, index: SeriesIndex, observation_index: np.ndarray, time: np.ndarray
    ) -> Iterator[tuple[np.ndarray, str]]:
        """For each regular future covariate with gaps, yield the mask of those times and a sentence."""
        name_indices = self.task.get_covariate_name_indices(self.preprocessor)
        for name_index, time_delta in zip(name_indices, self.task.covariate_time_deltas, strict=True):
            variate = self.preprocessor.name_indices.searchsorted(name_index)
            min_gap = MIN_COVARIATE_GAP * time_delta
            if self.task.spec.is_event[variate] or min_gap >= self.preprocessor.time_scaler.max_duration:
                continue
            is_missing = _find_missing_values(
                index, variate, observation_index, time, time_delta, self.task.frequencies[name_index]
            )
            if is_missing.any():
                missing_times = pd.Series(index.data.decode_times(np.unique(time[is_missing])))
                ids = pd.unique(index.data.ids[observation_index[is_missing]])
                name = self.preprocessor.variate_names[name_index]
                problem = (
                    f"{name!r} is known in advance, but the ids {format_names(ids)} lack its values at "
                    f"{format_names(missing_times.astype(str))}, up to {missing_times.max()}."
                )
                yield is_missing, problem


def _find_missing_values(
    index: SeriesIndex,
    variate: int,
    observation_index: np.ndarray,
    time: np.ndarray,
    time_delta: float,
    frequency: Frequency | None,
) -> np.ndarray:
    """Return the mask of query times at which the future covariate `variate` lacks a value.

    `time_delta` and `frequency` describe its sampling in training.
    """
    start, stop = index.find_spans(observation_index, np.array(variate))
    next_row = index.search_after(start, stop, time)
    previous_time = index.get_times(next_row - 1, next_row > start)  # NaN if there is none
    next_time = index.get_times(next_row, next_row < stop)
    max_age = time_delta * (1 - COVARIATE_TOLERANCE)
    gap = next_time - np.fmin(previous_time, time - time_delta)
    is_missing = ~((time - previous_time < max_age) | (gap < MIN_COVARIATE_GAP * max_age))
    if frequency is not None and (frequency.rule or frequency.closed_slots):
        # `time_delta` spans a weekend or a long month, so it would hide a shorter gap.
        times = np.stack([np.where(np.isnan(previous_time), time, previous_time), time])
        is_missing |= frequency.is_overdue(*to_local_time(index.data, observation_index, times))
    return is_missing


def _describe_invalid_queries(
    data: Observations, queries: ValueQueries, is_invalid: np.ndarray, problem: str
) -> str:
    """Return a sentence that identifies the first invalid query and its origin."""
    row = int(is_invalid.argmax())
    time, origin = pd.Series(data.decode_times(np.array([queries.time[row], queries.mask_start[row]])))
    observation_id = str(data.ids[queries.observation_index[row]])
    return (
        f"Query {row + 1:,} lies {problem} ({is_invalid.sum():,} in all): it has id {observation_id!r} "
        f"and time {time}, and that history runs until {origin}."
    )

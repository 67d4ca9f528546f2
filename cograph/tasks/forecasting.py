"""Prediction of a variate's value at a time after its history."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Batch

from cograph.config import Overrides
from cograph.data import QUERY, Observations, Points
from cograph.data.points import expand_spans
from cograph.errors import InputError
from cograph.features.frequency import Frequency, infer_frequencies
from cograph.features.queries import ValueQueries, make_forecast_queries
from cograph.features.residual_scales import Interpolation
from cograph.features.seasonal_profile import SeasonalMedianProfile
from cograph.features.selection import find_variates
from cograph.features.series_index import SeriesIndex
from cograph.features.statistical_forecast import StatisticalForecaster
from cograph.features.volatility import VolatilityRatio
from cograph.nn.builders import Network
from cograph.postprocessing.adaptive_intervals import AdaptiveIntervalScaler
from cograph.postprocessing.combination import (
    ForecastCombination,
    LinearTerm,
    predict_selected,
    sample_histories,
)
from cograph.postprocessing.quantiles import QuantileFunction
from cograph.preprocessing import Preprocessor
from cograph.preprocessing.time_scaler import MIN_INDEX
from cograph.sampling.batch_source import RunNetwork
from cograph.sampling.origins import ForecastOriginSampler
from cograph.sampling.regions import Regions, make_final_validation_bounds, make_spread_validation_bounds
from cograph.sampling.targets import Targets
from cograph.sampling.window_sources import MAX_VARIATES_PER_QUERY, RandomWindowSource
from cograph.sampling.windows import DURATION_TOLERANCE, find_history_spans
from cograph.tasks.normalization import Normalization
from cograph.tasks.self_supervised import CALIBRATION_BIN_COUNT, SelfSupervisedTask
from cograph.tasks.value_objective import TargetColumns

# Durations, in horizons.
MAX_LEAD_HORIZONS = 2 ** (CALIBRATION_BIN_COUNT - 1)
MIN_LOOKBACK_HORIZONS = 4
VALIDATION_RANGE_HORIZONS = 3
LONG_OBSERVATION_HORIZONS = 8
COVERAGE_HORIZONS = 14  # two whole weeks, if the horizon is a day
VOLATILITY_HORIZONS = 7  # or seasonal periods, if they are longer

MIN_SPREAD_CAPACITY = 50  # an observation that fits more validation ranges has them spread over it
MAX_QUERIES_PER_ORIGIN = 72  # in training, divided among the variates
MIN_QUERIES_PER_VARIATE = 3  # the lower bound of that quota
COVARIATE_DELTA_QUANTILE = 0.99


@dataclass(kw_only=True, repr=False)
class ForecastingTask(SelfSupervisedTask):
    """Forecasting, learned from random origins. The attributes after `covariate_names` are set by a fit.

    Attributes:
        horizon: The lead time up to which most training targets lie.
        horizon_months: The horizon in calendar months, or 0 if it is a fixed duration.
        target_names: The user's variates to forecast, or None for all that are not future covariates.
        covariate_names: The user's variates whose future values are known.
        max_lead_time: The maximum time from an origin to its query.
        max_queries_per_variate: For each origin, in training.
        queries_per_origin: The expected number of targets of one origin in training.
        covariate_time_deltas: For each future covariate, in the order of `Preprocessor.names`, a high
            quantile of the time between its points.
        frequencies: For each variate name, its frequency if it is a regular target or covariate, else None.
        volatility: Scales the network's prediction intervals.
        coverage_horizon_count: The number of recent horizons whose coverage corrects those intervals.
        combination: Averages the network's forecast with a statistical one. It needs `has_mean_loss`.
    """

    has_mean_loss: bool = True
    horizon: float
    horizon_months: int = 0
    target_names: Sequence[Any] | None = None
    covariate_names: Sequence[Any] = ()
    max_lead_time: float = field(init=False)
    max_queries_per_variate: int = field(init=False)
    queries_per_origin: float = field(init=False)
    covariate_time_deltas: list[float] = field(init=False, default_factory=list)
    frequencies: list[Frequency | None] = field(init=False)
    volatility: VolatilityRatio = field(init=False)
    coverage_horizon_count: int = field(init=False, default=0)
    combination: ForecastCombination | None = field(init=False, default=None)

    name: ClassVar[str] = "forecaster"
    kind: ClassVar[str] = "forecaster"
    bidirectional: ClassVar[bool] = False
    queries_per_point: ClassVar[float] = 0.6
    frequency_exponent: ClassVar[float] = 0.4
    huber_delta: ClassVar[float] = 1.2  # of a resumed fit that began without `has_mean_loss`
    # In training, the origins of one window share one pass of the encoder.
    required_settings: ClassVar[Overrides] = {"causal": True}

    def _make_validation_bounds(self, data: Observations) -> np.ndarray:
        """Spread the ranges over very long observations, so that the latest season is trained on too."""
        max_duration = np.nanmax(np.diff(data.get_time_bounds(), axis=0), initial=0)
        capacity = max_duration / (VALIDATION_RANGE_HORIZONS * self.horizon)
        if capacity > MIN_SPREAD_CAPACITY:
            return make_spread_validation_bounds(data, capacity)
        return make_final_validation_bounds(data)

    def _is_long(self, data: Observations) -> np.ndarray:
        first_time, last_time = data.get_time_bounds()
        return last_time - first_time > LONG_OBSERVATION_HORIZONS * self.horizon

    def _select_variates(self, index: SeriesIndex) -> tuple[np.ndarray, list[int]]:
        preprocessor = index.preprocessor
        covariate_mask = find_variates(preprocessor, self.covariate_names, "known")
        if self.target_names is None:
            target_mask = ~covariate_mask
        else:
            target_mask = find_variates(preprocessor, self.target_names, "variates")
        if (target_mask & covariate_mask).any() or not target_mask.any():
            raise InputError(
                "variates and known must not overlap, and at least one variate must be forecast; got "
                f"variates={self.target_names!r} and known={self.covariate_names!r}."
            )
        return target_mask, np.flatnonzero(covariate_mask).tolist()

    def _get_default_lookback(self, time_unit: float) -> float:
        return max(super()._get_default_lookback(time_unit), MIN_LOOKBACK_HORIZONS * self.horizon)

    def _configure_sampling(self, preprocessor: Preprocessor, point_rates: np.ndarray) -> None:
        name_mask = self.spec.get_target_name_mask(preprocessor)
        quota = MAX_QUERIES_PER_ORIGIN // int(name_mask.sum())
        self.max_queries_per_variate = max(MIN_QUERIES_PER_VARIATE, quota)
        expected_counts = np.bincount(preprocessor.name_indices, point_rates)[name_mask] * self.horizon
        self.queries_per_origin = max(
            float(expected_counts.clip(max=self.max_queries_per_variate).sum()), 1.0
        )
        max_duration = preprocessor.time_scaler.max_duration
        self.max_lead_time = float(np.clip(max_duration, self.horizon, MAX_LEAD_HORIZONS * self.horizon))
        if preprocessor.time_scaler.spacing_quantiles[MIN_INDEX] > self.horizon * DURATION_TOLERANCE:
            raise InputError(self._describe_missing_targets(preprocessor))

    def _describe_missing_targets(self, preprocessor: Preprocessor) -> str:
        return (
            "Almost no point lies within one horizon of an earlier one: the points are about "
            f"{preprocessor.time_scaler.time_scale / self.horizon:.3g} horizons apart. Pass a longer horizon."
        )

    def _fit_normalization(self, index: SeriesIndex, targets: Targets) -> None:
        if self.calendar.use_time_of_day:
            variate_mask = self.spec.target_mask & self.spec.is_continuous & ~self.spec.support.is_circular
            self.lag_extractor.profile = SeasonalMedianProfile.fit(index, variate_mask)
        super()._fit_normalization(index, targets)
        # A change over a whole seasonal period excludes the predictable seasonal variation.
        lag = min(self.seasonal_periods, default=self.horizon / 3)
        window = min(VOLATILITY_HORIZONS * max(self.horizon, lag), self.lag_extractor.lookback - lag)
        unwrapped_index = index.unwrap_angles(self.spec.support.periods)
        self.volatility = VolatilityRatio.fit(lag, window, unwrapped_index, targets.queries)
        self.coverage_horizon_count = COVERAGE_HORIZONS
        is_target = self.spec.get_target_name_mask(index.preprocessor)
        is_covariate = np.isin(np.arange(len(is_target)), self.get_covariate_name_indices(index.preprocessor))
        self.frequencies = infer_frequencies(index, is_target, is_covariate)
        self.covariate_time_deltas = [
            _compute_long_time_delta(index, name_index)
            for name_index in self.get_covariate_name_indices(index.preprocessor)
        ]

    def get_covariate_name_indices(self, preprocessor: Preprocessor) -> np.ndarray:
        """Return the sorted indices of the future covariates in `preprocessor.names`."""
        return np.unique(preprocessor.name_indices[self.lag_extractor.future_covariates])

    @property
    def variates_per_query(self) -> int:
        """The queries of one origin share the lookup of all variates."""
        num_variates = self.spec.num_variates
        if num_variates <= MAX_VARIATES_PER_QUERY or not self.scales_with_variates:
            return num_variates
        return max(MAX_VARIATES_PER_QUERY, round(num_variates / self.queries_per_origin))

    def _compute_volatility(self, index: SeriesIndex, queries: ValueQueries) -> np.ndarray:
        return self.volatility.transform(index.unwrap_angles(self.spec.support.periods), queries)

    def _assign_calibration_bins(self, queries: ValueQueries, interpolation: Interpolation) -> np.ndarray:
        """Bin the lead times at one, two and four horizons."""
        lead_horizons = (queries.time - queries.mask_start) / (self.horizon * DURATION_TOLERANCE)
        return np.ceil(np.log2(lead_horizons.clip(1, MAX_LEAD_HORIZONS)))

    def _sample_points_and_targets(
        self, index: SeriesIndex, regions: Regions, rng: np.random.Generator
    ) -> tuple[Points, Targets]:
        sampler = ForecastOriginSampler(
            spec=self.spec,
            horizon=self.horizon,
            max_lead_time=self.max_lead_time,
            window_size=self.window_size,
            queries_per_point=self.queries_per_point,
            queries_per_origin=self.queries_per_origin,
            max_queries_per_variate=self.max_queries_per_variate,
        )
        return sampler.sample_windows(index, regions, rng)

    def _predict_calibration_targets(
        self, source: RandomWindowSource, run_network: RunNetwork
    ) -> tuple[TargetColumns[np.ndarray], np.ndarray, np.ndarray]:
        """Also fit `combination`, and return the combined quantiles, except those of closed phases."""
        if not self.has_mean_loss:
            return super()._predict_calibration_targets(source, run_network)
        source = copy.copy(source)
        source.include_queries = True
        sizes = [len(TargetColumns._fields), len(Normalization._fields), 4, 1]
        results = run_network(source, _collect_validation_columns)
        y, normalization, keys, weight, outputs = np.split(results, np.cumsum(sizes), axis=1)
        columns = TargetColumns(*y.T)
        loc, scale, _, _ = Normalization(*normalization.T)
        observation_index, time, origin, value = keys.T
        queries = make_forecast_queries(
            observation_index.astype(np.int64), time, columns.variate.astype(np.int64), origin
        )
        predictions = loc[:, None] + scale[:, None] * outputs

        forecaster = StatisticalForecaster.create(
            source.index.preprocessor,
            self.seasonal_periods,
            horizon=self.horizon,
            max_lead_time=self.horizon + self.max_lead_time,
            lookback=self.lookback or np.inf,
        )
        variate_mask = self.spec.is_continuous & ~self.spec.support.is_circular & (self.loss_weights > 0)
        is_sampled = sample_histories(queries, variate_mask)
        forecasts = predict_selected(forecaster, source.index, queries, is_sampled)
        self.combination = ForecastCombination.fit(
            forecaster,
            variate_mask,
            queries,
            forecasts,
            prediction=predictions[:, 0],
            target=np.where(value == 0, 0, loc + scale * columns.target),  # clipped, with exact zeros
            sample_weight=weight[:, 0] / scale**2,
        )
        term = self.combination.weigh_forecasts(queries, forecasts)
        combined = term.combine(predictions, self.spec.support.lower[queries.variate] == 0)
        knots = (combined[:, 1:] - loc[:, None]) / scale[:, None]
        is_kept = (is_sampled | ~self.combination.variate_mask[queries.variate]) & ~forecasts.is_closed
        return TargetColumns(*y[is_kept].T), knots[is_kept], weight[is_kept, 0]

    def _count_independent_targets(self, regions: Regions) -> float:
        """Count the horizons in `regions`, because the residuals within one horizon are correlated."""
        is_bounded = np.isfinite(regions.start_time)
        start_time = np.where(is_bounded, regions.start_time, regions.end_time - self.max_lead_time)
        return float(np.ceil((regions.end_time - start_time) / self.horizon).sum())

    def find_origins(self, index: SeriesIndex) -> np.ndarray:
        """Return the `[G]` last time of each history, ignoring future covariates, or NaN if it is empty."""
        is_past = ~np.isin(index.name_index, self.get_covariate_name_indices(index.preprocessor))
        last_rows = index.ptr[1:] - 1
        origin = np.full(len(index.data), np.nan)
        np.fmax.at(origin, index.observation_index[is_past], index.time[last_rows[is_past]])
        return origin

    def _make_final_queries(self, index: SeriesIndex) -> ValueQueries:
        origin = np.nan_to_num(self.find_origins(index))
        return make_forecast_queries(np.arange(len(origin)), origin, np.zeros(len(origin), np.int64), origin)

    def find_window_spans(self, index: SeriesIndex, queries: ValueQueries) -> tuple[np.ndarray, np.ndarray]:
        """Return the `[Q]` storage start and stop of the last points up to each query's origin."""
        return find_history_spans(index.data, queries, self.lag_extractor.lookback, self.window_size)

    def adjust_window_points(self, preprocessor: Preprocessor, points: Points) -> Points:
        """Shift each series whose last value is outside the training range, so that it ends at the bound."""
        series_key = points.observation * self.spec.num_variates + points.variate
        _, last_from_end, series = np.unique(series_key[::-1], return_index=True, return_inverse=True)
        last_rows = len(series_key) - 1 - last_from_end
        last_value = points.value[last_rows]
        variate = points.variate[last_rows]
        knots = preprocessor.scaler.knots
        excess = last_value - last_value.clip(knots[variate, 0], knots[variate, -1])
        return points._replace(value=points.value - excess[series[::-1]])

    def create_quantile_function(self, run_network: RunNetwork) -> QuantileFunction:
        """Return a function that computes the calibrated predictions, including the statistical part."""
        predict_network = super().create_quantile_function(run_network)
        combination = self.combination
        if combination is None:
            return predict_network

        def predict_quantiles(
            index: SeriesIndex,
            queries: ValueQueries,
            levels: np.ndarray,
            *,
            hidden_variates: np.ndarray | None = None,
        ) -> np.ndarray:
            predictions = predict_network(index, queries, levels, hidden_variates=hidden_variates)
            term = combination.compute_term(index, queries)
            return term.combine(predictions, self.spec.support.lower[queries.variate] == 0)

        return predict_quantiles

    def linearize_statistical_term(self, index: SeriesIndex, query: ValueQueries) -> LinearTerm:
        """Return the statistical part of one query's forecast."""
        if self.combination is None:
            return LinearTerm.create_empty()
        return self.combination.linearize_term(index, query)

    def predict(
        self, index: SeriesIndex, queries: ValueQueries, levels: np.ndarray, run_network: RunNetwork
    ) -> np.ndarray:
        """Return the predictions, with the quantiles scaled about the median by their recent coverage."""
        predict_quantiles = self.create_quantile_function(run_network)
        if not len(levels):
            return predict_quantiles(index, queries, levels)
        outputs = predict_quantiles(index, queries, np.append(levels, 0.5))
        predictions, median = np.split(outputs, [-1], axis=1)
        scaler = AdaptiveIntervalScaler(
            spec=self.spec,
            horizon=self.horizon,
            max_lead_time=self.max_lead_time,
            max_horizon_count=self.coverage_horizon_count,
            training_end=max((signature.end_time for signature in self.training_signatures), default=None),
        )
        scale = scaler.compute_scale(index, queries, predict_quantiles)
        quantiles = predictions[:, 1:]
        quantiles += (scale[:, None] - 1) * (quantiles - median)
        return predictions


def _collect_validation_columns(network: Network, batch: Batch) -> Tensor:
    """Return each query's `TargetColumns`, `Normalization`, `batch.queries`, weight and outputs."""
    columns = [batch.y, batch[QUERY].normalization, batch.queries, batch.weight[:, None], network(batch)]
    return torch.cat([column.double() for column in columns], dim=1)


def _compute_long_time_delta(index: SeriesIndex, name_index: int) -> float:
    """Return a high quantile of the time between consecutive points of one variate."""
    series = index.get_variate_series(name_index)
    rows = expand_spans(index.ptr[series] + 1, index.ptr[series + 1])
    if not len(rows):
        return index.preprocessor.time_scaler.max_duration
    return float(np.quantile(index.time[rows] - index.time[rows - 1], COVARIATE_DELTA_QUANTILE))

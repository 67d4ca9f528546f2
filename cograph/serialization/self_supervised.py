"""The stored schemas of the forecasting and imputation tasks."""

from typing import Any, Literal, Self

import numpy as np

from cograph.features.calendar import CalendarFeatures
from cograph.features.frequency import CalendarRule, Frequency
from cograph.features.lags import LagFeatureExtractor, SeasonalLag
from cograph.features.seasonal_profile import SeasonalMedianProfile
from cograph.features.statistical_forecast import StatisticalForecaster
from cograph.features.support import VariateSupport
from cograph.features.variates import VariateSpec, VariateType
from cograph.features.volatility import VolatilityRatio
from cograph.model_selection.overlap import RecordingSignature
from cograph.postprocessing.combination import ForecastCombination
from cograph.serialization.base import StoredModel
from cograph.serialization.tasks import StoredTask, register_task
from cograph.tasks.forecasting import ForecastingTask
from cograph.tasks.self_supervised import SelfSupervisedTask

VariateTypeName = Literal["continuous", "categorical", "event"]
TYPES_BY_NAME: dict[VariateTypeName, VariateType] = {
    "continuous": VariateType.CONTINUOUS,
    "categorical": VariateType.CATEGORICAL,
    "event": VariateType.EVENT,
}
NAMES_BY_TYPE = {variate_type: name for name, variate_type in TYPES_BY_NAME.items()}


class StoredSupport(StoredModel):
    """A `VariateSupport`. Its bounds may be infinite."""

    lower: list[float]
    upper: list[float]
    is_declared: list[bool]
    is_integer: list[bool]
    direction: list[int]
    is_circular: list[bool]

    @classmethod
    def from_support(cls, support: VariateSupport) -> Self:
        """Return the stored form of `support`."""
        return cls(
            lower=support.lower.tolist(),
            upper=support.upper.tolist(),
            is_declared=support.is_declared.tolist(),
            is_integer=support.is_integer.tolist(),
            direction=support.direction.tolist(),
            is_circular=support.is_circular.tolist(),
        )

    def to_support(self) -> VariateSupport:
        """Return the runtime object."""
        return VariateSupport(
            lower=np.array(self.lower),
            upper=np.array(self.upper),
            is_declared=np.array(self.is_declared),
            is_integer=np.array(self.is_integer),
            direction=np.array(self.direction),
            is_circular=np.array(self.is_circular),
        )


class StoredVariateSpec(StoredModel):
    """A `VariateSpec`."""

    types: list[VariateTypeName]
    target_mask: list[bool]
    base_rates: list[float]
    support: StoredSupport

    @classmethod
    def from_spec(cls, spec: VariateSpec) -> Self:
        """Return the stored form of `spec`."""
        return cls(
            types=[NAMES_BY_TYPE[VariateType(code)] for code in spec.types],
            target_mask=spec.target_mask.tolist(),
            base_rates=spec.base_rates.tolist(),
            support=StoredSupport.from_support(spec.support),
        )

    def to_spec(self) -> VariateSpec:
        """Return the runtime object."""
        types = np.array([TYPES_BY_NAME[name] for name in self.types])
        return VariateSpec(
            types, np.array(self.target_mask), np.array(self.base_rates), self.support.to_support()
        )


class StoredSeasonalLag(StoredModel):
    """A `SeasonalLag`."""

    offset: float
    period: float
    block_size: int


class StoredProfile(StoredModel):
    """A `SeasonalMedianProfile`. Its numbers may be NaN."""

    phase: float
    medians: list[list[float]]
    mean_deviations: list[float]

    @classmethod
    def from_profile(cls, profile: SeasonalMedianProfile) -> Self:
        """Return the stored form of `profile`."""
        return cls(
            phase=profile.phase,
            medians=profile.medians.tolist(),
            mean_deviations=profile.mean_deviations.tolist(),
        )

    def to_profile(self) -> SeasonalMedianProfile:
        """Return the runtime object."""
        return SeasonalMedianProfile(self.phase, np.array(self.medians), np.array(self.mean_deviations))


class StoredLagExtractor(StoredModel):
    """A `LagFeatureExtractor`."""

    bidirectional: bool
    lookback: float
    block_edges: list[int]
    seasonal_lags: list[StoredSeasonalLag]
    future_covariates: list[int]
    profile: StoredProfile | None

    @classmethod
    def from_extractor(cls, extractor: LagFeatureExtractor) -> Self:
        """Return the stored form of `extractor`."""
        return cls(
            bidirectional=extractor.bidirectional,
            lookback=extractor.lookback,
            block_edges=extractor.block_edges,
            seasonal_lags=[
                StoredSeasonalLag(offset=lag.offset, period=lag.period, block_size=lag.block_size)
                for lag in extractor.seasonal_lags
            ],
            future_covariates=extractor.future_covariates,
            profile=None if extractor.profile is None else StoredProfile.from_profile(extractor.profile),
        )

    def to_extractor(self) -> LagFeatureExtractor:
        """Return the runtime object."""
        return LagFeatureExtractor(
            bidirectional=self.bidirectional,
            lookback=self.lookback,
            block_edges=self.block_edges,
            seasonal_lags=[SeasonalLag(lag.offset, lag.period, lag.block_size) for lag in self.seasonal_lags],
            future_covariates=self.future_covariates,
            profile=None if self.profile is None else self.profile.to_profile(),
        )


class StoredCalendar(StoredModel):
    """A `CalendarFeatures`."""

    use_time_of_day: bool
    use_day_of_week: bool


class StoredVolatility(StoredModel):
    """A `VolatilityRatio`."""

    lag: float
    window: float
    mean_changes: list[float]


class StoredFrequency(StoredModel):
    """A `Frequency`."""

    step: float
    rule: CalendarRule | None
    is_local: bool
    closed_slots: list[int]

    @classmethod
    def from_frequency(cls, frequency: Frequency) -> Self:
        """Return the stored form of `frequency`."""
        return cls(
            step=frequency.step,
            rule=frequency.rule,
            is_local=frequency.is_local,
            closed_slots=frequency.closed_slots,
        )

    def to_frequency(self) -> Frequency:
        """Return the runtime object."""
        return Frequency(self.step, self.rule, self.is_local, self.closed_slots)


class StoredCombination(StoredModel):
    """A `ForecastCombination` and its `StatisticalForecaster`. The lookback may be infinite."""

    horizon: float
    max_lead_time: float
    lookback: float
    periods: list[float]
    phase_counts: list[int]
    weights: list[list[float]]
    spreads: list[float]

    @classmethod
    def from_combination(cls, combination: ForecastCombination) -> Self:
        """Return the stored form of `combination`."""
        forecaster = combination.forecaster
        return cls(
            horizon=forecaster.horizon,
            max_lead_time=forecaster.max_lead_time,
            lookback=forecaster.lookback,
            periods=forecaster.periods,
            phase_counts=forecaster.phase_counts,
            weights=combination.weights.tolist(),
            spreads=combination.spreads.tolist(),
        )

    def to_combination(self) -> ForecastCombination:
        """Return the runtime object."""
        forecaster = StatisticalForecaster(
            horizon=self.horizon,
            max_lead_time=self.max_lead_time,
            lookback=self.lookback,
            periods=self.periods,
            phase_counts=self.phase_counts,
        )
        return ForecastCombination(forecaster, np.array(self.weights), np.array(self.spreads))


class StoredSignature(StoredModel):
    """A `RecordingSignature`."""

    times: list[float]
    digests: list[int]


class StoredSelfSupervisedTask(StoredTask):
    """The fitted attributes of a `SelfSupervisedTask`. The user's options are the estimator's parameters."""

    spec: StoredVariateSpec
    window_size: int
    seasonal_periods: list[float]
    lag_extractor: StoredLagExtractor
    calendar: StoredCalendar
    residual_scales: list[list[float]]
    loss_weights: list[float]
    training_signatures: list[StoredSignature]
    calibration: list[list[list[float]]]

    @staticmethod
    def _get_shared_fields(task: SelfSupervisedTask) -> dict[str, Any]:
        return {
            "spec": StoredVariateSpec.from_spec(task.spec),
            "window_size": task.window_size,
            "seasonal_periods": task.seasonal_periods,
            "lag_extractor": StoredLagExtractor.from_extractor(task.lag_extractor),
            "calendar": StoredCalendar(
                use_time_of_day=task.calendar.use_time_of_day, use_day_of_week=task.calendar.use_day_of_week
            ),
            "residual_scales": task.residual_scales.tolist(),
            "loss_weights": task.loss_weights.tolist(),
            "training_signatures": [
                StoredSignature(times=item.times, digests=item.digests) for item in task.training_signatures
            ],
            "calibration": task.calibration.tolist(),
        }

    def _set_shared_attributes(self, task: SelfSupervisedTask) -> None:
        task.spec = self.spec.to_spec()
        task.window_size = self.window_size
        task.seasonal_periods = self.seasonal_periods
        task.lag_extractor = self.lag_extractor.to_extractor()
        task.calendar = CalendarFeatures(self.calendar.use_time_of_day, self.calendar.use_day_of_week)
        task.residual_scales = np.array(self.residual_scales)
        task.loss_weights = np.array(self.loss_weights)
        task.training_signatures = [
            RecordingSignature(item.times, item.digests) for item in self.training_signatures
        ]
        task.calibration = np.array(self.calibration)


@register_task("forecaster", ForecastingTask)
class StoredForecastingTask(StoredSelfSupervisedTask):
    """A fitted `ForecastingTask`."""

    horizon: float
    horizon_months: int
    frequencies: list[StoredFrequency | None]
    max_lead_time: float
    max_queries_per_variate: int
    queries_per_origin: float
    covariate_time_deltas: list[float]
    volatility: StoredVolatility
    coverage_horizon_count: int
    combination: StoredCombination | None

    @classmethod
    def from_task(cls, task: ForecastingTask) -> Self:
        """Return the stored form of `task`."""
        volatility = task.volatility
        return cls(
            **cls._get_shared_fields(task),
            horizon=task.horizon,
            horizon_months=task.horizon_months,
            frequencies=[
                None if item is None else StoredFrequency.from_frequency(item) for item in task.frequencies
            ],
            max_lead_time=task.max_lead_time,
            max_queries_per_variate=task.max_queries_per_variate,
            queries_per_origin=task.queries_per_origin,
            covariate_time_deltas=task.covariate_time_deltas,
            volatility=StoredVolatility(
                lag=volatility.lag, window=volatility.window, mean_changes=volatility.mean_changes.tolist()
            ),
            coverage_horizon_count=task.coverage_horizon_count,
            combination=None
            if task.combination is None
            else StoredCombination.from_combination(task.combination),
        )

    def to_task(self) -> ForecastingTask:
        """Return the fitted task."""
        task = ForecastingTask(horizon=self.horizon, horizon_months=self.horizon_months)
        task.frequencies = [None if item is None else item.to_frequency() for item in self.frequencies]
        self._set_shared_attributes(task)
        task.max_lead_time = self.max_lead_time
        task.max_queries_per_variate = self.max_queries_per_variate
        task.queries_per_origin = self.queries_per_origin
        task.covariate_time_deltas = self.covariate_time_deltas
        volatility = self.volatility
        task.volatility = VolatilityRatio(
            volatility.lag, volatility.window, np.array(volatility.mean_changes)
        )
        task.coverage_horizon_count = self.coverage_horizon_count
        task.combination = None if self.combination is None else self.combination.to_combination()
        return task

"""What forecasting and imputation share: a query names a variate and a time, and the target is its value."""

from abc import abstractmethod
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch_geometric.data import Batch

from cograph.config import Overrides, Recipe
from cograph.data import QUERY, Observations, Points
from cograph.data.labeled import LabeledDataset
from cograph.errors import InputError, warn
from cograph.features.calendar import CalendarFeatures
from cograph.features.lags import LagFeatureExtractor, get_max_seasonal_offset
from cograph.features.queries import ValueQueries
from cograph.features.residual_scales import Interpolation, fit_residual_scales
from cograph.features.seasonality import detect_seasonal_periods
from cograph.features.series_index import SeriesIndex
from cograph.features.support import SupportDeclarations, VariateSupport
from cograph.features.variates import (
    VariateSpec,
    VariateType,
    compute_base_rates,
    get_rate_interval,
    infer_variate_types,
)
from cograph.model_selection.overlap import RecordingSignature, compute_signatures
from cograph.model_selection.splitting import DataSplit, HoldoutSplitter
from cograph.nn import ValueReadout
from cograph.nn.builders import Network
from cograph.nn.value_readout import QUANTILE_LEVELS
from cograph.postprocessing.combination import LinearTerm
from cograph.postprocessing.quantiles import QuantileFunction, fit_quantile_calibration
from cograph.preprocessing import PreprocessedDataset, Preprocessor
from cograph.preprocessing.labels import make_weighted_dataset
from cograph.sampling.batch_source import BatchSource, RunNetwork
from cograph.sampling.lag_truncation import truncate_lags
from cograph.sampling.regions import Regions, invert_bounds
from cograph.sampling.targets import Targets, add_negative_categories, concatenate_targets
from cograph.sampling.window_sources import QueryWindowSource, RandomWindowSource, repeat_regions
from cograph.sampling.windows import Windows, get_target_span_size
from cograph.tasks.base import Task, ValidationResults
from cograph.tasks.normalization import Normalization, build_normalized_batch, denormalize_outputs
from cograph.tasks.value_objective import TargetColumns, compute_value_loss, encode_targets

CALIBRATION_BIN_COUNT = 3  # groups of queries, such as near and far ones, that are calibrated separately
MIN_HOLDOUT_OBSERVATIONS = 10  # with fewer, time ranges of each observation are used for validation
MAX_FREQUENCY_RATIO = 50  # a variate that is rarer than the most frequent by more gets no more weight
WINDOW_POINTS_PER_VARIATE = 40
WINDOW_SIZE_RANGE = (256, 8_192)
MIN_WINDOW_POINTS_PER_VARIATE = 4  # it raises that range, so that a window spans several rows of a wide table
MAX_POINTS_PER_TIME = 1_000  # data with more has the preset's "wide" settings
MIN_LOOKBACK = 64  # in the preprocessor's time unit
MEAN_HUBER_DELTA = 20.0  # in residual scales; it bounds only the influence of gross outliers

# An epoch samples several windows in each region, up to this many points in all.
MAX_EPOCH_POINTS = 400_000
MAX_SMALL_DATA_POINTS = 6_000  # data up to this size has the preset's "small" settings, and shorter epochs
SMALL_DATA_PASSES = 8  # over its regions, in one epoch
MIN_SMALL_EPOCH_POINTS = 2_000
SMALL_CALIBRATION_EPOCHS = 3

# The sample of training targets from which loss weights and residual scales are estimated.
MAX_SAMPLED_WINDOWS = 4_096
MAX_SAMPLED_TARGETS = 150_000
MIN_SAMPLED_TARGETS_PER_VARIATE = 32  # on average; it raises `MAX_SAMPLED_TARGETS`
MAX_WINDOWS_PER_REGION = 8
SAMPLING_BATCH_SIZE = 64


@dataclass(kw_only=True, repr=False)
class SelfSupervisedTask(Task):
    """A task whose targets are points of the observations.

    The `y` of its `LabeledDataset` is None, or the `[G, R, 2]` time ranges that contain the targets. The
    attributes after `scales_with_variates` are set by a fit.

    Attributes:
        lookback: The user's lookback, or None to choose one.
        declarations: The user's bounds and angles.
        has_mean_loss: Whether `MEAN_HUBER_DELTA` replaces `huber_delta`, so that the prediction is the mean.
        scales_with_variates: Whether the sizes of windows and samples keep the cost linear in the variates.
            It is false for a resumed fit that began without that.
        is_small_data: Whether the fit has the preset's settings for small data.
        spec: What is predicted for each variate.
        window_size: The number of points that the encoder receives for a prediction.
        seasonal_periods: The detected periods, shortest first.
        lag_extractor: The lag features of a query.
        calendar: The calendar features of a query.
        residual_scales: `[V, NUM_DISTANCE_BINS]` the scale of the network's outputs, in standard deviations.
        loss_weights: `[V]`, 0 for a variate that was never a target.
        training_signatures: What identifies each long training observation in new data.
        calibration: `[V, CALIBRATION_BIN_COUNT, K]` from `fit_quantile_calibration`.
    """

    lookback: float | None = None
    declarations: SupportDeclarations = field(default_factory=SupportDeclarations)
    has_mean_loss: bool = False
    scales_with_variates: bool = True
    is_small_data: bool = field(init=False, default=False)
    spec: VariateSpec = field(init=False)
    window_size: int = field(init=False)
    seasonal_periods: list[float] = field(init=False)
    lag_extractor: LagFeatureExtractor = field(init=False)
    calendar: CalendarFeatures = field(init=False)
    residual_scales: np.ndarray = field(init=False)
    loss_weights: np.ndarray = field(init=False)
    training_signatures: list[RecordingSignature] = field(init=False, default_factory=list)
    calibration: np.ndarray = field(init=False)

    bidirectional: ClassVar[bool]  # whether a query uses later points too
    queries_per_point: ClassVar[float]  # in training
    frequency_exponent: ClassVar[float]  # a variate's loss weight is its frequency to minus this power
    huber_delta: ClassVar[float]  # in residual scales; a small one makes the prediction the median
    required_settings: ClassVar[Overrides] = {}  # which take precedence over the user's

    # The data.

    def create_dataset(
        self, data: Observations, y: Any = None, sample_weight: Any = None, empty: str | None = None
    ) -> LabeledDataset:
        """Return the observations with a positive weight. `y` and `empty` are ignored."""
        return make_unlabeled_dataset(data, sample_weight)

    def adapt_preset(self, preset: Recipe, overrides: Overrides, data: Observations) -> Recipe:
        """Apply the overrides for a wide table, and for small data unless `max_epochs` sets the length."""
        small_key = f"small {self.kind}"
        self.is_small_data = (
            small_key in preset.task_overrides
            and int(data.sizes.sum()) <= MAX_SMALL_DATA_POINTS
            and self.resolve_recipe(preset, overrides, is_sparse=False).training.max_epochs is None
        )
        keys = [small_key] if self.is_small_data else []
        if _is_wide_table(data):
            keys.append(f"wide {self.kind}")
        return preset.resolve_task(self.kind, *keys) if keys else preset

    def resolve_recipe(self, preset: Recipe, overrides: Overrides, is_sparse: bool) -> Recipe:
        """Return the recipe of this task, with its `required_settings`."""
        return super().resolve_recipe(preset, overrides | self.required_settings, is_sparse)

    def get_strata(self, dataset: LabeledDataset) -> np.ndarray:
        """Return 1 for each observation that has points at two different times, else 0."""
        first_time, last_time = dataset.data.get_time_bounds()
        return (last_time > first_time).astype(np.int64)

    def split_dataset(
        self, dataset: LabeledDataset, recipe: Recipe, seed: int, split_holdout: HoldoutSplitter
    ) -> DataSplit:
        """Hold out whole observations or groups, or time ranges if there are too few."""
        strata = self.get_strata(dataset)
        groups = dataset.groups
        can_hold_out = (
            strata.sum() >= MIN_HOLDOUT_OBSERVATIONS if groups is None else len(pd.unique(groups)) > 1
        )
        if can_hold_out:
            train_index, validation_index = split_holdout(strata, groups, seed)
            if len(validation_index):
                return DataSplit(dataset[train_index], dataset[validation_index])
            warn("No group can be held out for validation, so time ranges of each observation are used.")
        return self._split_by_time(dataset)

    def _split_by_time(self, dataset: LabeledDataset) -> DataSplit:
        bounds = self._make_validation_bounds(dataset.data)
        training = replace(dataset, y=invert_bounds(bounds))
        start_time, end_time = bounds[:, 0].T
        if (end_time == np.inf).all():
            # Only the ends are held out, so training does not need them even as context.
            points = dataset.data.get_points()
            training.data = dataset.data.with_points(
                points.where(points.time <= start_time[points.observation])
            )
        return DataSplit(training, replace(dataset, y=bounds))

    @abstractmethod
    def _make_validation_bounds(self, data: Observations) -> np.ndarray:
        """Return the `[G, R, 2]` sorted validation ranges, for data with too few observations."""

    def get_max_window_size(self, data: Observations) -> int:
        """Return the size of a training window: its target span and the context around that."""
        window_size = int(np.clip(WINDOW_POINTS_PER_VARIATE * len(data.variates), *WINDOW_SIZE_RANGE))
        if self.scales_with_variates:
            window_size = max(window_size, MIN_WINDOW_POINTS_PER_VARIATE * len(data.variates))
        return 2 * window_size

    def inspect_dataset(self, inputs: PreprocessedDataset, dataset: LabeledDataset) -> None:
        """Record the signatures of the long observations, including their validation ranges."""
        long_data = dataset.data[self._is_long(dataset.data)]
        self.training_signatures = compute_signatures(inputs.preprocessor.transform(long_data))

    @abstractmethod
    def _is_long(self, data: Observations) -> np.ndarray:
        """Return the `[G]` mask of observations that may continue, whose training part a backtest skips."""

    # The specification of the targets.

    def fit_target_spec(self, inputs: PreprocessedDataset, dataset: LabeledDataset) -> None:
        """Fit the variates' types, the features, the window size, and the scale of the targets."""
        index = SeriesIndex(inputs)
        preprocessor = inputs.preprocessor
        if not self.get_strata(dataset).any():
            raise InputError(
                "No observation has points at two different times, so there are no training targets."
            )
        types = infer_variate_types(inputs)
        target_mask, future_covariates = self._select_variates(index)
        point_counts = np.maximum(index.count_points(), 1)
        total_duration = np.nansum(np.diff(inputs.data.get_time_bounds(), axis=0))
        base_rates = compute_base_rates(preprocessor, point_counts, total_duration)
        support = VariateSupport.fit(index, types == VariateType.CONTINUOUS, self.declarations)
        self.spec = VariateSpec(types, target_mask, base_rates, support)
        continuous_names = self.spec.get_target_name_mask(preprocessor, VariateType.CONTINUOUS)
        self.seasonal_periods = detect_seasonal_periods(index, continuous_names)

        time_unit = preprocessor.time_scaler.time_scale
        max_duration = preprocessor.time_scaler.max_duration
        lookback = self.lookback or self._get_default_lookback(time_unit)
        self.window_size = self.get_max_window_size(inputs.data) // 2
        if lookback < max_duration:
            self.window_size = int(
                np.clip(lookback * point_counts.sum() / total_duration, 2, self.window_size)
            )
        lookback = float(min(lookback, max_duration))
        self.lag_extractor = LagFeatureExtractor.create(
            self.bidirectional, lookback, time_unit, self.seasonal_periods, future_covariates
        )
        self.calendar = CalendarFeatures.fit(index)

        self._configure_sampling(preprocessor, point_rates=point_counts / total_duration)
        targets = self._sample_training_targets(index, Regions.from_bounds(inputs.data, dataset.y))
        if not len(targets.value):
            raise InputError(self._describe_missing_targets(preprocessor))
        self.loss_weights = self._compute_loss_weights(preprocessor, targets)
        self._fit_normalization(index, targets)

    def _select_variates(self, index: SeriesIndex) -> tuple[np.ndarray, list[int]]:
        """Return the `[V]` mask of target variates, and the future covariates."""
        return np.ones(len(index.preprocessor.variates), bool), []

    def _get_default_lookback(self, time_unit: float) -> float:
        return max(
            get_max_seasonal_offset(self.bidirectional, self.seasonal_periods), MIN_LOOKBACK * time_unit
        )

    def _configure_sampling(self, preprocessor: Preprocessor, point_rates: np.ndarray) -> None:
        """Fit what `_sample_points_and_targets` needs, from the `[V]` numbers of points per unit time."""

    def _sample_training_targets(self, index: SeriesIndex, regions: Regions) -> Targets:
        """Return a fixed random sample of the targets that training draws."""
        regions = repeat_regions(regions, self.window_size, self._get_max_epoch_points(regions))
        batch_size = SAMPLING_BATCH_SIZE
        max_targets = MAX_SAMPLED_TARGETS
        if self.scales_with_variates:
            span_size = min(get_target_span_size(self.window_size), regions.sizes.max(initial=1))
            batch_size = int(np.clip(MAX_EPOCH_POINTS // span_size, 1, batch_size))
            max_targets = max(max_targets, MIN_SAMPLED_TARGETS_PER_VARIATE * self.spec.num_variates)
        rng = np.random.default_rng(0)
        window_count = min(MAX_SAMPLED_WINDOWS, MAX_WINDOWS_PER_REGION * regions.num_regions)
        region_index = np.resize(rng.permutation(regions.num_regions), window_count)
        parts = []
        for batch_index in np.array_split(region_index, -(-window_count // batch_size)):
            _, targets = self.sample_windows(index, regions.select(batch_index), rng)
            parts.append(targets)
            if sum(len(part.value) for part in parts) >= max_targets:
                break
        return concatenate_targets(parts)

    def _get_max_epoch_points(self, regions: Regions) -> float:
        """Return the number of points up to which an epoch repeats `regions`."""
        if self.is_small_data:
            return max(MIN_SMALL_EPOCH_POINTS, SMALL_DATA_PASSES * int(regions.sizes.sum()))
        return MAX_EPOCH_POINTS if self.scales_with_variates else np.inf

    def _describe_missing_targets(self, preprocessor: Preprocessor) -> str:
        """Return the error message for training data from which no target can be sampled."""
        return "No training targets could be sampled, because the data has too few points."

    def _compute_loss_weights(self, preprocessor: Preprocessor, targets: Targets) -> np.ndarray:
        """Return the `[V]` loss weights, whose mean over `targets` is 1 if no variate is constant."""
        counts = np.bincount(targets.queries.variate, minlength=self.spec.num_variates)
        name_counts = np.bincount(preprocessor.name_indices, counts)[preprocessor.name_indices]
        weights = name_counts.clip(min=counts.max() / MAX_FREQUENCY_RATIO) ** -self.frequency_exponent
        weights = weights / np.average(weights, weights=counts) * (counts > 0)
        is_constant = preprocessor.is_event & self.spec.is_continuous
        weights[is_constant] = 0
        return weights

    def _fit_normalization(self, index: SeriesIndex, targets: Targets) -> None:
        """Fit what `build_batch` needs, from a sample of training targets."""
        self.residual_scales = fit_residual_scales(
            self.lag_extractor, index, targets.queries, targets.value, self.spec.support
        )

    # Batches.

    @property
    def variates_per_query(self) -> int:
        """The number of variates that the network looks up, divided by the number of queries."""
        return self.spec.num_variates

    def build_batch(self, index: SeriesIndex, windows: Windows) -> Batch:
        """Build the network's input for `windows`."""
        return build_normalized_batch(
            index,
            windows,
            spec=self.spec,
            lag_extractor=self.lag_extractor,
            calendar=self.calendar,
            residual_scales=self.residual_scales,
            volatility=self._compute_volatility(index, windows.queries),
            assign_calibration_bins=self._assign_calibration_bins,
        )

    def _compute_volatility(self, index: SeriesIndex, queries: ValueQueries) -> np.ndarray:
        """Return the `[Q]` factor by which the network scales each query's prediction interval."""
        return np.ones(queries.num_queries)

    @abstractmethod
    def _assign_calibration_bins(self, queries: ValueQueries, interpolation: Interpolation) -> np.ndarray:
        """Return the `[Q]` bin of each query, below `CALIBRATION_BIN_COUNT`."""

    # Training.

    def create_training_source(
        self, inputs: PreprocessedDataset, dataset: LabeledDataset
    ) -> RandomWindowSource:
        """Return examples whose windows and targets are sampled anew for every batch."""
        regions = Regions.from_bounds(dataset.data, dataset.y)
        max_points = self._get_max_epoch_points(regions)
        return RandomWindowSource(self, SeriesIndex(inputs), regions, dataset.weight, max_points)

    def sample_windows(
        self, index: SeriesIndex, regions: Regions, rng: np.random.Generator
    ) -> tuple[Windows, Targets]:
        """Sample one window in each region, and its targets including the negative samples."""
        points, targets = self._sample_points_and_targets(index, regions, rng)
        targets = add_negative_categories(targets, index.preprocessor.name_indices, rng)
        return Windows(regions.observation_index, points, targets.window_index, targets.queries), targets

    @abstractmethod
    def _sample_points_and_targets(
        self, index: SeriesIndex, regions: Regions, rng: np.random.Generator
    ) -> tuple[Points, Targets]:
        """Sample the input points of one window in each region, and points and non-events as targets."""

    def build_training_batch(
        self, index: SeriesIndex, windows: Windows, targets: Targets, rng: np.random.Generator
    ) -> Batch:
        """Build the network's input with augmented lag features, and with `TargetColumns` as `y`."""
        batch = self.build_batch(index, windows)
        self._augment_lags(batch, index.preprocessor, rng)
        batch.y = encode_targets(targets, Normalization.from_batch(batch), self.spec, self.loss_weights)
        return batch

    def _augment_lags(self, batch: Batch, preprocessor: Preprocessor, rng: np.random.Generator) -> None:
        """Truncate random lag features in place, if the observations are longer than the lookback."""
        if self.lag_extractor.lookback < preprocessor.time_scaler.max_duration:
            queries = batch[QUERY]
            truncate_lags(queries.lagged_values.numpy(), queries.lag.numpy(), self.lag_extractor.layout, rng)

    def create_head(self, preprocessor: Preprocessor, recipe: Recipe, in_channels: int) -> ValueReadout:
        """Return an untrained `ValueReadout`."""
        return ValueReadout(
            len(preprocessor.variates),
            in_channels,
            self.lag_extractor.layout,
            len(preprocessor.static_encoder.feature_columns),
            self.calendar.num_channels,
            dropout=recipe.head.readout_dropout,
            reference_variates=self.get_reference_variates(),
        )

    def get_reference_variates(self) -> list[int] | None:
        """Return the variates that the head looks up for each query, or None for all."""
        return None

    def compute_loss(self, outputs: Tensor, y: Tensor, label_smoothing: float = 0.0) -> Tensor:
        """Return `compute_value_loss`. `label_smoothing` is ignored."""
        huber_delta = MEAN_HUBER_DELTA if self.has_mean_loss else self.huber_delta
        return compute_value_loss(outputs, y, self.spec, huber_delta)

    # Post-processing.

    def estimate_postprocessing_points(self, validation_source: BatchSource) -> int:
        """Return the size of the examples on which the quantiles are calibrated."""
        return int(validation_source.sizes.sum()) * (SMALL_CALIBRATION_EPOCHS if self.is_small_data else 1)

    def fit_postprocessor(self, validation: ValidationResults) -> None:
        """Calibrate the quantiles.

        Each member was validated on different random queries, so the whole ensemble is run again.
        """
        source = validation.source
        assert isinstance(source, RandomWindowSource)
        regions = source.regions.drop_duplicates()
        if self.is_small_data:
            max_points = SMALL_CALIBRATION_EPOCHS * self._get_max_epoch_points(regions)
            source = RandomWindowSource(self, source.index, regions, source.observation_weight, max_points)
        columns, knots, weight = self._predict_calibration_targets(source, validation.run_network)
        max_sample_size = self._count_independent_targets(regions)
        is_continuous = columns.variate_type == VariateType.CONTINUOUS
        calibrations = []
        for calibration_bin in range(CALIBRATION_BIN_COUNT):
            rows = np.flatnonzero(is_continuous & (columns.calibration_bin == calibration_bin))
            calibration = fit_quantile_calibration(
                knots[rows],
                columns.target[rows],
                columns.variate[rows].astype(int),
                self.spec.num_variates,
                weight[rows],
                max_sample_size,
            )
            calibrations.append(calibration)
        self.calibration = np.stack(calibrations, axis=1)

    def _predict_calibration_targets(
        self, source: RandomWindowSource, run_network: RunNetwork
    ) -> tuple[TargetColumns[np.ndarray], np.ndarray, np.ndarray]:
        """Return `Q` validation targets, their `[Q, K]` normalised quantiles, and their `[Q]` weights."""
        results = run_network(source, _collect_targets_and_quantiles).astype(np.float64)
        y, knots, weight = np.split(results, [-len(QUANTILE_LEVELS) - 1, -1], axis=1)
        return TargetColumns(*y.T), knots, weight.ravel()

    def _count_independent_targets(self, regions: Regions) -> float:
        """Return an upper bound of one variate's effective sample size, however often it is sampled."""
        return float(regions.sizes.sum())

    # Prediction.

    def create_prediction_source(self, inputs: PreprocessedDataset) -> QueryWindowSource:
        """Return the window at the end of each observation, without queries."""
        return self.create_final_window_source(SeriesIndex(inputs))

    def create_final_window_source(self, index: SeriesIndex) -> QueryWindowSource:
        """Return `create_prediction_source` for data that is already indexed."""
        return QueryWindowSource(self, index, self._make_final_queries(index), include_queries=False)

    @abstractmethod
    def _make_final_queries(self, index: SeriesIndex) -> ValueQueries:
        """Return one query at the end of each observation."""

    @abstractmethod
    def find_window_spans(self, index: SeriesIndex, queries: ValueQueries) -> tuple[np.ndarray, np.ndarray]:
        """Return the `[Q]` storage start and stop of each query's window."""

    def adjust_window_points(self, preprocessor: Preprocessor, points: Points) -> Points:
        """Return the points of inference windows as the encoder receives them."""
        return points

    def create_quantile_function(self, run_network: RunNetwork) -> QuantileFunction:
        """Return a function that computes the network's calibrated predictions for any queries."""

        def predict_quantiles(
            index: SeriesIndex,
            queries: ValueQueries,
            levels: np.ndarray,
            *,
            hidden_variates: np.ndarray | None = None,
        ) -> np.ndarray:
            def predict_batch(network: Network, batch: Batch) -> Tensor:
                return self._decode_outputs(network(batch), batch, levels, index.preprocessor)

            source = QueryWindowSource(self, index, queries, hidden_variates)
            predictions = np.empty((queries.num_queries, 1 + len(levels)))
            predictions[source.query_order] = run_network(source, predict_batch)
            return predictions

        return predict_quantiles

    def _decode_outputs(
        self, outputs: Tensor, batch: Batch, levels: np.ndarray, preprocessor: Preprocessor
    ) -> Tensor:
        """Return the `[Q, 1 + len(levels)]` predictions in the data's units."""
        return denormalize_outputs(
            outputs,
            batch,
            levels,
            spec=self.spec,
            loss_weights=self.loss_weights,
            calibration=self.calibration,
            rate_interval=get_rate_interval(preprocessor),
        )

    @abstractmethod
    def predict(
        self, index: SeriesIndex, queries: ValueQueries, levels: np.ndarray, run_network: RunNetwork
    ) -> np.ndarray:
        """Return the `[Q, 1 + len(levels)]` point predictions and quantiles, ignoring the support."""

    def linearize_statistical_term(self, index: SeriesIndex, query: ValueQueries) -> LinearTerm:
        """Return the part of one query's prediction that is not the network's."""
        return LinearTerm.create_empty()

    def check_explainable(self) -> None:
        """Raise `InputError` if the network's predictions cannot be attributed to its inputs."""


def make_unlabeled_dataset(
    data: Observations, sample_weight: Any, groups: np.ndarray | None = None
) -> LabeledDataset:
    """Return the observations with a positive weight, without their query times."""
    if data.query_times is not None:
        data = data.with_points(data.get_points())
    return make_weighted_dataset(data, sample_weight, groups)


def _is_wide_table(data: Observations) -> bool:
    """Return whether the largest observation has over `MAX_POINTS_PER_TIME` points for each distinct time."""
    if len(data.variates) <= MAX_POINTS_PER_TIME:
        return False
    start, stop = data.get_spans()
    largest = (stop - start).argmax()
    time = data.storage.time[start[largest] : stop[largest]]
    return len(time) > MAX_POINTS_PER_TIME * (1 + int(np.count_nonzero(np.diff(time))))


def _collect_targets_and_quantiles(network: Network, batch: Batch) -> Tensor:
    """Return each query's `TargetColumns`, its `K` predicted quantiles, and its weight."""
    quantiles = network(batch)[:, 1:]
    return torch.cat([batch.y, quantiles, batch.weight[:, None]], dim=1)

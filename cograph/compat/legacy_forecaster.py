"""The forecasters of formats 1 and 2, which have their own network and their own input features."""

from dataclasses import dataclass, field
from typing import ClassVar, Self, cast

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Batch

from cograph.config import Overrides, Recipe
from cograph.data import POINT, QUERY, Observations, Points
from cograph.data.points import searchsorted_spans
from cograph.errors import InputError, warn
from cograph.features.lags import LagFeatureExtractor
from cograph.features.residual_scales import compute_variate_rms
from cograph.features.series_index import SeriesIndex
from cograph.features.support import VariateSupport
from cograph.features.variates import VariateSpec, VariateType
from cograph.model_selection.naive_baselines import predict_naive
from cograph.nn import CoFormer, CoFormerForecastNetwork
from cograph.nn.builders import Network, build_encoder
from cograph.preprocessing import Preprocessor
from cograph.preprocessing.scaler import MAX_LINEAR_SCORE
from cograph.sampling.regions import Regions, make_final_validation_bounds
from cograph.sampling.targets import Targets
from cograph.sampling.windows import DURATION_TOLERANCE, Windows
from cograph.serialization.tasks import StoredTask, register_task
from cograph.tasks.forecasting import MIN_LOOKBACK_HORIZONS, ForecastingTask
from cograph.tasks.normalization import Normalization
from cograph.tasks.self_supervised import CALIBRATION_BIN_COUNT, MIN_LOOKBACK

WINDOW_POINTS = 2_048  # divided among the variates
POINTS_PER_VARIATE_RANGE = (32, 192)
MAX_LOOKBACK_POINTS = 50_000
MAX_CHANGE = 50.0  # in change scales; larger changes in a history are clipped
MAX_SILENT_HORIZONS = 2  # a longer lead time gives a warning


@dataclass(kw_only=True, repr=False)
class LegacyForecastingTask(ForecastingTask):
    """Forecasting with a `CoFormerForecastNetwork`. It is fitted only to finish a format 1 or 2 run.

    Attributes:
        max_points_per_variate: The approximate maximum number of points of one variate in a window.
        change_scales: `[V]` the RMS change from the last value to a target, in the data's units.
    """

    has_mean_loss: bool = False
    max_points_per_variate: int = field(init=False)
    change_scales: np.ndarray = field(init=False)

    required_settings: ClassVar[Overrides] = {}

    def configure_variates(self, is_categorical: np.ndarray, lookback: float) -> None:
        """Set the inherited attributes as these formats define them: categories are not forecast."""
        types = np.where(is_categorical, VariateType.CATEGORICAL, VariateType.CONTINUOUS)
        self.spec = VariateSpec(
            types,
            target_mask=~is_categorical,
            base_rates=np.full(len(types), 0.5),
            support=VariateSupport.create_unbounded(len(types)),
        )
        self.max_lead_time = np.inf
        self.seasonal_periods = []
        self.frequencies = [None] * len(types)
        self.lag_extractor = LagFeatureExtractor(
            bidirectional=False, lookback=lookback, block_edges=[0, 1], seasonal_lags=[], future_covariates=[]
        )

    def _make_validation_bounds(self, data: Observations) -> np.ndarray:
        return make_final_validation_bounds(data)

    def _fit_normalization(self, index: SeriesIndex, targets: Targets) -> None:
        preprocessor = index.preprocessor
        std = preprocessor.scaler.scale
        variate = targets.queries.variate
        last_value = predict_naive(self.spec, index, targets.queries, bidirectional=False)
        change = (targets.value - last_value) / std[variate]
        self.change_scales = std * compute_variate_rms(variate, change, self.spec.num_variates)
        self.max_points_per_variate = int(
            np.clip(WINDOW_POINTS // len(preprocessor.variate_names), *POINTS_PER_VARIATE_RANGE)
        )

        first_time, last_time = index.data.get_time_bounds()
        time_per_point = np.nansum(last_time - first_time) / index.data.sizes.sum()
        lookback = max(
            MIN_LOOKBACK_HORIZONS * self.horizon, MIN_LOOKBACK * preprocessor.time_scaler.time_scale
        )
        lookback = min(lookback, preprocessor.time_scaler.max_duration, MAX_LOOKBACK_POINTS * time_per_point)
        self.configure_variates(preprocessor.is_state, float(lookback))

    def create_network(self, recipe: Recipe, preprocessor: Preprocessor) -> Network:
        """Return an untrained `CoFormerForecastNetwork`, which has the interface of a single member."""
        member = recipe.resolve_member(0)
        network = CoFormerForecastNetwork(
            cast(CoFormer, build_encoder(member.encoder, len(preprocessor.variates))),
            self.horizon / preprocessor.time_scaler.time_scale,
            len(preprocessor.static_encoder.feature_columns),
            dropout=member.head.readout_dropout,
        )
        return cast(Network, network)

    def _sample_points_and_targets(
        self, index: SeriesIndex, regions: Regions, rng: np.random.Generator
    ) -> tuple[Points, Targets]:
        """Keep the first origin of each window, and no target beyond the horizon."""
        points, targets = super()._sample_points_and_targets(index, regions, rng)
        origin = targets.queries.mask_start
        first_origin = origin[targets.window_index.searchsorted(targets.window_index)]
        is_in_horizon = targets.queries.time - origin <= self.horizon * DURATION_TOLERANCE
        return points, targets.select(np.flatnonzero((origin == first_origin) & is_in_horizon))

    def _augment_lags(self, batch: Batch, preprocessor: Preprocessor, rng: np.random.Generator) -> None:
        """Do nothing, since the queries have no lag features."""

    def build_batch(self, index: SeriesIndex, windows: Windows) -> Batch:
        """Build the input of a `CoFormerForecastNetwork`. The queries of a window must share their origin."""
        scaler = index.preprocessor.scaler
        storage = index.data.storage
        queries = windows.queries
        origin = np.full(len(windows.observation_index), np.inf)
        origin[windows.window_index] = queries.mask_start
        start, stop = index.data.get_spans(windows.observation_index)
        history = index.inputs.encode_variates(
            storage.take_spans(start, searchsorted_spans(storage.time, start, stop, origin))
        )
        points, last_values = self._crop_history(history)

        # A series that ends outside the training range is shifted so that it ends at the bound.
        series = (points.observation, points.variate)
        clipped_last_values = last_values.clip(scaler.knots[:, 0], scaler.knots[:, -1])
        shifted_value = points.value - (last_values - clipped_last_values)[series]
        batch = index.inputs.build_batch(windows.observation_index, points._replace(value=shifted_value))
        change = (points.value - last_values[series]) / self.change_scales[points.variate]
        batch[POINT].change = _to_float_tensor(change.clip(-MAX_CHANGE, MAX_CHANGE))
        level = np.nan_to_num(scaler.standardize(clipped_last_values))
        batch.level = _to_float_tensor(level.clip(-MAX_LINEAR_SCORE, MAX_LINEAR_SCORE))

        last_value = last_values[windows.window_index, queries.variate]
        is_unobserved = np.isnan(last_value)
        normalization = Normalization(
            loc=np.where(is_unobserved, scaler.center[queries.variate], last_value),
            scale=np.where(is_unobserved, scaler.scale[queries.variate], self.change_scales[queries.variate]),
            calibration_bin=np.zeros(queries.num_queries),
            is_observed=np.zeros(queries.num_queries),
        )
        lead_horizons = (queries.time - queries.mask_start) / self.horizon
        nodes = batch[QUERY]
        nodes.batch = torch.from_numpy(windows.window_index.astype(np.int64))
        nodes.variate = torch.from_numpy(queries.variate.astype(np.int64))
        nodes.lead = _to_float_tensor(lead_horizons.clip(max=1.0))
        nodes.lead_horizons = torch.from_numpy(lead_horizons)
        nodes.num_nodes = queries.num_queries
        nodes.normalization = torch.from_numpy(np.column_stack(normalization))
        return batch

    def _crop_history(self, history: Points) -> tuple[Points, np.ndarray]:
        """Return the window of each history, and the `[G, V]` last values, NaN for an empty series.

        A series with too many points keeps its latest ones and an evenly spaced sample of the rest. A series
        with no point in the lookback keeps its last one, moved to the start of the window.
        """
        num_variates = self.spec.num_variates
        observation_index = history.observation
        _, last_time = history.get_time_bounds()
        start_time = (last_time - self.lag_extractor.lookback * DURATION_TOLERANCE)[observation_index]
        is_in_lookback = history.time >= start_time
        series = observation_index * num_variates + history.variate
        series_count = len(history.sizes) * num_variates

        order = series.argsort(kind="stable")
        series_stop = np.bincount(series, minlength=series_count).cumsum()
        later_count = np.empty_like(series)  # of points in the same series
        later_count[order] = series_stop[series[order]] - 1 - np.arange(len(series))
        is_last = later_count == 0
        last_values = np.full(series_count, np.nan)
        last_values[series[is_last]] = history.value[is_last]

        dense_count = self.max_points_per_variate // 2
        point_counts = np.bincount(series[is_in_lookback], minlength=series_count)
        stride = np.ceil((point_counts - dense_count) / dense_count).astype(int).clip(min=1)
        is_sampled = (later_count < dense_count) | ((later_count - dense_count) % stride[series] == 0)
        window = history._replace(time=np.maximum(history.time, start_time))
        return window.where(is_last | (is_in_lookback & is_sampled)), last_values.reshape(-1, num_variates)

    def _decode_outputs(
        self, outputs: Tensor, batch: Batch, levels: np.ndarray, preprocessor: Preprocessor
    ) -> Tensor:
        """Beyond the horizon, widen the prediction interval with the square root of the lead time."""
        predictions = super()._decode_outputs(outputs, batch, levels, preprocessor)
        lead_horizons = batch[QUERY].lead_horizons.cpu()
        if (lead_horizons > MAX_SILENT_HORIZONS).any():
            warn(
                "Beyond its horizon, this model from an earlier version repeats its last forecast, and its "
                "prediction intervals may be too narrow. Fit it again."
            )
        point_prediction, quantiles = predictions.tensor_split([1], dim=1)
        quantiles.copy_(point_prediction.lerp(quantiles, lead_horizons.clamp(min=1).sqrt().unsqueeze(1)))
        return predictions

    def check_explainable(self) -> None:
        """Raise `InputError`, since this network has no lag features to attribute to."""
        raise InputError(
            "This forecaster is from an earlier version, which had no explanations. Fit it again."
        )


@register_task("legacy forecaster", LegacyForecastingTask)
class StoredLegacyForecastingTask(StoredTask):
    """A fitted `LegacyForecastingTask`. It has one `[V, K]` calibration for all lead times."""

    horizon: float
    lookback: float
    max_points_per_variate: int
    change_scales: list[float]
    loss_weights: list[float]
    is_categorical: list[bool]
    calibration: list[list[float]]

    @classmethod
    def from_task(cls, task: LegacyForecastingTask) -> Self:
        """Return the stored form of `task`."""
        return cls(
            horizon=task.horizon,
            lookback=task.lag_extractor.lookback,
            max_points_per_variate=task.max_points_per_variate,
            change_scales=task.change_scales.tolist(),
            loss_weights=task.loss_weights.tolist(),
            is_categorical=task.spec.is_categorical.tolist(),
            calibration=task.calibration[:, 0].tolist(),
        )

    def to_task(self) -> LegacyForecastingTask:
        """Return the fitted task."""
        task = LegacyForecastingTask(horizon=self.horizon)
        task.configure_variates(np.array(self.is_categorical), self.lookback)
        task.window_size = 0  # `build_batch` loads its own windows
        task.max_points_per_variate = self.max_points_per_variate
        task.change_scales = np.array(self.change_scales)
        task.loss_weights = np.array(self.loss_weights)
        task.calibration = np.array(self.calibration)[:, None].repeat(CALIBRATION_BIN_COUNT, axis=1)
        return task


def _to_float_tensor(values: np.ndarray) -> Tensor:
    return torch.from_numpy(values.astype(np.float32))

"""Prediction of a variate's value at any time, from earlier and later points and from the other variates."""

from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from cograph.data import Observations, Points
from cograph.features.queries import ValueQueries, make_unmasked_queries
from cograph.features.residual_scales import MIN_LOG2_DISTANCE, Interpolation
from cograph.features.series_index import SeriesIndex
from cograph.postprocessing.anomalies import MASKING_ROUNDS, AnomalyScoreCalibrator, select_calibration_rows
from cograph.postprocessing.faults import FaultDetector
from cograph.sampling.batch_source import BatchSource, RunNetwork
from cograph.sampling.masks import sample_masked_windows
from cograph.sampling.regions import Regions, make_spread_validation_bounds
from cograph.sampling.targets import Targets
from cograph.sampling.window_sources import MAX_VARIATES_PER_QUERY, RandomWindowSource, get_query_cost
from cograph.sampling.windows import find_tile_spans
from cograph.tasks.base import ValidationResults
from cograph.tasks.self_supervised import SelfSupervisedTask

MAX_NEAR_DISTANCE = 3.0  # from a query to its nearest points, in the preprocessor's time unit


@dataclass(kw_only=True, repr=False)
class ImputationTask(SelfSupervisedTask):
    """Imputation, learned by masking points, intervals and whole series.

    Attributes:
        anomaly_calibrator: Converts residuals to anomaly scores. It is set by a fit.
        fault_detector: Finds long faults. It is set by a fit.
        reference_variates: The variates that the head looks up for each query, or None for all. It is set by
            a fit.
    """

    reference_variates: list[int] | None = field(init=False, default=None)
    anomaly_calibrator: AnomalyScoreCalibrator = field(init=False)
    fault_detector: FaultDetector = field(init=False)

    name: ClassVar[str] = "imputer"
    kind: ClassVar[str] = "imputer"
    bidirectional: ClassVar[bool] = True
    queries_per_point: ClassVar[float] = 0.3
    frequency_exponent: ClassVar[float] = 0.0
    huber_delta: ClassVar[float] = 0.1

    def _make_validation_bounds(self, data: Observations) -> np.ndarray:
        """Spread the ranges over each observation, since values are imputed in all of its seasons."""
        return make_spread_validation_bounds(data, data.sizes.max() / self.get_max_window_size(data))

    def _is_long(self, data: Observations) -> np.ndarray:
        return data.sizes > self.get_max_window_size(data)

    def _fit_normalization(self, index: SeriesIndex, targets: Targets) -> None:
        """Also fit the references of `fault_detector`, which need the training data and no network."""
        super()._fit_normalization(index, targets)
        # An angle has no linear mean, and a monotonic variate always leaves its training range.
        support = self.spec.support
        has_level = self.spec.is_continuous & ~support.is_circular & (support.direction == 0)
        self.fault_detector = FaultDetector.fit(index, has_level, self.seasonal_periods)
        if self.scales_with_variates and self.spec.num_variates > MAX_VARIATES_PER_QUERY:
            self.reference_variates = _select_frequent_variates(index)

    def get_reference_variates(self) -> list[int] | None:
        """Return `reference_variates`."""
        return self.reference_variates

    @property
    def variates_per_query(self) -> int:
        """The number of variates that the network looks up for each query."""
        return self.spec.num_variates if self.reference_variates is None else len(self.reference_variates)

    def _assign_calibration_bins(self, queries: ValueQueries, interpolation: Interpolation) -> np.ndarray:
        """Return 0 near a point, 2 for distant extrapolation from one side, and 1 otherwise."""
        is_far = interpolation.distance_bin > np.log2(MAX_NEAR_DISTANCE) - MIN_LOG2_DISTANCE
        is_one_sided = np.count_nonzero(interpolation.weights, axis=1) == 1
        return is_far * (1 + is_one_sided)

    def _sample_points_and_targets(
        self, index: SeriesIndex, regions: Regions, rng: np.random.Generator
    ) -> tuple[Points, Targets]:
        return sample_masked_windows(self.spec, self.window_size, index, regions, rng)

    def estimate_postprocessing_points(self, validation_source: BatchSource) -> int:
        """Add the examples on which the anomaly scores are calibrated."""
        assert isinstance(validation_source, RandomWindowSource)
        regions = validation_source.regions.drop_duplicates()
        row_count = len(select_calibration_rows(validation_source.index, regions)[0])
        # Each row is an input in every round, and two queries. The rows near outliers are predicted twice.
        points_per_row = MASKING_ROUNDS + 2 * get_query_cost(self.variates_per_query)
        return super().estimate_postprocessing_points(validation_source) + 2 * row_count * points_per_row

    def fit_postprocessor(self, validation: ValidationResults) -> None:
        """Calibrate the quantiles, and then the anomaly scores."""
        super().fit_postprocessor(validation)
        source = validation.source
        assert isinstance(source, RandomWindowSource)
        predict_quantiles = self.create_quantile_function(validation.run_network)
        self.anomaly_calibrator = AnomalyScoreCalibrator.fit(
            self.spec, source.index, source.regions.drop_duplicates(), predict_quantiles
        )

    def _make_final_queries(self, index: SeriesIndex) -> ValueQueries:
        _, last_time = index.data.get_time_bounds()
        count = len(last_time)
        return make_unmasked_queries(np.arange(count), np.nan_to_num(last_time), np.zeros(count, np.int64))

    def find_window_spans(self, index: SeriesIndex, queries: ValueQueries) -> tuple[np.ndarray, np.ndarray]:
        """Return the `[Q]` storage start and stop of the points around each query."""
        return find_tile_spans(index.data, queries, self.window_size)

    def predict(
        self, index: SeriesIndex, queries: ValueQueries, levels: np.ndarray, run_network: RunNetwork
    ) -> np.ndarray:
        """Return the predictions. A category's probability is 0 or 1 at a time when it was observed."""
        predictions = self.create_quantile_function(run_network)(index, queries, levels)
        query_index = np.flatnonzero(self.spec.is_categorical[queries.variate])
        categorical = queries.select(query_index)
        rows = index.find_rows(categorical.observation_index, categorical.time, categorical.variate)
        is_observed = rows >= 0
        observed_category = index.value[rows[is_observed]]
        predictions[query_index[is_observed], 0] = observed_category == categorical.variate[is_observed]
        return predictions


def _select_frequent_variates(index: SeriesIndex) -> list[int]:
    """Return the sorted `MAX_VARIATES_PER_QUERY` variates with the most points. Ties are broken at random."""
    point_counts = index.count_points()
    shuffled = np.random.default_rng(0).permutation(len(point_counts))
    by_frequency = shuffled[(-point_counts[shuffled]).argsort(kind="stable")]
    return sorted(by_frequency[:MAX_VARIATES_PER_QUERY].tolist())

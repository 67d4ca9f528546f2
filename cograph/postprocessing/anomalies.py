"""Anomaly scores: how unlikely each point is, given all the other points.

Each point is predicted twice while its variate is hidden from the encoder. With only the point masked, the
residual detects a spike. With a block around it masked, the residual detects a level shift. A run of equal
values detects a stuck sensor. Each statistic, and then their maximum, is calibrated for each variate. Long
faults, which `FaultDetector` finds first, are hidden from the network and have a surprisal of their own.
Surprisal is the negative logarithm of a tail probability.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.special import ndtri

from cograph.data.points import expand_spans
from cograph.features.queries import ValueQueries, make_masked_queries
from cograph.features.series_index import SeriesIndex
from cograph.features.variates import VariateSpec
from cograph.nn.value_readout import QUANTILE_LEVELS
from cograph.postprocessing.quantiles import QuantileFunction, compute_normal_scores
from cograph.postprocessing.segment_baseline import compute_rolling_mean
from cograph.sampling.regions import Regions

MASKING_ROUNDS = 4  # each hides its fraction of the variates
MAX_CHUNK_ROWS = 250_000
BLOCK_RADIUS = 32  # in the preprocessor's time unit

# Residuals and statistics are normal scores, and radii are in points.
SHIFT_RADII = (4, 12)  # of the rolling means that detect level shifts
MAX_SHIFT_RESIDUAL = 6.0  # in those means
OUTLIER_THRESHOLD = 3.0  # a point with a larger block-masked residual is removed for the second pass
RECOMPUTE_THRESHOLD = 2.0  # a point with a larger statistic is predicted again in that pass
LINEAR_RESIDUAL_RANGE = 30.0  # beyond it, a spike's residual grows logarithmically
LOCAL_SCALE_RADIUS = 250
MAX_LOCAL_SCALE_RESIDUAL = 2
EXPECTED_ABSOLUTE_RESIDUAL = 0.78  # of a standard normal variable that is clipped at 2

RUN_LENGTH_BINS = 2.0 ** np.arange(0, 12.5, 0.5)
UNSEEN_RUN_SURPRISAL = 2.0  # added for each bin beyond the longest run in training
MAX_CALIBRATION_POINTS = 60_000
MIN_CALIBRATION_REGIONS = 16  # long regions are truncated so that this many fit
TAIL_KNOT_COUNT = 48
MIN_TAIL_POINTS = 8  # beyond the last knot
MIN_VARIATE_POINTS = 200  # a variate with fewer calibration points uses the pooled tails
MIN_VALIDATION_POINTS = 2_000  # for each variate; with fewer, the training points are used too
INFLATION_PRIOR_COUNT = (
    100  # a variate with this many validation points is shrunk halfway to the pooled ratio
)


class Residuals(NamedTuple):
    """The residuals of `n` rows of a `SeriesIndex`, which are contiguous ranges of its series."""

    prediction: np.ndarray  # a value, or the probability of the observed category
    point_masked: np.ndarray  # normal scores
    block_masked: np.ndarray  # normal scores
    series: np.ndarray
    variate: np.ndarray
    run_length: np.ndarray  # of the run of equal values that contains the row
    fault_surprisal: np.ndarray  # of the long fault that contains the row, or 0


@dataclass
class TailDistributions:
    """The empirical tail distributions of the anomaly statistics on clean data.

    Attributes:
        quantiles: `[statistics + 1, TAIL_KNOT_COUNT]` the quantiles of each statistic at evenly spaced
            surprisals. The last row is for the maximum surprisal over all statistics.
        max_surprisal: The surprisal at the last knot.
    """

    quantiles: np.ndarray
    max_surprisal: float

    @classmethod
    def fit(cls, statistics: np.ndarray, run_surprisal: np.ndarray) -> Self:
        """Fit to the `[statistics, n]` statistics and the `[n]` surprisal of the run lengths."""
        max_surprisal = float(np.log(max(len(run_surprisal) / MIN_TAIL_POINTS, 2)))
        levels = 1 - np.exp(-np.linspace(0, max_surprisal, TAIL_KNOT_COUNT))

        def fit_tail(statistic: np.ndarray) -> np.ndarray:
            # Without validation data, the statistic is assumed to be half-normal.
            return np.quantile(statistic, levels) if len(statistic) else ndtri((1 + levels) / 2)

        tails = cls(np.stack([fit_tail(statistic) for statistic in statistics]), max_surprisal)
        combined_tail = fit_tail(tails._combine_statistics(statistics, run_surprisal))
        tails.quantiles = np.vstack([tails.quantiles, combined_tail])
        return tails

    def compute_surprisal(self, statistics: np.ndarray, run_surprisal: np.ndarray) -> np.ndarray:
        """Return the `[n]` calibrated surprisal for the arguments of `fit`."""
        combined = self._combine_statistics(statistics, run_surprisal)
        return self._interpolate_surprisal(combined, self.quantiles[-1])

    def _combine_statistics(self, statistics: np.ndarray, run_surprisal: np.ndarray) -> np.ndarray:
        """Return the maximum surprisal of each row over its run length and its statistics."""
        surprisals = map(self._interpolate_surprisal, statistics, self.quantiles)
        return np.max([run_surprisal, *surprisals], axis=0)

    def _interpolate_surprisal(self, statistic: np.ndarray, tail: np.ndarray) -> np.ndarray:
        """Interpolate the surprisal of `statistic` in `tail`, and extrapolate it linearly beyond."""
        knots = np.linspace(0, self.max_surprisal, TAIL_KNOT_COUNT)
        middle = TAIL_KNOT_COUNT // 2
        slope = (knots[-1] - knots[middle]) / max(tail[-1] - tail[middle], 0.1)
        # The axes are reversed so that a statistic equal to several quantiles gets their lowest surprisal.
        interpolated = -np.interp(-statistic, -tail[::-1], -knots[::-1])
        return interpolated + slope * (statistic - tail[-1]).clip(min=0)


@dataclass
class AnomalyScoreCalibrator:
    """Converts residuals to the fraction of a variate's clean points that are less anomalous.

    Attributes:
        run_surprisal: `[V, len(RUN_LENGTH_BINS)]` the surprisal of a run of each length.
        pooled_tails: The tails of all variates together.
        variate_tails: The tails of each variate that had enough points, by the index of its name.
    """

    run_surprisal: np.ndarray
    pooled_tails: TailDistributions
    variate_tails: dict[int, TailDistributions]

    @classmethod
    def fit(cls, spec: VariateSpec, index: SeriesIndex, regions: Regions, predict: QuantileFunction) -> Self:
        """Fit the tails on the validation `regions`, and the run lengths on all of `index`.

        If the regions are too small for a tail of each variate, the other points of `index` are added, with
        their residuals scaled up to those of the validation points.
        """
        rows, validation_rows = select_calibration_rows(index, regions)
        residuals = compute_residuals(spec, index, rows, predict, np.zeros(index.num_rows))
        name_index = index.name_index[residuals.series]
        residuals = _inflate_training_residuals(residuals, name_index, np.isin(rows, validation_rows))
        run_surprisal = _fit_run_surprisal(index)
        statistics = _compute_statistics(residuals)
        row_surprisal = _get_run_surprisal(run_surprisal, residuals)
        variate_tails = {
            name: TailDistributions.fit(statistics[:, group], row_surprisal[group])
            for name, group in _group_by_name(name_index).items()
            if len(group) >= MIN_VARIATE_POINTS
        }
        return cls(run_surprisal, TailDistributions.fit(statistics, row_surprisal), variate_tails)

    def score(self, index: SeriesIndex, residuals: Residuals) -> np.ndarray:
        """Return the `[n]` fraction of clean points that are less anomalous than each row."""
        statistics = _compute_statistics(residuals)
        run_surprisal = _get_run_surprisal(self.run_surprisal, residuals)
        surprisal = residuals.fault_surprisal.copy()
        for name, group in _group_by_name(index.name_index[residuals.series]).items():
            tails = self.variate_tails.get(name, self.pooled_tails)
            local_surprisal = tails.compute_surprisal(statistics[:, group], run_surprisal[group])
            surprisal[group] = np.maximum(surprisal[group], local_surprisal)
        # The excess is compressed, so that extreme scores do not all round to 1.
        max_surprisal = self.pooled_tails.max_surprisal
        excess = (surprisal - max_surprisal).clip(min=0)
        return -np.expm1(-np.minimum(surprisal, max_surprisal) - np.log1p(excess))


def compute_residuals(
    spec: VariateSpec,
    index: SeriesIndex,
    rows: np.ndarray,
    predict: QuantileFunction,
    fault_surprisal: np.ndarray,
) -> Residuals:
    """Compute the residuals of the sorted `rows` of `index`.

    An anomaly distorts the predictions of its neighbours. Long faults, according to the `fault_surprisal`
    of each row of `index`, are therefore never inputs. A second pass predicts the rows with
    large statistics again, without the outliers of the first.
    """
    series = index.find_series(rows)
    variate, value = index.decode_rows(rows)
    queries = make_masked_queries(index.observation_index[series], index.time[rows], variate)
    run_length = _compute_run_lengths(index)[rows]
    fault_rows = np.flatnonzero(fault_surprisal > 0)
    is_fault = fault_surprisal[rows] > 0

    def normalize_scores(prediction: np.ndarray, scores: np.ndarray) -> Residuals:
        point_masked, block_masked = (row / _compute_local_scale(row, series, is_fault) for row in scores)
        # The scores of categories are unsigned, so they would always indicate a level shift.
        block_masked = block_masked * spec.is_continuous[variate]
        return Residuals(
            prediction, point_masked, block_masked, series, variate, run_length, fault_surprisal[rows]
        )

    prediction, scores = _predict_masked(spec, index.drop_rows(fault_rows), queries, value, predict)
    residuals = normalize_scores(prediction, scores)
    outlier_rows = rows[(abs(residuals.block_masked) > OUTLIER_THRESHOLD) & ~is_fault]
    if not len(outlier_rows):
        return residuals
    suspects = np.flatnonzero(_compute_statistics(residuals).max(axis=0) > RECOMPUTE_THRESHOLD)
    clean_index = index.drop_rows(np.concatenate([fault_rows, outlier_rows]))
    prediction[suspects], scores[:, suspects] = _predict_masked(
        spec, clean_index, queries.select(suspects), value[suspects], predict
    )
    return normalize_scores(prediction, scores)


def _predict_masked(
    spec: VariateSpec, index: SeriesIndex, queries: ValueQueries, value: np.ndarray, predict: QuantileFunction
) -> tuple[np.ndarray, np.ndarray]:
    """Return the `[n]` predictions, and the `[2, n]` point-masked and block-masked scores of `value`.

    An event has the prediction NaN and scores of 0.
    """
    preprocessor = index.preprocessor
    prediction = np.full(len(value), np.nan)
    scores = np.zeros((2, len(value)))
    for round_index in range(MASKING_ROUNDS):
        hidden_variates = preprocessor.name_indices % MASKING_ROUNDS == round_index
        rows = np.flatnonzero((hidden_variates & ~spec.is_event)[queries.variate])
        for start in range(0, len(rows), MAX_CHUNK_ROWS):
            chunk = rows[start : start + MAX_CHUNK_ROWS]
            repeated = np.tile(chunk, 2)
            variate = queries.variate[repeated]
            radius = np.repeat([0, BLOCK_RADIUS * preprocessor.time_scaler.time_scale], len(chunk))
            masked_queries = make_masked_queries(
                queries.observation_index[repeated], queries.time[repeated], variate, radius
            )
            outputs = predict(
                index, masked_queries, np.array(QUANTILE_LEVELS), hidden_variates=hidden_variates
            )
            point_prediction = outputs[:, 0]
            aligned_value = spec.support.align_angles(value[repeated], point_prediction, variate)
            continuous_scores = compute_normal_scores(aligned_value, knots=outputs[:, 1:])
            category_scores = -ndtri(point_prediction.clip(1e-12, 1) / 2)
            chunk_scores = np.where(spec.is_continuous[variate], continuous_scores, category_scores)
            scores[:, chunk] = chunk_scores.reshape(2, -1)
            prediction[chunk] = point_prediction[: len(chunk)]
    return prediction, scores


def _compute_local_scale(scores: np.ndarray, series: np.ndarray, is_fault: np.ndarray) -> np.ndarray:
    """Return the squared ratio of the rolling mean absolute score to its expectation, at least 1.

    It keeps the rate of false positives constant in a period that is somewhat more volatile than training.
    """
    clipped = np.where(is_fault, EXPECTED_ABSOLUTE_RESIDUAL, abs(scores).clip(max=MAX_LOCAL_SCALE_RESIDUAL))
    local_mean = compute_rolling_mean(clipped, series, LOCAL_SCALE_RADIUS, EXPECTED_ABSOLUTE_RESIDUAL)
    return (local_mean / EXPECTED_ABSOLUTE_RESIDUAL).clip(min=1) ** 2


def _compute_statistics(residuals: Residuals) -> np.ndarray:
    """Return the `[3, n]` statistics: of a spike, and of a level shift for each of `SHIFT_RADII`.

    Each is a geometric mean of two residuals, so a point scores high only if both have the same sign.
    """
    point_masked = _compress_tails(residuals.point_masked, LINEAR_RESIDUAL_RANGE)
    block_masked = _compress_tails(residuals.block_masked, LINEAR_RESIDUAL_RANGE)
    statistics = [np.sqrt(abs(point_masked) * (block_masked * np.sign(point_masked)).clip(min=0.5))]
    bounded = _compress_tails(residuals.block_masked, OUTLIER_THRESHOLD)
    bounded = bounded.clip(-MAX_SHIFT_RESIDUAL, MAX_SHIFT_RESIDUAL)
    # The means must not extend a long fault to its neighbours.
    bounded[residuals.fault_surprisal > 0] = 0
    for radius in SHIFT_RADII:
        mean = compute_rolling_mean(bounded, residuals.series, radius, padding_value=0)
        statistics.append(np.sqrt(abs(mean) * (bounded * np.sign(mean)).clip(min=0)))
    return np.stack(statistics)


def _compress_tails(values: np.ndarray, linear_range: float) -> np.ndarray:
    return np.arcsinh(values / linear_range) * linear_range


def _group_by_name(name_index: np.ndarray) -> dict[int, np.ndarray]:
    """Return the positions of each distinct value in `name_index`."""
    order = name_index.argsort(kind="stable")
    names, starts = np.unique(name_index[order], return_index=True)
    return dict(zip(names.tolist(), np.split(order, starts[1:]), strict=False))


def _inflate_training_residuals(
    residuals: Residuals, name_index: np.ndarray, is_validation: np.ndarray
) -> Residuals:
    """Scale up the residuals of the training rows, which the network has fitted, to those of the others."""
    if is_validation.all() or not is_validation.any():
        return residuals
    magnitude = abs(residuals.point_masked).clip(max=OUTLIER_THRESHOLD)
    training_counts = np.bincount(name_index, ~is_validation)
    training_means = np.bincount(name_index, magnitude * ~is_validation) / training_counts.clip(min=1)
    is_comparable = is_validation & (training_means[name_index] > 0)
    if not is_comparable.any():
        return residuals
    names = name_index[is_comparable]
    ratios = magnitude[is_comparable] / training_means[names]
    sums = np.bincount(names, ratios, len(training_means)) + INFLATION_PRIOR_COUNT * ratios.mean()
    inflation = sums / (np.bincount(names, minlength=len(training_means)) + INFLATION_PRIOR_COUNT)
    factor = np.where(is_validation, 1, inflation.clip(min=1)[name_index])
    return residuals._replace(
        point_masked=residuals.point_masked * factor, block_masked=residuals.block_masked * factor
    )


def _compute_run_lengths(index: SeriesIndex) -> np.ndarray:
    """Return the length of each row's run of equal values.

    The first row of a run has length 1, because a stuck sensor repeats a correct measurement.
    """
    is_first = np.diff(index.value, prepend=np.nan) != 0
    is_first[index.ptr[:-1]] = True
    lengths = np.diff(np.flatnonzero(is_first), append=len(is_first))
    return np.where(is_first, 1, lengths.repeat(lengths))


def _assign_run_length_bins(run_length: np.ndarray) -> np.ndarray:
    return RUN_LENGTH_BINS.searchsorted(run_length, "right") - 1


def _get_run_surprisal(run_surprisal: np.ndarray, residuals: Residuals) -> np.ndarray:
    return run_surprisal[residuals.variate, _assign_run_length_bins(residuals.run_length)]


def _fit_run_surprisal(index: SeriesIndex) -> np.ndarray:
    """Compute `run_surprisal` from the fraction of each variate's points in runs of at least each length."""
    preprocessor = index.preprocessor
    bin_count = len(RUN_LENGTH_BINS)
    variate, _ = index.decode_rows(np.arange(index.num_rows))
    flat_index = variate * bin_count + _assign_run_length_bins(_compute_run_lengths(index))
    counts = np.bincount(flat_index, minlength=len(preprocessor.variates) * bin_count).reshape(-1, bin_count)
    tail_counts = counts[:, ::-1].cumsum(axis=1)[:, ::-1]
    point_counts = counts.sum(axis=1)
    surprisal = np.log((point_counts[:, None] + 1) / (tail_counts + 1))
    surprisal += UNSEEN_RUN_SURPRISAL * (tail_counts == 0).cumsum(axis=1)
    is_constant = preprocessor.is_event & ~preprocessor.is_state
    surprisal[(point_counts == 0) | is_constant] = 0
    return surprisal


def select_calibration_rows(index: SeriesIndex, regions: Regions) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows that calibrate the anomaly scores, and those of them in the validation `regions`."""
    validation_rows = _sample_calibration_rows(index, regions)
    if len(validation_rows) >= MIN_VALIDATION_POINTS * len(index.preprocessor.variate_names):
        return validation_rows, validation_rows
    other_rows = _sample_calibration_rows(index, Regions.from_bounds(index.data, None))
    return np.union1d(validation_rows, other_rows), validation_rows


def _sample_calibration_rows(index: SeriesIndex, regions: Regions) -> np.ndarray:
    """Return the sorted rows of randomly chosen regions, of which long ones are truncated."""
    regions = regions.select(np.random.default_rng(0).permutation(regions.num_regions))
    max_size = MAX_CALIBRATION_POINTS // min(max(regions.num_regions, 1), MIN_CALIBRATION_REGIONS)
    stop = np.minimum(regions.stop, regions.start + max_size)
    regions = regions._replace(end_time=index.data.storage.time[stop - 1], stop=stop)
    regions = regions.select(np.flatnonzero(regions.sizes.cumsum() <= MAX_CALIBRATION_POINTS))
    all_names = np.ones(len(index.preprocessor.variate_names), bool)
    series, region_index = index.select_series(regions.observation_index, all_names)
    bounds = np.stack([regions.start_time, regions.end_time], axis=1)[region_index]
    start_rows, stop_rows = index.search_after(index.ptr[series], index.ptr[series + 1], bounds).T
    return np.sort(expand_spans(start_rows, stop_rows))

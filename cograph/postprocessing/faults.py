"""Detection of long faults: a level or a noise amplitude that stays unlike that of the training data.

The network predicts a point from its neighbours, which share a long fault. This module therefore compares a
variate with two references that do not depend on its new values: its seasonal profile from training, and a
linear regression on correlated variates. The level and the roughness of the residuals from each reference
are signals in which `SegmentBaseline` finds the faults.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from cograph.data.points import expand_spans
from cograph.features.calendar import SECONDS_PER_DAY, WEEK
from cograph.features.series_index import SeriesIndex
from cograph.io.calendar import to_local_time
from cograph.postprocessing.segment_baseline import SegmentBaseline, Segments

MIN_TRAINING_POINTS = 100  # of a variate
MIN_PROFILE_BIN_SECONDS = 900
MIN_PROFILE_CYCLES = 2.5
# The lower bounds of a baseline's scale, which keep small changes from being faults in very long data.
MIN_LEVEL_SCALE = 0.25  # in standard deviations of the residuals
MIN_NOISE_SCALE = 0.15  # in the logarithm of the roughness
MIN_LEVEL_STATISTIC = 8.5  # the t statistic of a fault; weather and sensor drift reach smaller ones
MIN_NOISE_STATISTIC = 5.7
RELATIVE_PRECISION = 1e-6  # of a value that was stored as float32

MAX_REGRESSORS = 3
MAX_CANDIDATE_REGRESSORS = 32  # the variates with the most points
MAX_REGRESSION_PAIRS = 1_000  # of consecutive points, from which the regressors are chosen
MIN_CHANGE_CORRELATION = 0.3  # of changes, because the levels of any two drifting variates are correlated
MAX_ALIGNMENT_DISTANCE = 1.5  # to a regressor's nearest point, in the preprocessor's time unit
MIN_ALIGNED_FRACTION = 0.8
MIN_OVERLAP = 0.25  # the fraction of a segment during which a regressor must be faulty to explain it


class _Signals[T](NamedTuple):
    """One item for each signal of some residuals."""

    level: T
    noise: T


@dataclass
class ResidualBaseline:
    """The level and the noise of a variate's residuals in the training data.

    Attributes:
        level: The baseline of the residuals.
        noise: The baseline of the logarithm of their roughness.
        mean_roughness: The mean distance of a residual from the mean of its two neighbours.
        max_time_span: Neighbours that are further apart give no roughness, which grows with distance.
    """

    level: SegmentBaseline
    noise: SegmentBaseline
    mean_roughness: float
    max_time_span: float

    @classmethod
    def fit(cls, index: SeriesIndex, rows: np.ndarray, residuals: np.ndarray, inflation: float) -> Self:
        """Fit to the `residuals` of `rows`. `inflation` is their ratio of new to training deviation."""
        series = index.find_series(rows)
        precision = RELATIVE_PRECISION * max(abs(index.value[rows]).mean(), RELATIVE_PRECISION)
        level_scale = max(MIN_LEVEL_SCALE * residuals.std(), precision)
        level = SegmentBaseline.fit(residuals, series, level_scale, inflation)
        roughness, time_span = _compute_roughness(residuals, index.time[rows], series)
        is_inner = np.isfinite(time_span)
        if not is_inner.any():
            is_inner[0] = True
            time_span[0] = 0
        mean_roughness = float(max(roughness[is_inner].mean(), precision))
        noise_signal = np.log1p(roughness[is_inner] / mean_roughness)
        noise = SegmentBaseline.fit(noise_signal, series[is_inner], MIN_NOISE_SCALE)
        return cls(level, noise, mean_roughness, 2 * float(np.quantile(time_span[is_inner], 0.9)))

    def examine_residuals(
        self, index: SeriesIndex, rows: np.ndarray, residuals: np.ndarray
    ) -> tuple[_Signals[Segments], _Signals[np.ndarray]]:
        """Return the faulty segments of each signal, and its standardised values. NaN is no evidence."""
        series = index.find_series(rows)
        roughness, time_span = _compute_roughness(residuals, index.time[rows], series)
        roughness[time_span > self.max_time_span] = np.nan
        level = np.nan_to_num(residuals, nan=self.level.center)
        noise = np.nan_to_num(np.log1p(roughness / self.mean_roughness), nan=self.noise.center)
        noise_segments = self.noise.find_segments(noise, series, (1,), MIN_NOISE_STATISTIC)
        level[noise_segments.label > 0] = self.level.center  # strong noise would pass for many level shifts
        segments = _Signals(
            self.level.find_segments(level, series, (1, -1), MIN_LEVEL_STATISTIC), noise_segments
        )
        standardized = _Signals(
            (level - self.level.center) / self.level.scales[0],
            (noise - self.noise.center) / self.noise.scales[0],
        )
        return segments, standardized


@dataclass
class SeasonalReference:
    """The mean of a variate at each local time of the day or week, or a single mean.

    Attributes:
        period: In seconds. It is irrelevant for a single mean.
        means: The mean in each of the equal bins of `period`.
        baseline: The baseline of the residuals from `means`.
    """

    period: float
    means: list[float]
    baseline: ResidualBaseline

    @classmethod
    def fit(cls, index: SeriesIndex, rows: np.ndarray, periods: list[float]) -> Self:
        """Fit with the one of `periods`, or none, that has the lowest expected error on new data."""
        value = index.value[rows]
        bin_width = max(index.preprocessor.time_scaler.time_scale, MIN_PROFILE_BIN_SECONDS)
        best = (value.std(), 1.0, np.array([value.mean()]), value - value.mean(), 1.0)
        for period in periods:
            bin_count = max(round(period / bin_width), 1)
            cycle, bins = np.divmod(_assign_time_bins(index, rows, period / bin_count), bin_count)
            counts = np.bincount(bins, minlength=bin_count)
            visit_count = np.count_nonzero(np.diff(cycle * bin_count + bins)) + 1
            cycle_count = visit_count / np.count_nonzero(counts)
            if cycle_count < MIN_PROFILE_CYCLES:
                continue
            means = np.where(counts, np.bincount(bins, value, bin_count) / counts.clip(min=1), value.mean())
            residuals = value - means[bins]
            inflation = np.sqrt((cycle_count + 1) / (cycle_count - 1))
            if inflation * residuals.std() < 0.95 * best[0]:
                best = (inflation * residuals.std(), period, means, residuals, inflation)
        _, period, means, residuals, inflation = best
        return cls(period, means.tolist(), ResidualBaseline.fit(index, rows, residuals, inflation))

    def compute_residuals(self, index: SeriesIndex, rows: np.ndarray) -> np.ndarray:
        """Return the difference between the value of each of `rows` and its mean."""
        if len(self.means) == 1:
            return index.value[rows] - self.means[0]
        bins = _assign_time_bins(index, rows, self.period / len(self.means)) % len(self.means)
        return index.value[rows] - np.array(self.means)[bins]


@dataclass
class RegressionReference:
    """A linear regression of a variate's seasonal residuals on those of other variates.

    Attributes:
        regressors: Network variates.
        coefficients: One for each of `regressors`.
        prediction_range: The minimum and maximum prediction in training. It is not extrapolated beyond them.
        baseline: The baseline of its residuals.
    """

    regressors: list[int]
    coefficients: list[float]
    prediction_range: list[float]
    baseline: ResidualBaseline

    @classmethod
    def fit(
        cls, index: SeriesIndex, rows: np.ndarray, residuals: np.ndarray, candidates: list[int]
    ) -> Self | None:
        """Fit to the `rows` of the seasonal `residuals` of `index`, or return None if no candidate helps."""
        regressors = _select_regressors(index, rows, residuals, candidates)
        if not regressors:
            return None
        features = _align_values(index, rows, regressors, residuals)
        is_aligned = ~np.isnan(features).any(axis=1)
        if is_aligned.sum() < MIN_TRAINING_POINTS:
            return None
        rows = rows[is_aligned]
        coefficients, *_ = np.linalg.lstsq(features[is_aligned], residuals[rows])
        prediction = features[is_aligned] @ coefficients
        baseline = ResidualBaseline.fit(index, rows, residuals[rows] - prediction, inflation=1.0)
        prediction_range = [float(prediction.min()), float(prediction.max())]
        return cls(regressors, coefficients.tolist(), prediction_range, baseline)

    def compute_residuals(self, index: SeriesIndex, rows: np.ndarray, residuals: np.ndarray) -> np.ndarray:
        """Return the regression's residuals at `rows`, with NaN where it has no prediction."""
        prediction = _align_values(index, rows, self.regressors, residuals) @ self.coefficients
        lower, upper = self.prediction_range
        return np.where((prediction >= lower) & (prediction <= upper), residuals[rows] - prediction, np.nan)


@dataclass
class FaultDetector:
    """The references of the variates that had enough training points, by network variate."""

    seasonal: dict[int, SeasonalReference]
    regressions: dict[int, RegressionReference]

    @classmethod
    def fit(cls, index: SeriesIndex, variate_mask: np.ndarray, seasonal_periods: list[float]) -> Self:
        """Fit the variates in the `[V]` `variate_mask` to the training data in `index`."""
        # Only the calendar gives new data the same phase as the training data.
        has_dates = index.preprocessor.time_scaler.time_kind == "date"
        periods = [period for period in (SECONDS_PER_DAY, WEEK) if has_dates and period in seasonal_periods]
        rows_by_variate = _group_rows(index, np.flatnonzero(variate_mask).tolist(), MIN_TRAINING_POINTS)
        detector = cls(seasonal={}, regressions={})
        for variate, rows in rows_by_variate.items():
            detector.seasonal[variate] = SeasonalReference.fit(index, rows, periods)
        residuals = detector._compute_seasonal_residuals(index, rows_by_variate)
        frequent_variates = sorted(rows_by_variate, key=lambda variate: -len(rows_by_variate[variate]))
        for variate, rows in rows_by_variate.items():
            candidates = [other for other in frequent_variates[:MAX_CANDIDATE_REGRESSORS] if other != variate]
            if regression := RegressionReference.fit(index, rows, residuals, candidates):
                detector.regressions[variate] = regression
        return detector

    def compute_surprisal(self, index: SeriesIndex) -> np.ndarray:
        """Return the surprisal of the fault that contains each row of `index`, or 0.

        A fault also shifts the regression residuals of the variates that are regressed on the faulty one.
        Such a segment is dropped if a regressor has stronger evidence of a fault at the same time.
        """
        rows_by_variate = _group_rows(index, list(self.seasonal), min_count=1)
        residuals = self._compute_seasonal_residuals(index, rows_by_variate)
        surprisal = np.zeros(index.num_rows)
        evidence = np.zeros(index.num_rows)
        suspects: list[tuple[np.ndarray, list[int], Segments, np.ndarray]] = []
        for variate, rows in rows_by_variate.items():
            baseline = self.seasonal[variate].baseline
            variate_segments, variate_signals = baseline.examine_residuals(index, rows, residuals[rows])
            baseline.level.add_stepped_segments(
                variate_segments.level, residuals[rows], index.find_series(rows)
            )
            surprisal[rows] = np.maximum(variate_segments.level.surprisal, variate_segments.noise.surprisal)
            if regression := self.regressions.get(variate):
                errors = regression.compute_residuals(index, rows, residuals)
                all_segments, signals = regression.baseline.examine_residuals(index, rows, errors)
                for segments, signal, variate_signal in zip(
                    all_segments, signals, variate_signals, strict=True
                ):
                    # Of two variates that disagree, the one further from its own profile is the suspect.
                    variate_deviation = abs(_average_by_segment(variate_signal, segments))
                    strength = abs(_average_by_segment(signal, segments)) * (1 + variate_deviation)
                    evidence[rows] = np.maximum(evidence[rows], strength)
                    suspects.append((rows, regression.regressors, segments, strength))
        evidence[surprisal > 0] = np.inf
        for rows, regressors, segments, strength in suspects:
            if segments.label.any():
                regressor_evidence = _align_values(index, rows, regressors, evidence)
                is_weaker = (regressor_evidence > strength[:, None]).any(axis=1)
                is_faulty = _average_by_segment(is_weaker, segments) < MIN_OVERLAP
                surprisal[rows] = np.maximum(surprisal[rows], segments.surprisal * is_faulty)
        return surprisal

    def _compute_seasonal_residuals(
        self, index: SeriesIndex, rows_by_variate: dict[int, np.ndarray]
    ) -> np.ndarray:
        residuals = np.zeros(index.num_rows)
        for variate, rows in rows_by_variate.items():
            residuals[rows] = self.seasonal[variate].compute_residuals(index, rows)
        return residuals


def _group_rows(index: SeriesIndex, variates: list[int], min_count: int) -> dict[int, np.ndarray]:
    """Return the sorted rows of each of `variates` that has at least `min_count`."""
    rows_by_variate = {}
    for variate in variates:
        series = index.get_variate_series(index.preprocessor.name_indices[variate])
        rows = expand_spans(index.ptr[series], index.ptr[series + 1])
        if len(rows) >= min_count:
            rows_by_variate[variate] = rows
    return rows_by_variate


def _assign_time_bins(index: SeriesIndex, rows: np.ndarray, bin_width: float) -> np.ndarray:
    observation_index = index.observation_index[index.find_series(rows)]
    return (to_local_time(index.data, observation_index, index.time[rows]) // bin_width).astype(np.int64)


def _compute_roughness(
    values: np.ndarray, time: np.ndarray, series: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each value's distance from the mean of its neighbours, and the time between those.

    The time is infinite at both ends of a series.
    """
    roughness = np.zeros(len(values))
    roughness[1:-1] = abs(values[1:-1] - (values[:-2] + values[2:]) / 2)
    time_span = np.full(len(values), np.inf)
    time_span[1:-1] = np.where(series[:-2] == series[2:], time[2:] - time[:-2], np.inf)
    return roughness, time_span


def _align_values(
    index: SeriesIndex, rows: np.ndarray, variates: list[int], values: np.ndarray
) -> np.ndarray:
    """Return the `[rows, variates]` `values` at each variate's nearest row, or NaN if that is too far."""
    observation_index = index.observation_index[index.find_series(rows)].repeat(len(variates))
    time = index.time[rows].repeat(len(variates))
    start, stop = index.find_spans(observation_index, np.tile(np.array(variates, np.int64), len(rows)))
    after = index.search_after(start, stop, time)
    past_distance = np.nan_to_num(time - index.get_times(after - 1, after > start), nan=np.inf)
    future_distance = np.nan_to_num(index.get_times(after, after < stop) - time, nan=np.inf)
    max_distance = MAX_ALIGNMENT_DISTANCE * index.preprocessor.time_scaler.time_scale
    is_near = np.minimum(past_distance, future_distance) <= max_distance
    aligned = np.full(len(time), np.nan)
    aligned[is_near] = values[(after - (past_distance <= future_distance))[is_near]]
    return aligned.reshape(len(rows), len(variates))


def _select_regressors(
    index: SeriesIndex, rows: np.ndarray, residuals: np.ndarray, candidates: list[int]
) -> list[int]:
    """Return the `candidates` whose changes between consecutive `rows` are most correlated with theirs."""
    position = np.unique(np.linspace(1, len(rows) - 1, MAX_REGRESSION_PAIRS).astype(np.int64))
    changes = residuals[rows[position]] - residuals[rows[position - 1]]
    current = _align_values(index, rows[position], candidates, residuals)
    previous = _align_values(index, rows[position - 1], candidates, residuals)
    is_aligned = ~np.isnan(current - previous)
    candidate_changes = np.nan_to_num(current - previous)
    norms = np.linalg.norm(candidate_changes, axis=0) * np.linalg.norm(changes)
    is_usable = (is_aligned.mean(axis=0) >= MIN_ALIGNED_FRACTION) & (norms > 0)
    correlation = np.divide(abs(changes @ candidate_changes), norms, np.zeros(len(norms)), where=is_usable)
    best = (-correlation).argsort(kind="stable")[:MAX_REGRESSORS]
    return [candidates[column] for column in best if correlation[column] >= MIN_CHANGE_CORRELATION]


def _average_by_segment(values: np.ndarray, segments: Segments) -> np.ndarray:
    """Return for each point the mean of `values` over its segment, or 0 if it is in none."""
    means = np.bincount(segments.label, values) / np.bincount(segments.label).clip(min=1)
    means[0] = 0
    return means[segments.label]

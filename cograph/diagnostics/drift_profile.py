"""Aggregate statistics of each variate's values and sampling rate, by which two data sets are compared.

Readings of one observation are dependent, so each statistic is first reduced to one number for each *block*.
A block is a whole observation or, if there are few observations, a time range of one.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from cograph.data import Excerpts, Observations, Points
from cograph.data.points import sizes_to_ptr, split_into_chunks
from cograph.diagnostics.long_observations import scan_observation
from cograph.preprocessing import PreprocessedDataset, Preprocessor
from cograph.preprocessing.feature_encoder import FeatureEncoder
from cograph.preprocessing.point_loading import index_series, load_finite_points
from cograph.preprocessing.static_encoder import StaticEncoder

LEVEL, SPREAD, ROOT_RATE = range(3)  # the indices of the statistics
MIN_REFERENCE_BLOCKS = 10  # statistics of fewer are not stored, since they could describe one record
TOP_BLOCK_COUNT = 12  # the longest blocks divide the total duration into at least this many
BLOCK_DURATION_COUNT = 8  # each is half the previous one
MIN_BLOCK_TIME_DELTAS = 4
MAX_SAMPLED_OBSERVATIONS = 10_000
MIN_SAMPLED_OBSERVATIONS = 200
MAX_SAMPLED_POINTS = 4_000_000
MAX_SCORE = 4.0  # of a value's normal score, so that an outlier has a bounded effect


@dataclass(frozen=True)
class DriftProfile:
    """The distribution of three statistics over the blocks of a data set, for `V` network variates.

    `LEVEL` is the mean normal score of a block's values, `SPREAD` their mean absolute score, and `ROOT_RATE`
    the square root of their number per unit of time. Only the rate counts blocks that lack the variate.

    Attributes:
        block_duration: The minimum duration of a block, or 0 if each observation is one block.
        count: `[3, V]` the number of blocks.
        mean: `[3, V]` the mean over the blocks.
        variance: `[3, V]` the sample variance over the blocks.
        correlation: `[3, V]` the correlation between two blocks of one group, or 0 without groups.
        median: `[V]` the median of the blocks' mean values, in the data's units.
    """

    block_duration: float
    count: np.ndarray
    mean: np.ndarray
    variance: np.ndarray
    correlation: np.ndarray
    median: np.ndarray


@dataclass(frozen=True)
class DriftReference:
    """What a model stores about its training data to detect drift. It holds no reading, id or time.

    Attributes:
        profiles: One profile of whole observations, or one for each block duration, longest first.
        group_size: The mean size of an observation's group, such as the stays of one patient.
    """

    profiles: list[DriftProfile]
    group_size: float

    @classmethod
    def fit(cls, preprocessor: Preprocessor, data: Observations, groups: np.ndarray | None) -> Self:
        """Summarise `data`, whose rows may be queries. `groups` has an entry for each row."""
        sample = ObservationSample.draw(preprocessor, data, groups)
        block_durations = [0.0]
        if len(sample.duration) < MIN_REFERENCE_BLOCKS:
            # An observation's remainder joins its blocks, so each observation may cost one block.
            longest = sample.duration.sum() / (TOP_BLOCK_COUNT + len(sample.duration) - 1)
            candidates = longest / 2.0 ** np.arange(BLOCK_DURATION_COUNT)
            is_usable = candidates >= min(
                longest, MIN_BLOCK_TIME_DELTAS * preprocessor.time_scaler.time_scale
            )
            block_durations = candidates[is_usable].tolist()
        profiles = [_suppress_small_counts(sample.compute_profile(duration)) for duration in block_durations]
        return cls(profiles, sample.group_size or 1.0)

    def select_profile(self, duration: float) -> DriftProfile:
        """Return the profile with the longest blocks that fit in `duration`, or else with the shortest."""
        fitting_profiles = (profile for profile in self.profiles if profile.block_duration <= duration)
        return next(fitting_profiles, self.profiles[-1])


class ObservationSample(NamedTuple):
    """A fixed random sample of `G` non-empty observations, with `N` points of network variates.

    Attributes:
        points: The points, with times that count from the first of their observation.
        weight: `[N]` the number of points that each represents, which is 1 unless observations are long.
        score: `[N]` the normal score of each value.
        duration: `[G]` the time from the first point to the last, plus one typical time delta.
        group_index: `[G]` the group of each observation, or None without groups.
        num_variates: The number of network variates.
    """

    points: Points
    weight: np.ndarray
    score: np.ndarray
    duration: np.ndarray
    group_index: np.ndarray | None
    num_variates: int

    @property
    def group_size(self) -> float | None:
        """The mean size of an observation's group, or None without groups."""
        if self.group_index is None:
            return None
        return float(np.bincount(self.group_index)[self.group_index].mean())

    @classmethod
    def draw(cls, preprocessor: Preprocessor, data: Observations, groups: np.ndarray | None) -> Self:
        """Sample from `data`, whose rows may be queries. `groups` has an entry for each row."""
        data, rows = _merge_excerpts(data)
        indices = np.random.default_rng(0).permutation(np.flatnonzero(data.sizes))[:MAX_SAMPLED_OBSERVATIONS]
        if len(indices):
            first_chunk = split_into_chunks(data.sizes[indices], MAX_SAMPLED_POINTS)[0]
            indices = np.sort(indices[: max(len(first_chunk), MIN_SAMPLED_OBSERVATIONS)])
        group_index = None
        if groups is not None and len(indices):
            group_index, _ = pd.factorize(groups[rows[indices]], use_na_sentinel=False)

        # Features are not compared, so the data need not have them.
        without_features = replace(
            preprocessor, static_encoder=StaticEncoder.fit(pd.DataFrame()), feature_encoder=FeatureEncoder()
        )
        inputs = without_features.transform(data)
        points, weight = _sample_points(inputs, indices)
        first_time, last_time = data.get_time_bounds()[:, indices]
        weight = weight[inputs.token_variates[inputs.vocabulary.tokenize_points(points)] >= 0]
        points = inputs.encode_variates(points._replace(time=points.time - first_time.repeat(points.sizes)))
        score = preprocessor.scaler.transform("rank", points.value, points.variate).clip(
            -MAX_SCORE, MAX_SCORE
        )
        duration = last_time - first_time + preprocessor.time_scaler.time_scale
        return cls(points, weight, score, duration, group_index, len(preprocessor.variates))

    def compute_profile(self, block_duration: float) -> DriftProfile:
        """Divide each observation into equal blocks of at least `block_duration`, and summarise those."""
        points = self.points
        block_counts = np.ones(len(self.duration), np.int64)
        if block_duration:
            block_counts = np.round(self.duration / block_duration, 6).astype(np.int64).clip(min=1)
        durations = self.duration / block_counts
        observation_index = points.observation
        rank = np.minimum(points.time // durations[observation_index], block_counts[observation_index] - 1)
        block_index = sizes_to_ptr(block_counts)[observation_index] + rank.astype(np.int64)

        series_index, series_counts = index_series(points.variate, block_index, self.num_variates)
        sizes = np.bincount(series_index)
        member_rows = np.zeros(len(sizes), np.int64)  # any one point of each series
        member_rows[series_index] = np.arange(len(series_index))
        variate = points.variate[member_rows]
        statistics = [
            np.bincount(series_index, self.score) / sizes,
            np.bincount(series_index, np.abs(self.score)) / sizes,
            np.sqrt(np.bincount(series_index, self.weight) / durations[observation_index[member_rows]]),
        ]
        count = np.stack([series_counts, series_counts, np.full(self.num_variates, block_counts.sum())])
        sums = np.stack([np.bincount(variate, values, self.num_variates) for values in statistics])
        squares = np.stack([np.bincount(variate, values**2, self.num_variates) for values in statistics])
        mean = sums / count.clip(min=1)
        variance = (squares - sums * mean).clip(min=0) / (count - 1).clip(min=1)
        mean_values = pd.Series(np.bincount(series_index, points.value / sizes[series_index]))
        median = mean_values.groupby(variate).median().reindex(range(self.num_variates), fill_value=0.0)
        correlation = np.zeros_like(mean)
        if self.group_index is not None and not block_duration:
            series_groups = self.group_index[observation_index[member_rows]]
            moments = _sum_group_moments(variate, series_groups, statistics, self.group_index, mean)
            correlation = _estimate_correlation(*moments, count, variance)
        return DriftProfile(block_duration, count, mean, variance, correlation, median.to_numpy(np.float64))


def _sample_points(inputs: PreprocessedDataset, indices: np.ndarray) -> tuple[Points, np.ndarray]:
    """Return up to `MAX_SAMPLED_POINTS` of the observations at `indices`, and the `[N]` weight of each."""
    start, stop = inputs.data.get_spans(indices)
    if (stop - start).sum() <= MAX_SAMPLED_POINTS:
        points = load_finite_points(inputs.data, indices, with_features=False)
        return points, np.ones(len(points.time))
    samples = []
    weights = []
    for span in zip(indices, start, stop, strict=True):
        token_counts, _, sample = scan_observation(inputs, *span, MAX_SAMPLED_POINTS // len(indices))
        tokens = inputs.vocabulary.tokenize_points(sample)
        samples.append(sample.columns.values())
        weights.append(token_counts[tokens] / np.bincount(tokens)[tokens])
    ptr = sizes_to_ptr(np.array([len(weight) for weight in weights]))
    return Points(ptr, *map(np.concatenate, zip(*samples, strict=True))), np.concatenate(weights)


def _sum_group_moments(
    variate: np.ndarray,
    series_groups: np.ndarray,
    statistics: list[np.ndarray],
    group_index: np.ndarray,
    mean: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return `[3, V]` sums over the groups: of their squared total residuals, and of their squared sizes."""
    num_variates = mean.shape[1]
    cell_index, cell_keys = pd.factorize(series_groups * num_variates + variate)
    cell_groups, cell_variates = np.divmod(cell_keys, num_variates)
    group_sizes = np.bincount(group_index)
    series_counts = np.bincount(cell_index)
    cell_sizes = [series_counts, series_counts, group_sizes[cell_groups]]
    residual_squares = np.zeros_like(mean)
    size_squares = np.zeros_like(mean)
    for index, (values, sizes) in enumerate(zip(statistics, cell_sizes, strict=True)):
        residuals = np.bincount(cell_index, values) - sizes * mean[index, cell_variates]
        residual_squares[index] = np.bincount(cell_variates, residuals**2, num_variates)
        size_squares[index] = np.bincount(cell_variates, sizes**2, num_variates)
    # The groups that lack a variate have the rate 0.
    absent_size_squares = (group_sizes**2).sum() - size_squares[ROOT_RATE]
    residual_squares[ROOT_RATE] += absent_size_squares * mean[ROOT_RATE] ** 2
    size_squares[ROOT_RATE] += absent_size_squares
    return residual_squares, size_squares


def _estimate_correlation(
    residual_squares: np.ndarray, size_squares: np.ndarray, count: np.ndarray, variance: np.ndarray
) -> np.ndarray:
    """Return the intraclass correlation that gives the cluster-robust variance of the mean, within [0, 1]."""
    with np.errstate(divide="ignore", invalid="ignore"):
        design_effect = residual_squares / (variance * (count - size_squares / count))
        correlation = (design_effect - 1) / (size_squares / count - 1)
    return np.where(np.isfinite(correlation), correlation, 1.0).clip(0, 1)


def _merge_excerpts(data: Observations) -> tuple[Observations, np.ndarray]:
    """Return one row for each observation, which spans all its excerpts, and a row of `data` for each."""
    if not isinstance(data, Excerpts):
        return data, np.arange(len(data))
    spans = pd.DataFrame({"start": data.start, "stop": data.stop}).groupby(data.rows)
    rows = spans["stop"].idxmax().to_numpy(np.int64)
    return data[rows].with_start(spans["start"].min().to_numpy()), rows


def _suppress_small_counts(profile: DriftProfile) -> DriftProfile:
    """Zero the statistics of each variate that too few blocks have, and round the others."""
    is_kept = profile.count[LEVEL] >= MIN_REFERENCE_BLOCKS
    round_values = np.vectorize(lambda value: float(f"{value:.4g}"))
    return replace(
        profile,
        count=profile.count * is_kept,
        mean=round_values(profile.mean * is_kept),
        variance=round_values(profile.variance * is_kept),
        correlation=round_values(profile.correlation * is_kept),
        median=round_values(profile.median * is_kept),
    )

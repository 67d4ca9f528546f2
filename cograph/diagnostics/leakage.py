"""Detection of target leakage: inputs that copy the target, or that alone almost determine it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from cograph.data.points import expand_spans, split_into_chunks
from cograph.errors import InputError, format_names, warn
from cograph.io import match_names
from cograph.preprocessing.preprocessor import PreprocessedDataset
from cograph.preprocessing.time_scaler import MAX_CHUNK_POINTS

MIN_SAMPLED_OBSERVATIONS = 200
MAX_SAMPLED_OBSERVATIONS = 10_000
MAX_SAMPLED_CELLS = 1_000_000  # observations times inputs
MAX_SAMPLED_POINTS = 2_000_000
# The fraction of the variation in the classes, or in the ranks of a numeric target, that gives a warning.
MIN_EXPLAINED_CLASS_FRACTION = 0.8
MIN_EXPLAINED_RANK_FRACTION = 0.95
# Upper bounds on the probability that some input of a data set without leakage matches by chance. The one for
# an error is lower, because in a dozen rows a binary input can easily agree with the label.
FALSE_WARNING_PROBABILITY = 0.01
FALSE_ERROR_PROBABILITY = 1e-5
AGGREGATIONS = ["min", "max", "mean", "last", "first"]


class InputSummary(NamedTuple):
    """One variate, point feature or static column, reduced to a few numbers for each observation."""

    name: str
    statistics: np.ndarray  # [K, G] NaN where an observation lacks the input
    raw_values: list[np.ndarray]  # each `[G]`, the values that would equal the target if this were its copy

    def select_observations(self, mask: np.ndarray) -> "InputSummary":
        """Return the summary of the observations in `mask`."""
        return InputSummary(self.name, self.statistics[:, mask], [values[mask] for values in self.raw_values])


def check_target_leakage(dataset: PreprocessedDataset, y: np.ndarray, is_classification: bool) -> None:
    """Check up to 10,000 observations for inputs that leak a target.

    A warning names each input that alone explains 80% of the variation in the classes, or 95% of the
    variation in the ranks of a numeric target.

    Args:
        dataset: The training data.
        y: The targets, `[G]` or `[G, num_targets]`. Missing values are skipped.
        is_classification: Whether the targets are class labels.

    Raises:
        InputError: If an input is a copy of a target.
    """
    rows = _sample_observations(dataset)
    all_summaries = [
        *_summarize_variates(dataset, rows),
        *_summarize_point_features(dataset, rows),
        *_summarize_static_columns(dataset, rows),
    ]
    warning_surprisal = np.log(len(all_summaries) / FALSE_WARNING_PROBABILITY)
    error_surprisal = np.log(len(all_summaries) / FALSE_ERROR_PROBABILITY)
    suspect_names = []
    for target_column in y.reshape(len(y), -1)[rows].T:
        is_labeled = pd.notna(target_column)
        if not is_labeled.any():
            continue
        target = (
            target_column[is_labeled] if is_classification else target_column[is_labeled].astype(np.float64)
        )
        summaries = all_summaries
        if not is_labeled.all():
            summaries = [summary.select_observations(is_labeled) for summary in all_summaries]
        target_codes, _ = pd.factorize(target, sort=not is_classification)
        copy_names = [
            summary.name
            for summary in summaries
            if any(_is_target_copy(raw, target, target_codes, error_surprisal) for raw in summary.raw_values)
        ]
        if copy_names:
            raise InputError(
                f"The target is copied among the inputs, as {format_names(copy_names)}, so the model would "
                "learn nothing else. Remove that input; for a column, use --ignore, or ignore= in "
                "cograph.read."
            )
        # For an independent input, the explained fraction has a standard deviation of 1 / sqrt(G).
        min_fraction = max(
            MIN_EXPLAINED_CLASS_FRACTION if is_classification else MIN_EXPLAINED_RANK_FRACTION,
            np.sqrt(2 * warning_surprisal / len(target)),
        )
        if target_codes.any():
            suspect_names += [
                summary.name
                for summary in summaries
                if _compute_explained_fraction(summary.statistics, target_codes, is_classification)
                >= min_fraction
            ]
    if suspect_names:
        warn(
            f"One input alone almost determines the target: {format_names(dict.fromkeys(suspect_names))}. "
            "If it is not available at prediction time, remove it: target leakage makes scores too "
            "optimistic."
        )


def _sample_observations(dataset: PreprocessedDataset) -> np.ndarray:
    """Return the indices of a seeded sample, shuffled because ties in file order may follow the target."""
    data = dataset.data
    preprocessor = dataset.preprocessor
    input_count = len(data.variates) + len(preprocessor.variates) + len(preprocessor.static_encoder.columns)
    budget = min(MAX_SAMPLED_CELLS // input_count, MAX_SAMPLED_POINTS // max(1, data.sizes.mean()))
    sample_size = int(np.clip(budget, MIN_SAMPLED_OBSERVATIONS, MAX_SAMPLED_OBSERVATIONS))
    return np.random.default_rng(0).permutation(len(data))[:sample_size]


def _summarize_variates(dataset: PreprocessedDataset, rows: np.ndarray) -> Iterator[InputSummary]:
    data = dataset.data
    preprocessor = dataset.preprocessor
    statistics = np.full((len(data.variates), len(AGGREGATIONS), len(rows)), np.nan)
    presence = np.zeros((len(preprocessor.variates), len(rows)))
    for chunk in split_into_chunks(data.sizes[rows], MAX_CHUNK_POINTS):
        points = data.get_points(rows[chunk], with_features=False)
        series_keys = points.variate * np.int64(len(chunk)) + points.observation
        aggregates = pd.Series(points.value).groupby(series_keys).agg(AGGREGATIONS)
        variates, observation_indices = np.divmod(aggregates.index.to_numpy(), len(chunk))
        statistics[variates, :, chunk[observation_indices]] = aggregates.to_numpy()
        encoded = dataset.encode_variates(points)
        presence[encoded.variate, chunk[encoded.observation]] = 1
    query_times = data.query_times
    for variate, name_index in enumerate(preprocessor.match_variates(data)):
        if name_index < 0:
            continue
        name = data.variates[variate]
        minimum, maximum, _, last_value, first_value = statistics[variate]
        # The copy of a target that varies in time equals it at the query, or at either end of an interval.
        raw_values = [] if query_times is None and (minimum < maximum).any() else [last_value]
        if query_times is not None and query_times.start is not None:
            raw_values.append(first_value)
        states = data.states.get(name)
        if not states:
            yield InputSummary(name, statistics[variate, :-1], raw_values)
            continue
        state_names = np.array([*states, None], object)
        raw_values = [state_names[np.nan_to_num(values, nan=-1).astype(np.int64)] for values in raw_values]
        state_presence = presence[preprocessor.name_indices == name_index]
        yield InputSummary(name, np.vstack([last_value, state_presence]), raw_values)


def _summarize_point_features(dataset: PreprocessedDataset, rows: np.ndarray) -> Iterator[InputSummary]:
    """Summarise each feature that is not a list, over all points of an observation."""
    data = dataset.data
    start, stop = data.get_spans(rows)
    for _, column, matrix_columns in dataset.feature_matches:
        if column.length is not None:
            continue
        assert data.storage.features is not None
        statistics = np.full((len(AGGREGATIONS), len(rows)), np.nan)
        for chunk in split_into_chunks(stop - start, MAX_CHUNK_POINTS):
            values = data.storage.features[expand_spans(start[chunk], stop[chunk]), matrix_columns.start]
            aggregates = pd.Series(values).groupby(chunk.repeat(stop[chunk] - start[chunk])).agg(AGGREGATIONS)
            statistics[:, aggregates.index] = aggregates.to_numpy().T
        minimum, maximum, _, last_value, _ = statistics
        can_be_copy = data.query_times is not None or not (minimum < maximum).any()
        raw_values = [np.asarray(column.decode_values(last_value[:, None]))] if can_be_copy else []
        yield InputSummary(column.name, statistics[:-1], raw_values)


def _summarize_static_columns(dataset: PreprocessedDataset, rows: np.ndarray) -> Iterator[InputSummary]:
    encoder = dataset.preprocessor.static_encoder
    values = dataset.static_values
    if values is None:
        return
    for name, numbers in zip(encoder.numeric_columns, values.numeric_values[:, rows], strict=True):
        yield InputSummary(name, numbers[None], [numbers])
    for name, categories in zip(encoder.categories, values.raw_categories[:, rows], strict=True):
        codes, _ = pd.factorize(categories)
        yield InputSummary(name, codes[None], [categories])


def _is_target_copy(
    values: np.ndarray, target: np.ndarray, target_codes: np.ndarray, min_surprisal: float
) -> bool:
    """Return whether half of the observations have a value, and all values equal the target beyond chance."""
    has_value = pd.notna(values)
    if has_value.mean() < 0.5:
        return False
    values = values[has_value]
    target = target[has_value]
    if values.dtype.kind == "f" and target.dtype.kind in "biuf":
        numeric_target = target.astype(np.float64)
        # The precision of float32, unless that would exceed the variation of the target.
        tolerance = np.minimum(1e-6 * np.abs(numeric_target), 1e-3 * np.ptp(numeric_target))
        is_equal = np.abs(values - numeric_target) <= tolerance
    else:
        unique_targets = pd.unique(target)
        is_equal = match_names(values, unique_targets) == match_names(target, unique_targets)
    counts = np.bincount(target_codes[has_value])
    counts = counts[counts > 0]
    surprisal = -(counts * np.log(counts / counts.sum())).sum()  # of a match by chance
    return bool(is_equal.all() and surprisal > min_surprisal)


def _compute_explained_fraction(
    statistics: np.ndarray, target_codes: np.ndarray, is_classification: bool
) -> float:
    """Return the largest fraction of the target's variation that sorting by one of `statistics` removes.

    The variation is measured between neighbouring rows. As with Chatterjee's correlation, the dependence may
    have any form, and nothing is fitted.
    """
    differences = np.diff(target_codes[statistics.argsort(axis=1, kind="stable")], axis=1)
    if not is_classification:
        min_mean_square = (differences.astype(np.float64) ** 2).mean(axis=1).min()
        return 1 - min_mean_square / (2 * target_codes.var())
    class_fractions = np.bincount(target_codes) / len(target_codes)
    min_transitions = len(class_fractions) - 1  # even a perfect order has one between consecutive classes
    expected_excess = len(target_codes) * (1 - class_fractions @ class_fractions) - min_transitions
    if expected_excess <= 4:
        return 0.0
    actual_excess = (differences != 0).sum(axis=1).min() - min_transitions
    return 1 - actual_excess / expected_excess

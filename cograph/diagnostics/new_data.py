"""The check that compares new data with the training data.

A clear unit mismatch is an error. Any other difference that can reduce accuracy is a warning.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cograph.data.points import split_into_chunks
from cograph.diagnostics.drift import DriftResult, OutOfRangeSeries, detect_drift, find_out_of_range_series
from cograph.diagnostics.feature_checks import find_feature_issues
from cograph.diagnostics.issues import DataIssue
from cograph.diagnostics.long_observations import scan_observation
from cograph.diagnostics.time_checks import SamplingStatistics, find_time_issues, measure_sampling
from cograph.diagnostics.truncation import TimeOrigin, find_truncated_histories
from cograph.diagnostics.unit_conversions import detect_conversions
from cograph.diagnostics.value_checks import describe_drift, find_static_issues
from cograph.diagnostics.variate_checks import (
    find_absent_variates,
    find_unknown_states,
    find_unknown_variates,
)
from cograph.errors import InputError, warn
from cograph.preprocessing.point_loading import MAX_LOADED_POINTS, index_series, load_finite_points
from cograph.preprocessing.preprocessor import PreprocessedDataset
from cograph.preprocessing.time_scaler import MAX_CHUNK_POINTS

MAX_REPORTED_MISMATCHES = 3


class PointStatistics(NamedTuple):
    """What the checks need from the points, collected in one iteration over them."""

    token_counts: np.ndarray  # the number of points of each token
    series_counts: np.ndarray  # [V] the number of series of each network variate
    out_of_range: OutOfRangeSeries
    sampling: SamplingStatistics


def check_new_data(
    dataset: PreprocessedDataset,
    check_units: bool = True,
    check_durations: bool = True,
    origin: TimeOrigin | None = None,
) -> PreprocessedDataset:
    """Compare a data set with the training data of its preprocessor, and return it.

    These differences give a warning: another unit in too few observations for an error; many values outside
    the training range; unknown variates, states or categories; a variate or static column that is absent
    beyond chance; and unusual durations. A variate is classified by the majority of its values, or of a
    long segment of them. A change of unit that leaves values near the training range is not detected.
    The values of an observation of over a million points are checked on an evenly spread sample.

    Args:
        dataset: The new data.
        check_units: Whether a unit mismatch is an error. If False, it is accepted without a warning.
        check_durations: Whether to warn of durations far shorter or longer than in training.
        origin: Where the training observations begin. If given, histories that begin later get a warning.

    Raises:
        InputError: If no variate is known; if times or variates have another type than in training; or if
            another unit is used for the times of a tenth of the observations, or for a variate or static
            column in a quarter of those that have it.
    """
    issues = list(find_data_issues(dataset, check_durations, origin))
    if check_units:
        raise_on_unit_mismatch(issues)
    for issue in issues:
        if not issue.is_unit_mismatch:
            warn(issue.message)
    return dataset


def raise_on_unit_mismatch(issues: list[DataIssue]) -> None:
    """Raise `InputError` if any of the issues is a unit mismatch."""
    messages = [issue.message for issue in issues if issue.is_unit_mismatch]
    if messages:
        raise InputError(
            f"{' '.join(messages[:MAX_REPORTED_MISMATCHES])} Convert them. If they are correct, pass "
            "--no-check-units, or call model.set_params(check_units=False)."
        )


def find_data_issues(
    dataset: PreprocessedDataset, check_durations: bool = True, origin: TimeOrigin | None = None
) -> Iterator[DataIssue]:
    """Yield the differences from the training data. Raise `InputError` for data that the model cannot use."""
    data = dataset.data
    preprocessor = dataset.preprocessor
    if data.sizes.any():
        preprocessor.time_scaler.check_time_kind(data.time_kind)
        statistics = _collect_statistics(dataset)
        yield from find_unknown_variates(dataset, statistics.token_counts)
        yield from find_unknown_states(dataset, statistics.token_counts)
        yield from find_absent_variates(dataset, statistics.token_counts, statistics.series_counts)
        yield from find_time_issues(dataset, statistics.sampling, check_durations)
        if origin is not None:
            yield from find_truncated_histories(data, origin, preprocessor.time_scaler)
        drift = _find_variate_drift(dataset, statistics)
        yield from describe_drift(data, preprocessor.reference_range, preprocessor.variates, drift)
        yield from find_feature_issues(dataset)
    if dataset.static_values is not None and len(data):
        yield from find_static_issues(data, preprocessor.static_encoder, dataset.static_values)


def _find_variate_drift(dataset: PreprocessedDataset, statistics: PointStatistics) -> list[DriftResult]:
    """Return the more severe result for each variate, from across the series or from within a long one."""
    reference = dataset.preprocessor.reference_range
    drift = detect_drift(reference, statistics.out_of_range, statistics.series_counts)
    results = {result.column: result for result in drift}
    for result in detect_conversions(dataset, statistics.series_counts):
        if result.column not in results or result.is_unit_mismatch > results[result.column].is_unit_mismatch:
            results[result.column] = result
    return [results[column] for column in sorted(results)]


def _collect_statistics(dataset: PreprocessedDataset) -> PointStatistics:
    preprocessor = dataset.preprocessor
    num_variates = len(preprocessor.variates)
    token_counts = np.zeros(len(dataset.vocabulary), np.int64)
    series_counts = np.zeros(num_variates, np.int64)
    out_of_range_chunks = []
    sampling_chunks = []
    start, stop = dataset.data.get_spans()
    for indices in split_into_chunks(stop - start, MAX_CHUNK_POINTS):
        index = indices[0]
        if stop[index] - start[index] > MAX_LOADED_POINTS:
            chunk_counts, durations, points = scan_observation(dataset, index, start[index], stop[index])
        else:
            points = load_finite_points(dataset.data, indices, with_features=False)
            chunk_counts = np.bincount(
                dataset.vocabulary.tokenize_points(points), minlength=len(token_counts)
            )
            durations = None
        token_counts += chunk_counts
        sampling_chunks.append(measure_sampling(preprocessor.time_scaler, points, durations))
        encoded = dataset.encode_variates(points)
        observation_index = encoded.observation + indices[0]
        series_index, chunk_series_counts = index_series(encoded.variate, observation_index, num_variates)
        series_counts += chunk_series_counts
        out_of_range_chunks.append(
            find_out_of_range_series(
                preprocessor.reference_range, encoded.value, encoded.variate, observation_index, series_index
            )
        )
    return PointStatistics(
        token_counts=token_counts,
        series_counts=series_counts,
        out_of_range=_concatenate_fields(out_of_range_chunks),
        sampling=_concatenate_fields(sampling_chunks),
    )


def _concatenate_fields[Arrays: (OutOfRangeSeries, SamplingStatistics)](chunks: list[Arrays]) -> Arrays:
    first_chunk = chunks[0]
    if len(chunks) == 1:
        return first_chunk
    return type(first_chunk)(*map(np.concatenate, zip(*chunks, strict=True)))

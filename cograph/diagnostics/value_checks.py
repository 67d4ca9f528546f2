"""Checks of the values of new data's variates and static columns."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pandas as pd

from cograph.data import Observations
from cograph.diagnostics.drift import MIN_MISMATCH_POINTS, DriftResult, detect_drift, find_out_of_range_series
from cograph.diagnostics.issues import DataIssue, format_observations, is_significant_excess, join_phrases
from cograph.errors import format_names
from cograph.preprocessing.reference_range import ReferenceRange
from cograph.preprocessing.static_encoder import StaticEncoder, StaticValues


def describe_drift(
    data: Observations,
    reference: ReferenceRange,
    column_names: Sequence[object],
    drift: Iterable[DriftResult],
) -> Iterator[DataIssue]:
    """Yield one issue for all columns in another unit, and one for all other columns in `drift`."""
    all_results = list(drift)
    for is_unit_mismatch in (True, False):
        results = [result for result in all_results if result.is_unit_mismatch == is_unit_mismatch]
        if not results:
            continue
        first, *others = results
        message = (
            f"The values of {str(column_names[first.column])!r} are about {first.median:.3g} in "
            f"{format_observations(data, first.observation_indices)}, and were "
            f"{reference.low[first.column]:.3g} to {reference.high[first.column]:.3g} in training. "
        )
        if others:
            other_names = format_names(column_names[result.column] for result in others)
            message += f"Those of {other_names} are also out of range. "
        if is_unit_mismatch:
            message += "They appear to be in another unit."
        else:
            message += "Predictions may be less accurate. Check their unit."
        yield DataIssue(message, is_unit_mismatch=is_unit_mismatch)


def find_static_issues(
    data: Observations, encoder: StaticEncoder, values: StaticValues
) -> Iterator[DataIssue]:
    """Yield issues for out-of-range numbers, unknown categories and empty columns among static columns."""
    has_number = ~np.isnan(values.numeric_values)
    has_category = pd.notna(values.raw_categories)
    yield from _find_static_drift(data, encoder, values, has_number)
    yield from _find_unknown_categories(encoder, values, has_category)
    yield from _find_empty_columns(encoder, np.vstack([has_number, has_category]))


def _find_static_drift(
    data: Observations, encoder: StaticEncoder, values: StaticValues, has_number: np.ndarray
) -> Iterator[DataIssue]:
    reference = encoder.reference_range
    column, observation_index = has_number.nonzero()
    series_index = np.arange(len(observation_index))
    out_of_range = find_out_of_range_series(
        reference, values.numeric_values[has_number], column, observation_index, series_index
    )
    # An observation has only one value in a static column.
    min_narrow_points = min(MIN_MISMATCH_POINTS, len(data))
    drift = detect_drift(reference, out_of_range, has_number.sum(axis=1), min_narrow_points)
    return describe_drift(data, reference, encoder.numeric_columns, drift)


def _find_unknown_categories(
    encoder: StaticEncoder, values: StaticValues, has_category: np.ndarray
) -> Iterator[DataIssue]:
    is_unknown = has_category & (values.category_indices < 0)
    column_names = list(encoder.categories)
    phrases = []
    for column in np.flatnonzero(is_unknown.any(axis=1)):
        name = column_names[column]
        rare_fraction = encoder.rare_fractions.get(name, 0.0)
        if is_significant_excess(is_unknown[column].sum(), has_category[column].sum(), rare_fraction):
            unknown_categories = pd.unique(values.raw_categories[column][is_unknown[column]])
            phrases.append(f"{format_names(unknown_categories, 3)} of {name!r}")
    if phrases:
        yield DataIssue(f"The model has not learned the categories {join_phrases(phrases)}.")


def _find_empty_columns(encoder: StaticEncoder, has_value: np.ndarray) -> Iterator[DataIssue]:
    _, row_count = has_value.shape
    column_names = encoder.columns
    empty_names = [column_names[column] for column in np.flatnonzero(~has_value.any(axis=1))]
    # Models of format 1 store which columns had missing values, but not the fractions.
    missing_fractions = dict.fromkeys(encoder.missing_indicator_columns, 1.0) | encoder.missing_fractions
    reported_names = [
        name
        for name in empty_names
        if is_significant_excess(row_count, row_count, missing_fractions.get(name, 0.0))
    ]
    if reported_names:
        yield DataIssue(
            f"The static columns {format_names(reported_names)} are empty here, unlike in training."
        )

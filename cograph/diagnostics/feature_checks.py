"""Checks of the point features of new data."""

from collections.abc import Iterator

import numpy as np

from cograph.data import Points
from cograph.diagnostics.issues import DataIssue, is_significant_excess
from cograph.errors import format_names
from cograph.preprocessing.categories import MAX_CATEGORIES
from cograph.preprocessing.feature_encoder import FeatureMatch
from cograph.preprocessing.preprocessor import PreprocessedDataset

MAX_SAMPLED_OBSERVATIONS = 256
MAX_POINTS_PER_OBSERVATION = 64  # the last ones
MIN_VALUE_COUNT = 10  # fewer values of a feature give no warning
MIN_MAGNITUDE_RATIO = 20  # to the magnitude in training, in either direction, that gives a warning
MIN_UNKNOWN_FRACTION = 0.25  # of the categorical values


def find_feature_issues(dataset: PreprocessedDataset) -> Iterator[DataIssue]:
    """Yield issues for empty features, unknown categories and changes of magnitude, in a sample of points."""
    if not dataset.feature_matches:
        return
    points = _sample_points(dataset)
    assert points.features is not None
    for match in dataset.feature_matches:
        was_used = match.encoder.missing_fractions[points.variate] < 1
        values = points.features[was_used, match.matrix_columns]
        variate = points.variate[was_used]
        is_present = ~np.isnan(values).all(axis=1)
        if is_present.sum() >= MIN_VALUE_COUNT:
            check = _check_magnitude if match.column.categories is None else _check_categories
            yield from check(match, values[is_present], variate[is_present])
        elif len(values) >= MIN_VALUE_COUNT and not is_present.any():
            # The points of one observation may lack a feature together, so they count once.
            count = len(np.unique(points.observation[was_used]))
            if is_significant_excess(count, count, match.encoder.missing_fractions[variate].mean()):
                yield DataIssue(f"The point feature {match.column.name!r} is empty here, unlike in training.")


def _sample_points(dataset: PreprocessedDataset) -> Points:
    data = dataset.data
    start, stop = data.get_spans(slice(None, None, 1 + len(data) // MAX_SAMPLED_OBSERVATIONS))
    start = np.maximum(start, stop - MAX_POINTS_PER_OBSERVATION)
    return dataset.encode_variates(data.storage.take_spans(start, stop))


def _check_magnitude(match: FeatureMatch, values: np.ndarray, variate: np.ndarray) -> Iterator[DataIssue]:
    center, scale = match.encoder.get_moments(variate)
    ratio = float(np.nanmedian(np.abs(values) / (np.abs(center) + scale)))
    if ratio > MIN_MAGNITUDE_RATIO or 0 < ratio < 1 / MIN_MAGNITUDE_RATIO:  # 0 is the same in any unit
        yield DataIssue(
            f"The values of the point feature {match.column.name!r} are about {ratio:,.3g} times those in "
            "training. Predictions may be less accurate. Check their unit."
        )


def _check_categories(match: FeatureMatch, values: np.ndarray, variate: np.ndarray) -> Iterator[DataIssue]:
    is_unknown = match.encoder.match_categories(match.column, values) < 0
    has_all_categories = 0 < len(match.encoder.column.categories or []) < MAX_CATEGORIES
    if has_all_categories and is_unknown.mean() >= MIN_UNKNOWN_FRACTION:
        names = match.column.decode_values(values[is_unknown]).unique()
        yield DataIssue(
            f"The model has not learned the categories {format_names(names, 3)} of the point feature "
            f"{match.column.name!r}."
        )

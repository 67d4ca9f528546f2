"""Merging of duplicate points, which share their observation, variate and time."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cograph.data.point_features import FeatureColumn, iter_feature_slices
from cograph.data.points import Points


class MergeResult(NamedTuple):
    """Deduplicated points, and the number of points that were removed."""

    points: Points
    numeric_duplicate_count: int
    state_duplicate_count: int


def merge_duplicates(
    points: Points, is_state: np.ndarray, feature_columns: Sequence[FeatureColumn] = ()
) -> MergeResult:
    """Replace duplicate numbers by their mean, and keep each distinct state once.

    The result does not depend on the order of the duplicates. `is_state` has shape `[num_variates]`.
    """
    time = points.time
    variate = points.variate
    value = points.value
    is_duplicate = np.zeros(len(time) + 1, bool)  # [num_points + 1] whether a point duplicates the previous
    is_duplicate[1:-1] = (time[1:] == time[:-1]) & (variate[1:] == variate[:-1])
    is_duplicate[points.ptr] = False
    if not is_duplicate.any():
        return MergeResult(points, 0, 0)

    # A segment is a point together with its duplicates.
    point_indices = np.flatnonzero(is_duplicate[:-1] | is_duplicate[1:])
    is_segment_start = ~is_duplicate[point_indices]
    segment_starts = np.flatnonzero(is_segment_start)
    segment_index = np.cumsum(is_segment_start) - 1
    segment_sizes = np.diff(segment_starts, append=len(point_indices))
    sorted_values = value[point_indices] + 0.0  # removes negative zero, which sorts as equal to zero
    order = np.lexsort((sorted_values, segment_index))  # a sum depends on its order
    sorted_values = sorted_values[order]
    with np.errstate(over="ignore"):
        means = np.add.reduceat(sorted_values, segment_starts) / segment_sizes
    minima = sorted_values[segment_starts]
    maxima = sorted_values[segment_starts + segment_sizes - 1]
    merged_value = value.copy()
    merged_value[point_indices[segment_starts]] = np.clip(
        means, minima, maxima
    )  # a sum may round or overflow

    state_mask = is_state[variate[point_indices]]
    merged_value[point_indices[state_mask]] = sorted_values[state_mask]
    is_new_state = state_mask & (sorted_values != np.roll(sorted_values, 1))
    is_duplicate[point_indices[is_new_state]] = False
    state_duplicate_count = int(is_duplicate[point_indices[state_mask]].sum())
    numeric_duplicate_count = int(is_duplicate.sum()) - state_duplicate_count
    merged_points = points._replace(value=merged_value).where(~is_duplicate[:-1])
    if points.features is not None and merged_points.features is not None:
        is_kept = ~is_duplicate[point_indices]
        merged_rows = np.cumsum(~is_duplicate[:-1])[point_indices[is_kept]] - 1
        sorted_features = points.features[point_indices[order]]
        merged_points.features[merged_rows] = _merge_features(sorted_features, is_kept, feature_columns)
    return MergeResult(merged_points, numeric_duplicate_count, state_duplicate_count)


def _merge_features(
    features: np.ndarray, is_start: np.ndarray, feature_columns: Sequence[FeatureColumn]
) -> np.ndarray:
    """Return one row for each segment of `features`: the mean number or first category that is not missing.

    `is_start` marks the first row of each segment. Categories are compared in sorted order.
    """
    starts = np.flatnonzero(is_start)
    features = features[np.lexsort((*features.T, np.cumsum(is_start)))]  # a sum depends on its order
    counts = np.add.reduceat(~np.isnan(features), starts, dtype=np.int64)
    sums = np.add.reduceat(np.nan_to_num(features), starts, dtype=np.float64)
    minima = np.fmin.reduceat(features, starts)  # NaN where all are missing
    merged = np.clip(sums / counts.clip(min=1), minima, np.fmax.reduceat(features, starts))
    for column, matrix_columns in iter_feature_slices(feature_columns):
        if column.categories is not None:
            merged[:, matrix_columns] = minima[:, matrix_columns]
    return merged

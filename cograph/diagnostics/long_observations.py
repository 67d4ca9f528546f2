"""Counts and a sample of an observation that is too long to load for the checks of new data."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cograph.data import Points
from cograph.data.points import expand_spans
from cograph.preprocessing.point_loading import MAX_LOADED_POINTS, check_finite_points
from cograph.preprocessing.preprocessor import PreprocessedDataset
from cograph.preprocessing.time_scaler import MAX_CHUNK_POINTS

GOLDEN_RATIO = (1 + 5**0.5) / 2


class ObservationScan(NamedTuple):
    """The result of `scan_observation`."""

    token_counts: np.ndarray  # the number of points of each token
    durations: np.ndarray  # [2, 1] as `measure_durations` gives them
    sample: Points  # evenly spread points of each token, and all those of a rare one


def scan_observation(
    dataset: PreprocessedDataset, index: int, start: int, stop: int, max_points: int | None = None
) -> ObservationScan:
    """Read the storage rows `start:stop` of the observation `index` twice, one block at a time.

    The sample has about `max_points`, or else `MAX_LOADED_POINTS`, and includes the first point.

    Raises:
        InputError: If a time or a value is not finite.
    """
    vocabulary = dataset.vocabulary
    token_counts = np.zeros(len(vocabulary), np.int64)
    first_time = last_time = dataset.data.storage.time[start]
    delta_count = 0
    for points in _iter_blocks(dataset, start, stop):
        check_finite_points(dataset.data, np.array([index]), points)
        token_counts += np.bincount(vocabulary.tokenize_points(points), minlength=len(vocabulary))
        delta_count += int(np.count_nonzero(np.diff(points.time, prepend=last_time)))
        last_time = points.time[-1]

    # The largest limit per token with which the sample fits.
    sorted_counts = np.sort(token_counts)
    remaining_points = (max_points or MAX_LOADED_POINTS) - (sorted_counts.cumsum() - sorted_counts)
    max_token_points = max(1, (remaining_points // np.arange(len(sorted_counts), 0, -1)).max())
    strides = -(-token_counts.clip(min=1) // max_token_points)
    seen_counts = np.zeros_like(token_counts)
    samples = []
    for points in _iter_blocks(dataset, start, stop):
        tokens = vocabulary.tokenize_points(points)
        block_counts = np.bincount(tokens, minlength=len(vocabulary))
        rank = np.empty(len(tokens), np.int64)
        rank[tokens.argsort(kind="stable")] = expand_spans(seen_counts, seen_counts + block_counts)
        seen_counts += block_counts
        # The position within each stride varies, so that the sample is not in phase with a periodic signal.
        stride_index, position = np.divmod(rank, strides[tokens])
        sampled_position = (stride_index * GOLDEN_RATIO % 1 * strides[tokens]).astype(np.int64)
        samples.append(points.where(position == sampled_position).columns.values())
    time, variate, value = map(np.concatenate, zip(*samples, strict=True))
    sample = Points(np.array([0, len(time)]), time, variate, value)
    return ObservationScan(token_counts, np.array([[last_time - first_time], [delta_count]]), sample)


def _iter_blocks(dataset: PreprocessedDataset, start: int, stop: int) -> Iterator[Points]:
    storage = dataset.data.storage._replace(features=None)
    return storage.iter_blocks(np.array([start]), np.array([stop]), MAX_CHUNK_POINTS)

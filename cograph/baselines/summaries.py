"""A feature matrix of summary statistics, for models that take one row of numbers for each prediction."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from cograph.data import Observations
from cograph.data.points import sizes_to_ptr
from cograph.preprocessing import PreprocessedDataset, Preprocessor

MAX_FEATURES = 4_000
MAX_CHUNK_POINTS = 1_000_000
MAX_CHUNK_SERIES = 500_000  # rows times variates
RECENT_POINT_COUNTS = (4, 16)
EVENT_SUMMARY_COUNT = 2
BASIC_SUMMARY_COUNT = 4
FULL_SUMMARY_COUNT = 17 + len(RECENT_POINT_COUNTS)


@dataclass(frozen=True)
class Summarizer:
    """Summarises each row from its own points only, with the variates and scaling of a fitted preprocessor.

    An event or a state has its count and the time since it last occurred. A numeric variate also has its last
    and mean normal score. Unless that exceeds `MAX_FEATURES`, it also has its first and last value, last
    change, total change, mean, standard deviation, extremes, mean absolute change, the time of its first
    point, and the means of each third of its points and of the most recent ones. Point features are averaged
    for each variate, or over all points if they have too many channels.

    Attributes:
        preprocessor: Fitted on the training rows.
        variates: The sorted network variates that are summarised. Rare ones are omitted to fit the limit.
        is_full: Whether numeric variates have all their summaries.
    """

    preprocessor: Preprocessor
    variates: np.ndarray
    is_full: bool

    @classmethod
    def from_preprocessor(cls, preprocessor: Preprocessor) -> Self:
        """Choose the summaries and the variates."""
        is_event = preprocessor.is_event
        is_full = np.where(is_event, EVENT_SUMMARY_COUNT, FULL_SUMMARY_COUNT).sum() <= MAX_FEATURES
        order = np.argsort(np.negative(preprocessor.point_counts), kind="stable")
        feature_counts = np.where(is_event, EVENT_SUMMARY_COUNT, BASIC_SUMMARY_COUNT)[order]
        return cls(preprocessor, np.sort(order[feature_counts.cumsum() <= MAX_FEATURES]), bool(is_full))

    def summarize_rows(self, data: Observations) -> np.ndarray:
        """Return the `[G, F]` float32 features of the observations or excerpts, with NaN where undefined."""
        start, stop = data.get_spans()
        order = np.lexsort((stop, start))
        # The queries of an observation share points, which count once for the size of a chunk.
        covered_stop = np.maximum.accumulate(stop[order])
        new_point_counts = covered_stop - np.maximum(start[order], np.append(0, covered_stop[:-1]))
        point_chunk = new_point_counts.cumsum() // MAX_CHUNK_POINTS
        series_chunk = np.arange(len(data)) // max(MAX_CHUNK_SERIES // len(self.variates), 1)
        chunks = np.split(order, np.flatnonzero(np.diff(point_chunk + series_chunk)) + 1)
        features = [self._summarize_chunk(self.preprocessor.transform(data[rows])) for rows in chunks]
        return np.concatenate(features)[order.argsort()]

    def _summarize_chunk(self, inputs: PreprocessedDataset) -> np.ndarray:
        """Return the features of rows that are sorted by their first point."""
        data = inputs.data
        span_start, span_stop, row_start = _merge_spans(*data.get_spans())
        points = data.storage.take_spans(span_start, span_stop)
        variate = inputs.token_variates[inputs.vocabulary.tokenize_points(points)].astype(np.int64)
        order = np.flatnonzero(variate >= 0)
        order = order[variate[order].argsort(kind="stable")]
        variate = variate[order]

        # `[V, G]` the range of each series among the points, which are sorted by variate and position.
        stride = len(points.time) + 1
        keys = variate * stride + order
        start = keys.searchsorted(self.variates[:, None] * stride + row_start)
        stop = keys.searchsorted(self.variates[:, None] * stride + row_start + data.sizes)

        first_time, last_time = data.get_time_bounds()
        query_time = last_time if data.query_times is None else data.query_times.time
        time_scale = self.preprocessor.time_scaler.time_scale
        time = points.time[order]
        age = (query_time - _take_points(time, stop - 1, stop > start)) / time_scale
        blocks = [np.log1p([data.sizes, (query_time - first_time) / time_scale])]
        blocks += [np.log1p(stop - start), np.log1p(age)]

        if points.features is not None and self.preprocessor.feature_channels:
            blocks += _average_point_features(
                inputs.encode_features(points.features[order], variate), start, stop
            )

        is_numeric = ~self.preprocessor.is_event[self.variates]
        start = start[is_numeric]
        stop = stop[is_numeric]
        scaler = self.preprocessor.scaler
        score = scaler.transform("rank", points.value[order], variate)
        blocks += [_take_points(score, stop - 1, stop > start), _average_spans(score, start, stop)]
        if self.is_full:
            blocks.append(np.log1p((_take_points(time, start, stop > start) - first_time) / time_scale))
            blocks += _summarize_values(
                scaler.transform("standard", points.value[order], variate), start, stop
            )
        if inputs.static_features is not None:
            blocks.append(inputs.static_features.T)
        return np.concatenate(blocks, dtype=np.float32).T


def _merge_spans(start: np.ndarray, stop: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the disjoint spans that cover these sorted ones, and each `start` in their concatenation."""
    covered_stop = np.maximum.accumulate(stop)
    is_first = start > np.append(-1, covered_stop[:-1])
    merged_start = start[is_first]
    merged_stop = covered_stop[np.append(is_first[1:], True)]
    offset = sizes_to_ptr(merged_stop - merged_start)[:-1] - merged_start
    return merged_start, merged_stop, start + offset[is_first.cumsum() - 1]


def _summarize_values(value: np.ndarray, start: np.ndarray, stop: np.ndarray) -> list[np.ndarray]:
    """Return `[V, G]` statistics of each series `value[start:stop]`."""
    count = stop - start
    change = np.diff(value, prepend=0)
    first = _take_points(value, start, count > 0)
    last = _take_points(value, stop - 1, count > 0)
    mean = _average_spans(value, start, stop)
    variance = _average_spans(value**2, start, stop) - mean**2
    return [
        first,
        last,
        last - first,
        _take_points(change, stop - 1, count > 1),
        np.sqrt(variance.clip(min=0)),
        _reduce_spans(np.minimum, value, start, stop),
        _reduce_spans(np.maximum, value, start, stop),
        _average_spans(abs(change), np.minimum(start + 1, stop), stop),
        *(
            _average_spans(value, start + count * part // 3, stop - count * (2 - part) // 3)
            for part in range(3)
        ),
        *(_average_spans(value, np.maximum(stop - size, start), stop) for size in RECENT_POINT_COUNTS),
        mean,
    ]


def _average_point_features(features: Any, start: np.ndarray, stop: np.ndarray) -> list[np.ndarray]:
    """Return the `[V, G]` means of each channel of `[N, channels]` features, or its `[1, G]` overall mean."""
    means = (_average_spans(channel, start, stop) for channel in features.T)
    if len(start) * features.shape[1] <= MAX_FEATURES:
        return list(means)
    weight = (stop - start) / (stop - start).sum(axis=0).clip(min=1)
    return [np.nansum(mean * weight, axis=0, keepdims=True) for mean in means]


def _take_points(values: np.ndarray, index: np.ndarray, is_valid: np.ndarray) -> np.ndarray:
    return np.append(values, np.nan)[np.where(is_valid, index, -1)]


def _average_spans(values: np.ndarray, start: np.ndarray, stop: np.ndarray) -> np.ndarray:
    # A difference of cumulative sums would be faster, but its rounding error depends on other observations.
    return _reduce_spans(np.add, values, start, stop) / (stop - start).clip(min=1)


def _reduce_spans(operation: np.ufunc, values: np.ndarray, start: np.ndarray, stop: np.ndarray) -> np.ndarray:
    """Reduce each `values[start:stop]`. An empty span gives NaN."""
    bounds = np.stack([start, stop], axis=-1).ravel()
    reduced = operation.reduceat(np.append(values, 0), bounds)[::2]  # the odd entries lie between the spans
    return np.where(stop > start, reduced.reshape(start.shape), np.nan)

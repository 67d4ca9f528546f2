"""Training examples of an imputer: random masks over a window, and the targets among the masked points.

Four masks are combined: of single points, of an interval of one series, of an interval of all series (an
outage), and of a whole series. Intervals are `[2, n]` arrays of start and end times, NaN if there is none.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cograph.data import Points
from cograph.features.queries import ValueQueries, make_masked_queries
from cograph.features.series_index import SeriesIndex
from cograph.features.variates import VariateSpec
from cograph.sampling.regions import Regions
from cograph.sampling.targets import Targets, concatenate_targets, sample_non_events
from cograph.sampling.windows import get_context_margin, get_target_span_size

POINT_MASK_RATE_RANGE = (0.05, 0.25)  # each window draws its rate uniformly from this range
INTERVAL_PROBABILITY = 0.08  # for each series
SERIES_DROP_PROBABILITY = 0.06  # for each series
OUTAGE_PROBABILITY = 0.3  # for each window
# Lengths are in the preprocessor's time unit, the typical time delta between points.
MIN_INTERVAL_LENGTH = 2.0
MIN_OUTAGE_LENGTH = 0.25
MAX_INTERVAL_LENGTH = 256
TARGETS_PER_SERIES = 6  # expected among its points in intervals, outages or a dropped series

# The lag features of a query on a dropped series mask its own point, an interval, or all points.
MASK_POINT, MASK_INTERVAL, MASK_ALL = range(3)
LAG_MASK_PROBABILITIES = (0.3, 0.5, 0.2)
UNBOUNDED_PROBABILITY = 0.15  # for each end of that interval, as for missing values at an observation's end


class _PointMasks(NamedTuple):
    """The masks that cover each of `N` points."""

    interval: np.ndarray  # [2, N]
    outage: np.ndarray  # [2, N]
    is_series_dropped: np.ndarray
    is_masked: np.ndarray  # by any mask
    is_target: np.ndarray
    point_mask_rate: np.ndarray


@dataclass
class _MaskSampler:
    """Samples the masks of `W` windows."""

    index: SeriesIndex
    points: Points  # of the windows
    window_index: np.ndarray  # [N]
    target_start: np.ndarray  # [W] the storage span whose points may be targets
    target_stop: np.ndarray
    max_length: np.ndarray  # [W] half the duration of the observation
    rng: np.random.Generator

    def sample_point_masks(self, is_event: np.ndarray) -> _PointMasks:
        """Sample all four masks, and the targets among the masked points. `is_event` has shape `[N]`."""
        preprocessor = self.index.preprocessor
        num_windows = len(self.target_start)
        num_points = len(self.window_index)
        name_count = len(preprocessor.variate_names)
        point_keys = self.window_index * name_count + preprocessor.name_indices[self.points.variate]
        series_keys, series = np.unique(point_keys, return_inverse=True)

        interval = self._sample_group_intervals(
            series_keys // name_count, series, INTERVAL_PROBABILITY, MIN_INTERVAL_LENGTH
        )
        outage = self._sample_group_intervals(
            np.arange(num_windows), self.window_index, OUTAGE_PROBABILITY, MIN_OUTAGE_LENGTH
        )
        is_series_dropped = (self.rng.random(len(series_keys)) < SERIES_DROP_PROBABILITY)[series]
        is_block_masked = is_series_dropped | ~np.isnan(interval[0]) | ~np.isnan(outage[0])
        point_mask_rate = self.rng.uniform(*POINT_MASK_RATE_RANGE, num_windows)[self.window_index]
        is_point_masked = self.rng.random(num_points) < point_mask_rate

        block_size = np.bincount(series, is_block_masked).clip(min=1)[series]
        target_rate = np.maximum(TARGETS_PER_SERIES / block_size, point_mask_rate)
        is_block_target = self.rng.random(num_points) < target_rate
        # Non-events are sampled without block masks, so events must be too.
        is_target = np.where(is_block_masked & ~is_event, is_block_target, is_point_masked)
        is_masked = is_block_masked | is_point_masked
        return _PointMasks(interval, outage, is_series_dropped, is_masked, is_target, point_mask_rate)

    def sample_lag_masks(self, rows: np.ndarray, is_series_dropped: np.ndarray) -> np.ndarray:
        """Sample a `[2, Q]` interval for each target in `rows` whose series is dropped.

        Lag features come from the whole observation, so this mask may extend beyond the window.
        """
        random_types = self.rng.choice(len(LAG_MASK_PROBABILITIES), len(rows), p=LAG_MASK_PROBABILITIES)
        mask_type = np.where(is_series_dropped, random_types, MASK_POINT)
        interval = self._sample_intervals(
            self.points.time[rows], self.window_index[rows], MIN_INTERVAL_LENGTH
        )
        is_unbounded = (mask_type == MASK_ALL) | (self.rng.random(interval.shape) < UNBOUNDED_PROBABILITY)
        interval = np.where(is_unbounded, [[-np.inf], [np.inf]], interval)
        return np.where(mask_type != MASK_POINT, interval, np.nan)

    def _sample_group_intervals(
        self, group_window: np.ndarray, point_group: np.ndarray, probability: float, min_length: float
    ) -> np.ndarray:
        """Sample an interval for each group of points with `probability`, and return that of each point."""
        has_interval = self.rng.random(len(group_window)) < probability
        center_rows = self.rng.integers(self.target_start, self.target_stop)[group_window]
        center = np.where(has_interval, self.index.data.storage.time[center_rows], np.nan)
        interval = self._sample_intervals(center, group_window, min_length, MAX_INTERVAL_LENGTH)[
            :, point_group
        ]
        start_time, end_time = interval
        return np.where((start_time < self.points.time) & (self.points.time < end_time), interval, np.nan)

    def _sample_intervals(
        self, time: np.ndarray, window_index: np.ndarray, min_length: float, max_length: float = np.inf
    ) -> np.ndarray:
        """Sample an interval that contains each `time`, with a log-uniform length."""
        max_ratio = (np.minimum(self.max_length[window_index], max_length) / min_length).clip(min=1)
        length = min_length * max_ratio ** self.rng.random(len(time))
        relative_bounds = self.rng.random(len(time)) - np.array([[1], [0]])
        return time + length * self.index.preprocessor.time_scaler.time_scale * relative_bounds


def sample_masked_windows(
    spec: VariateSpec, window_size: int, index: SeriesIndex, regions: Regions, rng: np.random.Generator
) -> tuple[Points, Targets]:
    """Sample one window in each region. Return its unmasked points and the targets."""
    storage = index.data.storage
    observation_start, observation_stop = index.data.get_spans(regions.observation_index)
    target_start, target_stop = regions.sample_spans(get_target_span_size(window_size), rng)
    margin = get_context_margin(window_size)
    window_start = np.maximum(observation_start, target_start - margin)
    window_stop = np.minimum(observation_stop, target_stop + margin)
    points = index.inputs.encode_variates(storage.take_spans(window_start, window_stop))
    window_index = points.observation
    is_event = spec.is_event[points.variate]

    duration = storage.time[observation_stop - 1] - storage.time[observation_start]
    max_length = duration / 2 / index.preprocessor.time_scaler.time_scale
    sampler = _MaskSampler(index, points, window_index, target_start, target_stop, max_length, rng)
    masks = sampler.sample_point_masks(is_event)
    start_time = storage.time[target_start]
    end_time = storage.time[target_stop - 1]
    is_in_span = (start_time[window_index] <= points.time) & (points.time <= end_time[window_index])
    rows = np.flatnonzero(masks.is_target & is_in_span)

    lag_mask = sampler.sample_lag_masks(rows, masks.is_series_dropped[rows])
    intervals = np.stack([lag_mask, masks.interval[:, rows], masks.outage[:, rows]], axis=1)
    queries = make_masked_queries(
        regions.observation_index[window_index[rows]],
        points.time[rows],
        points.variate[rows].astype(np.int64),
    )
    queries = _extend_masks(queries, np.where(is_event[rows], np.nan, intervals))
    weight = np.where(is_event, 1 / masks.point_mask_rate, 1.0)[rows]
    positives = Targets(window_index[rows], queries, points.value[rows], weight)

    non_events = sample_non_events(spec, start_time, end_time, rng)
    non_event_queries = make_masked_queries(
        regions.observation_index[non_events.interval_index], non_events.time, non_events.variate
    )
    zeros = np.zeros(len(non_events.time))
    negatives = Targets(non_events.interval_index, non_event_queries, zeros, non_events.weight)
    return points.where(~masks.is_masked), concatenate_targets([positives, negatives])


def _extend_masks(queries: ValueQueries, intervals: np.ndarray) -> ValueQueries:
    """Extend each query's mask to cover its `[2, K, Q]` intervals."""
    start_times, end_times = intervals
    return queries._replace(
        mask_start=np.fmin.reduce([queries.mask_start, *start_times]),
        mask_end=np.fmax.reduce([queries.mask_end, *end_times]),
    )

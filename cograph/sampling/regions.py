"""The time ranges of observations from which training or validation targets are sampled."""

from typing import NamedTuple, Self

import numpy as np

from cograph.data import Observations
from cograph.data.points import searchsorted_spans

SPREAD_VALIDATION_FRACTION = 0.12  # of an observation's points, in ranges spread over it
MAX_VALIDATION_RANGES = 16
FINAL_VALIDATION_FRACTION = 0.2  # of an observation's points, at its end


class Regions(NamedTuple):
    """`R` time ranges of observations, whose points may be targets."""

    observation_index: np.ndarray
    start_time: np.ndarray  # exclusive
    end_time: np.ndarray  # inclusive
    start: np.ndarray  # the range's points are `start:stop` of the data set's storage
    stop: np.ndarray

    @classmethod
    def from_bounds(cls, data: Observations, bounds: np.ndarray | None) -> Self:
        """Create the non-empty regions of `[G, R, 2]` start and end times, or of whole observations."""
        if bounds is None:
            bounds = np.tile([-np.inf, np.inf], (len(data), 1, 1))
        observation_index = np.arange(len(data)).repeat(bounds.shape[1])
        start_time, end_time = bounds.reshape(-1, 2).T
        spans = data.get_spans(observation_index)
        start = searchsorted_spans(data.storage.time, *spans, start_time)
        stop = searchsorted_spans(data.storage.time, *spans, end_time)
        _, last_time = data.get_time_bounds()
        end_time = np.minimum(end_time, last_time[observation_index])
        return cls(observation_index, start_time, end_time, start, stop).select(np.flatnonzero(stop > start))

    @property
    def num_regions(self) -> int:
        """The number of regions."""
        return len(self.start)

    @property
    def sizes(self) -> np.ndarray:
        """`[R]` the number of points in each region."""
        return self.stop - self.start

    def select(self, indices: np.ndarray) -> Self:
        """Return the regions at `indices`."""
        return type(self)(*(column[indices] for column in self))

    def drop_duplicates(self) -> Self:
        """Return each region once, in storage order."""
        _, first_indices = np.unique(self.start, return_index=True)
        return self.select(first_indices)

    def sample_spans(self, max_size: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Sample the start and stop of at most `max_size` consecutive points in each region.

        A span is centred on a uniformly drawn point and then shifted into the region, so that the points at
        the region's ends are not undersampled.
        """
        size = np.minimum(self.sizes, max_size)
        start = (rng.integers(self.start, self.stop) - size // 2).clip(self.start, self.stop - size)
        return start, start + size


def make_spread_validation_bounds(data: Observations, capacity: float) -> np.ndarray:
    """Return `[G, R, 2]` evenly spaced validation ranges.

    `capacity` is the number of ranges of the preferred length that fit into the longest observation.
    """
    start, stop = data.get_spans()
    range_count = int(np.clip(SPREAD_VALIDATION_FRACTION * capacity, 1, MAX_VALIDATION_RANGES))
    centers = np.arange(range_count)[:, None] + 0.5
    fractions = (centers + np.array([-0.5, 0.5]) * SPREAD_VALIDATION_FRACTION) / range_count
    non_empty = np.flatnonzero(stop > start)
    sizes = (stop - start)[non_empty, None, None]
    rows = start[non_empty, None, None] + (sizes * fractions).astype(np.int64)
    bounds = np.zeros((len(data), range_count, 2))
    bounds[non_empty] = data.storage.time[rows]
    return bounds


def make_final_validation_bounds(data: Observations) -> np.ndarray:
    """Return the `[G, 1, 2]` validation range at the end of each observation.

    The range is empty if it would leave fewer than two distinct times for training.
    """
    start, stop = data.get_spans()
    first_time, last_time = data.get_time_bounds()
    last_training_row = stop - 1 - (FINAL_VALIDATION_FRACTION * (stop - start)).astype(np.int64)
    has_duration = last_time > first_time
    split_time = np.full(len(data), np.inf)
    split_time[has_duration] = data.storage.time[last_training_row[has_duration]]
    split_time[split_time == first_time] = np.inf
    return np.stack([split_time, np.full(len(data), np.inf)], axis=1)[:, None]


def invert_bounds(bounds: np.ndarray) -> np.ndarray:
    """Return the `[G, R + 1, 2]` time ranges before, between and after `[G, R, 2]` sorted ranges."""
    edges = bounds.reshape(len(bounds), -1)
    edges = np.pad(edges, ((0, 0), (1, 1)), constant_values=((0, 0), (-np.inf, np.inf)))
    return edges.reshape(len(bounds), -1, 2)

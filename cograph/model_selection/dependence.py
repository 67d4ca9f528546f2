"""Which rows of a data set depend on each other. Every split and every bootstrap is derived from this."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from cograph.data import Observations
from cograph.data.points import sizes_to_ptr
from cograph.model_selection.shared_readings import align_observations
from cograph.model_selection.time_steps import ObservationSpans

MAX_SEQUENCE_FRACTION = 0.5  # a sequence with more of the rows cannot be held out whole
# Labels count as independent at the lag where they differ by this fraction of what shuffled labels do.
INDEPENDENT_DIFFERENCE_FRACTION = 0.85
LAG_COUNT = 30


@dataclass(frozen=True)
class RowDependence:
    """The dependence among `G` rows, which are observations or queries.

    A *sequence* is one observation with all its queries, or a chain of observations that share readings.
    Splits keep groups whole where they can, and otherwise divide sequences into blocks of time.

    Attributes:
        groups: `[G]` the declared groups, merged where they share a sequence. None if no rows are dependent.
        sequence: `[G]` the code of each row's sequence.
        start: `[G]` the position of the row's first point, on an axis where sequences follow each other. Of
            rows that see a growing history, only the last point counts.
        stop: `[G]` the position after its last point.
        has_declared_groups: Whether the user gave groups.
    """

    groups: np.ndarray | None
    sequence: np.ndarray
    start: np.ndarray
    stop: np.ndarray
    has_declared_groups: bool

    @classmethod
    def from_rows(cls, data: Observations, groups: np.ndarray | None) -> Self:
        """Find the dependence among the rows of `data`, which has one query for each and the `[G]` groups."""
        spans = ObservationSpans.from_rows(data)
        alignment = align_observations(data, spans.start, spans.stop)
        sequence = alignment.sequence[spans.observation_index]
        start, stop = data.get_spans() + alignment.shift[spans.observation_index]
        is_history = pd.Series(stop).groupby([sequence, start]).transform("nunique").to_numpy() > 1
        start = np.where(is_history | (start == stop), stop - 1, start)

        sequence_start = pd.Series(start).groupby(sequence).min().to_numpy()
        sequence_stop = pd.Series(stop).groupby(sequence).max().to_numpy()
        offset = (sizes_to_ptr(sequence_stop - sequence_start)[:-1] - sequence_start)[sequence]
        return cls(
            _merge_groups(groups, sequence), sequence, start + offset, stop + offset, groups is not None
        )

    def __len__(self) -> int:
        return len(self.sequence)

    def __getitem__(self, rows: np.ndarray) -> "RowDependence":
        groups = None if self.groups is None else self.groups[rows]
        return RowDependence(
            groups, self.sequence[rows], self.start[rows], self.stop[rows], self.has_declared_groups
        )

    @cached_property
    def order(self) -> np.ndarray:
        """The rows, sorted by sequence and time."""
        return self.stop.argsort(kind="stable")

    @property
    def requires_blocks(self) -> bool:
        """Whether most rows are in one sequence, and the user declared no groups to hold out in its place."""
        largest_size = np.bincount(self.sequence).max()
        if self.groups is None or largest_size < 2:
            return False
        if self.has_declared_groups and len(pd.unique(self.groups)) > 1:
            return False
        return bool(self.has_declared_groups or largest_size > MAX_SEQUENCE_FRACTION * len(self))

    def assign_blocks(self, block_count: int) -> np.ndarray:
        """Return the `[G]` index of each row's block. Blocks are consecutive and have equally many rows."""
        blocks = np.empty(len(self), np.int64)
        blocks[self.order] = np.arange(len(self)) * block_count // len(self)
        return blocks

    def count_overlapping_rows(self) -> int:
        """Return how many earlier rows a row shares points with, on average."""
        earlier_count = self.stop[self.order].searchsorted(self.start[self.order], "right")
        return int(np.ceil((np.arange(len(self)) - earlier_count).mean()))

    def estimate_correlation_length(self, y: Any) -> int:
        """Return over how many consecutive rows of a sequence the `[G, ...]` labels stay correlated."""
        if y is None:
            return 0
        sequence = self.sequence[self.order]
        lags = np.unique(np.geomspace(1, max(len(self) // 2, 1), LAG_COUNT).astype(np.int64))
        lengths = [0]
        for column in y.reshape(len(y), -1)[self.order].T:
            ranks, _ = pd.factorize(column, sort=True)
            shuffled_difference = np.abs(ranks - np.random.default_rng(0).permutation(ranks)).mean()
            for lag in lags:
                differences = np.abs(ranks[lag:] - ranks[:-lag])[sequence[lag:] == sequence[:-lag]]
                if differences.sum() >= INDEPENDENT_DIFFERENCE_FRACTION * shuffled_difference * len(
                    differences
                ):
                    break
                lengths.append(int(lag))
        return max(lengths)

    def find_grouped_rows(self, mask: np.ndarray) -> np.ndarray:
        """Return the `[G]` mask of the rows whose group has a row in `mask`."""
        if self.groups is None:
            return mask
        codes, _ = pd.factorize(self.groups)
        return np.isin(codes, codes[mask])

    def find_adjacent_rows(self, mask: np.ndarray, gap: int) -> np.ndarray:
        """Return the `[G]` mask of the rows that share a point with, or are within `gap` rows of, `mask`."""
        if not mask.any():
            return mask
        order = self.order
        last_stop = np.maximum.accumulate(np.where(mask[order], self.stop[order], 0))
        next_start = np.minimum.accumulate(np.where(mask[order], self.start[order], np.inf)[::-1])[::-1]
        is_adjacent = (self.start[order] < last_stop) | (next_start < self.stop[order])

        rank = np.arange(len(self))
        masked_ranks = pd.Series(rank).where(mask[order]).groupby(self.sequence[order])
        distance = np.fmin(rank - masked_ranks.ffill().to_numpy(), masked_ranks.bfill().to_numpy() - rank)
        result = np.empty(len(self), bool)
        result[order] = is_adjacent | (distance <= gap)
        return result


def _merge_groups(groups: np.ndarray | None, sequence: np.ndarray) -> np.ndarray | None:
    """Return the connected components of the rows that share a group or a sequence."""
    sequence_count = sequence.max(initial=-1) + 1
    if sequence_count == len(sequence):
        return groups
    if groups is None:
        return sequence
    group_nodes = sequence_count + pd.factorize(groups)[0]
    node_count = group_nodes.max() + 1
    graph = coo_array((np.ones(len(sequence)), (sequence, group_nodes)), shape=(node_count, node_count))
    _, components = connected_components(graph, directed=False)
    return components[sequence]

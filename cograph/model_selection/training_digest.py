"""A model's record of the rows that it was trained on, as hashes of their readings."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from cograph.data import Observations
from cograph.data.points import sizes_to_ptr, split_into_chunks
from cograph.model_selection.time_steps import (
    ObservationSpans,
    RangeHasher,
    TimeSteps,
    compute_singleton_surprisal,
    compute_surprisal,
    discount_repetitions,
    hash_time_steps,
)

MAX_RECORDED_ROWS = 4_096
MAX_KEY = 2**64 - 1
WINDOW_STEPS = 8
# A hash is recorded if its readings have this much more information than is needed to number the candidates.
ROW_MARGIN_BITS = 8
WINDOW_MARGIN_BITS = 24
NO_FOLD = -1


class _HashedRows(NamedTuple):
    """Some rows of a data set, as ranges `start:stop` of the steps of their observations."""

    rows: np.ndarray
    start: np.ndarray
    stop: np.ndarray
    is_history: np.ndarray  # the row has the earlier rows' points too, so only its end is its own
    hasher: RangeHasher
    steps: TimeSteps

    def compute_cumulative_bits(self) -> np.ndarray:
        """Return the `[S + 1]` information in the steps before each."""
        keys = self.steps.key
        bits = np.maximum(compute_surprisal(keys), compute_singleton_surprisal(keys))
        return np.append(0, discount_repetitions(self.steps, bits).cumsum())


@dataclass(frozen=True)
class TrainingDigest:
    """Recognises the rows of one fit by their readings, whatever their ids, times and order.

    It holds no id, time or value, and at most three 64-bit hashes for each of `MAX_RECORDED_ROWS` rows.

    Attributes:
        variates: The names of the variates whose points are hashed.
        row_keys: The sorted hashes of all the readings of a row.
        row_folds: The validation fold of each of those rows, or `NO_FOLD`.
        window_keys: The hashes of the first and the last steps of rows, which find partial copies.
        max_key: Only rows with a hash up to this are recorded, which samples large data.
        member_folds: The fold that each ensemble member did not train on. None if it trained on no row.
    """

    variates: list[str]
    row_keys: np.ndarray
    row_folds: np.ndarray
    window_keys: np.ndarray
    max_key: int
    member_folds: list[int | None]

    @classmethod
    def from_rows(
        cls, data: Observations, variates: list[str], folds: np.ndarray, member_folds: list[int | None]
    ) -> Self:
        """Record the rows of `data`, whose `[G]` validation folds are `folds`."""
        row_keys = np.zeros(len(data), np.uint64)  # 0 where there is too little information
        window_keys = np.zeros((2, len(data)), np.uint64)
        for chunk in _hash_rows(data, variates):
            bits = chunk.compute_cumulative_bits()
            is_informative = bits[chunk.stop] - bits[chunk.start] >= np.log2(len(data)) + ROW_MARGIN_BITS
            row_keys[chunk.rows] = chunk.hasher.hash_ranges(chunk.start, chunk.stop) * is_informative
            last_start = np.maximum(chunk.stop - WINDOW_STEPS, chunk.start)
            first_start = np.where(chunk.is_history, last_start, chunk.start)
            for keys, start in zip(window_keys, (first_start, last_start), strict=True):
                stop = np.minimum(start + WINDOW_STEPS, chunk.stop)
                is_informative = bits[stop] - bits[start] >= np.log2(len(bits)) + WINDOW_MARGIN_BITS
                keys[chunk.rows] = chunk.hasher.hash_ranges(start, stop) * is_informative

        distinct_keys = np.unique(row_keys[row_keys > 0])
        is_sampled = len(distinct_keys) > MAX_RECORDED_ROWS
        max_key = int(distinct_keys[MAX_RECORDED_ROWS - 1]) if is_sampled else MAX_KEY
        is_recorded = (row_keys > 0) & (row_keys <= max_key)
        fold_range = pd.Series(folds[is_recorded]).groupby(row_keys[is_recorded]).agg(["min", "max"])
        row_folds = fold_range["min"].where(fold_range["min"] == fold_range["max"], NO_FOLD).to_numpy()
        window_keys = window_keys[:, is_recorded & _is_trained(folds, member_folds)]
        window_keys = np.unique(window_keys[window_keys > 0])
        return cls(variates, distinct_keys[:MAX_RECORDED_ROWS], row_folds, window_keys, max_key, member_folds)

    def select_members(self, members: Sequence[int | None]) -> Self:
        """Return the digest for an ensemble that began with these `members`. None is a new network."""
        folds = [None if member is None else self.member_folds[member] for member in members]
        return replace(self, member_folds=folds)

    def find_trained_rows(self, data: Observations) -> np.ndarray:
        """Return `[members, G]` whether a member trained on a row of `data`: 1, 0, or NaN if unknown."""
        folds = np.full(len(data), NO_FOLD)
        is_found = np.zeros(len(data), bool)
        is_decidable = np.zeros(len(data), bool)
        row_index = pd.Index(self.row_keys)
        window_index = pd.Index(self.window_keys)
        for chunk in _hash_rows(data, self.variates):
            keys = chunk.hasher.hash_ranges(chunk.start, chunk.stop)
            position = row_index.get_indexer(pd.Index(keys))
            folds[chunk.rows] = np.append(self.row_folds, NO_FOLD)[position]

            window_keys = pd.Index(chunk.hasher.hash_windows(WINDOW_STEPS))
            hit_counts = sizes_to_ptr(window_index.get_indexer(window_keys) >= 0)
            stop = (chunk.stop - WINDOW_STEPS + 1).clip(min=0)
            start = np.where(chunk.is_history, np.maximum(stop - 1, chunk.start), chunk.start)
            is_found[chunk.rows] = (position >= 0) | (hit_counts[stop] > hit_counts[np.minimum(start, stop)])

            bits = chunk.compute_cumulative_bits()
            is_informative = bits[chunk.stop] - bits[chunk.start] >= np.log2(len(data)) + ROW_MARGIN_BITS
            is_decidable[chunk.rows] = is_informative & (keys <= self.max_key)
            if (is_found[chunk.rows] & (keys > self.max_key)).any():
                # These are not the training rows themselves, so their hashes do not tell which were sampled.
                is_decidable[chunk.rows] = False
        is_known = is_found | is_decidable | ~is_found.any()
        is_trained = np.array([is_found & _is_trained(folds, [fold]) for fold in self.member_folds])
        has_trained = np.array([[fold is not None] for fold in self.member_folds])
        return np.where(is_known | ~has_trained, is_trained, np.nan)


def find_trained_rows(digests: Sequence[TrainingDigest], data: Observations) -> np.ndarray:
    """Return the `[members, G]` mask of the rows of `data` that each member may have trained on.

    An unknown row is judged by the known rows before and after it in its observation, or else is included.
    """
    masks = []
    for digest in digests:
        by_observation = pd.DataFrame(digest.find_trained_rows(data).T).groupby(data.rows)
        masks.append(np.fmax(by_observation.ffill().to_numpy(), by_observation.bfill().to_numpy()).T != 0)
    return np.any(masks, axis=0)


def estimate_trained_fraction(digests: Sequence[TrainingDigest], data: Observations) -> float:
    """Return the largest fraction of the rows of `data` that one fit used for training."""
    fractions = [0.0]
    for digest in digests:
        is_trained = digest.find_trained_rows(data).max(axis=0)
        known = is_trained[~np.isnan(is_trained)]
        fractions.append(known.sum() / max(len(known), 1))
    return max(fractions)


def _is_trained(folds: np.ndarray, member_folds: list[int | None]) -> np.ndarray:
    """Return the mask of the rows in `folds` that any of the members trained on."""
    held_out = np.array([fold for fold in set(member_folds) if fold is not None], np.int64)
    return (folds[:, None] != held_out).any(axis=1)


def _hash_rows(data: Observations, variates: list[str]) -> Iterator[_HashedRows]:
    """Hash the rows of `data` in chunks of observations, so that memory does not grow with the data."""
    spans = ObservationSpans.from_rows(data)
    row_start, row_stop = data.get_spans()
    has_several_rows = np.bincount(spans.observation_index)[spans.observation_index] > 1
    query_times = data.query_times
    is_history = has_several_rows & (query_times is not None and query_times.start is None)
    order = spans.observation_index.argsort(kind="stable")
    ptr = sizes_to_ptr(np.bincount(spans.observation_index))
    for chunk in split_into_chunks(spans.stop - spans.start):
        rows = order[ptr[chunk[0]] : ptr[chunk[-1] + 1]]
        steps = hash_time_steps(data, spans.start[chunk], spans.stop[chunk], set(variates))
        start = steps.point_index.searchsorted(row_start[rows])
        stop = steps.point_index.searchsorted(row_stop[rows])
        yield _HashedRows(rows, start, stop, is_history[rows], RangeHasher(steps.key), steps)

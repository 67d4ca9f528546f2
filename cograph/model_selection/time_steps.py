"""Hashes of the readings at each time of an observation, by which copies of readings are recognised.

Model files store these hashes, so a change to them needs a new format version.
"""

import hashlib
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from cograph.data import Observations
from cograph.data.points import expand_spans, sizes_to_ptr, split_into_chunks

POLYNOMIAL_BASE = 0x9E3779B97F4A7C15  # odd, so that it has an inverse modulo 2**64
CHUNK_POINTS = 1 << 18


class ObservationSpans(NamedTuple):
    """The `n` distinct observations of a data set that may have several rows for each.

    Attributes:
        observation_index: `[G]` the observation of each row. Observations are in the order of the storage.
        start: `[n]` the index in the storage of the first point that any of its rows has.
        stop: `[n]` the index after the last one.
    """

    observation_index: np.ndarray
    start: np.ndarray
    stop: np.ndarray

    @classmethod
    def from_rows(cls, data: Observations) -> Self:
        """Return the spans that the rows of `data` cover."""
        _, first_rows, observation_index = np.unique(data.rows, return_index=True, return_inverse=True)
        row_start, row_stop = data.get_spans()
        start = row_start[first_rows]
        stop = row_stop[first_rows]
        np.minimum.at(start, observation_index, row_start)
        np.maximum.at(stop, observation_index, row_stop)
        return cls(observation_index, start, stop)


class TimeSteps(NamedTuple):
    """The `S` steps of `n` observations. A step is all the points of one observation at one time.

    Attributes:
        ptr: `[n + 1]` the offsets of each observation's steps.
        time: `[S]` the time.
        key: `[S]` the uint64 hash of the variates' names and the values, without the time.
        point_index: `[S]` the index in the storage of the step's first point.
        size: `[S]` the number of points.
    """

    ptr: np.ndarray
    time: np.ndarray
    key: np.ndarray
    point_index: np.ndarray
    size: np.ndarray

    @property
    def rank(self) -> np.ndarray:
        """`[S]` the position of each step in its observation."""
        return np.arange(len(self.key)) - self.ptr[:-1].repeat(np.diff(self.ptr))

    def where(self, mask: np.ndarray) -> "TimeSteps":
        """Return the same observations with only the steps in the `[S]` mask."""
        return TimeSteps(sizes_to_ptr(mask)[self.ptr], *(column[mask] for column in self[1:]))


class RangeHasher:
    """The polynomial hash of any range of the `[S]` `keys` in constant time, whatever its position."""

    def __init__(self, keys: np.ndarray) -> None:
        inverse_base = pow(POLYNOMIAL_BASE, -1, 2**64)
        self.inverse_powers = np.full(len(keys) + 1, inverse_base, np.uint64).cumprod()
        self.prefix_sums = np.zeros(len(keys) + 1, np.uint64)
        self.prefix_sums[1:] = (keys * np.full(len(keys), POLYNOMIAL_BASE, np.uint64).cumprod()).cumsum()

    def hash_ranges(self, start: np.ndarray | slice, stop: np.ndarray | slice) -> np.ndarray:
        """Return the hash of each range `start[i]:stop[i]`."""
        return (self.prefix_sums[stop] - self.prefix_sums[start]) * self.inverse_powers[start]

    def hash_windows(self, length: int) -> np.ndarray:
        """Return the hash of the `length` keys from each position, across the bounds of observations."""
        return self.hash_ranges(slice(None, -length), slice(length, None))


def hash_time_steps(
    data: Observations, start: np.ndarray, stop: np.ndarray, variates: Collection[str] | None = None
) -> TimeSteps:
    """Return the steps of the `[n]` spans of `data.storage`, with only the points of `variates` if given."""
    variate_keys = _hash_names(data.variates)
    is_included = np.array([variates is None or str(name) in variates for name in data.variates], bool)
    states = [data.states.get(name, []) for name in data.variates]
    state_ptr = sizes_to_ptr(np.array([len(names) for names in states], np.int64))
    state_keys = _hash_names(name for names in states for name in names)
    has_states = np.diff(state_ptr) > 0

    chunks = []
    for chunk in split_into_chunks(stop - start, CHUNK_POINTS):
        point_index = expand_spans(start[chunk], stop[chunk])
        observation_index = np.arange(len(chunk)).repeat(stop[chunk] - start[chunk])
        mask = is_included[data.storage.variate[point_index]]
        point_index = point_index[mask]
        observation_index = observation_index[mask]
        time = data.storage.time[point_index]
        variate = data.storage.variate[point_index]
        value = data.storage.value[point_index]

        value_keys = encode_floats(value)
        is_state = has_states[variate]
        value_keys[is_state] = state_keys[state_ptr[variate[is_state]] + value[is_state].astype(np.int64)]
        is_first = (np.diff(observation_index, prepend=-1) != 0) | (np.diff(time, prepend=np.nan) != 0)
        first = np.flatnonzero(is_first)
        keys = np.add.reduceat(mix_bits(value_keys + variate_keys[variate]), first)
        step_counts = np.bincount(observation_index[first], minlength=len(chunk))
        chunks.append((step_counts, time[first], keys, point_index[first], np.diff(first, append=len(time))))
    step_counts, *columns = map(np.concatenate, zip(*chunks, strict=True))
    return TimeSteps(sizes_to_ptr(step_counts), *columns)


def encode_floats(values: np.ndarray) -> np.ndarray:
    """Return the bits of `values` in float32 as uint64, so that a file's precision does not matter."""
    with np.errstate(over="ignore"):
        return (values.astype(np.float32) + 0).view(np.uint32).astype(np.uint64)  # -0.0 + 0 is 0.0


def mix_bits(keys: np.ndarray) -> np.ndarray:
    """Return SplitMix64's finaliser of the uint64 `keys`."""
    keys = (keys ^ (keys >> 30)) * 0xBF58476D1CE4E5B9
    keys = (keys ^ (keys >> 27)) * 0x94D049BB133111EB
    return keys ^ (keys >> 31)


def compute_surprisal(keys: np.ndarray) -> np.ndarray:
    """Return the information in bits of each of `keys`, from its frequency among them."""
    codes, _ = pd.factorize(keys)
    return np.log2(len(keys) / np.bincount(codes))[codes]


def compute_singleton_surprisal(keys: np.ndarray) -> np.ndarray:
    """Return the Good-Turing estimate in bits for each key that occurs once, and 0 for the others.

    A frequency never gives more than `log2(len(keys))` bits, which is far too few for a continuous value.
    """
    codes, _ = pd.factorize(keys)
    counts = np.bincount(codes)
    inverse_probability = len(keys) * (counts == 1).sum() / (2 * (counts == 2).sum() + 2)
    return np.where(counts[codes] == 1, np.log2(max(inverse_probability, 1)), 0)


def discount_repetitions(steps: TimeSteps, surprisal: np.ndarray) -> np.ndarray:
    """Return `surprisal` with 0 bits for a step that repeats the last, and at most 1 for one that toggles."""
    rank = steps.rank
    is_toggle = (steps.key == np.roll(steps.key, 2)) & (rank >= 2)
    is_repetition = (steps.key == np.roll(steps.key, 1)) & (rank >= 1)
    return np.select([is_repetition, is_toggle], [0, np.minimum(surprisal, 1)], surprisal)


def _hash_names(names: Iterable[Any]) -> np.ndarray:
    encoded_names = (str(name).encode(errors="backslashreplace") for name in names)
    return np.array([int.from_bytes(hashlib.sha256(name).digest()[:8]) for name in encoded_names], np.uint64)

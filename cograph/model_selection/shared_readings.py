"""Detection of observations that share readings, such as sliding windows that were given as ids.

Two observations overlap if they agree on every step from the later start to the earlier end, and those steps
hold too much information to agree by chance. Observations that only have some values in common, such as
rounded vital signs or one weather series, disagree somewhere. Times are compared if they tell observations
apart, and values alone are compared too, because a window's times may restart at 0.

Each observation's first informative steps are its *seed*. All steps are looked up among the seeds, and each
hit is verified with one range hash, so the number of comparisons is linear in the number of points.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from scipy.sparse.csgraph import minimum_spanning_tree

from cograph.data import Observations
from cograph.model_selection.time_steps import (
    RangeHasher,
    TimeSteps,
    compute_singleton_surprisal,
    compute_surprisal,
    discount_repetitions,
    encode_floats,
    hash_time_steps,
    mix_bits,
)

EVIDENCE_MARGIN_BITS = 12  # beyond the logarithm of the number of pairs of observations
MAX_SEED_STEPS = 64
MAX_SAMPLED_POINTS = 2_000_000  # larger data is searched in full only if a sample has overlaps
MIN_SAMPLED_OBSERVATIONS = 8
# A series that so many observations have in full is a template, such as a protocol, and not a copied record.
MIN_TEMPLATE_COUNT = 6
MIN_TEMPLATE_FRACTION = 0.1


class Alignment(NamedTuple):
    """The positions of `n` observations in the sequences that they were cut from.

    Attributes:
        sequence: `[n]` a code that overlapping observations share, directly or through others.
        shift: `[n]` what to add to a point's index in the storage, for its position in the sequence.
    """

    sequence: np.ndarray
    shift: np.ndarray


def align_observations(data: Observations, start: np.ndarray, stop: np.ndarray) -> Alignment:
    """Find the overlaps among the observations at the `[n]` sorted spans of `data.storage`."""
    order = np.random.default_rng(0).permutation(len(start))
    sample_size = (stop - start)[order].cumsum().searchsorted(MAX_SAMPLED_POINTS, "right")
    sample = np.sort(order[: max(sample_size, MIN_SAMPLED_OBSERVATIONS)])
    links = _find_links(data, start[sample], stop[sample])
    if links.size and len(sample) < len(start):
        links = _find_links(data, start, stop)
    return _align_links(links, len(start))


def _find_links(data: Observations, start: np.ndarray, stop: np.ndarray) -> np.ndarray:
    """Return `[3, links]` two observations that overlap, and the second's shift relative to the first's."""
    links = [np.zeros((3, 0), np.int64)]
    if (stop > start).sum() < 2:
        return links[0]
    steps = _trim_partial_steps(hash_time_steps(data, start, stop))
    min_bits = 2 * np.log2(len(start)) + EVIDENCE_MARGIN_BITS
    value_bits = compute_surprisal(steps.key)
    links += _match_seeds(steps, discount_repetitions(steps, value_bits), min_bits)

    start_bits = compute_surprisal(steps.time[steps.rank == 0])
    if len(start_bits) and start_bits.min() >= 1:  # no start time is that of most observations
        dated_keys = mix_bits(steps.key + mix_bits((steps.time + 0).view(np.uint64)))
        codes, unique_keys = pd.factorize(dated_keys)
        distinct_readings = np.empty_like(unique_keys)
        distinct_readings[codes] = steps.key
        value_bits = np.maximum(value_bits, compute_singleton_surprisal(distinct_readings)[codes])
        interval_bits = compute_surprisal(encode_floats(np.diff(steps.time, prepend=0))) * (steps.rank > 0)
        bits = discount_repetitions(steps, value_bits) + interval_bits
        links += _match_seeds(steps._replace(key=dated_keys), bits, min_bits - start_bits.min())
    return np.hstack(links)


def _trim_partial_steps(steps: TimeSteps) -> TimeSteps:
    """Remove a first or last step with fewer points than its neighbour, which a cut may have divided."""
    has_neighbour = np.diff(steps.ptr) > 1
    first = steps.ptr[:-1][has_neighbour]
    last = steps.ptr[1:][has_neighbour] - 1
    mask = np.ones(len(steps.key), bool)
    mask[first] &= steps.size[first] >= steps.size[first + 1]
    mask[last] &= steps.size[last] >= steps.size[last - 1]
    return steps.where(mask)


def _find_templates(observation_keys: np.ndarray) -> np.ndarray:
    codes, _ = pd.factorize(observation_keys)
    return np.bincount(codes)[codes] >= max(MIN_TEMPLATE_COUNT, MIN_TEMPLATE_FRACTION * len(codes))


def _match_seeds(steps: TimeSteps, bits: np.ndarray, min_bits: float) -> Iterator[np.ndarray]:
    """Yield the links whose shared steps have at least `min_bits` of the `[S]` `bits`."""
    start = steps.ptr[:-1]
    stop = steps.ptr[1:]
    cumulative_bits = np.append(0, bits.cumsum())
    seed_stop = cumulative_bits.searchsorted(cumulative_bits[start] + min_bits)
    # A power of two, so that a few passes serve all observations.
    seed_length = 2 ** np.log2((seed_stop - start).clip(1, MAX_SEED_STEPS)).astype(np.int64)
    hasher = RangeHasher(steps.key)
    has_seed = (seed_stop <= stop) & ~_find_templates(hasher.hash_ranges(start, stop))
    for length in np.unique(seed_length[has_seed]):
        window_keys = hasher.hash_windows(length)
        seeds = pd.Series(seed_stop[has_seed & (seed_length == length)] - length)
        seeds.index = pd.Index(window_keys[seeds])
        seeds = seeds[~seeds.index.duplicated()]
        seed_index = seeds.index.get_indexer(pd.Index(window_keys))
        hit = np.flatnonzero(seed_index >= 0)
        seed = seeds.to_numpy()[seed_index[hit]]
        first = stop.searchsorted(hit, "right")
        second = stop.searchsorted(seed, "right")
        before = np.minimum(hit - start[first], seed - start[second])
        after = np.minimum(stop[first] - hit, stop[second] - seed)
        is_link = first != second
        is_link &= cumulative_bits[seed + after] - cumulative_bits[seed - before] >= min_bits
        shared_key = hasher.hash_ranges(seed - before, seed + after)
        is_link &= hasher.hash_ranges(hit - before, hit + after) == shared_key
        yield np.stack([first, second, steps.point_index[hit] - steps.point_index[seed]])[:, is_link]


def _align_links(links: np.ndarray, count: int) -> Alignment:
    """Propagate the shifts along a spanning forest of the links among `count` observations."""
    first, second, _ = links
    _, distinct = np.unique(first * count + second, return_index=True)
    # Each weight is the link's index from 1, which identifies the links of the forest.
    # SciPy 1.16's spanning tree takes only int32 indices.
    coordinates = first[distinct].astype(np.int32), second[distinct].astype(np.int32)
    graph = csr_array((distinct + 1, coordinates), shape=(count, count))
    forest = links[:, minimum_spanning_tree(graph).data.astype(np.int64) - 1]
    neighbours = defaultdict(list)
    for source, target, relative_shift in forest.T.tolist():
        neighbours[source].append((target, relative_shift))
        neighbours[target].append((source, -relative_shift))

    sequence = np.arange(count)
    shift = np.zeros(count, np.int64)
    for root in list(neighbours):
        stack = [root]
        while stack:
            source = stack.pop()
            for target, relative_shift in neighbours.pop(source, []):
                if target in neighbours:
                    sequence[target] = root
                    shift[target] = shift[source] + relative_shift
                    stack.append(target)
    return Alignment(pd.factorize(sequence)[0], shift)

"""Exact order statistics of each series of a chunked batch, in bounded memory."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from cograph.data import POINT, series_of
from cograph.data.chunked_batch import ChunkedBatch
from cograph.data.points import split_into_chunks
from cograph.nn.chunk_pass import ChunkPass

MAX_BLOCK_POINTS = 1 << 18
MAX_SIGNAL_LAG = 2  # the number of earlier points of its series on which a point's signal may depend
DIGIT_BITS = 16  # a float32 has two digits
NUM_DIGITS = 1 << DIGIT_BITS
SIGN_BIT = np.uint32(1 << 31)

SignalFunction = Callable[[HeteroData], Tensor]  # returns `[K, N]` signals, sorted by series and time


@torch.no_grad()
def select_series_ranks(batch: ChunkedBatch, compute_signals: SignalFunction, ranks: Tensor) -> Tensor:
    """Return `[K, S, R]`: the values that `K` signals have at the `[S, R]` `ranks` when sorted by series.

    Those of an empty series are 0. A series longer than a block takes two passes, which resolve float32.
    """
    index = batch.index
    sizes = index.sizes
    series_ranks = ranks.numpy(force=True)
    selected: dict[int, np.ndarray] = {}
    nonempty = np.flatnonzero(sizes)
    for group in split_into_chunks(sizes[nonempty], MAX_BLOCK_POINTS):
        series = nonempty[group]
        start = index.ptr[series[0]]
        stop = index.ptr[series[-1] + 1]
        if stop - start > MAX_BLOCK_POINTS:
            iter_blocks = partial(_iter_signal_blocks, batch, compute_signals, start, stop)
            selected[series[0]] = _select_by_radix(iter_blocks, series_ranks[series[0]])
            continue
        signals = _load_signals(batch, compute_signals, start, stop)
        for number, series_signals in zip(
            series, np.split(signals, index.ptr[series[1:]] - start, axis=1), strict=True
        ):
            selected[number] = np.sort(series_signals)[:, series_ranks[number]]
    values = np.stack(list(selected.values()), axis=1)
    out = np.zeros((len(values), *ranks.shape), values.dtype)
    out[:, nonempty] = values
    return torch.from_numpy(out).to(batch.device)


def compute_series_medians(batch: ChunkedBatch) -> Tensor:
    """Return the median value of each series, `[S]`."""

    def sort_values(graph: HeteroData) -> Tensor:
        return graph[POINT].x[series_of(graph, batch.index.num_variates).order, :1].T

    sizes = torch.from_numpy(batch.index.sizes)
    ranks = torch.stack([(sizes - 1) // 2, sizes // 2], dim=1)
    return select_series_ranks(batch, sort_values, ranks).mean((0, 2))


def _load_signals(batch: ChunkedBatch, compute_signals: SignalFunction, start: int, stop: int) -> np.ndarray:
    """Return the signals of the positions `start:stop` in the order of the series."""
    rows = np.sort(batch.index.order[start:stop]).astype(np.int64)
    return ChunkPass(batch, rows).run_function(compute_signals).numpy(force=True)


def _iter_signal_blocks(
    batch: ChunkedBatch, compute_signals: SignalFunction, start: int, stop: int
) -> Iterator[np.ndarray]:
    """Yield the signals of the series at the positions `start:stop`."""
    for block_start in range(start, stop, MAX_BLOCK_POINTS):
        lag = min(MAX_SIGNAL_LAG, block_start - start)
        block_stop = min(block_start + MAX_BLOCK_POINTS, stop)
        yield _load_signals(batch, compute_signals, block_start - lag, block_stop)[:, lag:]


def _select_by_radix(iter_blocks: Callable[[], Iterator[np.ndarray]], ranks: np.ndarray) -> np.ndarray:
    """Return the `[K, R]` values at `ranks` among the columns of all `[K, n]` blocks."""
    high_counts = sum(
        np.stack([np.bincount(keys >> DIGIT_BITS, minlength=NUM_DIGITS) for keys in _encode_keys(block)])
        for block in iter_blocks()
    )
    digits_and_ranks = [_locate_ranks(counts, ranks) for counts in np.asarray(high_counts)]
    high_digits, remaining_ranks = np.stack(digits_and_ranks, axis=1)  # each [K, R]

    # Ranks with the same high digit share a histogram of the low digit.
    signal_index = np.arange(len(high_digits))[:, None]
    histogram_index = np.full((len(high_digits), NUM_DIGITS), -1, np.int16)
    histogram_index[signal_index, high_digits] = np.arange(high_digits.size).reshape(high_digits.shape)
    low_counts = np.zeros((high_digits.size, NUM_DIGITS), np.int32)
    for block in iter_blocks():
        keys = _encode_keys(block)
        histogram = histogram_index[signal_index, keys >> DIGIT_BITS]
        is_candidate = histogram >= 0
        np.add.at(low_counts, (histogram[is_candidate], keys[is_candidate] % NUM_DIGITS), np.int32(1))

    keys = high_digits << DIGIT_BITS
    for position, histogram in np.ndenumerate(histogram_index[signal_index, high_digits]):
        low_digit, _ = _locate_ranks(low_counts[histogram], remaining_ranks[position])
        keys[position] += low_digit
    return _decode_keys(keys.astype(np.uint32))


def _locate_ranks(counts: np.ndarray, ranks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the bin of the histogram `counts` that holds each of `ranks`, and the rank within that bin."""
    stops = counts.cumsum()
    bins = stops.searchsorted(ranks, "right")
    return bins, ranks - (stops - counts)[bins]


def _encode_keys(values: np.ndarray) -> np.ndarray:
    """Return uint32 keys that have the order of the float32 `values`."""
    bits = values.astype(np.float32).view(np.uint32)
    return np.where(bits >= SIGN_BIT, ~bits, bits | SIGN_BIT)


def _decode_keys(keys: np.ndarray) -> np.ndarray:
    return np.where(keys >= SIGN_BIT, keys ^ SIGN_BIT, ~keys).view(np.float32)

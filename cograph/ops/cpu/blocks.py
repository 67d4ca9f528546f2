"""Searches and block means in sorted series, for the lag features of value queries.

Both kernels loop over the queries, and then over each query's thresholds or blocks.
"""

import numpy as np

from cograph.ops.cpu.compiler import kernel

MAX_POINTS_PER_BLOCK = 8  # a longer block is subsampled evenly


@kernel
def find_first_after(
    time: np.ndarray, start: np.ndarray, stop: np.ndarray, thresholds: np.ndarray, out: np.ndarray
) -> None:
    """Fill `out`, `[Q, K]`, with the first index in each query's `time[start:stop]` after each threshold.

    A NaN threshold gives `start`.
    """
    for query in range(len(start)):
        first = start[query]
        last = stop[query] - 1
        mean_rate = (last - first) / (time[last] - time[first]) if last > first else 0.0
        previous_match = last
        for column in range(thresholds.shape[1]):
            threshold = thresholds[query, column]
            if last < first or not threshold >= time[first]:
                out[query, column] = first
            elif threshold >= time[last]:
                out[query, column] = last + 1
            else:
                # Extrapolate from the previous match, bracket by exponential search, and bisect.
                estimate = previous_match + (threshold - time[previous_match]) * mean_rate
                low = int(min(max(estimate, first), last - 1))
                high = low + 1
                width = 1
                while time[low] > threshold:
                    high = low
                    low = max(low - width, first)
                    width *= 2
                while time[high] <= threshold:
                    low = high
                    high = min(high + width, last)
                    width *= 2
                while high - low > 1:
                    middle = (low + high) // 2
                    if time[middle] > threshold:
                        high = middle
                    else:
                        low = middle
                out[query, column] = previous_match = high


@kernel
def compute_block_means(
    time: np.ndarray,
    value: np.ndarray,
    start: np.ndarray,
    stop: np.ndarray,
    category: np.ndarray,
    out_time: np.ndarray,
    out_value: np.ndarray,
) -> None:
    """Fill `out_time` and `out_value`, `[Q, B]`, with the means of each block `start:stop`, or NaN if empty.

    Where `category` is not -1, `out_value` is instead the fraction of the values that equal it.
    """
    for query in range(start.shape[0]):
        for block in range(start.shape[1]):
            first = start[query, block]
            code = category[query, block]
            size = stop[query, block] - first
            count = min(size, MAX_POINTS_PER_BLOCK)
            time_sum = 0.0
            value_sum = 0.0
            for index in range(count):
                row = first + (index if size == count else index * size // MAX_POINTS_PER_BLOCK)
                time_sum += time[row] - time[first]
                value_sum += value[row] if code < 0 else value[row] == code
            out_time[query, block] = time[first] + time_sum / count if size > 0 else np.nan
            out_value[query, block] = value_sum / count if size > 0 else np.nan


def get_sampled_rows(start: np.ndarray, stop: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows that the means of `[B]` blocks are computed from, and the block index of each row."""
    size = (stop - start).clip(min=0)
    block, index = np.nonzero(np.arange(MAX_POINTS_PER_BLOCK) < size[:, None])
    return start[block] + index * size[block] // size[block].clip(max=MAX_POINTS_PER_BLOCK), block

"""Prediction intervals for a variate that was constant in training, from the changes in its history.

The network has no residuals to learn such an interval from, and predicts the nearest value.
"""

import numpy as np
from scipy.special import ndtri

from cograph.features.queries import ValueQueries
from cograph.features.series_index import SeriesIndex

CHANGE_COUNT = 32  # on each side of a query
MAX_CHUNK_QUERIES = 16_384


def compute_quantile_offsets(index: SeriesIndex, queries: ValueQueries, levels: np.ndarray) -> np.ndarray:
    """Return the `[Q, len(levels)]` normal quantiles of the error of each query's nearest value."""
    scale = np.zeros(queries.num_queries)
    for start in range(0, queries.num_queries, MAX_CHUNK_QUERIES):
        chunk = slice(start, start + MAX_CHUNK_QUERIES)
        scale[chunk] = _compute_change_scale(index, queries.select(chunk))
    return scale[:, None] * ndtri(levels)


def _compute_change_scale(index: SeriesIndex, queries: ValueQueries) -> np.ndarray:
    """Return the RMS of the nearby changes over the distance from each query to its nearest point.

    Changes before the first non-zero one are omitted, since the variate was still constant then.
    """
    start, stop = index.find_spans(queries.observation_index, queries.variate)
    past_stop = index.search_after(start, stop, queries.mask_start)
    stop = np.where(np.isinf(queries.mask_end), past_stop, stop)
    previous_time = index.get_times(past_stop - 1, past_stop > start)
    next_time = index.get_times(past_stop, past_stop < stop)
    distance = np.nan_to_num(np.fmin(queries.time - previous_time, next_time - queries.time))

    rows = past_stop[:, None] + np.arange(-CHANGE_COUNT, CHANGE_COUNT)
    is_valid = (start[:, None] < rows) & (rows < stop[:, None]) & (distance[:, None] > 0)
    if not is_valid.any():
        return np.zeros(queries.num_queries)
    rows = rows.clip(0, index.num_rows - 1)
    lagged_rows = index.search_after(start, stop, index.time[rows] - distance[:, None]) - 1
    lagged_rows = np.maximum(lagged_rows, start[:, None]).clip(max=index.num_rows - 1)
    changes = np.where(is_valid, index.value[rows] - index.value[lagged_rows], 0.0)
    is_counted = is_valid & np.maximum.accumulate(changes != 0, axis=1)
    return np.sqrt((changes**2).sum(1) / is_counted.sum(1).clip(min=1))

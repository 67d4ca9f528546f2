"""The window of points that the encoder receives for a query."""

from typing import NamedTuple

import numpy as np

from cograph.data import Observations, Points, QueryTimes
from cograph.data.points import searchsorted_spans
from cograph.features.queries import ValueQueries

# Multiplies a duration, so that a point exactly that far away is included despite rounding errors.
DURATION_TOLERANCE = 1 + 1e-6


class Windows(NamedTuple):
    """The `W` windows of a batch, each of which is one graph, and their `Q` queries sorted by window."""

    observation_index: np.ndarray  # [W]
    points: Points  # with network variates
    window_index: np.ndarray  # [Q]
    queries: ValueQueries


def get_target_span_size(window_size: int) -> int:
    """Return the number of consecutive points among which the queries of one example lie."""
    return 3 * window_size // 2


def get_context_margin(window_size: int) -> int:
    """Return the number of context points on each side of an imputation example's target span."""
    return window_size // 4


def find_history_spans(
    data: Observations, queries: ValueQueries, lookback: float, window_size: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the `[Q]` storage start and stop of the last points within `lookback` of each origin."""
    origins, inverse_index = QueryTimes(queries.observation_index, queries.mask_start).deduplicate()
    time = data.storage.time
    observation_start, observation_stop = data.get_spans(origins.observation)
    stop = searchsorted_spans(time, observation_start, observation_stop, origins.time)
    lookback_start = searchsorted_spans(
        time, observation_start, stop, origins.time - lookback * DURATION_TOLERANCE
    )
    start = _align_to_timestamp(time, np.maximum(lookback_start, stop - window_size), lookback_start, stop)
    return start[inverse_index], stop[inverse_index]


def find_tile_spans(
    data: Observations, queries: ValueQueries, window_size: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the `[Q]` storage start and stop of the tile that contains each query, with its margins.

    An observation is divided into tiles of equal size, so a query's window is independent of other queries.
    """
    query_times, inverse_index = QueryTimes(queries.observation_index, queries.time).deduplicate()
    time = data.storage.time
    observation_start, observation_stop = data.get_spans(query_times.observation)
    size = observation_stop - observation_start
    tile_count = -(-size // get_target_span_size(window_size))
    previous_row = searchsorted_spans(time, observation_start, observation_stop, query_times.time) - 1
    tile_index = (previous_row - observation_start).clip(min=0) * tile_count // size.clip(min=1)
    tile_start = observation_start + size * tile_index // tile_count.clip(min=1)
    tile_stop = observation_start + size * (tile_index + 1) // tile_count.clip(min=1)

    margin = get_context_margin(window_size)
    start = np.maximum(observation_start, tile_start - margin)
    stop = np.minimum(observation_stop, tile_stop + margin)
    start = _align_to_timestamp(time, start, observation_start, observation_stop)
    stop = _align_to_timestamp(time, stop, observation_start, observation_stop)
    return start[inverse_index], stop[inverse_index]


def _align_to_timestamp(
    time: np.ndarray, rows: np.ndarray, start: np.ndarray, stop: np.ndarray
) -> np.ndarray:
    """Move each row back to the first row of `start:stop` with the same time.

    Simultaneous points then stay in one window, whatever their order.
    """
    inside = np.flatnonzero(rows < stop)
    just_before = np.nextafter(time[rows[inside]], -np.inf)
    aligned = rows.copy()
    aligned[inside] = searchsorted_spans(time, start[inside], rows[inside], just_before)
    return aligned

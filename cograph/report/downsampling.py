"""Selection of a bounded number of points to draw."""

import numpy as np
import pandas as pd


def downsample_min_max(
    time: np.ndarray, value: np.ndarray, max_points: int, series_index: np.ndarray | int = 0
) -> np.ndarray:
    """Return the sorted indices of at most `max_points` points of each series, including all peaks.

    A longer series is divided into time bins of equal width, and keeps the minimum and maximum of each.
    """
    series_index = np.broadcast_to(series_index, time.shape).astype(np.int64)
    in_long_series = np.bincount(series_index)[series_index] > max_points
    if not in_long_series.any():
        return np.arange(len(time))
    relative_time = (time - time.min()) / (np.ptp(time) or 1)
    bin_index = (relative_time * (max_points // 2 - 1)).astype(np.int64)
    bins = pd.Series(value).groupby(series_index * max_points + bin_index)
    return np.unique(np.r_[bins.idxmin(), bins.idxmax(), np.flatnonzero(~in_long_series)])


def downsample_uniform(count: int, max_count: int) -> np.ndarray:
    """Return at most `max_count` evenly spaced indices from `range(count)`."""
    return np.linspace(0, count - 1, min(count, max_count)).round().astype(np.int64)

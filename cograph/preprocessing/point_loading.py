"""Loading the points of a data set for a batch, or chunk by chunk."""

from collections.abc import Iterator
from typing import Literal

import numpy as np
import pandas as pd

from cograph.data import Observations, Points
from cograph.data.points import split_into_chunks
from cograph.errors import InputError, format_names
from cograph.preprocessing.time_scaler import MAX_CHUNK_POINTS

MAX_LOADED_POINTS = 1_000_000  # prediction reads a longer observation block by block

# How a batch represents queries: not at all, by the last query's time as `end`, or as query nodes.
QueryFormat = Literal["none", "end", "queries"]


def iter_point_chunks(data: Observations) -> Iterator[tuple[np.ndarray, Points]]:
    """Yield the observation indices and the points of each chunk of `data`, without point features."""
    for indices in split_into_chunks(data.sizes, MAX_CHUNK_POINTS):
        yield indices, load_finite_points(data, indices, with_features=False)


def load_finite_points(data: Observations, indices: np.ndarray, with_features: bool = True) -> Points:
    """Return the points of the observations at `indices`, and raise `InputError` if any is not finite.

    `cograph.read` checks this too, but points can also be packed by hand.
    """
    return check_finite_points(data, indices, data.get_points(indices, with_features))


def check_finite_points(data: Observations, indices: np.ndarray, points: Points) -> Points:
    """Return `points`, which are of the observations at `indices`, or raise if any is not finite."""
    is_finite = np.isfinite(points.time) & np.isfinite(points.value)
    if not is_finite.all():
        invalid_ids = data.ids[indices][np.unique(points.observation[~is_finite])]
        raise InputError(
            f"The observations {format_names(invalid_ids)} have a time or value that is not finite. "
            "Remove those points."
        )
    return points


def index_series(
    variate: np.ndarray, observation_index: np.ndarray, num_variates: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the series index of each point, `[N]`, and the number of series of each variate.

    A series is the points of one variate in one observation.
    """
    series_index, series_keys = pd.factorize(observation_index * num_variates + variate)
    return series_index, np.bincount(series_keys % num_variates, minlength=num_variates)

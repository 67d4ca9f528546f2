"""The result of a check of new data, and the statistics and formatting that the checks have in common."""

from typing import NamedTuple

import numpy as np

from cograph.data import Observations
from cograph.errors import format_names

MIN_SURPRISAL = 14.0  # in nats, to report an event: a probability of about 1e-6


class DataIssue(NamedTuple):
    """A difference between new data and the training data."""

    message: str  # for the warning or the error
    is_unit_mismatch: bool = False  # whether it is a unit mismatch, which is an error and not a warning


def is_significant_excess(count: int, total: int, training_fraction: float) -> bool:
    """Return whether `count` out of `total` is significantly more than `training_fraction`."""
    if not count or not training_fraction:
        return bool(count)
    expected_count = training_fraction * total
    if count <= expected_count:
        return False
    # The Chernoff bound of a Poisson count.
    surprisal = count * (np.log(count / total / training_fraction) - 1) + expected_count
    return surprisal > MIN_SURPRISAL


def format_observations(data: Observations, indices: np.ndarray) -> str:
    """Describe the observations at `indices` by their number and their first ids."""
    ids = format_names(data.ids[np.sort(indices)], 3)
    if len(indices) == 1:
        return f"the observation {ids}"
    if len(indices) == len(data):
        return f"all {len(data):,} observations"
    return f"{len(indices):,} observations ({ids})"


def join_phrases(phrases: list[str], max_count: int = 4) -> str:
    """Join the first `max_count` phrases, and give the number of the others."""
    text = "; ".join(phrases[:max_count])
    omitted_count = len(phrases) - max_count
    return f"{text}; and those of {omitted_count:,} more" if omitted_count > 0 else text

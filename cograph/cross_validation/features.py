"""The summaries that the baselines of one fold are trained on."""

import numpy as np

from cograph.baselines.summaries import Summarizer
from cograph.data import Observations
from cograph.errors import warn
from cograph.preprocessing import Preprocessor

MAX_MATRIX_SIZE = 50_000_000  # rows times features
MIN_TRAINING_ROWS = 20_000


def create_summarizer(preprocessor: Preprocessor) -> Summarizer:
    """Return the summarizer for a fold's preprocessor, and warn if it omits variates."""
    summarizer = Summarizer.from_preprocessor(preprocessor)
    if len(summarizer.variates) < len(preprocessor.variates):
        warn("There are too many variates for the baselines, so they use only the most frequent ones.")
    return summarizer


def count_max_rows(summarizer: Summarizer, data: Observations) -> int:
    """Return how many rows of `data` may be summarised at once."""
    return max(MAX_MATRIX_SIZE // summarizer.summarize_rows(data[:1]).shape[1], MIN_TRAINING_ROWS)


def sample_training_rows(rows: np.ndarray, max_count: int) -> np.ndarray:
    """Return the sorted `rows` or, with a warning, a fixed random `max_count` of them."""
    if len(rows) <= max_count:
        return rows
    warn("To limit memory, the baselines are trained on a random subset of each fold's training rows.")
    return np.sort(np.random.default_rng(0).choice(rows, max_count, replace=False))

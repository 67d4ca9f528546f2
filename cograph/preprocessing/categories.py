"""Selection and matching of categories, for static columns and for the states of variates."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from cograph.io import match_names

MAX_CATEGORIES = 100  # for each static column or variate


def select_frequent_categories(counts: pd.Series, max_count: int = MAX_CATEGORIES) -> list[str]:
    """Return the `max_count` most frequent categories in `counts` that occur at least twice, sorted."""
    # A category that occurs once has no predictive value, and may be a name that must not be stored.
    repeated_counts = counts[counts > 1].sort_index()
    return sorted(repeated_counts.nlargest(max_count).index)


def match_categories(names: ArrayLike, categories: Sequence[str]) -> np.ndarray:
    """Return the index in `categories` of each of `names`, or -1.

    Matching is case-insensitive, except for categories that differ only in letter case.
    """
    name_array = np.asarray(names, object)
    indices = match_names(name_array, categories)
    unmatched_rows = np.flatnonzero(indices < 0)
    if len(unmatched_rows):
        folded_categories = [category.casefold() for category in categories]
        spelling_counts = Counter(folded_categories)
        codes, unique_names = pd.factorize(name_array[unmatched_rows])
        folded_indices = match_names(
            [str(name).casefold() for name in unique_names],
            [category if spelling_counts[category] == 1 else None for category in folded_categories],
        )
        indices[unmatched_rows] = np.append(folded_indices, -1)[codes]  # a missing name has code -1
    return indices

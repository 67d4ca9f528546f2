"""Lookup of the variates that a user's parameter names."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cograph.errors import InputError, format_names
from cograph.preprocessing import Preprocessor
from cograph.preprocessing.categories import match_categories


def find_variates(preprocessor: Preprocessor, names: Sequence[Any], parameter: str) -> np.ndarray:
    """Return the `[V]` mask of the variates called `names`, which the user passed as `parameter`.

    Raises:
        InputError: If the training data lacks one of `names`.
    """
    name_array = np.array(names, object)
    name_index = match_categories(name_array, list(map(str, preprocessor.variate_names)))
    if (name_index < 0).any():
        raise InputError(
            f"{parameter} contains {format_names(name_array[name_index < 0])}, which the training data "
            f"lacks. Its variates are {format_names(preprocessor.variate_names)}."
        )
    return np.isin(preprocessor.name_indices, name_index)

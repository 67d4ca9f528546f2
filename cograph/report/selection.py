"""Selection of the one observation that a plot shows."""

from typing import Any

import numpy as np
import pandas as pd

from cograph.errors import InputError, format_names
from cograph.io import match_names


def find_observation_index(ids: np.ndarray, id: Any) -> int:
    """Return the index of `id` in `ids`. `id` may be None if there is only one observation."""
    if not len(ids):
        raise InputError("There is nothing to plot: the input has no rows.")
    if id is None and len(ids) == 1:
        return 0
    index = -1 if id is None else int(match_names([id], ids)[0])
    if index < 0:
        raise InputError(f"A plot shows one observation. Pass id= as one of {format_names(ids)}; got {id!r}.")
    return index


def select_observation_rows(table: pd.DataFrame, id: Any) -> pd.DataFrame:
    """Return the rows of `table` for observation `id`, which may be None if there is only one."""
    ids = table["id"].unique()
    return table[table["id"] == ids[find_observation_index(ids, id)]]

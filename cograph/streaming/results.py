"""The table that `Stream.update` returns."""

from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

from cograph.errors import InputError
from cograph.streaming.backend import Predictions, RejectedUpdateError, Status

RESERVED_NAMES = "id", "status", "message"
TEXT_DTYPE = pd.StringDtype(na_value=np.nan)
NULLABLE_DTYPES = {"i": "Int64", "b": "boolean"}  # by kind; they keep the classes from becoming floats


def build_result(
    ids: dict[str, Any], parts: list[Predictions], messages: dict[str, str], errors: dict[str, InputError]
) -> pd.DataFrame:
    """Return the rows of `parts` and one for each error, with statuses, in the order of the ids.

    Args:
        ids: The id of each key, with the type that `cograph.read` gives it.
        parts: At least one table of predictions.
        messages: The warnings about accepted keys.
        errors: The cause of each rejected key.
    """
    keys = [key for part in parts for key in part.keys]
    accepted_count = len(keys)
    statuses = [Status.OK.value] * accepted_count
    statuses += [_get_status(error).value for error in errors.values()]
    row_messages = [messages.get(key, "") for key in keys] + list(map(str, errors.values()))
    keys += errors
    key_indices = dict(zip(ids, range(len(ids)), strict=True))
    order = np.argsort([key_indices[key] for key in keys], kind="stable")
    rows = order.tolist()

    names = [f"predicted_{name}" if name in RESERVED_NAMES else name for name, _ in parts[0].columns]
    arrays = [
        _take_rows([part.columns[index][1] for part in parts], order, len(errors))
        for index in range(len(names))
    ]
    row_ids = [ids[keys[row]] for row in rows]
    columns = [
        pd.Series(row_ids, dtype=object) if None in row_ids else row_ids,
        *arrays,
        pd.array([statuses[row] for row in rows], dtype=TEXT_DTYPE),
        pd.array([row_messages[row] for row in rows], dtype=TEXT_DTYPE),
    ]
    table = pd.DataFrame(dict(enumerate(columns)), copy=False)
    table.columns = _build_column_index("id", *names, "status", "message").view()
    return table


@lru_cache(typed=True)
def _build_column_index(*names: Any) -> pd.Index:
    return pd.Index(names)


def _get_status(error: InputError) -> Status:
    return error.status if isinstance(error, RejectedUpdateError) else Status.INVALID


def _take_rows(arrays: list[Any], order: np.ndarray, missing_count: int) -> Any:
    """Return the rows `order` of `arrays` and `missing_count` missing values after them."""
    if len(arrays) == 1 and not missing_count:
        return arrays[0][order]
    column = pd.concat(map(pd.Series, arrays), ignore_index=True)
    if missing_count:
        column = column.astype(NULLABLE_DTYPES.get(column.dtype.kind, column.dtype))
    return column.reindex(order).reset_index(drop=True)

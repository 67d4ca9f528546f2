"""Alignment of the user's targets, sample weights and groups with the observations."""

from typing import Any

import numpy as np
import pandas as pd

from cograph.data import Excerpts, Observations, expand_queries
from cograph.data.checks import check_observations
from cograph.data.labeled import LabeledDataset
from cograph.errors import InputError, format_names
from cograph.io import match_names

# Labelled ids without events are an error if they reach either count and exceed its fraction of all ids.
EMPTY_OBSERVATION_LIMITS = (20, 0.1), (3, 0.5)


def align_with_ids(values: Any, data: Observations, name: str, allow_missing: bool = False) -> np.ndarray:
    """Return `values` as an array with one row for each of `data.ids`.

    Args:
        values: An array in the order of `data.ids`, or a pandas object indexed by id.
        data: The observations.
        name: The parameter's name, for error messages.
        allow_missing: Whether missing values become NaN, rather than raising `InputError`.
    """
    if isinstance(values, pd.Series | pd.DataFrame):
        values = values.iloc[_find_id_positions(values.index, data, name)]
    array = np.asarray(values)
    if array.dtype.kind == "U" and isinstance(values, list | tuple):
        array = np.asarray(values, object)  # NumPy would convert a NaN among strings to "nan"
    if array.ndim not in (1, 2) or len(array) != len(data):
        raise InputError(f"{name} has shape {list(array.shape)}, but there are {len(data):,} observations.")
    is_missing = pd.isna(array)
    if array.dtype.kind in "fOU":
        is_missing |= pd.DataFrame(array).isin([np.inf, -np.inf, ""]).to_numpy().reshape(array.shape)
    if allow_missing:
        return np.where(is_missing, np.nan, array if array.dtype.kind == "f" else array.astype(object))
    row_is_missing = is_missing if is_missing.ndim == 1 else is_missing.any(axis=1)
    if row_is_missing.any():
        raise InputError(
            f"{name} is missing or infinite for the observations {format_names(data.ids[row_is_missing])}. "
            "Fill it in, or remove those observations."
        )
    return array


def align_with_queries(values: Any, data: Observations, name: str, allow_missing: bool = False) -> np.ndarray:
    """Return one row for each of `data.queries`, from a row for each query or for each observation.

    The arguments are those of `align_with_ids`.
    """
    query_counts = data.query_counts
    is_pandas = isinstance(values, pd.Series | pd.DataFrame)
    if (query_counts == 1).all():
        is_query_selection = isinstance(data, Excerpts) and data.split_origin is not None
        if is_pandas and is_query_selection and np.array_equal(values.index, data.get_query_spans()[0]):
            values = values.to_numpy()  # scikit-learn selected the same rows of both
        return align_with_ids(values, data, name, allow_missing)
    shape = np.shape(values)
    if shape[:1] != (query_counts.sum(),):
        if shape[:1] != (len(data),) and not is_pandas:
            raise InputError(
                f"{name} has shape {list(shape)}, but there are {query_counts.sum():,} queries of "
                f"{len(data):,} observations."
            )
        return align_with_ids(values, data, name, allow_missing).repeat(query_counts, axis=0)
    if is_pandas:
        if not values.index.equals(pd.RangeIndex(len(values))):
            raise InputError(
                f"{name} has a row for each query, so it must follow data.queries and have its index. "
                "Merge it with data.queries, or pass it to cograph.read."
            )
        values = values.to_numpy()
    return align_with_ids(values, expand_queries(data), name, allow_missing)


def align_groups(groups: Any, data: Observations) -> np.ndarray | None:
    """Return the `[G]` group of each observation, from `groups` or else `data.groups`, or None."""
    if groups is None:
        groups = data.groups
    if groups is None:
        return None
    groups = align_with_ids(groups, data, "groups")
    if groups.size != len(data):
        raise InputError(f"groups must be one column; got {groups.shape[1]}.")
    return groups.ravel()


def get_column_names(values: Any) -> list[str]:
    """Return the column names of a pandas object, or an empty list unless all are non-empty strings."""
    names: Any = list(values) if isinstance(values, pd.DataFrame) else [getattr(values, "name", None)]
    return names if all(isinstance(name, str) and name for name in names) else []


def check_empty_policy(empty: Any) -> None:
    """Raise `InputError` unless `empty` is a valid policy for labelled ids without events."""
    if empty not in (None, "keep", "drop"):
        raise InputError(f"empty must be 'keep', 'drop' or None; got {empty!r}.")


def make_labeled_dataset(
    data: Observations,
    y: Any,
    empty: str | None,
    sample_weight: Any = None,
    groups: np.ndarray | None = None,
    allow_missing: bool = False,
) -> LabeledDataset:
    """Return a data set with a row for each observation or query that has a target.

    Args:
        data: The observations.
        y: The targets. With None, `data.y`.
        empty: Whether to `"keep"` or `"drop"` labelled ids without events. With None, a few are kept, and
            many raise `InputError`, since the labels probably belong to another table of events.
        sample_weight: The weight of each observation or query.
        groups: `[G]` from `align_groups`.
        allow_missing: Whether targets may be missing. A row with no target at all is then dropped.
    """
    if y is None and data.y is None:
        raise InputError(
            "There are no labels. Pass --labels, or in Python pass y or give cograph.read labels and a "
            "target."
        )
    check_empty_policy(empty)
    y = align_with_queries(data.y if y is None else y, data, "y", allow_missing)
    query_counts = data.query_counts
    mask = _apply_empty_policy(data, empty)
    if allow_missing and len(data):
        mask &= pd.notna(y).reshape(len(y), -1).any(axis=1)
        if not mask.any():
            raise InputError("Every label is missing.")
    queries = expand_queries(data)
    if sample_weight is not None:
        sample_weight = align_with_queries(sample_weight, data, "sample_weight")
    if groups is not None:
        groups = groups.repeat(query_counts)
    elif len(np.unique(queries.rows)) < len(queries):  # no split may divide the queries of an observation
        groups = queries.rows
    return make_weighted_dataset(queries, sample_weight, groups, y, mask)


def make_weighted_dataset(
    data: Observations,
    sample_weight: Any,
    groups: np.ndarray | None = None,
    y: Any = None,
    mask: np.ndarray | bool = True,
) -> LabeledDataset:
    """Return the rows in `mask` that have a positive weight, with the weights scaled to a mean of 1."""
    check_observations(data)
    if sample_weight is None:
        weight = np.ones(len(data))
    else:
        weight = align_with_ids(sample_weight, data, "sample_weight")
    if weight.ndim > 1 or weight.dtype.kind not in "biuf" or (weight < 0).any():
        raise InputError("sample_weight must be one number of at least 0 for each observation.")
    dataset = LabeledDataset(data, y, weight.astype(np.float64), groups, np.arange(len(data)))
    dataset = dataset[np.flatnonzero(mask & (weight > 0))]
    if len(dataset):
        dataset.weight /= dataset.weight.mean()
    elif len(data):
        raise InputError("sample_weight is 0 for every observation.")
    return dataset


def _apply_empty_policy(data: Observations, empty: str | None) -> np.ndarray:
    """Return the `[Q]` mask of the queries that the policy `empty` keeps."""
    is_empty = data.storage.sizes[data.rows] == 0  # a row of `data` may be a query before the first event
    empty_count = int(is_empty.sum())
    mask = ~(is_empty & (empty == "drop")).repeat(data.query_counts)
    if empty_count and not mask.any():
        raise InputError("No labelled id has any events. Check that the two files belong together.")
    exceeds_limit = any(
        empty_count >= count and empty_count > fraction * len(data)
        for count, fraction in EMPTY_OBSERVATION_LIMITS
    )
    if empty is None and exceeds_limit:
        raise InputError(
            f"{empty_count:,} of the {len(data):,} labelled ids have no events. If their events are in "
            "another file, pass --empty drop. If nothing was measured for them, pass --empty keep. In "
            "Python, call model.set_params(empty='drop') or 'keep'."
        )
    return mask


def _find_id_positions(index: pd.Index, data: Observations, name: str) -> np.ndarray:
    """Return the position of each of `data.ids` in the pandas `index`."""
    positions = match_names(data.ids, index.to_numpy()) if index.is_unique else np.full(len(data), -1)
    if (positions < 0).any():
        raise InputError(
            f"{name} is a pandas object, so its index must hold each id once; it does not for "
            f"{format_names(data.ids[positions < 0])}. Index it by id, or pass an array in data.ids' order."
        )
    if _is_ambiguous_index(index, positions, data):
        raise InputError(
            f"{name} has pandas' default index, which could mean ids or positions. Name the index, as "
            "set_index('id') does, or pass an array in the order of data.ids."
        )
    return positions


def _is_ambiguous_index(index: pd.Index, positions: np.ndarray, data: Observations) -> bool:
    """Return whether `index` may hold row numbers, and gives another order as row numbers than as ids."""
    if index.name is not None or index.dtype.kind not in "iu":
        return False
    # Sorting or filtering turns a RangeIndex into a plain one, which still has a 0 that is not an id.
    if not isinstance(index, pd.RangeIndex) and (0 not in index or match_names([0], data._ids)[0] >= 0):
        return False
    if len(index) == len(data):
        return bool((positions != np.arange(len(data))).any())
    return bool((index[positions] != data.rows).any())

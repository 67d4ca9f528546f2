"""Conversion between users' query tables and `ValueQueries`."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from cograph.data.points import expand_spans
from cograph.errors import InputError, format_names
from cograph.features.queries import ValueQueries, make_unmasked_queries
from cograph.features.variates import VariateSpec, get_category_names
from cograph.io import Queries, match_names
from cograph.preprocessing import PreprocessedDataset, Preprocessor
from cograph.preprocessing.categories import match_categories

MAX_CHUNK_ROWS = 250_000  # queries that are predicted at once


def resolve_queries(spec: VariateSpec, inputs: PreprocessedDataset, table: Queries) -> ValueQueries:
    """Look up the ids and variates of `table`. A categorical variate resolves to its first category.

    Raises:
        InputError: If the kinds of time differ, an id is not in the history, or a variate is not a target.
    """
    data = inputs.data
    preprocessor = inputs.preprocessor
    preprocessor.time_scaler.check_time_kind(table.time_kind)
    if data.sizes.any() and table.time_kind != data.time_kind:
        raise InputError(
            f"The queries have {table.time_kind} times, but the history has {data.time_kind} times. "
            "Use the same time format in both."
        )
    observation_index = match_names(table.ids, data.ids)
    if (observation_index < 0).any():
        missing_ids = pd.unique(table.ids[observation_index < 0])
        raise InputError(
            f"The queries contain the ids {format_names(missing_ids)}, which the history lacks. "
            f"Its ids are {format_names(data.ids)}."
        )
    name_index = match_names(table.variates, preprocessor.variate_names)
    target_mask = spec.get_target_name_mask(preprocessor)
    is_target = (name_index >= 0) & target_mask[name_index]
    if not is_target.all():
        target_names = np.array(preprocessor.variate_names, object)[target_mask]
        raise InputError(
            f"The queries contain the variates {format_names(pd.unique(table.variates[~is_target]))}, which "
            f"the model was not trained on. Its target variates are {format_names(target_names)}."
        )
    variate = preprocessor.name_indices.searchsorted(name_index)
    return make_unmasked_queries(observation_index.astype(np.int64), table.time, variate)


def resolve_categories(
    preprocessor: Preprocessor, queries: ValueQueries, categories: np.ndarray | None
) -> ValueQueries:
    """Replace each first category in `queries` by the one named in the `[Q]` column `categories`.

    Raises:
        InputError: If a query for a categorical variate names none of its categories.
    """
    variate = queries.variate.copy()
    category_names = get_category_names(preprocessor)
    for first_category in np.unique(variate[preprocessor.is_state[variate]]).tolist():
        rows = np.flatnonzero(queries.variate == first_category)
        names = category_names[
            preprocessor.name_indices == preprocessor.name_indices[first_category]
        ].tolist()
        offset = np.full(len(rows), -1) if categories is None else match_categories(categories[rows], names)
        if (offset < 0).any():
            raise InputError(
                f"{preprocessor.variates[first_category]!r} has the states {format_names(names)}, and its "
                "prediction is the probability of one of them. Name it in the queries' column 'state'."
            )
        variate[rows] += offset
    return queries._replace(variate=variate)


def expand_categories(preprocessor: Preprocessor, queries: ValueQueries) -> tuple[ValueQueries, np.ndarray]:
    """Repeat each query for a categorical variate once for each category.

    Returns:
        The expanded queries, and the index in `queries` of each.
    """
    name_index = preprocessor.name_indices[queries.variate]
    start = preprocessor.name_indices.searchsorted(name_index, "left")
    stop = preprocessor.name_indices.searchsorted(name_index, "right")
    source_index = np.arange(queries.num_queries).repeat(stop - start)
    return queries.select(source_index)._replace(variate=expand_spans(start, stop)), source_index


def iter_chunk_slices(row_count: int) -> Iterator[slice]:
    """Yield slices of at most `MAX_CHUNK_ROWS`: at least one, so that an empty result has its columns."""
    for start in range(0, max(row_count, 1), MAX_CHUNK_ROWS):
        yield slice(start, min(start + MAX_CHUNK_ROWS, row_count))


def iter_query_chunks(queries: ValueQueries) -> Iterator[ValueQueries]:
    """Return an iterator over consecutive chunks of `queries`."""
    return map(queries.select, iter_chunk_slices(queries.num_queries))


def get_times_per_chunk(variate_count: int) -> int:
    """Return the number of times that fill a chunk if each has a query for every variate."""
    return max(1, MAX_CHUNK_ROWS // max(variate_count, 1))


def make_query_table(inputs: PreprocessedDataset, queries: ValueQueries) -> pd.DataFrame:
    """Return the columns `id`, `time`, `variate` and, if the model has categorical variates, `state`."""
    preprocessor = inputs.preprocessor
    columns = {
        "id": inputs.data.ids[queries.observation_index],
        "time": inputs.data.decode_times(queries.time),
        "variate": pd.Index(preprocessor.variates)[queries.variate],
    }
    if preprocessor.is_state.any():
        columns["state"] = get_category_names(preprocessor)[queries.variate]
    return pd.DataFrame(columns)

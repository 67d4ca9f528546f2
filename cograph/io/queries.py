"""Reading of query tables, whose rows give an observation, a time and, for value queries, a variate."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from cograph.data import QueryTimes
from cograph.data.points import searchsorted_spans
from cograph.data.store import ObservationStore, TimeKind
from cograph.errors import InputError, format_names
from cograph.io.arrays import take_with_fill
from cograph.io.context import ReadContext
from cograph.io.keyed_table import KeyedTable
from cograph.io.layout import broadcast_single_id
from cograph.io.parsing.event_times import read_event_times
from cograph.io.parsing.names import (
    decode_keys,
    is_declared_text,
    match_keys,
    match_names,
    read_ids,
    read_names,
    to_keys,
)
from cograph.io.parsing.time_axis import reject_mixed_zones
from cograph.io.query_columns import MISSING_TIME_MESSAGE, find_query_columns, read_row_times
from cograph.io.sources.directories import load_table
from cograph.io.sources.files import load_file_or_frame
from cograph.io.table import Table

_MAX_ROUNDING_ERROR = 5e-7  # seconds, for times that were rounded to microseconds


class Queries(NamedTuple):
    """The queries of a forecaster or an imputer, in the order of the table's rows."""

    ids: np.ndarray  # [num_queries]
    time: np.ndarray  # [num_queries] float64, as in `Observations`
    variates: np.ndarray  # [num_queries] names
    time_kind: TimeKind
    table: pd.DataFrame  # the unparsed id, time and variate columns
    states: np.ndarray | None = None  # [num_queries] from the column `state`, with None for a missing value

    def select_observation(self, observation_id: Any) -> "Queries":
        """Return the queries of one observation, or raise `InputError` if it has none."""
        mask = match_names(self.ids, [observation_id]) == 0
        if not mask.any():
            raise InputError(f"No query asks about the observation {observation_id!r}.")
        states = None if self.states is None else self.states[mask]
        return Queries(
            self.ids[mask], self.time[mask], self.variates[mask], self.time_kind, self.table[mask], states
        )


class QueryTable(NamedTuple):
    """Parsed query times, and the columns that they came from."""

    queries: QueryTimes
    source_columns: (
        pd.DataFrame
    )  # the unparsed ids and times, with the column names of `Observations.queries`


def read_queries(source: Any, **options: Any) -> Queries:
    """Read a file or data frame with the columns id, time and variate, and optionally state.

    Args:
        source: The table. It needs no id column if `options` come from a recording that had none.
        **options: The keyword arguments of `read`, such as `**data.columns`.

    Raises:
        InputError: If the table is empty, or an id, a time or a variate is missing or invalid.
    """
    context = ReadContext(**options)
    table = load_file_or_frame(source, "queries", context)
    recording_id = context.training_schema.recording
    if recording_id and not table.find_role_column("id"):
        table = table.add_id_column(recording_id)
    id_column = table.require_role_column("id")
    table.require_role_column("time")
    variate_column = table.require_role_column("variate")
    if not len(table):
        raise InputError(f"{table.name} has column names and no rows.")
    id_codes, ids = read_ids(table, id_column)
    times = read_event_times(table, id_codes)
    table.reject_rows(np.isnan(times.time), times.columns[-1], MISSING_TIME_MESSAGE)
    reject_mixed_zones(table, times.columns[-1], times.time, times.spec)
    variate_codes, variate_names = read_names(table, variate_column)
    message = "the variate is missing. Fill it in or remove the row."
    table.reject_rows(variate_codes < 0, variate_column, message)
    states = None
    if state_column := table.find_column("state"):
        state_codes, state_names = read_names(table, state_column)
        states = take_with_fill(state_names, state_codes, None)
    return Queries(
        ids=decode_keys(ids, is_declared_text(table, id_column))[id_codes],
        time=times.time,
        variates=decode_keys(variate_names, is_declared_text(table, variate_column))[variate_codes],
        time_kind=times.spec["kind"],
        table=table.arrow.select([id_column, *times.columns, variate_column]).to_pandas(),
        states=states,
    )


def read_query_times(source: Any, data: ObservationStore) -> QueryTimes:
    """Read a table of id and time, and for intervals start_time, as queries about `data`, in row order.

    Times have the format of the events or of `data.queries`. If `data` has one observation, the id column is
    optional. A `source` that is already a `QueryTimes` is returned unchanged.
    """
    return source if isinstance(source, QueryTimes) else read_query_table(source, data).queries


def read_query_table(source: Any, data: ObservationStore) -> QueryTable:
    """Read queries as `read_query_times` does, and also return their unparsed columns."""
    context = ReadContext(**data.columns | {"remembered": True})
    ids = to_keys(data.ids)
    # A loaded table keeps the options with which it was loaded.
    table = source if isinstance(source, Table) else load_table(source, "queries", context)
    query_columns = find_query_columns(table, required=True)
    assert query_columns is not None
    keyed_table = KeyedTable(broadcast_single_id(table, ids))
    table = keyed_table.table
    observation_index = match_keys(keyed_table.ids, ids)[keyed_table.id_codes]
    message = f"the data has no observation {{}}. Its ids are {format_names(ids)}."
    table.reject_rows(observation_index < 0, keyed_table.id_column, message)
    time_kind = data.time_kind if len(data.storage.time) else None
    times = read_row_times(table, keyed_table.id_codes, query_columns, time_kind)
    table.reject_rows(np.isnan(times.time), times.columns[-1], MISSING_TIME_MESSAGE)

    output_names = {keyed_table.id_column: "id"}
    if query_columns.start:
        output_names[query_columns.start] = "start_time"
    output_names |= {name: name if len(times.columns) > 1 else "time" for name in times.columns}
    source_columns = table.arrow.select(list(output_names)).rename_columns(list(output_names.values()))
    queries = QueryTimes(observation_index, times.time, times.start)
    if data.time_kind != "number":
        queries = _snap_to_points(queries, data)
    return QueryTable(queries, source_columns.to_pandas())


def _snap_to_points(queries: QueryTimes, data: ObservationStore) -> QueryTimes:
    """Extend the bounds of `queries` to the points that only the rounding to microseconds excludes."""
    point_times = data.storage.time
    starts, stops = data.get_spans(queries.observation)

    def extend_bound(bound: np.ndarray, direction: int) -> np.ndarray:
        """Move `bound` later (`direction` 1) or earlier (-1), to the farthest point within the tolerance."""
        limit = bound + direction * (_MAX_ROUNDING_ERROR + np.spacing(np.abs(bound)))
        point_index = searchsorted_spans(point_times, starts, stops, limit) - (direction > 0)
        has_point = (starts <= point_index) & (point_index < stops)
        nearest_times = point_times[point_index[has_point]]
        extended = bound.copy()
        extended[has_point] = direction * np.maximum(direction * bound[has_point], direction * nearest_times)
        return extended

    time = extend_bound(queries.time, 1)
    start = None if queries.start is None else extend_bound(queries.start, -1)
    return queries._replace(time=time, start=start)


def localize_time_columns(table: pd.DataFrame, data: ObservationStore) -> pd.DataFrame:
    """Convert the UTC dates in `time` and `start_time` to `data.timezone`, if they have no zone."""
    date_columns = table.select_dtypes("datetime").columns if data.timezone else []
    localized = {
        name: table[name].dt.tz_localize("UTC").dt.tz_convert(data.timezone)
        for name in ("start_time", "time")
        if name in date_columns
    }
    return table.assign(**localized)

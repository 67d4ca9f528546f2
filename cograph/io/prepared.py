"""Use of a prepared data set as the events of `read`."""

import copy
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

import numpy as np

from cograph.data.point_features import iter_feature_slices
from cograph.data.store import ObservationStore
from cograph.errors import InputError, format_names
from cograph.io.context import ReadContext, to_name_list
from cograph.io.events import Events
from cograph.io.parsing.names import to_keys
from cograph.io.schema import Schema
from cograph.io.text import fold_name, format_option


class PreparedSource(NamedTuple):
    """An opened prepared data set and its path."""

    name: str
    data: ObservationStore


def read_prepared_events(source: PreparedSource, context: ReadContext) -> Events:
    """Wrap `source` as `Events`. Its stored schema is final, because its tables are no longer available."""
    data = source.data
    stored_schema = Schema.from_dict(copy.deepcopy(data.columns.get("schema")))
    numeric_names = {fold_name(name) for name in data.variates if name not in data.states}
    numeric_names |= {fold_name(column.name) for column in data.feature_columns if column.categories is None}
    new_markers = set(to_name_list(context.options.get("gaps"))).difference(
        stored_schema.options.get("gaps", [])
    )
    stored_replacements = stored_schema.options.get("replace", {})
    has_new_replacements = "replace" in context.options and context.replacements != stored_replacements
    if new_markers or has_new_replacements or numeric_names & context.categorical_names:
        raise InputError(
            f"{source.name} is already prepared. Set {format_option('gaps')}, {format_option('replace')} and "
            f"{format_option('categories')} when you prepare it."
        )
    _check_axis_options(source, context)
    options = {name: value for name, value in context.schema.options.items() if name != "gaps"}
    axis_options = {name: options[name] for name in ("timezone", "time_unit") if name in context.options}
    context.schema = replace(stored_schema, options=options | stored_schema.options | axis_options)
    context.add_counts(data.counts)
    events = Events(
        name=source.name,
        points=data.storage,
        ids=to_keys(data.ids),
        has_text_ids=data.ids.dtype.kind not in "iu",
        variates=data.variates,
        time_kind=data.time_kind,
        columns=dict(data.columns),
        static=data.static,
        queries=data.query_times,
        y=data.y,
        groups=data.groups,
        states=dict(data.states),
        feature_columns=data.feature_columns,
        births=data.births,
        zones=data.zones,
    )
    context.schema.age = data.births.column if data.births else stored_schema.age
    _select_features(events, context)
    _drop_excluded_variates(events, context)
    return events


def lacks_local_times(data: ObservationStore, timezone: str) -> bool:
    """Return whether reading `data` with `timezone` would have changed its times or its calendar."""
    lacks_calendar = data.zones is None and timezone != "UTC"
    return data.time_kind == "date" and (data.timezone is None or lacks_calendar)


def _check_axis_options(source: PreparedSource, context: ReadContext) -> None:
    """Raise `InputError` if `timezone` or `time_unit` would have changed the prepared times."""
    data = source.data
    needs_zone = context.timezone and lacks_local_times(data, context.timezone)
    needs_unit = context.time_unit and data.time_kind == "number"
    if needs_zone or needs_unit:
        option = format_option("timezone" if needs_zone else "time_unit")
        raise InputError(f"{source.name} was prepared without {option}. Prepare it again with that option.")


def _select_features(events: Events, context: ReadContext) -> None:
    """Keep the point features that `features` names, or else all that are not excluded."""
    stored_names = {fold_name(column.name): column.name for column in events.feature_columns}
    requested_names = to_name_list(context.options.get("features", list(stored_names.values())))
    absent_names = [name for name in requested_names if fold_name(name) not in stored_names]
    if absent_names:
        raise InputError(
            f"{events.name} was prepared without the point features {format_names(absent_names)}. Prepare it "
            f"again with {format_option('features')}."
        )
    selected_names = {stored_names[fold_name(name)] for name in requested_names}
    selected_names.difference_update(context.select_excluded("point features", stored_names.values()))
    selected = [
        pair for pair in iter_feature_slices(events.feature_columns) if pair[0].name in selected_names
    ]
    if len(selected) == len(events.feature_columns):
        return
    assert events.points.features is not None
    blocks = [events.points.features[:, matrix_columns] for _, matrix_columns in selected]
    events.points = events.points._replace(features=np.hstack(blocks) if blocks else None)
    events.feature_columns = [column for column, _ in selected]
    context.schema.features = {
        name: spec for name, spec in context.schema.features.items() if name in selected_names
    }


def _drop_excluded_variates(events: Events, context: ReadContext) -> None:
    """Remove the excluded variates from `events`. The points are copied only if there are any."""
    excluded_names = context.select_excluded("variates", events.variates)
    if not excluded_names:
        return
    is_input = np.array([name not in excluded_names for name in events.variates])
    new_codes = np.cumsum(is_input, dtype=np.int32) - 1
    points = events.points.where(is_input[events.points.variate])
    events.points = points._replace(variate=new_codes[points.variate])
    events.variates = list(compress(events.variates, is_input))
    events.states = {name: states for name, states in events.states.items() if name not in excluded_names}
    events.excluded_names = excluded_names

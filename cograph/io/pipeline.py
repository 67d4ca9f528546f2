"""Conversion of loaded tables to `Observations`."""

from typing import TYPE_CHECKING

from cograph.data.store import ObservationStore
from cograph.errors import InputError, format_names, warn
from cograph.io.arrays import is_blank
from cograph.io.context import DEFAULT_COLUMN_NAMES, ReadContext, to_name_list
from cograph.io.events import Events, read_events
from cograph.io.follow_up import (
    FOLLOW_UP_OPTIONS,
    append_follow_up_times,
    find_event_flag,
    get_follow_up_columns,
)
from cograph.io.groups import infer_group_column
from cograph.io.identifiers import PERSON_NAME_REGEX
from cograph.io.join import TableJoin
from cograph.io.keyed_table import KeyedTable
from cograph.io.layout import broadcast_single_id
from cograph.io.lookup import TableSet
from cograph.io.prepared import PreparedSource, read_prepared_events
from cograph.io.query_columns import (
    PREDICTION_TIME_NAMES,
    QueryColumns,
    find_query_columns,
    list_time_columns,
)
from cograph.io.sources.meds import MEDS_LABEL_COLUMNS
from cograph.io.table import Table
from cograph.io.table_cache import TablesByRole
from cograph.io.text import fold_name, format_option

if TYPE_CHECKING:
    from cograph.data import Observations


def parse_tables(tables: TablesByRole, context: ReadContext) -> "Observations":
    """Parse and join the loaded `tables`, as described for `read`."""
    return to_observations(build_store(tables, context))


def to_observations(store: ObservationStore) -> "Observations":
    """Return `store` as a PyG data set. Only this step of reading imports torch, which takes seconds."""
    from cograph.data import Observations

    return Observations.from_store(store)


def build_store(tables: TablesByRole, context: ReadContext) -> ObservationStore:
    """Do `parse_tables`, without importing torch."""
    options = context.options
    source = tables["events"]
    is_prepared = isinstance(source, PreparedSource)
    prepared_columns = source.data.columns if is_prepared else {}
    other_tables = {role: table for role, table in tables.items() if role not in ("events", "splits")}
    requested_names = dict(context.column_names)
    if not requested_names["id"]:  # the other tables are joined by the events' id column, if they have it
        context.column_names["id"] = to_name_list(
            prepared_columns.get("id") if is_prepared else source.find_role_column("id")
        )

    if not is_prepared and source.inferred_time_column and not requested_names["time"]:
        context.column_names["time"] = [source.inferred_time_column]

    query_columns = _find_query_columns_by_role(tables, context)
    labels = other_tables.get("labels")
    group = options.get("group") or prepared_columns.get("group")
    outcome_columns = [] if labels is None else _list_outcome_columns(labels, query_columns.get("labels"))
    follow_up_columns = get_follow_up_columns(context, prepared_columns)
    follow_up_names = set(map(fold_name, follow_up_columns.values()))
    outcome_columns = [name for name in outcome_columns if fold_name(name) not in follow_up_names]
    target_names = to_name_list(options.get("target")) or _infer_target_names(
        labels, outcome_columns, to_name_list(prepared_columns.get("target")), group
    )
    if group is None and not context.from_training:
        group = infer_group_column(tables, outcome_columns, target_names, context)
    ignored_names = to_name_list(options.get("ignore"))
    excluded_names = [*target_names, *to_name_list(group), *ignored_names, *PREDICTION_TIME_NAMES]
    context.excluded_names = set(map(fold_name, excluded_names))
    context.excluded_names.update(_find_leaking_time_columns(query_columns.get("labels"), tables, context))
    # The labels may name their event time like the events name their time.
    context.excluded_names.update(follow_up_names - {"time", *context.get_folded_names("time")})
    context.seen_names.update(map(fold_name, target_names))
    context.seen_names.update(fold_name(name) for table in other_tables.values() for name in table.columns)

    if is_prepared:
        events = read_prepared_events(source, context)
    else:
        events = read_events(
            source, requires_id=any(table.find_role_column("id") for table in other_tables.values())
        )
        _check_role_columns(events, requested_names, context)
    context.excluded_names.update(follow_up_names)
    keyed_tables = {
        role: KeyedTable(broadcast_single_id(table, events.ids)) for role, table in other_tables.items()
    }
    table_set = TableSet(events, keyed_tables, query_columns)
    join = TableJoin(table_set, target_names, bool(outcome_columns), tables.get("splits"), context)
    join.y = append_follow_up_times(join, target_names, follow_up_columns)
    if not (follow_up_columns or context.from_training or join.queries):
        loaded_tables = [table for table in tables.values() if isinstance(table, Table)]
        context.schema.event_flag = find_event_flag(loaded_tables, target_names, context)
    requires_groups = not context.from_training and (join.y is not None or not target_names)
    groups = join.read_groups(group, requires_groups)
    features = join.read_features()
    if not context.from_training:
        _check_option_names(context)
        _warn_about_target_variates(events, target_names, list(keyed_tables.values()))

    # Model files store these keys.
    columns = {role: events.columns[role] for role in DEFAULT_COLUMN_NAMES if role in events.columns}
    optional_entries = {
        "features": [column.name for column in events.feature_columns],
        "ignore": ignored_names,
        "keep": to_name_list(options.get("keep")) or prepared_columns.get("keep"),
        "target": target_names[0] if len(target_names) == 1 else target_names,
        "group": group,
        **follow_up_columns,
        "schema": context.schema.to_dict(),
    }
    columns |= {key: value for key, value in optional_entries.items() if value}
    columns["remembered"] = True
    return join.build_observations(groups, features, columns)


def _find_query_columns_by_role(tables: TablesByRole, context: ReadContext) -> dict[str, QueryColumns]:
    """Return the time columns of the queries, and of labels that apply at specific times."""
    query_columns = {
        role: find_query_columns(tables[role], required=role == "queries")
        for role in ("labels", "queries")
        if role in tables
    }
    time_column = tables["labels"].find_role_column("time") if "labels" in tables else None
    if time_column:
        # The events table may also be passed as the labels, for a target that is constant within each id.
        events = tables["events"]
        is_events_table = isinstance(events, Table) and tables["labels"].columns == events.columns
        uses_event_times = is_events_table and query_columns["labels"] == QueryColumns(time_column)
        if uses_event_times and not context.training_schema.varying_target:
            del query_columns["labels"]
        elif query_columns["labels"] is None and fold_name(time_column) not in context.get_folded_names(
            "target", *FOLLOW_UP_OPTIONS
        ):
            context.add_named_count(
                "times in the labels, not used unless named prediction_time", [time_column]
            )
    return {role: columns for role, columns in query_columns.items() if columns}


def _list_outcome_columns(labels: Table, query_columns: QueryColumns | None) -> list[str]:
    """Return the columns of `labels` that are neither the id nor a time."""
    key_columns = labels.find_role_column("id"), *list_time_columns(labels, query_columns)
    return [name for name in labels.columns if name not in key_columns]


def _infer_target_names(
    labels: Table | None, outcome_columns: list[str], prepared_names: list[str], group: str | None
) -> list[str]:
    """Return the targets of a prepared data set, or else the only outcome column of `labels`."""
    if labels is None or not outcome_columns:
        return prepared_names
    if prepared_names and all(map(labels.find_column, prepared_names)):
        return prepared_names
    reserved_names = labels.context.get_folded_names("ignore").union(map(fold_name, to_name_list(group)))
    candidates = [name for name in outcome_columns if fold_name(name) not in reserved_names]
    candidates = [name for name in candidates if not is_blank(labels[name]).all()] or candidates
    meds_candidates = [name for name in candidates if fold_name(name) in MEDS_LABEL_COLUMNS]
    candidates = meds_candidates or candidates
    if len(candidates) > 1:  # a column such as `subject` holds the groups
        candidates = [name for name in candidates if not PERSON_NAME_REGEX.fullmatch(fold_name(name))]
    if len(candidates) != 1:
        if not labels.find_role_column("id") and not find_query_columns(labels):
            labels.raise_missing_column("id")
        raise InputError(
            f"{labels.name} has the columns {format_names(labels.columns, 20)}. "
            f"Name the one to predict with {format_option('target')}."
        )
    return candidates


def _find_leaking_time_columns(
    label_columns: QueryColumns | None, tables: TablesByRole, context: ReadContext
) -> list[str]:
    """Return the folded names of the labels' time columns that the events or the static table also have.

    As inputs, they would reveal when a label changes.
    """
    input_tables = [tables[role] for role in ("events", "static") if isinstance(tables.get(role), Table)]
    event_time_names = {"time", *map(fold_name, context.column_names["time"])}
    return [
        fold_name(name)
        for name in filter(None, label_columns or ())
        if any(table.find_column(name) for table in input_tables)
        and fold_name(name) not in event_time_names
        and not (context.get_spec("static", name) or context.get_spec("variates", name))
    ]


def _check_role_columns(events: Events, requested_names: dict[str, list[str]], context: ReadContext) -> None:
    """Reject an excluded time, variate or value column, and count requested columns that were not found."""
    excluded_names = context.excluded_names.difference(PREDICTION_TIME_NAMES)
    for role, role_columns in events.columns.items():
        columns = to_name_list(role_columns)
        for name in columns:
            if role != "id" and fold_name(name) in excluded_names:
                raise InputError(f"{name!r} is the {role} column, so it cannot be target, group or ignored.")
        for name in requested_names[role]:
            if not context.from_training and fold_name(name) not in (role, *map(fold_name, columns)):
                context.add_count(
                    f"{role} column {name!r} not found, and {columns[-1]!r} read in its place", 1
                )


def _check_option_names(context: ReadContext) -> None:
    """Raise `InputError` if `ignore`, `keep` or `categories` lists a name that no table has."""
    for option in ("ignore", "keep", "categories"):
        names = to_name_list(context.options.get(option))
        unknown_names = [name for name in names if fold_name(name) not in context.seen_names]
        if unknown_names:
            raise InputError(
                f"No column or variate is named {format_names(unknown_names)}. Check {format_option(option)}."
            )


def _warn_about_target_variates(
    events: Events, target_names: list[str], keyed_tables: list[KeyedTable]
) -> None:
    """Warn of excluded variates that are named like a target in another table. They may be valid history."""
    external_targets = {
        fold_name(name)
        for name in target_names
        if any(keyed_table.table.find_column(name) for keyed_table in keyed_tables)
    }
    names = [name for name in events.excluded_names if fold_name(name) in external_targets]
    if names:
        warn(
            f"The variate {format_names(names)} has the target's name, so it is not an input. If it holds "
            f"only values that are known before the prediction, include it with {format_option('keep')}."
        )

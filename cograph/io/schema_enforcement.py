"""Enforcement of a model's training schema on new data."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from cograph.data.store import ObservationStore
from cograph.errors import InputError, format_names
from cograph.io.context import DEFAULT_COLUMN_NAMES, ReadContext, to_name_list
from cograph.io.mixed_variates import NO_VALUE_SUFFIX, TEXT_SUFFIX
from cograph.io.parsing.names import match_names
from cograph.io.parsing.units import normalize_unit
from cograph.io.pipeline import parse_tables
from cograph.io.prepared import PreparedSource, lacks_local_times
from cograph.io.schema import CATEGORY, DATE, EVENT, LIST, NUMBER, QUANTITY, UNUSED, ColumnSpec, Schema
from cograph.io.sources.meds import is_meds
from cograph.io.table_cache import ParseResult, TableCache
from cograph.io.text import fold_name

if TYPE_CHECKING:
    from cograph.data import Observations

_KIND_DESCRIPTIONS = {
    NUMBER: "numbers",
    QUANTITY: "numbers with a unit",
    CATEGORY: "categories",
    EVENT: "events",
    DATE: "dates",
    LIST: "lists of numbers",
    UNUSED: "no input",
}


class _Mismatch(NamedTuple):
    """A difference between how the data and the training data were parsed."""

    message: str
    is_fatal: bool = True  # it would corrupt predictions, so it is an error unless the tables can be reparsed


class _SpecChange(NamedTuple):
    """A column whose inferred spec may differ from its training spec."""

    section: str
    name: str
    spec: ColumnSpec
    training_spec: ColumnSpec


def conform(data: "Observations", columns: dict[str, Any], check_units: bool = True) -> "Observations":
    """Return `data` as `read(..., **columns)` would parse it, with the same observations in the same order.

    If `data` was parsed differently from the training data, its cached tables are parsed again.

    Args:
        data: New data.
        columns: The `columns_` of a fitted model.
        check_units: Whether to reject a variate, static column or target whose unit differs from training.

    Returns:
        `data` itself if it already conforms, and else the reparsed observations.

    Raises:
        InputError: If `data` must be reparsed but has no cached tables, because it was prepared or pickled or
            its tables exceeded 64 MiB. Also if `check_units` is True and a unit differs.
    """
    if data.columns == columns:
        return data
    context = ReadContext(**columns)
    cache = data.source
    uses_training_schema = bool(
        cache and cache.options.get("remembered") and cache.options.get("schema") == columns.get("schema")
    )
    if cache and not uses_training_schema and any(_iter_mismatches(data, context)):
        data = _reparse_tables(data, columns, cache)
        uses_training_schema = True
    if not uses_training_schema or isinstance(cache.tables["events"], PreparedSource):
        for mismatch in _iter_mismatches(data, context, confirmed_only=True):
            if mismatch.is_fatal:
                raise InputError(
                    f"{mismatch.message} Read the tables as the model does, with cograph.read(..., "
                    "**model.columns_), or prepare them with cograph prepare --model MODEL."
                )
    if check_units:
        _check_units(Schema.from_dict(data.columns.get("schema")), context)
    return data


def _reparse_tables(data: "Observations", columns: dict[str, Any], cache: TableCache) -> "Observations":
    """Parse the cached tables with the training `columns`, and select the observations of `data`."""
    result = cache.last_result  # read once, since threads may share `cache`
    if result is None or result.columns != columns:
        context = ReadContext(**_merge_options(data, columns, cache))
        result = ParseResult(dict(columns), parse_tables(cache.bind_context(context), context))
        cache.last_result = result
    indices = match_names(data.ids, result.data.ids)
    stored_count = len(data.storage.ptr) - 1
    if len(result.data) == stored_count == 1:  # one recording, whose id may have been generated
        indices = np.zeros(len(data), np.int64)
    if (indices < 0).any():
        raise InputError(
            f"The model takes its ids from the column {columns.get('id')!r}, but this data has other ids. "
            "Read it with cograph.read(..., **model.columns_)."
        )
    view = result.data.index_select(indices)
    view.transform = data.transform
    return view


def _merge_options(data: ObservationStore, columns: dict[str, Any], cache: TableCache) -> dict[str, Any]:
    """Return the training `columns`, overridden by the explicit options with which `data` was read."""
    # Unlabelled data keeps its rows. With labels, a target that varied in training is parsed for each row.
    schema = Schema.from_dict(columns.get("schema"))
    if data.y is None:
        schema.varying_target = None
    schema.varying_target = (
        Schema.from_dict(data.columns.get("schema")).varying_target or schema.varying_target
    )
    explicit_options = {name: value for name, value in cache.options.items() if name != "schema"}
    options = columns | explicit_options | {"remembered": True, "schema": schema.to_dict()}
    for name in ("ignore", "keep", "features"):
        options[name] = [*to_name_list(columns.get(name)), *to_name_list(explicit_options.get(name))]
    if data.y is not None:
        options["target"] = data.columns["target"]
    return options


def _iter_mismatches(
    data: ObservationStore, context: ReadContext, confirmed_only: bool = False
) -> Iterator[_Mismatch]:
    """Yield the differences from training. `confirmed_only` omits possible ones, and may scan the points."""
    schema = Schema.from_dict(data.columns.get("schema"))
    training_schema = context.training_schema
    yield from _iter_column_mismatches(data, schema, context, confirmed_only)
    yield from _iter_option_mismatches(data, schema, context)
    for separator, marks in schema.marks.items():
        training_mark = training_schema.get_decimal_mark(separator)
        is_consistent = (marks or ".") == training_mark  # with no evidence, the mark is a point
        if training_mark and "decimal" not in schema.options and not is_consistent:
            yield _Mismatch(f"In training, the decimal mark was {training_mark!r}.", is_fatal=not marks)
    applied_markers = {marker.strip().lower() for marker in schema.options.get("gaps", [])}
    if unapplied_markers := context.na_values - applied_markers:
        message = f"In training, {format_names(sorted(unapplied_markers))} marked a missing value."
        yield _Mismatch(message, is_fatal=confirmed_only and _has_na_markers(data, context))
    if schema.dropped_rare and (absent_names := training_schema.variates.keys() - schema.variates.keys()):
        yield _Mismatch(f"The variates {format_names(sorted(absent_names))} may have been dropped as rare.")
    if not training_schema.describes_events and not is_meds(data.columns):
        event_names = [name for name, spec in schema.variates.items() if spec["kind"] == EVENT]
        if event_names:
            yield _Mismatch(f"{format_names(event_names)} have no values and were read as events.")
    if not confirmed_only and _list_split_variates(schema) != _list_split_variates(training_schema):
        yield _Mismatch(
            "Rows with no number may have been read differently than in training.", is_fatal=False
        )
    if not confirmed_only and not _has_training_layout(data, schema, context):
        yield _Mismatch("Other columns were selected than in training.", is_fatal=False)


def _list_split_variates(schema: Schema) -> set[str]:
    return {name for name in schema.variates if name.endswith((TEXT_SUFFIX, NO_VALUE_SUFFIX))}


def _iter_option_mismatches(
    data: ObservationStore, schema: Schema, context: ReadContext
) -> Iterator[_Mismatch]:
    """Yield the options of training that `data` was read without."""
    feature_names = {fold_name(column.name) for column in data.feature_columns}
    training_features = to_name_list(context.options.get("features"))
    if absent_names := [name for name in training_features if fold_name(name) not in feature_names]:
        yield _Mismatch(f"In training, the points had the features {format_names(absent_names)}.")
    if context.timezone and "timezone" not in schema.options and data.time_kind == "date":
        message = f"In training, the time zone was {context.timezone}."
        yield _Mismatch(message, is_fatal=lacks_local_times(data, context.timezone))
    if context.time_unit and "time_unit" not in schema.options:
        message = f"In training, numeric times had the unit {context.time_unit!r}."
        yield _Mismatch(message, is_fatal=data.time_kind == "number" and bool(data.sizes.any()))
    if unapplied_texts := context.replacements.keys() - schema.options.get("replace", {}).keys():
        yield _Mismatch(f"In training, {format_names(sorted(unapplied_texts))} was replaced.", is_fatal=False)


def _iter_column_mismatches(
    data: ObservationStore, schema: Schema, context: ReadContext, confirmed_only: bool
) -> Iterator[_Mismatch]:
    compatible_kinds = [(NUMBER, QUANTITY)]  # pairs of a kind and a training kind
    if not context.training_schema.describes_events:
        compatible_kinds.append((DATE, NUMBER))
    for section, name, spec, training_spec in _iter_spec_changes(schema, context):
        if section == "targets" and data.y is None:
            continue
        kind = spec["kind"]
        training_kind = training_spec["kind"]
        if kind != training_kind and (kind, training_kind) not in compatible_kinds:
            message = (
                f"{name!r} was read as {_KIND_DESCRIPTIONS[kind]}, but as "
                f"{_KIND_DESCRIPTIONS[training_kind]} in training."
            )
            # The model ignores a column that training did not use, and integers still match their categories.
            may_be_codes = (
                section in ("static", "targets") and kind == NUMBER and training_spec == {"kind": CATEGORY}
            )
            is_harmless = training_kind == UNUSED or (
                may_be_codes and _has_only_integers(data, section, name)
            )
            yield _Mismatch(message, is_fatal=not is_harmless)
        elif (
            not confirmed_only
            and "spellings" in training_spec
            and spec.get("spellings") != training_spec["spellings"]
        ):
            yield _Mismatch(f"{name!r} may be spelled differently than in training.", is_fatal=False)


def _iter_spec_changes(schema: Schema, context: ReadContext) -> Iterator[_SpecChange]:
    """Yield the columns that have a spec in both schemas, unless the name and the spec are identical."""
    for section in ("variates", "features", "static", "targets"):
        training_specs = getattr(context.training_schema, section)
        for name, spec in getattr(schema, section).items():
            if not spec or training_specs.get(name) == spec:
                continue
            if training_spec := context.get_spec(section, name):
                yield _SpecChange(section, name, spec, training_spec)


def _has_only_integers(data: ObservationStore, section: str, name: str) -> bool:
    """Return whether the target or the static column `name` is absent or has no fractional values."""
    if section == "targets":
        values = data.y
    elif data.static is not None:
        values = data.static.get(name)
    else:
        values = None
    return values is None or not (np.asarray(values, float) % 1 > 0).any()


def _has_na_markers(data: ObservationStore, context: ReadContext) -> bool:
    """Return whether `data` holds, as values, words or numbers that marked missing values in training."""
    static_cells = [] if data.static is None else data.static.to_numpy(object).ravel().tolist()
    feature_categories = [column.categories or [] for column in data.feature_columns]
    words = {
        cell.lower()
        for cells in (static_cells, *data.states.values(), *feature_categories)
        for cell in cells
        if isinstance(cell, str)
    }
    static_numbers = np.array([cell for cell in static_cells if not isinstance(cell, str)], float)
    if words & context.na_values or np.isin(static_numbers, context.na_numbers).any():
        return True
    if not len(context.na_numbers):
        return False
    specs = Schema.from_dict(data.columns.get("schema")).variates
    kinds = [specs.get(str(name), {}).get("kind") for name in data.variates]
    is_numeric = np.array([kind not in (CATEGORY, EVENT) for kind in kinds])
    start, stop = data.get_spans()
    return any(
        is_numeric[points.variate[np.isin(points.value, context.na_numbers)]].any()
        or any(
            np.isin(cells, context.na_numbers).any()
            for cells in data.decode_features(points).values()
            if cells.dtype.kind == "f"
        )
        for points in data.storage.iter_blocks(start, stop)
    )


def _has_training_layout(data: ObservationStore, schema: Schema, context: ReadContext) -> bool:
    """Return whether the ids, the times and the inputs came from the same columns as in training."""
    training_schema = context.training_schema
    events = data.source.tables["events"]
    if isinstance(events, PreparedSource):
        return True
    for role in DEFAULT_COLUMN_NAMES:
        training_names = context.column_names[role]
        actual_names = to_name_list(data.columns.get(role))
        names_differ = list(map(fold_name, training_names)) != list(map(fold_name, actual_names))
        is_inferred = role not in data.source.options
        if training_names and names_differ and is_inferred and all(map(events.find_column, training_names)):
            return False
    if not training_schema.describes_events:
        return not (is_meds(data.columns) and is_meds(context.options))

    time_spec = schema.times["events"]
    training_time_spec = training_schema.times["events"]
    lacks_queries = training_schema.varying_target and data.y is not None and data.query_times is None
    wide_columns = [] if "variate" in data.columns else schema.variates
    excluded_names = context.get_folded_names("ignore", "target", "group") - context.keep_names
    return (
        all(time_spec.get(key) == training_time_spec.get(key) for key in ("kind", "hhmm"))
        and set(training_schema.timeless) <= set(schema.timeless)
        and schema.age == training_schema.age
        and not lacks_queries
        and all(context.get_training_name("variates", name) == name for name in wide_columns)
        and context.keep_names <= set(map(fold_name, data.columns.get("keep", [])))
        and not excluded_names & set(map(fold_name, data.variates))
    )


def _check_units(schema: Schema, context: ReadContext) -> None:
    for _, name, spec, training_spec in _iter_spec_changes(schema, context):
        if "unit" not in spec or "unit" not in training_spec:
            continue
        if normalize_unit(spec["unit"]) != normalize_unit(training_spec["unit"]):
            raise InputError(
                f"{name!r} is in {spec['unit']!r}, but was in {training_spec['unit']!r} in training. Convert "
                "it. If the units are equivalent, pass --no-check-units, or call "
                "model.set_params(check_units=False)."
            )

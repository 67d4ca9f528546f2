"""Heuristics for the layout of an events table: long or wide, and one recording or several."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa

from cograph.io.arrays import factorize_column, is_blank, is_numeric, is_text
from cograph.io.parsing.missing import get_head_values
from cograph.io.parsing.times import is_temporal_like
from cograph.io.schema import CATEGORY, UNUSED
from cograph.io.table import Table
from cograph.io.text import fold_name, format_option

# Common names of columns that hold ids, variate names, row numbers, annotations and database keys.
ID_NAME_REGEX = re.compile(
    r"(?i:(.*[\W_])?(id|uid|uuid|mrn|stay|patient|subject|participant|person|user|customer|case|visit|encounter"
    r"|admission|episode|device|machine|station|site|series|session|trial|run|recording|unit)([\W_]?(id|no|nr|number))?)"
    r"|.*[a-z](Id|ID)"
)
_VARIATE_NAME_REGEX = re.compile(
    r"(.*[\W_])?(variable|var|item|parameter|param|code|name|sensor|channel|signal|tag|metric|measure|measurement"
    r"|feature|test|analyte|concept|key|label|field|entity|quantity)([\W_]?(id|name))?"
)
_COUNTER_NAME_REGEX = re.compile(
    r"#|(row|record|rec|line|index|idx|seq|sequence|scan|sample|entry|no|nr)[\W_]*(id|no|nr|num|number)?\W*"
)
_ANNOTATION_NAME_REGEX = re.compile(r".*(quality|flag|status|state|mode|note|comment|remark)s?")
_KEY_NAME_REGEX = re.compile(r".*(id|key|number|[\W_]n[or])")

_NUMBER_REGEX = re.compile(r"[-+]?[\d.,]*\d")
_FRACTION_REGEX = re.compile(r"[-+]?\d*[.,]\d*[1-9]\d*")
_MIN_COUNTER_ROWS = 20  # a measurement does not count 1, 2, 3 by chance for this many rows


def reject_multiple_recordings(
    table: Table, other_columns: list[str], time: np.ndarray, variate: np.ndarray | None
) -> None:
    """Raise `InputError` if one of `other_columns` may identify recordings in a table with no id column.

    `variate` holds the variate code of each row of a long table, and is None for a wide table.
    """
    if variate is None and len(other_columns) <= 1:  # that column holds the values
        return
    series_index = np.zeros(len(time), np.int32) if variate is None else variate
    row_keys = pd.DataFrame({"series": series_index, "time": time})
    time_delta = row_keys.groupby("series")["time"].diff().to_numpy()
    restart_mask = min(time_delta < 0, time_delta > 0, key=np.sum)  # the rows may be in descending order
    for name in other_columns:
        if pa.types.is_nested(table[name].type) or table.context.get_spec("variates", name):
            continue
        codes, uniques = factorize_column(table[name])
        unique_count = len(uniques)
        has_id_name = (
            unique_count > 1 and ID_NAME_REGEX.fullmatch(name) and not _is_row_key(table, name, unique_count)
        )
        is_discrete = 1 < unique_count <= max(2, len(table) / 2) and not has_fractions(table[name])
        # Recordings may share their times, or follow each other in blocks that each restart the time.
        has_shared_times = is_discrete and _can_resolve_duplicates(row_keys, codes)
        has_blocks = (
            is_discrete
            and restart_mask.any()
            and np.count_nonzero(np.diff(codes)) == unique_count - 1
            and (pd.Series(codes).groupby(series_index).diff()[restart_mask] != 0).all()
        )
        if has_id_name or has_shared_times or has_blocks:
            hint = (
                f" {name!r} may identify several recordings. If the table is one recording, pass --single "
                "(single=True in Python)."
            )
            if variate is None:
                hint += _format_long_table_hint(name)
            table.raise_missing_column("id", hint=hint)


def broadcast_single_id(table: Table, ids: np.ndarray) -> Table:
    """Assign the only one of `ids` to all rows of a `table` with no id column.

    `table` is returned unchanged if there are several `ids`, or if a column with an id-like name varies.
    """
    if len(ids) != 1 or table.find_role_column("id"):
        return table
    id_like_columns = [name for name in table.columns if ID_NAME_REGEX.fullmatch(name)]
    if any(len(factorize_column(table[name]).uniques) > 1 for name in id_like_columns):
        return table
    return table.add_id_column(ids[0])


def can_be_variate_column(table: Table, name: str) -> bool:
    """Return whether `name`, in a table with a value column, could be the variate column."""
    has_other_use = table.context.get_spec("variates", name) or _ANNOTATION_NAME_REGEX.fullmatch(
        fold_name(name)
    )
    return not has_other_use and not has_fractions(table[name])


def can_be_value_column(table: Table, name: str) -> bool:
    """Return whether `name`, in a table with a variate column, could be the value column."""
    cells = table[name]
    has_numbers = is_numeric(cells) or (
        is_text(cells) and any(map(_NUMBER_REGEX.fullmatch, get_head_values(cells)))
    )
    folded_name = fold_name(name)
    has_key_name = _KEY_NAME_REGEX.fullmatch(folded_name) or _COUNTER_NAME_REGEX.fullmatch(folded_name)
    return has_numbers and not has_key_name


def reject_long_layout(
    table: Table, columns: list[str], observation_index: np.ndarray, time: np.ndarray
) -> None:
    """Raise `InputError` if a table that was parsed as wide is probably long, with nonstandard column names.

    Parsing it as wide would average the values of different variates.
    """
    context = table.context
    kinds = {name: context.schema.variates.get(name, {}).get("kind") for name in columns}
    numeric_columns = [name for name, kind in kinds.items() if kind not in (None, CATEGORY)]
    if not 1 <= len(numeric_columns) <= 2:  # the values, and possibly numeric variate codes
        return
    for name, kind in kinds.items():
        has_variate_name = bool(_VARIATE_NAME_REGEX.fullmatch(fold_name(name)))
        is_candidate = (has_variate_name or kind == CATEGORY) and numeric_columns != [name]
        if context.get_spec("variates", name) or fold_name(name) in context.keep_names or not is_candidate:
            continue
        row_keys = pd.DataFrame({"observation": observation_index, "time": time})
        has_shared_times = _can_resolve_duplicates(row_keys, factorize_column(table[name]).codes)
        if has_shared_times or (has_variate_name and kind == CATEGORY and len(numeric_columns) == 1):
            message = (
                f"{{}} may be the name of a variate, or a state.{_format_long_table_hint(name)} If it is a "
                f"state, declare it with {format_option('categories')}."
            )
            table.raise_cell_error(int(is_blank(table[name]).argmin()), name, message)


def detect_unused_column(table: Table, name: str) -> bool:
    """Return whether a column of a wide table holds other times, or was unused in training.

    Such a column is counted, and marked as unused in the schema.
    """
    context = table.context
    kind = context.get_spec("variates", name).get("kind")
    if kind == UNUSED:
        context.add_named_count("columns that training left out", [name])
    elif not kind and is_temporal_like(table[name]):
        context.add_named_count("columns of other dates or times, left out", [name])
    else:
        return False
    context.schema.variates[name] = {"kind": UNUSED}
    return True


def detect_row_counter(table: Table, name: str, values: np.ndarray, observation_index: np.ndarray) -> bool:
    """Return whether the parsed `values` of a column of a wide table only number the rows.

    Such a column is counted, and marked as unused in the schema. One that resembles a key is only counted.
    """
    context = table.context
    folded_name = fold_name(name)
    if context.get_spec("variates", name) or folded_name in context.keep_names:
        return False
    if len(values) < 2 or (values[:_MIN_COUNTER_ROWS] % 1 != 0).any():
        return False
    is_state = context.schema.variates[name]["kind"] == CATEGORY
    has_counter_name = bool(_COUNTER_NAME_REGEX.fullmatch(folded_name))
    has_min_rows = len(values) >= _MIN_COUNTER_ROWS
    if not is_state and (has_counter_name or (has_min_rows and values.min() in (0, 1))):
        # A counter may restart with each id or file.
        steps = np.diff(values)[observation_index[1:] == observation_index[:-1]]
        is_restarting_counter = len(steps) and has_counter_name and (steps == 1).all()
        if is_restarting_counter or (np.diff(np.sort(values)) == 1).all():
            context.add_named_count("columns that only number the rows, left out", [name])
            context.schema.variates[name] = {"kind": UNUSED}
            return True
    may_be_key = has_counter_name or _KEY_NAME_REGEX.fullmatch(folded_name) or (is_state and has_min_rows)
    if may_be_key and (values % 1 == 0).all() and len(pd.unique(values)) == len(values):
        reason = "columns that look like a key of the rows, kept; --ignore leaves them out"
        context.add_named_count(reason, [name])
    return False


def _is_row_key(table: Table, name: str, unique_count: int) -> bool:
    has_counter_name = bool(_COUNTER_NAME_REGEX.fullmatch(fold_name(name)))
    return unique_count == len(table) and (unique_count >= _MIN_COUNTER_ROWS or has_counter_name)


def has_fractions(cells: pa.ChunkedArray) -> bool:
    """Return whether the first `cells` include a number that is not an integer."""
    if pa.types.is_floating(cells.type):
        return bool((np.asarray(cells[:1000].drop_null()) % 1 > 0).any())
    return is_text(cells) and any(map(_FRACTION_REGEX.fullmatch, get_head_values(cells)))


def _can_resolve_duplicates(row_keys: pd.DataFrame, codes: np.ndarray) -> bool:
    """Return whether at least a quarter of `row_keys` are duplicates, most of which differ in `codes`."""
    duplicate_count = row_keys.duplicated().sum()
    if 4 * duplicate_count < len(row_keys):
        return False
    return 2 * row_keys.assign(code=codes).duplicated().sum() < duplicate_count


def _format_long_table_hint(name: str) -> str:
    return f" If {name!r} holds the variate names, set --variate and --value (variate= and value= in Python)."

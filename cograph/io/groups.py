"""Inference of the group column, for tables that have one although `group` does not name it."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa

from cograph.io.arrays import is_text
from cograph.io.context import ReadContext
from cograph.io.identifiers import PERSON_NAME_REGEX
from cograph.io.layout import ID_NAME_REGEX, has_fractions
from cograph.io.parsing.missing import find_na_rows
from cograph.io.parsing.names import read_names
from cograph.io.parsing.times import is_temporal_like
from cograph.io.table import Table
from cograph.io.table_cache import TablesByRole
from cograph.io.text import fold_name, format_option

_MIN_GROUPS = 5  # fewer are more likely a property, such as sex, and could not fill the validation folds
_CLUSTER_NAME_REGEX = re.compile(
    r"(.*[\W_])?(group|cluster|family|household|hospital|clinic|cent(er|re)|batch|litter|school|store)"
    r"([\W_]?(no|nr|number))?"
)
_SPLIT_NAME_REGEX = re.compile(r"(.*[\W_])?(fold|split|weight)s?")


def infer_group_column(
    tables: TablesByRole, outcome_columns: list[str], target_names: list[str], context: ReadContext
) -> str | None:
    """Return the column that several observations share and that no split should divide, or None.

    A column that is named like a person may be in any table. Any other must be one of the `outcome_columns`
    of the labels that no other table has. Of several, a person is preferred, and then the largest groups.
    """
    reserved_names = context.get_folded_names("ignore", "keep").union(map(fold_name, target_names))
    input_tables = [tables[role] for role in ("static", "events") if isinstance(tables.get(role), Table)]
    labels = tables.get("labels")
    candidates = []
    for table in input_tables if labels is None else [labels, *input_tables]:
        for name in table.columns:
            is_person = bool(PERSON_NAME_REGEX.fullmatch(fold_name(name)))
            is_unused = (
                table is labels
                and name in outcome_columns
                and not any(other.find_column(name) for other in input_tables)
            )
            if fold_name(name) in reserved_names or not (is_person or is_unused):
                continue
            groups = _read_shared_values(table, name)
            if groups is None:
                continue
            group_count = len(np.unique(groups[groups >= 0]))
            has_min_groups = group_count >= _MIN_GROUPS or (is_person and is_unused)
            if has_min_groups and (is_person or _is_cluster_column(table, name, groups, target_names)):
                candidates.append((not is_person, group_count, name))
    if not candidates:
        return None
    *_, name = min(candidates)
    reason = f"columns used as the groups that no split divides, unless {format_option('ignore')} lists them"
    context.add_named_count(reason, [name])
    return name


def _read_shared_values(table: Table, column: str) -> np.ndarray | None:
    """Return a code for each id, if `column` has one value for each, and some ids but not all share one.

    A missing value has the code -1.
    """
    id_column = table.find_role_column("id")
    if id_column in (None, column) or pa.types.is_nested(table[column].type):
        return None
    id_codes, ids = read_names(table, id_column)
    codes, names = read_names(table, column)
    present_mask = ~find_na_rows(codes, names, table.context) & (id_codes >= 0)
    groups = np.full(len(ids), -1)
    groups[id_codes[present_mask]] = codes[present_mask]
    is_constant = (groups[id_codes[present_mask]] == codes[present_mask]).all()
    present_groups = groups[groups >= 0]
    return groups if is_constant and 1 < len(np.unique(present_groups)) < len(present_groups) else None


def _is_cluster_column(table: Table, column: str, groups: np.ndarray, target_names: list[str]) -> bool:
    """Return whether the `[num_ids]` `groups` of `column` are clusters, and not another outcome."""
    cells = table[column]
    sizes = np.bincount(groups[groups >= 0])
    sizes = sizes[sizes > 0]
    if (groups < 0).any() or _SPLIT_NAME_REGEX.fullmatch(fold_name(column)):
        return False
    if has_fractions(cells) or is_temporal_like(cells) or _restates_target(table, column, target_names):
        return False
    has_key_name = ID_NAME_REGEX.fullmatch(column) or _CLUSTER_NAME_REGEX.fullmatch(fold_name(column))
    has_words = is_text(cells) and any(
        re.search(r"[^\W\d]", name) for name in read_names(table, column).uniques
    )
    # The values of an integer outcome, such as a score, are neither equally frequent nor in blocks.
    has_blocks = np.count_nonzero(np.diff(groups)) == len(sizes) - 1 and 2 * len(sizes) <= len(groups)
    return bool(has_key_name or has_words or has_blocks or not np.ptp(sizes))


def _restates_target(table: Table, column: str, target_names: list[str]) -> bool:
    """Return whether `column` corresponds one to one to a discrete target, as a class's name does."""
    codes = read_names(table, column).codes
    for target in filter(None, map(table.find_column, target_names)):
        pairs = pd.DataFrame({"group": codes, "target": read_names(table, target).codes}).drop_duplicates()
        if pairs["group"].is_unique and pairs["target"].is_unique and not has_fractions(table[target]):
            return True
    return False

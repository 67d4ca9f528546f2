"""Parsing of target columns, and assembly of `y` from their labels."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from cograph.data.limits import MAX_CLASSES, check_limit
from cograph.errors import InputError, format_names
from cograph.io.arrays import has_regex_match, is_numeric, is_text
from cograph.io.keyed_table import KeyedTable
from cograph.io.parsing.column_types import parse_categorical_column
from cograph.io.parsing.names import decode_keys, find_similar_names, is_declared_text, match_keys, read_names
from cograph.io.parsing.numbers import BOOLEAN_PATTERN
from cograph.io.schema import CATEGORY
from cograph.io.text import format_option

_ONE_LABEL_HINT = "in an earlier row. Use one label for each id, or add a prediction_time to each label."
_SAME_TIME_HINT = "at the same time, in an earlier row. Keep one of them."


class Target(NamedTuple):
    """The parsed labels of one target column."""

    keyed_table: KeyedTable
    column: str
    rows: np.ndarray  # [num_labels] the rows that have a label
    labels: np.ndarray  # [num_labels] numbers, booleans or strings

    @property
    def varies_within_id(self) -> bool:
        """Whether some id has two different labels."""
        id_codes = self.keyed_table.id_codes[self.rows]
        last_indices = np.zeros(len(self.keyed_table.ids), np.int64)
        last_indices[id_codes] = np.arange(len(id_codes))
        return bool((self.labels != self.labels[last_indices[id_codes]]).any())

    def match_ids(self, ids: np.ndarray, allow_missing: bool) -> np.ndarray:
        """Return the index into `labels` for each of `ids`, or -1 if it has none and `allow_missing`."""
        keyed_table = self.keyed_table
        first_indices = keyed_table.find_first_indices(self.column, self.rows, self.labels, _ONE_LABEL_HINT)
        label_indices = first_indices[match_keys(ids, keyed_table.ids)]
        if not allow_missing:
            keyed_table.reject_incomplete_ids(ids[label_indices < 0], self.column, "label")
        return label_indices

    def match_queries(self, label_keys: np.ndarray, query_keys: np.ndarray) -> np.ndarray:
        """Return the index into `labels` for each of `query_keys`, or -1. Keys encode (id, time) pairs."""
        first_indices = self.keyed_table.find_first_indices(
            self.column, self.rows, self.labels, _SAME_TIME_HINT, label_keys
        )
        return first_indices[np.minimum(query_keys, len(first_indices) - 1)]

    def take_labels(self, label_indices: np.ndarray) -> np.ndarray:
        """Return `labels[label_indices]`. For strings, check the number of classes and count suspect ones."""
        labels = self.labels[label_indices]
        if labels.dtype == object:
            table = self.keyed_table.table
            classes = set(labels)
            description = f"classes in column {self.column!r} of {table.name}"
            hint = f"If it is not the target, name that with {format_option('target')}."
            check_limit(MAX_CLASSES, len(classes), description, hint)
            similar_classes = find_similar_names(classes)
            table.context.add_named_count("classes with names that look alike, kept apart", similar_classes)
            table.context.add_count("labels written 'NA', kept as a class", (labels == "NA").sum())
        return labels


def read_target(keyed_table: KeyedTable, column: str, allow_missing: bool) -> Target:
    """Parse `column` as numbers, booleans or classes. With `allow_missing`, NA is missing and not a class."""
    table = keyed_table.table
    context = table.context
    cells = table[column]
    training_spec = context.get_spec("targets", column)
    kind = training_spec.get("kind")
    has_boolean_text = is_text(cells) and has_regex_match(cells, BOOLEAN_PATTERN)
    if not kind and (has_boolean_text or pa.types.is_boolean(cells.type)):
        kind = CATEGORY
    numbers = keyed_table.try_parse_numbers(column, kind, is_target=True)
    if numbers:
        context.schema.targets[column] = numbers.spec
        rows = np.flatnonzero(~np.isnan(numbers.values))
        if is_numeric(cells) and not pa.types.is_decimal(cells.type):
            return Target(keyed_table, column, rows, np.asarray(cells.take(rows)))
        codes, names = read_names(table, column)
        class_index, used_codes = pd.factorize(codes[rows])
        classes = decode_keys(names[used_codes])
        if classes.dtype != object:
            if not is_declared_text(table, column):
                return Target(keyed_table, column, rows, classes[class_index])
        elif kind or set(classes) != {"+1", "-1"}:  # these two classes keep their signs, as text
            return Target(keyed_table, column, rows, numbers.values[rows])

    valid_markers = ("none",) if allow_missing or numbers else ("na", "none")
    categories = parse_categorical_column(table, column, training_spec, valid_markers, is_target=True)
    context.schema.targets[column] = categories.spec
    rows = np.flatnonzero(pd.notna(categories.values))
    labels = categories.values[rows]
    if pa.types.is_boolean(cells.type) and set(labels) <= {"True", "False"}:
        labels = labels == "True"
    return Target(keyed_table, column, rows, labels)


def stack_targets(targets: list[Target], label_indices: list[np.ndarray], ids: np.ndarray) -> np.ndarray:
    """Build `y`, of shape `[num_queries]` or `[num_queries, num_targets]`.

    `label_indices` holds `[num_queries]` indices for each target, and `ids` the id of each query. With
    several targets, an index of -1 gives NaN or None.
    """
    if len(targets) == 1:
        return targets[0].take_labels(label_indices[0])
    present_mask = np.stack(label_indices, axis=1) >= 0
    unlabelled_mask = ~present_mask.any(axis=1)
    if unlabelled_mask.any():
        raise InputError(
            f"The observation {format_names(pd.unique(ids[unlabelled_mask]))} has no label in any of "
            f"{format_names(target.column for target in targets)}. Fill one in, or remove the observation."
        )
    columns = [
        target.take_labels(indices[indices >= 0])
        for target, indices in zip(targets, label_indices, strict=True)
    ]
    if present_mask.all():
        y = np.zeros(present_mask.shape, np.result_type(*columns))
    else:
        is_all_numeric = all(labels.dtype.kind in "iuf" for labels in columns)
        y = np.full(present_mask.shape, None, float if is_all_numeric else object)
    for target_index, labels in enumerate(columns):
        y[present_mask[:, target_index], target_index] = labels
    context = targets[0].keyed_table.table.context
    context.add_count("empty labels among several targets, kept as gaps", (~present_mask).sum())
    return y

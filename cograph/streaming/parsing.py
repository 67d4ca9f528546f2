"""Parsing of the tables of an update, for any subset of their ids."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from cograph.data import Observations
from cograph.errors import InputError
from cograph.inference.model import FittedModel
from cograph.inference.predictor import Predictor
from cograph.io import conform, match_names
from cograph.io.context import ReadContext, to_name_list
from cograph.io.parsing.event_times import read_event_times
from cograph.io.parsing.names import decode_keys, is_declared_text, read_names
from cograph.io.pipeline import parse_tables
from cograph.io.sources.directories import load_table
from cograph.io.table import Table
from cograph.io.table_cache import TablesByRole
from cograph.streaming.backend import Arrays, IdAttributes, RejectedUpdateError, Status
from cograph.streaming.readings import ReadingConverter

MISSING_KEY = ""  # of the rows that have no id
# The read options that name columns of labels, which are never inputs.
LABEL_OPTIONS = "target", "event_time", "entry_time"


class ParsedUpdate(NamedTuple):
    """The new rows of one id, as in `IdUpdate`, and the names of the variates that they omit."""

    key: str
    readings: Arrays
    times: np.ndarray
    attributes: IdAttributes
    left_out_variates: np.ndarray


def build_read_options(model: FittedModel[Any], ignore: Any) -> dict[str, Any]:
    """Return the model's options for `cograph.read`, with its labels and the names `ignore` excluded."""
    options = model.schema | {"remembered": True}
    label_names = [name for option in LABEL_OPTIONS for name in to_name_list(options.pop(option, None))]
    return options | {"ignore": [*to_name_list(options.get("ignore")), *label_names, *to_name_list(ignore)]}


class UpdateTables:
    """The loaded tables of one update.

    Args:
        predictor: The model and its options.
        events: The new readings.
        static: The static features, or None.
        options: The result of `build_read_options`.

    Attributes:
        ids: The ids by key, in order of appearance, with the type that `cograph.read` gives them.

    Raises:
        InputError: If a table cannot be loaded, or lacks its id or time column.
    """

    def __init__(self, predictor: Predictor[Any], events: Any, static: Any, options: dict[str, Any]) -> None:
        self._predictor = predictor
        self._converter = ReadingConverter(predictor.model)
        self._options = options
        context = ReadContext(**self._options)
        self._events = load_table(events, "events", context)
        self._static = None if static is None else load_table(static, "static", context)
        id_column = self._events.find_role_column("id")
        if len(self._events):
            self._events.require_role_column("time")
            if not id_column and not context.training_schema.recording:
                self._events.raise_missing_column("id")
        self._event_keys = _read_row_keys(self._events, self._events.default_id)
        self._static_keys = None
        if self._static is not None:
            if id_column:
                self._static.require_role_column("id")
            self._static_keys = _read_row_keys(self._static, self._events.default_id)

        keys = pd.unique(self._event_keys).tolist()
        is_text = id_column is None or is_declared_text(self._events, id_column)
        present_keys = [key for key in keys if key != MISSING_KEY]
        ids = dict(
            zip(present_keys, decode_keys(np.array(present_keys, object), is_text).tolist(), strict=True)
        )
        self.ids = {key: ids.get(key) for key in keys}

    def parse_ids(self, keys: list[str]) -> list[ParsedUpdate]:
        """Parse the rows of the ids `keys`, in that order, or raise `InputError` if any is invalid."""
        context = ReadContext(**self._options)
        context.keeps_duplicates = True
        row_mask = pd.Index(self._event_keys, dtype=object).isin(keys)
        events = replace(self._events.filter_rows(row_mask), context=context)
        tables: TablesByRole = {"events": events}
        if self._static is not None:
            static_mask = pd.Index(self._static_keys, dtype=object).isin(keys)
            if static_mask.any():
                tables["static"] = replace(self._static.filter_rows(static_mask), context=context)
        data = self._enforce_schema(parse_tables(tables, context))
        data = data[match_names(keys, data.ids)]
        left_out_names = self._find_left_out_variates(data)

        observation_index = pd.Index(keys, dtype=object).get_indexer(self._event_keys[row_mask])
        row_times = read_event_times(events, observation_index).time
        rows_by_index = pd.Series(row_times).groupby(observation_index).indices
        readings = self._converter.split_points(data)
        attributes = self._converter.split_attributes(data)
        updates = []
        for index, key in enumerate(keys):
            id_times = np.unique(row_times[rows_by_index[index]])
            is_birth = (id_times == attributes[index].birth_time) & ~np.isin(
                id_times, readings[index]["time"]
            )
            id_times = id_times[~np.isnan(id_times) & ~is_birth]
            updates.append(
                ParsedUpdate(key, readings[index], id_times, attributes[index], left_out_names[index])
            )
        return updates

    def _enforce_schema(self, data: Observations) -> Observations:
        model = self._predictor.model
        time_scaler = model.preprocessor.time_scaler
        if data.sizes.any():
            time_scaler.check_time_kind(data.time_kind)
        data = conform(data, model.schema, check_units=False)
        try:
            return conform(data, model.schema, self._predictor.options.check_units)
        except InputError as error:
            raise RejectedUpdateError(str(error), Status.UNIT_MISMATCH) from error

    def _find_left_out_variates(self, data: Observations) -> list[np.ndarray]:
        """Return the names of each observation's variates that are neither inputs nor excluded."""
        is_left_out = self._predictor.preprocessor.find_unknown_variates(data)
        points = data.get_points(with_features=False)
        points = points.where(is_left_out[points.variate])
        names = np.array(data.variates, object)
        return [names[np.unique(variates)] for variates in np.split(points.variate, points.ptr[1:-1])]


def _read_row_keys(table: Table, default_key: str) -> np.ndarray:
    """Return the id of each row as text."""
    id_column = table.find_role_column("id")
    if id_column is None:
        return np.full(len(table), default_key, object)
    codes, keys = read_names(table, id_column)
    return np.append(keys.astype(object), MISSING_KEY)[codes]

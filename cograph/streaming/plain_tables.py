"""Direct parsing of a small data frame of numbers whose columns are exactly as in training.

The general reader takes longer for such a table than the model does. A table with anything to convert,
infer or report is left to that reader.
"""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from cograph.data import Points
from cograph.inference.model import FittedModel
from cograph.io import is_meds
from cograph.io.context import MEDS_COLUMN_NAMES, to_name_list
from cograph.io.parsing.names import decode_keys, to_keys
from cograph.io.parsing.times import to_seconds
from cograph.io.parsing.units import UNIT_COLUMN_NAMES
from cograph.io.schema import NUMBER, Schema
from cograph.io.text import fold_name
from cograph.streaming.backend import Arrays
from cograph.streaming.readings import split_readings

MAX_CELLS = 100_000
NUMBER_TYPES = {float, int, type(None)}
PLAIN_DTYPES = set(map(np.dtype, ["float64", "int64", "object", "M8[s]", "M8[ms]", "M8[us]", "M8[ns]"]))
PLAIN_OPTIONS = {"encoding", "decimal", "sheet", "dayfirst", "yearfirst"}  # which affect no typed column
ROLE_NAMES = {"variate", *UNIT_COLUMN_NAMES}.union(*MEDS_COLUMN_NAMES.values())


class PlainRows(NamedTuple):
    """The rows of each id, in the order of the ids' first rows."""

    ids: dict[str, Any]  # by key
    readings: list[Arrays]
    times: list[np.ndarray]  # sorted and distinct


class _NotPlainError(Exception):
    """The table needs the general reader."""


class PlainTableParser:
    """Parses for one model.

    Args:
        model: The model.
        options: The options with which `cograph.read` would parse its tables.
    """

    def __init__(self, model: FittedModel[Any], options: dict[str, Any]) -> None:
        schema = Schema.from_dict(options.get("schema"))
        time_spec = schema.times.get("events")
        self._has_dates = time_spec == {"kind": "date"}
        roles = ("id", "time", "variate", "value") if "variate" in options else ("id", "time")
        self._role_names = [options.get(role) for role in roles]
        self._is_supported = (
            (self._has_dates or time_spec == {"kind": "number"})
            and schema.options.keys() <= PLAIN_OPTIONS
            and all(isinstance(name, str) for name in self._role_names)
            and not (options.get("features") or is_meds(options))
        )
        self._excluded_names = {*to_name_list(options.get("ignore")), *to_name_list(options.get("group"))}
        folded_names = set(map(fold_name, self._excluded_names))
        self._variate_indices = {
            key: index
            for index, key in enumerate(to_keys(model.preprocessor.variate_names))
            if schema.variates.get(key) == {"kind": NUMBER} and fold_name(key) not in folded_names
        }
        self._reserved_names = ROLE_NAMES.union(
            map(fold_name, [*schema.variates, *map(str, self._role_names)])
        )

    def parse_table(self, events: Any) -> PlainRows | None:
        """Return the rows of `events`, or None if it needs the general reader."""
        try:
            return self._parse_frame(events) if self._is_supported and _is_plain_frame(events) else None
        except _NotPlainError:
            return None

    def _parse_frame(self, events: pd.DataFrame) -> PlainRows:
        positions = {name: index for index, name in enumerate(events.columns.tolist())}
        _require_plain(len(positions) == len(events.columns) and positions.keys() >= set(self._role_names))
        cells = events.to_numpy(object)
        id_cells, time_cells, *long_cells = (cells[:, positions.pop(name)] for name in self._role_names)
        ids, observation_index = _read_ids(id_cells)
        time = (
            _convert_dates(events[self._role_names[1]]) if self._has_dates else _convert_numbers(time_cells)
        )
        _require_plain(not np.isnan(time).any())
        times = _split_distinct_times(observation_index, time, len(ids))

        positions = {name: index for name, index in positions.items() if name not in self._excluded_names}
        if long_cells:
            _require_plain(not positions)
            row, variate, value = self._read_long_rows(*long_cells)
        else:
            row, variate, value = self._read_wide_rows(cells, positions)
        if self._has_dates:
            # The general reader checks several times and repeated rows for the end of daylight saving time.
            distinct_rows = set(zip(observation_index.tolist(), *long_cells[:1], strict=True))
            _require_plain(len(distinct_rows) == len(cells) and sum(map(len, times)) == len(ids))
        points = Points.pack(observation_index[row], time[row], variate, value, len(ids))
        columns = {"time": points.time, "variate": points.variate.astype(np.int64), "value": points.value}
        return PlainRows(ids, split_readings(columns, points.ptr), times)

    def _read_wide_rows(self, cells: np.ndarray, positions: dict[Any, int]) -> tuple[np.ndarray, ...]:
        """Return the row, the variate and the value of each reading. An unknown column must be empty."""
        unknown_names = [name for name in positions if name not in self._variate_indices]
        _require_plain(len(unknown_names) < len(positions))
        for name in unknown_names:
            _require_plain(isinstance(name, str) and fold_name(name) not in self._reserved_names)
        values = _convert_numbers(cells[:, list(positions.values())])
        row, column = np.nonzero(~np.isnan(values))
        variate = np.array([self._variate_indices.get(name, -1) for name in positions])[column]
        _require_plain((variate >= 0).all())
        return row, variate, values[row, column]

    def _read_long_rows(self, variate_cells: np.ndarray, value_cells: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return the row, the variate and the value of each reading."""
        names = variate_cells.tolist()
        _require_plain(set(map(type, names)) == {str} and self._variate_indices.keys() >= set(names))
        variate = np.array([self._variate_indices[name] for name in names])
        values = _convert_numbers(value_cells)
        row = np.flatnonzero(~np.isnan(values))
        return row, variate[row], values[row]


def _require_plain(condition: bool | np.bool) -> None:
    if not condition:
        raise _NotPlainError


def _is_plain_frame(events: Any) -> bool:
    return (
        isinstance(events, pd.DataFrame)
        and 0 < events.size <= MAX_CELLS
        and events.index.names == [None]
        and not isinstance(events.index, pd.DatetimeIndex)
        and all(
            isinstance(dtype, pd.StringDtype) or dtype in PLAIN_DTYPES for dtype in set(events.dtypes.values)
        )
    )


def _read_ids(cells: np.ndarray) -> tuple[dict[str, Any], np.ndarray]:
    """Return the ids by key, and the index of each row's id."""
    id_types = set(map(type, cells.tolist()))
    _require_plain(id_types in ({str}, {int}))
    row_keys = to_keys(cells).tolist()
    key_indices = {key: index for index, key in enumerate(dict.fromkeys(row_keys))}
    _require_plain("" not in key_indices)
    ids = decode_keys(np.array(list(key_indices), object), as_text=id_types == {str})
    return dict(zip(key_indices, ids.tolist(), strict=True)), np.array([key_indices[key] for key in row_keys])


def _convert_numbers(cells: np.ndarray) -> np.ndarray:
    """Return finite numbers as float64, with NaN for missing values."""
    _require_plain(set(map(type, cells.ravel().tolist())) <= NUMBER_TYPES)
    try:
        values = cells.astype(np.float64)
    except OverflowError as error:
        raise _NotPlainError from error
    _require_plain(not np.isinf(values).any())
    return values


def _convert_dates(column: pd.Series) -> np.ndarray:
    _require_plain(column.dtype.kind == "M")
    return to_seconds(pa.array(column, from_pandas=True))


def _split_distinct_times(observation_index: np.ndarray, time: np.ndarray, count: int) -> list[np.ndarray]:
    order = np.lexsort((time, observation_index))
    observation_index = observation_index[order]
    time = time[order]
    is_distinct = np.ones(len(time), bool)
    is_distinct[1:] = (time[1:] != time[:-1]) | (observation_index[1:] != observation_index[:-1])
    ptr = observation_index[is_distinct].searchsorted(np.arange(count + 1))
    return [part["time"] for part in split_readings({"time": time[is_distinct]}, ptr)]

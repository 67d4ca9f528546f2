"""Conversion of pandas, Polars and Arrow tables to a `Table` with plain Arrow types."""

from collections.abc import Iterable
from typing import Any

import pandas as pd
import pyarrow as pa

from cograph.errors import InputError
from cograph.io.arrays import ArrowColumn
from cograph.io.context import ReadContext
from cograph.io.table import Table


def convert_frame(source: Any, role: str, context: ReadContext) -> Table:
    """Convert a data frame, a pandas Series, an Arrow table or a dict of columns."""
    return make_typed_table(f"the {role} table", _to_arrow_table(source, role), context)


def make_typed_table(name: str, arrow: pa.Table, context: ReadContext) -> Table:
    """Wrap `arrow` in a `Table` whose rows are located by their 1-based number."""
    simplified = pa.table([_simplify_type(cells) for cells in arrow.columns], arrow.column_names)
    return Table(name, simplified, lambda row: f"{name}, row {row + 1}", context)


def _to_arrow_table(source: Any, role: str) -> pa.Table:
    if isinstance(source, pd.Series):
        source = source.to_frame(role if source.name is None else source.name)
    if isinstance(source, pd.DataFrame):
        return _convert_pandas_frame(source, role)
    if hasattr(source, "collect"):  # a lazy Polars frame
        source = source.collect()
    if hasattr(source, "__arrow_c_stream__") or isinstance(source, dict):
        try:
            return pa.table(source)
        except (pa.ArrowException, TypeError) as error:
            raise InputError(f"{role} is not a table of named columns ({error}).") from error
    raise InputError(
        f"{role} must be a path or a pandas, Polars or Arrow table, not {type(source).__name__}. "
        "For arrays, see Observations.from_dense."
    )


def _convert_pandas_frame(frame: pd.DataFrame, role: str) -> pa.Table:
    """Convert `frame`. Named index levels become columns, as does an unnamed `DatetimeIndex` of events."""
    if isinstance(frame.index, pd.DatetimeIndex) and frame.index.name is None and role == "events":
        frame = frame.rename_axis("time")
    level_names = [name for name in frame.index.names if name is not None and name not in frame.columns]
    columns = [*((name, frame.index.get_level_values(name)) for name in level_names), *frame.items()]
    arrays = [_convert_pandas_column(cells) for _, cells in columns]
    return pa.table(arrays, [str(name) for name, _ in columns])


def _convert_pandas_column(cells: pd.Series | pd.Index) -> ArrowColumn:
    try:
        return pa.array(cells, from_pandas=True)
    except (pa.ArrowException, TypeError, OverflowError):  # mixed types
        return _to_text_array(cells)


def _to_text_array(cells: Iterable[Any]) -> pa.Array:
    return pa.array([None if pd.isna(cell) is True else str(cell) for cell in cells], pa.large_string())


def _simplify_type(cells: ArrowColumn) -> ArrowColumn:
    """Convert `cells` to a type that all of Arrow's compute functions accept."""
    if pa.types.is_dictionary(cells.type):
        chunks = [_simplify_type(chunk.dictionary).take(chunk.indices) for chunk in cells.chunks]
        return pa.chunked_array(chunks, None if chunks else pa.string())
    if pa.types.is_string_view(cells.type) or pa.types.is_null(cells.type):
        return cells.cast(pa.large_string())
    if isinstance(cells.type, pa.BaseExtensionType):  # UUIDs, periods, intervals
        series = pd.Series(cells.to_pandas())
        if isinstance(series.dtype, pd.PeriodDtype):
            return pa.chunked_array([pa.array(series.dt.start_time)])
        values = series if isinstance(series.dtype, pd.IntervalDtype) else cells.to_pylist()
        return pa.chunked_array([_to_text_array(values)])
    return cells

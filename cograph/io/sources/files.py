"""Loading of one file or data frame as a `Table`."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from cograph.errors import InputError
from cograph.io.context import ReadContext
from cograph.io.sources.cleaning import clean_table
from cograph.io.sources.compression import strip_compression_suffix
from cograph.io.sources.delimited import read_delimited
from cograph.io.sources.frames import convert_frame, make_typed_table
from cograph.io.sources.workbook import read_workbook
from cograph.io.table import Table

PARQUET_SUFFIXES = (".parquet", ".pq")
FEATHER_SUFFIXES = (".feather", ".arrow", ".arrows", ".ipc")
_ARROW_STREAM_PREFIX = b"\xff\xff\xff\xff"  # the continuation marker of its first message
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
_UNSUPPORTED_SUFFIXES = (
    *(".xls", ".ods", ".json", ".jsonl"),
    *(".zip", ".xz", ".tar"),
    *(".npy", ".npz", ".pkl", ".cograph"),
)


def is_path(source: Any) -> bool:
    """Return whether `source` is a path and not an in-memory table."""
    return isinstance(source, str | os.PathLike)


def load_file_or_frame(source: Any, role: str, context: ReadContext) -> Table:
    """Load and clean a file or an in-memory table. `role` is events, labels, static or queries."""
    if isinstance(source, Table):
        return replace(source, context=context)
    if is_path(source):
        path = Path(source).expanduser()
        table = replace(_read_file(path, role, context), default_id=strip_compression_suffix(path).stem)
    else:
        table = convert_frame(source, role, context)
    return clean_table(table, role)


def _read_file(path: Path, role: str, context: ReadContext) -> Table:
    suffix = path.suffix.lower()
    if not path.exists():
        raise InputError(f"The {role} file {path} does not exist. Check the path.")
    if path.is_dir() or suffix in _UNSUPPORTED_SUFFIXES:
        raise InputError(f"{path} is not a table that cograph reads. Pass a CSV, Parquet or xlsx file.")
    try:
        if suffix in WORKBOOK_SUFFIXES:
            return read_workbook(path, role, context)
        if suffix in PARQUET_SUFFIXES + FEATHER_SUFFIXES:
            return make_typed_table(str(path), _read_columnar_file(path), context)
        return read_delimited(path, role, context)
    except (OSError, pa.ArrowException) as error:
        raise InputError(
            f"Cannot read {path} ({error}). Check that it is a complete, valid table."
        ) from error


def _read_columnar_file(path: Path) -> pa.Table:
    """Read a Parquet file, or Arrow's file or stream format. A named pandas `RangeIndex` becomes a column."""
    from pyarrow import feather, parquet

    with pa.OSFile(os.fsencode(path)) as file:
        if path.suffix.lower() in PARQUET_SUFFIXES:
            # In nanoseconds, Spark's INT96 timestamps would overflow after the year 2262.
            arrow = parquet.ParquetFile(file, coerce_int96_timestamp_unit="us").read()
        elif file.read_at(len(_ARROW_STREAM_PREFIX), 0) == _ARROW_STREAM_PREFIX:
            file.seek(0)
            arrow = pa.ipc.open_stream(file).read_all()
        else:
            arrow = feather.read_table(file)
    for index in (arrow.schema.pandas_metadata or {}).get("index_columns", []):
        if isinstance(index, dict) and index["name"] is not None:  # a RangeIndex is stored as its bounds
            index_values = np.arange(index["start"], index["stop"], index["step"])
            if len(index_values) == len(arrow) and index["name"] not in arrow.column_names:
                arrow = arrow.append_column(str(index["name"]), pa.array(index_values))
    return arrow

"""The on-disk format of a prepared data set: a `.npy` file per point column, Parquet tables and a header.

The JSON header holds a checksum of each small file and of each block of points. The header's digest therefore
covers the whole directory, and serves as its identity.
"""

import hashlib
import io
import json
import math
import os
import tokenize
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cograph.data.mapped import BLOCK_POINTS, MappedColumn, compute_block_checksum, make_corruption_error
from cograph.data.point_features import FeatureColumn
from cograph.data.points import Points, expand_spans, sizes_to_ptr, split_spans
from cograph.data.queries import BirthTimes, QueryTimes, get_age_unit
from cograph.data.zones import TimeZones
from cograph.errors import InputError
from cograph.utils.files import atomic_path

# A directory gets the lowest version that has its contents, so that earlier releases can open it.
FORMAT_VERSION = 4
FORMAT_VERSION_WITHOUT_FEATURES = 3
FORMAT_VERSION_WITHOUT_QUERIES = 2
HEADER_FILE = "observations.json"
PTR_FILE = "ptr.npy"
QUERIES_FILE = "queries.parquet"
BIRTHS_FILE = "births.npy"
UTC_OFFSETS_FILE = "offsets.parquet"
POINT_COLUMNS = ("time", "variate", "value")
MAX_EAGERLY_VERIFIED_POINTS = 1 << 20  # a column with more numbers is verified block by block on access
MAX_CHUNK_NUMBERS = 4_000_000  # of a column, in memory at once while writing

Header = dict[str, Any]


@dataclass(frozen=True)
class DatasetContents:
    """The contents of a data set to write. Fields that are not listed match those of `Observations`.

    Attributes:
        points: The columns that hold the points, possibly among others.
        start: `[num_observations]` index in `points` of each observation's first point.
        stop: `[num_observations]` index in `points` after each observation's last point.
        tables: The ids, and those of y, groups, splits and static that exist, by name.
    """

    points: Points
    start: np.ndarray
    stop: np.ndarray
    tables: dict[str, np.ndarray | pd.DataFrame]
    queries: QueryTimes | None
    births: BirthTimes | None
    zones: TimeZones | None
    variates: list[Any]
    states: dict[Any, list[str]]
    feature_columns: list[FeatureColumn]
    time_kind: str
    columns: dict[str, Any]
    counts: dict[str, int]


def is_prepared(path: str | os.PathLike[str]) -> bool:
    """Return whether `path` is the directory of a prepared data set."""
    return (Path(path) / HEADER_FILE).is_file()


def write_dataset(contents: DatasetContents, directory: str | os.PathLike[str]) -> None:
    """Write `contents` atomically to `directory`, which must be empty or not exist."""
    target = Path(directory).expanduser()
    if target.exists() and (target.is_file() or any(target.iterdir())):
        raise InputError(f"{directory} already exists. Choose a new directory, or remove it first.")
    with atomic_path(directory) as temporary_directory:
        temporary_directory.mkdir(parents=True)
        _write_small_files(contents, temporary_directory)
        file_checksums = {
            path.name: zlib.crc32(path.read_bytes()) for path in sorted(temporary_directory.iterdir())
        }
        block_checksums = {
            name: _write_column(contents, name, temporary_directory) for name in contents.points.columns
        }
        header = _build_header(contents, file_checksums, block_checksums)
        (temporary_directory / HEADER_FILE).write_text(json.dumps(header), "utf-8")


def _write_small_files(contents: DatasetContents, directory: Path) -> None:
    """Write everything except the point columns and the header."""
    np.save(directory / PTR_FILE, sizes_to_ptr(contents.stop - contents.start))
    for name, table in contents.tables.items():
        pd.DataFrame(table).rename(columns=str).to_parquet(directory / f"{name}.parquet")
    if contents.queries is not None:
        columns = {name: column for name, column in contents.queries._asdict().items() if column is not None}
        pd.DataFrame(columns).to_parquet(directory / QUERIES_FILE)
    if contents.births is not None:
        np.save(directory / BIRTHS_FILE, contents.births.time)
    if contents.zones is not None and contents.zones.name is None:
        transitions = pd.DataFrame(contents.zones._asdict()).drop(columns="name")
        transitions.to_parquet(directory / UTC_OFFSETS_FILE)


def _write_column(contents: DatasetContents, name: str, directory: Path) -> list[int]:
    """Write one point column in chunks, and return the checksums of its blocks."""
    column = getattr(contents.points, name)
    sizes = contents.stop - contents.start
    row_shape = column.shape[1:]
    width = math.prod(row_shape)
    with (directory / f"{name}.npy").open("w+b") as file:
        shape = (int(sizes.sum()), *row_shape)
        npy_header = {"descr": column.dtype.str, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, npy_header)
        data_offset = file.tell()
        for spans in split_spans(contents.start, contents.stop, max(1, MAX_CHUNK_NUMBERS // width)):
            file.write(column[expand_spans(*spans)].ravel().data)
        file.seek(data_offset)
        blocks = iter(partial(file.read, BLOCK_POINTS * width * column.dtype.itemsize), b"")
        return [compute_block_checksum(np.frombuffer(block, column.dtype)) for block in blocks]


def _build_header(
    contents: DatasetContents, file_checksums: dict[str, int], block_checksums: dict[str, list[int]]
) -> Header:
    births = contents.births
    header = {
        "format_version": _select_format_version(contents),
        "dimensions": {name: table.ndim for name, table in contents.tables.items()},
        "variates": pd.Series(contents.variates, dtype=object).tolist(),
        "states": list(contents.states.items()),  # as JSON keys, numeric variate names would become strings
        "time_kind": contents.time_kind,
        "zone": None if contents.zones is None else contents.zones.name,
        "age": None if births is None else {"column": births.column, "unit": births.unit},
        "columns": contents.columns,
        "counts": contents.counts,
        "file_checksums": file_checksums,
        "block_checksums": block_checksums,
    }
    if contents.feature_columns:
        header["features"] = [column._asdict() for column in contents.feature_columns]
    # The digest must be computed from the values that a reader will parse.
    header = json.loads(json.dumps(header, default=lambda numpy_value: numpy_value.tolist()))
    return header | {"identity": _compute_digest(header)}


def _select_format_version(contents: DatasetContents) -> int:
    if contents.feature_columns:
        return FORMAT_VERSION
    return FORMAT_VERSION_WITHOUT_QUERIES if contents.queries is None else FORMAT_VERSION_WITHOUT_FEATURES


def read_dataset(directory: str | os.PathLike[str]) -> dict[str, Any]:
    """Open a prepared directory, and return the keyword arguments of `Observations`."""
    if not is_prepared(Path(directory).expanduser()):
        raise InputError(f"{directory} is not a prepared data set: it has no {HEADER_FILE}.")
    directory = Path(directory).expanduser().resolve()
    with _translate_read_errors(directory):
        header = _read_header(directory)
        kwargs = {name: header[name] for name in ("variates", "time_kind", "columns", "counts")}
        for name, ndim in header["dimensions"].items():
            table = pd.read_parquet(_read_verified_file(directory / f"{name}.parquet", header))
            if name != "static":
                table = table.to_numpy() if ndim == 2 else table.iloc[:, 0].to_numpy()
            kwargs[name] = table
        kwargs["points"] = _map_points(directory, header)
        kwargs["states"] = dict(header["states"])
        kwargs["feature_columns"] = [FeatureColumn(**column) for column in header.get("features", [])]
        if QUERIES_FILE in header["file_checksums"]:
            kwargs["queries"] = QueryTimes(**_read_parquet_columns(directory / QUERIES_FILE, header))
        if UTC_OFFSETS_FILE in header["file_checksums"]:
            kwargs["zones"] = TimeZones(None, **_read_parquet_columns(directory / UTC_OFFSETS_FILE, header))
        elif header.get("zone"):
            kwargs["zones"] = TimeZones(header["zone"])
        if "age" not in header:
            kwargs["births"] = _infer_births(kwargs)
        elif header["age"]:
            birth_time = np.load(_read_verified_file(directory / BIRTHS_FILE, header))
            kwargs["births"] = BirthTimes(time=birth_time, **header["age"])
        return kwargs


def _infer_births(kwargs: dict[str, Any]) -> BirthTimes | None:
    """Derive birth times for a directory whose header has no `"age"` key.

    Its ages are those at each observation's last point, unless it was read with prediction times.
    """
    schema = kwargs["columns"].get("schema", {})
    if schema.get("age") not in kwargs.get("static", ()) or "prediction_time" in schema["times"]:
        return None
    unit = get_age_unit(kwargs["time_kind"])
    ages = kwargs["static"][schema["age"]].to_numpy()
    _, last_time = kwargs["points"].get_time_bounds()
    return BirthTimes(schema["age"], last_time - ages * unit, unit)


def verify_points(points: Points) -> None:
    """Verify all blocks of the memory-mapped columns now instead of on access."""
    for column in points:
        if isinstance(column, MappedColumn):
            column.verify_blocks()


def _read_header(directory: Path) -> Header:
    header = json.loads((directory / HEADER_FILE).read_text("utf-8"))
    if header["format_version"] > FORMAT_VERSION:
        raise InputError(f"{directory} was written by a newer cograph. Upgrade to open it.")
    if header["format_version"] == 1 and "identity" not in header:
        return _migrate_format_1_header(directory, header)
    identity = header.pop("identity")
    if identity != _compute_digest(header):
        raise ValueError(f"the checksum of {HEADER_FILE} does not match")
    return header | {"identity": identity}


def _migrate_format_1_header(directory: Path, header: Header) -> Header:
    """Add the keys that format 1 lacks.

    It has no checksums, so its identity covers the small files and the size and mtime of each point column.
    """
    small_files = [PTR_FILE, *(f"{name}.parquet" for name in header["dimensions"])]
    checksums = {name: zlib.crc32((directory / name).read_bytes()) for name in small_files}
    statuses = [(directory / f"{name}.npy").stat() for name in POINT_COLUMNS]
    fingerprints = [(status.st_size, status.st_mtime_ns) for status in statuses]
    header |= {"states": [], "file_checksums": checksums, "block_checksums": dict.fromkeys(POINT_COLUMNS)}
    return header | {"identity": _compute_digest([header, fingerprints])}


def _read_parquet_columns(path: Path, header: Header) -> dict[Any, np.ndarray]:
    table = pd.read_parquet(_read_verified_file(path, header))
    return {name: column.to_numpy() for name, column in table.items()}


def _read_verified_file(path: Path, header: Header) -> io.BytesIO:
    content = path.read_bytes()
    if zlib.crc32(content) != header["file_checksums"][path.name]:
        raise ValueError(f"the checksum of {path.name} does not match")
    return io.BytesIO(content)


def _map_points(directory: Path, header: Header) -> Points:
    ptr = np.load(_read_verified_file(directory / PTR_FILE, header))
    columns: list[Any] = [_map_column(directory, name, header) for name in POINT_COLUMNS]
    if ptr[0] != 0 or (np.diff(ptr) < 0).any() or any(column.shape != (ptr[-1],) for column in columns):
        raise ValueError(f"the point columns do not match {PTR_FILE}")
    if "features" in header:
        columns.append(_map_column(directory, "features", header))
    return Points(ptr, *columns)


def _map_column(directory: Path, name: str, header: Header) -> MappedColumn:
    reduce = partial(_reduce_column, directory, name, header["identity"])
    column = MappedColumn(directory / f"{name}.npy", header["block_checksums"][name], reduce)
    if math.prod(column.shape) <= MAX_EAGERLY_VERIFIED_POINTS:
        column.verify_blocks()
    return column


def _reduce_column(directory: Path, name: str, identity: str) -> tuple:
    """Return the `__reduce__` value of a mapped column."""
    # Also checked before pickling, because a worker process cannot report why unpickling failed.
    _read_unchanged_header(directory, identity)
    return _remap_column, (directory, name, identity)


def _remap_column(directory: Path, name: str, identity: str) -> MappedColumn:
    with _translate_read_errors(directory):
        return _map_column(directory, name, _read_unchanged_header(directory, identity))


def _read_unchanged_header(directory: Path, identity: str) -> Header:
    """Read the header, and raise `InputError` unless the directory still has this `identity`."""
    if not is_prepared(directory):
        raise InputError(f"The prepared data set {directory} was moved or removed since it was opened.")
    with _translate_read_errors(directory):
        header = _read_header(directory)
    if header["identity"] != identity:
        raise InputError(
            f"The prepared data set {directory} was changed or recreated since it was opened. Open it again."
        )
    return header


def _compute_digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


@contextmanager
def _translate_read_errors(directory: Path) -> Iterator[None]:
    """Report parsing errors and missing files as corruption of `directory`."""
    parse_errors = (ValueError, SyntaxError, tokenize.TokenError)  # a `.npy` header is a Python literal
    try:
        yield
    except InputError:
        raise
    except (*parse_errors, LookupError, TypeError, EOFError, FileNotFoundError) as error:
        raise make_corruption_error(directory, error) from error

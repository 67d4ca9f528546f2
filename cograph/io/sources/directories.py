"""Loading of a directory that holds one file for each observation, or the shards of one table."""

from codecs import BOM_UTF8
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from cograph.data.points import sizes_to_ptr
from cograph.errors import InputError
from cograph.io.context import ReadContext
from cograph.io.sources.cleaning import clean_table
from cograph.io.sources.compression import strip_compression_suffix
from cograph.io.sources.delimited import read_delimited
from cograph.io.sources.discovery import TEXT_SUFFIXES, find_table_files
from cograph.io.sources.files import is_path, load_file_or_frame
from cograph.io.sources.headers import lacks_header
from cograph.io.table import Table
from cograph.io.text import fold_name

_MAX_BATCH_BYTES = 1 << 23
_MAX_UNCOMBINED_CHUNKS = 100


class _Shard(NamedTuple):
    """The rows of one or more consecutive files."""

    table: Table
    row_counts: np.ndarray  # [num_files]


def load_table(source: Any, role: str, context: ReadContext, excluded_paths: Sequence[Path] = ()) -> Table:
    """Load a directory, a file or an in-memory table.

    `role` is events, labels, static or queries. A directory's files in `excluded_paths` hold other tables.
    """
    if is_path(source):
        path = Path(source).expanduser()
        if path.is_dir():
            return _read_directory(path, role, context, excluded_paths)
    return load_file_or_frame(source, role, context)


def _read_directory(
    directory: Path, role: str, context: ReadContext, excluded_paths: Sequence[Path]
) -> Table:
    """Concatenate the files in `directory`. Events with no id column get the names of their files as ids."""
    paths = find_table_files(directory, context, excluded_paths)
    shards: list[_Shard] = []
    for batch in _iter_file_batches(paths):
        batch_shard = _try_read_batch(batch, role, context)
        shards += [batch_shard] if batch_shard else [_read_shard(path, role, context) for path in batch]
    tables = [shard.table for shard in shards]
    for table in tables:
        if len(table) and (role == "events" or any(other.find_role_column("id") for other in tables)):
            table.require_role_column("time" if role == "events" else "id")
    first_spellings: dict[str, str] = {}
    arrow = _concat_tables([_unify_column_names(table, first_spellings) for table in tables], directory)
    shard_ptr = sizes_to_ptr(np.array([len(table) for table in tables]))

    def locate_row(row: int) -> str:
        shard_index, shard_row = _split_row_index(shard_ptr, row)
        return tables[shard_index].locate_row(shard_row)

    row_counts = np.concatenate([shard.row_counts for shard in shards])
    subdirectories = [path.parts[len(directory.parts) : -1] for path in paths]
    arrow = _add_partition_columns(arrow, subdirectories, row_counts)
    combined = replace(
        tables[0],
        name=str(directory),
        arrow=arrow,
        locate_row=locate_row,
        default_id=directory.resolve().name,
    )
    if not combined.is_typed and len(paths) > 1:
        separators = tuple(shard.table.separator for shard in shards for _ in shard.row_counts)
        combined = replace(
            combined,
            file_index=np.repeat(np.arange(len(paths), dtype=np.int32), row_counts),
            file_separators=separators if len(set(separators)) > 1 else (),
        )
    if combined.find_role_column("id") or role != "events" or context.schema.options.get("single"):
        return combined
    return _add_file_ids(combined, paths, row_counts)


def _add_file_ids(table: Table, paths: list[Path], row_counts: np.ndarray) -> Table:
    """Return `table` with an id column that holds the stem of each row's file."""
    ids = [strip_compression_suffix(path).stem for path in paths]
    if len(set(ids)) < len(ids):
        [(duplicate_id, _)] = Counter(ids).most_common(1)
        raise InputError(
            f"{table.name} has several files named {duplicate_id!r}, but file names are ids. Rename them."
        )
    # A file with no rows gets one row of nulls, so that its observation exists.
    padded_counts = np.maximum(row_counts, 1)
    is_real_row = np.repeat(row_counts > 0, padded_counts)
    source_rows = np.cumsum(is_real_row) - 1
    arrow = table.arrow if is_real_row.all() else table.arrow.take(pa.array(source_rows, mask=~is_real_row))
    file_index = np.repeat(np.arange(len(paths), dtype=np.int32), padded_counts)
    arrow = arrow.append_column(table.context.get_column_name("id"), pa.array(ids).take(file_index))
    locate_row = table.locate_row
    return replace(
        table,
        arrow=arrow,
        file_index=None if table.file_index is None else file_index,
        locate_row=lambda row: locate_row(int(source_rows[row])),
    )


def _split_row_index(ptr: np.ndarray, row: int) -> tuple[int, int]:
    """Return the segment of the offsets `ptr` that contains `row`, and the row's index within it."""
    segment_index = int(np.searchsorted(ptr, row, "right")) - 1
    return segment_index, row - int(ptr[segment_index])


def _add_partition_columns(
    arrow: pa.Table, subdirectories: list[tuple[str, ...]], row_counts: np.ndarray
) -> pa.Table:
    """Add a column for each Hive partition key, such as `id=7`, that is in the path of every file."""
    partitions = [dict(name.split("=", 1) for name in names if "=" in name) for names in subdirectories]
    for key in partitions[0]:
        is_shared = all(key in partition for partition in partitions)
        if is_shared and fold_name(key) not in map(fold_name, arrow.column_names):
            values = pa.array([unquote(partition[key]) for partition in partitions])
            arrow = arrow.append_column(key, values.take(np.repeat(np.arange(len(partitions)), row_counts)))
    return arrow


def _iter_file_batches(paths: list[Path]) -> Iterator[dict[Path, bytes]]:
    """Yield the contents of consecutive text files with the same first line, up to `_MAX_BATCH_BYTES`.

    Any other file forms a batch of its own.
    """
    batch: dict[Path, bytes] = {}
    batch_header = None
    batch_bytes = 0
    for path in paths:
        content = b""
        if path.suffix.lower() in TEXT_SUFFIXES:
            with suppress(OSError), path.open("rb", buffering=0) as stream:
                content = stream.read()
        header = content[: content.find(b"\n") + 1] or None
        has_same_header = header is not None and header == batch_header
        if batch and (not has_same_header or batch_bytes + len(content) > _MAX_BATCH_BYTES):
            yield batch
            batch = {}
            batch_bytes = 0
        batch[path] = content
        batch_header = header
        batch_bytes += len(content)
    yield batch


def _read_shard(path: Path, role: str, context: ReadContext) -> _Shard:
    table = load_file_or_frame(path, role, context)
    return _Shard(table, np.array([len(table)]))


def _try_read_batch(batch: dict[Path, bytes], role: str, context: ReadContext) -> _Shard | None:
    """Parse small files with one header in a single call. Return None unless each line is exactly one row."""
    paths = list(batch)
    has_ascii_newlines = "\n".encode(context.encoding).lstrip(BOM_UTF8) == b"\n"  # UTF-16 does not
    if len(paths) == 1 or not has_ascii_newlines or lacks_header(context, role, rows=[]):
        return None
    header = b""
    bodies = []
    row_counts = np.zeros(len(paths), np.int64)
    for file_index, content in enumerate(batch.values()):
        header, *lines = content.splitlines()
        row_counts[file_index] = len(lines) - lines.count(b"")
        bodies.append(b"\n".join(lines))
    trial_context = ReadContext(**context.options)  # the counts of a failed attempt are discarded
    try:
        table = clean_table(
            read_delimited(paths[0], role, trial_context, b"\n".join([header, *bodies])), role
        )
    except (InputError, pa.ArrowInvalid):
        return None
    if len(table) != row_counts.sum():
        return None
    context.add_counts(trial_context.counts)
    file_ptr = sizes_to_ptr(row_counts)

    def locate_row(row: int) -> str:
        file_index, file_row = _split_row_index(file_ptr, row)
        return load_file_or_frame(paths[file_index], role, context).locate_row(file_row)

    return _Shard(replace(table, locate_row=locate_row, context=context), row_counts)


def _unify_column_names(table: Table, first_spellings: dict[str, str]) -> pa.Table:
    """Rename the columns to the letter case in which they first appeared, and update `first_spellings`."""
    if len(set(map(fold_name, table.columns))) < len(table.columns):
        return table.arrow
    names = [first_spellings.setdefault(fold_name(name), name) for name in table.columns]
    return table.arrow.rename_columns(names)


def _concat_tables(tables: list[pa.Table], directory: Path) -> pa.Table:
    if any(table.schema != tables[0].schema for table in tables):
        tables = [_cast_empty_columns_to_null(table) for table in tables]
    try:
        combined = pa.concat_tables(tables, promote_options="permissive")
    except pa.ArrowException as error:
        raise InputError(
            f"The files in {directory} have different schemas ({error}). Use one type for each column."
        ) from error
    fields = (field.with_type(pa.string()) if field.type == pa.null() else field for field in combined.schema)
    combined = combined.cast(pa.schema(fields))
    return combined.combine_chunks() if len(tables) > _MAX_UNCOMBINED_CHUNKS else combined


def _cast_empty_columns_to_null(table: pa.Table) -> pa.Table:
    """Give all-null columns the null type, so that they are promoted to their type in the other files."""
    columns = [pa.nulls(len(cells)) if cells.null_count == len(cells) else cells for cells in table.columns]
    return pa.table(columns, table.column_names)

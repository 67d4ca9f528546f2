"""Discovery of the table files in a directory tree."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from cograph.errors import InputError
from cograph.io.context import ReadContext
from cograph.io.sources.compression import strip_compression_suffix
from cograph.io.sources.files import FEATHER_SUFFIXES, PARQUET_SUFFIXES, WORKBOOK_SUFFIXES

TEXT_SUFFIXES = (".csv", ".tsv", ".psv", ".txt", ".dat")
_TABLE_SUFFIXES = TEXT_SUFFIXES + PARQUET_SUFFIXES + FEATHER_SUFFIXES + WORKBOOK_SUFFIXES
_SYSTEM_FILE_PREFIXES = ("._", "~$", "__MACOSX", ".DS_Store")
_MEDS_DIRECTORIES = ("metadata", "tasks", "labels")  # siblings of data/, which holds the events
MEDS_SPLIT_FILES = ("metadata/subject_splits.parquet", "metadata/patient_splits.parquet")


class _Entry(NamedTuple):
    path: Path
    is_file: bool


def find_table_files(directory: Path, context: ReadContext, excluded_paths: Sequence[Path]) -> list[Path]:
    """Return the files with the most frequent table suffix, at any depth, sorted by path.

    The other files are counted, except for system files and `excluded_paths`.
    """
    visited_paths = set(map(os.path.realpath, excluded_paths))
    entries = sorted(_walk_directory(directory, visited_paths), key=lambda entry: entry.path.parts)
    has_meds_layout = is_meds_root(directory)
    suffix_by_path = {}
    for path, is_file in entries:
        relative_parts = path.parts[len(directory.parts) :]
        if has_meds_layout and "/".join(relative_parts) in MEDS_SPLIT_FILES:  # it is read separately
            continue
        if has_meds_layout and relative_parts[0] != "data":
            context.add_named_count("files outside the data directory, left out", ["/".join(relative_parts)])
        elif any(part.startswith(".") for part in relative_parts) or not is_file:
            reason = "hidden files, and links that lead to no new file, left out"
            context.add_named_count(reason, ["/".join(relative_parts)])
        elif any(map(_is_writer_directory, relative_parts[:-1])):
            context.add_named_count(
                "files in a writer's working directory, left out", ["/".join(relative_parts)]
            )
        else:
            suffix_by_path[path] = strip_compression_suffix(path).suffix.lower()
    suffix_counts = Counter(suffix for suffix in suffix_by_path.values() if suffix in _TABLE_SUFFIXES)
    if not suffix_counts:
        raise InputError(f"The directory {directory} holds no CSV, Parquet or xlsx files. Check the path.")
    [(selected_suffix, _)] = suffix_counts.most_common(1)
    skipped_names = [path.name for path, suffix in suffix_by_path.items() if suffix != selected_suffix]
    context.add_named_count(f"files that are not {selected_suffix}, left out", skipped_names)
    return [path for path, suffix in suffix_by_path.items() if suffix == selected_suffix]


def is_meds_root(directory: Path) -> bool:
    """Return whether `directory` has the layout of a MEDS data set."""
    has_siblings = any((directory / name).is_dir() for name in _MEDS_DIRECTORIES)
    return has_siblings and any((directory / "data").rglob("*.parquet"))


def _is_writer_directory(name: str) -> bool:
    """Return whether Spark and Hadoop skip the directory `name`, as they do `_temporary` and `_delta_log`."""
    return name.startswith("_") and "=" not in name


def _walk_directory(directory: Path, visited_paths: set[str]) -> Iterator[_Entry]:
    """Yield the unvisited entries that are not system files. Each linked directory is entered once."""
    real_directory = os.path.realpath(directory)
    visited_paths.add(real_directory)
    try:
        entries = sorted(os.scandir(directory), key=lambda entry: (entry.is_symlink(), entry.name))
    except OSError as error:
        raise InputError(f"Cannot read the directory {directory}: {error.strerror}.") from error
    for entry in entries:
        if entry.name.startswith(_SYSTEM_FILE_PREFIXES):
            continue
        path = directory / entry.name
        is_link = entry.is_symlink()
        real_path = os.path.realpath(path) if is_link else real_directory + os.sep + entry.name
        node = path if is_link else entry  # a DirEntry caches its type, but raises on a symlink loop
        if real_path in visited_paths:
            if is_link and path.is_dir():
                yield _Entry(path, is_file=False)
        elif node.is_dir():
            yield from _walk_directory(path, visited_paths)
        else:
            yield _Entry(path, node.is_file())

"""A per-user cache of parsed data sets, invalidated when their source files change."""

import hashlib
import os
import shutil
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from cograph.data import Observations, storage
from cograph.errors import InputError

PARSER_VERSION = 1  # increment when the output of a parser changes


def load_or_parse(
    name: str, root: Path, source_files: Iterable[Path | os.DirEntry[str]], parse: Callable[[], Observations]
) -> Observations:
    """Open the cached result of `parse` for `source_files`, or else call `parse` and cache its result."""
    # Outside `root`, which may be read-only or shared between users.
    user_cache = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    cache_directory = Path(user_cache, "cograph", "datasets", _compute_digest(str(root.resolve())))
    fingerprints = sorted(map(_get_fingerprint, source_files))
    cache_key = _compute_digest((PARSER_VERSION, storage.FORMAT_VERSION, fingerprints))
    entry_directory = cache_directory / f"{name}-{cache_key}"
    if entry_directory.is_dir():
        with suppress(InputError, OSError):
            data = Observations.open(entry_directory)
            storage.verify_points(data.storage)  # eagerly, while a corrupt entry can still be rebuilt
            return data
        shutil.rmtree(entry_directory, ignore_errors=True)
    data = parse()
    for stale_directory in set(cache_directory.glob(f"{name}-*")) - {entry_directory}:
        shutil.rmtree(stale_directory, ignore_errors=True)
    # If the cache is not writable, or another process wrote the entry first, use the in-memory result.
    with suppress(InputError, OSError):
        data.save(entry_directory)
        return Observations.open(entry_directory)
    return data


def _get_fingerprint(file: Path | os.DirEntry[str]) -> tuple[str, int, int]:
    status = file.stat()
    return file.name, status.st_size, status.st_mtime_ns


def _compute_digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]

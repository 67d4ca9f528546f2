"""The state of a stream's ids, in an SQLite database in memory or in a file."""

import hashlib
import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, Self

from cograph.errors import InputError
from cograph.inference.model import FittedModel
from cograph.streaming.records import IdRecord, compute_checksum, decode_record, encode_arrays, encode_record
from cograph.utils.files import atomic_path
from cograph.utils.json_encoding import encode_json

APPLICATION_ID = int.from_bytes(b"cgst")  # marks the database as the state of a stream
FORMAT_VERSION = 2  # of the tables and of `IdRecord`; each backend names the version of its own state
OWNER_ONLY_MODE = 0o600  # the state holds readings
MAX_CACHED_RECORDS = 10_000


class StateStore:
    """The records of one model's ids. Any thread may use it, inside `begin_transaction`.

    The latest records are also kept as objects, with the `cache` of their states. A store in memory encodes
    those only when it is saved. A state's summary has a table of its own, since it rarely changes.
    """

    def __init__(self, connection: sqlite3.Connection, name: str, is_durable: bool) -> None:
        self._connection = connection
        self._name = name
        self._is_durable = is_durable
        self._lock = threading.RLock()
        self._data_version = None
        self._cached_records: dict[str, IdRecord] = {}  # in the order of their last update
        self._unwritten_keys: set[str] = set()  # of the cached records that the database lacks
        self._changes: dict[str, IdRecord | None] = {}  # of the open transaction; None is a deletion

    @classmethod
    def open_in_memory(cls, model: FittedModel[Any], path: str | os.PathLike[str] | None = None) -> Self:
        """Return an empty store, or a copy of the one at `path`, which stays unchanged."""
        store = cls(
            _connect(":memory:"), "The stream's state" if path is None else str(path), is_durable=False
        )
        with store._close_on_error():
            if path is not None:
                source_path = Path(path).expanduser()
                if not source_path.is_file():
                    raise InputError(f"The stream file {path} does not exist. Omit path for a new stream.")
                with closing(_connect(source_path)) as source:
                    source.backup(store._connection)
            store._initialize(model, allow_empty=path is None)
        return store

    @classmethod
    def open_file(cls, model: FittedModel[Any], path: Path) -> Self:
        """Return a store whose transactions are on disk at `path` once they end. It is created if absent."""
        if not path.exists():
            path.touch(OWNER_ONLY_MODE)
        store = cls(_connect(path), str(path), is_durable=True)
        with store._close_on_error():
            store._connection.execute("PRAGMA synchronous = EXTRA")  # also syncs the journal's deletion
            store._initialize(model, allow_empty=True)
        return store

    @contextmanager
    def begin_transaction(self) -> Iterator[None]:
        """Exclude other threads and processes, and commit the block's changes unless it raises."""
        with self._lock:
            self._changes = {}
            self._connection.execute("BEGIN IMMEDIATE")
            with self._connection:
                (data_version,) = self._connection.execute("PRAGMA data_version").fetchone()
                if self._is_durable and data_version != self._data_version:  # another process has written
                    self._cached_records.clear()
                    self._data_version = data_version
                yield
                for key, record in self._changes.items():
                    if self._is_durable or record is None:
                        self._write_rows(key, record)
            self._cache_changes()

    def read_record(self, key: str) -> IdRecord | None:
        """Return the record of the id `key` at the start of the transaction, or None if it has none."""
        if key in self._cached_records:
            return self._cached_records[key]
        query = (
            "SELECT header, records.arrays, records.sha256, summaries.arrays, summaries.sha256 "
            "FROM records LEFT JOIN summaries USING (id) WHERE id = ?"
        )
        row = self._connection.execute(query, (key,)).fetchone()
        if row is None:
            return None
        header_text, content, checksum, summary_content, summary_checksum = row
        is_intact = checksum == compute_checksum(header_text, content) and (
            summary_content is None or summary_checksum == compute_checksum(key, summary_content)
        )
        record = decode_record(header_text, content, summary_content) if is_intact else None
        if record is None:
            raise InputError(f"The state of the id {key!r} is damaged. Delete the id, and send its history.")
        return record

    def write_record(self, key: str, record: IdRecord) -> None:
        """Create or replace the record of the id `key` when the transaction ends."""
        self._changes[key] = record

    def delete_record(self, key: str) -> bool:
        """Erase the record of the id `key` when the transaction ends, and return whether it had one."""
        self._changes[key] = None
        row = self._connection.execute("SELECT 1 FROM records WHERE id = ?", (key,)).fetchone()
        return row is not None or key in self._cached_records

    def list_keys(self) -> list[str]:
        """Return the ids that have a record, in sorted order."""
        written_keys = (key for (key,) in self._connection.execute("SELECT id FROM records"))
        return sorted(self._unwritten_keys.union(written_keys))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a copy of the store to `path`, atomically."""
        with self._lock, atomic_path(path) as temporary_path:
            self._write_cached_records(sorted(self._unwritten_keys))
            temporary_path.touch(OWNER_ONLY_MODE)
            temporary_path.write_bytes(self._connection.serialize())

    def close(self) -> None:
        """Close the database."""
        with self._lock:
            self._connection.close()

    def _write_rows(self, key: str, record: IdRecord | None) -> None:
        execute = self._connection.execute
        if record is None:
            execute("DELETE FROM records WHERE id = ?", (key,))
            execute("DELETE FROM summaries WHERE id = ?", (key,))
            return
        header_text, content = encode_record(record)
        row = key, header_text, content, compute_checksum(header_text, content)
        execute("INSERT OR REPLACE INTO records VALUES (?, ?, ?, ?)", row)
        summary = record.state.summary
        written_record = self._cached_records.get(key) if self._is_durable else None
        if summary is not None and not (written_record and written_record.state.summary is summary):
            content = encode_arrays(summary)
            execute(
                "INSERT OR REPLACE INTO summaries VALUES (?, ?, ?)",
                (key, content, compute_checksum(key, content)),
            )

    def _cache_changes(self) -> None:
        """Apply a committed transaction to the cached records, and evict the oldest."""
        for key, record in self._changes.items():
            self._cached_records.pop(key, None)
            if record is None:
                self._unwritten_keys.discard(key)
                continue
            self._cached_records[key] = record
            if not self._is_durable:
                self._unwritten_keys.add(key)
        self._changes = {}
        evicted_keys = list(
            islice(self._cached_records, max(0, len(self._cached_records) - MAX_CACHED_RECORDS))
        )
        self._write_cached_records(evicted_keys)
        for key in evicted_keys:
            del self._cached_records[key]

    def _write_cached_records(self, keys: list[str]) -> None:
        for key in keys:
            if key in self._unwritten_keys:
                self._write_rows(key, self._cached_records[key])
                self._unwritten_keys.remove(key)

    @contextmanager
    def _close_on_error(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            self.close()
            raise InputError(f"Cannot open {self._name} as the state of a stream: {error}.") from error
        except BaseException:
            self.close()
            raise

    def _initialize(self, model: FittedModel[Any], allow_empty: bool) -> None:
        """Create the tables of an empty database, or check that the existing ones are of `model`."""
        execute = self._connection.execute
        execute("PRAGMA secure_delete = ON")  # a deleted id is overwritten in the file
        fingerprint = compute_model_fingerprint(model)
        with self.begin_transaction():
            if allow_empty and not execute("SELECT name FROM sqlite_schema").fetchone():
                execute(f"PRAGMA application_id = {APPLICATION_ID}")
                execute("CREATE TABLE model (fingerprint TEXT NOT NULL)")
                execute("CREATE TABLE records (id TEXT PRIMARY KEY, header TEXT, arrays BLOB, sha256 TEXT)")
                execute("INSERT INTO model VALUES (?)", (fingerprint,))
            if execute("PRAGMA application_id").fetchone() != (APPLICATION_ID,):
                raise InputError(f"{self._name} is not the state of a stream. Choose another file.")
            (version,) = execute("PRAGMA user_version").fetchone()
            if version > FORMAT_VERSION:
                raise InputError(
                    f"{self._name} was written by a newer cograph (format {version}). This one reads up to "
                    f"format {FORMAT_VERSION}: upgrade it."
                )
            if execute("SELECT fingerprint FROM model").fetchone() != (fingerprint,):
                raise InputError(
                    f"{self._name} holds the state of another model. Use the model that wrote it, or start "
                    "with a new file and send each id's history again."
                )
            if version < FORMAT_VERSION:  # a new database, or one of format 1
                execute("CREATE TABLE summaries (id TEXT PRIMARY KEY, arrays BLOB, sha256 TEXT)")
                execute(f"PRAGMA user_version = {FORMAT_VERSION}")


def compute_model_fingerprint(model: FittedModel[Any]) -> str:
    """Return a hash of the model's kind, inputs and weights, but not of its thresholds or format."""
    preprocessor = model.preprocessor
    inputs = [model.task.kind, list(map(str, preprocessor.variates)), preprocessor.states]
    # The hashes are sorted, since a later release may rename the weights.
    weight_digests = sorted(
        hashlib.sha256(weight.detach().numpy().tobytes()).hexdigest() for weight in model.network.parameters()
    )
    return hashlib.sha256(encode_json([inputs, weight_digests]).encode()).hexdigest()


def _connect(path: str | Path) -> sqlite3.Connection:
    return sqlite3.connect(path, isolation_level=None, check_same_thread=False)

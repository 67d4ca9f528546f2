"""`Stream`, which applies updates to the states of many ids and isolates their errors."""

import hashlib
import os
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from cograph.errors import InputError
from cograph.inference.predictor import Predictor
from cograph.inference.supervised import SupervisedPredictor
from cograph.io.parsing.names import to_keys
from cograph.postprocessing.quantiles import parse_quantile_levels
from cograph.streaming.backend import Arrays, IdAttributes, IdState, IdUpdate, Predictions, StreamBackend
from cograph.streaming.buffer import BufferBackend
from cograph.streaming.checks import check_left_out_variates, check_update
from cograph.streaming.parsing import ParsedUpdate, UpdateTables, build_read_options
from cograph.streaming.plain_tables import PlainTableParser
from cograph.streaming.readings import concatenate_readings, create_empty_readings
from cograph.streaming.records import IdRecord
from cograph.streaming.recurrent import RecurrentBackend, has_bounded_state
from cograph.streaming.results import build_result
from cograph.streaming.screening import find_unusual_updates
from cograph.streaming.store import StateStore

MAX_UPDATE_DIGESTS = 256  # for each id
MAX_ROW_TIMES = 1_024
NO_ATTRIBUTES = IdAttributes({})
NO_NAMES = np.zeros(0, object)

ErrorsByKey = dict[str, InputError]


class _ParsedTables(NamedTuple):
    ids: dict[str, Any]  # by key, in order of appearance
    updates: list[ParsedUpdate]
    errors: ErrorsByKey


class Stream:
    """Predicts from readings as they arrive, for any number of ids. An estimator's `open_stream` creates it.

    Each prediction equals the estimator's on all the readings that its id has received. Threads may share a
    stream, and their calls run one at a time.

    Example:
        >>> import cograph
        >>> data = cograph.datasets.simulate(40, num_points=16)
        >>> model = cograph.CoFormerClassifier(max_epochs=1, networks=1, verbose=False).fit(data)
        >>> stream = model.open_stream()
        >>> stream.update(data[:2].to_frame().groupby("id").head(1))["status"].tolist()
        ['ok', 'ok']
    """

    def __init__(
        self,
        predictor: Predictor[Any],
        store: StateStore,
        *,
        ignore: Any = None,
        quantiles: ArrayLike | None = None,
        skip_retries: bool = False,
    ) -> None:
        weakref.finalize(self, store.close)
        if quantiles is not None and predictor.task.kind != "forecaster":
            raise InputError(f"quantiles is for a forecaster, but this model is a {predictor.task.kind}.")
        self._predictor = predictor
        self._store = store
        self._read_options = build_read_options(predictor.model, ignore)
        self._plain_parser = PlainTableParser(predictor.model, self._read_options)
        self._skip_retries = skip_retries
        levels = None if quantiles is None else parse_quantile_levels(quantiles)
        self._backend: StreamBackend = (
            RecurrentBackend(predictor)
            if isinstance(predictor, SupervisedPredictor) and has_bounded_state(predictor.model)
            else BufferBackend(predictor, levels)
        )

    @property
    def ids(self) -> list[str]:
        """The ids that have a state, as text."""
        with self._store.begin_transaction():
            return self._store.list_keys()

    def update(self, events: Any, static: Any = None) -> pd.DataFrame:
        """Add new readings, and predict from them.

        Readings may arrive in any order. Repeated ones are merged as `cograph.read` merges them.

        Args:
            events: A table or file of readings, with the columns of the training data. Labels are ignored.
            static: The static features. An id needs them in its first update, and a later value replaces the
                earlier one. Rows of ids that `events` lacks are ignored.

        Returns:
            The columns of `predict_table`, with a row for each id and time. After a late reading, the id's
            later times are predicted again. A forecaster gives the rows of `forecast` instead, and an imputer
            those of `anomalies`.

            The column `status` is `"ok"`, and `message` holds any warnings. An id that is rejected keeps its
            earlier state and has one row without predictions, whose `message` gives the cause. Its `status`
            is `"invalid"`, `"unknown_variate"`, `"unit_mismatch"` or `"too_late"`.

        Raises:
            InputError: If a table cannot be loaded, or lacks its id or time column. No state then changes.
        """
        tables = self._parse_tables(events, static)
        with self._store.begin_transaction():
            table, records = self._predict_tables(tables, self._store.read_record, last_only=False)
            for key, record in records.items():
                self._store.write_record(key, record)
        return table

    def predict(self, events: Any, static: Any = None) -> pd.DataFrame:
        """Predict at each id's last time from `events` alone, without reading or changing any state.

        The arguments, the columns and the statuses are those of `update`.
        """
        tables = self._parse_tables(events, static)
        table, _ = self._predict_tables(tables, lambda key: None, last_only=True)
        return table

    def delete(self, id: Any) -> bool:
        """Erase the state of one id, such as a patient who has left. Return whether it had one."""
        (key,) = to_keys([id])
        with self._store.begin_transaction():
            return self._store.delete_record(key)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the state of all ids to one file, atomically. It contains their buffered readings.

        Args:
            path: The file to write or replace, for `open_stream` or for `cograph serve --state`.
        """
        self._store.save(path)

    def _parse_tables(self, events: Any, static: Any) -> _ParsedTables:
        rows = self._plain_parser.parse_table(events) if static is None else None
        if rows is not None:
            columns = zip(rows.ids, rows.readings, rows.times, strict=True)
            return _ParsedTables(
                rows.ids, [ParsedUpdate(*row, NO_ATTRIBUTES, NO_NAMES) for row in columns], {}
            )
        tables = UpdateTables(self._predictor, events, static, self._read_options)
        errors: ErrorsByKey = {}
        parts = _isolate_errors(tables.parse_ids, list(tables.ids), errors)
        return _ParsedTables(tables.ids, [update for _, part in parts for update in part], errors)

    def _predict_tables(
        self, tables: _ParsedTables, read_record: Callable[[str], IdRecord | None], last_only: bool
    ) -> tuple[pd.DataFrame, dict[str, IdRecord]]:
        """Return the result of an update, and the next record of each id that it accepts."""
        errors = dict(tables.errors)
        warnings = {}
        updates = {}
        digests = {}
        for parsed in tables.updates:
            key = parsed.key
            try:
                warnings[key] = check_left_out_variates(self._predictor.model, parsed.left_out_variates)
                updates[key], digests[key] = self._merge_record(parsed, read_record(key))
            except InputError as error:
                errors[key] = error
        for update in find_unusual_updates(self._predictor.preprocessor, list(updates.values())):
            try:
                warnings[update.key] += check_update(self._predictor, update)
            except InputError as error:
                errors[update.key] = error
                del updates[update.key]

        def advance_states(keys: list[str]) -> tuple[Predictions, list[IdState]]:
            return self._backend.advance_states([updates[key] for key in keys], last_only)

        parts = []
        records = {}
        for zone in dict.fromkeys(update.attributes.zone for update in updates.values()):
            zone_keys = [key for key, update in updates.items() if update.attributes.zone == zone]
            for keys, (predictions, states) in _isolate_errors(advance_states, zone_keys, errors):
                parts.append(predictions)
                for key, state in zip(keys, states, strict=True):
                    if len(state.times) > MAX_ROW_TIMES:
                        state = state._replace(times=state.times[-MAX_ROW_TIMES:].copy())
                    records[key] = IdRecord(self._backend.name, state, updates[key].attributes, digests[key])
        if not parts:
            parts = [advance_states([])[0]]  # for its columns
        messages = {key: " ".join(texts) for key, texts in warnings.items() if texts}
        return build_result(tables.ids, parts, messages, errors), records

    def _merge_record(self, new: ParsedUpdate, record: IdRecord | None) -> tuple[IdUpdate, list[str]]:
        """Return the update with the id's state and earlier attributes, and the id's next update digests."""
        key, readings, times, attributes, _ = new
        digests = [_compute_digest(new)] if self._skip_retries else []
        if record is None:  # copies, because the arrays are views of all ids' rows
            state = IdState(concatenate_readings([readings]), times.copy())
            return IdUpdate(key, readings, times, attributes, state), digests
        if record.backend not in self._backend.readable_names:
            raise InputError(
                f"The state of the id {key!r} has the format {record.backend!r}, which this release does not "
                "read. Delete the id, and send its history."
            )
        earlier = record.attributes
        if digests and digests[0] in record.update_digests:
            state = _add_rows(record.state, create_empty_readings(), times)
            return IdUpdate(key, create_empty_readings(), times, earlier, state, False), record.update_digests
        attributes = earlier if attributes is NO_ATTRIBUTES else _merge_attributes(earlier, attributes)
        state = _add_rows(record.state, readings, times)
        digests = [*record.update_digests, *digests][-MAX_UPDATE_DIGESTS:]
        return IdUpdate(key, readings, times, attributes, state, attributes != earlier), digests


def _add_rows(state: IdState, readings: Arrays, times: np.ndarray) -> IdState:
    all_times = np.concatenate([state.times, times])
    if len(times) and len(state.times) and times[0] <= state.times[-1]:
        all_times = np.unique(all_times)
    return IdState(concatenate_readings([state.readings, readings]), all_times, *state[2:])


def _merge_attributes(earlier: IdAttributes, new: IdAttributes) -> IdAttributes:
    new_static = {
        name: value for name, value in new.static.items() if value is not None or name not in earlier.static
    }
    return IdAttributes(
        static=earlier.static | new_static,
        birth_time=earlier.birth_time if new.birth_time is None else new.birth_time,
        zone=new.zone or earlier.zone,
    )


def _isolate_errors[Result](
    function: Callable[[list[str]], Result], keys: list[str], errors: ErrorsByKey
) -> Iterator[tuple[list[str], Result]]:
    """Yield `function` of subsets of `keys`, bisecting until each `InputError` has one key for `errors`."""
    if not keys:
        return
    try:
        result = function(keys)
    except InputError as error:
        if len(keys) == 1:
            errors[keys[0]] = error
            return
    else:
        yield keys, result
        return
    middle = len(keys) // 2
    yield from _isolate_errors(function, keys[:middle], errors)
    yield from _isolate_errors(function, keys[middle:], errors)


def _compute_digest(update: ParsedUpdate) -> str:
    """Return a hash of the new rows and attributes of one id."""
    columns = {name: column.tolist() for name, column in update.readings.items()}
    return hashlib.sha256(repr([columns, update.times.tolist(), update.attributes]).encode()).hexdigest()[:32]

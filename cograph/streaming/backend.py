"""The interface between a `Stream` and the way in which a model carries an id's history forward."""

from enum import StrEnum
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
import pandas as pd

from cograph.errors import InputError

Arrays = dict[str, np.ndarray]  # an array of the object dtype holds strings or None


class Status(StrEnum):
    """The outcome of an update for one id. Only `OK` changes its state."""

    OK = "ok"
    INVALID = "invalid"
    UNKNOWN_VARIATE = "unknown_variate"
    UNIT_MISMATCH = "unit_mismatch"
    TOO_LATE = "too_late"


class RejectedUpdateError(InputError):
    """An update of one id that has a more specific `status` than `Status.INVALID`."""

    def __init__(self, message: str, status: Status = Status.INVALID) -> None:
        super().__init__(message)
        self.status = status


class IdAttributes(NamedTuple):
    """What is known about an id besides its readings.

    Attributes:
        static: The static features, by name. A missing value is None.
        birth_time: The time of birth, if a static feature is an age that depends on the query time.
        zone: The named time zone of its readings, if they have one.
    """

    static: dict[str, Any]
    birth_time: float | None = None
    zone: str | None = None


class IdState(NamedTuple):
    """What a stream keeps of one id's history. It is never modified.

    Attributes:
        readings: The buffered readings, as `ReadingConverter` gives them, in no particular order.
        times: The sorted distinct times of the latest rows, including rows that held no reading.
        watermark: The time up to which the history has been trimmed, so that a reading is too late.
        summary: What the backend keeps instead of the trimmed readings.
        cache: Results that the backend can compute again from the other fields. It is not stored.
    """

    readings: Arrays
    times: np.ndarray
    watermark: float = -np.inf
    summary: Arrays | None = None
    cache: Any = None


class IdUpdate(NamedTuple):
    """The part of an update that concerns one id.

    Attributes:
        key: The id, as text.
        readings: The new readings. Repeated readings are not merged.
        times: The sorted distinct times of the new rows, including rows that hold no reading.
        attributes: The attributes, including those of earlier updates.
        state: The id's state, with the new readings and times added.
        has_new_attributes: Whether `attributes` differ from those of the id's last update.
    """

    key: str
    readings: Arrays
    times: np.ndarray
    attributes: IdAttributes
    state: IdState
    has_new_attributes: bool = True

    def get_query_times(self, last_only: bool) -> np.ndarray:
        """Return the id's times from the earliest new one on, or with `last_only` its last time."""
        times = self.state.times
        if last_only or not len(self.times):
            return times[-1:] if last_only else self.times
        if len(times) > len(self.times) and times[-len(self.times)] == self.times[0]:
            return self.times
        times = np.union1d(times, self.state.readings["time"])
        return times[times >= self.times[0]]


class Predictions(NamedTuple):
    """A table of results.

    Attributes:
        keys: The id of each row, as text.
        columns: The name and the array of each other column. Names can repeat, as targets have any name.
    """

    keys: list[str]
    columns: list[tuple[Any, Any]]

    @classmethod
    def from_table(cls, table: pd.DataFrame) -> Self:
        """Convert a table whose first column holds the keys."""
        (_, keys), *columns = get_table_columns(table)
        return cls(keys.tolist(), columns)


class StreamBackend(Protocol):
    """Computes predictions and new states. It never modifies its arguments.

    Attributes:
        name: Stored with each state. A change to the layout or the meaning of the state needs a new name.
        readable_names: The names of the states that it can continue.
    """

    name: str
    readable_names: tuple[str, ...]

    def advance_states(self, updates: list[IdUpdate], last_only: bool) -> tuple[Predictions, list[IdState]]:
        """Return the predictions at the `get_query_times` of `updates`, and the next state of each.

        The updates have one time zone. `InputError` rejects those that cause it.
        """


def get_table_columns(table: pd.DataFrame) -> list[tuple[Any, Any]]:
    """Return the name of each column, and its NumPy or extension array."""
    return [
        (name, column.values if isinstance(column.dtype, np.dtype) else column.array)
        for name, column in table.items()
    ]

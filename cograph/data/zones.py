"""The UTC offsets of timestamps that were read with a time zone."""

from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from cograph.data.points import expand_spans, searchsorted_spans

# Unix seconds of about the years 70 and 8300, which are within the range of Python's `datetime`.
_MIN_TIMESTAMP = -6e10
_MAX_TIMESTAMP = 2e11


class TimeZones(NamedTuple):
    """A named time zone, or else the transitions of each stored observation's UTC offset.

    The names of the array fields are column names in prepared data sets.

    Attributes:
        name: The time zone of all observations, or None.
        observation: `[num_transitions]` sorted observation indices.
        time: `[num_transitions]` transition times, sorted within each observation.
        offset: `[num_transitions]` UTC offset in seconds from each transition on.
    """

    name: str | None
    observation: np.ndarray = np.zeros(0, np.int64)
    time: np.ndarray = np.zeros(0)
    offset: np.ndarray = np.zeros(0)

    @classmethod
    def from_rows(cls, observation_index: np.ndarray, time: np.ndarray, offset: np.ndarray) -> Self | None:
        """Find the transitions in the rows of a table, in any order. Return None if all rows are in UTC."""
        rows = np.flatnonzero(~np.isnan(time))
        if not offset[rows].any():
            return None
        if not np.ptp(offset[rows]):
            return cls(format_utc_offset(offset[rows[0]]))
        rows = rows[np.lexsort((offset[rows], time[rows], observation_index[rows]))]
        is_first_row = np.diff(observation_index[rows], prepend=-1) != 0
        offset_changes = np.diff(offset[rows], prepend=0) != 0
        rows = rows[is_first_row | offset_changes]
        return cls(None, observation_index[rows].astype(np.int64), time[rows], offset[rows])

    def get_utc_offsets(self, observation_index: np.ndarray, time: np.ndarray) -> np.ndarray:
        """Return local time minus UTC in seconds, shaped like `time`.

        Without a named zone, an observation's last offset applies to all later times.
        """
        flat_time = np.nan_to_num(time).ravel()
        if self.name is not None:
            utc = pd.DatetimeIndex(flat_time.clip(_MIN_TIMESTAMP, _MAX_TIMESTAMP).astype("M8[s]"), tz="UTC")
            local = utc.tz_convert(self.name).tz_localize(None)
            return (local.asi8 - utc.asi8).reshape(time.shape).astype(np.float64)
        start, stop = self._find_transition_spans(np.broadcast_to(observation_index, time.shape).ravel())
        transition = np.maximum(searchsorted_spans(self.time, start, stop, flat_time) - 1, start)
        return np.where(stop > start, np.append(self.offset, 0)[transition], 0).reshape(time.shape)

    def take(self, rows: np.ndarray) -> "TimeZones":
        """Return the zones of a data set that stores only the observations at `rows`."""
        start, stop = self._find_transition_spans(rows)
        transitions = expand_spans(start, stop)
        observation_index = np.repeat(np.arange(len(rows)), stop - start)
        return TimeZones(self.name, observation_index, self.time[transitions], self.offset[transitions])

    def _find_transition_spans(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.observation.searchsorted(rows, "left"), self.observation.searchsorted(rows, "right")


def format_utc_offset(offset: float) -> str:
    """Return the name of a fixed offset in seconds, such as UTC+05:30."""
    hours, minutes = divmod(int(abs(offset) // 60), 60)
    sign = "-" if offset < 0 else "+"
    return f"UTC{sign}{hours:02}:{minutes:02}"

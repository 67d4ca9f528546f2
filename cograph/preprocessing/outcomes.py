"""The outcomes of survival data: each subject's cause, and the start and the end of its follow-up."""

import re
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd

from cograph.data import Observations
from cograph.data.labeled import LabeledDataset
from cograph.data.points import searchsorted_spans
from cograph.errors import InputError, format_names, warn
from cograph.io.context import to_name_list

MAX_CAUSES = 20
# Follow-up is in another unit than the readings if both limits are exceeded.
MAX_LATE_POINT_FRACTION = 0.8
MAX_DURATION_RATIO = 5.0
_CENSORING_VALUE_REGEX = re.compile(r"0|0:.*|false|no|none|censor(ed)?|alive|living", re.IGNORECASE)
_CENSORING_COLUMN_REGEX = re.compile(r"(is[\W_]?)?cens(or(ed|ing)?)?", re.IGNORECASE)
_CENSORED_HINT = "with --censored VALUE, or censored= in Python"


def convert_outcomes(y: Any) -> Any:
    """Return scikit-survival's structured array as a plain one, and any other `y` unchanged."""
    if isinstance(y, np.ndarray) and y.dtype.names:
        return pd.DataFrame(y).to_numpy(object)
    return y


def check_uncensored_targets(data: Observations, y: Any) -> None:
    """Raise `InputError` if `y`, or else `data.y`, holds censored times, which other models would misread."""
    uses_read_labels = y is None or (isinstance(y, np.ndarray) and np.array_equal(y, np.asarray(data.y)))
    if uses_read_labels and "event_time" in data.columns:
        raise InputError(
            "The labels were read with event_time, so they are censored times. Use CoFormerSurvival, or "
            "leave out --task."
        )
    event_flag = data.columns.get("schema", {}).get("event_flag") if uses_read_labels else None
    if event_flag:
        duration, flag = event_flag
        raise InputError(
            f"The labels hold a duration, {duration!r}, and an event flag, {flag!r}. Where no event was seen "
            "the duration is only a lower bound, so a regression on it would be biased. Pass "
            f"--target {flag} --event-time {duration}, or in Python read with target={flag!r}, "
            f"event_time={duration!r} and fit CoFormerSurvival. If no duration is censored, pass "
            f"--ignore {flag}, or ignore={flag!r}."
        )


@dataclass
class OutcomeEncoder:
    """Converts labels of the form (event, event time[, entry time]) to (cause, end, entry).

    Attributes:
        causes: The values of the event column that are events, as text. Their codes count from 1.
        censored: The values that mean censoring, whose code is 0.
        starts_at_zero: Whether follow-up without an entry time starts at time 0, or at the first reading.
        has_study_time: Whether a time means the same for all subjects, as the time since diagnosis does.
    """

    causes: list[str]
    censored: list[str]
    starts_at_zero: bool
    has_study_time: bool

    @classmethod
    def fit(cls, dataset: LabeledDataset, event_name: str, censored: Any) -> Self:
        """Find the causes and the origin of time. With `censored=None`, the censoring value is inferred."""
        events, times = _split_labels(dataset)
        values = sorted(set(map(_format_event, pd.unique(events))))
        if len(values) > MAX_CAUSES + 1 or (len(values) > 2 and np.isin(times[:, 0], (0, 1)).all()):
            raise InputError(
                f"The event column has {len(values):,} distinct values, such as {format_names(values, 3)}. "
                f"It must hold 0 for censoring and up to {MAX_CAUSES} causes, and precede the times in y."
            )
        if censored is None:
            censored_values = _infer_censored_values(values, event_name)
        else:
            censored_values = [_format_event(value) for value in np.ravel(np.array(censored, object))]
            if not {"0", *values} & set(censored_values):
                raise InputError(f"censored is {censored!r}, but the events are {format_names(values)}.")
        causes = [value for value in values if value not in censored_values]
        if not causes:
            raise InputError(f"Every value of {event_name!r} means censoring, so there is no event to learn.")

        has_dates = dataset.data.time_kind == "date"
        first_time, _ = dataset.data.get_time_bounds()
        first_time = first_time[first_time < times[:, 0]]
        starts_at_zero = bool(
            not has_dates and times.min() >= 0 and 2 * (first_time <= 0).sum() >= len(first_time)
        )
        return cls(
            causes, censored_values, starts_at_zero, starts_at_zero or (not has_dates and times.shape[1] > 1)
        )

    def encode_events(self, events: np.ndarray) -> np.ndarray:
        """Return the code of each of the `[G]` values of the event column."""
        codes, values = pd.factorize(events)
        names = [_format_event(value) for value in values]
        if unknown_names := set(names).difference(self.causes, self.censored):
            raise InputError(
                f"The labels have the events {format_names(sorted(unknown_names))}, but the model knows "
                f"{format_names(self.causes)}, and {format_names(self.censored)} for censoring."
            )
        return (pd.Index(self.causes).get_indexer(pd.Index(names)) + 1)[codes]

    def encode(self, dataset: LabeledDataset) -> LabeledDataset:
        """Return the rows that are at risk at some time, with `y` as `[G, 3]` cause, end and entry.

        A row that is a query enters at the time of that query.
        """
        if not len(dataset):
            return replace(dataset, y=np.zeros((0, 3)))
        events, times = _split_labels(dataset)
        cause = self.encode_events(events)
        data = dataset.data
        end = times[:, 0]
        if times.shape[1] > 1:
            entry = times[:, 1]
            if (entry > end).any():
                ids = format_names(pd.unique(data.ids[entry > end]))
                raise InputError(f"The entry time is after the event time for {ids}. Correct it.")
        else:
            entry = np.zeros(len(data)) if self.starts_at_zero else data.get_time_bounds()[0]

        query_times = data.query_times
        if query_times is None:
            is_at_risk = entry < end
            _report_excluded_subjects(data, is_at_risk, cause)
        else:
            if query_times.start is not None:
                raise InputError("A survival model predicts at times, so its queries take no start_time.")
            has_entered = query_times.time >= entry if times.shape[1] > 1 else True
            entry = query_times.time
            is_at_risk = has_entered & (entry < end)
            if not is_at_risk.any():
                raise InputError("No query lies between its subject's entry and event time. Check the units.")
        return replace(dataset, y=np.column_stack([cause, end, entry]))[np.flatnonzero(is_at_risk)]


def check_follow_up_unit(subjects: LabeledDataset) -> None:
    """Raise `InputError` if the encoded `subjects` have nearly all their readings long after follow-up."""
    data = subjects.data
    _, end, entry = subjects.y.T
    start, stop = data.get_spans()
    late_count = (stop - searchsorted_spans(data.storage.time, start, stop, end)).sum()
    if late_count <= MAX_LATE_POINT_FRACTION * data.sizes.sum():
        return
    ratio = np.nanmedian((data.get_time_bounds()[1] - entry) / (end - entry))
    if ratio > MAX_DURATION_RATIO:
        raise InputError(
            f"The readings last about {ratio:,.0f} times as long as follow-up, so the event times seem to be "
            "in another unit. Convert them to the unit of the readings' times. If they are, call "
            "model.set_params(check_units=False), or remove the readings after follow-up."
        )


def _split_labels(dataset: LabeledDataset) -> tuple[np.ndarray, np.ndarray]:
    """Return the `[G]` events, and the `[G, 1]` or `[G, 2]` times."""
    y = dataset.y
    if y.ndim != 2 or y.shape[1] not in (2, 3):
        raise InputError(
            "A survival model needs an event and an event time for each id. Pass --event-time COLUMN, or in "
            "Python give cograph.read event_time=, or pass y with the columns event, event time and "
            f"optionally entry time; got the shape {list(y.shape)}."
        )
    try:
        times = y[:, 1:].astype(np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"The times in y must be numbers, and follow the event column ({error}). For dates, give "
            "cograph.read event_time=."
        ) from error
    return y[:, 0], times


def _format_event(value: Any) -> str:
    """Return one spelling for a value that a table may hold as text, a number or a boolean."""
    if isinstance(value, Real | np.bool_):
        return f"{float(value):.15g}"
    (text,) = to_name_list([value])
    return {"true": "1", "false": "0"}.get(text.lower(), text)


def _infer_censored_values(values: list[str], event_name: str) -> list[str]:
    if _CENSORING_COLUMN_REGEX.fullmatch(event_name):
        raise InputError(
            f"The event column is named {event_name!r}, so 1 may mean censoring and not an event. Name the "
            f"value that means censoring {_CENSORED_HINT}."
        )
    censored_values = [value for value in values if _CENSORING_VALUE_REGEX.fullmatch(value)]
    if not censored_values and len(values) > 1:
        raise InputError(
            f"{event_name!r} has the values {format_names(values)}, of which none is 0. Name the value that "
            f"means censoring {_CENSORED_HINT}. If no subject is censored, name 0."
        )
    return censored_values or ["0"]


def _report_excluded_subjects(data: Observations, is_at_risk: np.ndarray, cause: np.ndarray) -> None:
    """Raise if most subjects have no time at risk, and warn if any with an event has none."""
    problem = (
        f"{(~is_at_risk).sum():,} of the {len(data):,} ids have no time at risk before their event time "
        f"({format_names(data.ids[~is_at_risk], 3)})"
    )
    advice = (
        "The event time is a point on the time axis of the readings. Follow-up starts at entry_time, or else "
        "at time 0 or the first reading."
    )
    if is_at_risk.mean() < 0.5:
        raise InputError(f"{problem}. {advice}")
    if cause[~is_at_risk].any():
        warn(f"{problem}, and are left out. {advice}")

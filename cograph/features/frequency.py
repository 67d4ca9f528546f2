"""Inference of the frequency at which a variate is sampled: a fixed step, or a pandas calendar offset.

`pandas.infer_freq` gives up at one missing row or holiday. So each candidate is scored by the fraction of
consecutive times that it reproduces.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import bdtr

from cograph.data import Observations
from cograph.data.points import expand_spans
from cograph.features.calendar import HOUR, SECONDS_PER_DAY, WEEK
from cograph.features.series_index import SeriesIndex
from cograph.io.calendar import MEAN_MONTH, add_months, add_offsets, create_month_offset, to_local_time
from cograph.preprocessing.time_scaler import is_multiple

CalendarRule = Literal["ME", "MS", "BME", "BMS", "SME", "SMS", "same day", "same day or ME"]
OFFSETS: dict[CalendarRule, Callable[[int], pd.DateOffset]] = {
    "ME": pd.offsets.MonthEnd,
    "MS": pd.offsets.MonthBegin,
    "BME": pd.offsets.BusinessMonthEnd,
    "BMS": pd.offsets.BusinessMonthBegin,
    "SME": pd.offsets.SemiMonthEnd,
    "SMS": pd.offsets.SemiMonthBegin,
    "same day": create_month_offset,
}

MAX_SAMPLED_SERIES = 1_000
MAX_SAMPLED_TIMES = 100_000
MIN_MULTIPLE_FRACTION = 0.95  # of the time deltas, which are multiples of a fixed step
MIN_STEP_FRACTION = 0.1  # of the time deltas, which equal that step
MIN_CALENDAR_FRACTION = 0.5  # of the time deltas, which a calendar offset reproduces
MIN_SLOT_WIDTH = HOUR / 2
MAX_CLOSED_OCCUPANCY = 0.1  # of a closed slot, relative to that of the other slots
CLOSED_SLOT_P_VALUE = 0.01


@dataclass(frozen=True)
class Frequency:
    """The rule that gives the times after a point.

    Attributes:
        step: The time between points. With a `rule`, it is the mean time.
        rule: The calendar offset, or None for a fixed step.
        is_local: Whether steps are taken in local time, so that they follow daylight saving transitions.
        closed_slots: The slots of the local week that have no points, such as the days of the weekend. A slot
            is as wide as `step`, but at least half an hour, and slot 0 begins on Thursday like Unix time.
    """

    step: float
    rule: CalendarRule | None = None
    is_local: bool = False
    closed_slots: list[int] = field(default_factory=list)

    @property
    def slot_width(self) -> float:
        """The width of a slot of the week, in seconds."""
        return max(self.step, MIN_SLOT_WIDTH)

    def advance_times(self, time: np.ndarray, step_counts: np.ndarray) -> np.ndarray:
        """Return the times `step_counts` steps after `time`, including those in closed slots."""
        if self.rule is None:
            return time + step_counts * self.step
        unit = MEAN_MONTH / 2 if self.rule in ("SME", "SMS") else MEAN_MONTH
        counts = step_counts * round(self.step / unit)
        if self.rule == "same day or ME":
            return add_months(time, counts)
        return add_offsets(time, counts, OFFSETS[self.rule])

    def is_open(self, local_time: np.ndarray) -> np.ndarray:
        """Return the mask of the times that are not in a closed slot."""
        return ~np.isin(local_time % WEEK // self.slot_width, self.closed_slots)

    def is_overdue(self, previous_time: np.ndarray, time: np.ndarray) -> np.ndarray:
        """Return whether another point is due by `time` after one at `previous_time`, both in local time."""
        if self.rule is not None:
            return self.advance_times(previous_time, np.array(1)) <= time
        step_counts = (time - previous_time) // self.step
        return (step_counts > 0) & self.is_open(self.advance_times(previous_time, step_counts))


class _TimeSample(NamedTuple):
    """The `[N]` distinct sorted times of some series."""

    series: np.ndarray
    time: np.ndarray
    local_time: np.ndarray

    def get_pairs(self, is_local: bool) -> tuple[np.ndarray, np.ndarray]:
        """Return the earlier and the later time of each pair of consecutive times."""
        time = self.local_time if is_local else self.time
        is_pair = np.diff(self.series) == 0
        return time[:-1][is_pair], time[1:][is_pair]


def infer_frequencies(
    index: SeriesIndex, is_target: np.ndarray, is_covariate: np.ndarray
) -> list[Frequency | None]:
    """Return the frequency of each variate name, or None if it is irregular or in neither mask.

    A target without a frequency of its own gets that of all variates together, if they have one.
    """
    data = index.data
    is_date = data.time_kind == "date"
    pooled_sample = _sample_times(data, data.storage.time, np.arange(len(data)), *data.get_spans())
    pooled_frequency = _infer_frequency(pooled_sample, is_date)
    frequencies: list[Frequency | None] = [None] * len(is_target)
    for name_index in np.flatnonzero(is_target | is_covariate).tolist():
        series = index.get_variate_series(name_index)
        spans = (index.ptr[series], index.ptr[series + 1])
        sample = _sample_times(data, index.time, index.observation_index[series], *spans)
        fallback = pooled_frequency if is_target[name_index] else None
        frequencies[name_index] = _infer_frequency(sample, is_date) or fallback
    return frequencies


def _sample_times(
    data: Observations, time: np.ndarray, observation_index: np.ndarray, start: np.ndarray, stop: np.ndarray
) -> _TimeSample:
    """Return the latest times of a fixed random sample of the spans `start:stop` of `time`."""
    selected = np.random.default_rng(0).permutation(len(start))[:MAX_SAMPLED_SERIES]
    sizes = (stop - start)[selected].clip(max=MAX_SAMPLED_TIMES)
    sizes[sizes.cumsum() - sizes >= MAX_SAMPLED_TIMES] = 0
    series = selected.repeat(sizes)
    sampled_time = time[expand_spans(stop[selected] - sizes, stop[selected])]
    is_distinct = (np.diff(series, prepend=-1) != 0) | (np.diff(sampled_time, prepend=-np.inf) > 0)
    series = series[is_distinct]
    sampled_time = sampled_time[is_distinct]
    return _TimeSample(series, sampled_time, to_local_time(data, observation_index[series], sampled_time))


def _infer_frequency(sample: _TimeSample, is_date: bool) -> Frequency | None:
    """Return the candidate that reproduces the most times. Of equal candidates, the first is returned."""
    earlier, later = sample.get_pairs(is_local=False)
    if len(earlier) < 2:
        return None
    median_delta = float(np.median(later - earlier))
    if not is_date:
        return _infer_fixed_step(later - earlier, is_date)

    candidates = _find_calendar_candidates(sample)
    for is_local in (True, False) if median_delta >= SECONDS_PER_DAY else (False, True):
        earlier, later = sample.get_pairs(is_local)
        frequency = _infer_fixed_step((later - earlier)[later > earlier], is_date)
        if frequency is not None:
            candidates.append(replace(frequency, is_local=is_local))
    best = max(candidates, key=lambda candidate: _compute_agreement(candidate, sample), default=None)
    if best is None or SECONDS_PER_DAY % best.step:
        return best
    return replace(best, closed_slots=_find_closed_slots(sample, best.slot_width))


def _infer_fixed_step(time_deltas: np.ndarray, is_date: bool) -> Frequency | None:
    """Return the most frequent time delta if the others are its multiples, or else possibly one day."""
    # The bins are 0.1% wide, to allow for rounding errors.
    _, bin_index, counts = np.unique(np.log(time_deltas).round(3), return_inverse=True, return_counts=True)
    step = float(f"{time_deltas[bin_index == counts.argmax()].mean():.9g}")
    has_min_steps = counts.max() >= max(2, MIN_STEP_FRACTION * len(time_deltas))
    if has_min_steps and is_multiple(time_deltas, step).mean() >= MIN_MULTIPLE_FRACTION:
        return Frequency(step)
    # Data from some days of the week, such as Mondays, Wednesdays and Fridays.
    is_daily = is_date and np.median(time_deltas) <= WEEK and not (time_deltas % SECONDS_PER_DAY).any()
    return Frequency(float(SECONDS_PER_DAY)) if is_daily else None


def _find_calendar_candidates(sample: _TimeSample) -> list[Frequency]:
    """Return the calendar offsets that reproduce at least `MIN_CALENDAR_FRACTION` of the times."""
    earlier, later = sample.get_pairs(is_local=True)
    half_month_count = round(np.median(later - earlier) / (MEAN_MONTH / 2))
    if not half_month_count:
        return []
    step = half_month_count * MEAN_MONTH / 2
    rules = [rule for rule in OFFSETS if (rule in ("SME", "SMS")) == (half_month_count % 2 == 1)]
    candidates = [Frequency(step, rule, is_local=True) for rule in rules]
    return [item for item in candidates if _compute_agreement(item, sample) >= MIN_CALENDAR_FRACTION]


def _compute_agreement(frequency: Frequency, sample: _TimeSample) -> float:
    """Return the fraction of times that are one step after the previous time."""
    earlier, later = sample.get_pairs(frequency.is_local)
    error = frequency.advance_times(earlier, np.array(1)) - later
    return float(np.mean(abs(error) < min(1.0, 1e-3 * frequency.step)))


def _find_closed_slots(sample: _TimeSample, slot_width: float) -> list[int]:
    """Return the slots of the week that are empty too often for that to be chance."""
    slot_count = round(WEEK / slot_width)
    occupied = pd.DataFrame({"series": sample.series, "slot": sample.local_time // slot_width})
    occupied = occupied.astype(np.int64).drop_duplicates()
    occupied_counts = np.bincount(occupied["slot"] % slot_count, minlength=slot_count)
    first_slot, last_slot = occupied.groupby("series")["slot"].agg(["min", "max"]).to_numpy().T[..., None]
    slots = np.arange(slot_count)
    week_counts = ((last_slot - slots) // slot_count - (first_slot - 1 - slots) // slot_count).sum(0)
    is_rare = occupied_counts < MAX_CLOSED_OCCUPANCY * occupied_counts.max()
    occupancy = occupied_counts[~is_rare].sum() / week_counts[~is_rare].sum()
    is_significant = bdtr(occupied_counts, week_counts, occupancy) < CLOSED_SLOT_P_VALUE / slot_count
    return np.flatnonzero(is_rare & is_significant & (week_counts >= 2)).tolist()

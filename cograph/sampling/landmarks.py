"""Landmarks: the times during follow-up at which a survival model is trained and scored."""

import numpy as np

from cograph.data import Observations, QueryTimes
from cograph.data.points import expand_spans, searchsorted_spans, sizes_to_ptr

MAX_SCHEDULE_TIMES = 512
# The fractions of the landmarks. A subject's own readings are informative, so they bias the hazard between.
GRID_FRACTION = 0.5
OWN_READING_FRACTION = 0.15
OTHER_READING_FRACTION = 0.35


def sample_landmarks(data: Observations, entry: np.ndarray, end: np.ndarray, count: float) -> QueryTimes:
    """Return sorted landmarks in `[entry, end)`, about `count` for each observation on average.

    They are each entry, a regular grid with a random phase, times of the observation's own readings, and
    times since entry at which other observations have readings, so that a missed visit is represented. Every
    rate is common to all observations: one that depended on `end` would reveal the outcome. The samples are
    systematic, so that subjects with equal follow-up have nearly equal weight.

    Args:
        data: The `G` observations.
        entry: `[G]` the start of follow-up.
        end: `[G]` its end, which is later.
        count: The mean number of landmarks, at least 2.
    """
    rng = np.random.default_rng(0)
    grid_rows, grid_time = _sample_grid(end - entry, (end - entry).mean() / (GRID_FRACTION * count), rng)
    readings = _sample_readings(data, entry, end, round(len(data) * OWN_READING_FRACTION * count), rng)
    visit_times = np.sort(readings.time - entry[readings.observation])
    visit_rows, ranks = _sample_grid(
        np.full(len(data), len(visit_times)), max(len(visit_times), 1) / (OTHER_READING_FRACTION * count), rng
    )
    parts = [
        QueryTimes(np.arange(len(data)), entry),
        QueryTimes(grid_rows, entry[grid_rows] + grid_time),
        readings,
        QueryTimes(visit_rows, entry[visit_rows] + visit_times[ranks.astype(np.int64)]),
    ]
    landmarks = QueryTimes.concatenate(parts)
    return landmarks.take(landmarks.time < end[landmarks.observation]).deduplicate()[0]


def estimate_visit_schedule(time: np.ndarray, entry: np.ndarray, end: np.ndarray) -> tuple[np.ndarray, float]:
    """Return `MAX_SCHEDULE_TIMES` ascending times, and the visits of a subject at risk between two.

    They are quantiles of the Nelson-Aalen estimate of the number of visits. Where visits follow a schedule,
    the times repeat, so that the expected number jumps there.

    Args:
        time: The time of each visit within follow-up, of all subjects.
        entry: `[G]` the start of each subject's follow-up.
        end: `[G]` its end.
    """
    if not len(time):
        return np.zeros(1), 0.0
    time = np.sort(time)
    at_risk_count = np.sort(entry).searchsorted(time, "right") - np.sort(end).searchsorted(time, "left")
    visit_counts = (1 / at_risk_count.clip(min=1)).cumsum()
    step = visit_counts[-1] / MAX_SCHEDULE_TIMES
    return time[visit_counts.searchsorted(step * (np.arange(MAX_SCHEDULE_TIMES) + 0.5))], float(step)


def _sample_grid(lengths: np.ndarray, step: float, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return the row and the position of each point of a grid in `[0, length)`, whose phase is random."""
    phase = step * rng.random(len(lengths))
    sizes = np.ceil((lengths - phase) / step).clip(min=0).astype(np.int64)
    rows = np.arange(len(lengths)).repeat(sizes)
    return rows, phase[rows] + step * expand_spans(np.zeros_like(sizes), sizes)


def _sample_readings(
    data: Observations, entry: np.ndarray, end: np.ndarray, count: int, rng: np.random.Generator
) -> QueryTimes:
    """Return `count` evenly spaced ones of the points in `[entry, end)`, if there are any."""
    time = data.storage.time
    start, stop = (
        searchsorted_spans(time, *data.get_spans(), np.nextafter(bound, -np.inf)) for bound in (entry, end)
    )
    ptr = sizes_to_ptr(stop - start)
    positions = _sample_grid(ptr[-1:], max(ptr[-1], 1) / max(count, 1), rng)[1].astype(np.int64)
    rows = ptr.searchsorted(positions, "right") - 1
    return QueryTimes(rows, np.asarray(time[start[rows] + positions - ptr[rows]]))

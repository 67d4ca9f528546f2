"""Segmentation of recordings into periods of one class."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from cograph.data import Excerpts, Observations, QueryTimes
from cograph.errors import InputError
from cograph.inference.supervised import SupervisedPredictor
from cograph.postprocessing.smoothing import ViterbiSmoother
from cograph.preprocessing.point_loading import iter_point_chunks
from cograph.sampling.context import Interval
from cograph.tasks import ClassificationTask, Task

GRID_TOLERANCE = 1e-6  # of a step, so that a point on the grid falls in the step that begins there


class GridSteps(NamedTuple):
    """`[T]` the steps that contain a point. A sequence is a part of a recording with no long interruption."""

    observation_index: np.ndarray
    is_first: np.ndarray  # in its sequence
    sequence_start: np.ndarray
    sequence_end: np.ndarray
    midpoint: np.ndarray
    last_point_time: np.ndarray


class TimedPredictions(NamedTuple):
    """`[T, outputs]` `predictions` for `queries`, and the `[T]` `time` that each refers to."""

    time: np.ndarray
    queries: QueryTimes
    predictions: np.ndarray


def can_segment(task: Task) -> bool:
    """Return whether `task` was trained on one class that varies in time."""
    return isinstance(task, ClassificationTask) and task.smoother is not None


def check_can_segment(task: Task) -> None:
    """Raise `InputError` unless `can_segment(task)`."""
    if not can_segment(task):
        raise InputError(
            "Segments need a classifier of one target that was trained on intervals, or on a class that "
            f"varies in time, unlike this {task.name}."
        )


def predict_segments(
    predictor: SupervisedPredictor[Any], data: Observations
) -> tuple[pd.DataFrame, TimedPredictions]:
    """Return the segments of `data` from `enforce_schema`, and the predictions that they are decoded from."""
    check_can_segment(predictor.task)
    task: ClassificationTask = predictor.task
    assert task.smoother is not None
    steps = _find_grid_steps(data, task.smoother)
    if isinstance(task.context, Interval):  # a window's prediction refers to its midpoint
        time = steps.midpoint
        boundaries = (time + np.roll(time, 1)) / 2
        queries = make_centered_windows(
            steps.observation_index, time, task.context.window, steps.sequence_start, steps.sequence_end
        )
    else:
        time = boundaries = steps.last_point_time
        queries = QueryTimes(steps.observation_index, time)
    probabilities = predictor.predict(Excerpts(data, queries))
    path = task.smoother.decode(task.compute_decision_scores(probabilities), steps.is_first)

    starts_segment = steps.is_first | (path != np.roll(path, 1))
    first_steps = np.flatnonzero(starts_segment)
    segment_index = starts_segment.cumsum() - 1
    start_times = np.where(steps.is_first, steps.sequence_start, boundaries)[first_steps]
    ends_sequence = np.roll(steps.is_first[first_steps], -1)
    end_times = np.where(ends_sequence, steps.sequence_end[first_steps], np.roll(start_times, -1))
    path_probabilities = probabilities[np.arange(len(path)), path]
    columns = {
        "id": data.ids[steps.observation_index[first_steps]],
        "start_time": data.decode_times(start_times),
        "time": data.decode_times(end_times),
        "prediction": task.classes[path[first_steps]],
        "probability": np.bincount(segment_index, path_probabilities) / np.bincount(segment_index),
    }
    return pd.DataFrame(columns), TimedPredictions(time, queries, probabilities)


def make_centered_windows(
    observation_index: np.ndarray, midpoint: np.ndarray, window: float, start: np.ndarray, end: np.ndarray
) -> QueryTimes:
    """Return a window around each `midpoint`, shifted to lie within `start` and `end` at its full length."""
    window_start = np.maximum(np.minimum(midpoint - window / 2, end - window), start)
    return QueryTimes(observation_index, np.minimum(window_start + window, end), window_start)


def _find_grid_steps(data: Observations, smoother: ViterbiSmoother) -> GridSteps:
    parts = [GridSteps(np.empty(0, np.int64), np.empty(0, bool), *np.empty((4, 0)))]
    for chunk, points in iter_point_chunks(data):
        time = points.time
        observation_index = points.observation + chunk[0]
        follows_interruption = np.diff(time, prepend=0) > smoother.max_time_delta
        starts_sequence = (np.diff(observation_index, prepend=-1) != 0) | follows_interruption
        ends_sequence = np.roll(starts_sequence, -1)
        point_sequence = starts_sequence.cumsum() - 1
        start = time[starts_sequence]
        end = time[ends_sequence]
        step = np.floor((time - start[point_sequence]) / smoother.step + GRID_TOLERANCE)
        last_points = np.flatnonzero(ends_sequence | (step != np.roll(step, -1)))
        sequence = point_sequence[last_points]
        steps = GridSteps(
            observation_index=observation_index[last_points],
            is_first=np.diff(sequence, prepend=-1) != 0,
            sequence_start=start[sequence],
            sequence_end=end[sequence],
            midpoint=np.minimum(start[sequence] + (step[last_points] + 0.5) * smoother.step, end[sequence]),
            last_point_time=time[last_points],
        )
        parts.append(steps)
    return GridSteps(*map(np.concatenate, zip(*parts, strict=True)))

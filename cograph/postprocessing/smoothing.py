"""Viterbi smoothing of class probabilities over time, from the mean duration of each class."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from cograph.data import Observations
from cograph.data.excerpts import get_query_times
from cograph.ops.cpu.compiler import kernel

EMISSION_WEIGHT = 0.5  # of one prediction, whose window overlaps the next by half
MAX_STEPS_IN_SHORT_SEGMENT = 20  # predictions closer together would be redundant


@dataclass
class ViterbiSmoother:
    """A Markov chain over the classes. A segment is a maximal run of one class in an observation's labels.

    Attributes:
        mean_durations: The mean duration of the segments of each class.
        step: The time between two predictions.
    """

    mean_durations: list[float]
    step: float

    @classmethod
    def fit(
        cls, queries: Observations, class_index: np.ndarray, class_count: int, window: float | None
    ) -> Self | None:
        """Learn from labels at times, or over intervals with a `window`. Return None if all times tie."""
        query_times = get_query_times(queries)
        is_first = np.diff(queries.rows, prepend=-1) != 0
        time_deltas = np.diff(query_times.time, prepend=0)
        positive_deltas = time_deltas[~is_first & (time_deltas > 0)]
        spacing = float(np.median(positive_deltas)) if len(positive_deltas) else 0.0
        if not (window or spacing):
            return None
        if window and query_times.start is not None:
            label_durations = query_times.time - query_times.start
        else:  # a label lasts until the next one
            label_durations = np.roll(np.where(is_first, spacing, time_deltas), -1)
        segment_starts = np.flatnonzero(is_first | (np.diff(class_index, prepend=-1) != 0))
        durations = np.add.reduceat(label_durations, segment_starts)
        segment_class = class_index[segment_starts]
        segment_counts = np.bincount(segment_class, minlength=class_count).clip(1)
        mean_durations = np.bincount(segment_class, durations, class_count) / segment_counts
        step = (
            window / 2 if window else max(spacing, np.quantile(durations, 0.1) / MAX_STEPS_IN_SHORT_SEGMENT)
        )
        return cls(mean_durations.tolist(), float(step))

    @property
    def max_time_delta(self) -> float:
        """The longest time without a point that a segment may span. A longer one could hide a segment."""
        return max(float(np.median(self.mean_durations)), 4 * self.step)

    def decode(self, log_probabilities: np.ndarray, is_first: np.ndarray) -> np.ndarray:
        """Return the `[T]` Viterbi path for `[T, classes]` predictions. A sequence begins at each `is_first`.

        The chain leaves each class as often as the labels did, for any other class with equal probability.
        """
        odds_of_staying = np.maximum(np.array(self.mean_durations) / self.step - 1, 1)
        transition_costs = np.log(odds_of_staying * (len(self.mean_durations) - 1))
        scores = EMISSION_WEIGHT * log_probabilities.astype(float)
        path = np.empty(len(is_first), np.int64)
        _run_viterbi(scores, transition_costs, is_first, path)
        return path


@kernel
def _run_viterbi(scores: np.ndarray, costs: np.ndarray, is_first: np.ndarray, path: np.ndarray) -> None:
    """Overwrite each score with the total of the best path that ends there, and fill `path`."""
    step_count, class_count = scores.shape
    for step in range(1, step_count):
        if not is_first[step]:
            best_transition = -np.inf
            for index in range(class_count):
                best_transition = max(best_transition, scores[step - 1, index] - costs[index])
            for index in range(class_count):
                scores[step, index] += max(scores[step - 1, index], best_transition)
    for step in range(step_count - 1, -1, -1):
        is_last = step == step_count - 1 or is_first[step + 1]
        best_total = -np.inf
        for index in range(class_count):
            total = scores[step, index] - (0.0 if is_last or index == path[step + 1] else costs[index])
            if index == 0 or total > best_total:
                best_total = total
                path[step] = index

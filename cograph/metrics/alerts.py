"""Metrics of binary decisions, per row and over each observation's timeline."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np

from cograph.data import Observations
from cograph.metrics.bootstrap import sum_by_cluster
from cograph.metrics.confidence_intervals import POISSON_RATE_METRICS
from cograph.metrics.thresholds import DEFAULT_THRESHOLD, OperatingCurve

SECONDS_PER_HOUR = 3_600
SECONDS_PER_DAY = 86_400

# Maps `[num_clusters, num_resamples]` weights to `[num_resamples]` values.
_WeightedStatistic = Callable[[np.ndarray], np.ndarray]


class TimeIndex(NamedTuple):
    """The position of each row on its observation's timeline.

    Attributes:
        observation_index: `[num_rows]` observation of each row.
        time: `[num_rows]` query time of each row.
        is_in_seconds: Whether `time` is in seconds, as it is for dates and durations.
    """

    observation_index: np.ndarray
    time: np.ndarray
    is_in_seconds: bool

    @classmethod
    def from_observations(cls, data: Observations) -> Self | None:
        """Index a data set that has one row per query. Return None unless an observation has several."""
        queries = data.query_times
        if queries is None or np.bincount(data.rows).max(initial=0) < 2:
            return None
        return cls(data.rows, queries.time, data.time_kind != "number")

    def take(self, rows: np.ndarray) -> "TimeIndex":
        """Return the entries at `rows`."""
        return TimeIndex(self.observation_index[rows], self.time[rows], self.is_in_seconds)


class DecisionRule(NamedTuple):
    """The decision rule of a binary classifier.

    Attributes:
        threshold: The model alerts when the probability of the positive class exceeds this.
        positive: The index of the positive class.
        curve: The operating curve on the validation data, if there is one.
        row_thresholds: `[num_rows]` thresholds that decide in place of `threshold`, if the rows were
            predicted by the models of several folds.
    """

    threshold: float = DEFAULT_THRESHOLD
    positive: int = 1
    curve: OperatingCurve | None = None
    row_thresholds: np.ndarray | None = None

    def find_alerts(self, y_score: np.ndarray) -> np.ndarray:
        """Return the mask of the `[num_rows]` probabilities that exceed their threshold."""
        return y_score > (self.threshold if self.row_thresholds is None else self.row_thresholds)

    def take(self, rows: np.ndarray) -> "DecisionRule":
        """Return the rule for the entries at `rows`."""
        return (
            self if self.row_thresholds is None else self._replace(row_thresholds=self.row_thresholds[rows])
        )


class _Ratio(NamedTuple):
    numerator: np.ndarray  # [num_clusters]
    denominator: np.ndarray  # [num_clusters]


class AlertScorer:
    """Maps `[num_clusters, num_resamples]` weights to the `[num_resamples]` values of each decision metric.

    With a `time_index`, by which the rows must be sorted, it adds event-level metrics. An *episode* is a
    segment of consecutive positive labels, and an *alarm* a segment of consecutive alerts.

    Attributes:
        sample_sizes: The effective sample size of each metric.
    """

    def __init__(
        self,
        is_positive: np.ndarray,
        is_alert: np.ndarray,
        cluster_index: np.ndarray,
        time_index: TimeIndex | None,
    ) -> None:
        self._cluster_index = cluster_index
        self._num_clusters = cluster_index.max() + 1
        true_positives = self._count_by_cluster(is_positive & is_alert)
        alerts = self._count_by_cluster(is_alert)
        positives = self._count_by_cluster(is_positive)
        row_counts = self._count_by_cluster(slice(None))
        negatives = row_counts - positives
        self._ratios = {
            "sensitivity": _Ratio(true_positives, positives),
            "specificity": _Ratio(negatives - alerts + true_positives, negatives),
            "precision": _Ratio(true_positives, alerts),
            "alert rate": _Ratio(alerts, row_counts),
        }
        self._medians: dict[str, _WeightedStatistic] = {}
        self.sample_sizes: dict[str, float] = {}
        if time_index is not None:
            self._add_event_metrics(is_positive, is_alert, time_index)
        for metric, ratio in self._ratios.items():
            exposure = ratio.denominator if metric in POISSON_RATE_METRICS else ratio.denominator > 0
            self.sample_sizes[metric] = float(exposure.sum())

    def __call__(self, weights: np.ndarray) -> dict[str, np.ndarray]:
        """Return the values of each metric for these cluster weights."""
        ratios = {
            metric: (ratio.numerator @ weights) / (ratio.denominator @ weights)
            for metric, ratio in self._ratios.items()
        }
        return ratios | {metric: compute_median(weights) for metric, compute_median in self._medians.items()}

    def _count_by_cluster(self, rows: Any, weights: np.ndarray | None = None) -> np.ndarray:
        return np.bincount(self._cluster_index[rows], weights, self._num_clusters).astype(float)

    def _add_event_metrics(
        self, is_positive: np.ndarray, is_alert: np.ndarray, time_index: TimeIndex
    ) -> None:
        time = time_index.time
        is_first_row = np.diff(time_index.observation_index, prepend=-1) != 0
        episode_starts, episode_ends = _find_segments(is_positive, is_first_row)
        alarm_starts, _ = _find_segments(is_alert, is_first_row)
        # The alarm and the episode that contain each true positive row.
        true_positive_rows = np.flatnonzero(is_positive & is_alert)
        alarm_index = alarm_starts.searchsorted(true_positive_rows, "right") - 1
        episode_index = episode_starts.searchsorted(true_positive_rows, "right") - 1
        detected_episodes, first_true_positives = np.unique(episode_index, return_index=True)
        detected_starts = episode_starts[detected_episodes]
        self._ratios["episodes alerted in time"] = _Ratio(
            self._count_by_cluster(detected_starts), self._count_by_cluster(episode_starts)
        )

        first_rows, last_rows = _find_segments(np.ones_like(is_alert), is_first_row)
        false_alarms = self._count_by_cluster(np.delete(alarm_starts, alarm_index))
        if time_index.is_in_seconds:
            days = self._count_by_cluster(first_rows, (time[last_rows] - time[first_rows]) / SECONDS_PER_DAY)
            self._ratios["false alarms per day"] = _Ratio(false_alarms, days)
        else:
            observation_counts = self._count_by_cluster(first_rows)
            self._ratios["false alarms per observation"] = _Ratio(false_alarms, observation_counts)

        # An alarm that continues from the previous episode counts only from the end of that episode.
        earliest_onsets = np.r_[0, episode_ends + 1][detected_episodes]
        onsets = np.maximum(alarm_starts[alarm_index[first_true_positives]], earliest_onsets)
        time_unit = SECONDS_PER_HOUR if time_index.is_in_seconds else 1
        lead_time = (time[detected_starts] - time[onsets]) / time_unit
        metric = "median lead time (hours)" if time_index.is_in_seconds else "median lead time"
        onset_clusters = self._cluster_index[onsets]
        self._medians[metric] = _make_weighted_median(lead_time, onset_clusters)
        self.sample_sizes[metric] = len(np.unique(onset_clusters))


def _find_segments(mask: np.ndarray, is_first_row: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the first and last row of each segment of consecutive true values within an observation."""
    is_continuation = mask & np.roll(mask, 1) & ~is_first_row
    return np.flatnonzero(mask & ~is_continuation), np.flatnonzero(mask & ~np.roll(is_continuation, -1))


def _make_weighted_median(values: np.ndarray, cluster_index: np.ndarray) -> _WeightedStatistic:
    if not len(values):
        return lambda weights: np.full(weights.shape[1], np.nan)
    unique_values, inverse_index = np.unique(values, return_inverse=True)
    counts = sum_by_cluster(1, cluster_index, inverse_index, len(unique_values))
    _, num_clusters = counts.shape

    def compute_median(weights: np.ndarray) -> np.ndarray:
        cumulative_weight = (counts @ weights[:num_clusters]).cumsum(axis=0)
        total_weight = cumulative_weight[-1]
        lower = (2 * cumulative_weight >= total_weight).argmax(axis=0)
        upper = (2 * cumulative_weight > total_weight).argmax(axis=0)
        return np.where(total_weight > 0, (unique_values[lower] + unique_values[upper]) / 2, np.nan)

    return compute_median

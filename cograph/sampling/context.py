"""Which history a query may use. The training labels select the policy, and the model stores it."""

from dataclasses import dataclass, field
from typing import ClassVar, Self

import numpy as np
from torch import Tensor

from cograph.config import Overrides
from cograph.data import Excerpts, Observations, QueryTimes
from cograph.data.excerpts import get_query_times, make_full_span_queries
from cograph.data.points import expand_spans, searchsorted_spans
from cograph.diagnostics.truncation import TimeOrigin
from cograph.errors import InputError
from cograph.preprocessing.point_loading import QueryFormat

LONG_CONTEXT_POINTS = 16_384
SHORT_CONTEXT_POINTS = 2_048
MIN_OBSERVATIONS_FOR_LONG_CONTEXT = 20  # so that a training step holds several whole ones
MAX_SMALL_COHORT_OBSERVATIONS = 12_000  # sparse records of up to this many get stronger regularisation
MAX_CHUNK_CELLS = 1_000_000  # queries times variates in one causal pass
MIN_CHUNK_QUERIES = 64
MAX_CHUNK_QUERIES = 16_384
TARGET_WINDOW_COUNT = 2_000
MIN_WINDOW_POINTS_PER_VARIATE = 48
MAX_WINDOW_POINTS = 20_000


@dataclass
class ContextPolicy:
    """The base of the policies. `queries` is always a data set with one row for each query.

    Attributes:
        origin: Where the training observations begin, if a query reads its history from there.
    """

    origin: TimeOrigin | None = field(default=None, kw_only=True, compare=False)

    query_format: ClassVar[QueryFormat] = "none"  # how a batch represents its queries
    has_multiple_queries: ClassVar[bool] = False  # for one observation in training
    has_typical_length: ClassVar[bool] = True  # so new data of another length gets a warning

    def select_contexts(self, queries: Observations) -> tuple[Observations, np.ndarray]:
        """Return the contexts that get a prediction, and the row of `queries` that each belongs to."""
        return queries, np.arange(len(queries))

    def merge_contexts(self, contexts: Observations, groups: np.ndarray | None = None) -> Observations:
        """Return the network's inputs, in which contexts of one group may share an observation."""
        return contexts

    def get_recipe_keys(self, kind: str, is_sparse: bool) -> list[str]:
        """Return the keys of `Recipe.task_overrides` that apply to an estimator of this `kind`, in order."""
        return [kind, f"sparse {kind}"] if is_sparse else [kind, f"dense {kind}"]

    def get_required_settings(self) -> Overrides:
        """Return the recipe settings without which predictions would be wrong."""
        return {}


@dataclass
class FullSequence(ContextPolicy):
    """One prediction for each whole observation. A query truncates the observation at its time."""


@dataclass
class Prefix(ContextPolicy):
    """One query for each observation in training. The ages of points are measured from the query's time."""

    query_format: ClassVar[QueryFormat] = "end"


@dataclass
class CausalSequence(ContextPolicy):
    """Causal networks, so that the queries of an observation share one forward pass.

    A query sees its whole past while that has fewer than `2 * context_points` points, and later between one
    and two times `context_points`. A long recording is thus a series of overlapping chunks, whose bounds do
    not depend on the queries.

    Attributes:
        context_points: The least number of points that a query sees, if its past has that many.
        is_small_cohort: Whether the training data has few observations. It selects the recipe, and is not
            stored.
    """

    context_points: int = LONG_CONTEXT_POINTS
    is_small_cohort: bool = field(default=False, compare=False)

    query_format: ClassVar[QueryFormat] = "queries"
    has_multiple_queries: ClassVar[bool] = True
    has_typical_length: ClassVar[bool] = False

    @classmethod
    def fit(cls, queries: Observations) -> Self:
        """Choose the long context if there are enough observations that fit in it."""
        last_queries = np.flatnonzero(np.diff(queries.rows, append=-1))
        sizes = queries.sizes[last_queries]
        is_long = len(sizes) >= MIN_OBSERVATIONS_FOR_LONG_CONTEXT and np.median(sizes) <= LONG_CONTEXT_POINTS
        return cls(
            context_points=LONG_CONTEXT_POINTS if is_long else SHORT_CONTEXT_POINTS,
            is_small_cohort=len(sizes) <= MAX_SMALL_COHORT_OBSERVATIONS,
            origin=TimeOrigin.fit(queries),
        )

    def count_skipped_points[Sizes: (np.ndarray, Tensor)](self, history_sizes: Sizes) -> Sizes:
        """Return how many first points of each history its query does not see, before ties are restored."""
        return (history_sizes // self.context_points - 1).clip(min=0) * self.context_points

    def select_contexts(self, queries: Observations) -> tuple[Observations, np.ndarray]:
        """Truncate long histories, and sort the queries by observation, chunk and time."""
        prefixes = _to_excerpts(queries)
        start, stop = prefixes.get_spans()
        skipped_points = self.count_skipped_points(prefixes.sizes)
        truncated = np.flatnonzero(skipped_points)
        if len(truncated):
            # Points at one time stay together, whatever their order.
            time = prefixes.storage.time
            cutoff = np.nextafter(time[start[truncated] + skipped_points[truncated]], -np.inf)
            start = start.copy()
            start[truncated] = searchsorted_spans(time, start[truncated], stop[truncated], cutoff)
        order = np.lexsort((get_query_times(prefixes).time, start, prefixes.rows))
        return prefixes.with_start(start)[order], order

    def merge_contexts(self, contexts: Observations, groups: np.ndarray | None = None) -> Observations:
        """Merge consecutive contexts that have the same observation, first point and group."""
        assert isinstance(contexts, Excerpts)
        positions = np.arange(len(contexts))
        is_first = positions == 0
        for column in (contexts.rows, contexts.start, *([] if groups is None else [groups])):
            is_first[1:] |= column[1:] != column[:-1]
        num_variates = len(contexts.variates) + sum(map(len, contexts.states.values()))
        max_queries = np.clip(MAX_CHUNK_CELLS // max(num_variates, 1), MIN_CHUNK_QUERIES, MAX_CHUNK_QUERIES)
        rank_in_chunk = positions - np.maximum.accumulate(positions * is_first)
        return contexts.merge_segments(rank_in_chunk % max_queries == 0)

    def get_recipe_keys(self, kind: str, is_sparse: bool) -> list[str]:
        """Return the timeline's keys. Sparse data has one more, which depends on the size of the cohort."""
        keys = [kind, "timeline", f"timeline {kind}"]
        cohort_size = "small" if self.is_small_cohort else "large"
        return [*keys, f"{cohort_size} timeline {kind}"] if is_sparse else keys

    def get_required_settings(self) -> Overrides:
        """Return a causal graph and the head that gives one output for each query."""
        return {"causal": True, "readout": "queries"}


@dataclass
class Interval(ContextPolicy):
    """Each labelled interval is an observation of its own.

    Attributes:
        window: The duration that a query without a start time looks back.
        split_intervals: Whether a label holds throughout its interval. A long interval is then split into
            windows of about `window`, and its prediction is the mean of theirs.
    """

    window: float = 0.0
    split_intervals: bool = False

    query_format: ClassVar[QueryFormat] = "end"
    has_multiple_queries: ClassVar[bool] = True

    @classmethod
    def fit(cls, queries: Observations, is_classification: bool, window: float | None) -> Self:
        """Choose the window. A class over adjacent intervals, such as an activity, holds throughout."""
        _, end, start = get_query_times(queries)
        assert start is not None
        durations = end - start
        median_duration = float(np.median(durations))
        gaps = (start[1:] - end[:-1])[np.diff(queries.rows) == 0]
        are_adjacent = len(gaps) > 0 and -0.1 * median_duration <= np.median(gaps) <= median_duration
        if window or not (is_classification and are_adjacent and queries.sizes.any() and durations.any()):
            return cls(window or median_duration, bool(window) and is_classification)
        point_spacing = durations.sum() / queries.sizes.sum()  # between two points of any variates
        sufficient_window = max(
            durations.sum() / TARGET_WINDOW_COUNT,
            MIN_WINDOW_POINTS_PER_VARIATE * len(queries.variates) * point_spacing,
        )
        short_duration = np.quantile(durations[durations > 0], 0.1)
        return cls(float(min(short_duration, sufficient_window, MAX_WINDOW_POINTS * point_spacing)), True)

    def select_contexts(self, queries: Observations) -> tuple[Observations, np.ndarray]:
        """Return the non-empty windows of each interval, and one window for an empty interval."""
        intervals = _to_excerpts(queries)
        _, end, start = get_query_times(intervals)
        if start is None:
            start = end - self.window
            intervals = Excerpts(intervals, QueryTimes(np.arange(len(end)), end, start))
        counts = np.ones(len(end), np.int64)
        if self.split_intervals:
            # An interval has no more windows than points, however long it is.
            max_counts = intervals.sizes.clip(min=1)
            counts = np.round((end - start) / self.window).clip(1, max_counts).astype(np.int64)
        row = np.repeat(np.arange(len(end)), counts)
        rank = expand_spans(np.zeros_like(counts), counts)
        step = ((end - start) / counts)[row]
        window_ends = np.where(rank + 1 == counts[row], end[row], start[row] + (rank + 1) * step)
        windows = Excerpts(intervals, QueryTimes(row, window_ends, start[row] + rank * step))
        indices = np.flatnonzero((windows.sizes > 0) | ((intervals.sizes[row] == 0) & (rank == 0)))
        return windows[indices], row[indices]


def select_context_policy(
    queries: Observations, is_classification: bool, window: float | None
) -> ContextPolicy:
    """Return the policy for training data with one row for each label."""
    query_times = queries.query_times
    if query_times is not None and query_times.start is not None:
        return Interval.fit(queries, is_classification, window)
    if window:
        raise InputError("window is for labels over intervals, and these have no start_time. Leave it out.")
    if query_times is None:
        return FullSequence()
    if len(np.unique(queries.rows)) < len(queries):
        return CausalSequence.fit(queries)
    return Prefix(origin=TimeOrigin.fit(queries))


def average_by_row(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return the mean of the `[n, ...]` `values` for each row in `[n]` `rows`. Every row must occur."""
    counts = np.bincount(rows)
    sums = np.zeros((len(counts), *values.shape[1:]), values.dtype)
    np.add.at(sums, rows, values)
    return (sums.T / counts.astype(values.dtype)).T


def _to_excerpts(queries: Observations) -> Excerpts:
    return queries if isinstance(queries, Excerpts) else Excerpts(queries, make_full_span_queries(queries))

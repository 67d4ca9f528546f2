"""A view of a data set with one row per query, which copies no points."""

import copy
from typing import Any, Self

import numpy as np
import pandas as pd

from cograph.data.observations import Observations
from cograph.data.points import searchsorted_spans, sizes_to_ptr
from cograph.data.queries import QueryTimes
from cograph.data.store import select_entries


class Excerpts(Observations):
    """One row per query, holding the points that are visible to that query under its observation's id.

    Estimators operate on this view, so that a query is split, weighted and scored like an observation.

    Args:
        data: The data set that the queries refer to.
        queries: The queries, in any order.
        label_index: `[num_queries]` row of each query in `data.y`, or None for unlabelled queries.

    Attributes:
        start: `[num_excerpts]` index in `storage` of each excerpt's first point.
        stop: `[num_excerpts]` index in `storage` after each excerpt's last point.
    """

    _queries: QueryTimes

    def __init__(
        self, data: Observations, queries: QueryTimes, label_index: np.ndarray | None = None
    ) -> None:
        self.__dict__.update(vars(data), source=None)
        start, stop = data.get_spans(queries.observation)
        stop = searchsorted_spans(data.storage.time, start, stop, queries.time)
        if queries.start is not None:
            start = searchsorted_spans(data.storage.time, start, stop, np.nextafter(queries.start, -np.inf))
        self.rows = data.rows[queries.observation]
        if data.split_origin is not None:
            full_data, origin_rows = data.split_origin
            self.split_origin = full_data, origin_rows[queries.observation]
        self.start = start
        self.stop = stop
        self._queries = queries
        # Excerpt `i` has the queries `_query_start[i]:_query_stop[i]`.
        self._query_start = np.arange(len(stop))
        self._query_stop = self._query_start + 1
        self._y = None if label_index is None or data.y is None else data.y[label_index]
        self.__dict__.pop("_graph_attributes", None)  # cached for the labels of `data`

    def with_start(self, start: np.ndarray) -> Self:
        """Return a view whose excerpts begin at the indices `start` in `storage`."""
        view = copy.copy(self)
        view.start = start
        return view

    def merge_segments(self, is_segment_start: np.ndarray) -> Self:
        """Merge each segment of consecutive excerpts into one excerpt that has all their queries.

        The excerpts of a segment must have the same `start` and be sorted by time.
        """
        first_index = np.flatnonzero(is_segment_start)
        segment_ptr = np.append(first_index, len(self))
        merged = copy.copy(self)
        merged.rows = self.rows[first_index]
        merged.start = self.start[first_index]
        merged.stop = self.stop[segment_ptr[1:] - 1]
        merged._queries = self._take_queries(slice(None), self._queries)
        merged._y = self.y
        query_ptr = sizes_to_ptr(self.query_counts)[segment_ptr]
        merged._query_start = query_ptr[:-1]
        merged._query_stop = query_ptr[1:]
        return merged

    @property
    def static(self) -> pd.DataFrame | None:
        """The static features, with any age column evaluated at each excerpt's last query."""
        table = super().static
        births = self.births
        if table is not None and births is not None and births.column in table:
            table[births.column] = births.compute_ages(self.rows, self._queries.time[self._query_stop - 1])
        return table

    def get_spans(self, index: Any = slice(None)) -> tuple[np.ndarray, np.ndarray]:
        """Return the start and stop in `storage` of the excerpts at `index`."""
        return select_entries(self.start, index), select_entries(self.stop, index)

    def get_query_spans(self, index: Any = slice(None)) -> tuple[np.ndarray, np.ndarray]:
        """Return the start and stop, among the stored queries, of the excerpts at `index`."""
        return select_entries(self._query_start, index), select_entries(self._query_stop, index)

    def index_select(self, idx: Any) -> Self:
        """Return a view of the excerpts at `idx`."""
        view = super().index_select(idx)
        view.start, view.stop = self.get_spans(idx)
        view._query_start, view._query_stop = self.get_query_spans(idx)
        return view


def expand_queries(data: Observations, queries: QueryTimes | None = None) -> Observations:
    """Return a view with one row per query.

    `queries` defaults to those of `data`. If there are none, `data` itself is returned.
    """
    if queries is not None:
        return Excerpts(data, queries)
    if isinstance(data, Excerpts) and (data.query_counts == 1).all():
        return data
    queries = data.query_times
    if queries is None:
        return data
    return Excerpts(data, queries, np.arange(len(queries.time)))


def make_full_span_queries(data: Observations) -> QueryTimes:
    """Return one interval query per observation, from its first point to its last."""
    first_time, last_time = np.nan_to_num(data.get_time_bounds())
    return QueryTimes(np.arange(len(data)), time=last_time, start=first_time)


def get_query_times(queries: Observations) -> QueryTimes:
    """Return the `query_times` of data that is known to have queries."""
    query_times = queries.query_times
    assert query_times is not None
    return query_times

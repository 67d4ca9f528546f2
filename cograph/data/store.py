"""The columns and tables of a data set. This module needs no torch, so tables can be read without it."""

import copy
import os
from collections.abc import Callable, Sequence, Sized
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from cograph.data import storage
from cograph.data.limits import MAX_POINTS_PER_OBSERVATION, MAX_VARIATES, check_limit
from cograph.data.point_features import FeatureColumn, iter_feature_slices
from cograph.data.points import Points, expand_spans, sizes_to_ptr
from cograph.data.queries import BirthTimes, QueryTimes
from cograph.data.zones import TimeZones
from cograph.errors import InputError

HELD_OUT_SPLIT = "held_out"  # the name of the test set in MEDS

TimeKind = Literal["number", "date", "elapsed"]
TIME_KIND_DESCRIPTIONS = {
    "number": "plain numbers",
    "date": "dates",
    "elapsed": "elapsed times such as 01:30",
}


class ObservationStore:
    """All of `Observations` except its graphs. The arguments and attributes are documented there."""

    # For a view that scikit-learn selected: the data that it split, and the view's indices in that.
    split_origin: tuple[Any, np.ndarray] | None = None

    def __init__(
        self,
        points: Points,
        ids: Any,
        variates: Sequence[Any],
        *,
        y: Any = None,
        queries: QueryTimes | None = None,
        births: BirthTimes | None = None,
        static: pd.DataFrame | None = None,
        groups: Any = None,
        splits: Any = None,
        states: dict[Any, list[str]] | None = None,
        feature_columns: Sequence[FeatureColumn] = (),
        time_kind: TimeKind = "number",
        zones: TimeZones | None = None,
        columns: dict[str, Any] | None = None,
        counts: dict[str, int] | None = None,
        transform: Callable[[Any], Any] | None = None,
    ) -> None:
        super().__init__()  # for `Observations`, that of PyG's `Dataset`
        self.transform = transform
        num_observations = len(points.ptr) - 1
        check_limit(MAX_VARIATES, len(variates), "variates", "Check which column holds the variate.")
        max_size = int(points.sizes.max(initial=0))
        check_limit(MAX_POINTS_PER_OBSERVATION, max_size, "points in one observation", "Split it by time.")
        _check_length("ids", ids, num_observations, "observations")
        if queries is None:
            _check_length("y", y, num_observations, "observations")
        else:
            _check_length("y", y, len(queries.time), "queries")
        _check_length("static", static, num_observations, "observations")
        _check_length("groups", groups, num_observations, "observations")
        _check_length("splits", splits, num_observations, "observations")
        _check_feature_columns(points, feature_columns)

        self._queries = None if queries is None else queries.validate(num_observations)
        if self._queries is None:
            query_counts = np.ones(num_observations, int)
        else:
            query_counts = np.bincount(self._queries.observation, minlength=num_observations)
        self._query_ptr = sizes_to_ptr(query_counts)
        self._has_multiple_queries = bool(query_counts.max(initial=0) > 1)
        self.births = births
        self.variates = list(variates)
        self.states = states or {}
        self.feature_columns = list(feature_columns)
        self.time_kind = time_kind
        self.zones = zones
        self.columns = columns or {}
        self.counts = counts or {}
        # `cograph.read` records its input tables here, so that a model can parse them again with its schema.
        self.source: Any = None
        self.storage = points  # shared by all views
        self.rows = np.arange(num_observations)  # the indices in `storage` of this view's observations
        self._ids = np.asarray(ids)
        self._y = None if y is None else np.asarray(y)
        self._groups = None if groups is None else np.asarray(groups)
        self._splits = None if splits is None else np.asarray(splits, object)
        self._static = None if static is None or static.shape[1] == 0 else static.reset_index(drop=True)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write this data set or view as a prepared directory, which `Observations.open` can memory-map.

        The write is atomic, and a point takes 20 bytes plus its features. `transform` is not saved.

        Args:
            folder: The output directory. It must be empty or not exist.

        Raises:
            InputError: If `folder` is a file or a directory that is not empty.
        """
        start, stop = self.get_spans()
        tables = {
            "ids": self.ids,
            "y": self.y,
            "groups": self.groups,
            "splits": self.splits,
            "static": self.static,
        }
        contents = storage.DatasetContents(
            points=self.storage,
            start=start,
            stop=stop,
            tables={name: table for name, table in tables.items() if table is not None},
            queries=self.query_times,
            births=None if self.births is None else self.births._replace(time=self.births.time[self.rows]),
            zones=None if self.zones is None else self.zones.take(self.rows),
            variates=self.variates,
            states=self.states,
            feature_columns=self.feature_columns,
            time_kind=self.time_kind,
            columns=self.columns,
            counts=self.counts,
        )
        storage.write_dataset(contents, folder)

    @property
    def ids(self) -> np.ndarray:
        """`[num_observations]` identifiers."""
        return self._ids[self.rows]

    @property
    def y(self) -> np.ndarray | None:
        """The labels or targets, with one row per query or else per observation. None if unlabelled."""
        return None if self._y is None else self._y[self._get_query_indices()]

    @property
    def groups(self) -> np.ndarray | None:
        """`[num_observations]` group labels, or None."""
        return None if self._groups is None else self._groups[self.rows]

    @property
    def splits(self) -> np.ndarray | None:
        """`[num_observations]` names of the splits of a MEDS data set, `""` where unassigned, or None."""
        return None if self._splits is None else self._splits[self.rows]

    @property
    def static(self) -> pd.DataFrame | None:
        """A copy of the static features, with one row per observation, or None."""
        if self._static is None:
            return None
        table = self._static.take(self.rows)
        table.index = pd.RangeIndex(len(table))  # `reset_index` would make a second copy
        return table

    @property
    def sizes(self) -> np.ndarray:
        """`[num_observations]` number of points in each observation."""
        start, stop = self.get_spans()
        return stop - start

    @property
    def shape(self) -> tuple[int]:
        """The number of rows in `y`, as a tuple. scikit-learn's samples are the queries, if there are any."""
        return (int(self.query_counts.sum()),)

    @property
    def queries(self) -> pd.DataFrame | None:
        """The `id`, `time` and, for intervals, `start_time` of each row of `y`. None without queries."""
        queries = self.query_times
        return None if queries is None else self.make_query_table(queries)

    @property
    def query_times(self) -> QueryTimes | None:
        """The queries as arrays of observation indices and numeric times, or None."""
        return self.select_queries(slice(None))

    @property
    def query_counts(self) -> np.ndarray:
        """`[num_observations]` number of rows in `y` per observation, which is 1 without queries."""
        start, stop = self.get_query_spans()
        return stop - start

    @property
    def timezone(self) -> str | None:
        """The time zone of the dates in all results, or None if the dates were read without a zone.

        It is the `timezone` option of `cograph.read`, or else UTC.
        """
        schema = self.columns.get("schema", {})
        is_zoned = self.zones is not None or any(
            spec.get("zoned") for spec in schema.get("times", {}).values()
        )
        if self.time_kind != "date" or not is_zoned:
            return None
        return schema.get("options", {}).get("timezone", "UTC")

    def decode_times(self, time: np.ndarray) -> Any:
        """Convert `[num_times]` stored times to numbers, timedeltas, or dates in `timezone`."""
        decoded = decode_timestamps(time, self.time_kind)
        if self.timezone is None:
            return decoded
        return pd.DatetimeIndex(decoded, tz="UTC").tz_convert(self.timezone).array

    def make_query_table(self, queries: QueryTimes) -> pd.DataFrame:
        """Format any queries on this data set like the `queries` property."""
        columns = {"id": self.ids[queries.observation]}
        if queries.start is not None:
            columns["start_time"] = self.decode_times(queries.start)
        columns["time"] = self.decode_times(queries.time)
        return pd.DataFrame(columns)

    def select_queries(self, index: Any) -> QueryTimes | None:
        """Return the queries of the observations at `index`, with those renumbered from 0."""
        return None if self._queries is None else self._take_queries(index, self._queries)

    def _take_queries(self, index: Any, stored_queries: QueryTimes) -> QueryTimes:
        start, stop = self.get_query_spans(index)
        observation_index = np.repeat(np.arange(len(start)), stop - start)
        return stored_queries.take(expand_spans(start, stop))._replace(observation=observation_index)

    def get_query_spans(self, index: Any = slice(None)) -> tuple[np.ndarray, np.ndarray]:
        """Return the start and stop, among the stored queries and targets, of the observations at `index`."""
        rows = select_entries(self.rows, index)
        return self._query_ptr[rows], self._query_ptr[rows + 1]

    def _get_query_indices(self, index: Any = slice(None)) -> np.ndarray:
        return expand_spans(*self.get_query_spans(index))

    def get_spans(self, index: Any = slice(None)) -> tuple[np.ndarray, np.ndarray]:
        """Return the start and stop in `storage` of the observations at `index`."""
        rows = select_entries(self.rows, index)
        return self.storage.ptr[rows], self.storage.ptr[rows + 1]

    def get_time_bounds(self) -> np.ndarray:
        """Return the `[2, num_observations]` first and last times, NaN for an observation with no points."""
        start, stop = self.get_spans()
        has_points = stop > start
        bounds = np.full((2, len(self)), np.nan)
        first_time, last_time = bounds
        first_time[has_points] = self.storage.time[start[has_points]]
        last_time[has_points] = self.storage.time[stop[has_points] - 1]
        return bounds

    def get_points(self, index: Any = slice(None), with_features: bool = True) -> Points:
        """Return a packed copy of the points of the observations at `index`, with or without features."""
        points = self.storage if with_features else self.storage._replace(features=None)
        return points.take_spans(*self.get_spans(index))

    def to_frame(self) -> pd.DataFrame:
        """Convert the points to a table in long format.

        Returns:
            One row per point, with the columns `id`, `time`, `variate` and `value`, sorted by time within
            each observation. Dates are in `timezone`, if there is one. If any variate is categorical, `value`
            has the object dtype and holds the category names among the numbers. Each point feature is a
            further column.
        """
        points = self.get_points()
        table = pd.DataFrame(
            {
                "id": self.ids[points.observation],
                "time": self.decode_times(points.time),
                "variate": pd.Categorical.from_codes(points.variate, self.variates),
                "value": self._decode_values(points),
            }
        )
        for name, cells in self.decode_features(points).items():
            table.insert(len(table.columns), name, cells, allow_duplicates=True)
        return table

    def decode_features(self, points: Points) -> dict[str, Any]:
        """Return the column of each feature of some of this data set's `points`, by name."""
        if points.features is None:
            return {}
        return {
            column.name: column.decode_values(points.features[:, matrix_columns])
            for column, matrix_columns in iter_feature_slices(self.feature_columns)
        }

    def _decode_values(self, points: Points) -> np.ndarray:
        """Return the points' values, with the codes of categorical variates replaced by their names."""
        if not self.states:
            return points.value
        states_by_variate = [self.states.get(variate, []) for variate in self.variates]
        state_counts = np.array([len(states) for states in states_by_variate])
        state_names = np.array([name for states in states_by_variate for name in states], object)
        is_categorical = state_counts[points.variate] > 0
        state_index = sizes_to_ptr(state_counts)[points.variate[is_categorical]]
        state_index += points.value[is_categorical].astype(np.int64)
        values = points.value.astype(object)
        values[is_categorical] = state_names[state_index]
        return values

    def index_select(self, idx: Any) -> Self:
        """Return a view of the observations at `idx`: a slice, integer indices or a boolean mask.

        As in PyG, a float bound of a slice is a fraction of the length.
        """
        if isinstance(idx, slice):
            start, stop = (
                round(bound * len(self)) if isinstance(bound, float) else bound
                for bound in (idx.start, idx.stop)
            )
            idx = slice(start, stop, idx.step)
        view = copy.copy(self)
        view.rows = select_entries(self.rows, idx)
        if self.split_origin is not None:
            full_data, rows = self.split_origin
            view.split_origin = full_data, select_entries(rows, idx)
        return view

    def __repr__(self) -> str:
        sizes = f"{len(self):,} observations, {len(self.variates):,} variates, {self.sizes.sum():,} points"
        queries = "" if self._queries is None else f", {self.query_counts.sum():,} queries"
        return f"{type(self).__name__}({sizes}{queries})"

    def __len__(self) -> int:
        return len(self.rows)


def decode_timestamps(time: np.ndarray, time_kind: TimeKind) -> Any:
    """Convert stored float times to numbers, `datetime64` in UTC or `timedelta64`, by `time_kind`."""
    if time_kind == "number":
        return time
    microseconds = np.round(time * 1e6).astype(np.int64)
    return microseconds.view("M8[us]" if time_kind == "date" else "m8[us]")


def select_entries(array: np.ndarray, index: Any) -> np.ndarray:
    """Return `array[index]` as a 1-D array, for a slice or any array-like index, including an empty one."""
    if isinstance(index, slice):
        return array[index]
    index = np.asarray(index).reshape(-1)  # NumPy would treat a tensor with one element as a scalar
    return array[index] if len(index) else array[:0]


def _check_length(name: str, values: Sized | None, expected_length: int, description: str) -> None:
    if values is not None and len(values) != expected_length:
        raise InputError(f"{name} has {len(values):,} rows for {expected_length:,} {description}.")


def _check_feature_columns(points: Points, feature_columns: Sequence[FeatureColumn]) -> None:
    width = sum(column.width for column in feature_columns)
    expected_shape = (len(points.time), width) if width else None
    actual_shape = None if points.features is None else points.features.shape
    if actual_shape != expected_shape:
        raise InputError(
            f"feature_columns describes points.features of shape {expected_shape}; got {actual_shape}."
        )

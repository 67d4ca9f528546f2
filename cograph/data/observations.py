"""`Observations`, the data set that `cograph.read` returns and the estimators accept."""

import copy
import os
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch_geometric.data import Batch, Dataset, HeteroData

from cograph.data import storage
from cograph.data.batch import add_query_nodes, to_batch
from cograph.data.dense import pack_dense
from cograph.data.graph import to_graph
from cograph.data.points import Points
from cograph.data.store import ObservationStore, select_entries
from cograph.errors import InputError, format_names


class Observations(ObservationStore, Dataset):
    """A data set of irregularly sampled multivariate time series, stored as packed columns.

    An *observation* is one record, such as a hospital stay. It consists of *points*, each of which is a time,
    a variate and a value. Create a data set with `cograph.read`, `Observations.from_dense` or
    `Observations.open`; the constructor takes points that are already packed.

    This is a PyG `Dataset`. An integer index returns a graph, as described in `cograph.to_graph`. A slice, an
    index array or a boolean mask returns a view that shares the points, so scikit-learn's splitters work too.

    `y` and `static` keep their original values. In graphs, a string is encoded as its rank among the sorted
    unique values of the whole data set, and a missing value as NaN. Point features are encoded likewise, as
    the `features` of the `"point"` nodes.

    Args:
        points: The packed points. Their `variate` column indexes `variates`.
        ids: `[num_observations]` identifiers.
        variates: The names of the variates.
        y: `[num_observations]` labels or `[num_observations, num_targets]` targets. With `queries`, it has
            one row per query instead.
        queries: The times at which to predict, sorted by observation and time.
        births: Birth times, if a static column is an age that depends on the query time.
        static: Numeric or string features with one row per observation. Values may be missing.
        groups: `[num_observations]` group labels, such as patients. No split divides a group.
        splits: `[num_observations]` names of predefined splits. `fit` leaves out `"held_out"`.
        states: The category names of each categorical variate. Its values are indices into that list.
        feature_columns: The names and types of the columns of `points.features`.
        time_kind: `"number"` for times in any unit, `"date"` for seconds since 1970 in UTC, or `"elapsed"`
            for durations in seconds.
        zones: The UTC offsets of timestamps that were read with a time zone.
        columns: The options with which the tables were read, as keyword arguments of `cograph.read`.
        counts: The number of rows that reading merged or dropped, by reason.
        transform: Applied to each graph on access.

    Attributes:
        variates: The names of the variates, in the order of their codes.
        states: The category names of each categorical variate.
        feature_columns: The `name`, the list `length` and the `categories` of each point feature.
        time_kind: `"number"`, `"date"` or `"elapsed"`.
        columns: The options and the inferred schema with which the tables were read.
        counts: The number of rows that reading merged or dropped, by reason.

    Raises:
        InputError: If `ids`, `y`, `static` or `groups` has the wrong length, if `queries` are unsorted or not
            finite, or if there are over 10,000 variates or over 100 million points in one observation.

    Example:
        >>> import cograph
        >>> data = cograph.datasets.simulate(10, num_variates=3, num_points=2)
        >>> data
        Observations(10 observations, 3 variates, 20 points)
        >>> data[0]["point"].x.shape
        torch.Size([2, 1])
        >>> data[[7, 2]].ids
        array([7, 2])
        >>> data[data.y == 1]
        Observations(5 observations, 3 variates, 10 points)
    """

    @staticmethod
    def from_store(store: ObservationStore) -> "Observations":
        """Return the data set that shares the contents of `store`."""
        data = Observations.__new__(Observations)
        Dataset.__init__(data)
        data.__dict__.update(vars(store))
        return data

    @staticmethod
    def from_dense(
        values: Any,
        time: Any = None,
        *,
        channels_first: bool = False,
        ids: Any = None,
        variates: Sequence[Any] | None = None,
        y: Any = None,
        static: Any = None,
    ) -> "Observations":
        """Create a data set from a padded array. Entries that are NaN or masked are treated as missing.

        Args:
            values: `[num_observations, num_steps, num_variates]` measurements, as in PyPOTS, or a list of
                `[num_steps, num_variates]` arrays of unequal length.
            time: `[num_steps]` or `[num_observations, num_steps]` numeric times, in any order. The default is
                0, 1, 2 and so on.
            channels_first: Whether `values` is `[num_observations, num_variates, num_steps]`, as in aeon. The
                layout is never inferred.
            ids: `[num_observations]` unique identifiers. The default is their indices.
            variates: `[num_variates]` unique names. The default is their indices.
            y: `[num_observations]` labels or `[num_observations, num_targets]` targets.
            static: `[num_observations, num_static]` features, as an array or a `DataFrame`.

        Returns:
            A data set with one point per non-missing entry.

        Raises:
            InputError: If the shapes do not match, an id or a variate name is duplicated, a value is
                infinite, or a measured step has no finite numeric time.

        Example:
            >>> import numpy as np
            >>> from cograph import Observations
            >>> values = [[[80.0, np.nan], [np.nan, np.nan], [95.0, 37.5]]]
            >>> Observations.from_dense(values, time=[0, 1, 4], variates=["HR", "Temp"]).to_frame()
               id  time variate  value
            0   0   0.0      HR   80.0
            1   0   4.0      HR   95.0
            2   0   4.0    Temp   37.5
        """
        points, num_variates = pack_dense(values, time, channels_first)
        if variates is not None and len(variates) != num_variates:
            raise InputError(
                f"variates has {len(variates)} names, but values has {num_variates} variates. "
                "See channels_first."
            )
        _check_unique("ids", ids)
        _check_unique("variates", variates)
        return Observations(
            points,
            np.arange(len(points.sizes)) if ids is None else ids,
            range(num_variates) if variates is None else variates,
            y=y,
            static=None if static is None else pd.DataFrame(static).rename(columns=str),
        )

    @staticmethod
    def open(folder: str | os.PathLike[str]) -> "Observations":
        """Open a prepared directory. The points are memory-mapped, so a batch reads only its own.

        Checksums are verified on opening. Above about a million points, each block is verified when it is
        first read instead. Format 1 has no checksums, so only changes after opening are detected.

        A pickle of the result holds the directory's path and identity instead of the points, and raises
        `InputError` once the directory is changed or removed. A data set that is already open keeps its
        points if the directory is removed or replaced.

        Args:
            folder: A directory written by `Observations.save` or `cograph prepare`.

        Returns:
            The data set.

        Raises:
            InputError: If `folder` is not a prepared data set, is corrupt, or has a newer format.

        Example:
            >>> import tempfile
            >>> import cograph
            >>> with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
            ...     cograph.datasets.simulate(10, num_points=2).save(directory)
            ...     cograph.Observations.open(directory)
            Observations(10 observations, 6 variates, 20 points)
        """
        return Observations(**storage.read_dataset(folder))

    @property
    def num_classes(self) -> int:
        """The number of outputs that a model needs for `y`, as in PyG. A view reports the whole set's."""
        y = self._graph_attributes.get("y")
        if y is None or len(y) == 0:
            return 0
        return self._infer_num_classes(y[~y.isnan()] if y.dim() == 1 else y)

    def with_points(self, points: Points) -> "Observations":
        """Return the same observations with their points replaced, and without labels or queries."""
        return Observations(
            points,
            self.ids,
            self.variates,
            static=self.static,
            groups=self.groups,
            splits=self.splits,
            states=self.states,
            feature_columns=() if points.features is None else self.feature_columns,
            time_kind=self.time_kind,
            zones=None if self.zones is None else self.zones.take(self.rows),
            columns=self.columns,
        )

    def collate(self, index: Any) -> Batch:
        """Build one PyG batch directly from the packed columns, without applying `transform`.

        The result equals `Batch.from_data_list` of the graphs, but needs no Python loop over them.

        Args:
            index: A slice, integer indices or a boolean mask.

        Returns:
            The batch. Queries become `"query"` nodes with a `time` and a `y`. If each observation has exactly
            one query and it is not an interval, its time becomes the graph-level attribute `end` instead.

        Example:
            >>> import cograph
            >>> batch = cograph.datasets.simulate(10, num_points=2).collate([0, 4, 5])
            >>> batch.num_graphs, batch["point"].batch
            (3, tensor([0, 0, 1, 1, 2, 2]))
        """
        rows = {"static": select_entries(self.rows, index), "y": self._get_query_indices(index)}
        attributes = {name: values[rows[name]] for name, values in self._graph_attributes.items()}
        points = self.get_points(index)
        queries = self.select_queries(index)
        if queries is None:
            return to_batch(points, **attributes)
        has_single_queries = not self._has_multiple_queries and len(queries.time) == len(points.sizes)
        if has_single_queries and queries.start is None:
            return to_batch(points, end=torch.from_numpy(queries.time), **attributes)
        batch = to_batch(points, static=attributes.get("static"))
        return add_query_nodes(batch, queries, y=attributes.get("y"))

    def len(self) -> int:
        """Return the number of observations."""
        return len(self.rows)

    def get(self, idx: int) -> HeteroData:
        """Return the graph of observation `idx`, without applying `transform`."""
        if self._queries is not None:
            return self.collate([idx])[0]
        row = self.rows[idx]
        points = self.storage
        span = slice(points.ptr[row], points.ptr[row + 1])
        attributes = {name: values[row].clone() for name, values in self._graph_attributes.items()}
        return to_graph(**{name: column[span] for name, column in points.columns.items()}, **attributes)

    def __getitem__(self, idx: Any) -> Any:
        if isinstance(idx, tuple) and len(idx) == 2 and idx[1] is Ellipsis:  # scikit-learn uses `X[idx, ...]`
            return self._select_samples(idx[0])
        return super().__getitem__(idx)

    def _select_samples(self, idx: Any) -> Any:
        """Index the rows of `y` for scikit-learn, and record their origin, so a fit knows the test rows."""
        from cograph.data.excerpts import expand_queries  # it imports this module

        samples = copy.copy(self if (self.query_counts == 1).all() else expand_queries(self))
        if samples.split_origin is None:
            samples.split_origin = copy.copy(samples), np.arange(len(samples))
        return samples[idx]

    @cached_property
    def _graph_attributes(self) -> dict[str, Tensor]:
        """`static` and `y` of all stored observations, encoded as tensors."""
        attributes = {}
        if self._static is not None:
            columns = [_encode_column(column).astype(np.float32) for _, column in self._static.items()]
            attributes["static"] = torch.from_numpy(np.stack(columns, axis=1))
        if self._y is not None:
            y = _encode_column(pd.Series(self._y.ravel()))
            if len(y) != len(self._y):
                y = y.reshape(len(self._y), -1)
            attributes["y"] = torch.from_numpy(y.astype(np.float32 if y.dtype.kind == "f" else np.int64))
        return attributes


def _check_unique(name: str, values: Any) -> None:
    if values is None:
        return
    index = pd.Index(values)
    duplicates = index[index.duplicated()]
    if len(duplicates):
        raise InputError(f"{name} must be unique; got duplicates of {format_names(duplicates)}.")


def _encode_column(column: pd.Series) -> np.ndarray:
    """Return `column` as numbers: strings become their rank in sorted order, and missing values NaN."""
    column = column.infer_objects()
    if not pd.api.types.is_numeric_dtype(column):
        codes, _ = pd.factorize(column, sort=True)
        column = pd.Series(codes).where(column.notna())
    return column.to_numpy(np.float64, na_value=np.nan) if column.hasnans else np.array(column.tolist())

"""Random access to the points of a batch, whether they are in its tensors or on disk."""

import copy
from typing import Protocol

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.data import HeteroData

from cograph.data.graph import POINT, get_batch_index, get_graph_attributes
from cograph.data.points import sizes_to_ptr

# The graph-level attribute of a batch whose tensors have only the first and the last point of each series.
POINT_SOURCE = "point_source"
POINT_ATTRIBUTES = ("x", "time", "variate", "features")


class PointSource(Protocol):
    """The scaled points of `G` observations. Their rows are sorted by observation and time.

    Attributes:
        ptr: `[G + 1]` the first row of each observation.
    """

    ptr: np.ndarray

    def get_times(self, rows: np.ndarray) -> np.ndarray:
        """Return the float64 times of the points at `rows`."""

    def get_variates(self, rows: np.ndarray) -> np.ndarray:
        """Return the variate indices of the points at `rows`."""

    def load_points(self, rows: np.ndarray) -> dict[str, Tensor]:
        """Return the `POINT_ATTRIBUTES` of the points at `rows`. `features` is optional."""


class GraphPointSource:
    """The `PointSource` of a graph or a batch on any device. Its points may be in any order."""

    def __init__(self, graph: HeteroData) -> None:
        points = graph[POINT]
        batch, num_graphs = get_batch_index(graph)
        self._attributes = {name: points[name] for name in POINT_ATTRIBUTES if name in points}
        self._time = points.time.double().numpy(force=True)
        self._variate = points.variate.numpy(force=True)
        self._order = None
        observation_index = batch.numpy(force=True)
        self.ptr = sizes_to_ptr(np.bincount(observation_index, minlength=num_graphs))

        is_same_observation = observation_index[1:] == observation_index[:-1]
        time_decreases = is_same_observation & (self._time[1:] < self._time[:-1])
        if time_decreases.any() or (observation_index[1:] < observation_index[:-1]).any():
            self._order = np.lexsort((self._time, observation_index))

    def get_times(self, rows: np.ndarray) -> np.ndarray:
        """Return the float64 times of the points at `rows`."""
        return self._time[self._get_point_index(rows)]

    def get_variates(self, rows: np.ndarray) -> np.ndarray:
        """Return the variate indices of the points at `rows`."""
        return self._variate[self._get_point_index(rows)]

    def load_points(self, rows: np.ndarray) -> dict[str, Tensor]:
        """Return the `POINT_ATTRIBUTES` of the points at `rows`, on the graph's device."""
        index = torch.from_numpy(self._get_point_index(rows)).to(self._attributes["x"].device)
        return {name: values.index_select(0, index) for name, values in self._attributes.items()}

    def _get_point_index(self, rows: np.ndarray) -> np.ndarray:
        return rows if self._order is None else self._order[rows]


class _ShiftedPointSource:
    """The points of `source`, with `shift[v]` subtracted from the values of variate `v`."""

    def __init__(self, source: PointSource, shift: Tensor) -> None:
        self.ptr = source.ptr
        self.get_times = source.get_times
        self.get_variates = source.get_variates
        self._source = source
        self._shift = shift

    def load_points(self, rows: np.ndarray) -> dict[str, Tensor]:
        points = self._source.load_points(rows)
        return points | {"x": points["x"] - self._shift[points["variate"], None]}


def shift_values(graph: HeteroData, shift: Tensor, num_variates: int) -> HeteroData:
    """Return a copy of `graph` with `shift`, `[N]`, subtracted from its values.

    A `POINT_SOURCE` is shifted too, which requires one observation and one shift for each series.
    """
    points = graph[POINT]
    shifted = copy.copy(graph)
    shifted[POINT].x = points.x - F.pad(shift.unsqueeze(1), (0, points.x.size(1) - 1))
    if has_point_source(graph):
        variate_shift = shift.new_zeros(num_variates).index_put((points.variate,), shift)
        shifted[POINT_SOURCE] = _ShiftedPointSource(graph[POINT_SOURCE], variate_shift.cpu())
    return shifted


def has_point_source(graph: HeteroData) -> bool:
    """Return whether the points of `graph` are in its `POINT_SOURCE` attribute rather than in its tensors."""
    return POINT_SOURCE in get_graph_attributes(graph)

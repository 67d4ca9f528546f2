"""A batch whose points are loaded in overlapping chunks."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch_geometric.data import HeteroData

from cograph.data.graph import POINT, get_graph_attributes
from cograph.data.halo import HaloSearch, HopPath
from cograph.data.memo import cache_per_forward
from cograph.data.neighbors import NeighborRule, get_neighbor_rule, get_time_tolerance
from cograph.data.point_source import POINT_SOURCE, GraphPointSource, PointSource, has_point_source
from cograph.data.series_rows import SeriesRows
from cograph.ops import compute_tie_tolerance

MAX_HALO_RATIO = 2


class Chunk(NamedTuple):
    """The rows `start:stop` of a `PointSource`, and the sorted `halo` of further rows that they read."""

    start: int
    stop: int
    halo: np.ndarray

    def get_rows(self) -> np.ndarray:
        """Return all rows in ascending order."""
        split = self.halo.searchsorted(self.start)
        return np.concatenate([self.halo[:split], np.arange(self.start, self.stop), self.halo[split:]])


class ChunkedBatch:
    """Builds graphs of subsets of the points of `graph`. Each has all its observations and attributes.

    Args:
        graph: A graph or a batch whose observations have one neighbour rule, and no explicit edges.
        num_variates: The number of variates.
    """

    def __init__(self, graph: HeteroData, num_variates: int) -> None:
        self.attributes = dict(get_graph_attributes(graph))
        self.source: PointSource = (
            self.attributes.pop(POINT_SOURCE) if has_point_source(graph) else GraphPointSource(graph)
        )
        self.device = graph[POINT].x.device
        k, radius, intra_k, causal = get_neighbor_rule(graph)[0].tolist()
        self.rule = NeighborRule(int(k), None if radius < 0 else radius, int(intra_k) or None, bool(causal))
        self.index = SeriesRows(self.source, num_variates, self.rule.causal)
        self.end_rows = self.index.get_end_rows(self.index.ptr[:-1], self.index.ptr[1:])

        # The search raises the tolerance with the largest time, and every chunk has that time.
        self.attributes["tolerance"] = get_time_tolerance(graph)
        tolerance = self.attributes["tolerance"].double().numpy(force=True).copy()
        rounding_error = compute_tie_tolerance(np.abs(self.source.get_times(self.end_rows)))
        np.maximum.at(tolerance, self.index.find_observations(self.end_rows), rounding_error)
        self.halo_search = HaloSearch(self.index, self.rule, tolerance)

    def split_points(self, paths: Sequence[HopPath], chunk_points: int, start: int, stop: int) -> list[Chunk]:
        """Divide the rows `start:stop` into chunks of `chunk_points`, with the halos of `paths`.

        A chunk is doubled while its halo is over `MAX_HALO_RATIO` times as large, so the time is linear.
        """
        chunks = []
        size = chunk_points
        while start < stop:
            chunk_stop = min(start + size, stop)
            halo = self.halo_search.find_halo(start, chunk_stop, paths)
            if len(halo) > MAX_HALO_RATIO * size and chunk_stop < stop:
                size *= 2
                continue
            chunks.append(Chunk(start, chunk_stop, halo.astype(self.index.order.dtype)))
            start = chunk_stop
            if len(halo) <= MAX_HALO_RATIO * (size // 2):
                size = max(chunk_points, size // 2)
        return chunks

    def load_graph(self, rows: np.ndarray) -> HeteroData:
        """Return the graph of the points at the ascending `rows`."""
        points = self.source.load_points(rows)
        points["batch"] = torch.from_numpy(self.index.find_observations(rows))
        graph = HeteroData(self.attributes)
        graph[POINT].update({name: values.to(self.device) for name, values in points.items()})
        return graph


@cache_per_forward
def index_batch(graph: HeteroData, num_variates: int) -> ChunkedBatch:
    """Return the `ChunkedBatch` of `graph`, which the members of an ensemble share."""
    return ChunkedBatch(graph, num_variates)

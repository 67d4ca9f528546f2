"""The transform that sets the neighbour rule of a graph."""

from dataclasses import asdict
from typing import Literal

import torch
from torch import Tensor
from torch_geometric.data import HeteroData
from torch_geometric.transforms import BaseTransform

from cograph.data import INTER, INTRA, POINT, NeighborRule, get_batch_index, ranges_of
from cograph.data.batch import update_batch_slices
from cograph.data.neighbors import DEFAULT_K
from cograph.errors import InputError
from cograph.ops import Ranges, ranges_to_edges
from cograph.transforms.cluster_search import find_inter_ranges, require_torch_cluster


class TimeGraph(BaseTransform):
    """Connect each point to the points of its variate (intra) and to the points nearest in time (inter).

    A point is its own neighbour in both relations. All points that tie with the furthest neighbour are
    included, so the graph does not depend on row order. Distances that differ only by rounding are ties.

    By default only the rule is stored, and layers derive the neighbours from it in each forward pass.
    Explicit edges override the rule. They lose the edges of dropped points but follow no other change, so
    with `edges=True` apply this transform last.

    Args:
        k: The number of inter neighbours: the points of any variate that are nearest in time.
        radius: If given, the inter neighbours are instead all points within this time.
        intra_k: If given, the intra neighbours are only this many points nearest in time. Otherwise a variate
            with `n` points has `n ** 2` intra edges.
        causal: Whether only points at the same time or earlier can be neighbours.
        edges: Whether to add an explicit `edge_index` to both relations, sorted by target. PyG's own layers
            require it.
        search: With `"torch_cluster"`, that package finds the same inter edges, on the CPU. This implies
            `edges=True`.

    Raises:
        InputError: If `k` or `intra_k` is not a positive integer, `radius` is negative or NaN, or `search` is
            unknown. If torch-cluster is requested and not installed, the error is also an `ImportError`.

    Example:
        >>> from cograph import to_graph
        >>> graph = to_graph(time=[0.0, 0.5, 2.0], variate=[0, 1, 0], value=[0.3, -1.2, 0.8])
        >>> TimeGraph(k=2, edges=True)(graph)[INTER].edge_index.tolist()
        [[0, 1, 0, 1, 1, 2], [0, 0, 1, 1, 2, 2]]
    """

    def __init__(
        self,
        k: int = DEFAULT_K,
        radius: float | None = None,
        intra_k: int | None = None,
        causal: bool = False,
        edges: bool = False,
        search: Literal["sweep", "torch_cluster"] = "sweep",
    ) -> None:
        if search not in ("sweep", "torch_cluster"):
            raise InputError(f"search must be 'sweep' or 'torch_cluster', not {search!r}.")
        if search == "torch_cluster":
            require_torch_cluster()
        self.rule = NeighborRule(k, radius, intra_k, causal)
        self.edges = edges or search == "torch_cluster"
        self.search = search

    def forward(self, data: HeteroData) -> HeteroData:
        """Replace the rule and the intra and inter edges of `data`, a graph or a batch, and return it."""
        _, num_observations = get_batch_index(data)
        data.rule = self.rule.to_tensor(num_observations, data[POINT].time.device)
        for relation in (INTRA, INTER):
            del data[relation]  # edges from an earlier rule would override this one
        if self.edges:
            intra_ranges, inter_ranges = ranges_of(data)
            if self.search == "torch_cluster":
                inter_ranges = find_inter_ranges(data, self.rule)
            data[INTRA].edge_index = _build_sorted_edges(intra_ranges)
            data[INTER].edge_index = _build_sorted_edges(inter_ranges)
        return update_batch_slices(data)

    def __repr__(self) -> str:
        settings = asdict(self.rule) | {"edges": self.edges, "search": self.search}
        del settings["radius" if self.rule.radius is None else "k"]
        if self.search == "sweep":
            del settings["search"]
        arguments = [f"{name}={value!r}" for name, value in settings.items() if value or name == "radius"]
        return f"{type(self).__name__}({', '.join(arguments)})"


def _build_sorted_edges(ranges: Ranges) -> Tensor:
    """Return the `[2, E]` edges of `ranges` sorted by target, which lets a layer use segment operations."""
    order = ranges.query_order
    if order is not None:
        start = torch.empty_like(ranges.start).index_copy_(0, order, ranges.start)
        stop = torch.empty_like(ranges.stop).index_copy_(0, order, ranges.stop)
        ranges = Ranges(start, stop, None, ranges.key_order)
    return ranges_to_edges(ranges)

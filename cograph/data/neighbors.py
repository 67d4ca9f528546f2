"""The intra-variate and inter-variate neighbours of a graph's points.

A graph stores the rule that defines its neighbours, not the resulting ranges. The search is one linear sweep,
so the ranges are computed on demand and cannot become stale.
"""

import math
from dataclasses import dataclass
from numbers import Integral, Real
from typing import cast

import torch
from torch import Tensor
from torch_geometric.data import HeteroData
from torch_geometric.typing import EdgeType

from cograph.data.graph import INTER, INTRA, POINT, get_batch_index, get_graph_attributes
from cograph.data.memo import cache_per_forward
from cograph.errors import InputError
from cograph.ops import Ranges, find_neighbors

Relation = Ranges | Tensor  # neighbour ranges, or an `edge_index`
DEFAULT_K = 30


@dataclass(frozen=True)
class NeighborRule:
    """The parameters of the neighbour search, as documented in `cograph.transforms.TimeGraph`."""

    k: int = DEFAULT_K
    radius: float | None = None
    intra_k: int | None = None
    causal: bool = False

    def __post_init__(self) -> None:
        _check_neighbor_count("k", self.k)
        if self.intra_k is not None:
            _check_neighbor_count("intra_k", self.intra_k)
        if self.radius is not None and not (isinstance(self.radius, Real) and 0 <= self.radius <= math.inf):
            raise InputError(f"radius must be a number of at least 0; got {self.radius!r}.")

    def to_tensor(self, num_graphs: int, device: torch.device) -> Tensor:
        """Encode the rule as the `[num_graphs, 4]` tensor that a graph stores and `find_neighbors` takes.

        The columns are `k`, `radius` (-1 for None), `intra_k` (0 for None) and `causal`.
        """
        row = [self.k, -1 if self.radius is None else self.radius, self.intra_k or 0, self.causal]
        return torch.tensor(row, dtype=torch.float64).to(device, non_blocking=True).repeat(num_graphs, 1)


def _check_neighbor_count(name: str, count: int) -> None:
    if not isinstance(count, Integral) or count < 1:
        raise InputError(f"{name} must be an integer of at least 1; got {count!r}.")


DEFAULT_RULE = NeighborRule()


def get_neighbor_rule(graph: HeteroData) -> Tensor:
    """Return the `[num_graphs, 4]` rule that `TimeGraph` set, or else the paper's default."""
    if "rule" in get_graph_attributes(graph):
        return graph.rule
    _, num_graphs = get_batch_index(graph)
    return DEFAULT_RULE.to_tensor(num_graphs, graph[POINT].time.device)


@cache_per_forward
def get_causal_mask(graph: HeteroData) -> Tensor:
    """Return a `[num_graphs]` mask of the graphs whose rule is causal."""
    *_, causal = get_neighbor_rule(graph).unbind(1)
    return causal != 0


def get_time_tolerance(graph: HeteroData) -> Tensor:
    """Return the `[num_graphs]` largest time difference that rounding alone can cause."""
    if "tolerance" in get_graph_attributes(graph):
        return graph.tolerance
    _, num_graphs = get_batch_index(graph)
    return graph[POINT].time.new_zeros(num_graphs, dtype=torch.float64)


@cache_per_forward
def ranges_of(graph: HeteroData) -> tuple[Ranges, Ranges]:
    """Run the neighbour search on the graph's current points.

    The search follows the rule that `cograph.transforms.TimeGraph` set. Without one, a point's intra-variate
    neighbours are its whole variate, and its inter-variate neighbours are the 30 points nearest in time.
    Explicit edges are ignored.

    Args:
        graph: A graph or a batch.

    Returns:
        The intra-variate ranges and the inter-variate ranges, each with one range per point.

    Raises:
        InputError: If `graph` has no valid `"point"` nodes.
    """
    batch, _ = get_batch_index(graph)
    points = graph[POINT]
    return find_neighbors(
        points.time, points.variate, batch, get_time_tolerance(graph), get_neighbor_rule(graph)
    )


def get_intra_order(ranges: tuple[Ranges, Ranges]) -> Tensor:
    """Return the permutation that sorts points by graph, variate and time, given `ranges_of(graph)`."""
    intra_ranges, _ = ranges
    return cast(Tensor, intra_ranges.key_order)


def relations(graph: HeteroData, ranges: tuple[Ranges, Ranges] | None = None) -> dict[EdgeType, Relation]:
    """Return the connectivity of each edge type, keyed as PyG's `HeteroConv` expects.

    Args:
        graph: A graph or a batch.
        ranges: The result of `ranges_of(graph)`, to avoid repeating the search.

    Returns:
        The `[2, num_edges]` `edge_index` of each edge type that has explicit edges. `INTRA` and `INTER` are
        always present, as `Ranges` if they have no explicit edges.

    Raises:
        InputError: If `graph` has no valid `"point"` nodes.

    Example:
        >>> import cograph
        >>> from cograph.data import INTER, relations
        >>> from cograph.transforms import TimeGraph
        >>> graph = cograph.to_graph(time=[0.0, 0.5, 2.0], variate=[0, 1, 0], value=[0.3, -1.2, 0.8])
        >>> type(relations(graph)[INTER]).__name__
        'Ranges'
        >>> relations(TimeGraph(k=2, edges=True)(graph))[INTER].shape
        torch.Size([2, 6])
    """
    intra_ranges, inter_ranges = ranges or ranges_of(graph)
    connectivity: dict[EdgeType, Relation] = {INTRA: intra_ranges, INTER: inter_ranges}
    for edge_type, store in graph.edge_items():
        if "edge_index" in store:
            connectivity[edge_type] = store.edge_index
    return connectivity

"""The points of a graph grouped into series: one per observation and variate, sorted by time."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from cograph.data.graph import POINT, get_batch_index
from cograph.data.memo import cache_per_forward
from cograph.data.neighbors import get_causal_mask, get_intra_order, ranges_of
from cograph.ops import Segments, check_codes
from cograph.ops.library import can_use_kernel


class Series(NamedTuple):
    """Points sorted by graph, variate and time.

    Attributes:
        order: `[num_points]` permutation that sorts the graph's points.
        time: `[num_points]` float64 times, in that order.
        segments: One segment per series. Segment `g * num_variates + v` is variate `v` of graph `g`.
        num_variates: The number of series per graph.
    """

    order: Tensor
    time: Tensor
    segments: Segments
    num_variates: int

    def restore_order(self, x: Tensor) -> Tensor:
        """Permute the rows of `x` from series order back to the order of the graph's points."""
        return torch.empty_like(x).index_copy(0, self.order, x)


@cache_per_forward
def series_of(graph: HeteroData, num_variates: int, order: Tensor | None = None) -> Series:
    """Group the points of a graph into one series per observation and variate.

    Args:
        graph: A graph or a batch.
        num_variates: The number of variates. Every variate code must be below it.
        order: `[num_points]` permutation that sorts the points by graph, variate and time, if it is known
            already. Otherwise it is computed.

    Returns:
        The series. Index point features with its `order` before passing them to a fused layer.

    Raises:
        InputError: If `graph` has no valid `"point"` nodes or, on the CPU, a variate code is out of range.

    Example:
        >>> import cograph
        >>> from cograph.data import series_of
        >>> graph = cograph.to_graph(time=[0.0, 0.5, 2.0], variate=[0, 1, 0], value=[0.3, -1.2, 0.8])
        >>> series_of(graph, num_variates=2).order
        tensor([0, 2, 1])
    """
    points = graph[POINT]
    batch, num_graphs = get_batch_index(graph)
    if order is None:
        order = get_intra_order(ranges_of(graph))
    if can_use_kernel(points.variate):
        check_codes(points.variate, num_variates)
    series_index = (batch * num_variates + points.variate).index_select(0, order)
    num_series = num_graphs * num_variates
    ptr = torch.searchsorted(series_index, torch.arange(num_series + 1, device=series_index.device))
    is_causal = get_causal_mask(graph).unsqueeze(1).expand(num_graphs, num_variates).flatten()
    time = points.time.double().index_select(0, order)
    return Series(order, time, Segments(series_index, ptr, is_causal), num_variates)


def get_series_spans(series: Series, num_graphs: int = -1) -> tuple[Tensor, Tensor]:
    """Return the `[num_graphs, num_variates]` start and stop of each series. -1 infers `num_graphs`."""
    ptr = series.segments.ptr
    shape = (num_graphs, series.num_variates)
    return ptr[:-1].view(shape), ptr[1:].view(shape)

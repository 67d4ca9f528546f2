"""The time grid: evenly spaced `"moment"` nodes at which every variate is interpolated."""

from typing import cast

from torch import Tensor
from torch_geometric.data import HeteroData

from cograph.data.graph import POINT, get_batch_index, get_graph_attributes
from cograph.data.memo import cache_per_forward
from cograph.data.neighbors import get_causal_mask, get_time_tolerance, ranges_of
from cograph.data.series import Series, get_series_spans
from cograph.ops import ResamplingIndex, TimeGrid, build_resampling_index, build_time_grid
from cograph.ops.library import can_use_kernel

MOMENT = "moment"
"""The node type of a step of the time grid."""

READ = (POINT, "read", MOMENT)
"""The edge type that interpolates points onto the time grid."""

POINT_LAG = (POINT, "lag", POINT)
"""The edge type of a convolution over consecutive points of one variate."""

MOMENT_LAG = (MOMENT, "lag", MOMENT)
"""The edge type of a convolution over consecutive steps of the time grid."""


@cache_per_forward
def _sort_point_times(graph: HeteroData) -> tuple[Tensor, Tensor]:
    """Return the points' times and batch vector, sorted by graph and then by time."""
    time = graph[POINT].time.double()
    batch, _ = get_batch_index(graph)
    if can_use_kernel(time):
        time_decreases = (time[1:] < time[:-1]) & (batch[1:] == batch[:-1])
        batch_decreases = batch[1:] < batch[:-1]
        if not (time_decreases | batch_decreases).any():
            return time, batch
    _, inter_ranges = ranges_of(graph)
    order = cast(Tensor, inter_ranges.key_order)
    return time.index_select(0, order), batch.index_select(0, order)


def moments_of(graph: HeteroData, step: float | Tensor = 1.0, count: int | Tensor | None = None) -> TimeGrid:
    """Build the time grid of each observation, without adding nodes to the graph.

    This is the compact form of the nodes that `cograph.transforms.AddMoments` adds. The grid's size depends
    on the times, so building it synchronises with a GPU. If the graph has the integer attribute
    `grid_capacity`, which must be at least that size, the grid is padded to it and does not synchronise.

    Args:
        graph: A graph or a batch.
        step: The spacing of the grid, in the unit of the points' times.
        count: If set, the number of grid steps per observation, which then determines the spacing.

    Returns:
        The grid. Its `time` is `[num_steps]`, and its `runs` hold one segment per observation.

    Raises:
        InputError: If `graph` has no valid `"point"` nodes.
    """
    time, batch = _sort_point_times(graph)
    capacity = get_graph_attributes(graph).get("grid_capacity")
    return build_time_grid(time, batch, get_causal_mask(graph), step, count, capacity=capacity)


def readings_of(
    graph: HeteroData, series: Series, moments: TimeGrid, variates: Tensor | None = None
) -> ResamplingIndex:
    """Compute the indices and weights that interpolate each variate onto the time grid.

    This is the compact form of the `READ` edges, which `cograph.nn.ReadConv` accepts in their place.

    Args:
        graph: A graph or a batch.
        series: The result of `series_of` for `graph`.
        moments: The result of `moments_of` for `graph`.
        variates: The codes of the variates to interpolate. The default is all variates.

    Returns:
        The interpolation weights. Their point indices refer to the points sorted by `series.order`.

    Example:
        >>> import cograph
        >>> from cograph.data import moments_of, readings_of, series_of
        >>> graph = cograph.to_graph(time=[0.0, 1.0, 2.0], variate=[0, 1, 0], value=[0.3, -1.2, 0.8])
        >>> grid = moments_of(graph, count=5)
        >>> weights = readings_of(graph, series_of(graph, num_variates=2), grid)
        >>> len(weights.coverage())
        5
    """
    start, stop = get_series_spans(series)
    if variates is not None:
        start = start.index_select(1, variates)
        stop = stop.index_select(1, variates)
    return build_resampling_index(series.time, start, stop, moments, get_time_tolerance(graph))

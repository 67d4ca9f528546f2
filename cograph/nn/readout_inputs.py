"""Inputs that several readouts derive from a graph."""

from torch import Tensor
from torch_geometric.data import HeteroData

from cograph.data import POINT, QUERY, get_batch_index
from cograph.data.graph import get_graph_attributes
from cograph.data.memo import cache_per_forward
from cograph.errors import InputError
from cograph.nn.pooling import compute_group_ranges
from cograph.ops import Ranges


@cache_per_forward
def group_by_series(graph: HeteroData, num_variates: int, order: Tensor) -> tuple[Tensor, Ranges]:
    """Return the series index of each point, `[N]`, and the range of points of each of the `G * V` series.

    `order` sorts the points by observation, variate and time.
    """
    observation_index, num_observations = get_batch_index(graph)
    series_index = observation_index * num_variates + graph[POINT].variate
    return series_index, compute_group_ranges(series_index, num_observations * num_variates, order)


@cache_per_forward
def get_static_features(graph: HeteroData, channels: int | None = None) -> Tensor:
    """Return the static features, `[G, channels]`, with zeros for missing values.

    With `channels=0` the graph's features are ignored, and with None any width is accepted.

    Raises:
        InputError: If the graph's features have another shape.
    """
    _, num_observations = get_batch_index(graph)
    values = graph[POINT].x
    if "static" in get_graph_attributes(graph) and channels != 0:
        static = graph.static
    else:
        static = values.new_zeros(num_observations, 0)
    if channels is not None and static.shape != (num_observations, channels):
        raise InputError(
            f"The model requires static features of shape {[num_observations, channels]}, but the graph has "
            f"{list(static.shape)}. Pass them to to_graph, or change static_channels."
        )
    return static.nan_to_num().to(values.dtype)


def get_query_static_features(graph: HeteroData, query_batch: Tensor, channels: int | None = None) -> Tensor:
    """Return `get_static_features` for the `[Q]` graphs `query_batch`.

    A query's own features, such as its current age, take priority.
    """
    static = get_static_features(graph, channels)
    if QUERY in graph.node_types and "static" in graph[QUERY]:
        return graph[QUERY].static.to(static.dtype)
    return static.index_select(0, query_batch)

"""Padding of a training batch to fixed shapes, which a CUDA graph requires.

Extra points and queries belong to extra observations, whose rows have the weight 0. No layer mixes
observations, except batch normalisation, which must apply `mask_padding`.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from cograph.data.graph import POINT, get_batch_index, get_graph_attributes
from cograph.data.neighbors import NeighborRule
from cograph.data.queries import QUERY

IS_PADDING = "is_padding"  # the `[G]` graph-level mask of the extra observations
ROW_ATTRIBUTES = ("y", "weight")  # they have a row for each query or, without queries, for each observation
CAPACITY_MARGIN = 1.2  # the first capacity, relative to a typical size
CAPACITY_GROWTH = 1.5  # the ratio of consecutive capacities


class BatchSize(NamedTuple):
    """The numbers of points, observations and queries of a batch."""

    points: int
    observations: int
    queries: int


def get_batch_size(batch: HeteroData) -> BatchSize:
    """Return the size of `batch`."""
    observation_index, observation_count = get_batch_index(batch)
    query_count = len(batch[QUERY].time) if QUERY in batch.node_types else 0
    return BatchSize(len(observation_index), observation_count, query_count)


def round_up_size(size: int, typical_size: int) -> int:
    """Return the smallest capacity above `size`, in a geometric series that begins above `typical_size`."""
    capacity = math.ceil(CAPACITY_MARGIN * typical_size) + 1
    while capacity <= size:
        capacity = math.ceil(CAPACITY_GROWTH * capacity)
    return capacity


def pad_batch(batch: HeteroData, typical_size: BatchSize) -> HeteroData:
    """Return `batch` with each of its sizes rounded up by `round_up_size`.

    Args:
        batch: A batch on the CPU with a `rule`, no explicit edges, and at least one row of `y` and `weight`.
        typical_size: The size of a typical batch.
    """
    size = get_batch_size(batch)
    capacity = BatchSize(*map(round_up_size, size, typical_size))
    has_queries = QUERY in batch.node_types
    row_capacity = capacity.queries if has_queries else capacity.observations

    padded = HeteroData()
    for name, values in get_graph_attributes(batch).items():
        row_count = row_capacity if name in ROW_ATTRIBUTES else capacity.observations
        padded[name] = _repeat_last_row(values, row_count) if values.dim() else values
    padded.weight[len(batch.weight) :] = 0
    padded[IS_PADDING] = torch.arange(capacity.observations) >= size.observations
    # An extra point attends only to itself, so its cost does not depend on the number of extra points.
    is_causal = bool(batch.rule[-1, -1])
    padded.rule[size.observations :] = NeighborRule(1, None, 1, is_causal).to_tensor(1, batch.rule.device)
    padded.tolerance[size.observations :] = 0

    padded[POINT].update(_pad_points(batch, size, capacity))
    if has_queries:
        # Copies of a real query, so that every column has a valid value.
        for name, values in _get_node_columns(batch, QUERY).items():
            padded[QUERY][name] = _repeat_last_row(values, capacity.queries)
        padded[QUERY].batch[size.queries :] = capacity.observations - 1
    for nodes in padded.node_stores:
        nodes.ptr = torch.searchsorted(nodes.batch, torch.arange(capacity.observations + 1))
    return padded


def mask_padding(mask: Tensor, graph: HeteroData) -> Tensor:
    """Return the boolean `mask`, `[G, V, 1]`, with False for the extra observations of a padded `graph`."""
    if IS_PADDING not in get_graph_attributes(graph):
        return mask
    return mask & ~graph[IS_PADDING].view(-1, 1, 1)


def _pad_points(batch: HeteroData, size: BatchSize, capacity: BatchSize) -> dict[str, Tensor]:
    """Return the columns of the points. Extra ones are spread over many series, as kernels loop over each."""
    extra_count = capacity.points - size.points
    position = torch.arange(extra_count)
    variate_count = int(batch[POINT].variate.max()) + 1 if size.points else 1
    extra_columns = {
        "batch": size.observations + position * (capacity.observations - size.observations) // extra_count,
        "time": position.double() / extra_count,  # distinct, and too short a span to lengthen a time grid
        "variate": position % variate_count,
    }
    return {
        name: torch.cat([values, extra_columns.get(name, values.new_zeros(extra_count, *values.shape[1:]))])
        for name, values in _get_node_columns(batch, POINT).items()
    }


def _get_node_columns(batch: HeteroData, node_type: str) -> dict[str, Tensor]:
    return {name: values for name, values in batch[node_type].items() if name not in ("ptr", "num_nodes")}


def _repeat_last_row(values: Tensor, row_count: int) -> Tensor:
    return torch.cat([values, values[-1:].expand(row_count - len(values), *values.shape[1:])])

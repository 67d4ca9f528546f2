"""Residuals of all variates from linear interpolation, which help to impute a correlated variate."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from cograph.data import POINT, QUERY, Series
from cograph.data.latest import AdjacentPoints, find_adjacent_points
from cograph.nn.baselines import interpolate_values
from cograph.nn.running_encoder import gather_rows


class CovariateResiduals(NamedTuple):
    """The state of every variate at every query. Each field is `[Q, V]`."""

    residual: Tensor  # `level` minus the variate's interpolation between the query's anchor times
    level: Tensor  # the variate's value, interpolated at the query
    proximity: Tensor  # 1 if the variate has a point at the query, and falling to 0 with its distance


def compute_covariate_residuals(
    graph: HeteroData, series: Series, neighbors: AdjacentPoints, anchor_weights: Tensor
) -> CovariateResiduals:
    """Measure how each variate deviates from a straight line where the query's variate is missing.

    Args:
        graph: A batch whose queries have anchor times, `[Q, 2]`: those of the nearest point of the query's
            variate on each side.
        series: The series of the graph.
        neighbors: The points of each variate before and after each query.
        anchor_weights: The weights that interpolate between the anchor times at the query, `[Q, 2]`.
    """
    queries = graph[QUERY]
    values = graph[POINT].x.index_select(0, series.order).float()
    anchor_time = queries.anchor_time.where(~queries.anchor_time.isnan(), queries.time.unsqueeze(1))
    anchor_neighbors = find_adjacent_points(
        graph, series, queries.batch.repeat_interleave(2), anchor_time.flatten(), 2
    )
    anchor_levels = _interpolate_variates(values, anchor_neighbors).unflatten(0, (-1, 2))
    del anchor_neighbors  # four [2 * Q, V] tensors
    level = _interpolate_variates(values, neighbors)
    residual = level - (anchor_levels * anchor_weights.unsqueeze(2)).sum(1)

    before, after = neighbors.sides
    proximity = 1 / (1 + 4 * torch.minimum(before.age, after.age))
    return CovariateResiduals(residual, level, proximity.index_select(0, neighbors.inverse_index))


def _interpolate_variates(values: Tensor, neighbors: AdjacentPoints) -> Tensor:
    """Interpolate `values`, `[N, 1]` in series order, between `neighbors`. Return `[num_times, V]`."""
    side_values = torch.cat([gather_rows(values, side.point) for side in neighbors.sides], dim=2)
    distances = torch.stack([side.age.where(side.point >= 0, torch.nan) for side in neighbors.sides], dim=2)
    return interpolate_values(side_values, distances).index_select(0, neighbors.inverse_index)

"""The search for inter neighbours with torch-cluster.

Its searches break ties arbitrarily, exclude the radius itself and silently truncate the neighbours. So the
search runs on the distinct times only, on the CPU, and is repeated with twice as many candidates for each
query whose result may be truncated.
"""

from importlib import import_module
from typing import NamedTuple

import torch
from torch import Tensor
from torch_geometric.data import HeteroData
from torch_geometric.utils import cumsum, scatter

from cograph.data import POINT, NeighborRule, get_batch_index
from cograph.data.neighbors import get_time_tolerance
from cograph.errors import InputError
from cograph.ops import Ranges, compute_tie_tolerance

INSTALL_COMMAND = (
    "pip install setuptools wheel && pip install --no-build-isolation torch-cluster torch-scatter"
)


class MissingExtraError(InputError, ImportError):
    """A requested feature requires an optional package that is not installed."""


class _DistinctTimes(NamedTuple):
    """The `T` distinct times of a batch, sorted by observation and time. Each field is `[T]`."""

    time: Tensor
    observation_index: Tensor
    point_count: Tensor
    tolerance: Tensor  # distances that differ by at most this are ties


def require_torch_cluster() -> None:
    """Raise `MissingExtraError` unless torch-cluster can be imported."""
    try:
        import_module("torch_cluster")
    except ImportError as error:
        raise MissingExtraError(
            "search='torch_cluster' requires the package torch-cluster, which takes a C++ compiler and some "
            f"minutes to build. Install it with: {INSTALL_COMMAND}"
        ) from error


def find_inter_ranges(graph: HeteroData, rule: NeighborRule) -> Ranges:
    """Return the inter neighbours of each point under `rule`, on the graph's device."""
    distinct_times, order, time_index = _find_distinct_times(graph)
    num_times = len(distinct_times.time)
    first_neighbor = torch.arange(num_times)
    last_neighbor = torch.arange(num_times)
    pending_index = torch.arange(num_times)
    num_candidates = int(rule.k) + 2
    while len(pending_index):
        # One more candidate than the longest observation has times completes every query.
        num_candidates = min(num_candidates, int(distinct_times.observation_index.bincount().max()) + 1)
        neighbors, is_complete = _search_neighbors(distinct_times, pending_index, num_candidates, rule)
        first_neighbor[pending_index] = neighbors.amin(1)
        last_neighbor[pending_index] = neighbors.amax(1)
        pending_index = pending_index[~is_complete]
        num_candidates *= 2

    device = graph[POINT].time.device
    ptr = cumsum(distinct_times.point_count)
    start = ptr[first_neighbor][time_index].to(device)
    stop = ptr[last_neighbor + 1][time_index].to(device)
    order = order.to(device)
    return Ranges(start, stop, order, order)


def _find_distinct_times(graph: HeteroData) -> tuple[_DistinctTimes, Tensor, Tensor]:
    """Return the distinct times, the `[N]` order of the points, and each sorted point's time index."""
    observation_index, num_observations = get_batch_index(graph)
    observation_index = observation_index.cpu()
    time = graph[POINT].time.double().cpu()
    order = time.argsort(stable=True)
    order = order[observation_index[order].argsort(stable=True)]
    time = time[order]
    observation_index = observation_index[order]

    max_abs_time = scatter(time.abs(), observation_index, dim_size=num_observations, reduce="max")
    tolerance = compute_tie_tolerance(max_abs_time).maximum(get_time_tolerance(graph).cpu())

    is_new_time = torch.ones_like(observation_index, dtype=torch.bool)
    is_new_time[1:] = (time[1:] != time[:-1]) | (observation_index[1:] != observation_index[:-1])
    time_index = is_new_time.cumsum(0) - 1
    distinct_times = _DistinctTimes(
        time=time[is_new_time],
        observation_index=observation_index[is_new_time],
        point_count=time_index.bincount(),
        tolerance=tolerance[observation_index[is_new_time]],
    )
    return distinct_times, order, time_index


def _search_neighbors(
    times: _DistinctTimes, query_index: Tensor, num_candidates: int, rule: NeighborRule
) -> tuple[Tensor, Tensor]:
    """Return each query's neighbours, `[Q, num_candidates]` padded with itself, and `is_complete`."""
    candidates, candidate_count = _find_candidates(times, query_index, num_candidates, rule)
    tolerance = times.tolerance[query_index].unsqueeze(1)
    offset = times.time[candidates] - times.time[query_index].unsqueeze(1)
    is_eligible = candidates >= 0
    if rule.causal:
        is_eligible &= offset <= tolerance
    distance = offset.abs().where(is_eligible, torch.inf)

    is_complete = candidate_count < num_candidates
    if rule.radius is None:
        sorted_distance, by_distance = distance.sort(1)
        has_k_points = times.point_count[candidates.gather(1, by_distance)].cumsum(1) >= float(rule.k)
        max_distance = sorted_distance.where(has_k_points, torch.inf).amin(1, keepdim=True) + tolerance
        is_complete |= (offset.abs() > max_distance).any(1)
    else:
        max_distance = rule.radius + tolerance
    is_neighbor = is_eligible & (distance <= max_distance)
    return candidates.where(is_neighbor, query_index.unsqueeze(1)), is_complete


def _find_candidates(
    times: _DistinctTimes, query_index: Tensor, num_candidates: int, rule: NeighborRule
) -> tuple[Tensor, Tensor]:
    """Return torch-cluster's results, `[Q, num_candidates]` padded with -1, and their counts, `[Q]`."""
    import torch_cluster

    position = times.time.unsqueeze(1)
    search_inputs = {
        "x": position,
        "y": position[query_index],
        "batch_x": times.observation_index,
        "batch_y": times.observation_index[query_index],
    }
    if rule.radius is None:
        row, candidate_index = torch_cluster.knn(k=num_candidates, **search_inputs)
    else:
        # Slightly larger and never 0, because torch-cluster excludes the radius. The caller drops the excess.
        max_tolerance = float(times.tolerance[query_index].max())
        radius = (rule.radius + 2 * max_tolerance) * (1 + 1e-6) + 1e-100
        row, candidate_index = torch_cluster.radius(
            r=radius, max_num_neighbors=num_candidates, **search_inputs
        )

    row, by_row = row.sort(stable=True)
    candidate_count = row.bincount(minlength=len(query_index))
    column = torch.arange(len(row)) - cumsum(candidate_count)[row]
    candidates = torch.full((len(query_index), num_candidates), -1)
    candidates[row, column] = candidate_index[by_row]
    return candidates, candidate_count

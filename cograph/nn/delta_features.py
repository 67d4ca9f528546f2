"""Features that relate each point to the previous point of its series and to the end of its observation."""

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from cograph.data import POINT, get_batch_index, get_causal_mask
from cograph.data.memo import cache_per_forward
from cograph.data.state_carry import get_state_carry
from cograph.nn.running_statistics import compute_time_deltas, find_series_continuations, get_previous_rows
from cograph.nn.summaries import compute_point_ages

DELTA_CHANNELS = 5


def compute_delta_features(graph: HeteroData, order: Tensor, value: Tensor) -> Tensor:
    """Return the `[N, DELTA_CHANNELS]` features of `value`, `[N]`.

    They are the value delta and the time delta since the series' previous point, an indicator of the series'
    first point, and the time to the observation's end on two scales. Under a causal rule that time is zero.
    `order` sorts the points by observation, variate and time.
    """
    carry = get_state_carry()
    if carry is None:
        previous_index, time_features = _find_previous_points(graph, order)
        previous_value = value.index_select(0, previous_index)
    else:
        series = carry.series
        previous_value = series.restore_order(get_previous_rows(value.index_select(0, series.order), series))
        time_delta = series.restore_order(compute_time_deltas(series))
        is_first = series.restore_order(~find_series_continuations(series))
        time_features = _compute_time_features(graph, time_delta, is_first)
    return torch.stack([value - previous_value, *time_features], dim=1)


@cache_per_forward
def _find_previous_points(graph: HeteroData, order: Tensor) -> tuple[Tensor, list[Tensor]]:
    """Return the index of each point's predecessor (its own, if it has none), and four `[N]` features."""
    points = graph[POINT]
    observation_index, _ = get_batch_index(graph)

    previous_index = torch.empty_like(order).index_copy(0, order, order.roll(1))
    starts_variate = points.variate.index_select(0, previous_index) != points.variate
    starts_observation = observation_index.index_select(0, previous_index) != observation_index
    is_first = (starts_variate | starts_observation).index_fill(0, order[:1], True)
    previous_index = torch.arange(order.size(0), device=order.device).where(is_first, previous_index)
    time_delta = points.time - points.time.index_select(0, previous_index)
    return previous_index, _compute_time_features(graph, time_delta, is_first)


def _compute_time_features(graph: HeteroData, time_delta: Tensor, is_first: Tensor) -> list[Tensor]:
    dtype = graph[POINT].x.dtype
    observation_index, _ = get_batch_index(graph)
    is_causal = get_causal_mask(graph).index_select(0, observation_index)
    age = compute_point_ages(graph).masked_fill(is_causal, 0.0)
    return [time_delta.to(dtype).log1p() / 2, is_first.to(dtype), age.log1p() / 2, 2 / (1 + age)]

"""Features of each point's position in the time span of its observation."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor
from torch_geometric.data import HeteroData
from torch_geometric.utils import scatter

from cograph.data import POINT, get_batch_index, get_causal_mask
from cograph.data.memo import cache_per_forward
from cograph.data.state_carry import get_state_carry
from cograph.nn.module import Module
from cograph.nn.summaries import compute_point_ages

NUM_FREQUENCIES = 4  # 1, 2, 4 and 8 half periods in the time span
MIN_SPAN = 1e-3


@cache_per_forward
def compute_time_spans(graph: HeteroData) -> Tensor:
    """Return the time from the first point of each observation to its end, `[G]`."""
    observation_index, num_observations = get_batch_index(graph)
    return scatter(compute_point_ages(graph), observation_index, 0, num_observations, "max")


@cache_per_forward
def compute_relative_positions(graph: HeteroData) -> Tensor:
    """Return the time of each point, `[N]`, from 0 at its observation's first point to 1 at its end."""
    observation_index, _ = get_batch_index(graph)
    span = compute_time_spans(graph).index_select(0, observation_index)
    return (span - compute_point_ages(graph)) / span.clamp(min=MIN_SPAN)


class PositionFeatures(Module):
    """Eleven features of each point's time, which do not depend on the origin of time.

    They are the point's relative position in its observation's time span, four sines and four cosines of that
    position, the elapsed time, and the logarithm of the span. The last two are relative to the median span
    of the training data. Under a causal rule, that median replaces the observation's own span.
    """

    out_channels = 2 * NUM_FREQUENCIES + 3
    median_span: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("median_span", torch.ones(()))
        self.is_frozen = False  # whether `median_span` came with pretrained weights

    def forward(self, graph: HeteroData, order: Tensor) -> Tensor:
        """Return the `[N, 11]` features of the points, with rows in `order`."""
        observation_index, num_observations = get_batch_index(graph)
        time = graph[POINT].time
        carry = get_state_carry()
        first_time = (
            carry.first_time if carry else scatter(time, observation_index, 0, num_observations, "min")
        )
        span = self.median_span.where(get_causal_mask(graph), compute_time_spans(graph))

        observation_index = observation_index.index_select(0, order)
        elapsed = (time.index_select(0, order) - first_time.index_select(0, observation_index)).to(span.dtype)
        span = span.index_select(0, observation_index)
        position = (elapsed / span.clamp(min=MIN_SPAN)).clamp(max=1)
        frequency = math.pi * 2 ** torch.arange(NUM_FREQUENCIES, device=time.device, dtype=span.dtype)
        phase = frequency.unsqueeze(1) * position
        scalars = [
            2 * position - 1,
            2 * (elapsed / self.median_span).log1p() - 1,
            span.log1p() - self.median_span.log1p(),
        ]
        return torch.cat([phase.sin(), phase.cos(), torch.stack(scalars)]).T

    def initialize_from_data(self, batches: Iterable[HeteroData]) -> None:
        """Set `median_span`, to at least one unit of time, unless it is frozen."""
        spans = torch.cat([compute_time_spans(graph) for graph in batches])
        if (spans > 0).any() and not self.is_frozen:
            self.median_span.copy_(spans[spans > 0].median().clamp(min=1))

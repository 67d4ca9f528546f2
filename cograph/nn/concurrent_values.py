"""The values of the other variates at the time of each point."""

from collections.abc import Iterable

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.data import HeteroData

from cograph.data import POINT, Series, get_causal_mask, readings_of
from cograph.data.state_carry import get_state_carry
from cograph.nn.module import Module
from cograph.ops import Segments, TimeGrid

MAX_INTERPOLATED_VARIATES = 32  # each costs memory for every point
MAX_VARIATE_PAIRS = 8192  # each has its own weights in the embedding


class ConcurrentValues(Module):
    """Interpolate the most frequent variates linearly at the time of each point.

    Under a causal rule, a variate has its latest value instead. A variate with no usable point has 0.

    Args:
        num_variates: The number of variates.

    Attributes:
        out_channels: The number of interpolated variates. It is at most 32, and less from 257 variates on.
    """

    variates: Tensor  # [out_channels] the indices of the interpolated variates

    def __init__(self, num_variates: int) -> None:
        super().__init__()
        self.num_variates = num_variates
        max_channels = min(MAX_INTERPOLATED_VARIATES, MAX_VARIATE_PAIRS // num_variates)
        self.out_channels = min(num_variates, max_channels) if num_variates > 1 else 0
        self.register_buffer("variates", torch.arange(self.out_channels))
        self.is_frozen = False  # whether `variates` came with pretrained weights

    def forward(self, graph: HeteroData, series: Series, value: Tensor, time_order: Tensor) -> Tensor:
        """Interpolate `value`, `[N]`, to `[N, out_channels]`. Both have their rows in `series.order`.

        `time_order` sorts those rows by observation and time.
        """
        if not self.out_channels:
            return value.new_zeros(value.size(0), 0)
        segments = series.segments
        observations = Segments(
            segments.segment_index // self.num_variates,
            segments.ptr[:: self.num_variates],
            get_causal_mask(graph),
        )
        point_times = TimeGrid(series.time.index_select(0, time_order), observations)
        sources = readings_of(graph, series, point_times, self.variates)
        carry = get_state_carry()
        if carry is not None:  # a variate with no new point so far has its value from the state
            earlier_rows = carry.get_earlier_rows(observations.segment_index, self.variates)
            latest_rows = sources.before.where(sources.before >= 0, earlier_rows)
            sources = sources._replace(before=latest_rows, after=latest_rows)
            value = carry.extend_rows("concurrent_value", value)
        padded = F.pad(value, (1, 0))  # the index -1 selects the padding
        before = padded.index_select(0, sources.before.flatten() + 1)
        after = padded.index_select(0, sources.after.flatten() + 1)
        interpolated = before.lerp(after, sources.fraction.flatten().to(value.dtype)).view_as(sources.before)
        return torch.empty_like(interpolated).index_copy(0, time_order, interpolated)

    def initialize_from_data(self, batches: Iterable[HeteroData]) -> None:
        """Select the most frequent variates, unless they are frozen."""
        if not self.is_frozen:
            self.variates.copy_(find_frequent_variates(batches, self.num_variates, self.out_channels))

    def extra_repr(self) -> str:
        """Return the sizes for `repr`."""
        return f"{self.num_variates}, {self.out_channels}"


def find_frequent_variates(batches: Iterable[HeteroData], num_variates: int, count: int) -> Tensor:
    """Return the ascending indices of the `count` variates that have the most points in `batches`."""
    variate = torch.cat([graph[POINT].variate for graph in batches])
    by_frequency = variate.bincount(minlength=num_variates).argsort(descending=True, stable=True)
    return by_frequency[:count].sort().values

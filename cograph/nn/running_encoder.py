"""The causal encoding of each series that the readouts for queries share."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.data import HeteroData

from cograph.data import LatestPoints, Series, series_of
from cograph.data.memo import cache_per_forward
from cograph.data.state_carry import get_state_carry
from cograph.nn.activation import gelu
from cograph.nn.bins import QuantileBins
from cograph.nn.embedding import VariateLinear
from cograph.nn.module import Module
from cograph.nn.running_statistics import (
    RUNNING_CHANNELS,
    compute_decay_factors,
    compute_running_means,
    compute_running_statistics,
    select_rows,
)
from cograph.nn.temporal_features import LEVEL_COLUMN, ShapeFeatures
from cograph.nn.variatewise_heads import ENCODER_GAIN, limit_series_channels
from cograph.ops.gather import select_repeated_rows

MIN_TOTAL_SERIES_CHANNELS = 128  # summed over the variates
DECAY_RATES = (0.0, 0.5, 0.06, 0.0, 4.0, 0.06)  # per unit of a point's age, cycled over the output channels
ENCODER_TIME_CONSTANTS = slice(1, 3)  # the `TIME_CONSTANTS` over which the encoder's features are averaged
NUM_LEVEL_BINS = 12


class RunningEncoding(NamedTuple):
    """The encoding of each point's series up to that point, with rows in `series.order`."""

    statistics: Tensor  # [N, statistics_channels]
    hidden: Tensor  # [N, out_channels] their projection


class RunningStatisticsEncoder(Module):
    """Encode each series up to each of its points, so that a query needs only its latest point.

    Args:
        num_variates: The number of variates.
        in_channels: The size of the encoder's features. It can be 0.
        series_channels: The nominal `out_channels`. It is raised for few variates and lowered for very many.
    """

    decay_rates: Tensor  # [out_channels]

    def __init__(self, num_variates: int, in_channels: int, series_channels: int) -> None:
        super().__init__()
        series_channels = max(series_channels, MIN_TOTAL_SERIES_CHANNELS // num_variates)
        self.num_variates = num_variates
        self.statistics_channels = RUNNING_CHANNELS + NUM_LEVEL_BINS + 3 * in_channels
        self.out_channels = limit_series_channels(series_channels, num_variates)
        self.temporal_features = ShapeFeatures(num_variates)
        self.bins = QuantileBins((num_variates,), NUM_LEVEL_BINS)
        self.lin = VariateLinear(num_variates, self.statistics_channels, self.out_channels)
        rate_index = torch.arange(self.out_channels) % len(DECAY_RATES)
        self.register_buffer("decay_rates", torch.tensor(DECAY_RATES)[rate_index])

    def compute_causal_features(
        self, graph: HeteroData, order: Tensor | None = None
    ) -> tuple[Series, Tensor]:
        """Return the graph's series, all marked as causal, and their temporal features, `[N, 6]`."""
        series = _mark_causal(series_of(graph, self.num_variates, order))
        return series, self.temporal_features(graph, series)

    def forward(
        self, x: Tensor, series: Series, temporal_features: Tensor, rows: Tensor | None = None
    ) -> RunningEncoding:
        """Encode the point features `x`, `[N, in_channels]`, and the results of `compute_causal_features`.

        With `rows`, which are positions in `series.order`, the result has only those.
        """
        decay = compute_decay_factors(series)
        variate = select_rows(get_sorted_variates(series), rows)
        columns = [
            compute_running_statistics(temporal_features, decay, rows),
            2 * self.bins.encode_by_column(select_rows(temporal_features[:, LEVEL_COLUMN], rows), variate),
        ]
        if x.size(1):
            x = ENCODER_GAIN * x.index_select(0, series.order)
            running = compute_running_means(x, decay[:, ENCODER_TIME_CONSTANTS], rows)
            columns += [select_rows(x, rows), running.means.flatten(1)]
        statistics = torch.cat([column.to(x.dtype) for column in columns], dim=1)
        return RunningEncoding(statistics, gelu(self.lin(statistics, variate)))

    def gather_decayed(self, hidden: Tensor, latest: LatestPoints) -> Tensor:
        """Return the rows of `hidden` at the `latest` points, `[M, V, out_channels]`, decayed by age."""
        age = _get_finite_ages(latest).to(hidden.dtype)
        return gather_rows(hidden, latest.point) / torch.addcmul(age.new_ones(()), age, self.decay_rates)

    def initialize_from_data(self, batches: Iterable[HeteroData]) -> None:
        """Fit the quantile bins of each variate's level."""
        levels = []
        variates = []
        for graph in batches:
            series, temporal_features = self.compute_causal_features(graph)
            levels.append(temporal_features[:, LEVEL_COLUMN])
            variates.append(get_sorted_variates(series))
        self.bins.fit_knots_by_column(torch.cat(levels), torch.cat(variates))


@cache_per_forward
def get_sorted_variates(series: Series) -> Tensor:
    """Return the variate of each point, `[N]`, in `series.order`."""
    return series.segments.segment_index % series.num_variates


def gather_rows(x: Tensor, index: Tensor) -> Tensor:
    """Return the rows of `x`, `[N, C]`, at `index` as `[*index.shape, C]`, with zeros where `index` is -1.

    `x` is in series order. In a pass with a state, `index` must be the `point` of `LatestPoints`.
    """
    carry = get_state_carry()
    padded = F.pad(x if carry is None else carry.extend_rows("latest", x), (0, 0, 1, 0))
    return select_repeated_rows(padded, _shift_index(index)).view(*index.shape, x.size(1))


@cache_per_forward
def _shift_index(index: Tensor) -> Tensor:
    return index.flatten() + 1


@cache_per_forward
def _mark_causal(series: Series) -> Series:
    return series._replace(segments=series.segments._replace(causal=torch.ones_like(series.segments.causal)))


@cache_per_forward
def _get_finite_ages(latest: LatestPoints) -> Tensor:
    return latest.age.where(latest.point >= 0, 0.0).unsqueeze(2)

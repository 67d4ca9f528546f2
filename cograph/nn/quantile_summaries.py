"""Quantiles of the temporal features of each series."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.data import HeteroData

from cograph.data import Series, series_of
from cograph.nn.chunk_pass import ChunkPass
from cograph.nn.chunk_quantiles import select_series_ranks
from cograph.ops import Segments

QUANTILE_LEVELS = (5, 20, 35, 50, 65, 80, 95)  # in percent, and evenly spaced
NUM_SIGNALS = 5
QUANTILE_CHANNELS = NUM_SIGNALS * len(QUANTILE_LEVELS)
SORT_KEY_RANGE = 2**32  # of one series


def compute_quantile_summaries(temporal_features: Tensor, series: Series) -> Tensor:
    """Return `[G, V, QUANTILE_CHANNELS]` quantiles. Those of an empty series are meaningless.

    The signals are the level, the z-score, the slope, the absolute slope, and the absolute change in slope.

    Args:
        temporal_features: The result of `ShapeFeatures`, `[N, 6]`, in `series.order`.
        series: The series of the graph.
    """
    segments = series.segments
    signals = _compute_signals(temporal_features, segments)

    # One sort orders the points by series, and by value within each series.
    bounded = F.softsign(signals[1:].detach().double())
    sort_key = (bounded * (SORT_KEY_RANGE // 4)).long() + SORT_KEY_RANGE * segments.segment_index
    order = sort_key.argsort(dim=1, stable=True)
    order = torch.cat([order[:1], order])  # the level has the order of the z-score
    sorted_signals = signals.gather(1, order)
    sorted_signals = F.pad(sorted_signals, (0, 2))  # keeps the indices of the last series in bounds

    percent_rank = _compute_percent_ranks(segments.ptr.diff())
    lower_index = (segments.ptr[:-1].unsqueeze(1) + percent_rank // 100).flatten()
    lower = sorted_signals.index_select(1, lower_index)
    upper = sorted_signals.index_select(1, lower_index + 1)
    return _interpolate_quantiles(lower, upper, percent_rank, series.num_variates)


def compute_chunked_quantiles(
    chunk_pass: ChunkPass, compute_features: Callable[[HeteroData, Series], Tensor], num_variates: int
) -> Tensor:
    """Return `compute_quantile_summaries` of the whole series, or zeros in a pass over a chunk."""
    sizes = chunk_pass.get_series_sizes()
    if chunk_pass.chunk is not None:
        return sizes.new_zeros(len(sizes) // num_variates, num_variates, QUANTILE_CHANNELS)

    def compute_graph_signals(graph: HeteroData) -> Tensor:
        series = series_of(graph, num_variates)
        return _compute_signals(compute_features(graph, series), series.segments)

    percent_rank = _compute_percent_ranks(sizes)
    ranks = torch.cat([percent_rank // 100, (percent_rank + 99) // 100], dim=1)
    lower, upper = select_series_ranks(chunk_pass.batch, compute_graph_signals, ranks).chunk(2, dim=2)
    return _interpolate_quantiles(lower.flatten(1), upper.flatten(1), percent_rank, num_variates)


def _compute_signals(temporal_features: Tensor, segments: Segments) -> Tensor:
    """Return `[NUM_SIGNALS, N]`."""
    level, z_score, slope, abs_slope = temporal_features.T[:4]
    slope_change = (slope - slope.roll(1)).abs() * (segments.get_positions() > 1)
    return torch.stack([level, z_score, slope, abs_slope, slope_change])


def _compute_percent_ranks(sizes: Tensor) -> Tensor:
    """Return 100 times the fractional rank of each level in series of `sizes` points, `[G * V, levels]`."""
    step = QUANTILE_LEVELS[1] - QUANTILE_LEVELS[0]
    levels = torch.arange(QUANTILE_LEVELS[0], 100, step, device=sizes.device)
    return (sizes - 1).clamp(min=0).unsqueeze(1) * levels


def _interpolate_quantiles(lower: Tensor, upper: Tensor, percent_rank: Tensor, num_variates: int) -> Tensor:
    """Map the `[NUM_SIGNALS, G * V * levels]` values around each rank to `[G, V, QUANTILE_CHANNELS]`."""
    fraction = (percent_rank % 100).flatten().to(lower.dtype) / 100
    quantiles = lower.lerp(upper, fraction).unflatten(1, percent_rank.shape)
    return quantiles.transpose(0, 1).flatten(1).unflatten(0, (-1, num_variates))

"""Per-point features of the local dynamics of a series."""

from collections.abc import Iterable

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from cograph.data import Series, get_point_store, series_of
from cograph.data.state_carry import get_state_carry
from cograph.nn.chunk_pass import get_chunk_pass
from cograph.nn.module import Module
from cograph.ops import TEMPORAL_FEATURES, compute_temporal_features
from cograph.ops.temporal_features import (
    MIN_TIME_DELTA,
    STATE_COLUMNS,
    continue_temporal_features,
    replace_moments,
)

# Columns of the result of `ShapeFeatures`.
LEVEL_COLUMN = 0
ABS_SLOPE_COLUMN = 3


class ShapeFeatures(Module):
    """Six temporal features of each point. Only the first changes when a constant is added to a series.

    | Column | Feature |
    |---|---|
    | 0 | The level: the asinh of the value |
    | 1 | The z-score within the series; under a causal rule, within its points so far |
    | 2 | The slope since the previous point, on a signed log scale |
    | 3 | The absolute value of column 2 |
    | 4 | Half the logarithm of the standard deviation that the z-score uses |
    | 5 | 1 / (1 + the time since the previous point), or 0 for the first point |

    The slope and the standard deviation are relative to each variate's typical change per unit of time. That
    scale is 1 until `CoFormerPredictor.prepare` or `initialize_from_data` is called.

    Args:
        num_variates: The number of variates.

    Example:
        >>> from cograph import to_graph
        >>> graph = to_graph(time=[0.0, 0.5, 2.0], variate=[0, 1, 0], value=[0.3, -1.2, 0.8])
        >>> ShapeFeatures(2)(graph, series_of(graph, num_variates=2)).shape
        torch.Size([3, 6])
    """

    out_channels = len(TEMPORAL_FEATURES)
    change_scale: Tensor  # [V]

    def __init__(self, num_variates: int) -> None:
        super().__init__()
        self.register_buffer("change_scale", torch.ones(num_variates))
        self.frozen_variates: list[int] = []  # whose scale came with pretrained weights

    def forward(self, graph: HeteroData, series: Series) -> Tensor:
        """Compute the features of each point.

        Args:
            graph: A graph or a batch with `N` points.
            series: The result of `series_of(graph, num_variates)`.

        Returns:
            The features, `[N, 6]`, with rows in `series.order`.
        """
        value = get_point_store(graph, check_x=True).x[:, 0].index_select(0, series.order)
        num_series = series.segments.causal.size(0)
        change_scale = self.change_scale.repeat(num_series // series.num_variates)
        arguments = value, series.time, change_scale, series.segments
        if (carry := get_state_carry()) is not None:
            key = carry.allocate_key("temporal_features")
            state = carry.read_tensor(key, series.time, num_series, len(STATE_COLUMNS))
            features, state = continue_temporal_features(*arguments, state)
            carry.write_tensor(key, state)
            return features
        features = compute_temporal_features(*arguments)
        if (chunk_pass := get_chunk_pass()) is None:
            return features
        point_scale = change_scale.index_select(0, series.segments.segment_index)
        return replace_moments(features, value, point_scale, *chunk_pass.get_moments(series))

    def initialize_from_data(self, batches: Iterable[HeteroData]) -> None:
        """Set each variate's scale to the median of its nonzero absolute slopes, unless it is frozen."""
        num_variates = len(self.change_scale)
        batch_variates = []
        batch_slopes = []
        for graph in batches:
            series = series_of(graph, num_variates)
            series_index = series.segments.segment_index
            value = get_point_store(graph).x[series.order, 0]
            slope = value.diff().abs() / series.time.diff().clamp(min=MIN_TIME_DELTA)
            is_change = (series_index.diff() == 0) & (slope > 0)
            batch_variates.append(series_index[1:][is_change] % num_variates)
            batch_slopes.append(slope[is_change].float())

        slope, by_slope = torch.cat(batch_slopes).sort()
        variate, by_variate = torch.cat(batch_variates)[by_slope].sort(stable=True)
        counts = variate.bincount(minlength=num_variates)
        median_index = counts.cumsum(0) - (counts + 1) // 2
        is_updated = counts > 0
        is_updated[self.frozen_variates] = False
        self.change_scale[is_updated] = slope[by_variate][median_index[is_updated]]

    def extra_repr(self) -> str:
        """Return the number of variates for `repr`."""
        return str(len(self.change_scale))

"""A readout over the attention pooling and the basic summaries of each variate."""

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from cograph.nn.pooling import MeanAttentionAggregation
from cograph.nn.readout_inputs import get_static_features, group_by_series
from cograph.nn.summaries import (
    BASIC_SUMMARY_CHANNELS,
    COVERAGE_CHANNELS,
    compute_basic_summaries,
    compute_coverage_features,
)
from cograph.nn.variatewise_heads import DEFAULT_SERIES_CHANNELS, HeadInputs, VariatewiseHeads


class SlotReadout(VariatewiseHeads):
    """An ensemble of small MLPs over the paper's pooling and eleven summary statistics of each variate.

    Unlike `MeanReadout`, it concatenates the variates instead of averaging them. Of every four MLPs, one gets
    only the pooled features, one only the summaries, and two get both. All get the static features. The
    output is `[members, G, out_channels]`.

    Args:
        num_variates: The number of variates.
        in_channels: The size of the encoder's features.
        out_channels: The number of outputs for each observation.
        static_channels: The number of static features. With 0, those of the graph are ignored.
        hidden_channels: The width of the attention pooling.
        heads: The number of attention heads of the pooling.
        attention: If False, each variate is pooled by its mean.
        members: The number of MLPs, each of which has its own output.
        width: The size of each MLP's last hidden layer.
        dropout: The dropout probability on the pooled features and the hidden layers.

    Example:
        >>> from cograph import to_graph
        >>> from cograph.nn import CoFormer, CoFormerPredictor
        >>> graph = to_graph(time=[0.0, 0.5, 2.0], variate=[0, 1, 0], value=[0.3, -1.2, 0.8])
        >>> encoder = CoFormer(num_variates=2, hidden_channels=16, heads=2, num_layers=1)
        >>> CoFormerPredictor(encoder, SlotReadout(2, encoder.out_channels, out_channels=3))(graph).shape
        torch.Size([1, 3])
    """

    def __init__(
        self,
        num_variates: int,
        in_channels: int,
        out_channels: int,
        static_channels: int = 0,
        hidden_channels: int = 32,
        heads: int = 2,
        attention: bool = True,
        members: int = 8,
        width: int = 64,
        dropout: float = 0.1,
    ) -> None:
        super().__init__(
            num_variates,
            summary_channels=BASIC_SUMMARY_CHANNELS,
            pooled_channels=in_channels,
            global_channels=static_channels + COVERAGE_CHANNELS,
            series_channels=DEFAULT_SERIES_CHANNELS,
            out_channels=out_channels,
            members=members,
            width=width,
            dropout=dropout,
        )
        self.static_channels = static_channels
        self.pooling = MeanAttentionAggregation(in_channels, heads, hidden_channels, attention)

    def _compute_inputs(self, x: Tensor, graph: HeteroData, order: Tensor) -> HeadInputs:
        series_index, series_ranges = group_by_series(graph, self.num_variates, order)
        by_variate = (-1, self.num_variates)
        summaries = compute_basic_summaries(graph, series_ranges).unflatten(0, by_variate)
        static = get_static_features(graph, self.static_channels)
        global_features = torch.cat([static, compute_coverage_features(summaries)], dim=1)
        pooled = self.pooling.pool_groups(x, series_index, series_ranges).unflatten(0, by_variate)
        return HeadInputs(summaries, pooled, global_features)

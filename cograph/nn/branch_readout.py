"""A readout with two branches: one over the encoder's blocks, and one over exact summaries."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from cograph.data import POINT, series_of
from cograph.data.padding import mask_padding
from cograph.nn.chunk_pass import pool_series
from cograph.nn.linear import Linear
from cograph.nn.module import Module
from cograph.nn.point_features import PointFeatureEncoder
from cograph.nn.position_features import compute_relative_positions
from cograph.nn.readout_inputs import get_static_features
from cograph.nn.series_norm import SeriesBatchNorm
from cograph.nn.summary_readout import SummaryReadout
from cograph.nn.variatewise_heads import limit_series_channels
from cograph.ops import dropout

POOLED_BRANCH_WEIGHT = 0.6  # in the output; the summary branch has the rest
NUM_COSINES = 3
SUMMARY_WIDTH = 256
SUMMARY_SERIES_CHANNELS = 32
MAX_UNSCALED_INPUTS = 1024  # of the last layer, since an optimiser step changes its output in proportion


class ZeroLinear(torch.nn.Linear):
    """A linear layer that is initialised to zero."""

    def reset_parameters(self) -> None:
        """Set the weight and the bias to zero."""
        torch.nn.init.zeros_(self.weight)
        torch.nn.init.zeros_(self.bias)


class BlockPooling(Module):
    """A linear model of the output of each encoder block, pooled by series, and of the static features.

    Each block's output passes through a linear layer and a ReLU, and is pooled by its mean and its maximum.
    The last block's is also pooled with cosines of the points' positions as weights, which keeps their order.
    The arguments are those of `BranchReadout`.
    """

    def __init__(
        self,
        num_variates: int,
        in_channels: int,
        out_channels: int,
        static_channels: int,
        num_blocks: int,
        dropout: float,
    ) -> None:
        super().__init__()
        self.num_variates = num_variates
        self.static_channels = static_channels
        self.dropout = dropout
        pooled_channels = limit_series_channels(in_channels, num_variates)
        self.lins = torch.nn.ModuleList(Linear(in_channels, pooled_channels) for _ in range(num_blocks))
        series_channels = (2 * num_blocks + NUM_COSINES) * pooled_channels
        self.norm = SeriesBatchNorm(num_variates, series_channels)
        self.gain = min(1.0, math.sqrt(MAX_UNSCALED_INPUTS / (num_variates * series_channels)))
        self.out = ZeroLinear(num_variates * (series_channels + 1) + static_channels, out_channels)

    def forward(self, blocks: Sequence[Tensor], graph: HeteroData, order: Tensor) -> Tensor:
        """Return the `[G, out_channels]` outputs. The arguments are those of `BranchReadout.forward`."""
        pooled, is_present = self.pool_blocks(blocks, graph, order)
        inputs = [
            self.gain * dropout(pooled.flatten(1), self.dropout, self.training),
            is_present.flatten(1).to(pooled.dtype),
            get_static_features(graph, self.static_channels),
        ]
        return self.out(torch.cat(inputs, dim=1))

    def pool_blocks(
        self, blocks: Sequence[Tensor], graph: HeteroData, order: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the normalised `[G, V, channels]` features, and the `[G, V, 1]` mask of nonempty series."""
        ptr = series_of(graph, self.num_variates, order).segments.ptr
        pooled = []
        for lin, x in zip(self.lins, blocks, strict=True):
            hidden = lin(x).relu_()
            pooled.append(pool_series(hidden, ptr)[:, :2].flatten(1))
        position = compute_relative_positions(graph).index_select(0, order).unsqueeze(1)
        for frequency in range(1, NUM_COSINES + 1):
            weight = (math.pi * frequency * position).cos()
            pooled.append(pool_series(weight * hidden, ptr)[:, 0])
        by_observation = (-1, self.num_variates)
        is_present = mask_padding((ptr.diff() > 0).unsqueeze(1).unflatten(0, by_observation), graph)
        return self.norm(torch.cat(pooled, dim=1).unflatten(0, by_observation), is_present), is_present


class BranchReadout(Module):
    """Two branches that train on their own losses, and whose outputs are mixed with the weights 0.6 and 0.4.

    The first is a linear model of every encoder block's output, pooled by series and batch-normalised. The
    second is an MLP over 69 summary statistics and quantiles of each series, in quantile bins. Both get the
    static features. Call `CoFormerPredictor.prepare` before training.

    Args:
        num_variates: The number of variates.
        in_channels: The size of the encoder's features. With 0, there is only the second branch.
        out_channels: The number of outputs for each observation.
        static_channels: The number of static features. With 0, those of the graph are ignored.
        num_blocks: The `num_outputs` of a `DirectionalCoFormer`, or 1 for another encoder.
        bins: The number of quantile bins of each summary, at most `1000 // num_variates` and at least 1.
        dropout: The dropout probability on the pooled features and the hidden layers.
        feature_channels: The width of the graph's point features, which the second branch then pools too.

    Example:
        >>> from cograph import to_graph
        >>> from cograph.nn import CoFormerPredictor, DirectionalCoFormer
        >>> graph = to_graph(time=[0.0, 0.5, 2.0], variate=[0, 1, 0], value=[0.3, -1.2, 0.8])
        >>> encoder = DirectionalCoFormer(num_variates=2)
        >>> readout = BranchReadout(2, encoder.out_channels, out_channels=3, num_blocks=encoder.num_outputs)
        >>> model = CoFormerPredictor(encoder, readout)
        >>> model.prepare([graph])
        >>> model.forward_heads(graph).shape
        torch.Size([2, 1, 3])
    """

    def __init__(
        self,
        num_variates: int,
        in_channels: int,
        out_channels: int,
        static_channels: int = 0,
        num_blocks: int = 1,
        bins: int = 3,
        dropout: float = 0.1,
        feature_channels: int = 0,
    ) -> None:
        super().__init__()
        self.num_variates = num_variates
        self.pooling = (
            BlockPooling(num_variates, in_channels, out_channels, static_channels, num_blocks, dropout)
            if in_channels
            else None
        )
        self.feature_encoder = (
            PointFeatureEncoder(num_variates, feature_channels) if feature_channels else None
        )
        self.summaries = SummaryReadout(
            num_variates,
            in_channels=0 if self.feature_encoder is None else self.feature_encoder.out_channels,
            out_channels=out_channels,
            static_channels=static_channels,
            bins=bins,
            members=1,
            width=SUMMARY_WIDTH,
            dropout=dropout,
            quantiles=True,
            series_channels=max(SUMMARY_SERIES_CHANNELS, SUMMARY_WIDTH // num_variates),
        )

    def forward(self, blocks: Sequence[Tensor], graph: HeteroData, order: Tensor) -> Tensor:
        """Compute the outputs of each branch.

        Args:
            blocks: The `[N, in_channels]` output of each encoder block, with rows in `order`.
            graph: The graph or the batch that was encoded.
            order: The permutation that sorts the points by observation, variate and time, `[N]`.

        Returns:
            The outputs, `[2, G, out_channels]`, or `[1, G, out_channels]` with `in_channels=0`.

        Raises:
            InputError: If the static features do not have `static_channels` columns.
        """
        summary_outputs = self.summaries(self._encode_features(graph), graph, order)
        if self.pooling is None:
            return summary_outputs
        return torch.cat([self.pooling(blocks, graph, order).unsqueeze(0), summary_outputs])

    def mix_branches(self, outputs: Tensor) -> Tensor:
        """Map the result of `forward` to `[G, out_channels]`."""
        return outputs[-1].lerp(outputs[0], POOLED_BRANCH_WEIGHT)

    def embed(self, blocks: Sequence[Tensor], graph: HeteroData, order: Tensor) -> Tensor:
        """Return the summary branch's last hidden layer and the pooled features' mean over the variates.

        The result is `[G, channels]`, and the arguments are those of `forward`.
        """
        embedding = self.summaries.embed(self._encode_features(graph), graph, order)
        if self.pooling is None:
            return embedding
        pooled, is_present = self.pooling.pool_blocks(blocks, graph, order)
        return torch.cat([embedding, pooled.sum(1) / is_present.sum(1).clamp(min=1)], dim=1)

    def _encode_features(self, graph: HeteroData) -> Tensor:
        return graph[POINT].x[:, :0] if self.feature_encoder is None else self.feature_encoder(graph)

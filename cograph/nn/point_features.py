"""The layers that take `graph["point"].features`, further inputs on each point."""

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from cograph.data import POINT
from cograph.errors import InputError
from cograph.nn.activation import gelu
from cograph.nn.embedding import VariateLinear
from cograph.nn.linear import Linear
from cograph.nn.module import Module

MAX_PROJECTED_CHANNELS = 16  # in an estimator's network, whose next layer has weights for each variate
INTERACTION_CHANNELS = 8


class PointFeatureProjection(Module):
    """Validate a graph's point features, and reduce wide ones by a linear layer that all variates share.

    Args:
        in_channels: The width of `graph["point"].features`. With 0, the graph must have none.
        max_channels: Wider features are projected to this size. With None, none are projected.

    Attributes:
        out_channels: The size of each output row.
    """

    def __init__(self, in_channels: int, max_channels: int | None = None) -> None:
        super().__init__()
        self.in_channels = in_channels
        self.out_channels = in_channels if max_channels is None else min(in_channels, max_channels)
        self.lin = Linear(in_channels, self.out_channels) if self.out_channels < in_channels else None

    def forward(self, graph: HeteroData) -> Tensor:
        """Return `[N, out_channels]` in the dtype of the values. A missing value, NaN, counts as 0.

        Raises:
            InputError: If the features of `graph` do not have the shape `[N, in_channels]`.
        """
        points = graph[POINT]
        if "features" not in points and not self.in_channels:
            return points.x[:, :0]
        expected_shape = [points.x.size(0), self.in_channels]
        actual_shape = list(points.features.shape) if "features" in points else "missing"
        if actual_shape != expected_shape:
            raise InputError(
                f"With feature_channels={self.in_channels}, the encoder requires {POINT!r} features of shape "
                f"{expected_shape}, but they are {actual_shape}. Set feature_channels to their width, or to "
                "0 and delete them from the graph."
            )
        features = points.features.to(points.x.dtype)
        features = features.masked_fill(features.isnan(), 0)
        return features if self.lin is None else self.lin(features).to(features.dtype)


class PointFeatureEncoder(Module):
    """Encode each point's features for a readout that has no `CoFormer` before it.

    The output holds the projected features, and a layer over them and the value with weights for each
    variate. Each row depends on its own point only, so it is causal.

    Args:
        num_variates: The number of variates.
        in_channels: The width of `graph["point"].features`.

    Attributes:
        out_channels: The size of each output row.
    """

    def __init__(self, num_variates: int, in_channels: int) -> None:
        super().__init__()
        self.projection = PointFeatureProjection(in_channels, MAX_PROJECTED_CHANNELS)
        self.lin = VariateLinear(num_variates, 1 + self.projection.out_channels, INTERACTION_CHANNELS)
        self.out_channels = self.projection.out_channels + INTERACTION_CHANNELS

    def forward(self, graph: HeteroData) -> Tensor:
        """Return `[N, out_channels]`."""
        points = graph[POINT]
        features = self.projection(graph)
        hidden = self.lin(torch.cat([points.x.asinh(), features], dim=1), points.variate)
        return torch.cat([features, gelu(hidden).to(features.dtype)], dim=1)

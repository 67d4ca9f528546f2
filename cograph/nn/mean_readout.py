"""The readout of Section V of the paper."""

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from cograph.nn.module import Module
from cograph.nn.pooling import MeanAttentionAggregation
from cograph.nn.readout_inputs import get_static_features, group_by_series


class MeanReadout(Module):
    """The readout of Section V: pool each variate, average the variates, and apply a three-layer MLP.

    Variates with no points are excluded from the mean. The projected static features are appended to it, so
    they alone determine the output of an observation with no points.

    Args:
        num_variates: The number of variates.
        in_channels: The size of the encoder's features.
        out_channels: The number of outputs for each observation.
        static_channels: The number of static features. With 0, those of the graph are ignored.
        hidden_channels: The width of the attention pooling, the static projection and the MLP.
        heads: The number of attention heads of the pooling.
        attention: If False, each variate is pooled by its mean, as in the paper's Table II.

    Example:
        >>> from cograph import to_graph
        >>> from cograph.nn import CoFormer, CoFormerPredictor
        >>> graph = to_graph(time=[0.0, 0.5], variate=[0, 1], value=[0.3, -1.2], static=[0.4])
        >>> encoder = CoFormer(num_variates=2, hidden_channels=16, heads=2, num_layers=1)
        >>> readout = MeanReadout(2, encoder.out_channels, out_channels=3, static_channels=1)
        >>> CoFormerPredictor(encoder, readout)(graph).shape
        torch.Size([1, 3])
    """

    def __init__(
        self,
        num_variates: int,
        in_channels: int,
        out_channels: int,
        static_channels: int = 0,
        hidden_channels: int = 256,
        heads: int = 8,
        attention: bool = True,
    ) -> None:
        super().__init__()
        self.num_variates = num_variates
        self.pooling = MeanAttentionAggregation(in_channels, heads, hidden_channels, attention)
        self.static = torch.nn.Linear(static_channels, hidden_channels) if static_channels else None
        self.mlp = torch.nn.Sequential(
            torch.nn.Linear(in_channels + (hidden_channels if static_channels else 0), hidden_channels),
            torch.nn.ReLU(),
            torch.nn.Linear(hidden_channels, hidden_channels),
            torch.nn.ReLU(),
            torch.nn.Linear(hidden_channels, out_channels),
        )

    def forward(self, x: Tensor, graph: HeteroData, order: Tensor) -> Tensor:
        """Compute the outputs of each observation.

        Args:
            x: The encoder's features, `[N, in_channels]`.
            graph: The graph or the batch that was encoded.
            order: The permutation that sorts the points by observation, variate and time, `[N]`.

        Returns:
            The outputs of the only head, `[1, G, out_channels]`.

        Raises:
            InputError: If the static features do not have `static_channels` columns.
        """
        return self.mlp(self.embed(x, graph, order)).unsqueeze(0)

    def embed(self, x: Tensor, graph: HeteroData, order: Tensor) -> Tensor:
        """Return the input of the MLP, `[G, channels]`. The arguments are those of `forward`."""
        series_index, series_ranges = group_by_series(graph, self.num_variates, order)
        pooled = self.pooling.pool_groups(x, series_index, series_ranges).unflatten(
            0, (-1, self.num_variates)
        )
        is_present = (series_ranges.stop > series_ranges.start).unflatten(0, (-1, self.num_variates))
        mean = pooled.sum(1) / is_present.sum(1, keepdim=True).clamp(min=1)
        if self.static is None:
            return mean
        static = get_static_features(graph, self.static.in_features)
        return torch.cat([mean, self.static(static)], dim=1)

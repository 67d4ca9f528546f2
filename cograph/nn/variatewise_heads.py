"""The base class of the readouts that keep the features of each variate separate."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from cograph.nn.activation import gelu
from cograph.nn.module import Module
from cograph.nn.stacked import StackedLinear
from cograph.ops import dropout

DEFAULT_SERIES_CHANNELS = 16
MAX_TOTAL_SERIES_CHANNELS = 4096  # summed over the variates
GLOBAL_HIDDEN_CHANNELS = 32
ENCODER_GAIN = 0.3  # the summaries are informative from the first step, and the encoder's features are not


def limit_series_channels(series_channels: int, num_variates: int) -> int:
    """Reduce `series_channels` so that all variates fit `MAX_TOTAL_SERIES_CHANNELS`, but not below 2."""
    return max(2, min(series_channels, MAX_TOTAL_SERIES_CHANNELS // num_variates))


class HeadInputs(NamedTuple):
    """The inputs of `VariatewiseHeads`."""

    summaries: Tensor  # [G, V, summary_channels]
    pooled: Tensor  # [G, V, pooled_channels] the encoder's features, pooled by series
    global_features: Tensor  # [G, global_channels] of the whole observation, including the static features


class VariatewiseHeads(Module):
    """An ensemble of small MLPs over each series' summaries and pooled features, and the global features.

    Of every four heads, the first gets no summaries, so the encoder must be useful by itself. The second gets
    no encoder features, so its errors are independent of the encoder's. The other two get both.

    Args:
        num_variates: The number of variates.
        summary_channels: The number of summaries of each series.
        pooled_channels: The number of pooled features of each series. It can be 0.
        global_channels: The number of features of the whole observation.
        series_channels: The size to which each head projects each series, before `limit_series_channels`.
        out_channels: The number of outputs of each head.
        members: The number of heads.
        width: The size of each head's last hidden layer.
        dropout: The dropout probability on the pooled features and the hidden layers.
    """

    input_mask: Tensor  # [2, members, 1] each head's gain on the summaries and on the pooled features

    def __init__(
        self,
        num_variates: int,
        *,
        summary_channels: int,
        pooled_channels: int,
        global_channels: int,
        series_channels: int,
        out_channels: int,
        members: int,
        width: int,
        dropout: float,
    ) -> None:
        super().__init__()
        self.num_variates = num_variates
        self.members = members
        self.dropout = dropout
        series_channels = limit_series_channels(series_channels, num_variates)
        self.lin_summaries = StackedLinear(num_variates, summary_channels, members * series_channels)
        self.lin_pooled = (
            StackedLinear(num_variates, pooled_channels, members * series_channels)
            if pooled_channels
            else None
        )
        self.lin_global = StackedLinear(members, global_channels, GLOBAL_HIDDEN_CHANNELS)
        self.lin_hidden = StackedLinear(
            members, num_variates * series_channels + GLOBAL_HIDDEN_CHANNELS, width
        )
        self.norm = torch.nn.LayerNorm(width)
        self.out = StackedLinear(members, width, out_channels)

        # A single head gets both inputs.
        head_type = torch.arange(members).unsqueeze(1) % 4 if members > 1 else torch.tensor([[2]])
        uses_summaries = head_type != 0
        uses_encoder = head_type != 1
        self.register_buffer("input_mask", torch.stack([1.0 * uses_summaries, ENCODER_GAIN * uses_encoder]))

    def forward(self, x: Tensor, graph: HeteroData, order: Tensor) -> Tensor:
        """Compute the outputs of each observation.

        Args:
            x: The encoder's features, `[N, in_channels]`.
            graph: The graph or the batch that was encoded.
            order: The permutation that sorts the points by observation, variate and time, `[N]`.

        Returns:
            The outputs of each head, `[members, G, out_channels]`.

        Raises:
            InputError: If the static features do not have `static_channels` columns.
        """
        return self._compute_outputs(self._compute_inputs(x, graph, order))

    def embed(self, x: Tensor, graph: HeteroData, order: Tensor) -> Tensor:
        """Return the last hidden layer of one head, `[G, width]`. The arguments are those of `forward`.

        It is the last head or, if that gets no encoder features, the last with both inputs or the first.
        """
        head_index = self.members - 1
        if self.lin_pooled is not None and head_index % 4 == 1:
            head_index = max(0, head_index - 2)
        return self._compute_hidden(self._compute_inputs(x, graph, order))[head_index]

    def _compute_inputs(self, x: Tensor, graph: HeteroData, order: Tensor) -> HeadInputs:
        raise NotImplementedError

    def _compute_outputs(self, inputs: HeadInputs) -> Tensor:
        return self.out(self._apply_dropout(self._compute_hidden(inputs)))

    def _compute_hidden(self, inputs: HeadInputs) -> Tensor:
        """Return the last hidden layer of each head, `[members, G, width]`."""
        by_head = (self.members, -1)
        hidden = self.lin_summaries(inputs.summaries.transpose(0, 1)).unflatten(2, by_head)
        if self.lin_pooled is not None:
            summary_gain, pooled_gain = self.input_mask
            pooled = self.lin_pooled(self._apply_dropout(inputs.pooled).transpose(0, 1)).unflatten(2, by_head)
            hidden = torch.addcmul(hidden * summary_gain, pooled, pooled_gain)
        # From [V, G, members, series_channels] to [members, G, V * series_channels].
        hidden = self._apply_dropout(gelu(hidden)).permute(2, 1, 0, 3).flatten(2)
        global_hidden = gelu(self.lin_global(inputs.global_features.expand(self.members, -1, -1)))
        hidden = self.lin_hidden(torch.cat([hidden, global_hidden], dim=2))
        return gelu(self.norm(hidden))

    def _apply_dropout(self, x: Tensor) -> Tensor:
        return dropout(x, self.dropout, self.training)

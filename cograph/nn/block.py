"""The transformer block of equations (1d) and (1e)."""

from itertools import islice

import torch
from torch import Tensor
from torch.fx import Proxy

from cograph.nn.conv import BaseConv, PointAttentionConv
from cograph.nn.linear import Linear
from cograph.nn.memory import apply_in_chunks
from cograph.nn.module import Module
from cograph.nn.norm import PointNorm
from cograph.ops import Ranges, dropout
from cograph.ops.library import get_autocast_dtype
from cograph.ops.normalize import add_and_normalize, can_fuse_normalization


class ResidualDropout(Module):
    """Dropout and a residual connection. As a module, it keeps its `training` flag in a traced graph."""

    def __init__(self, p: float) -> None:
        super().__init__()
        self.p = p

    def forward(self, update: Tensor, x: Tensor) -> Tensor:
        """Return `x + dropout(update)`."""
        return dropout(update, self.p, self.training, residual=x)


# PyG's `to_hetero` aggregates by node type only the results of a `MessagePassing` layer.
class AttentionBlock(Module, BaseConv):
    """Pre-norm attention followed by a pre-norm feed-forward network, each with a residual connection.

    The layer norms have no gain or bias, and the attention weights have no dropout.

    PyG's `to_hetero` returns one result for each node type. Applied to the block itself, it gives each edge
    type its own attention, and each node type its own feed-forward network. Applied to a model that contains
    the block, it gives each edge type a whole block, and `aggr="mean"` keeps the scale of the residual.

    Args:
        channels: The size of each input and output row.
        hidden_channels: The total size of all heads, and the width of the feed-forward network.
        heads: The number of attention heads.
        dropout: The dropout probability on both residual branches.
        edge_dim: The size of each edge's features. This and the next two are as in `PointAttentionConv`.
        relative_time: Whether to apply the rotary encoding of `time`.
        time_scale: The smallest time delta that the rotary encoding should resolve.

    Raises:
        InputError: If `heads` is not a positive divisor of `hidden_channels`.

    Example:
        >>> block = AttentionBlock(channels=8, hidden_channels=16, heads=2)
        >>> edge_index = torch.tensor([[0, 1, 2], [1, 2, 0]])
        >>> block(torch.randn(3, 8), edge_index).shape
        torch.Size([3, 8])
    """

    def __init__(
        self,
        channels: int,
        hidden_channels: int,
        heads: int,
        dropout: float = 0.0,
        *,
        edge_dim: int | None = None,
        relative_time: bool = False,
        time_scale: float = 1.0,
    ) -> None:
        super().__init__(aggr=None)
        self.explain = False  # an explainer's edge mask belongs to `attention`
        self.attention_norm = PointNorm(autocast=True)
        self.attention = PointAttentionConv(
            channels,
            channels,
            heads,
            hidden_channels,
            edge_dim=edge_dim,
            relative_time=relative_time,
            time_scale=time_scale,
        )
        self.feed_forward = torch.nn.Sequential(
            PointNorm(autocast=True),
            Linear(channels, hidden_channels),
            torch.nn.ReLU(inplace=True),
            Linear(hidden_channels, channels),
        )
        self.residual_dropout = ResidualDropout(dropout)

    def forward(
        self,
        x: Tensor | tuple[Tensor, Tensor],
        edge_index: Tensor | Ranges,
        edge_attr: Tensor | None = None,
        source: Tensor | None = None,
        time: Tensor | tuple[Tensor, Tensor] | None = None,
    ) -> Tensor:
        """Compute equation (1d) given the intra relation, or equation (1e) given the inter relation.

        Args:
            x: The features of the target nodes, `[N, channels]`, or a (source, target) pair of features.
            edge_index: The neighbours of each target, as `Ranges` or as a `[2, E]` tensor of integers.
            edge_attr: With `edge_dim`, the edge features, `[E, edge_dim]`.
            source: The features of the source nodes, `[num_sources, channels]`, already normalised. By
                default, the targets attend to each other.
            time: With `relative_time`, the `[N]` times of the nodes, or a (source, target) pair of them.

        Returns:
            The updated features, `[N, channels]`.
        """
        if isinstance(x, tuple):
            source = self.attention_norm(x[0])
            x = x[1]
        is_fused = self._can_fuse_residuals(x)
        if is_fused:
            x, target = add_and_normalize(x, None, 0.0, get_autocast_dtype(x))
        else:
            target = self.attention_norm(x)
        # Only those that are set, so that `attention` can be replaced by a layer that takes neither.
        inputs = {"edge_attr": edge_attr, "time": time}
        inputs = {name: value for name, value in inputs.items() if value is not None}
        update = self.attention(_pair_inputs(source, target), edge_index, **inputs)
        del target  # without gradients, this frees it before the feed-forward network runs
        if is_fused and update.shape == x.shape:
            return self._add_fused_residuals(x, update)
        if isinstance(x, Proxy):  # a traced tensor has no size
            return self._add_residuals(x, update)
        return apply_in_chunks(self._add_residuals, x.size(1), x, update)

    def _add_residuals(self, x: Tensor, update: Tensor) -> Tensor:
        """Add the attention's `update` to `x`, and then the feed-forward branch. Rows are independent."""
        x = self.residual_dropout(update, x)
        return self.residual_dropout(self.feed_forward(x), x)

    def _can_fuse_residuals(self, x: Tensor) -> bool:
        """Return whether one kernel can replace each norm and the addition next to it."""
        if isinstance(x, Proxy) or not can_fuse_normalization(x) or x.dtype != torch.float32:
            return False
        norms = self.attention_norm, self.feed_forward[0]
        return all(type(norm) is PointNorm for norm in norms) and self.residual_dropout.p < 1

    def _add_fused_residuals(self, x: Tensor, update: Tensor) -> Tensor:
        """Compute `_add_residuals` with one kernel for the first dropout, its addition and the norm."""
        p = self.residual_dropout.p if self.residual_dropout.training else 0.0
        x, hidden = add_and_normalize(x, update, p, get_autocast_dtype(x))
        for layer in islice(self.feed_forward, 1, None):
            hidden = layer(hidden)
        return self.residual_dropout(hidden, x)

    def __repr__(self) -> str:
        return torch.nn.Module.__repr__(self)  # with the submodules, which `MessagePassing` omits


@torch.fx.wrap  # while tracing, `source` is never None
def _pair_inputs(source: Tensor | None, target: Tensor) -> Tensor | tuple[Tensor, Tensor]:
    return target if source is None else (source, target)

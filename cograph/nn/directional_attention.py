"""Attention whose heads attend to earlier neighbours, to later neighbours, and to both."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch_geometric.utils import softmax

from cograph.data.past_window import PastWindow
from cograph.nn.activation import gelu
from cograph.nn.conv import BaseConv
from cograph.nn.linear import Linear
from cograph.nn.module import Module
from cograph.nn.norm import PointNorm
from cograph.ops import Ranges, dropout, self_attend

NUM_DIRECTIONS = 3  # earlier, later and both


class DirectionalEdges(NamedTuple):
    """Explicit edges, and the directions that attend over each."""

    edge_index: Tensor  # [2, E]
    direction_mask: Tensor  # [E, NUM_DIRECTIONS]


def split_ranges_by_direction(ranges: Ranges, radius: int) -> Ranges:
    """Return the ranges of all directions as one relation, in which row `3 * i + direction` is point `i`.

    Args:
        ranges: The neighbours of `N` points. Queries and keys have one order, and a range has its query.
        radius: The maximum number of positions in that order between a point and its neighbour.
    """
    num_points = ranges.start.size(0)
    position = torch.arange(num_points, device=ranges.start.device)
    start = ranges.start.maximum(position - radius)
    stop = ranges.stop.minimum(position + radius + 1)
    direction = torch.arange(NUM_DIRECTIONS, device=position.device).unsqueeze(1)
    starts = torch.stack([start, position, start]) + num_points * direction
    stops = torch.stack([position + 1, stop, stop]) + num_points * direction
    point_order = position if ranges.key_order is None else ranges.key_order
    order = (NUM_DIRECTIONS * point_order + direction).flatten()
    return Ranges(starts.flatten(), stops.flatten(), order, order)


def split_edges_by_direction(edge_index: Tensor, position: Tensor, radius: int) -> DirectionalEdges:
    """Return the explicit form of `split_ranges_by_direction`, given the `[N]` position of each point."""
    source_position, target_position = position[edge_index]
    offset = source_position - target_position
    is_near = offset.abs() <= radius
    direction_mask = torch.stack([is_near & (offset <= 0), is_near & (offset >= 0), is_near], dim=1)
    return DirectionalEdges(edge_index, direction_mask)


class DirectionalAttentionConv(BaseConv):
    """The attention of equations (1d) and (1e), with separate heads for each direction in time.

    The paper's attention does not depend on the order of the neighbours, so it cannot distinguish a rise from
    a fall. Here a third of the heads attend to earlier neighbours, a third to later ones, and a third to all.

    Args:
        channels: The size of each input and output row.
        heads: The number of heads for each direction. The size of a head is `channels / (3 * heads)`,
            rounded up.
    """

    def __init__(self, channels: int, heads: int = 1) -> None:
        super().__init__(aggr="sum", node_dim=0)
        self.channels = channels
        self.heads = heads
        self.head_channels = math.ceil(channels / (NUM_DIRECTIONS * heads))
        hidden_channels = NUM_DIRECTIONS * heads * self.head_channels
        self.lin_qkv = Linear(channels, 3 * hidden_channels)
        self.lin_out = Linear(hidden_channels, channels)

    def reset_parameters(self) -> None:
        """Reset all learnable parameters."""
        super().reset_parameters()
        self.lin_qkv.reset_parameters()
        self.lin_out.reset_parameters()

    def forward(self, x: Tensor, relation: Ranges | DirectionalEdges | PastWindow) -> Tensor:
        """Map `[N, channels]` to `[N, channels]`, with the fused kernel or by message passing."""
        qkv = self.lin_qkv(x).unflatten(1, (NUM_DIRECTIONS, 3, self.heads, self.head_channels))
        if isinstance(relation, Ranges):
            out = self_attend(qkv.flatten(0, 1), relation)
        elif isinstance(relation, PastWindow):
            out = relation.attend(qkv[:, :, 0], qkv[:, :, 1:])
        else:
            query, key, value = qkv.unbind(2)
            edge_index, direction_mask = relation
            alpha = self.edge_updater(edge_index, query=query, key=key, direction_mask=direction_mask)
            out = self.propagate(edge_index, value=value, alpha=alpha).to(value.dtype)
        return self.lin_out(out.reshape(x.size(0), self.lin_out.in_channels))

    def edge_update(
        self, query_i: Tensor, key_j: Tensor, direction_mask: Tensor, index: Tensor, size_i: int
    ) -> Tensor:
        """Compute the attention weights, `[E, 3 * heads]`, in the two dimensions that PyG explains."""
        score = (query_i * key_j).sum(-1) / math.sqrt(self.head_channels)
        score = score.to(torch.promote_types(score.dtype, torch.float32))
        mask = direction_mask.unsqueeze(2)
        # Not -inf, which gives NaN for a target whose edges are all masked.
        score = score.where(mask, torch.finfo(score.dtype).min)
        return (softmax(score, index, num_nodes=size_i) * mask).flatten(1)

    def message(self, value_j: Tensor, alpha: Tensor) -> Tensor:
        """Weight the value of each edge's source."""
        return value_j * alpha.unflatten(1, (NUM_DIRECTIONS, self.heads, 1))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.channels}, heads={self.heads})"


class DirectionalBlock(Module):
    r"""A residual block with no feed-forward network: :math:`x + \mathrm{GELU}(N(\mathrm{attention}(N(x))))`.

    :math:`N` is layer normalisation with no gain or bias.

    Args:
        channels: The size of each input and output row.
        heads: The number of attention heads for each direction.
        dropout: The dropout probability on the residual branch.
    """

    def __init__(self, channels: int, heads: int = 1, dropout: float = 0.0) -> None:
        super().__init__()
        self.dropout = dropout
        self.norm = PointNorm()
        self.attention = DirectionalAttentionConv(channels, heads)

    def forward(self, x: Tensor, relation: Ranges | DirectionalEdges | PastWindow) -> Tensor:
        """Map `[N, channels]` to `[N, channels]`."""
        update = gelu(self.norm(self.attention(self.norm(x), relation)))
        return dropout(update, self.dropout, self.training, residual=x)

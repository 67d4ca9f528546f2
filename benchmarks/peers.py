"""Copies of a model in which a peer implementation replaces cograph's attention."""

import copy
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch_geometric.nn import TransformerConv

from benchmarks.attention import Attention, FlexAttention, PaddedAttention
from cograph.nn import AttentionBlock, PointAttentionConv
from cograph.ops import Ranges


class TransformerConvLayer(torch.nn.Module):
    """`TransformerConv` and an output projection, with the same weights and results as `layer`."""

    def __init__(self, layer: PointAttentionConv) -> None:
        super().__init__()
        self.conv = TransformerConv(layer.in_channels, layer.head_channels, layer.heads, root_weight=False)
        # Use cograph's linear layers, which are faster on some CPUs, so that only the attention differs.
        self.conv.lin_key = copy.deepcopy(layer.lin_query)
        self.conv.lin_value = copy.deepcopy(layer.lin_query)
        self.conv.lin_query = layer.lin_query
        self.lin_out = layer.lin_out
        key_value_state = layer.lin_key_value.state_dict()
        for index, linear in enumerate((self.conv.lin_key, self.conv.lin_value)):
            linear.load_state_dict({name: tensor.chunk(2)[index] for name, tensor in key_value_state.items()})

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        """Attend over `edge_index`."""
        return self.lin_out(self.conv(x, edge_index))


class MaskedAttentionLayer(torch.nn.Module):
    """A mask-based attention implementation, with the same weights and results as `layer`."""

    def __init__(
        self, create_attention: Callable[[Tensor, Ranges], Attention], layer: PointAttentionConv
    ) -> None:
        super().__init__()
        self.create_attention = create_attention
        self.layer = layer
        self.attention: Attention | None = None

    def forward(self, x: Tensor, ranges: Ranges) -> Tensor:
        """Attend over `ranges`. The mask is cached until the number of points changes."""
        qkv = [self.layer.lin_query(x), *self.layer.lin_key_value(x).chunk(2, dim=1)]
        qkv = [projection.unflatten(1, (self.layer.heads, -1)) for projection in qkv]
        if self.attention is None or len(self.attention.ranges.start) != len(x):
            self.attention = self.create_attention(torch.stack(qkv, dim=1), ranges)
        self.attention.inputs = [self.attention.to_layout(projection) for projection in qkv]
        out = self.attention.forward()
        self.attention.inputs = []
        return self.layer.lin_out(self.attention.from_layout(out).flatten(1))


def copy_with_transformer_conv(model: torch.nn.Module, compiled: bool = False) -> torch.nn.Module:
    """Copy `model` with `TransformerConv` as its attention. It needs batches from `TimeGraph(edges=True)`.

    If `compiled` is true, each block is compiled for each input shape. The blocks share their code, so this
    takes at most a minute.
    """
    model = _replace_attention(model, TransformerConvLayer)
    if compiled:
        for block in _find_attention_blocks(model):
            block.compile(dynamic=False)
    return model


def copy_with_padded_attention(model: torch.nn.Module) -> torch.nn.Module:
    """Copy `model` with padded dense attention."""
    return _replace_attention(model, partial(MaskedAttentionLayer, PaddedAttention))


def copy_with_flex_attention(model: torch.nn.Module) -> torch.nn.Module:
    """Copy `model` with FlexAttention, using the block size that is faster on a GPU."""
    return _replace_attention(model, partial(MaskedAttentionLayer, partial(FlexAttention, block_size=64)))


def _replace_attention(
    model: torch.nn.Module, convert_layer: Callable[[PointAttentionConv], torch.nn.Module]
) -> torch.nn.Module:
    model = copy.deepcopy(model)
    for block in _find_attention_blocks(model):
        block.attention = convert_layer(block.attention)
    return model


def _find_attention_blocks(model: torch.nn.Module) -> list[AttentionBlock]:
    return [module for module in model.modules() if isinstance(module, AttentionBlock)]

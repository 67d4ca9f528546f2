"""cograph's attention operator and three equivalent implementations, behind one interface.

A peer's edges, padding or block mask are built, and its inputs are converted to its preferred layout, before
timing starts. cograph is timed on the rows in the order in which a model holds them.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.attention.flex_attention import BlockMask, flex_attention
from torch.nn.functional import pad, scaled_dot_product_attention
from torch_geometric.nn import TransformerConv

from cograph.ops import Ranges, ranges_to_edges, self_attend


class Attention:
    """Self-attention over the intra or inter `ranges` of a batch, for `qkv` of shape `[N, 3, H, D]`."""

    def __init__(self, qkv: Tensor, ranges: Ranges) -> None:
        self.ranges = ranges
        self.inputs = [self.to_layout(x).contiguous() for x in qkv.detach().unbind(1)]

    def to_layout(self, x: Tensor) -> Tensor:
        """Convert `[N, H, D]` to the layout of this implementation's inputs and output."""
        return x

    def from_layout(self, x: Tensor) -> Tensor:
        """Convert from this implementation's layout to `[N, H, D]`."""
        return x

    def forward(self) -> Tensor:
        """Compute attention on `self.inputs`."""
        raise NotImplementedError

    def make_forward_backward(self, output_grad: Tensor) -> Callable[[], tuple[Tensor, ...]]:
        """Return a function that runs both passes. `output_grad` has shape `[N, H, D]`."""
        output_grad = self.to_layout(output_grad).contiguous()
        self.inputs = [x.detach().requires_grad_() for x in self.inputs]
        return lambda: torch.autograd.grad(self.forward(), self.inputs, output_grad)

    def compute_gradient(self, output_grad: Tensor) -> Tensor:
        """Compute the gradient of `qkv`, which is used to check that implementations agree."""
        gradients = self.make_forward_backward(output_grad)()
        return torch.stack([self.from_layout(gradient) for gradient in gradients], dim=1)


class FusedAttention(Attention):
    """cograph's operator. The backend `"tiles"` is its fallback for devices without a kernel."""

    def __init__(self, qkv: Tensor, ranges: Ranges, backend: str | None = None) -> None:
        self.ranges = ranges
        self.backend = backend
        self.inputs = [qkv.detach()]

    def forward(self) -> Tensor:
        """Compute attention on the packed `qkv`."""
        return self_attend(self.inputs[0], self.ranges, self.backend)

    def compute_gradient(self, output_grad: Tensor) -> Tensor:
        """Compute the gradient of the packed `qkv`."""
        (gradient,) = self.make_forward_backward(output_grad)()
        return gradient


class MessagePassingAttention(Attention):
    """The attention of PyG's `TransformerConv`, without its projections, on edges sorted by target."""

    def __init__(self, qkv: Tensor, ranges: Ranges, compiled: bool = False) -> None:
        super().__init__(qkv, ranges)
        _, _, heads, head_size = qkv.shape
        self.edge_index = ranges_to_edges(ranges)
        self.conv = TransformerConv(1, head_size, heads, root_weight=False)
        self.attend = torch.compile(_propagate_messages, dynamic=False) if compiled else _propagate_messages

    def forward(self) -> Tensor:
        """Compute attention by message passing."""
        return self.attend(self.conv, self.edge_index, *self.inputs)


def _propagate_messages(
    conv: TransformerConv, edge_index: Tensor, query: Tensor, key: Tensor, value: Tensor
) -> Tensor:
    out = conv.propagate(edge_index, query=query, key=key, value=value, edge_attr=None)
    conv._alpha = None  # Frees the attention weights, as `TransformerConv.forward` does.
    return out


class PaddedAttention(Attention):
    """Dense masked attention, with each series (intra) or observation (inter) padded to the longest."""

    def __init__(self, qkv: Tensor, ranges: Ranges) -> None:
        start, stop, order, _ = ranges
        position = torch.arange(len(start), device=start.device)
        # A segment starts at each position that no range crosses.
        is_segment_start = (start == position) & (pad(stop[:-1], (1, 0)) == position)
        segment_start = position[is_segment_start]
        segment_index = is_segment_start.cumsum(0) - 1
        offset = position - segment_start[segment_index]
        self.segment_count = len(segment_start)
        self.padded_length = (int(offset.max()) // 16 + 1) * 16
        padded_position = segment_index * self.padded_length + offset
        self.padded_index = torch.empty_like(position).index_copy_(0, order, padded_position)
        super().__init__(qkv, ranges)

        # A padding query uses the range of the segment's last query. If all queries of a segment have the
        # same range, the mask has one row, which is broadcast.
        key_offset = torch.arange(self.padded_length, device=start.device)
        segment_last = pad(segment_start[1:], (0, 1), value=len(start)) - 1
        is_uniform = all(torch.equal(bound[segment_start], bound[segment_last]) for bound in (start, stop))
        query_offset = key_offset[:1] if is_uniform else key_offset
        query = (segment_start[:, None] + query_offset).minimum(segment_last[:, None])
        key_start = (start[query] - segment_start[:, None])[:, None, :, None]  # [segments, 1, queries, 1]
        key_stop = (stop[query] - segment_start[:, None])[:, None, :, None]
        is_masked = (key_offset < key_start) | (key_offset >= key_stop)
        self.mask = qkv.new_zeros(is_masked.shape).masked_fill_(is_masked, -torch.inf)

    def to_layout(self, x: Tensor) -> Tensor:
        """Pad `[N, H, D]` to `[segments, padded_length, H, D]`."""
        _, heads, head_size = x.shape
        padded = x.new_zeros(self.segment_count * self.padded_length, heads, head_size)
        padded.index_copy_(0, self.padded_index, x)
        return padded.unflatten(0, (self.segment_count, self.padded_length))

    def from_layout(self, x: Tensor) -> Tensor:
        """Remove the padding."""
        return x.flatten(0, 1).index_select(0, self.padded_index)

    def forward(self) -> Tensor:
        """Compute attention with `scaled_dot_product_attention`."""
        query, key, value = (x.transpose(1, 2) for x in self.inputs)
        return scaled_dot_product_attention(query, key, value, self.mask).transpose(1, 2)


class FlexAttention(Attention):
    """Compiled FlexAttention on the sorted points as one sequence. It has no backward pass on the CPU."""

    def __init__(self, qkv: Tensor, ranges: Ranges, block_size: int = 128) -> None:
        self.padding = -len(qkv) % 128  # FlexAttention is faster when all blocks are complete.
        self.inverse_order = ranges.key_order.argsort()
        super().__init__(qkv, ranges)
        start = pad(ranges.start, (0, self.padding), value=len(qkv)).int()
        stop = pad(ranges.stop, (0, self.padding), value=len(qkv)).int()
        # Ranges never decrease, so the first and last query of a block bound those of the others.
        block_starts = start.view(-1, block_size)
        block_stops = stop.view(-1, block_size)
        min_start = block_starts[:, :1]
        max_start = block_starts[:, -1:]
        min_stop = block_stops[:, :1]
        max_stop = block_stops[:, -1:]
        first_key = torch.arange(0, len(start), block_size, device=start.device)
        is_nonempty = (first_key < max_stop) & (first_key + block_size > min_start)
        is_full = (first_key >= max_start) & (first_key + block_size <= min_stop)
        self.mask = BlockMask.from_kv_blocks(
            *_to_block_indices(is_nonempty & ~is_full),
            *_to_block_indices(is_full),
            BLOCK_SIZE=block_size,
            mask_mod=lambda batch, head, query, key: (key >= start[query]) & (key < stop[query]),
        )
        self.options = None if block_size >= 128 else {"fwd_BLOCK_M": block_size, "fwd_BLOCK_N": block_size}
        self.attend = torch.compile(flex_attention, dynamic=False)

    def to_layout(self, x: Tensor) -> Tensor:
        """Sort and pad `[N, H, D]` to `[1, H, N + padding, D]`."""
        padded = pad(x.index_select(0, self.ranges.key_order), (0, 0, 0, 0, 0, self.padding))
        return padded.transpose(0, 1)[None]

    def from_layout(self, x: Tensor) -> Tensor:
        """Remove the padding and restore the row order."""
        return x[0].transpose(0, 1).index_select(0, self.inverse_order)

    def forward(self) -> Tensor:
        """Compute attention with `flex_attention`."""
        return self.attend(*self.inputs, block_mask=self.mask, kernel_options=self.options)


def _to_block_indices(block_mask: Tensor) -> tuple[Tensor, Tensor]:
    """Convert a boolean matrix to the format of `BlockMask`: each row's block count and column indices."""
    columns = block_mask.to(torch.int8).argsort(dim=1, descending=True, stable=True)
    return block_mask.sum(1).int()[None, None], columns.int()[None, None]

"""Multi-head attention over a relation."""

import math

import torch
import torch_geometric
from torch import Tensor
from torch_geometric.nn import MessagePassing
from torch_geometric.nn.dense.linear import is_uninitialized_parameter
from torch_geometric.typing import OptTensor
from torch_geometric.utils import scatter, segment, softmax

from cograph.data.past_window import PastWindow
from cograph.errors import InputError
from cograph.nn.linear import Linear
from cograph.nn.rotary import RotaryEncoding
from cograph.ops import Ranges, attend, ranges_to_edges, self_attend
from cograph.ops.linear import linear


class BaseConv(MessagePassing):
    """`MessagePassing` without PyG's code generation for TorchScript."""

    def _set_jittable_templates(self, raise_on_error: bool = False) -> None:
        """Skip the code generation, which leaves files in the temporary directory."""


class PointAttentionConv(BaseConv):
    r"""The multi-head attention of equations (1d) and (1e).

    .. math::
        x'_i = W_o \Vert_h \sum_{j \in N(i)} \mathrm{softmax}_j (q_i^h \cdot k_j^h / \sqrt{D}) \, v_j^h

    Given `Ranges`, it runs a fused kernel that stores nothing per edge. Given an `edge_index`, it uses
    message passing, with torch-scatter if that is installed and the edges are sorted by target. The weights
    and the result are the same. A target with no neighbours gets the bias of the output projection.

    Two options are additions to the paper. With `edge_dim`, a projection :math:`e_{ji}` of each edge's
    features is added to its key and its value, as in PyG's `TransformerConv`. With `relative_time`, queries
    and keys are rotated by angles in proportion to their times, so a score depends on :math:`t_j - t_i` and
    on no absolute time. With both, the score is :math:`q_i \cdot (R(t_j - t_i) k_j + e_{ji})`.

    Args:
        in_channels: The size of each input, a pair of (source, target) sizes, or -1 to infer it.
        out_channels: The size of each output.
        heads: The number of heads.
        hidden_channels: The total size of all heads. The default is `out_channels`.
        edge_dim: The size of each edge's features, -1 to infer it, or None if there are none.
        relative_time: Whether to apply the rotary encoding of `time`.
        time_scale: The smallest time delta that the rotary encoding should resolve, in the unit of `time`.

    Raises:
        InputError: If `heads` is not a positive divisor of `hidden_channels`. With `relative_time`, also if a
            head has fewer than 2 channels or `time_scale` is not positive.

    Example:
        >>> from cograph import to_graph
        >>> from cograph.data import INTER, relations
        >>> graph = to_graph(time=[0.0, 0.5, 2.0], variate=[0, 1, 0], value=[0.3, -1.2, 0.8])
        >>> conv = PointAttentionConv(16, 8, heads=2)
        >>> conv(torch.randn(3, 16), relations(graph)[INTER]).shape
        torch.Size([3, 8])
    """

    def __init__(
        self,
        in_channels: int | tuple[int, int],
        out_channels: int,
        heads: int = 1,
        hidden_channels: int | None = None,
        *,
        edge_dim: int | None = None,
        relative_time: bool = False,
        time_scale: float = 1.0,
    ) -> None:
        super().__init__(aggr="sum", node_dim=0)
        hidden_channels = hidden_channels or out_channels
        if heads < 1 or hidden_channels % heads:
            raise InputError(
                f"hidden_channels={hidden_channels} cannot be split into {heads} equal heads. "
                "Set heads to a positive divisor of hidden_channels."
            )
        self.in_channels = in_channels
        self.out_channels = out_channels
        self.heads = heads
        self.head_channels = hidden_channels // heads
        if isinstance(in_channels, int):
            in_channels = (in_channels, in_channels)
        source_channels, target_channels = in_channels
        self.lin_query = Linear(target_channels, hidden_channels)
        self.lin_key_value = Linear(source_channels, 2 * hidden_channels)
        self.lin_out = Linear(hidden_channels, out_channels)
        self.edge_dim = edge_dim
        self.lin_edge = torch_geometric.nn.Linear(edge_dim, hidden_channels, bias=False) if edge_dim else None
        self.rotary = RotaryEncoding(self.head_channels, time_scale) if relative_time else None

    def reset_parameters(self) -> None:
        """Reset all learnable parameters."""
        super().reset_parameters()
        for layer in (self.lin_query, self.lin_key_value, self.lin_out, self.lin_edge):
            if layer is not None:
                layer.reset_parameters()

    def forward(
        self,
        x: Tensor | tuple[Tensor, Tensor],
        edge_index: Tensor | Ranges | PastWindow,
        edge_attr: OptTensor = None,
        return_attention_weights: bool | None = None,
        time: Tensor | tuple[OptTensor, OptTensor] | None = None,
    ) -> Tensor | tuple[Tensor, tuple[Tensor, Tensor]]:
        """Compute the attention of equations (1d) and (1e).

        Args:
            x: The node features, `[N, in_channels]`, or a (source, target) pair of them.
            edge_index: The neighbours of each target, as `Ranges` or as a `[2, E]` tensor of integers.
            edge_attr: The edge features, `[E, edge_dim]` or `[E]`. `Ranges` are then expanded to edges, in
                the order of `cograph.ops.ranges_to_edges`.
            return_attention_weights: Whether to return the weights too. `Ranges` are then expanded to edges.
            time: With `relative_time`, the `[N]` times of the nodes, or a (source, target) pair of them.
                Large ones, such as Unix seconds, must be float64.

        Returns:
            The output, `[num_targets, out_channels]`. With `return_attention_weights`, the tuple
            `(output, (edge_index, alpha))`, where `alpha` is `[E, heads]`.

        Raises:
            InputError: If `edge_index` is neither `Ranges` nor a dense `[2, E]` tensor of integers, or if
                `edge_attr` or `time` is missing, has the wrong shape or would be ignored.
        """
        source, target = (x, x) if isinstance(x, Tensor) else x
        times = self._check_times(time, source, target)
        if isinstance(edge_index, PastWindow):
            if edge_attr is not None or self.lin_edge is not None:
                raise InputError("Edge features cannot reach the points of a state. Remove edge_dim.")
            query, key, value = self._project_inputs(source, target)
            query, key = self._rotate_inputs(query, key, times)
            return self.lin_out(edge_index.attend(query, torch.stack([key, value], dim=1)).flatten(1))
        if not isinstance(edge_index, Ranges):
            check_edge_index(edge_index)
        elif return_attention_weights or edge_attr is not None or self.lin_edge is not None:
            edge_index = ranges_to_edges(edge_index)
        else:
            return self.lin_out(self._attend_fused(source, target, edge_index, times).flatten(1))

        query, key, value = self._project_inputs(source, target)
        edge = self._project_edges(edge_attr, edge_index.size(1))
        # The edge term takes the query before its rotation, which would make it depend on absolute time.
        edge_score = None if edge is None else (query.index_select(0, edge_index[1]) * edge).sum(-1)
        query, key = self._rotate_inputs(query, key, times)
        size = (source.size(0), target.size(0))
        target_ptr = _compute_target_ptr(edge_index[1], target.size(0))
        alpha = self.edge_updater(
            edge_index, query=query, key=key, edge_score=edge_score, target_ptr=target_ptr, size=size
        )
        out = self.propagate(
            edge_index, value=value, edge=edge, alpha=alpha, target_ptr=target_ptr, size=size
        )
        out = self.lin_out(out.flatten(1).to(value.dtype))
        return (out, (edge_index, alpha)) if return_attention_weights else out

    def _check_times(
        self, time: Tensor | tuple[OptTensor, OptTensor] | None, source: Tensor, target: Tensor
    ) -> tuple[Tensor, Tensor] | None:
        """Return the source and target times, or None without `relative_time`."""
        source_time, target_time = time if isinstance(time, tuple) else (time, time)
        if self.rotary is None:
            if source_time is not None or target_time is not None:
                raise InputError("time would be ignored. Create the layer with relative_time=True.")
            return None
        if source_time is None or target_time is None:
            raise InputError("With relative_time=True, the layer requires time, the time of each node.")
        if source_time.shape != source.shape[:1] or target_time.shape != target.shape[:1]:
            raise InputError(
                f"time needs one entry for each of {len(source)} sources and {len(target)} targets; got the "
                f"shapes {list(source_time.shape)} and {list(target_time.shape)}."
            )
        return source_time, target_time

    def _project_edges(self, edge_attr: OptTensor, num_edges: int) -> OptTensor:
        """Return `[E, heads, head_channels]`, or None without `edge_dim`."""
        if isinstance(edge_attr, bool):
            raise InputError("The third argument is edge_attr. Pass return_attention_weights by keyword.")
        if self.lin_edge is None:
            if edge_attr is not None:
                raise InputError("edge_attr would be ignored. Set edge_dim to its width, or remove it.")
            return None
        if edge_attr is None:
            raise InputError(f"With edge_dim={self.edge_dim}, the layer requires edge_attr.")
        edge_attr = edge_attr.unsqueeze(1) if edge_attr.dim() == 1 else edge_attr
        is_lazy = is_uninitialized_parameter(self.lin_edge.weight)
        width = edge_attr.size(-1) if is_lazy else self.lin_edge.weight.size(1)
        if edge_attr.shape != (num_edges, width):
            raise InputError(f"edge_attr must be {[num_edges, width]}; got {list(edge_attr.shape)}.")
        edge = self.lin_edge(edge_attr.to(self.lin_out.weight.dtype))
        return edge.unflatten(1, (self.heads, self.head_channels))

    def _rotate_inputs(
        self, query: Tensor, key: Tensor, times: tuple[Tensor, Tensor] | None
    ) -> tuple[Tensor, Tensor]:
        if self.rotary is None or times is None:
            return query, key
        source_time, target_time = times
        return self.rotary(query, target_time), self.rotary(key, source_time)

    def _project_inputs(self, source: Tensor, target: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the queries, keys and values, each `[N, heads, head_channels]`."""
        query = self.lin_query(target).unflatten(1, (self.heads, self.head_channels))
        key, value = self.lin_key_value(source).unflatten(1, (2, self.heads, self.head_channels)).unbind(1)
        return query, key, value

    def _attend_fused(
        self, source: Tensor, target: Tensor, ranges: Ranges, times: tuple[Tensor, Tensor] | None
    ) -> Tensor:
        """Return `[num_targets, heads, head_channels]` from the fused kernel."""
        layers = (self.lin_query, self.lin_key_value)
        is_lazy = any(is_uninitialized_parameter(layer.weight) for layer in layers)
        if source is not target or times is not None or is_lazy:
            query, key, value = self._project_inputs(source, target)
            return attend(*self._rotate_inputs(query, key, times), value, ranges)
        # One matrix product instead of two, and one gradient for the input.
        weight = torch.cat([layer.weight for layer in layers])
        bias = torch.cat([layer.bias for layer in layers])
        qkv = linear(source, weight, bias).unflatten(1, (3, self.heads, self.head_channels))
        return self_attend(qkv, ranges)

    def edge_update(
        self,
        query_i: Tensor,
        key_j: Tensor,
        edge_score: OptTensor,
        index: Tensor,
        target_ptr: OptTensor,
        size_i: int,
    ) -> Tensor:
        """Compute the attention weights, `[E, heads]`."""
        score = (query_i * key_j).sum(-1)
        if edge_score is not None:
            score = score + edge_score
        score = score / math.sqrt(self.head_channels)
        # The weights, and so the messages, are at least float32: a long sum in bfloat16 stops growing.
        score = score.to(torch.promote_types(score.dtype, torch.float32))
        return softmax(score, index, target_ptr, size_i)

    def message(self, value_j: Tensor, edge: OptTensor, alpha: Tensor) -> Tensor:
        """Weight the value of each edge's source, plus any projected features of the edge."""
        return (value_j if edge is None else value_j + edge) * alpha.unsqueeze(-1)

    def aggregate(self, inputs: Tensor, index: Tensor, target_ptr: OptTensor, dim_size: int) -> Tensor:
        """Sum the messages of each target."""
        return scatter(inputs, index, 0, dim_size) if target_ptr is None else segment(inputs, target_ptr)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.in_channels}, {self.out_channels}, heads={self.heads})"


def check_edge_index(edge_index: Tensor) -> None:
    """Raise `InputError` unless `edge_index` is a dense `[2, E]` tensor of integers."""
    is_dense = isinstance(edge_index, Tensor) and edge_index.layout == torch.strided
    if not is_dense or edge_index.dim() != 2 or edge_index.size(0) != 2 or edge_index.is_floating_point():
        raise InputError(
            "edge_index must be a [2, E] tensor of integers, or Ranges. Get either from "
            "cograph.data.relations(graph), or convert a sparse matrix with PyG's to_edge_index."
        )


def _compute_target_ptr(target_index: Tensor, num_targets: int) -> Tensor | None:
    """Return the CSR pointer of sorted edges, with which PyG uses torch-scatter if installed; else None."""
    if torch.compiler.is_compiling() or target_index.numel() == 0:
        return None
    if (target_index[1:] < target_index[:-1]).any():
        return None
    # Not `index2ptr`, which writes outside its result when a target is out of bounds.
    boundaries = torch.arange(num_targets + 1, device=target_index.device)
    return torch.searchsorted(target_index.contiguous(), boundaries)

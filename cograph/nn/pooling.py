"""Attention pooling of point features, as in Section V of the paper."""

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.nn.aggr import Aggregation
from torch_geometric.utils import scatter

from cograph.errors import InputError
from cograph.nn.chunk_pass import ChunkPass, get_chunk_pass
from cograph.nn.conv import PointAttentionConv
from cograph.ops import Ranges, pool_segments
from cograph.ops.library import can_use_triton


def compute_group_ranges(index: Tensor, num_groups: int, order: Tensor | None = None) -> Ranges:
    """Return the range of rows of each group in `index`, `[N]`. If given, `order` must sort `index`."""
    if order is None:
        order = index.argsort(stable=True)
    ptr = torch.searchsorted(index[order], torch.arange(num_groups + 1, device=index.device))
    return Ranges(ptr[:-1], ptr[1:], None, order)


class MeanAttentionAggregation(Aggregation):
    r"""The pooling of Section V: the mean of a group attends to its rows, :math:`\mathrm{MHA}(\bar f, F, F)`.

    The result for an empty group is zero.

    Args:
        channels: The size of each input and output row.
        heads: The number of attention heads.
        hidden_channels: The total size of all heads. The default is `channels`.
        attention: If False, the result is the mean itself, as in the paper's Table II.

    Raises:
        InputError: If `heads` is not a positive divisor of `hidden_channels`.

    Example:
        >>> aggregation = MeanAttentionAggregation(8, heads=2)
        >>> aggregation(torch.randn(4, 8), index=torch.tensor([0, 2, 0, 2])).shape
        torch.Size([3, 8])
    """

    def __init__(
        self, channels: int, heads: int = 1, hidden_channels: int | None = None, attention: bool = True
    ) -> None:
        super().__init__()
        self.channels = channels
        self.heads = heads
        self.attention = PointAttentionConv(channels, channels, heads, hidden_channels) if attention else None

    def reset_parameters(self) -> None:
        """Reset all learnable parameters."""
        if self.attention is not None:
            self.attention.reset_parameters()

    def forward(
        self,
        x: Tensor,
        index: Tensor | None = None,
        ptr: Tensor | None = None,
        dim_size: int | None = None,
        dim: int = -2,
    ) -> Tensor:
        """Pool the rows of each group.

        Args:
            x: The features, `[N, channels]`.
            index: The group of each row, `[N]`. It need not be sorted.
            ptr: Instead of `index`, the CSR pointer of sorted groups, `[dim_size + 1]`.
            dim_size: The number of groups. Calling the module infers it.
            dim: The dimension of the rows, which must be the first.

        Returns:
            The pooled features, `[dim_size, channels]`.

        Raises:
            InputError: If `forward` is called directly without the groups or `dim_size`.
            ValueError: If `x` is not two-dimensional.
        """
        self.assert_two_dimensional_input(x, dim)
        if index is None and ptr is not None:
            index = torch.repeat_interleave(ptr.diff(), output_size=x.size(0))
        if index is None or dim_size is None:
            raise InputError(
                "forward requires dim_size, and index or ptr. Call the module itself, which infers dim_size."
            )
        return self.pool_groups(x, index, compute_group_ranges(index, dim_size))

    def pool_groups(self, x: Tensor, index: Tensor, group_ranges: Ranges) -> Tensor:
        """Return `[num_groups, channels]` like `forward`, given the range of rows of each group."""
        if (chunk_pass := get_chunk_pass()) is not None:
            return self._pool_chunk(x, group_ranges, chunk_pass)
        group_sizes = (group_ranges.stop - group_ranges.start).unsqueeze(1)
        if can_use_triton(x):  # a scatter would add atomically, which is slower and not deterministic
            sorted_x = x if group_ranges.key_order is None else x.index_select(0, group_ranges.key_order)
            mean = pool_segments(sorted_x, F.pad(group_ranges.stop, (1, 0)))[:, 0]
        else:
            mean = scatter(x, index, 0, group_sizes.size(0)) / group_sizes.clamp(min=1)
        if self.attention is None:
            return mean
        return self.attention((x, mean), group_ranges) * (group_sizes > 0)

    def _pool_chunk(self, x: Tensor, series_ranges: Ranges, chunk_pass: ChunkPass) -> Tensor:
        """Compute `pool_groups` over whole series, of which `x` has a chunk."""
        if series_ranges.key_order is not None:
            x = x.index_select(0, series_ranges.key_order)
        ptr = F.pad(series_ranges.stop, (1, 0))
        mean = chunk_pass.pool_series(x, ptr)[:, 0]
        if self.attention is None:
            return mean
        out = chunk_pass.attend_series(*self.attention._project_inputs(x, mean), ptr)
        return self.attention.lin_out(out.flatten(1)) * (ptr.diff() > 0).unsqueeze(1)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.channels}, heads={self.heads})"

"""Partial results of the reductions over series, which combine across chunks and are differentiable."""

import math
from typing import NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.utils import scatter

from cograph.ops import pool_segments


class OwnRows(NamedTuple):
    """Which rows of each of `S` series belong to a chunk itself, rather than to its halo. Each is `[S]`."""

    offset: Tensor  # the number of halo rows before them
    size: Tensor
    fraction: Tensor  # of the whole series, in float64
    has_last: Tensor  # whether they include the last point of the series

    def split_segments(self, ptr: Tensor) -> Tensor:
        """Split each segment of `ptr` into three, of which the second has the chunk's own rows."""
        start = ptr[:-1] + self.offset
        return torch.cat([torch.stack([ptr[:-1], start, start + self.size], dim=1).flatten(), ptr[-1:]])


class PartialPooling(NamedTuple):
    """The contribution of some chunks to `pool_segments`. Each field is `[S, C]`."""

    mean: Tensor  # float64
    maximum: Tensor  # -inf for a series with no rows in these chunks
    last: Tensor

    @classmethod
    def from_rows(cls, x: Tensor, ptr: Tensor, own_rows: OwnRows) -> Self:
        """Pool the chunk's own rows of `x`, `[N, C]`, whose series are the segments of `ptr`."""
        mean, maximum, last = pool_segments(x, own_rows.split_segments(ptr))[1::3].unbind(1)
        return cls(
            mean=mean * own_rows.fraction.unsqueeze(1),
            maximum=maximum.where(own_rows.size.unsqueeze(1) > 0, -torch.inf),
            last=last.where(own_rows.has_last.unsqueeze(1), 0.0),
        )

    def merge_chunks(self, other: Self) -> Self:
        """Return the contribution of the chunks of both."""
        maximum = self.maximum.maximum(other.maximum)
        return type(self)(self.mean + other.mean, maximum, self.last + other.last)

    def compute_result(self) -> Tensor:
        """Return the `[S, 3, C]` result of `pool_segments`."""
        maximum = self.maximum.masked_fill(self.maximum == -torch.inf, 0)
        return torch.stack([self.mean.to(maximum.dtype), maximum, self.last], dim=1)


class PartialAttention(NamedTuple):
    """The contribution of some chunks to the attention of one query for each series over its rows."""

    max_score: Tensor  # [S, heads, 1]
    sums: Tensor  # [S, heads, head_channels + 1] of the values and of 1, times `exp(score - max_score)`

    @classmethod
    def from_rows(cls, query: Tensor, key: Tensor, value: Tensor, ptr: Tensor, own_rows: OwnRows) -> Self:
        """Attend over the chunk's own rows of `key` and `value`, whose series are the segments of `ptr`."""
        split_ptr = own_rows.split_segments(ptr)
        segment_index = torch.repeat_interleave(split_ptr.diff(), output_size=key.size(0))
        dtype = torch.promote_types(query.dtype, torch.float32)
        score = (query.index_select(0, segment_index // 3) * key).sum(2, keepdim=True, dtype=dtype)
        score = score / math.sqrt(key.size(2))
        max_score = scatter(score.detach(), segment_index, 0, len(split_ptr) - 1, "max")
        weight = (score - max_score.index_select(0, segment_index)).exp()
        terms = weight * F.pad(value, (0, 1), value=1.0)
        means = pool_segments(terms.flatten(1), split_ptr)[1::3, 0].unflatten(1, terms.shape[1:])
        size = own_rows.size.view(-1, 1, 1)
        return cls(max_score[1::3].where(size > 0, torch.finfo(dtype).min), means.double() * size)

    def merge_chunks(self, other: Self) -> Self:
        """Return the contribution of the chunks of both."""
        max_score = self.max_score.maximum(other.max_score)
        sums = self.sums * (self.max_score - max_score).exp()
        other_sums = other.sums * (other.max_score - max_score).exp()
        return type(self)(max_score, sums + other_sums)

    def compute_result(self) -> Tensor:
        """Return the `[S, heads, head_channels]` result of `attend`, which is zero for an empty series."""
        weight_sum = self.sums[..., -1:]
        return (self.sums[..., :-1] / weight_sum.masked_fill(weight_sum == 0, 1)).to(self.max_score.dtype)

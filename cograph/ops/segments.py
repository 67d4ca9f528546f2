"""Sequences of any lengths, packed into consecutive rows."""

from typing import NamedTuple, cast

import torch
import torch.nn.functional as F
from torch import Tensor

from cograph.ops.library import can_use_kernel


class Segments(NamedTuple):
    """`S` segments that partition `N` rows. Segment `i` is the rows `ptr[i]:ptr[i + 1]`, sorted by time.

    Rows from `ptr[-1]` on are padding. They have the index of the last segment, and no other row reads them.
    """

    segment_index: Tensor  # [N] the segment index of each row
    ptr: Tensor  # [S + 1]
    causal: Tensor  # [S] bool: whether a row may depend only on itself and earlier rows

    @classmethod
    def from_lengths(cls, lengths: Tensor, causal: Tensor, capacity: int | None = None) -> "Segments":
        """Create segments from their lengths and causal flags, both with shape `[S]`.

        With a `capacity` of at least the total length, they are padded to that many rows, and no shape
        depends on `lengths`. Eager mode on the CPU ignores it, since the Numba kernels take no padding.
        """
        ptr = F.pad(lengths.cumsum(0), (1, 0))
        if capacity is None or can_use_kernel(lengths):
            return cls(torch.repeat_interleave(lengths), ptr, causal)
        rows = torch.arange(capacity, device=ptr.device)
        segment_index = torch.searchsorted(ptr[1:-1], rows, right=True)
        return cls(segment_index, ptr.clamp(max=capacity), causal)

    def get_positions(self) -> Tensor:
        """Return each row's position within its segment, shape `[N]`."""
        rows = torch.arange(self.segment_index.size(0), device=self.ptr.device)
        return rows - self.ptr.index_select(0, self.segment_index)

    def find_last_rows(self) -> Tensor:
        """Return each segment's last row, `[S]`. That of an empty segment `i` is the further row `N + i`."""
        further_rows = torch.arange(self.causal.size(0), device=self.ptr.device) + self.segment_index.size(0)
        return (self.ptr[1:] - 1).where(self.ptr.diff() > 0, further_rows)

    def find_previous_rows(self) -> Tensor:
        """Return the row before each row, `[N]`. Before segment `i` is the further row `N + i`."""
        num_rows = self.segment_index.size(0)
        previous_rows = torch.arange(num_rows, device=self.ptr.device) - 1
        return previous_rows.where(self.get_positions() > 0, self.segment_index + num_rows)

    def pair_rows(self) -> tuple["Segments", Tensor]:
        """Return segments with one row for each pair of consecutive rows, and those pairs, shape `[N', 2]`.

        The last row of a segment of odd length is paired with itself. Except in eager mode on the CPU, the
        result is padded, so that its size depends only on the numbers of rows and segments.
        """
        num_rows = self.segment_index.size(0)
        capacity = cast(int, torch.sym_min(num_rows, (num_rows + self.causal.size(0)) // 2))
        downsampled = Segments.from_lengths((self.ptr.diff() + 1) // 2, self.causal, capacity)
        first = self.ptr.index_select(0, downsampled.segment_index) + 2 * downsampled.get_positions()
        second = torch.minimum(first + 1, self.ptr.index_select(0, downsampled.segment_index + 1) - 1)
        return downsampled, torch.stack([first, second], dim=1).clamp(0, num_rows - 1)

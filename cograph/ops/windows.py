"""Sliding windows over the rows of each segment."""

import torch
from torch import Tensor

from cograph.ops.segments import Segments


def get_left_padding(segments: Segments, kernel_size: int) -> Tensor:
    """Return how many rows a window extends before its target row in each segment, shape `[S]`."""
    return torch.where(segments.causal, kernel_size - 1, kernel_size // 2)


def build_windows(segments: Segments, kernel_size: int) -> tuple[Tensor, Tensor]:
    """Return the row indices of each row's window and a mask of those in its segment, both `[N, K]`."""
    device = segments.ptr.device
    segment_index = segments.segment_index
    rows = torch.arange(segment_index.size(0), device=device)
    offsets = torch.arange(kernel_size, device=device)
    window_start = rows - get_left_padding(segments, kernel_size)[segment_index]
    source = window_start.unsqueeze(1) + offsets
    segment_start = segments.ptr[segment_index].unsqueeze(1)
    segment_stop = segments.ptr[1:][segment_index].unsqueeze(1)
    return source, (segment_start <= source) & (source < segment_stop)


def segments_to_edges(segments: Segments, kernel_size: int) -> tuple[Tensor, Tensor]:
    """Return the `[2, E]` `edge_index` of the windows, and each source's offset in its window as its type."""
    source, mask = build_windows(segments, kernel_size)
    target, offset = mask.nonzero().T
    return torch.stack([source[mask], target]), offset

"""Convolution over segments as a gather and one matrix product."""

import torch
import torch.nn.functional as F
from torch import Tensor

from cograph.ops.segments import Segments
from cograph.ops.windows import build_windows


def convolve_reference(x: Tensor, weight: Tensor, bias: Tensor, segments: Segments) -> Tensor:
    """Convolve `x`, shape `[N, I]`, with `weight`, shape `[O, K, I]`, within each segment."""
    _, kernel_size, in_channels = weight.shape
    source, mask = build_windows(segments, kernel_size)
    windows = F.pad(x, (0, 0, 1, 0)).index_select(0, ((source + 1) * mask).flatten())  # row 0 is zero
    return torch.addmm(bias, windows.view(x.size(0), kernel_size * in_channels), weight.flatten(1).T)

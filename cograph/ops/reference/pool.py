"""Segment pooling with scatter reductions."""

import torch
import torch.nn.functional as F
from torch import Tensor


def pool_segments_reference(x: Tensor, ptr: Tensor) -> Tensor:
    """Return the mean, maximum and last row of each segment `x[ptr[i]:ptr[i + 1]]`, shape `[S, 3, C]`."""
    lengths = ptr.diff()
    segment_index = torch.searchsorted(ptr[1:], torch.arange(x.size(0), device=x.device), right=True)
    zeros = x.new_zeros(ptr.size(0), x.size(1))  # the last row receives the rows after the last segment
    # A long sum in bfloat16 saturates. On the CPU, it has the precision of the kernel's.
    sum_dtype = torch.float64 if x.is_cpu else torch.promote_types(x.dtype, torch.float32)
    total = zeros.to(sum_dtype).index_add(0, segment_index, x.to(sum_dtype))
    mean = (total[:-1] / lengths.clamp(min=1).unsqueeze(1)).to(x.dtype)
    # The initial value is -inf, since one that ties with the maximum would receive part of its gradient.
    maximum = (zeros - torch.inf).scatter_reduce(0, segment_index.unsqueeze(1).expand_as(x), x, "amax")
    last = F.pad(x, (0, 0, 1, 0)).index_select(0, ptr[1:])
    return torch.stack([mean, maximum[:-1], last], dim=1).where((lengths > 0).view(-1, 1, 1), 0.0)

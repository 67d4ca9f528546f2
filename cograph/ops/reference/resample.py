"""Resampling onto a time grid from prefix sums, with shapes that depend on no value."""

import torch.nn.functional as F
from torch import Tensor

from cograph.ops.resampling_index import ResamplingIndex


def resample_points_reference(x: Tensor, resampling: ResamplingIndex) -> Tensor:
    """Resample the features `x`, shape `[N, C]`, to `[M, V, C]`."""
    start, stop, before, after, fraction = resampling.flatten_sources()
    # In float64, since the prefix sums span the whole batch. Column 0 is zero, and serves the index -1.
    columns = F.pad(x.T.double(), (1, 0))
    prefix_sums = columns.cumsum(1)
    bin_sums = prefix_sums.index_select(1, stop) - prefix_sums.index_select(1, start)
    left = columns.index_select(1, before + 1)
    right = columns.index_select(1, after + 1)
    mean = (bin_sums + left + fraction * (right - left)) / (1 + stop - start)
    return mean.T.to(x.dtype).unflatten(0, resampling.start.shape)

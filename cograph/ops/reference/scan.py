"""Cumulative sums with decay as a Hillis-Steele scan, in `log2(N)` passes."""

import torch
from torch import Tensor

from cograph.ops.library import count_bits, export_as_operator


@export_as_operator("decayed_cumsum", lambda x, decay: x.new_empty(*decay.shape, x.size(1)))
def decayed_cumsum_reference(x: Tensor, decay: Tensor) -> Tensor:
    """Compute `out[n, k] = x[n] + decay[n, k] * out[n - 1, k]`, shape `[N, K, C]`."""
    out = x.unsqueeze(1).expand(-1, decay.size(1), -1)
    decay = decay.unsqueeze(2)
    rows = torch.arange(x.size(0), device=x.device)
    for level in range(count_bits(x.size(0))):
        source = rows - (1 << level)
        decay = decay * (source >= 0).view(-1, 1, 1)
        source = source.clamp(min=0)
        out = out + decay * out.index_select(0, source)
        decay = decay * decay.index_select(0, source)
    return out

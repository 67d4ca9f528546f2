"""Row selection whose gradient is deterministic."""

import torch.nn.functional as F
from torch import Tensor


def select_repeated_rows(x: Tensor, index: Tensor) -> Tensor:
    """Compute `x.index_select(0, index)` for a matrix `x` and an `index` with repeated entries.

    On CUDA, the backward pass of `index_select` adds atomically, in an order that varies between runs. That
    of an embedding sorts the index instead.
    """
    if x.is_cuda and x.requires_grad and x.numel():
        return F.embedding(index, x)
    return x.index_select(0, index)

"""The activation function of the readouts and the directional blocks."""

import math

import torch.nn.functional as F
from torch import Tensor

from cograph.ops.library import can_use_kernel


def gelu(x: Tensor) -> Tensor:
    """Apply `F.gelu` to a tensor of at least two dimensions, bypassing oneDNN.

    Torch dispatches contiguous CPU tensors to oneDNN, which compiles and caches a kernel for every shape.
    Batches differ in shape, so the kernels would fragment the heap and add a gigabyte to a long fit.
    """
    if not (can_use_kernel(x) and x.is_contiguous()):
        return F.gelu(x)
    if x.mT.is_contiguous():  # one of the last two dimensions has size 1
        return 0.5 * x * (1 + (x * math.sqrt(0.5)).erf())
    return F.gelu(x.mT).mT

"""The launch of a layer's kernel."""

from typing import Any

import torch
from torch import Tensor


def launch_kernel(kernel: Any, grid: tuple[int, ...], first: Tensor, *arguments: Any, **options: Any) -> None:
    """Run `kernel` on the device of its `first` argument. Triton requires a choice of `enable_fp_fusion`."""
    with torch.cuda.device_of(first):
        kernel[grid](first, *arguments, **options, enable_fp_fusion=True)

"""A memory limit while a network is built from a file's settings, which may describe a huge one."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

TENSOR_FACTORIES = {torch.empty, torch.zeros, torch.ones, torch.full, torch.eye, torch.rand, torch.randn}
TENSOR_FACTORIES |= {torch.randint, torch.randperm, torch.arange, torch.linspace, torch.logspace}
# Constructors also create tensors that are not saved.
BUDGET_FACTOR = 4
EXTRA_TENSORS = 256
EXTRA_ELEMENTS = 1 << 20


class WeightBudget(TorchFunctionMode):
    """Inside the block, in this thread, new tensors that far exceed `weights` raise `ValueError`.

    Each is measured before it is allocated. Their count is limited too, which ends a loop of small layers.
    """

    def __init__(self, weights: Mapping[str, Tensor]) -> None:
        super().__init__()
        element_count = sum(weight.numel() for weight in weights.values())
        self.remaining_tensors = BUDGET_FACTOR * len(weights) + EXTRA_TENSORS
        self.remaining_elements = BUDGET_FACTOR * element_count + EXTRA_ELEMENTS

    def __torch_function__(self, func: Callable, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in TENSOR_FACTORIES:
            self.remaining_tensors -= 1
            self.remaining_elements -= func(*args, **kwargs | {"device": "meta"}).numel()
            if min(self.remaining_tensors, self.remaining_elements) < 0:
                raise ValueError("the recipe describes a larger network than the weights")
        return func(*args, **kwargs)

"""Independent linear layers, evaluated as one batched matrix product."""

import math

import torch
from torch import Tensor

from cograph.nn.module import Module


class StackedLinear(Module):
    """`stack_size` linear layers, each with its own input."""

    def __init__(self, stack_size: int, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.weight = torch.nn.Parameter(torch.empty(stack_size, in_channels, out_channels))
        self.bias = torch.nn.Parameter(torch.empty(stack_size, 1, out_channels))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Initialise each layer as `torch.nn.Linear` does."""
        bound = 1 / math.sqrt(self.weight.size(1))
        torch.nn.init.uniform_(self.weight, -bound, bound)
        torch.nn.init.uniform_(self.bias, -bound, bound)

    def forward(self, x: Tensor) -> Tensor:
        """Map `[stack_size, num_rows, in_channels]` to `[stack_size, num_rows, out_channels]`."""
        return torch.baddbmm(self.bias, x, self.weight)

    def extra_repr(self) -> str:
        """Return the sizes for `repr`."""
        return ", ".join(map(str, self.weight.shape))

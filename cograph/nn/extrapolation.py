"""Linear extrapolation of a network's outputs beyond the training range of its inputs."""

import torch
from torch import Tensor

from cograph.nn.module import Module

GAIN = 3.0  # divided by sqrt(in_channels), so that one optimiser step on all weights has a small effect


class Extrapolation(Module):
    """A linear model that trains on its own loss, and adds only the effect of inputs that are out of range.

    If its whole output were added, its noise would reduce the network's accuracy inside the range.
    """

    bounds: Tensor  # [2, in_channels] the minimum and the maximum

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.gain = GAIN * in_channels**-0.5
        self.lin = torch.nn.Linear(in_channels, out_channels)
        self.register_buffer("bounds", torch.tensor([[-torch.inf], [torch.inf]]).repeat(1, in_channels))

    def forward(self, outputs: Tensor, x: Tensor) -> Tensor:
        """Correct `outputs`, `[num_heads, num_rows, out_channels]`, for `x`, `[num_rows, in_channels]`.

        In training mode, append the linear model's output as one more head instead.
        """
        if self.training:
            return torch.cat([outputs, self.lin(self.gain * x).unsqueeze(0)])
        excess = x - x.clamp(*self.bounds)
        return outputs + self.gain * excess @ self.lin.weight.T

    def fit_bounds(self, x: Tensor) -> None:
        """Set `bounds` to the range of `x`, `[num_rows, in_channels]`, unless it is empty."""
        if len(x):
            self.bounds.copy_(torch.stack(x.aminmax(dim=0)))

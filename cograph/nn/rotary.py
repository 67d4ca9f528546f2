"""The rotary encoding of time, which makes attention scores depend on time deltas."""

import math

import torch
from torch import Tensor

from cograph.errors import InputError
from cograph.nn.embedding import TimeCode
from cograph.nn.module import Module


class RotaryEncoding(Module):
    """Rotate each pair of channels by its angle in the time code of equation (2).

    The dot product of two rotated rows depends on their times only through the difference. Since each row is
    rotated by itself, no kernel needs to know of the times.

    Args:
        channels: The size of each head. If it is odd, the last channel is not rotated.
        time_scale: The time in which the fastest pair turns by one radian.

    Raises:
        InputError: If `channels` is below 2, or `time_scale` is not positive and finite.
    """

    def __init__(self, channels: int, time_scale: float = 1.0) -> None:
        super().__init__()
        if channels < 2:
            raise InputError(
                f"relative_time needs heads of at least 2 channels; got {channels}. Lower heads."
            )
        if not 0 < time_scale < math.inf:
            raise InputError(f"time_scale must be positive and finite; got {time_scale!r}.")
        self.time_scale = time_scale
        self.time_code = TimeCode(channels - channels % 2)

    def forward(self, x: Tensor, time: Tensor) -> Tensor:
        """Rotate `x`, `[N, heads, channels]`, by the `[N]` times."""
        code = self.time_code(time.double() / self.time_scale, torch.promote_types(x.dtype, torch.float32))
        sin, cos = code.unsqueeze(1).unflatten(2, (-1, 2)).unbind(3)
        paired, unpaired = x.tensor_split([code.size(1)], dim=2)
        even, odd = paired.unflatten(2, (-1, 2)).unbind(3)
        rotated = torch.stack([even * cos - odd * sin, even * sin + odd * cos], dim=3)
        return torch.cat([rotated.flatten(2).to(x.dtype), unpaired], dim=2)

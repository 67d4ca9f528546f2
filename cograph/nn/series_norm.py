"""Batch normalisation of features that are pooled for each series."""

import torch
from torch import Tensor

from cograph.nn.module import Module

MOMENTUM = 0.1
EPSILON = 1e-4


class SeriesBatchNorm(Module):
    """Batch normalisation with no gain or bias, whose statistics leave out the series with no points.

    The fewer series of a variate a batch has, the more its statistics are replaced by the running ones. So a
    rare variate, or a batch of one long observation, is normalised in training as it is in inference.

    Args:
        num_variates: The number of variates.
        channels: The number of features of each series.
    """

    running_mean: Tensor  # [V, channels]
    running_var: Tensor  # [V, channels]

    def __init__(self, num_variates: int, channels: int) -> None:
        super().__init__()
        self.register_buffer("running_mean", torch.zeros(num_variates, channels))
        self.register_buffer("running_var", torch.ones(num_variates, channels))

    def reset_parameters(self) -> None:
        """Reset the running statistics."""
        self.running_mean.zero_()
        self.running_var.fill_(1)

    def forward(self, x: Tensor, is_present: Tensor) -> Tensor:
        """Normalise `x`, `[G, V, channels]`. It gives zeros where `is_present`, `[G, V, 1]`, is false."""
        x = x.to(self.running_mean.dtype)
        mean = self.running_mean
        variance = self.running_var
        if self.training:
            count = is_present.sum(0).to(x.dtype)
            series_weight = is_present / count.clamp(min=1)
            batch_mean = (series_weight * x).sum(0)
            batch_variance = (series_weight * (x - batch_mean).square()).sum(0)
            batch_weight = ((count - 1) / (count + 1)).clamp(min=0)
            mean = mean.clone().lerp(batch_mean, batch_weight)
            variance = variance.clone().lerp(batch_variance, batch_weight)
            self._update_statistics(batch_mean.detach(), batch_variance.detach(), count)
        return (x - mean) * (variance + EPSILON).rsqrt() * is_present

    def _update_statistics(self, batch_mean: Tensor, batch_variance: Tensor, count: Tensor) -> None:
        momentum = MOMENTUM * count.sign()
        # About the running mean, because a single series has no variance about its own.
        self.running_var.lerp_(batch_variance + (batch_mean - self.running_mean).square(), momentum)
        self.running_mean.lerp_(batch_mean, momentum)

    def extra_repr(self) -> str:
        """Return the sizes for `repr`."""
        return ", ".join(map(str, self.running_mean.shape))

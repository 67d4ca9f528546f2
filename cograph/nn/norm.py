"""Layer normalisation."""

from torch import Tensor

from cograph.nn.module import Module
from cograph.ops import normalize_rows
from cograph.ops.library import get_autocast_dtype


class PointNorm(Module):
    """`LayerNorm` with no gain or bias, since the linear layer that follows can learn both.

    Args:
        autocast: Whether to return the dtype of an active autocast region, which saves that layer a copy.
    """

    def __init__(self, autocast: bool = False) -> None:
        super().__init__()
        self.autocast = autocast

    def forward(self, x: Tensor) -> Tensor:
        """Normalise each row of `x`, `[N, channels]`."""
        return normalize_rows(x, get_autocast_dtype(x) if self.autocast else None)

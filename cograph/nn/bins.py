"""Piecewise linear encoding of numbers, with which a small network can learn thresholds as a tree does."""

import torch
import torch.nn.functional as F
from torch import Tensor

from cograph.nn.module import Module

MIN_BIN_WIDTH = 1e-3  # so that a rounding error cannot move a value across a whole bin
TAIL_FRACTION = 0.005  # of the data, beyond the first knot and beyond the last


class QuantileBins(Module):
    """Encode each number as the fraction of each bin that lies below it, centred on zero.

    Args:
        shape: The shape of one input row. Each element has its own knots.
        num_bins: The number of bins of each element.
    """

    knots: Tensor  # [*shape, num_bins + 1]

    def __init__(self, shape: tuple[int, ...], num_bins: int) -> None:
        super().__init__()
        self.num_bins = num_bins
        self.register_buffer("knots", torch.linspace(-2, 2, num_bins + 1).repeat(*shape, 1))

    def forward(self, x: Tensor) -> Tensor:
        """Map `[G, *shape]` to `[G, *shape, num_bins]`."""
        lower_edges = self.knots[..., :-1]
        return self._encode_values(x, lower_edges, self._compute_widths())

    def encode_by_column(self, x: Tensor, column: Tensor) -> Tensor:
        """Map `[N]` to `[N, num_bins]`, using the knots of `column[i]` for `x[i]`. `shape` must be 1-D."""
        lower_edges = self.knots[:, :-1].contiguous().index_select(0, column)
        widths = self._compute_widths().index_select(0, column)
        return self._encode_values(x, lower_edges, widths)

    def fit_knots(self, values: Tensor) -> None:
        """Set the knots to the quantiles of `values`, `[num_rows, *shape]`, ignoring NaN."""
        levels = torch.linspace(TAIL_FRACTION, 1 - TAIL_FRACTION, self.num_bins + 1).to(values)
        quantiles = values.nanquantile(levels, dim=0)
        self.knots.copy_(quantiles.movedim(0, -1).nan_to_num())

    def fit_knots_by_column(self, values: Tensor, column: Tensor) -> None:
        """Set the knots of each column to the quantiles of its `values`, `[N]`, if it has any."""
        values, by_value = values.sort()
        values = values[column[by_value].argsort(stable=True)]  # by column, then by value
        counts = column.bincount(minlength=len(self.knots))
        starts = counts.cumsum(0) - counts
        levels = torch.linspace(TAIL_FRACTION, 1 - TAIL_FRACTION, self.num_bins + 1, device=values.device)
        quantile_index = starts.unsqueeze(1) + (counts.unsqueeze(1) * levels).long()
        has_values = counts > 0
        self.knots[has_values] = values[quantile_index[has_values]].to(self.knots.dtype)

    def _compute_widths(self) -> Tensor:
        return self.knots.diff().clamp(min=MIN_BIN_WIDTH)

    def _encode_values(self, x: Tensor, lower_edges: Tensor, widths: Tensor) -> Tensor:
        mean_fractions = torch.arange(self.num_bins - 0.5, 0, -1, device=x.device) / self.num_bins
        fractions = F.hardtanh((x.unsqueeze(-1) - lower_edges) / widths, 0.0, 1.0)
        return fractions - mean_fractions

    def extra_repr(self) -> str:
        """Return the sizes for `repr`."""
        return f"{tuple(self.knots.shape[:-1])}, num_bins={self.num_bins}"

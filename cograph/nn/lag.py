"""Convolution over packed sequences. Unlike attention, it distinguishes earlier from later neighbours."""

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.typing import OptTensor

from cograph.data.memo import cache_per_forward
from cograph.data.state_carry import StateCarry, get_state_carry
from cograph.nn.module import Module
from cograph.nn.norm import PointNorm
from cograph.nn.typed_conv import TypedConv
from cograph.ops import Segments, convolve_segments

DEFAULT_WINDOW = 5


class LagConv(TypedConv):
    r"""A 1-D convolution over packed sequences of any lengths.

    .. math::
        x'_i = b + \sum_k W_k x_{i + k - K // 2}

    In a causal sequence, the window ends at :math:`i`. Given the sequences' segments, it runs a fused kernel.
    Given an `edge_index` whose `edge_type` is :math:`k`, it uses message passing. The weights and the result
    are the same.

    Args:
        in_channels: The size of each input row.
        out_channels: The size of each output row.
        window: The kernel size, :math:`K`.

    Example:
        >>> from cograph import to_graph
        >>> from cograph.data import POINT_LAG
        >>> from cograph.transforms import AddMoments
        >>> graph = AddMoments(2)(to_graph(time=[0.0, 0.5, 2.0], variate=[0, 1, 0], value=[0.3, -1.2, 0.8]))
        >>> LagConv(1, 8)(graph["point"].x, **graph[POINT_LAG]).shape
        torch.Size([3, 8])
    """

    def __init__(self, in_channels: int, out_channels: int, window: int = DEFAULT_WINDOW) -> None:
        super().__init__(in_channels, out_channels, window)

    def forward(self, x: Tensor, edge_index: Tensor | Segments, edge_type: OptTensor = None) -> Tensor:
        """Convolve each sequence.

        Args:
            x: The node features, `[N, in_channels]`. With segments, they are sorted by sequence and time.
            edge_index: The segments (`runs`) of `series_of` or `moments_of`, or the `[2, E]` edges of
                `POINT_LAG` or `MOMENT_LAG`.
            edge_type: With edges, the position of each source in its target's window, `[E]`.

        Returns:
            The output, `[N, out_channels]`.

        Raises:
            InputError: If `edge_index` is invalid, or is a tensor and `edge_type` is missing.
        """
        if not isinstance(edge_index, Segments):
            return self.pass_messages(x, edge_index, edge_type, edge_weight=None, num_targets=len(x))
        carry = get_state_carry()
        if carry is None:
            return convolve_segments(x, self.weight, self.bias, edge_index)
        return F.linear(_gather_windows(carry, x, self.num_types), self.weight.flatten(1), self.bias)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.in_channels}, {self.out_channels}, window={self.num_types})"


class LagBlock(Module):
    r"""A pre-norm residual block: :math:`x + \mathrm{ReLU}(\mathrm{LagConv}(\mathrm{LayerNorm}(x)))`.

    Args:
        channels: The size of each input and output row.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.norm = PointNorm()
        self.conv = LagConv(channels, channels)

    def forward(self, x: Tensor, edge_index: Tensor | Segments, edge_type: OptTensor = None) -> Tensor:
        """Apply the block.

        Args:
            x: The node features, `[N, channels]`.
            edge_index: The segments or the `[2, E]` edges, as for `LagConv`.
            edge_type: With edges, the position of each source in its target's window, `[E]`.

        Returns:
            The updated features, `[N, channels]`.
        """
        return x + self.conv(self.norm(x), edge_index, edge_type).relu_()


def _gather_windows(carry: StateCarry, x: Tensor, window: int) -> Tensor:
    """Return the causal windows, `[N, window * channels]`, and keep the end of each series in the state."""
    window_rows, final_rows = _find_window_rows(carry, window)
    key = carry.allocate_key("lag")
    rows = torch.cat([x, carry.read_tensor(key, x, final_rows.size(0), x.size(1))])
    carry.write_tensor(key, rows.index_select(0, final_rows))
    return rows.index_select(0, window_rows).view(x.size(0), window * x.size(1))


@cache_per_forward
def _find_window_rows(carry: StateCarry, window: int) -> tuple[Tensor, Tensor]:
    """Return the rows of each point's window, and the last `window - 1` rows of each series, both flat.

    The `N` new rows are followed by the state's `window - 1` rows for each series.
    """
    series_index, ptr, _ = carry.series.segments
    offsets = torch.arange(1 - window, 1, device=ptr.device)
    earlier_stop = carry.num_points + (window - 1) * torch.arange(1, carry.num_series + 1, device=ptr.device)
    start = ptr[:-1].unsqueeze(1)
    shift = earlier_stop.unsqueeze(1) - start

    window_rows = torch.arange(carry.num_points, device=ptr.device).unsqueeze(1) + offsets
    window_rows += (window_rows < start.index_select(0, series_index)) * shift.index_select(0, series_index)
    final_rows = ptr[1:].unsqueeze(1) + offsets[:-1]
    final_rows += (final_rows < start) * shift
    return window_rows.flatten(), final_rows.flatten()

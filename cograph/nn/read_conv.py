"""Interpolation of point features onto a regular time grid."""

import torch
from torch import Tensor
from torch_geometric.typing import OptTensor

from cograph.nn.typed_conv import TypedConv
from cograph.ops import ResamplingIndex, resample_points


class ReadConv(TypedConv):
    r"""Interpolate every variate at the nodes of a time grid (`"moment"` nodes), and apply a linear layer.

    .. math::
        x'_m = b + W c_m + \sum_j w_{jm} W_{\mathrm{variate}(j)} x_j

    The weights :math:`w` interpolate sparse points and average dense ones, and the coverage :math:`c`
    indicates which applies. Given the result of `readings_of`, it runs a fused kernel. Given an `edge_index`,
    it uses message passing. The parameters and the result are the same.

    Args:
        in_channels: The size of each point's features.
        out_channels: The size of each grid node's output.
        num_variates: The number of variates, `V`.

    Example:
        >>> from cograph import to_graph
        >>> from cograph.data import READ
        >>> from cograph.transforms import AddMoments
        >>> graph = AddMoments(2)(to_graph(time=[0.0, 0.5, 2.0], variate=[0, 1, 0], value=[0.3, -1.2, 0.8]))
        >>> conv = ReadConv(1, 8, num_variates=2)
        >>> conv((graph["point"].x, graph["moment"].x), **graph[READ]).shape
        torch.Size([3, 8])
    """

    def __init__(self, in_channels: int, out_channels: int, num_variates: int) -> None:
        super().__init__(in_channels, out_channels, num_variates)
        self.lin_coverage = torch.nn.Linear(2 * num_variates, out_channels, bias=False)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Reset all learnable parameters."""
        super().reset_parameters()
        bound = (self.num_types * self.in_channels) ** -0.5
        torch.nn.init.uniform_(self.lin_coverage.weight, -bound, bound)

    def forward(
        self,
        x: tuple[Tensor, Tensor],
        edge_index: Tensor | ResamplingIndex,
        edge_type: OptTensor = None,
        edge_weight: OptTensor = None,
    ) -> Tensor:
        """Compute the features of `M` grid nodes.

        Args:
            x: The point features, `[N, in_channels]`, and the coverage of the grid nodes, `[M, 2 * V]`. For
                the fused kernel, the points are sorted by series.
            edge_index: The result of `readings_of`, or the `[2, E]` edges of `READ`.
            edge_type: With edges, the variate of each source point, `[E]`.
            edge_weight: With edges, the interpolation weights, `[E]`.

        Returns:
            The output, `[M, out_channels]`.

        Raises:
            InputError: If `edge_index` is invalid, or is a tensor and `edge_type` is missing.
        """
        point_features, coverage = x
        if isinstance(edge_index, ResamplingIndex):
            out = self.apply_weights(resample_points(point_features, edge_index))
        else:
            out = self.pass_messages(point_features, edge_index, edge_type, edge_weight, len(coverage))
        return out + self.lin_coverage(coverage.to(point_features.dtype))

    def __repr__(self) -> str:
        sizes = f"{self.in_channels}, {self.out_channels}, num_variates={self.num_types}"
        return f"{type(self).__name__}({sizes})"

"""Linear message passing with separate weights for each edge type."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.typing import OptTensor
from torch_geometric.utils import scatter

from cograph.errors import InputError
from cograph.nn.conv import BaseConv, check_edge_index


class TypedConv(BaseConv):
    r"""The base class of `LagConv` and `ReadConv`.

    .. math::
        x'_i = b + \sum_{j \in N(i)} w_{ji} W_{\mathrm{type}(j, i)} x_j
    """

    def __init__(self, in_channels: int, out_channels: int, num_types: int) -> None:
        super().__init__(aggr="sum", node_dim=0)
        self.in_channels = in_channels
        self.out_channels = out_channels
        self.num_types = num_types
        self.weight = torch.nn.Parameter(torch.empty(out_channels, num_types, in_channels))
        self.bias = torch.nn.Parameter(torch.empty(out_channels))
        TypedConv.reset_parameters(self)  # a subclass has not created its parameters yet

    def reset_parameters(self) -> None:
        """Reset all learnable parameters."""
        super().reset_parameters()
        bound = 1 / math.sqrt(self.num_types * self.in_channels)
        torch.nn.init.uniform_(self.weight, -bound, bound)
        torch.nn.init.zeros_(self.bias)

    def pass_messages(
        self, x: Tensor, edge_index: Tensor, edge_type: OptTensor, edge_weight: OptTensor, num_targets: int
    ) -> Tensor:
        """Map `[num_sources, in_channels]` to `[num_targets, out_channels]` along explicit edges."""
        check_edge_index(edge_index)
        if edge_type is None:
            raise InputError(f"{type(self).__name__} requires edge_type when edge_index is a tensor.")
        size = (len(x), num_targets)
        sums_by_type = self.propagate(
            edge_index, x=x, edge_type=edge_type, edge_weight=edge_weight, size=size
        )
        return self.apply_weights(sums_by_type)

    def apply_weights(self, sums_by_type: Tensor) -> Tensor:
        """Map `[num_targets, num_types, in_channels]` to `[num_targets, out_channels]`."""
        return F.linear(sums_by_type.flatten(1), self.weight.flatten(1), self.bias)

    def message(self, x_j: Tensor, edge_weight: OptTensor) -> Tensor:
        """Weight the features of each edge's source."""
        return x_j if edge_weight is None else x_j * edge_weight.unsqueeze(1)

    def aggregate(self, inputs: Tensor, index: Tensor, edge_type: Tensor, dim_size: int) -> Tensor:
        """Sum the messages by target and edge type, into `[num_targets, num_types, in_channels]`."""
        sums = scatter(inputs, index * self.num_types + edge_type, 0, dim_size * self.num_types)
        return sums.view(dim_size, self.num_types, self.in_channels)

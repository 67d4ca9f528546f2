"""The linear layer for point features."""

import torch_geometric
from torch import Tensor

from cograph.ops.linear import linear


class Linear(torch_geometric.nn.Linear):
    """PyG's `Linear` with a bias, using a matrix product that is twice as fast on some AMD processors."""

    def forward(self, x: Tensor) -> Tensor:
        """Map `[N, in_channels]` to `[N, out_channels]`."""
        return linear(x, self.weight, self.bias)

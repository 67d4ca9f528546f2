"""The initial embedding of each point: equations (1a) to (1c) and (2)."""

import math
from itertools import pairwise

import torch
from torch import Tensor

from cograph.nn.linear import Linear
from cograph.nn.module import Module
from cograph.ops import grouped_linear
from cograph.ops.gather import select_repeated_rows


class ZeroEmbedding(torch.nn.Embedding):
    """An embedding table initialised to zero, so that a rare variate starts as an average one."""

    def reset_parameters(self) -> None:
        """Set all rows to zero."""
        torch.nn.init.zeros_(self.weight)


class VariateLinear(Module):
    """A linear layer with separate weights for each variate."""

    def __init__(self, num_variates: int, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.weight = torch.nn.Parameter(torch.empty(num_variates, in_channels, out_channels))
        self.bias = torch.nn.Parameter(torch.empty(num_variates, out_channels))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Apply Kaiming's uniform initialisation."""
        bound = 1 / math.sqrt(self.weight.size(1))
        torch.nn.init.uniform_(self.weight, -math.sqrt(6) * bound, math.sqrt(6) * bound)
        torch.nn.init.uniform_(self.bias, -bound, bound)

    def forward(self, x: Tensor, variate: Tensor) -> Tensor:
        """Map `[N, in_channels]` to `[N, out_channels]`, using the weights of `variate[i]` for row `i`."""
        return grouped_linear(x, self.weight, self.bias, variate)

    def extra_repr(self) -> str:
        """Return the sizes for `repr`."""
        return ", ".join(map(str, self.weight.shape))


class VariateMLP(Module):
    """The measurement encoder of equation (1a): an MLP with separate weights for each variate.

    Args:
        num_variates: The number of variates.
        in_channels: The size of each input row.
        out_channels: The size of each output row, and of the hidden layers.
        num_layers: The number of linear layers, which have ReLUs between them.

    Example:
        >>> mlp = VariateMLP(num_variates=2, in_channels=1, out_channels=8)
        >>> mlp(torch.randn(3, 1), variate=torch.tensor([0, 1, 0])).shape
        torch.Size([3, 8])
    """

    def __init__(self, num_variates: int, in_channels: int, out_channels: int, num_layers: int = 3) -> None:
        super().__init__()
        sizes = [in_channels] + [out_channels] * num_layers
        self.layers = torch.nn.ModuleList(VariateLinear(num_variates, *pair) for pair in pairwise(sizes))

    def forward(self, x: Tensor, variate: Tensor) -> Tensor:
        """Compute equation (1a), the measurement embedding.

        Args:
            x: The measurements, `[N, in_channels]`.
            variate: The variate index of each row, `[N]`.

        Returns:
            The embeddings, `[N, out_channels]`.
        """
        for depth, layer in enumerate(self.layers):
            x = layer(x.relu() if depth > 0 else x, variate)
        return x


class TimeCode(Module):
    r"""The sinusoidal time encoding of equation (2).

    .. math::
        u_{2k} = \sin(t / 10000^{2k / \psi}), \quad u_{2k + 1} = \cos(t / 10000^{2k / \psi})

    Args:
        channels: The size of the code, :math:`\psi`.

    Example:
        >>> TimeCode(4)(torch.zeros(1, dtype=torch.float64))
        tensor([[0., 1., 0., 1.]])
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.channels = channels

    def forward(self, time: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
        """Compute equation (2), the time code of equation (1b).

        Args:
            time: The times, `[N]`. Large ones, such as Unix seconds, must be float64.
            dtype: The dtype of the result.

        Returns:
            The codes, `[N, channels]`.
        """
        exponent = torch.arange(0, self.channels, 2, dtype=torch.float64, device=time.device) / self.channels
        frequency = 10000.0**-exponent / math.tau
        # Remove whole periods in float64, because float32 cannot distinguish nearby Unix seconds.
        period_fraction = (time.unsqueeze(1) * frequency).frac_()
        phase = period_fraction.to(dtype).mul_(math.tau)
        interleaved = torch.stack([phase.sin(), phase.cos()], dim=2).flatten(1)
        return interleaved[:, : self.channels]  # an odd size has no last cosine

    def extra_repr(self) -> str:
        """Return the size for `repr`."""
        return str(self.channels)


class PointEmbedding(Module):
    r"""The variate-time embedding of equations (1a) to (1c).

    .. math::
        h = v \oplus \mathrm{Linear}(e \oplus u)

    Here :math:`e` is the measurement embedding, :math:`u` the time code and :math:`v` the variate code.

    Args:
        num_variates: The number of variates.
        in_channels: The size of each measurement.
        hidden_channels: The size of :math:`e`, and of the linear layer's output.
        variate_channels: The size of :math:`v`.
        time_channels: The size of :math:`u`.
        num_layers: The depth of the measurement MLP.
        time_encoding: Whether to include :math:`u`.
        variate_encoding: Whether to learn :math:`v`. Otherwise it is zero, so the output size is unchanged.

    Example:
        >>> embedding = PointEmbedding(2, 1, 8, variate_channels=4, time_channels=6, num_layers=2)
        >>> time = torch.tensor([0.0, 0.5, 2.0], dtype=torch.float64)
        >>> embedding(torch.randn(3, 1), time, variate=torch.tensor([0, 1, 0])).shape
        torch.Size([3, 12])
    """

    def __init__(
        self,
        num_variates: int,
        in_channels: int,
        hidden_channels: int,
        variate_channels: int,
        time_channels: int,
        num_layers: int,
        time_encoding: bool = True,
        variate_encoding: bool = True,
    ) -> None:
        super().__init__()
        self.variate_channels = variate_channels
        self.measurement = VariateMLP(num_variates, in_channels, hidden_channels, num_layers)
        self.time_code = TimeCode(time_channels) if time_encoding else None
        self.variate_embedding = (
            torch.nn.Embedding(num_variates, variate_channels) if variate_encoding else None
        )
        self.lin = Linear(hidden_channels + (time_channels if time_encoding else 0), hidden_channels)

    def forward(self, x: Tensor, time: Tensor, variate: Tensor) -> Tensor:
        """Compute equations (1a), (1b) and (1c).

        Args:
            x: The measurements, `[N, in_channels]`.
            time: Their times, `[N]`.
            variate: Their variate indices, `[N]`.

        Returns:
            The embeddings, `[N, variate_channels + hidden_channels]`.
        """
        hidden = self.measurement(x, variate)  # (1a): e
        if self.time_code is not None:
            hidden = torch.cat([hidden, self.time_code(time, x.dtype).to(hidden.dtype)], dim=1)  # (1b): u
        if self.variate_embedding is None:
            variate_code = x.new_zeros(x.size(0), self.variate_channels)
        else:
            variate_code = select_repeated_rows(self.variate_embedding.weight, variate)  # (1b): v
        return torch.cat([variate_code, self.lin(hidden)], dim=1)  # (1c): h

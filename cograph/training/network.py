"""The interface that the training loop requires of a network."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Protocol, Self

import torch
from torch import Tensor
from torch.nn import Parameter
from torch_geometric.data import HeteroData


class TrainableNetwork(Protocol):
    """A `torch.nn.Module` with `M` output heads, each of which is trained on its own loss."""

    def __call__(self, graph: HeteroData, /) -> Tensor:
        """Return the combined output of the heads, `[n, ...]`."""

    def forward_heads(self, graph: HeteroData, /) -> Tensor:
        """Return the output of each head, `[M, n, ...]`."""

    def get_hidden_weights(self) -> list[Tensor]:
        """Return the weights that Muon optimizes. It is called only if Muon has a learning rate."""

    def prepare(self, batches: Iterable[HeteroData], /) -> None:
        """Initialize data-dependent buffers."""

    # A protocol cannot inherit from `torch.nn.Module`, so it repeats the methods that training uses.
    def parameters(self) -> Iterator[Parameter]:
        """See `torch.nn.Module.parameters`."""

    def named_parameters(self) -> Iterator[tuple[str, Parameter]]:
        """See `torch.nn.Module.named_parameters`."""

    def buffers(self) -> Iterator[Tensor]:
        """See `torch.nn.Module.buffers`."""

    def state_dict(self, *, prefix: str = "") -> dict[str, Tensor]:
        """See `torch.nn.Module.state_dict`."""

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> object:
        """See `torch.nn.Module.load_state_dict`."""

    def train(self, mode: bool = True) -> Self:
        """See `torch.nn.Module.train`."""

    def eval(self) -> Self:
        """See `torch.nn.Module.eval`."""

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """See `torch.nn.Module.requires_grad_`."""

    def to(self, device: torch.device | str, /) -> Self:
        """See `torch.nn.Module.to`."""

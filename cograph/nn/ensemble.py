"""An ensemble of independent networks."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from cograph.data import ranges_of
from cograph.data.causal_state import CausalState
from cograph.data.memo import with_forward_cache
from cograph.data.state_carry import run_with_state
from cograph.nn.module import Module
from cograph.nn.predictor import CoFormerPredictor


class Ensemble(Module):
    """A weighted mean of predictors that share no parameters. Their embeddings are concatenated.

    The weights are a buffer, and are initially equal. The neighbour search runs once for all networks.

    Args:
        networks: The predictors, whose outputs must have the same shape.

    Example:
        >>> from cograph import to_graph
        >>> from cograph.nn import SummaryReadout
        >>> graph = to_graph(time=[0.0, 0.5, 2.0], variate=[0, 1, 0], value=[0.3, -1.2, 0.8])
        >>> ensemble = Ensemble(CoFormerPredictor(None, SummaryReadout(2, 0, 3)) for _ in range(2))
        >>> ensemble(graph).shape
        torch.Size([1, 3])
    """

    member_weights: Tensor  # [num_networks] weights that sum to 1

    def __init__(self, networks: Iterable[CoFormerPredictor]) -> None:
        super().__init__()
        self.networks: Any = torch.nn.ModuleList(networks)  # `ModuleList` has no element type
        self.register_buffer("member_weights", torch.ones(len(self.networks)) / len(self.networks))

    @with_forward_cache
    def forward(
        self,
        graph: HeteroData,
        *,
        initial_state: CausalState | None = None,
        output_final_state: bool = False,
    ) -> Tensor | tuple[Tensor, CausalState]:
        """Compute the weighted mean of the networks' outputs.

        Args:
            graph: A graph or a batch with `G` observations.
            initial_state: The `CausalState` of earlier points, which the graph's points continue.
            output_final_state: Whether to return `(output, final_state)`.

        Returns:
            `[G, out_channels]`, or `[Q, out_channels]` if the readouts predict at queries.
        """
        if initial_state is not None or output_final_state:
            num_variates = self.networks[0].readout.num_variates
            return run_with_state(self, graph, num_variates, initial_state, output_final_state)
        ranges = ranges_of(graph)  # passed explicitly, because `torch.compile` disables the per-pass cache
        outputs = torch.stack([network(graph, ranges) for network in self.networks], dim=2)
        return (outputs * self.member_weights).sum(2)

    @with_forward_cache
    def forward_heads(self, graph: HeteroData) -> Tensor:
        """Return the outputs of all heads of all networks, `[num_heads, G, out_channels]`."""
        ranges = ranges_of(graph)
        return torch.cat([network.forward_heads(graph, ranges) for network in self.networks])

    @with_forward_cache
    def embed(self, graph: HeteroData) -> Tensor:
        """Return the concatenated embeddings of each observation, `[G, channels]`."""
        ranges = ranges_of(graph)
        return torch.cat([network.embed(graph, ranges) for network in self.networks], dim=1)

    @with_forward_cache
    def encoder(self, graph: HeteroData) -> Tensor:
        """Return the concatenated point features, `[N, channels]`, like `CoFormerPredictor.encoder`."""
        ranges = ranges_of(graph)
        features = [network.encoder(graph, ranges) for network in self.networks if network.encoder]
        return torch.cat(features, dim=1)

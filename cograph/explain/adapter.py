"""Adapter that gives a CoFormer network the call signature of PyG's explainers."""

import copy
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import HeteroData
from torch_geometric.nn import MessagePassing
from torch_geometric.typing import EdgeType

from cograph.data import POINT, relations
from cograph.nn import CoFormerPredictor, Ensemble
from cograph.ops import Ranges, ranges_to_edges


class ExplainerModel(torch.nn.Module):
    """A network bound to one graph or batch, called as `model(x_dict, edge_index_dict)`.

    Pass it to `torch_geometric.explain.Explainer`, and call the explainer with this module's `x_dict` and
    `edge_index_dict`. Times, variates and static features stay as they are in `graph`. All edges are
    materialised, so keep the graph small.

    Args:
        network: The network to explain. It is copied, so an explainer's masks and gradients never reach
            the original.
        graph: A graph or a batch. Relations without an `edge_index` get the edges of its neighbour rule.
        scale: Multiplies the `[num_graphs, out_channels]` outputs, to apply a calibration or a target's
            units. A number, or one value for each output.
        bias: Added to the scaled outputs. A number, or one value for each output.

    Attributes:
        x_dict: `{"point": x}`, where `x` has shape `[num_points, in_channels]`.
        edge_index_dict: The `[2, num_edges]` edges of each relation that the network attends over.
    """

    def __init__(
        self, network: CoFormerPredictor | Ensemble, graph: HeteroData, scale: Any = 1.0, bias: Any = 0.0
    ) -> None:
        super().__init__()
        network = copy.deepcopy(network).requires_grad_(False)
        convs_by_relation = _group_attention_convs(network)
        # PyG's explainers infer a layer's relation from the first name under which it is registered, so
        # `relations` must be assigned before `network`.
        self.relations = torch.nn.ModuleDict(
            {"__".join(relation): torch.nn.ModuleList(convs) for relation, convs in convs_by_relation.items()}
        )
        self.network = network
        self.graph = graph

        attention_modules = set(self.relations.modules())
        for module in network.modules():
            if isinstance(module, MessagePassing) and module not in attention_modules:
                module.explain = False  # pooling, lag and time grid layers belong to neither relation

        x = graph[POINT].x
        self.scale = x.new_tensor(scale)
        self.bias = x.new_tensor(bias)
        self.x_dict = {POINT: x}
        self.edge_index_dict = {
            relation: ranges_to_edges(edges) if isinstance(edges, Ranges) else edges
            for relation, edges in relations(graph).items()
            if relation in convs_by_relation
        }
        self.eval()

    def forward(self, x_dict: dict[str, Tensor], edge_index_dict: dict[EdgeType, Tensor]) -> Tensor:
        """Run the network on the bound graph with its point features and edges replaced.

        Args:
            x_dict: `{"point": x}`, where `x` has shape `[num_points, in_channels]`.
            edge_index_dict: The `[2, num_edges]` edges of each relation.

        Returns:
            `scale * output + bias`, of shape `[num_graphs, out_channels]`.
        """
        graph = copy.copy(self.graph)
        graph[POINT].x = x_dict[POINT]
        for relation, edge_index in edge_index_dict.items():
            graph[relation].edge_index = edge_index
        return self.scale * self.network(graph) + self.bias


def _group_attention_convs(network: CoFormerPredictor | Ensemble) -> dict[EdgeType, list[Any]]:
    """Return the attention layers of all encoders in `network`, grouped by their relation."""
    predictors = network.networks if isinstance(network, Ensemble) else [network]
    encoders = [predictor.encoder for predictor in predictors if predictor.encoder]
    convs_by_relation: dict[EdgeType, list[Any]] = {}
    for encoder in encoders:
        for block, relation in zip(encoder.blocks, encoder.block_relations, strict=True):
            convs_by_relation.setdefault(relation, []).append(block.attention)
    return convs_by_relation

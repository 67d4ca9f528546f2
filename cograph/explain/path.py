"""Scores and gradients at samples of the linear paths from a baseline to the graphs of a batch."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from cograph.data import POINT
from cograph.data.points import split_into_chunks
from cograph.explain.selection import select_graphs
from cograph.nn.readout_inputs import get_static_features

ScoreFunction = Callable[[HeteroData], Tensor]  # maps a batch to `[num_graphs]` scores


class _Gradients(NamedTuple):
    """The gradients of consecutive samples, times the inputs' differences from the baseline."""

    point_index: Tensor  # [num_copied_points] each sample has its own copy of a graph's points
    sample_index: Tensor  # [num_copied_points]
    points: Tensor  # [num_copied_points, channels] of `x`, and then of the features


class PathSamples:
    """Evaluates `score` on the paths, and keeps every sample so that a finer quadrature can reuse it.

    Args:
        score: The function to differentiate.
        batch: The end of the paths.
        baseline: Their start.
        batch_points: The approximate number of points in one call of `score`.

    Attributes:
        scores: `[num_samples]` the float64 score at each sample.
        slopes: `[num_samples]` its derivative along the path.
    """

    def __init__(
        self, score: ScoreFunction, batch: HeteroData, baseline: HeteroData, batch_points: int
    ) -> None:
        self._score = score
        self._batch = batch
        self._batch_points = batch_points
        self._x = _concat_point_inputs(batch, batch)
        self._baseline_x = _concat_point_inputs(baseline, batch)
        self._static = get_static_features(batch)
        self._baseline_static = get_static_features(baseline)
        self.scores = self.slopes = self._x.new_zeros(0, dtype=torch.float64)
        self._graph_index = batch[POINT].batch[:0]
        self._static_gradients = self._static[:0].double()
        self._gradients: list[_Gradients] = []

    def add_samples(self, graph_index: Tensor, alpha: Tensor) -> Tensor:
        """Evaluate each graph of `graph_index` at its `alpha`, from 0 to 1, and return the sample indices."""
        first_sample = len(self.scores)
        point_counts = self._batch[POINT].ptr.diff()[graph_index].cpu().numpy()
        for indices in split_into_chunks(point_counts + 1, self._batch_points):
            self._evaluate_samples(graph_index[indices], alpha[indices])
        return torch.arange(first_sample, len(self.scores), device=alpha.device)

    def sum_gradients(self, weights: Tensor) -> tuple[Tensor, Tensor]:
        """Return the float64 contributions, given the quadrature's `[num_samples]` weights.

        They are `[num_points, channels]` for `x` and the features, and `[num_graphs, num_static]`.
        """
        points = torch.zeros_like(self._x, dtype=torch.float64)
        for point_index, sample_index, gradients in self._gradients:
            points.index_add_(0, point_index, gradients * weights[sample_index, None])
        static = torch.zeros_like(self._static, dtype=torch.float64)
        return points, static.index_add_(0, self._graph_index, self._static_gradients * weights[:, None])

    @torch.enable_grad()
    def _evaluate_samples(self, graph_index: Tensor, alpha: Tensor) -> None:
        graphs, point_index = select_graphs(self._batch, graph_index)
        points = graphs[POINT]
        alpha = alpha.to(self._x.dtype).unsqueeze(1)
        x_ends = self._baseline_x[point_index], self._x[point_index]
        static_ends = self._baseline_static[graph_index], self._static[graph_index]
        x = torch.lerp(*x_ends, alpha[points.batch]).requires_grad_()
        static = torch.lerp(*static_ends, alpha).requires_grad_()
        value_channels = points.x.size(1)
        points.x = x[:, :value_channels].contiguous()
        if "features" in points:
            points.features = x[:, value_channels:]
        if static.size(1):
            graphs.static = static

        scores = self._score(graphs)
        # The sum of the inputs gives a gradient of zero to one that the score does not use.
        total = scores.sum() + 0 * (x.sum() + static.sum())
        x_gradient, static_gradient = torch.autograd.grad(total, (x, static))
        # The baseline has no weight, and its gradient need not exist.
        x_gradient = (x_gradient * (x_ends[1] - x_ends[0])).where(alpha[points.batch] > 0, 0.0)
        static_gradient = (static_gradient * (static_ends[1] - static_ends[0])).where(alpha > 0, 0.0).double()
        slopes = static_gradient.sum(1).index_add(0, points.batch, x_gradient.double().sum(1))

        self._gradients.append(_Gradients(point_index, points.batch + len(self.scores), x_gradient))
        self._static_gradients = torch.cat([self._static_gradients, static_gradient])
        self._graph_index = torch.cat([self._graph_index, graph_index])
        self.scores = torch.cat([self.scores, scores.detach().double()])
        self.slopes = torch.cat([self.slopes, slopes])


def _concat_point_inputs(graphs: HeteroData, input_graphs: HeteroData) -> Tensor:
    """Return `x` and any `features` of `graphs`, which default to those of `input_graphs`."""
    x = graphs[POINT].x
    if "features" not in input_graphs[POINT]:
        return x.detach()
    features = graphs[POINT].get("features", input_graphs[POINT].features)
    return torch.cat([x, features.to(x.dtype).nan_to_num()], dim=1).detach()

"""Linear continuation of a regressor's predictions beyond the training range of its inputs.

A network saturates there. So an input that is out of range is shifted back to the edge of the range, and the
shift is multiplied by the slope of a linear regression and added to the output. Inputs within the range, and
inputs with no linear effect, are left as they are.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.data import HeteroData

from cograph.data import POINT, find_latest_at_queries, series_of
from cograph.data.graph import get_graph_attributes
from cograph.data.memo import with_forward_cache
from cograph.data.point_source import shift_values
from cograph.data.queries import QUERY
from cograph.nn.readout_inputs import get_query_static_features
from cograph.nn.running_encoder import gather_rows
from cograph.postprocessing.row_summaries import RowSummaries, compute_point_levels
from cograph.preprocessing import Preprocessor, Scaler

MAX_SELECTED_INPUTS = 32
MIN_ROWS_PER_INPUT = 5
MIN_EXPLAINED_FRACTION = 0.005  # of the target's variance, because rows of one recording are dependent


@dataclass
class LinearExtrapolation:
    """The training range and the slopes of `C` inputs: the level of each variate, then the static features.

    Attributes:
        lower: `[C]` the smallest scaled value in training.
        upper: `[C]` the largest.
        slopes: `[C, targets]` the effect on each standardised target, which is 0 for most inputs.
        is_rank: `[C]` whether the input is scaled by rank. Its slope is then that of its z-score.
    """

    lower: np.ndarray
    upper: np.ndarray
    slopes: np.ndarray
    is_rank: np.ndarray

    @classmethod
    def fit(cls, summaries: RowSummaries, targets: np.ndarray, preprocessor: Preprocessor) -> Self:
        """Fit to the summaries of training rows and their `[Q, targets]` standardised targets."""
        inputs = _get_inputs(summaries).double().numpy()
        lower = inputs.min(0)
        upper = inputs.max(0)
        is_rank = np.zeros(inputs.shape[1], bool)
        for start, scaler in _get_rank_scalers(preprocessor):
            for index, (scores, knots) in enumerate(zip(scaler.scores, scaler.knots, strict=True)):
                column = start + index
                is_rank[column] = True
                lower[column] = scores[0]
                upper[column] = scores[-1]
                inputs[:, column] = np.interp(inputs[:, column], scores, knots) / scaler.scale[index]
        slopes = np.stack([_fit_sparse_slopes(inputs, target) for target in targets.T], axis=1)
        return cls(lower, upper, slopes, is_rank)

    @with_forward_cache
    def run_network(
        self, network: Callable[[HeteroData], Tensor], graph: HeteroData, num_variates: int, is_causal: bool
    ) -> Tensor:
        """Return the `[Q, targets]` outputs of `network`, continued linearly beyond the training range."""
        if not self.slopes.any():
            return network(graph)
        points = graph[POINT]
        series = series_of(graph, num_variates)
        level = compute_point_levels(graph, series, is_causal)
        shift = self._compute_excess(series.restore_order(level), points.variate)

        shifted = shift_values(graph, shift, num_variates)
        static_columns = slice(num_variates, None)
        if "static" in get_graph_attributes(graph):
            shifted.static = graph.static - self._compute_excess(graph.static, static_columns)
        if QUERY in graph.node_types and "static" in graph[QUERY]:
            query_static = graph[QUERY].static
            shifted[QUERY].static = query_static - self._compute_excess(query_static, static_columns)

        latest = find_latest_at_queries(graph, series)
        latest_level = gather_rows(level.unsqueeze(1), latest.point).squeeze(2)
        static = get_query_static_features(graph, latest.batch)
        excess = self._compute_excess(torch.cat([latest_level, static], dim=1), slice(None))
        excess = excess * F.pad(latest.point >= 0, (0, static.size(1)), value=True)
        # Beyond the training range, a rank score grows as the inverse hyperbolic sine of the z-score.
        is_rank = torch.as_tensor(self.is_rank, device=excess.device)
        excess = excess.where(~is_rank, (excess * is_rank).sinh())
        return network(shifted) + excess @ excess.new_tensor(self.slopes)

    def _compute_excess(self, x: Tensor, columns: Tensor | slice) -> Tensor:
        """Return how far `x` lies beyond the range of its `columns`, or 0 for a column without a slope."""
        has_slope = self.slopes.any(axis=1)
        lower = x.new_tensor(np.where(has_slope, self.lower, -np.inf))
        upper = x.new_tensor(np.where(has_slope, self.upper, np.inf))
        return x - x.clamp(lower[columns], upper[columns])


def _get_inputs(summaries: RowSummaries) -> Tensor:
    return torch.cat([summaries.level, summaries.static], dim=1)


def _get_rank_scalers(preprocessor: Preprocessor) -> list[tuple[int, Scaler]]:
    """Return each scaler that scales by rank, after the index of its first input."""
    variate_scaler = (0, preprocessor.scaler)
    static_scaler = (len(preprocessor.variates), preprocessor.static_encoder.scaler)
    by_scaling = {"standard": [], "robust": [static_scaler], "rank": [variate_scaler, static_scaler]}
    return by_scaling[preprocessor.scaling]


def _fit_sparse_slopes(inputs: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Return the `[C]` least-squares slopes after forward selection by the extended BIC."""
    row_count, input_count = inputs.shape
    inputs = inputs - inputs.mean(0)
    target = target - target.mean()
    min_relative_gain = -np.expm1(-np.log(row_count * input_count**2) / row_count)
    min_gain = MIN_EXPLAINED_FRACTION * (target @ target)

    selected = []
    residual = target
    remainders = inputs  # the parts of the inputs that are orthogonal to the selected ones
    for _ in range(min(MAX_SELECTED_INPUTS, row_count // MIN_ROWS_PER_INPUT)):
        squared_norms = np.square(remainders).sum(0) + 1e-6 * row_count
        gains = np.square(residual @ remainders) / squared_norms
        best = int(gains.argmax())
        if gains[best] <= max(min_gain, min_relative_gain * (residual @ residual)):
            break
        selected.append(best)
        direction = remainders[:, best] / np.sqrt(squared_norms[best])
        residual = residual - direction * (direction @ residual)
        remainders = remainders - np.outer(direction, direction @ remainders)

    slopes = np.zeros(input_count)
    slopes[selected] = np.linalg.lstsq(inputs[:, selected], target)[0]
    return slopes

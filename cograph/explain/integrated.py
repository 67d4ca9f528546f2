"""Integrated gradients for a batch of graphs, with adaptive subdivision of the path."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch_geometric.data import HeteroData
from torch_geometric.utils import scatter

from cograph.data import POINT
from cograph.errors import InputError
from cograph.explain.path import PathSamples, ScoreFunction
from cograph.explain.quadrature import Subintervals

SPLIT_ERROR_FRACTION = 0.3  # of a graph's largest error, from which a subinterval is bisected in a round
MAX_ROUNDS = 40
MAX_SUBINTERVALS = 400  # of one graph's path
RELATIVE_TOLERANCE = 0.01
ABSOLUTE_TOLERANCE = 1e-4  # covers the rounding error of a float32 output of about 1


class Attribution(NamedTuple):
    """The result of `integrated_gradients`, in float64.

    For each graph, `points` and `static` sum to `output - baseline`.

    Attributes:
        points: `[num_points]` contribution of each point.
        static: `[num_graphs, num_static]` contribution of each static feature.
        baseline: `[num_graphs]` score at the baseline.
        output: `[num_graphs]` score at the input.
        error: `[num_graphs]` difference between `output - baseline` and the integral, before correction.
        complete: `[num_graphs]` boolean mask of the graphs whose `error` is within the tolerance.
        features: `[num_points, num_features]` part of `points` that is due to each channel of the points'
            `features`. It has no columns if the batch has none.
    """

    points: Tensor
    static: Tensor
    baseline: Tensor
    output: Tensor
    error: Tensor
    complete: Tensor
    features: Tensor


def integrated_gradients(
    score: ScoreFunction,
    batch: HeteroData,
    baseline: HeteroData,
    *,
    tolerance: float = RELATIVE_TOLERANCE,
    batch_points: int = 20_000,
) -> Attribution:
    r"""Attribute each graph's change in `score` to its points' `x` and `features`, and to its `static`.

    The contribution of input $i$, for a score $f$ and a baseline $b$, is

    $$c_i = (x_i - b_i) \int_0^1 \partial_i f(b + \alpha (x - b)) \, d\alpha.$$

    Attention weights can change abruptly within a thousandth of the path, which a fixed quadrature would
    miss. The subintervals whose integral differs most from their change in $f$ are therefore bisected, until
    both the sum and the Euclidean norm of the differences are less than `tolerance` times the larger of
    $|f(x) - f(b)|$ and $\sum_i |c_i| / 4$. The second term applies where contributions cancel. Bisection
    stops at 400 subintervals of one graph. The remaining error is distributed in proportion to $|c_i|$.

    Args:
        score: Maps a batch to `[num_graphs]` scores. It may read any attribute of the batch, and must treat
            the graphs independently.
        batch: A batch with no explicit edges.
        baseline: The same batch with the baseline's `x`, `features` and `static`.
        tolerance: The relative tolerance of the integral.
        batch_points: The approximate number of points in one call of `score`, over all graphs and steps.

    Returns:
        The contributions, the scores at both ends of the path, and the integration error of each graph.

    Raises:
        InputError: If `batch` has explicit edges or is not a batch, or if the shape of `x` differs between
            `batch` and `baseline`.

    Example:
        >>> import copy
        >>> from torch_geometric.utils import scatter
        >>> from cograph import Observations
        >>> batch = Observations.from_dense([[[1.0], [2.0]]]).collate([0])
        >>> baseline = copy.copy(batch)
        >>> baseline["point"].x = 0 * batch["point"].x
        >>> def sum_squares(batch):
        ...     return scatter(batch["point"].x[:, 0] ** 2, batch["point"].batch)
        >>> integrated_gradients(sum_squares, batch, baseline).points.round(decimals=3).tolist()
        [1.0, 4.0]
    """
    if batch.edge_types or "ptr" not in batch[POINT] or batch[POINT].x.shape != baseline[POINT].x.shape:
        raise InputError(
            "`batch` and `baseline` must be batches with the same shape of `x` and no explicit edges."
        )
    point_graph_index = batch[POINT].batch
    num_graphs = len(batch[POINT].ptr) - 1
    samples = PathSamples(score, batch, baseline, batch_points)
    subintervals = Subintervals.cover_paths(samples, num_graphs, point_graph_index.device)
    path_scores = samples.scores[subintervals.sample_index].unflatten(0, (num_graphs, -1))
    baseline_score = path_scores[:, 0, 0]
    output_score = path_scores[:, -1, -1]

    for round_index in range(MAX_ROUNDS + 1):
        graph_index, _, sample_index = subintervals
        weights = subintervals.compute_weights()
        sample_weights = scatter(weights.flatten(), sample_index.flatten(), 0, len(samples.scores))
        channel_contributions, static_contributions = samples.sum_gradients(sample_weights)
        point_contributions = channel_contributions.sum(1)
        l1_norm = scatter(point_contributions.abs(), point_graph_index, 0, num_graphs)
        l1_norm = l1_norm + static_contributions.abs().sum(1)
        error_scale = torch.maximum((output_score - baseline_score).abs(), l1_norm / 4)
        max_error = tolerance * error_scale + ABSOLUTE_TOLERANCE

        start_score, _, stop_score = samples.scores[sample_index].unbind(1)
        subinterval_error = stop_score - start_score - (weights * samples.slopes[sample_index]).sum(1)
        error = scatter(subinterval_error, graph_index, 0, num_graphs)
        error_norm = scatter(subinterval_error.square(), graph_index, 0, num_graphs).sqrt()
        needs_refinement = torch.maximum(error.abs(), error_norm) > max_error
        needs_refinement &= graph_index.bincount(minlength=num_graphs) < MAX_SUBINTERVALS
        if round_index == MAX_ROUNDS or not needs_refinement.any():
            break
        largest_error = scatter(subinterval_error.abs(), graph_index, 0, num_graphs, "max")
        is_large = subinterval_error.abs() >= SPLIT_ERROR_FRACTION * largest_error[graph_index]
        subintervals = subintervals.bisect_subintervals(samples, is_large & needs_refinement[graph_index])

    feature_contributions = channel_contributions[:, batch[POINT].x.size(1) :]
    correction = (error / l1_norm).where(l1_norm > 0, 0.0)
    point_correction = point_contributions.sign() * correction[point_graph_index]
    return Attribution(
        points=point_contributions + point_contributions * point_correction,
        static=static_contributions + static_contributions.abs() * correction[:, None],
        baseline=baseline_score,
        output=output_score,
        error=error,
        complete=error.abs() <= max_error,
        features=feature_contributions * (1 + point_correction[:, None]),
    )

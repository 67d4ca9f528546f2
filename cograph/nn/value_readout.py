"""A readout that predicts the value of any variate at any time, with its quantiles."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.data import HeteroData

from cograph.data import QUERY, Series, get_end_time
from cograph.data.latest import AdjacentPoints, find_adjacent_points
from cograph.nn.baselines import (
    LagLayout,
    compute_baselines,
    compute_interpolation_weights,
    compute_signed_log,
)
from cograph.nn.covariate_residuals import CovariateResiduals, compute_covariate_residuals
from cograph.nn.embedding import VariateLinear, ZeroEmbedding
from cograph.nn.module import Module
from cograph.nn.readout_inputs import get_static_features
from cograph.nn.running_encoder import RunningEncoding, RunningStatisticsEncoder, gather_rows
from cograph.nn.variate_selection import find_own_points, select_series
from cograph.ops import dropout

QUANTILE_LEVELS = (0.01, 0.04, 0.1, 0.25, 0.5, 0.75, 0.9, 0.96, 0.99)  # of the predicted quantiles
NUM_DISTANCE_BINS = (
    16  # bins of the distance to a query's nearest points; the last is for a query that has none
)
MAX_COVARIATE_CHANNELS = 128  # more covariate features are projected to this size
MAX_VARIATE_CHANNELS = 24  # the output size of the layer with separate weights for each variate
MAX_VARIATE_WEIGHTS = 2_000_000  # in that layer
NUM_QUERY_SCALARS = 6  # the lead time, elapsed time, distance, volatility ratio, level and scale
COVARIATE_SOFT_LIMIT = 4.0  # in residual scales or z-scores; beyond it, covariates grow logarithmically
MIN_SQUARED_ERROR = 0.1  # in the query's scale; it bounds the prior weight of an accurate baseline
INITIAL_LEVEL_NOISE = 0.2  # of the level that an untrained network predicts, in z-scores
PRIOR_QUERY_COUNT = 10  # with this many queries, a variate's errors weigh as much as those of all variates


class _References(NamedTuple):
    """The series of the reference variates, and their points around each query's origin."""

    series: Series
    rows: Tensor | slice  # the index of each of their points among the series of all variates
    neighbors: AdjacentPoints


class ValueReadout(Module):
    r"""Predict the value and the quantiles of each query, for forecasting and imputation.

    .. math::
        \hat y = b + \sum_i w_i e_i + \sum_u g_u s_u

    The baselines :math:`e` are simple predictions from lagged values (an interpolation, block means and
    seasonal lags), and one level that the network predicts. Their weights :math:`w` sum to 1, and
    `CoFormerPredictor.prepare` initialises them from each baseline's training error. The covariates :math:`s`
    are the changes of the future covariates or, with two sides, the residuals of all variates from linear
    interpolation. So a prediction is not bounded by the training range.

    Queries are independent of each other. The graph's `"query"` nodes have these attributes:

    | Attribute | Meaning |
    |---|---|
    | `time`, `variate`, `batch` | The time, variate and observation to predict |
    | `origin` | The time at which the graph's series are encoded: for a forecast, the end of its history |
    | `lagged_values`, `lag` | `[Q, num_columns]` values and their time offsets, as `layout` describes |
    | `anchor_time` | The times of the variate's nearest points, one for each side |
    | `level`, `scale` | The interpolation of those points, and the scale of its error, in z-scores |
    | `distance_bin` | The distance to those points, as a fractional bin index from 0 to 15 |
    | `volatility_ratio` | The volatility ratio, which multiplies the width of the prediction intervals |
    | `features` | Other features, such as the calendar, `[Q, feature_channels]` |

    Args:
        num_variates: The number of variates.
        in_channels: The size of the encoder's features. It can be 0.
        layout: The columns of the lagged values. With one side, a query uses no point after its origin, so
            an encoder requires a causal rule.
        static_channels: The number of static features. With 0, those of the graph are ignored.
        feature_channels: The number of columns of the queries' `features`.
        width: The size of the hidden layers.
        dropout: The dropout probability on the network's inputs. It does not apply to the baselines.
        reference_variates: The sorted variates whose points every query looks up, besides those of its own
            variate. With None these are all variates, so the cost of a query grows with `num_variates`.
    """

    prior_logits: Tensor  # [V * distance bins, num_baselines + 1] the logarithms of the initial weights
    residual_scale: Tensor  # [distance bins, references] the root mean square of the covariate residuals
    reference_variates: Tensor | None

    def __init__(
        self,
        num_variates: int,
        in_channels: int,
        layout: LagLayout,
        static_channels: int = 0,
        feature_channels: int = 0,
        width: int = 96,
        dropout: float = 0.1,
        reference_variates: Sequence[int] | None = None,
    ) -> None:
        super().__init__()
        self.num_variates = num_variates
        self.static_channels = static_channels
        self.layout = layout
        self.dropout = dropout
        references = None if reference_variates is None else torch.tensor(reference_variates)
        self.register_buffer("reference_variates", references, persistent=False)
        num_references = num_variates if reference_variates is None else len(reference_variates)

        series_channels = 8 if layout.num_sides == 1 else 6
        self.running_encoder = RunningStatisticsEncoder(num_variates, in_channels, series_channels)
        total_series_channels = layout.num_sides * num_references * self.running_encoder.out_channels
        self.lin_context = torch.nn.Linear(total_series_channels + static_channels + 1, width)
        self.lin_shared = torch.nn.Linear(width, width)

        raw_covariate_channels = 3 * num_references if layout.num_sides == 2 else layout.num_future_covariates
        covariate_channels = min(raw_covariate_channels, MAX_COVARIATE_CHANNELS)
        self.lin_covariates = (
            torch.nn.Linear(raw_covariate_channels, covariate_channels)
            if raw_covariate_channels > covariate_channels
            else torch.nn.Identity()
        )

        query_channels = layout.num_features + feature_channels + NUM_QUERY_SCALARS
        weights_per_channel = num_variates * (query_channels + covariate_channels)
        variate_channels = max(1, min(MAX_VARIATE_CHANNELS, MAX_VARIATE_WEIGHTS // weights_per_channel))
        self.lin_variate = VariateLinear(num_variates, query_channels + covariate_channels, variate_channels)
        history_channels = layout.num_sides * self.running_encoder.statistics_channels
        self.lin_query = torch.nn.Linear(history_channels + query_channels + variate_channels, width)
        self.hidden = torch.nn.ModuleList(torch.nn.Linear(width, width) for _ in range(2))

        # The mixture's logits, the covariates' gates, the predicted level and offset, and the quantiles.
        num_logits = layout.num_baselines + 1
        self.output_sizes = [num_logits, covariate_channels, 2, 1 + len(QUANTILE_LEVELS)]
        self.out = torch.nn.Linear(width, sum(self.output_sizes))
        self.variate_embedding = ZeroEmbedding(num_variates, 4 * width + sum(self.output_sizes))
        self.register_buffer("prior_logits", torch.zeros(num_variates * NUM_DISTANCE_BINS, num_logits))
        self.register_buffer("residual_scale", torch.ones(NUM_DISTANCE_BINS, num_references))

    def forward(self, x: Tensor, graph: HeteroData, order: Tensor) -> Tensor:
        """Predict the value and the quantiles of each query.

        Args:
            x: The encoder's features, `[N, in_channels]`.
            graph: The graph or the batch that was encoded.
            order: The permutation that sorts the points by observation, variate and time, `[N]`.

        Returns:
            `[1, Q, 10]`: the value, and then the quantiles at 1, 4, 10, 25, 50, 75, 90, 96 and 99%. All are
            differences from the query's `level`, divided by its `scale`.

        Raises:
            InputError: If the static features do not have `static_channels` columns.
        """
        queries = graph[QUERY]
        series, temporal_features = self.running_encoder.compute_causal_features(graph, order)
        references = self._find_references(graph, series, queries.batch, queries.origin)
        baselines = compute_baselines(queries.lagged_values, queries.lag, self.layout)
        if self.layout.num_sides == 1:
            covariates = baselines.covariate_change
        else:
            covariates = self._compute_residual_features(graph, references)
        covariates = self.lin_covariates(_compress_covariates(covariates)).float()

        encoding = self.running_encoder(x, series, temporal_features)
        own_points = self._find_own_points(graph, series, references.neighbors)
        out, linear_term = self._apply_network(
            graph, encoding, references, own_points, baselines.features, covariates
        )
        logits, gates, level_and_offset, quantile_parameters = out.split(self.output_sizes, dim=1)
        predicted_level, offset = level_and_offset.unbind(1)

        level_baseline = (predicted_level - queries.level) / queries.scale
        candidates = torch.cat([baselines.values, level_baseline[:, None]], dim=1)
        is_available = F.pad(baselines.mask, (0, 1), value=True)
        logits = (logits + self._interpolate_prior_logits(graph)).where(is_available, -torch.inf)
        mixture = (logits.softmax(1) * candidates).sum(1)
        covariate_term = (gates * covariates).sum(1) / 4
        value = (mixture + covariate_term + offset / 2 + linear_term)[:, None]

        quantile_offsets = (
            compute_monotonic_quantiles(quantile_parameters) * queries.volatility_ratio[:, None]
        )
        return torch.cat([value, value.detach() + quantile_offsets], dim=1).unsqueeze(0)

    def embed(self, x: Tensor, graph: HeteroData, order: Tensor) -> Tensor:
        """Return each observation's final context, `[G, width]`. The arguments are those of `forward`."""
        series, temporal_features = self.running_encoder.compute_causal_features(graph, order)
        end_time = get_end_time(graph)
        observation_index = torch.arange(len(end_time), device=end_time.device)
        references = self._find_references(graph, series, observation_index, end_time)
        point_hidden = self.running_encoder(x, series, temporal_features).hidden
        return self._compute_context(graph, point_hidden, references)

    def initialize_from_data(self, batches: Iterable[HeteroData]) -> None:
        """Fit `prior_logits` and `residual_scale`.

        A baseline's prior weight is the inverse of the geometric mean of its squared errors.
        The batches have the target of each query in `y[:, 0]`.
        """
        # Along the first dimension, the sums and then the counts.
        error_totals = self.prior_logits.new_zeros(2, *self.prior_logits.shape)
        residual_totals = self.prior_logits.new_zeros(2, *self.residual_scale.shape)
        for graph in batches:
            queries = graph[QUERY]
            distance_bin = queries.distance_bin.round().long()
            log_errors, is_available = self._compute_log_errors(graph)
            row_index = queries.variate * NUM_DISTANCE_BINS + distance_bin
            error_totals.index_add_(1, row_index, torch.stack([log_errors, is_available]))
            if self.layout.num_sides == 2:
                series, _ = self.running_encoder.compute_causal_features(graph)
                references = self._find_references(graph, series, queries.batch, queries.origin)
                squares = self._compute_residuals(graph, references).residual.square().clamp(max=25)
                residual_totals.index_add_(1, distance_bin, torch.stack([squares, (squares > 1e-12).float()]))

        error_sum, error_count = error_totals.unflatten(1, (-1, NUM_DISTANCE_BINS))
        pooled_error = error_sum.sum(0) / error_count.sum(0).clamp(min=1)  # over the variates
        shrunk_error = (error_sum + PRIOR_QUERY_COUNT * pooled_error) / (error_count + PRIOR_QUERY_COUNT)
        self.prior_logits.copy_(-shrunk_error.flatten(0, 1))
        square_sum, square_count = residual_totals
        self.residual_scale.copy_(((square_sum + 0.1) / (square_count + 0.1)).sqrt())

    def get_hidden_weights(self) -> list[Tensor]:
        """Return the hidden weight matrices that the Muon optimiser should update."""
        return [layer.weight for layer in (self.lin_context, self.lin_shared, self.lin_query, *self.hidden)]

    def _find_references(self, graph: HeteroData, series: Series, batch: Tensor, time: Tensor) -> _References:
        rows: Tensor | slice = slice(None)
        if self.reference_variates is not None:
            series, rows = select_series(series, self.reference_variates)
        return _References(
            series, rows, find_adjacent_points(graph, series, batch, time, self.layout.num_sides)
        )

    def _find_own_points(self, graph: HeteroData, series: Series, neighbors: AdjacentPoints) -> list[Tensor]:
        """Return, for each side, the `[Q]` nearest points of the queries' own variates."""
        queries = graph[QUERY]
        if self.reference_variates is not None:
            return find_own_points(series, queries.batch, queries.variate, queries.origin)[
                : self.layout.num_sides
            ]
        flat_index = neighbors.inverse_index * self.num_variates + queries.variate
        return [side.point.flatten().index_select(0, flat_index) for side in neighbors.sides]

    def _compute_log_errors(self, graph: HeteroData) -> tuple[Tensor, Tensor]:
        """Return each baseline's log squared error and its availability, both `[Q, num_baselines + 1]`."""
        queries = graph[QUERY]
        baselines = compute_baselines(queries.lagged_values, queries.lag, self.layout)
        # An untrained network predicts the variate's mean, with noise.
        level_distance = (queries.level.abs() + INITIAL_LEVEL_NOISE) / queries.scale
        level_baseline = -level_distance.copysign(queries.level)
        candidates = torch.cat([baselines.values, level_baseline[:, None]], dim=1)
        is_available = F.pad(baselines.mask, (0, 1), value=True).float()
        target = graph.y[:, :1]
        log_errors = ((candidates - target).square() + MIN_SQUARED_ERROR).log()
        return log_errors * is_available, is_available

    def _apply_network(
        self,
        graph: HeteroData,
        encoding: RunningEncoding,
        references: _References,
        own_points: list[Tensor],
        lag_features: Tensor,
        covariates: Tensor,
    ) -> tuple[Tensor, Tensor]:
        """Return the outputs, `[Q, sum(output_sizes)]`, and a per-variate linear readout, `[Q]`."""
        queries = graph[QUERY]
        neighbors = references.neighbors
        scalars = _compute_query_scalars(graph, neighbors)
        query_features = self._apply_dropout(torch.cat([lag_features, queries.features, scalars], dim=1))
        variate_features = self.lin_variate(torch.cat([query_features, covariates], dim=1), queries.variate)
        variate_features = F.silu(variate_features)

        # The running statistics of the query's variate, at its nearest point on each side.
        statistics = self._apply_dropout(encoding.statistics)
        history = [gather_rows(statistics, points) for points in own_points]

        width = self.lin_query.out_features
        variate_parameters = self.variate_embedding(queries.variate)
        shift, context_gain, output_gain, linear_weight, bias = variate_parameters.tensor_split(
            [width, 2 * width, 3 * width, 4 * width], dim=1
        )
        context = self.lin_shared(self._compute_context(graph, encoding.hidden, references))
        context = context.index_select(0, neighbors.inverse_index)
        hidden = self.lin_query(torch.cat([*history, query_features, variate_features], dim=1))
        hidden = F.silu(hidden + shift + context * (0.5 + context_gain))
        for layer in self.hidden:
            hidden = hidden + F.silu(layer(hidden))
        out = self.out(hidden * (1 + output_gain)).float() / 2 + 2 * bias
        linear_term = (linear_weight * (hidden + context)).float().sum(1) / 8
        return out, linear_term

    def _compute_context(self, graph: HeteroData, point_hidden: Tensor, references: _References) -> Tensor:
        """Return the encoding of the reference variates at each of the `M` distinct origins, `[M, width]`."""
        point_hidden = self._apply_dropout(point_hidden[references.rows])
        neighbors = references.neighbors
        before = neighbors.sides[0]
        static = get_static_features(graph, self.static_channels).index_select(0, before.batch)
        series_features = [
            self.running_encoder.gather_decayed(point_hidden, side).flatten(1) for side in neighbors.sides
        ]
        log_elapsed = before.elapsed.float().log1p().unsqueeze(1)
        features = torch.cat([*series_features, static, log_elapsed - 3], dim=1)
        return self._apply_dropout(F.silu(self.lin_context(features)))

    def _compute_residuals(self, graph: HeteroData, references: _References) -> CovariateResiduals:
        anchor_weights = compute_interpolation_weights(graph[QUERY].lag[:, self.layout.nearest_columns])
        return compute_covariate_residuals(graph, references.series, references.neighbors, anchor_weights)

    def _compute_residual_features(self, graph: HeteroData, references: _References) -> Tensor:
        """Return the covariates of a two-sided query, `[Q, 3 * references]`."""
        residual, level, proximity = self._compute_residuals(graph, references)
        distance_bin = graph[QUERY].distance_bin.round().long()
        residual = residual / self.residual_scale[distance_bin]
        return torch.cat([residual, level * proximity, proximity], dim=1)

    def _interpolate_prior_logits(self, graph: HeteroData) -> Tensor:
        """Interpolate between the distance bins, so that a prediction is continuous in the distance."""
        queries = graph[QUERY]
        lower_bin = queries.distance_bin.floor().clamp(max=NUM_DISTANCE_BINS - 2)
        row_index = queries.variate * NUM_DISTANCE_BINS + lower_bin.long()
        lower_logits = self.prior_logits.index_select(0, row_index)
        upper_logits = self.prior_logits.index_select(0, row_index + 1)
        return lower_logits.lerp(upper_logits, (queries.distance_bin - lower_bin)[:, None])

    def _apply_dropout(self, x: Tensor) -> Tensor:
        return dropout(x, self.dropout, self.training)


def compute_monotonic_quantiles(parameters: Tensor) -> Tensor:
    """Map `[Q, 1 + K]` (a scale, a median and `K - 1` increments) to `[Q, K]` non-decreasing quantiles."""
    scale, median, increments = parameters.tensor_split([1, 2], dim=1)
    cumulative = F.pad((F.softplus(scale) * F.softplus(increments)).cumsum(1), (1, 0))
    median_column = len(QUANTILE_LEVELS) // 2
    return median + cumulative - cumulative[:, median_column, None]


def _compute_query_scalars(graph: HeteroData, neighbors: AdjacentPoints) -> Tensor:
    """Return `[Q, NUM_QUERY_SCALARS]`, each roughly standardised."""
    queries = graph[QUERY]
    before = neighbors.sides[0]
    lead_time = (queries.time - queries.origin).float()
    elapsed = before.elapsed.float().index_select(0, neighbors.inverse_index) + lead_time
    scalars = [
        lead_time.log1p(),
        elapsed.log1p() - 3,
        queries.distance_bin / 4,
        queries.volatility_ratio.log(),
        compute_signed_log(queries.level),
        queries.scale.log() / 2,
    ]
    return torch.stack(scalars, dim=1)


def _compress_covariates(covariates: Tensor) -> Tensor:
    return COVARIATE_SOFT_LIMIT * compute_signed_log(covariates / COVARIATE_SOFT_LIMIT)

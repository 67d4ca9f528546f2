"""The network of the forecasters in model files of formats 1 and 2. New forecasters use `ValueReadout`."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.data import HeteroData
from torch_geometric.utils import scatter

from cograph.data import POINT, QUERY, get_batch_index, get_intra_order, ranges_of
from cograph.nn.block import AttentionBlock
from cograph.nn.coformer import CoFormer
from cograph.nn.embedding import ZeroEmbedding
from cograph.nn.module import Module
from cograph.nn.pooling import compute_group_ranges
from cograph.nn.readout_inputs import get_static_features, group_by_series
from cograph.nn.stacked import StackedLinear
from cograph.nn.summaries import compute_point_ages
from cograph.nn.value_readout import QUANTILE_LEVELS, compute_monotonic_quantiles
from cograph.ops import Ranges, range_summaries

# Times in this module are in horizons.
TIME_CONSTANTS = (1 / 16, 1 / 4, 1.0)  # of the exponentially weighted means and slopes
PERIODS = (8.0, 4.0, 2.0, 4 / 3, 1.0, 2 / 3, 1 / 2, 1 / 3, 1 / 4, 1 / 6)
COARSE_TIME_SCALE = 1 / 8  # time features flatten beyond this scale or the next
FINE_TIME_SCALE = 1 / 16

NUM_BASIS_TERMS = 2 * len(TIME_CONSTANTS) + 2  # the mean, the first value, and the weighted means and slopes
NUM_GATES = NUM_BASIS_TERMS + 2  # a constant and the level also have a gate
SERIES_FEATURE_CHANNELS = NUM_BASIS_TERMS + len(TIME_CONSTANTS) + 10  # the last value and the statistics
TIME_FEATURE_CHANNELS = 2 * len(PERIODS) + 2

BIAS_GAIN = 2.0  # a rare variate's bias gets few updates, so each must have a larger effect
ENCODER_GAIN = 1 / 2
GATE_GAIN = 1 / 2
LINEAR_GAIN = 1 / 8
STD_GAIN = 50  # a standard deviation well below its inverse counts as zero
RIDGE = 1 / 4  # in time constants; it shrinks the slope of a few close points
MIN_EXPONENT = -30  # products of smaller weights would be denormal, and slow


class _HistoryEncoding(NamedTuple):
    """The encoding of a batch of histories, which does not depend on the queries."""

    point_features: Tensor  # [N, channels]
    age: Tensor  # [N] the time from each point to the end of its history
    series_ranges: Ranges  # the points of each of the G * V series
    series_features: Tensor  # [G * V, channels + SERIES_FEATURE_CHANNELS + slot_channels]
    basis: Tensor  # [G * V, NUM_BASIS_TERMS], with the slopes last
    context: Tensor  # [G, width]


class CoFormerForecastNetwork(Module):
    r"""The forecasting network of model files of formats 1 and 2.

    A query attends to its own series and then to the whole history, never to another query. Its prediction is
    a change from the variate's last value, :math:`b + \sum_i g_i c_i`. The network computes :math:`b` and the
    gates :math:`g`. The basis :math:`c` is linear in the history: the differences to its recent means, and
    its recent slopes times the lead time. So a forecast is unbounded.

    In addition to the encoder's inputs, the batch holds:

    - `["point"].change`, `[N]`: each value minus the last of its series, in the scale of the predictions.
    - `level`, `[G, V]`: the last value of each series as a z-score, or 0.
    - `["query"].batch`, `.variate` and `.lead`, each `[Q]`. The lead time is in horizons.

    Args:
        encoder: Computes the features of each point of the history.
        horizon: The forecast horizon, in the unit of the points' times.
        static_channels: The number of static features.
        width: The size of the hidden layers that map a query to its prediction.
        slot_channels: The size to which each series is projected for the context.
        dropout: The dropout probability on the context, which describes all variates.
    """

    def __init__(
        self,
        encoder: CoFormer,
        horizon: float,
        static_channels: int = 0,
        width: int = 96,
        slot_channels: int = 12,
        dropout: float = 0.1,
    ) -> None:
        super().__init__()
        self.encoder = encoder
        self.horizon = horizon
        self.dropout = dropout
        self.static_channels = static_channels
        num_variates = encoder.num_variates
        channels = encoder.out_channels
        self.lin_series = StackedLinear(num_variates, channels + SERIES_FEATURE_CHANNELS, slot_channels)
        self.lin_context = torch.nn.Linear(num_variates * slot_channels + static_channels + 2, width)
        self.lin_history = torch.nn.Linear(channels + SERIES_FEATURE_CHANNELS + slot_channels, width)
        self.lin_shared = torch.nn.Linear(width, width)
        self.variate_embedding = ZeroEmbedding(num_variates, 4 * width)
        self.lin_lead = torch.nn.Linear(TIME_FEATURE_CHANNELS, width)
        self.lin_source = torch.nn.Linear(TIME_FEATURE_CHANNELS + 1, channels)
        self.lin_query = torch.nn.Linear(width, channels)
        self.intra = AttentionBlock(channels, encoder.hidden_channels, encoder.heads)
        self.inter = AttentionBlock(channels, encoder.hidden_channels, encoder.heads)
        self.hidden = torch.nn.Linear(width + channels, width)
        self.out = torch.nn.Linear(width, NUM_GATES + 1 + len(QUANTILE_LEVELS))
        # Two rows per variate: for an empty series, and for one with points.
        self.bias = ZeroEmbedding(2 * num_variates, self.out.out_features)

    def forward(self, graph: HeteroData) -> Tensor:
        """Forecast each query.

        Args:
            graph: A batch of histories with `Q` queries.

        Returns:
            `[Q, 10]`: the mean, and then the quantiles at 1, 4, 10, 25, 50, 75, 90, 96 and 99%.
        """
        queries = graph[QUERY]
        history = self._encode_histories(graph)
        series_index = queries.batch * self.encoder.num_variates + queries.variate

        shift, context_gain, output_gain, linear_weight = self.variate_embedding(queries.variate).chunk(4, 1)
        hidden = self.lin_history(history.series_features.index_select(0, series_index))
        hidden = hidden + self.lin_lead(_compute_time_features(queries.lead)) + shift
        context = self.lin_shared(history.context).index_select(0, queries.batch)
        hidden = F.silu(hidden + context * (0.5 + context_gain))
        attended = self._attend_to_history(hidden, graph, history, series_index)
        hidden = hidden + F.silu(self.hidden(torch.cat([hidden, attended], dim=1)))

        means, slopes = history.basis.index_select(0, series_index).tensor_split(
            [-len(TIME_CONSTANTS)], dim=1
        )
        level = graph.level.flatten().index_select(0, series_index).unsqueeze(1)
        terms = torch.cat([torch.ones_like(level), level, means, slopes * queries.lead.unsqueeze(1)], dim=1)
        has_points = (history.series_ranges.stop > history.series_ranges.start)[series_index]
        out = self.out(hidden * (1 + output_gain)) + BIAS_GAIN * self.bias(2 * queries.variate + has_points)
        gates, quantile_parameters = out.float().tensor_split([NUM_GATES], dim=1)
        linear_term = (linear_weight * (hidden + context)).sum(1, keepdim=True)
        mean = GATE_GAIN * (gates * terms).sum(1, keepdim=True) + LINEAR_GAIN * linear_term
        return torch.cat([mean, mean.detach() + compute_monotonic_quantiles(quantile_parameters)], dim=1)

    def forward_heads(self, graph: HeteroData) -> Tensor:
        """Return the result of `forward` as the output of a single head, `[1, Q, 10]`."""
        return self(graph).unsqueeze(0)

    def embed(self, graph: HeteroData) -> Tensor:
        """Return the context of each history, `[G, width]`, which all its queries share."""
        return self._encode_histories(graph).context

    def prepare(self, batches: Iterable[HeteroData]) -> None:
        """Do nothing, since no buffer of this network depends on the data."""

    def get_hidden_weights(self) -> list[Tensor]:
        """Return no weights for Muon, so AdamW trains all of them."""
        return []

    def _encode_histories(self, graph: HeteroData) -> _HistoryEncoding:
        num_variates = self.encoder.num_variates
        ranges = ranges_of(graph)
        x = self.encoder(graph, ranges)
        age = compute_point_ages(graph) / self.horizon
        order = get_intra_order(ranges)
        series_index, series_ranges = group_by_series(graph, num_variates, order)
        statistics, basis = _compute_series_statistics(graph, age, series_index, series_ranges)

        # An empty series gets index N, which is a padding row of zeros.
        has_points = series_ranges.stop > series_ranges.start
        last_index = F.pad(order, (1, 0), value=len(x))[series_ranges.stop.where(has_points, 0)]
        last_features = F.pad(x, (0, 0, 0, 1)).index_select(0, last_index)
        last_value = F.pad(graph[POINT].x, (0, 0, 0, 1)).index_select(0, last_index)
        series_features = torch.cat([ENCODER_GAIN * last_features, last_value, statistics], dim=1)

        by_variate = series_features.unflatten(0, (-1, num_variates)).transpose(0, 1)
        projected = F.silu(self.lin_series(by_variate)).transpose(0, 1)  # [G, V, slot_channels]
        context = self._compute_context(graph, projected, age)
        series_features = torch.cat([series_features, projected.flatten(0, 1)], dim=1)
        return _HistoryEncoding(x, age, series_ranges, series_features, basis, context)

    def _compute_context(self, graph: HeteroData, projected: Tensor, age: Tensor) -> Tensor:
        """Map the projected series, `[G, V, slot_channels]`, and the global features to `[G, width]`."""
        all_series = F.dropout(projected.flatten(1), self.dropout, self.training)
        observation_index, num_observations = get_batch_index(graph)
        span = age.new_zeros(num_observations).scatter_reduce(0, observation_index, age, "amax").unsqueeze(1)
        span_features = [2 * span.asinh(), (span / FINE_TIME_SCALE).log1p()]
        features = torch.cat(
            [all_series, get_static_features(graph, self.static_channels), *span_features], dim=1
        )
        return F.dropout(F.silu(self.lin_context(features)), self.dropout, self.training)

    def _attend_to_history(
        self, hidden: Tensor, graph: HeteroData, history: _HistoryEncoding, series_index: Tensor
    ) -> Tensor:
        """Map `[Q, width]` to `[Q, channels]` by attention to each query's series, then its history."""
        change = graph[POINT].change.asinh().unsqueeze(1)
        source = self.lin_source(torch.cat([_compute_time_features(-history.age), change], dim=1))
        source = history.point_features + source

        observation_index, num_observations = get_batch_index(graph)
        point_order = history.series_ranges.key_order
        observation_ranges = compute_group_ranges(observation_index, num_observations, point_order)
        query_order = series_index.argsort(stable=True)
        intra_ranges = _select_query_ranges(history.series_ranges, series_index, query_order)
        inter_ranges = _select_query_ranges(observation_ranges, graph[QUERY].batch, query_order)

        query = self.intra(self.lin_query(hidden), intra_ranges, source=source)
        return self.inter(query, inter_ranges, source=source)


def _compute_series_statistics(
    graph: HeteroData, age: Tensor, series_index: Tensor, series_ranges: Ranges
) -> tuple[Tensor, Tensor]:
    """Return the statistics, `[G * V, SERIES_FEATURE_CHANNELS - 1]`, and the basis of each series.

    Both are zero for an empty series.
    """
    change = graph[POINT].change
    num_series = len(series_ranges.start)
    summaries = range_summaries(change, age, series_ranges)
    mean, std, minimum, maximum, first, _, oldest_age, newest_age = summaries.split(1, dim=1)

    # An exponentially weighted ridge regression of the change on the lag, for each time constant.
    time_constants = age.new_tensor(TIME_CONSTANTS)
    value = change.unsqueeze(1)
    lag = age.unsqueeze(1) - newest_age.index_select(0, series_index)
    weight = (-lag / time_constants).clamp(min=MIN_EXPONENT).exp()
    terms = torch.cat([weight, weight * value, weight * lag, weight * lag**2, weight * lag * value], dim=1)
    total_weight, *sums = scatter(terms, series_index, 0, num_series).chunk(5, dim=1)
    mean_value, mean_lag, mean_squared_lag, mean_product = (
        total / total_weight.clamp(min=1) for total in sums
    )
    covariance = mean_lag * mean_value - mean_product  # with time, which runs opposite to the lag
    variance = mean_squared_lag - mean_lag**2 + (RIDGE * time_constants) ** 2
    slope = covariance / variance * time_constants.sqrt()
    basis = torch.cat([mean, first, mean_value, slope], dim=1)

    recent_level = scatter(weight * graph[POINT].x, series_index, 0, num_series) / total_weight.clamp(min=1)
    count = (series_ranges.stop - series_ranges.start).unsqueeze(1).to(age.dtype)
    statistics = [
        torch.cat([basis, std, minimum, maximum, graph.level.reshape(-1, 1)], dim=1).asinh(),
        recent_level,
        (torch.cat([oldest_age, newest_age], dim=1) / COARSE_TIME_SCALE).log1p() / 2,
        (STD_GAIN * std).tanh(),
        count.log1p() / 2,
        count.sign(),
    ]
    return torch.cat(statistics, dim=1), basis


def _compute_time_features(time: Tensor) -> Tensor:
    """Map `[n]` times relative to the end of the history to `[n, TIME_FEATURE_CHANNELS]`."""
    time = time.unsqueeze(1)
    phase = time * (math.tau / time.new_tensor(PERIODS))
    compressed_time = (time / COARSE_TIME_SCALE).asinh()
    proximity = 2 / (1 + time.abs() / FINE_TIME_SCALE)
    return torch.cat([phase.sin(), phase.cos(), compressed_time, proximity], dim=1)


def _select_query_ranges(group_ranges: Ranges, group_index: Tensor, query_order: Tensor) -> Ranges:
    """Return the range of each query's group. `query_order` sorts `group_index`, `[Q]`."""
    sorted_index = group_index[query_order]
    start = group_ranges.start[sorted_index]
    stop = group_ranges.stop[sorted_index]
    return Ranges(start, stop, query_order, group_ranges.key_order)

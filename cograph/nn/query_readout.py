"""A causal readout that predicts at any number of query times from one pass over the points."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from cograph.data import QUERY, LatestPoints, Series, find_latest_at_queries, get_causal_mask
from cograph.data.state_carry import get_state_carry
from cograph.errors import InputError
from cograph.nn.activation import gelu
from cograph.nn.bins import QuantileBins
from cograph.nn.extrapolation import Extrapolation
from cograph.nn.module import Module
from cograph.nn.readout_inputs import get_query_static_features, get_static_features
from cograph.nn.running_encoder import RunningStatisticsEncoder, gather_rows, get_sorted_variates
from cograph.nn.running_statistics import select_rows
from cograph.nn.stacked import StackedLinear
from cograph.nn.temporal_features import LEVEL_COLUMN
from cograph.ops import dropout
from cograph.ops.library import can_use_kernel, is_traced

NUM_ELAPSED_BINS = 64
NUM_LEVEL_BINS = 4  # of each variate's latest level, which reaches the query without projection or decay
MAX_STATIC_BINS = 8  # of each static feature
MAX_TOTAL_STATIC_BINS = 1_000  # summed over the static features


class _QueryInputs(NamedTuple):
    """What the readout derives from a graph, independently of the encoder."""

    graph: HeteroData
    series: Series
    temporal_features: Tensor  # [N, 6] in `series.order`
    latest: LatestPoints  # the latest point of each variate at each query


class QueryReadout(Module):
    """Predict at each query from running statistics at the latest point of every variate.

    The queries are the graph's `"query"` nodes, which have a `time` and may have their own `static` features.
    Without such nodes, there is one query at the end of each observation. No prediction depends on a later
    point or on another query, so an encoder requires a causal rule. Call `CoFormerPredictor.prepare` before
    training.

    Args:
        num_variates: The number of variates.
        in_channels: The size of the encoder's features. It can be 0.
        out_channels: The number of outputs for each query.
        static_channels: The number of static features. With 0, those of the graph are ignored.
        slot_channels: The number of channels per variate, some of which decay with the latest point's age.
            It is adjusted so that all variates together have about 128 to 4,096.
        members: The number of small MLPs, each of which has its own output.
        width: The hidden size of each MLP.
        dropout: The dropout probability. It is also the standard deviation of training noise on the static
            features, which prevents the memorisation of observations.
        extrapolate: Whether the outputs continue linearly where the latest levels or the static features
            leave the range that `prepare` finds. In training mode, the linear model's output is appended to
            those of the MLPs.

    Example:
        >>> from cograph import to_graph
        >>> from cograph.nn import CoFormerPredictor
        >>> graph = to_graph(time=[0.0, 0.5, 2.0], variate=[0, 1, 0], value=[0.3, -1.2, 0.8])
        >>> graph["query"].time = torch.tensor([1.0, 9.0], dtype=torch.float64)
        >>> graph["query"].num_nodes = 2
        >>> CoFormerPredictor(None, QueryReadout(2, in_channels=0, out_channels=3))(graph).shape
        torch.Size([2, 3])
    """

    def __init__(
        self,
        num_variates: int,
        in_channels: int,
        out_channels: int,
        static_channels: int = 0,
        slot_channels: int = 8,
        members: int = 4,
        width: int = 64,
        dropout: float = 0.1,
        extrapolate: bool = False,
    ) -> None:
        super().__init__()
        self.num_variates = num_variates
        self.static_channels = static_channels
        self.members = members
        self.dropout = dropout

        self.running_encoder = RunningStatisticsEncoder(num_variates, in_channels, slot_channels)
        self.level_bins = QuantileBins((num_variates,), NUM_LEVEL_BINS)
        self.elapsed_bins = QuantileBins((), NUM_ELAPSED_BINS)
        series_channels = self.running_encoder.out_channels + NUM_LEVEL_BINS
        self.lin_series = torch.nn.Linear(num_variates * series_channels, members * width)

        num_static_bins = max(1, min(MAX_STATIC_BINS, MAX_TOTAL_STATIC_BINS // max(static_channels, 1)))
        self.static_bins = QuantileBins((static_channels,), num_static_bins)
        global_channels = static_channels * num_static_bins + NUM_ELAPSED_BINS + 1
        self.lin_global = torch.nn.Linear(global_channels, members * width)

        self.norm = torch.nn.LayerNorm(width)
        self.hidden = StackedLinear(members, width, width)
        self.out = StackedLinear(members, width, out_channels)
        self.extrapolation = (
            Extrapolation(num_variates + static_channels, out_channels) if extrapolate else None
        )

    def forward(self, x: Tensor, graph: HeteroData, order: Tensor) -> Tensor:
        """Compute the outputs of each query.

        Args:
            x: The encoder's features, `[N, in_channels]`.
            graph: The graph or the batch that was encoded.
            order: The permutation that sorts the points by observation, variate and time, `[N]`.

        Returns:
            The outputs of each MLP, `[members, Q, out_channels]`.

        Raises:
            InputError: If the static features do not have `static_channels` columns. On the CPU, also if
                there are query nodes and encoder features, and the graph's rule is not causal.
        """
        inputs = self._compute_inputs(graph, order)
        out = self.out(self._apply_dropout(self._compute_hidden(x, inputs)))
        if self.extrapolation:
            out = self.extrapolation(out, self._gather_linear_inputs(inputs))
        return out

    def embed(self, x: Tensor, graph: HeteroData, order: Tensor) -> Tensor:
        """Return the last MLP's last hidden layer, `[Q, width]`. The arguments are those of `forward`."""
        return self._compute_hidden(x, self._compute_inputs(graph, order))[-1]

    def initialize_from_data(self, batches: Iterable[HeteroData]) -> None:
        """Fit the quantile bins, and the range beyond which the output is extrapolated."""
        batch_inputs = [self._compute_inputs(graph) for graph in batches]
        level = torch.cat([inputs.temporal_features[:, LEVEL_COLUMN] for inputs in batch_inputs])
        variate = torch.cat([get_sorted_variates(inputs.series) for inputs in batch_inputs])
        self.level_bins.fit_knots_by_column(level, variate)

        elapsed = torch.cat([inputs.latest.elapsed for inputs in batch_inputs])
        if len(elapsed):
            self.elapsed_bins.fit_knots(elapsed.float().log1p())
            if self.static_channels:
                self.static_bins.fit_knots(
                    torch.cat([get_static_features(inputs.graph) for inputs in batch_inputs])
                )
        if self.extrapolation:
            linear_inputs = [self._gather_linear_inputs(inputs) for inputs in batch_inputs]
            self.extrapolation.fit_bounds(torch.cat(linear_inputs))

    def get_hidden_weights(self) -> list[Tensor]:
        """Return the hidden weight matrices that the Muon optimiser should update."""
        return [self.lin_series.weight]

    def _compute_inputs(self, graph: HeteroData, order: Tensor | None = None) -> _QueryInputs:
        series, temporal_features = self.running_encoder.compute_causal_features(graph, order)
        return _QueryInputs(graph, series, temporal_features, find_latest_at_queries(graph, series))

    def _compute_hidden(self, x: Tensor, inputs: _QueryInputs) -> Tensor:
        """Return the last hidden layer of each MLP, `[members, Q, width]`."""
        graph = inputs.graph
        if x.size(1) and QUERY in graph.node_types and can_use_kernel(x) and not get_causal_mask(graph).all():
            raise InputError(
                "The graph's rule is not causal, so the encoder would leak later points to the queries. "
                "Use TimeGraph(causal=True)."
            )
        series_features = self._gather_series_features(x, inputs)
        global_features = self._compute_global_features(inputs, x.dtype)
        hidden = self.lin_series(series_features.flatten(1)) + self.lin_global(global_features)
        hidden = gelu(self.norm(hidden.unflatten(1, (self.members, -1)))).transpose(0, 1)
        return hidden + gelu(self.hidden(hidden))

    def _gather_series_features(self, x: Tensor, inputs: _QueryInputs) -> Tensor:
        """Return the encoding and the binned level of each variate's latest point, `[Q, V, channels]`."""
        _, series, temporal_features, latest = inputs
        rows = None
        if not (self.training or is_traced(x) or get_state_carry()) and latest.point.numel() < x.size(0):
            # The queries read few points, so only those are encoded.
            rows = latest.point.flatten().clamp(min=0)
            row_index = torch.arange(len(rows), device=rows.device).view_as(latest.point)
            latest = latest._replace(point=row_index.where(latest.point >= 0, -1))
        point_hidden = self._apply_dropout(self.running_encoder(x, series, temporal_features, rows).hidden)
        level = select_rows(temporal_features[:, LEVEL_COLUMN], rows)
        binned_level = self.level_bins.encode_by_column(level, select_rows(get_sorted_variates(series), rows))
        latest_hidden = self.running_encoder.gather_decayed(point_hidden, latest)
        latest_level = gather_rows(binned_level.to(point_hidden.dtype), latest.point)
        return torch.cat([latest_hidden, latest_level], dim=2)

    def _compute_global_features(self, inputs: _QueryInputs, dtype: torch.dtype) -> Tensor:
        """Return the binned static features and the time since the first point, `[Q, channels]`."""
        log_elapsed = inputs.latest.elapsed.to(dtype).log1p()
        elapsed_features = [self.elapsed_bins(log_elapsed), log_elapsed[:, None] / 2 - 1]
        if not self.static_channels:
            return torch.cat(elapsed_features, dim=1)
        static = self._gather_static_features(inputs)
        if self.training and self.dropout:
            noise = torch.randn_like(
                get_static_features(inputs.graph, self.static_channels)
            )  # one row per observation
            static = static + self.dropout * noise.index_select(0, inputs.latest.batch)
        return torch.cat([self.static_bins(static).flatten(1), *elapsed_features], dim=1)

    def _gather_linear_inputs(self, inputs: _QueryInputs) -> Tensor:
        """Return each variate's latest level and the static features, `[Q, V + static_channels]`."""
        level = inputs.temporal_features[:, LEVEL_COLUMN, None]
        latest_level = gather_rows(level, inputs.latest.point).flatten(1)
        return torch.cat([latest_level, self._gather_static_features(inputs)], dim=1)

    def _gather_static_features(self, inputs: _QueryInputs) -> Tensor:
        return get_query_static_features(inputs.graph, inputs.latest.batch, self.static_channels)

    def _apply_dropout(self, x: Tensor) -> Tensor:
        return dropout(x, self.dropout, training=True) if self.training else x

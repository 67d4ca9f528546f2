"""A readout over summary statistics of each variate's level, dynamics and sampling."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from cograph.data import Series, series_of
from cograph.data.halo import LagHop
from cograph.nn.bins import QuantileBins
from cograph.nn.chunk_pass import ChunkPlan, get_chunk_pass, needs_chunks, pool_series, run_in_chunks
from cograph.nn.extrapolation import Extrapolation
from cograph.nn.pooling import MeanAttentionAggregation
from cograph.nn.position_features import compute_time_spans
from cograph.nn.quantile_summaries import (
    QUANTILE_CHANNELS,
    compute_chunked_quantiles,
    compute_quantile_summaries,
)
from cograph.nn.readout_inputs import get_static_features
from cograph.nn.summaries import COVERAGE_CHANNELS, compute_point_ages
from cograph.nn.temporal_features import ShapeFeatures
from cograph.nn.temporal_summaries import (
    SUMMARY_CHANNELS,
    UNBINNED_CHANNELS,
    VARIOGRAM_LAGS,
    compute_temporal_summaries,
)
from cograph.nn.variatewise_heads import DEFAULT_SERIES_CHANNELS, HeadInputs, VariatewiseHeads
from cograph.ops import Ranges, Segments

MIN_TOTAL_SERIES_CHANNELS = 96  # summed over the variates
MAX_TOTAL_BINS = 1_000  # of one summary, summed over the variates
NUM_SPAN_BINS = 16
SUMMARY_PATH = (LagHop(before=max(VARIOGRAM_LAGS), after=0),)  # the points that a point's terms read
SUMMARY_BYTES_PER_POINT = 800


class _Statistics(NamedTuple):
    """The statistics of a batch before binning."""

    summaries: Tensor  # [G, V, num_summaries]
    is_present: Tensor  # [G, V, 1] whether the series has points
    log_span: Tensor  # [G] the time span of the observation


class SummaryReadout(VariatewiseHeads):
    """An ensemble of small MLPs over 34 summary statistics of each variate and its pooled encoder features.

    The encoder's features are pooled by their mean, maximum and last value. Of every four MLPs, one gets only
    the pooled features, one only the summaries, and two get both. All get the static features. The output is
    `[members, G, out_channels]`. Call `CoFormerPredictor.prepare` before training.

    Args:
        num_variates: The number of variates.
        in_channels: The size of the encoder's features. It can be 0.
        out_channels: The number of outputs for each observation.
        static_channels: The number of static features. With 0, those of the graph are ignored.
        hidden_channels: The width of the attention pooling.
        heads: The number of attention heads of that pooling.
        attention: Whether to add the paper's attention pooling to the other three.
        bins: The number of quantile bins of each summary, at most `1000 // num_variates` and at least 1.
        linear: Whether to add a linear model of the first 11 summaries and the static features to the output.
        members: The number of MLPs, each of which has its own output.
        width: The size of each MLP's last hidden layer.
        dropout: The dropout probability on the pooled features and the hidden layers.
        extrapolate: Whether to add such a linear model only beyond the range that `prepare` finds. In
            training mode, its output is appended to those of the MLPs.
        quantiles: Whether the summaries include seven quantiles of each of five temporal features.
        series_channels: The size to which each MLP projects a series. The default is 16, or more for fewer
            than six variates.

    Example:
        >>> from cograph import to_graph
        >>> from cograph.nn import CoFormerPredictor
        >>> graph = to_graph(time=[0.0, 0.5, 2.0], variate=[0, 1, 0], value=[0.3, -1.2, 0.8])
        >>> model = CoFormerPredictor(None, SummaryReadout(2, in_channels=0, out_channels=3))
        >>> model.prepare([graph])
        >>> model(graph).shape
        torch.Size([1, 3])
    """

    def __init__(
        self,
        num_variates: int,
        in_channels: int,
        out_channels: int,
        static_channels: int = 0,
        hidden_channels: int = 32,
        heads: int = 2,
        attention: bool = False,
        bins: int = 2,
        linear: bool = False,
        members: int = 8,
        width: int = 64,
        dropout: float = 0.1,
        extrapolate: bool = False,
        quantiles: bool = False,
        series_channels: int | None = None,
    ) -> None:
        num_summaries = SUMMARY_CHANNELS + (QUANTILE_CHANNELS if quantiles else 0)
        default_series_channels = max(DEFAULT_SERIES_CHANNELS, MIN_TOTAL_SERIES_CHANNELS // num_variates)
        num_bins = max(1, min(bins, MAX_TOTAL_BINS // num_variates))
        num_poolings = 4 if attention else 3
        global_channels = static_channels + NUM_SPAN_BINS + COVERAGE_CHANNELS
        super().__init__(
            num_variates,
            summary_channels=UNBINNED_CHANNELS + num_summaries * num_bins,
            pooled_channels=num_poolings * in_channels,
            global_channels=global_channels,
            series_channels=series_channels or default_series_channels,
            out_channels=out_channels,
            members=members,
            width=width,
            dropout=dropout,
        )
        self.static_channels = static_channels
        self.quantiles = quantiles
        self.temporal_features = ShapeFeatures(num_variates)
        has_attention = attention and in_channels > 0
        self.pooling = (
            MeanAttentionAggregation(in_channels, heads, hidden_channels) if has_attention else None
        )
        self.bins = QuantileBins((num_variates, num_summaries), num_bins)
        self.span_bins = QuantileBins((), NUM_SPAN_BINS)
        linear_channels = num_variates * UNBINNED_CHANNELS + global_channels
        self.linear = torch.nn.Linear(linear_channels, out_channels) if linear else None
        self.extrapolation = Extrapolation(linear_channels, out_channels) if extrapolate else None

    def initialize_from_data(self, batches: Iterable[HeteroData]) -> None:
        """Fit the quantile bins, and the range beyond which the output is extrapolated."""
        batches = list(batches)
        statistics = [self._compute_initial_statistics(graph) for graph in batches]
        summaries, is_present, log_span = map(torch.cat, zip(*statistics, strict=True))
        self.bins.fit_knots(summaries.where(is_present, torch.nan))
        self.span_bins.fit_knots(log_span)
        if self.extrapolation:
            linear_inputs = [
                _select_linear_inputs(*self._encode_statistics(graph, batch_statistics))
                for graph, batch_statistics in zip(batches, statistics, strict=True)
            ]
            self.extrapolation.fit_bounds(torch.cat(linear_inputs))

    def _compute_initial_statistics(self, graph: HeteroData) -> _Statistics:
        if not needs_chunks(graph, SUMMARY_BYTES_PER_POINT):
            return self._compute_statistics(graph, series_of(graph, self.num_variates))
        plan = ChunkPlan(self.num_variates, [SUMMARY_PATH], SUMMARY_BYTES_PER_POINT)
        return run_in_chunks(self._compute_initial_statistics, graph, plan)

    def _compute_features(self, graph: HeteroData, series: Series) -> Tensor:
        # The summaries describe the whole series, even under a causal rule.
        noncausal_segments = series.segments._replace(causal=torch.zeros_like(series.segments.causal))
        return self.temporal_features(graph, series._replace(segments=noncausal_segments))

    def _compute_quantiles(self, features: Tensor, series: Series) -> Tensor:
        if (chunk_pass := get_chunk_pass()) is None:
            return compute_quantile_summaries(features, series)
        return compute_chunked_quantiles(chunk_pass, self._compute_features, self.num_variates)

    def _compute_statistics(self, graph: HeteroData, series: Series) -> _Statistics:
        age = compute_point_ages(graph)
        features = self._compute_features(graph, series)
        summaries = compute_temporal_summaries(features, age.index_select(0, series.order), series)
        if self.quantiles:
            summaries = torch.cat([summaries, self._compute_quantiles(features, series)], dim=2)
        return _Statistics(
            summaries=summaries,
            is_present=(series.segments.ptr.diff() > 0).view(-1, self.num_variates, 1),
            log_span=compute_time_spans(graph).log1p(),
        )

    def _encode_statistics(self, graph: HeteroData, statistics: _Statistics) -> tuple[Tensor, Tensor]:
        """Apply the quantile bins, and return the `summaries` and the `global_features` of `HeadInputs`."""
        summaries, is_present, log_span = statistics
        unbinned = summaries[..., :UNBINNED_CHANNELS]
        summaries = torch.cat([unbinned, self.bins(summaries).flatten(2)], dim=2) * is_present
        present_fraction = is_present.to(log_span.dtype).mean(1)
        coverage = [self.span_bins(log_span), log_span.unsqueeze(1) - 3, 4 * present_fraction - 2]
        return summaries, torch.cat([get_static_features(graph, self.static_channels), *coverage], dim=1)

    def _compute_inputs(self, x: Tensor, graph: HeteroData, order: Tensor) -> HeadInputs:
        series = series_of(graph, self.num_variates, order)
        summaries, global_features = self._encode_statistics(graph, self._compute_statistics(graph, series))
        pooled = self._pool_series(x.index_select(0, order), series.segments)
        return HeadInputs(summaries, pooled.unflatten(0, summaries.shape[:2]), global_features)

    def _pool_series(self, x: Tensor, segments: Segments) -> Tensor:
        """Map `[N, in_channels]`, sorted by series, to `[G * V, pooled_channels]`."""
        pooled = pool_series(x, segments.ptr).flatten(1)
        if self.pooling is None:
            return pooled
        series_ranges = Ranges(segments.ptr[:-1], segments.ptr[1:])
        return torch.cat([pooled, self.pooling.pool_groups(x, segments.segment_index, series_ranges)], dim=1)

    def _compute_outputs(self, inputs: HeadInputs) -> Tensor:
        out = super()._compute_outputs(inputs)
        if self.linear:
            out = out + self.linear(_select_linear_inputs(inputs.summaries, inputs.global_features))
        if self.extrapolation:
            out = self.extrapolation(out, _select_linear_inputs(inputs.summaries, inputs.global_features))
        return out


def _select_linear_inputs(summaries: Tensor, global_features: Tensor) -> Tensor:
    """Return the unbinned summaries of all variates and the global features, `[G, channels]`."""
    return torch.cat([summaries[..., :UNBINNED_CHANNELS].flatten(1), global_features], dim=1)

"""A convolutional readout over a regular time grid, which captures the joint dynamics of the variates."""

import math
from collections.abc import Iterable, Iterator

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from cograph.data import Series, moments_of, readings_of, series_of
from cograph.nn.chunk_pass import get_chunk_pass
from cograph.nn.concurrent_values import find_frequent_variates
from cograph.nn.lag import LagBlock
from cograph.nn.module import Module
from cograph.nn.read_conv import ReadConv
from cograph.nn.readout_inputs import get_static_features
from cograph.nn.temporal_features import ShapeFeatures
from cograph.ops import Segments, TimeGrid, dropout, pool_segments

MAX_GRID_VARIATES = 128  # the cost of each grid node grows with the variates that it interpolates
PROJECTED_CHANNELS = 10  # of the encoder's features, in addition to the six temporal features
MIN_GRID_SIZE = 8
DURATION_QUANTILE = 0.9  # the quantile of the observations' durations that sets the step


class MomentReadout(Module):
    """Interpolate the points onto a regular time grid, and apply a pyramid of `LagBlock`s along it.

    The grid is downsampled by 2 between blocks. One linear layer takes the mean, the maximum and the last
    node of every level, and the static features. Call `CoFormerPredictor.prepare` before training. The grid's
    size depends on the times, which causes a graph break in `torch.compile`.

    Args:
        num_variates: The number of variates. Only the 128 that `prepare` finds most frequent are used.
        in_channels: The size of the encoder's features, which are used with `ShapeFeatures`. It can be 0.
        out_channels: The number of outputs for each observation.
        static_channels: The number of static features. With 0, those of the graph are ignored.
        hidden_channels: The size of each grid node's features.
        num_levels: The number of blocks.
        resolution: The maximum grid size of a training observation at the 90th percentile of duration. The
            step that `prepare` derives from it is at least one unit of time.
        stretch: Whether all observations get the same grid size, so that time is relative to their duration.
            Otherwise, and under a causal rule, they all have the same step.
        dropout: The dropout probability on the input of the linear layer.

    Example:
        >>> from cograph import to_graph
        >>> from cograph.nn import CoFormerPredictor
        >>> graph = to_graph(time=[0.0, 0.5, 2.0], variate=[0, 1, 0], value=[0.3, -1.2, 0.8])
        >>> model = CoFormerPredictor(None, MomentReadout(2, in_channels=0, out_channels=3))
        >>> model.prepare([graph])
        >>> model(graph).shape
        torch.Size([1, 3])
    """

    variates: Tensor  # the indices of the variates that are interpolated
    step: Tensor  # the time between grid nodes
    grid_size: Tensor  # the number of grid nodes of each observation, with `stretch`

    def __init__(
        self,
        num_variates: int,
        in_channels: int,
        out_channels: int,
        static_channels: int = 0,
        hidden_channels: int = 48,
        num_levels: int = 4,
        resolution: int = 64,
        stretch: bool = False,
        dropout: float = 0.1,
    ) -> None:
        super().__init__()
        self.num_variates = num_variates
        self.static_channels = static_channels
        self.resolution = resolution
        self.stretch = stretch
        self.dropout = dropout
        num_grid_variates = min(num_variates, MAX_GRID_VARIATES)
        point_channels = ShapeFeatures.out_channels + (PROJECTED_CHANNELS if in_channels else 0)
        self.temporal_features = ShapeFeatures(num_variates)
        self.lin_points = torch.nn.Linear(in_channels, PROJECTED_CHANNELS) if in_channels else None
        self.interpolation_conv = ReadConv(point_channels, hidden_channels, num_grid_variates)
        self.blocks = torch.nn.ModuleList(LagBlock(hidden_channels) for _ in range(num_levels))
        self.out = torch.nn.Linear(3 * num_levels * hidden_channels + static_channels, out_channels)
        self.register_buffer("variates", torch.arange(num_grid_variates))
        self.register_buffer("step", torch.ones(()))
        self.register_buffer("grid_size", torch.tensor(resolution))

    def forward(self, x: Tensor, graph: HeteroData, order: Tensor) -> Tensor:
        """Compute the outputs of each observation.

        Args:
            x: The encoder's features, `[N, in_channels]`.
            graph: The graph or the batch that was encoded.
            order: The permutation that sorts the points by observation, variate and time, `[N]`.

        Returns:
            The outputs of the only head, `[1, G, out_channels]`.

        Raises:
            InputError: If the static features do not have `static_channels` columns.
        """
        embedding = self.embed(x, graph, order)
        return self.out(dropout(embedding, self.dropout, self.training)).unsqueeze(0)

    def embed(self, x: Tensor, graph: HeteroData, order: Tensor) -> Tensor:
        """Return the input of the linear layer, `[G, channels]`. The arguments are those of `forward`."""
        chunk_pass = get_chunk_pass()  # `run_grid_in_chunks` has pooled the levels of a long batch
        pooled = self._pool_levels(x, graph, order) if chunk_pass is None else chunk_pass.results[0]
        return torch.cat([pooled, get_static_features(graph, self.static_channels)], dim=1)

    def compute_point_features(self, x: Tensor, graph: HeteroData, series: Series) -> Tensor:
        """Return the features that are interpolated onto the grid, `[N, channels]` in `series.order`."""
        features = self.temporal_features(graph, series)
        if self.lin_points is None:
            return features
        return torch.cat([features, self.lin_points(x).index_select(0, series.order)], dim=1)

    def iter_levels(self, hidden: Tensor, segments: Segments) -> Iterator[tuple[Tensor, Segments]]:
        """Yield the output and the segments of each level of the pyramid over the grid nodes `hidden`."""
        for level, block in enumerate(self.blocks):
            if level > 0:
                segments, pair_index = segments.pair_rows()
                left_index, right_index = pair_index.unbind(1)
                hidden = hidden.index_select(0, left_index).lerp(hidden.index_select(0, right_index), 0.5)
            hidden = block(hidden, segments)
            yield hidden, segments

    def _pool_levels(self, x: Tensor, graph: HeteroData, order: Tensor) -> Tensor:
        series = series_of(graph, self.num_variates, order)
        point_features = self.compute_point_features(x, graph, series)
        grid = self._build_grid(graph)
        interpolation = readings_of(graph, series, grid, self.variates)
        hidden = self.interpolation_conv((point_features, interpolation.coverage()), interpolation)
        levels = self.iter_levels(hidden, grid.runs)
        return torch.cat([pool_segments(out, segments.ptr).flatten(1) for out, segments in levels], dim=1)

    def count_grid_nodes(self, graph: HeteroData) -> int:
        """Return the smallest valid `grid_capacity` of a `graph` that has none. See `moments_of`."""
        return self._build_grid(graph).time.size(0)

    def _build_grid(self, graph: HeteroData) -> TimeGrid:
        return moments_of(graph, self.step, self.grid_size if self.stretch else None)

    def initialize_from_data(self, batches: Iterable[HeteroData]) -> None:
        """Select the most frequent variates, and set the grid's step and size."""
        batches = list(batches)
        self.variates.copy_(find_frequent_variates(batches, self.num_variates, len(self.variates)))

        step = 1.0
        duration = 0.0
        # Long time deltas are capped at a multiple of the step, so the duration depends on the step.
        for _ in range(3):
            grid_sizes = torch.cat([moments_of(graph, step).runs.ptr.diff() for graph in batches])
            duration = step * float(grid_sizes.double().quantile(DURATION_QUANTILE))
            step = max(1.0, duration / self.resolution)
        self.step.fill_(step)
        self.grid_size.fill_(min(self.resolution, max(MIN_GRID_SIZE, math.ceil(duration))))

"""The batch sources of forecasting and imputation: random windows for training, and windows of queries."""

from typing import Protocol

import numpy as np
import torch
from torch_geometric.data import Batch

from cograph.data import Points
from cograph.data.points import sizes_to_ptr
from cograph.features.queries import ValueQueries
from cograph.features.series_index import SeriesIndex
from cograph.preprocessing import Preprocessor
from cograph.sampling.regions import Regions
from cograph.sampling.targets import Targets
from cograph.sampling.windows import Windows, get_target_span_size

MIN_EXAMPLE_COUNT = 256  # the regions of a small data set are repeated to reach it
# The limits of one example. Both rise so that it can always hold one query for each variate.
MAX_QUERIES_PER_EXAMPLE = 4_096
MAX_QUERY_VARIATE_PAIRS = 1_000_000
MAX_VARIATES_PER_QUERY = 256  # with more, an imputer selects so many, and a forecaster's queries share them
VARIATES_PER_POINT = 32  # for a query, this many variates cost as much as one more point


class TrainingWindowBuilder(Protocol):
    """The part of a task that `RandomWindowSource` uses."""

    @property
    def window_size(self) -> int:
        """The number of points that the encoder receives for a prediction."""

    @property
    def queries_per_point(self) -> float:
        """The expected number of targets for each point of a target span."""

    @property
    def variates_per_query(self) -> int:
        """The number of variates that the network looks up, divided by the number of queries."""

    def sample_windows(
        self, index: SeriesIndex, regions: Regions, rng: np.random.Generator
    ) -> tuple[Windows, Targets]:
        """Sample one window in each region, and its targets."""

    def build_training_batch(
        self, index: SeriesIndex, windows: Windows, targets: Targets, rng: np.random.Generator
    ) -> Batch:
        """Build a batch with the encoded targets as `y`."""


class InferenceWindowBuilder(Protocol):
    """The part of a task that `QueryWindowSource` uses."""

    @property
    def variates_per_query(self) -> int:
        """The number of variates that the network looks up, divided by the number of queries."""

    def find_window_spans(self, index: SeriesIndex, queries: ValueQueries) -> tuple[np.ndarray, np.ndarray]:
        """Return the `[Q]` storage start and stop of each query's window."""

    def adjust_window_points(self, preprocessor: Preprocessor, points: Points) -> Points:
        """Return the points of inference windows as the encoder receives them."""

    def build_batch(self, index: SeriesIndex, windows: Windows) -> Batch:
        """Build the network's input."""


class RandomWindowSource:
    """A `BatchSource` whose examples are regions, in which a new window is sampled for every batch.

    Args:
        builder: Samples the windows and builds the batches.
        index: The data set.
        regions: The ranges that contain the targets.
        observation_weight: `[G]` the sample weight of each observation.
        max_points: As in `repeat_regions`.

    Attributes:
        include_queries: Whether a batch has `queries`: each target's observation, time, origin and value.
    """

    def __init__(
        self,
        builder: TrainingWindowBuilder,
        index: SeriesIndex,
        regions: Regions,
        observation_weight: np.ndarray,
        max_points: float,
    ) -> None:
        self.builder = builder
        self.index = index
        self.inputs = index.inputs
        self.observation_weight = observation_weight
        self.include_queries = False
        self.regions = repeat_regions(regions, builder.window_size, max_points)
        self.observation_index = self.regions.observation_index
        point_counts = np.minimum(self.regions.sizes, get_target_span_size(builder.window_size))
        query_counts = np.ceil(point_counts * builder.queries_per_point).astype(np.int64)
        self.sizes = point_counts + query_counts * get_query_cost(builder.variates_per_query)

    def build_batch(self, indices: np.ndarray, rng: np.random.Generator) -> Batch:
        """Sample a window for each example in `indices`, and build a batch with `y` and `weight`."""
        windows, targets = self.builder.sample_windows(self.index, self.regions.select(indices), rng)
        batch = self.builder.build_training_batch(self.index, windows, targets, rng)
        weight = self.observation_weight[targets.queries.observation_index] * targets.weight
        batch.weight = torch.from_numpy(weight).float()
        if self.include_queries:
            queries = targets.queries
            columns = [queries.observation_index, queries.time, queries.mask_start, targets.value]
            batch.queries = torch.from_numpy(np.column_stack(columns))
        return batch


class QueryWindowSource:
    """A `BatchSource` with one example for each distinct window of the queries.

    A window with many queries is repeated in several examples, to bound the memory of each.

    Args:
        builder: Finds the windows and builds the batches.
        index: The data set.
        queries: The queries, in any order.
        hidden_variates: A `[V]` mask of variates to remove from the windows. If it is given, points that are
            missing from `index` are removed too.
        include_queries: If false, the queries only select the windows, and the batches have no query nodes.

    Attributes:
        query_order: `[Q]` the index in `queries` of each query of the concatenated examples.
        window_start, window_stop: The storage span of each example.
    """

    def __init__(
        self,
        builder: InferenceWindowBuilder,
        index: SeriesIndex,
        queries: ValueQueries,
        hidden_variates: np.ndarray | None = None,
        include_queries: bool = True,
    ) -> None:
        self.builder = builder
        self.index = index
        self.inputs = index.inputs
        self.hidden_variates = hidden_variates
        start, stop = builder.find_window_spans(index, queries)
        self.query_order = np.lexsort((stop, start, queries.observation_index))
        self.sorted_queries = queries.select(self.query_order)

        window_keys = np.stack([queries.observation_index, start, stop])[:, self.query_order]
        is_new_window = np.diff(window_keys, prepend=-1).any(axis=0)
        position = np.arange(queries.num_queries)
        rank_in_window = position - np.maximum.accumulate(position * is_new_window)
        num_variates = len(index.preprocessor.variates)
        max_pairs = max(MAX_QUERY_VARIATE_PAIRS, MAX_VARIATES_PER_QUERY * num_variates)
        max_queries = min(max_pairs // builder.variates_per_query, max(MAX_QUERIES_PER_EXAMPLE, num_variates))
        first_queries = np.flatnonzero(rank_in_window % max_queries == 0)
        self.observation_index, self.window_start, self.window_stop = window_keys[:, first_queries]
        self.query_counts = np.diff(first_queries, append=queries.num_queries) * include_queries
        self.query_ptr = sizes_to_ptr(self.query_counts)
        query_costs = self.query_counts * get_query_cost(builder.variates_per_query)
        self.sizes = self.window_stop - self.window_start + query_costs

    def get_windows(self, indices: np.ndarray) -> Windows:
        """Return the windows and queries of the examples at `indices`, which must be consecutive."""
        observation_index = self.observation_index[indices]
        storage = self.index.data.storage
        points = self.inputs.encode_variates(
            storage.take_spans(self.window_start[indices], self.window_stop[indices])
        )
        if self.hidden_variates is not None:
            points = points.where(~self.hidden_variates[points.variate])
            rows = self.index.find_rows(observation_index[points.observation], points.time, points.variate)
            points = points.where(rows >= 0)
        query_rows = slice(0, 0)
        if len(indices):
            query_rows = slice(self.query_ptr[indices[0]], self.query_ptr[indices[-1] + 1])
        return Windows(
            observation_index=observation_index,
            points=self.builder.adjust_window_points(self.index.preprocessor, points),
            window_index=np.arange(len(indices)).repeat(self.query_counts[indices]),
            queries=self.sorted_queries.select(query_rows),
        )

    def build_batch(self, indices: np.ndarray, rng: np.random.Generator) -> Batch:
        """Build the batch of the consecutive examples at `indices`. `rng` is not used."""
        return self.builder.build_batch(self.index, self.get_windows(indices))


def repeat_regions(regions: Regions, window_size: int, max_points: float) -> Regions:
    """Repeat each region often enough for its target spans to cover it once.

    Few regions are repeated further, until there are `MIN_EXAMPLE_COUNT` or their spans have `max_points`.
    """
    sizes = regions.sizes
    if not len(sizes):
        return regions
    span_size = get_target_span_size(window_size)
    repeats = -(-sizes // span_size)
    mean_span_size = np.average(sizes.clip(max=span_size), weights=sizes)
    example_count = min(MIN_EXAMPLE_COUNT, max_points / mean_span_size)
    if repeats.sum() < example_count:
        repeats = np.minimum(np.ceil(example_count * sizes / sizes.sum()).astype(np.int64), sizes)
    return regions.select(np.arange(len(sizes)).repeat(repeats))


def get_query_cost(variates_per_query: int) -> int:
    """Return the computational cost of one query, in points."""
    return 2 + variates_per_query // VARIATES_PER_POINT

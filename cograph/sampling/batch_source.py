"""The interface between a task and the loops that train and predict.

An example is a part of an observation with its queries, and a network gives one row of outputs for each
query. A whole observation is one example with one query. A stay with hourly labels has many queries, and so
has a window in which values are forecast or imputed.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Batch

from cograph.data.points import expand_spans, sizes_to_ptr
from cograph.nn.builders import Network
from cograph.preprocessing import PreprocessedDataset

VARIATES_PER_POINT_COST = 8  # a query that reads this many variates costs as much as one more point


def compute_query_cost(num_variates: int) -> int:
    """Return the number of points that cost as much as one query."""
    return 1 + num_variates // VARIATES_PER_POINT_COST


class BatchSource(Protocol):
    """A collection of `n` examples, from which batches are built.

    Attributes:
        inputs: The preprocessed observations that the examples are parts of.
        sizes: `[n]` the cost of each example, in points.
        observation_index: `[n]` the observation of each example.
    """

    inputs: PreprocessedDataset
    sizes: np.ndarray
    observation_index: np.ndarray

    def build_batch(self, indices: np.ndarray, rng: np.random.Generator) -> Batch:
        """Return the examples at `indices`, with no graph rule. Training queries have `y` and `weight`."""


NetworkStep = Callable[[Network, Batch], Tensor]
RunNetwork = Callable[[BatchSource, NetworkStep], np.ndarray]
"""Applies a step to the fitted network and each batch of a source, and concatenates the results."""


class ObservationBatchSource:
    """One example for each observation of `inputs`. `y` and `weight` have a row for each of their queries."""

    def __init__(
        self, inputs: PreprocessedDataset, y: Tensor | None = None, weight: Tensor | None = None
    ) -> None:
        data = inputs.data
        self.inputs = inputs
        self.y = y
        self.weight = weight
        self.observation_index = np.arange(len(data))
        self.query_ptr = sizes_to_ptr(data.query_counts)
        self.sizes = data.sizes
        if inputs.query_format == "queries":
            query_cost = compute_query_cost(len(inputs.preprocessor.variates))
            self.sizes = self.sizes + data.query_counts * query_cost

    def build_batch(self, indices: np.ndarray, rng: np.random.Generator) -> Batch:
        """Return the observations at `indices`, with any targets and weights."""
        batch = self.inputs.build_batch(indices)
        if self.y is not None and self.weight is not None:
            rows = expand_spans(self.query_ptr[indices], self.query_ptr[indices + 1])
            batch.y = self.y[rows]
            batch.weight = self.weight[rows]
        return batch


@dataclass
class ReweightedBatchSource:
    """The examples of `source`, with the weight of each query multiplied by its entry of `[Q]` `factor`."""

    source: BatchSource
    factor: np.ndarray

    def __post_init__(self) -> None:
        self.inputs = self.source.inputs
        self.sizes = self.source.sizes
        self.observation_index = self.source.observation_index
        self.query_start, self.query_stop = get_query_spans(self.source)

    def build_batch(self, indices: np.ndarray, rng: np.random.Generator) -> Batch:
        """Return the batch of `source`, with the new weights."""
        batch = self.source.build_batch(indices, rng)
        rows = expand_spans(self.query_start[indices], self.query_stop[indices])
        batch.weight = batch.weight * torch.from_numpy(self.factor[rows]).float()
        return batch


def get_query_spans(source: BatchSource) -> tuple[np.ndarray, np.ndarray]:
    """Return the `[n]` start and stop of each example's rows in its `LabeledDataset`."""
    ptr = sizes_to_ptr(source.inputs.data.query_counts)
    return ptr[source.observation_index], ptr[source.observation_index + 1]

"""Batches for prediction in which a long observation stays in its storage."""

import numpy as np
from torch_geometric.data import Batch

from cograph.preprocessing.point_loading import MAX_LOADED_POINTS
from cograph.preprocessing.stored_points import StoredPointSource
from cograph.sampling.batch_source import BatchSource


class LongObservationSource:
    """The whole observations of `source`, for a network that reads the `POINT_SOURCE` of a long one."""

    def __init__(self, source: BatchSource) -> None:
        self.source = source
        self.inputs = source.inputs
        self.sizes = source.sizes
        self.observation_index = source.observation_index

    def build_batch(self, indices: np.ndarray, rng: np.random.Generator) -> Batch:
        """Return the batch of `source`, unless `indices` is one observation of over `MAX_LOADED_POINTS`."""
        if len(indices) != 1 or self.sizes[indices[0]] <= MAX_LOADED_POINTS:
            return self.source.build_batch(indices, rng)
        return StoredPointSource(self.inputs, self.observation_index[indices[0]]).build_end_batch()

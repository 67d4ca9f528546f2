"""A data loader that builds batches by slicing packed columns."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch_geometric
from torch.utils.data import DataLoader, Dataset
from torch_geometric.data import Batch, HeteroData

from cograph.data import Observations, get_point_store
from cograph.data.batch import make_empty_batch
from cograph.errors import InputError
from cograph.loader.sampler import PointBudgetSampler

Transform = Callable[[HeteroData], HeteroData]
Graphs = Observations | Sequence[HeteroData]


class _BatchDataset(Dataset[Batch]):
    """A data set that maps a list of indices to the batch of those graphs."""

    def __init__(self, data: Graphs, transform: Transform | None) -> None:
        self.data = data
        self.transform = transform

    def __getitem__(self, indices: Sequence[int]) -> Batch:
        if isinstance(self.data, Observations) and self.data.transform is None:
            batch = self.data.collate(indices)
        elif len(indices):
            batch = Batch.from_data_list([self.data[index] for index in indices])
        else:
            batch = make_empty_batch(self.data[0])
        return batch if self.transform is None else self.transform(batch)


def _count_points(data: Graphs) -> np.ndarray:
    """Return the number of points in each graph, before the data set's `transform`."""
    if isinstance(data, Observations):
        return data.sizes
    # `get` skips the transform. A random one would make the DDP ranks plan different batches.
    graphs = map(data.get, data.indices()) if isinstance(data, torch_geometric.data.Dataset) else data
    return np.array([len(get_point_store(graph).time) for graph in graphs], np.int64)


def _collate_identity(batch: Batch) -> Batch:
    return batch


class PointLoader(DataLoader[Batch]):
    """A `DataLoader` of PyG batches that are limited by their number of points.

    Memory use therefore stays constant when observations differ in size. `PointBudgetSampler` assigns the
    observations to batches: each occurs exactly once per epoch, and one with more than `max_points` points
    forms a batch by itself.

    Under DDP, with or without Lightning, the loader shards itself. All ranks get the same number of batches,
    so a batch may contain no graphs.

    Args:
        data: `Observations`, which are batched without a Python loop, or any sequence of graphs. A
            `transform` on the data set itself is applied graph by graph, which is slower.
        max_points: The maximum number of points per batch, counted before any transform.
        max_observations: The maximum number of observations per batch, or None for no limit.
        shuffle: Whether to draw a new order in each epoch.
        seed: The seed of the shuffling. It must be the same on all ranks.
        transform: Applied once to each batch.
        **kwargs: Passed to `torch.utils.data.DataLoader`, such as `num_workers`.

    Raises:
        InputError: If `batch_size` is passed, or `max_points` or `max_observations` is below 1.

    Example:
        >>> import cograph
        >>> from cograph.loader import PointLoader
        >>> from cograph.transforms import TimeGraph
        >>> data = cograph.datasets.simulate_delays(10, num_points=50)
        >>> loader = PointLoader(data, max_points=200, transform=TimeGraph(k=8))
        >>> [(batch.num_graphs, batch["point"].num_nodes) for batch in loader]
        [(4, 200), (4, 200), (2, 100)]
    """

    def __init__(
        self,
        data: Observations | Sequence[HeteroData],
        max_points: int = 50_000,
        max_observations: int | None = None,
        shuffle: bool = False,
        seed: int = 0,
        transform: Transform | None = None,
        **kwargs: Any,
    ) -> None:
        if kwargs.get("batch_size") is not None:
            raise InputError(
                f"PointLoader does not accept batch_size={kwargs['batch_size']!r}. "
                "Pass max_points or max_observations."
            )
        # Lightning rebuilds a loader from its attributes, passing `sampler` and `dataset` as keywords.
        self.data = data
        self.transform = transform
        if "sampler" not in kwargs:
            sizes = _count_points(data)
            kwargs["sampler"] = PointBudgetSampler(sizes, max_points, max_observations, shuffle, seed)
        kwargs.setdefault("dataset", _BatchDataset(data, transform))
        kwargs.setdefault("batch_size", None)
        kwargs.setdefault("collate_fn", _collate_identity)
        super().__init__(**kwargs)

"""The estimators' data loader, whose batches are a function of the seed and the epoch."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from torch_geometric.data import Batch

from cograph.loader.sampler import PointBudgetSampler

CollateFunction = Callable[[np.ndarray, np.random.Generator], Batch]


@dataclass
class SeededDataLoader:
    """A data loader that reseeds in each epoch, so that a resumed fit gets the same batches.

    With no rows it yields one empty batch, so that results still have their shape. Under DDP each process
    takes a shard of every batch, so all processes take the same number of steps.
    """

    collate_fn: CollateFunction  # builds the batch of a subset of `rows`
    rows: np.ndarray
    sampler: PointBudgetSampler  # yields indices into `rows`; Lightning sets its epoch
    rank: int = 0
    num_replicas: int = 1  # the world size under DDP
    batch_sampler = None  # Lightning expects this attribute of a `DataLoader`

    def __len__(self) -> int:
        return max(len(self.sampler), 1)

    def __iter__(self) -> Iterator[Batch]:
        return (batch for _, batch in self.iter_with_rows())

    def plan_epoch(self, epoch: int) -> list[list[int]]:
        """Return the indices into `rows` of each whole batch of `epoch`."""
        self.sampler.set_epoch(epoch)
        return list(self.sampler) or [[]]

    def iter_with_rows(self) -> Iterator[tuple[np.ndarray, Batch]]:
        """Yield the rows of each batch together with the batch."""
        epoch = self.sampler.epoch if self.sampler.shuffle else 0
        rng = np.random.default_rng([self.sampler.seed, epoch, self.rank + 1])
        for step, indices in enumerate(list(self.sampler) or [[]]):
            shard_start = (self.rank + step) % self.num_replicas  # rotates the larger shards among the ranks
            rows = self.rows[indices[shard_start :: self.num_replicas]]
            yield rows, self.collate_fn(rows, rng)

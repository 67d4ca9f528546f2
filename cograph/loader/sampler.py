"""A batch sampler that limits the number of points per batch."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
import torch.distributed as dist
from torch.utils.data import DistributedSampler

from cograph.data.points import split_into_chunks
from cograph.errors import InputError

IndexSampler = Callable[[np.random.Generator], np.ndarray]  # returns the indices of one epoch, in order
_NUM_REFERENCE_SHUFFLES = 8
_MAX_SHUFFLE_ATTEMPTS = 16


def _get_rank_and_world_size() -> tuple[int, int]:
    if dist.is_available() and dist.is_initialized():
        return dist.get_rank(), dist.get_world_size()
    return 0, 1


class PointBudgetSampler(DistributedSampler[list[int]]):
    """A batch sampler that yields lists of indices with at most `max_points` points in total.

    Each observation occurs exactly once per epoch, and one with more than `max_points` points forms a batch
    by itself. Use it as the `batch_sampler` of PyG's `DataLoader`, or use `PointLoader`.

    The number of batches is the same in every epoch, because Lightning and learning rate schedulers read it
    only once, and on every rank under DDP. To reach that number, the batches with the most observations are
    split in half. A rank gets an empty batch only when no batch can be split further. As a
    `DistributedSampler`, it is not sharded a second time by Lightning.

    Args:
        sizes: `[num_observations]` number of points in each observation.
        max_points: The maximum number of points per batch.
        max_observations: The maximum number of observations per batch, or None for no limit.
        shuffle: Whether to draw a new order in each epoch. The epoch advances with each iteration, and
            `set_epoch` overrides it. A function from a NumPy `Generator` to indices draws the order instead,
            and may repeat or omit observations.
        seed: The seed of the shuffling. It must be the same on all ranks.
        rank: The rank of this process. The default comes from `torch.distributed`, or is 0.
        num_replicas: The number of processes. The default comes from `torch.distributed`, or is 1.

    Raises:
        InputError: If `max_points` or `max_observations` is below 1 or, on first use, if `rank` is not in
            `[0, num_replicas)`.

    Example:
        >>> from cograph.loader import PointBudgetSampler
        >>> sizes = [4, 6, 99, 5, 3]
        >>> list(PointBudgetSampler(sizes, max_points=10))
        [[0, 1], [2], [3, 4]]
        >>> [list(PointBudgetSampler(sizes, 10, rank=rank, num_replicas=2)) for rank in (0, 1)]
        [[[0], [2]], [[1], [3, 4]]]
    """

    def __init__(
        self,
        sizes: Any,
        max_points: int,
        max_observations: int | None = None,
        shuffle: bool | IndexSampler = False,
        seed: int = 0,
        rank: int | None = None,
        num_replicas: int | None = None,
    ) -> None:
        if max_points < 1:
            raise InputError(f"max_points must be at least 1; got {max_points!r}.")
        if max_observations is not None and max_observations < 1:
            raise InputError(f"max_observations must be at least 1; got {max_observations!r}.")
        self.sizes = np.asarray(sizes)
        self.max_points = max_points
        self.max_observations = max_observations
        self.shuffle: Any = shuffle
        self.seed = seed
        self.epoch = 0
        self._rank = rank
        self._num_replicas = num_replicas

    # Both are resolved on access, because a loader is often created before its process group.
    @property
    def rank(self) -> int:  # type: ignore[override]
        """The rank of this process."""
        if self._rank is not None:
            return self._rank
        rank, _ = _get_rank_and_world_size()
        return rank

    @property
    def num_replicas(self) -> int:  # type: ignore[override]
        """The number of processes."""
        if self._num_replicas is not None:
            return self._num_replicas
        _, world_size = _get_rank_and_world_size()
        return world_size

    def _pack_batches(self, rng: np.random.Generator | None) -> list[np.ndarray]:
        """Fill batches greedily, in an order drawn from `rng` or else in index order."""
        if rng is None:
            order = np.arange(len(self.sizes))
        elif callable(self.shuffle):
            order = self.shuffle(rng)
        else:
            order = rng.permutation(len(self.sizes))
        return [
            order[chunk]
            for chunk in split_into_chunks(self.sizes[order], self.max_points, self.max_observations)
        ]

    @cached_property
    def _reference_batches(self) -> list[np.ndarray]:
        """The batches that fix the length: the longest of several shuffles, which few epochs exceed."""
        if not self.shuffle:
            return self._pack_batches(None)
        rng = np.random.default_rng(self.seed)
        return max((self._pack_batches(rng) for _ in range(_NUM_REFERENCE_SHUFFLES)), key=len)

    def _plan_epoch(self, max_batches: int) -> list[np.ndarray]:
        """Return at most `max_batches` batches for the current epoch, for all ranks together."""
        if not self.shuffle:
            return list(self._reference_batches)
        rng = np.random.default_rng([self.seed, self.epoch + 1])
        for _ in range(_MAX_SHUFFLE_ATTEMPTS):
            batches = self._pack_batches(rng)
            if len(batches) <= max_batches:
                return batches
        return [self._reference_batches[index] for index in rng.permutation(len(self._reference_batches))]

    def __iter__(self) -> Iterator[list[int]]:  # type: ignore[override]
        num_batches = len(self) * self.num_replicas
        batches = self._plan_epoch(num_batches)
        self.epoch += 1
        while len(batches) < num_batches:
            largest = int(np.argmax([len(batch) for batch in batches]))
            batches[largest : largest + 1] = np.array_split(batches[largest], 2)
        for batch in batches[self.rank :: self.num_replicas]:
            yield batch.tolist()

    def __len__(self) -> int:
        if not 0 <= self.rank < self.num_replicas:
            raise InputError(f"rank must be in [0, num_replicas={self.num_replicas}); got {self.rank}.")
        return -(-len(self._reference_batches) // self.num_replicas)  # rounded up

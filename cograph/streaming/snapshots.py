"""The network states of single ids, which stay in the batches that they were computed in."""

import itertools
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from cograph.data.causal_state import CausalState
from cograph.streaming.backend import Arrays

MAX_CACHE_BYTES = 512 << 20
TENSOR_PREFIX = "tensor."
ROW_COUNT_PREFIX = "row_count."


@dataclass(eq=False)
class StateBatch:
    """The final state of one forward pass, or None once `SnapshotCache` has evicted it."""

    state: CausalState | None
    sequence_number: int = -1


class Snapshot(NamedTuple):
    """The network's state for one chunk of one id, whose times count from `origin`, or NaN with no point."""

    batch: StateBatch
    graph_index: int
    origin: float


class Checkpoint(NamedTuple):
    """The state of an id after its first `point_count` merged points.

    Attributes:
        point_count: The number of those points.
        snapshots: The snapshot of each chunk that has begun and that later queries may read, by its index.
        time: The time after which readings can continue from it.
    """

    point_count: int
    snapshots: dict[int, Snapshot]
    time: float = -np.inf


class SnapshotCache:
    """Limits the memory of cached states. A batch is freed with its last snapshot, or else evicted by age."""

    def __init__(self) -> None:
        self._batches: weakref.WeakValueDictionary[int, StateBatch] = weakref.WeakValueDictionary()
        self._sequence_numbers = itertools.count()
        self._max_nbytes = 0  # an upper bound, since it includes the batches that have been freed

    def add_state(self, state: CausalState) -> StateBatch:
        """Return `state` as a batch that `evict_batches` may empty."""
        batch = StateBatch(state, next(self._sequence_numbers))
        self._batches[batch.sequence_number] = batch
        self._max_nbytes += state.nbytes
        return batch

    def evict_batches(self) -> None:
        """Empty the oldest batches if the cache exceeds `MAX_CACHE_BYTES`, until a tenth of that is free."""
        if self._max_nbytes <= MAX_CACHE_BYTES:
            return
        batches = [(batch, batch.state.nbytes) for batch in self._batches.values() if batch.state]
        self._max_nbytes = sum(nbytes for _, nbytes in batches)
        for batch, nbytes in batches:
            if self._max_nbytes > 0.9 * MAX_CACHE_BYTES:
                batch.state = None
                self._max_nbytes -= nbytes


def get_storage_order(snapshot: Snapshot | None) -> tuple[int, int]:
    """Return the sort key with which `gather_snapshots` copies least."""
    return (-2, 0) if snapshot is None else (snapshot.batch.sequence_number, snapshot.graph_index)


def gather_snapshots(snapshots: Sequence[Snapshot | None]) -> CausalState | None:
    """Return the state of a batch with a graph for each of `snapshots`. None stands for no history."""
    parts: list[CausalState | None] = []
    for batch, group in itertools.groupby(snapshots, lambda snapshot: snapshot.batch if snapshot else None):
        graph_indices = [snapshot.graph_index if snapshot else 0 for snapshot in group]
        if batch is None:
            parts += [None] * len(graph_indices)
            continue
        state = batch.state
        assert state is not None
        is_whole = graph_indices == list(range(state.num_graphs))
        parts.append(state if is_whole else state.select(graph_indices))
    return CausalState.concatenate(parts)


def encode_checkpoint(checkpoint: Checkpoint) -> Arrays:
    """Return a copy of a checkpoint that has snapshots, as the `summary` of an `IdState`."""
    snapshots = list(checkpoint.snapshots.values())
    state = gather_snapshots(snapshots)
    assert state is not None
    summary = {
        "point_count": np.array([checkpoint.point_count]),
        "chunks": np.array(list(checkpoint.snapshots)),
        "origins": np.array([snapshot.origin for snapshot in snapshots]),
    }
    for prefix, tensors in ((TENSOR_PREFIX, state.tensors), (ROW_COUNT_PREFIX, state.row_counts)):
        summary |= {prefix + key: tensor.numpy(force=True) for key, tensor in tensors.items()}
    return summary


def decode_checkpoint(summary: Arrays | None, device: torch.device) -> Checkpoint:
    """Invert `encode_checkpoint`. With no `summary`, return the checkpoint before the first point."""
    if summary is None:
        return Checkpoint(0, {})
    tensors, row_counts = (
        {
            key.removeprefix(prefix): torch.from_numpy(summary[key])
            for key in summary
            if key.startswith(prefix)
        }
        for prefix in (TENSOR_PREFIX, ROW_COUNT_PREFIX)
    )
    chunks = summary["chunks"].tolist()
    batch = StateBatch(CausalState(len(chunks), tensors, row_counts).to(device))
    snapshots = [Snapshot(batch, index, origin) for index, origin in enumerate(summary["origins"].tolist())]
    return Checkpoint(int(summary["point_count"][0]), dict(zip(chunks, snapshots, strict=True)))

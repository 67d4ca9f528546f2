"""Building of batches in forked processes, because a GPU runs a step faster than one core builds its batch.

A forked process starts at once and shares the data, whereas a new interpreter would take longer to import
torch than a small fit takes. The workers never use CUDA. They return batches through shared memory.
"""

import gc
import mmap
import multiprocessing
import os
import signal
import threading
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from typing import NamedTuple, Self

import numpy as np
import torch
from torch_geometric.data import HeteroData

from cograph.loader.flat_batch import BatchLayout, FlatBatch, compute_layout, write_batch
from cograph.loader.seeded_loader import CollateFunction

SLOT_BYTES = 1 << 24  # of address space, of which only the written pages take memory


class BatchRequest(NamedTuple):
    """The arguments that determine a batch, whichever process builds it.

    Attributes:
        collate_index: The index of one of the pool's collate functions.
        rows: The examples.
        seed: The seed of the sampling and the augmentation.
        pad: Returns the padded batch, or None if it cannot be padded.
    """

    collate_index: int
    rows: np.ndarray
    seed: tuple[int, ...]
    pad: Callable[[HeteroData], HeteroData | None] | None = None


class _BuiltBatch(NamedTuple):
    layout: BatchLayout
    row_count: int
    is_padded: bool
    values: np.ndarray | None  # None if they are in the slot


class _PendingBatch(NamedTuple):
    request: BatchRequest
    slot_index: int | None
    future: Future[_BuiltBatch] | None


_worker_pool: "BatchPool"  # in a worker, its copy of the pool


class BatchPool:
    """A context manager that builds batches ahead of their use.

    Args:
        collate_functions: The functions that requests refer to. Their lazy caches should be filled.
        worker_count: The number of processes. With 0, or if a worker dies, this process builds the batches.
        consumer_count: The number of `iter_batches` iterators that are in use at one time.
        pin_memory: Whether to return batches in page-locked memory.
    """

    def __init__(
        self,
        collate_functions: Sequence[CollateFunction],
        worker_count: int,
        consumer_count: int = 1,
        pin_memory: bool = False,
    ) -> None:
        self.collate_functions = collate_functions
        self.worker_count = worker_count
        self.pin_memory = pin_memory
        self.prefetch_count = worker_count + 1 if worker_count else 0  # for each consumer
        slot_count = consumer_count * (self.prefetch_count + 1) if worker_count else 0
        self._slots = [np.frombuffer(mmap.mmap(-1, SLOT_BYTES), np.uint8) for _ in range(slot_count)]
        self._free_slot_indices = list(range(slot_count))
        self._executor: ProcessPoolExecutor | None = None

    def __enter__(self) -> Self:
        if self.worker_count:
            context = multiprocessing.get_context("fork")
            self._executor = ProcessPoolExecutor(self.worker_count, context, _initialize_worker, (self,))
            with warnings.catch_warnings():
                # The workers take no lock that another thread of this process could hold.
                warnings.filterwarnings("ignore", ".*multi-threaded.*fork", DeprecationWarning)
                self._executor.submit(int)  # the first task forks all workers
        return self

    def __exit__(self, *_: object) -> None:
        if self._executor:
            self._executor.shutdown(cancel_futures=True)

    def iter_batches(self, requests: Iterable[BatchRequest]) -> Generator[FlatBatch]:
        """Yield the batch of each of `requests`, in order. Close the iterator if it is not exhausted."""
        pending: deque[_PendingBatch] = deque()
        try:
            for request in requests:
                pending.append(self._submit_request(request))
                if len(pending) > self.prefetch_count:
                    yield self._receive_batch(pending.popleft())
            while pending:
                yield self._receive_batch(pending.popleft())
        finally:
            # A slot is free only when no worker will write to it.
            wait([item.future for item in pending if item.future and not item.future.cancel()])
            self._free_slot_indices += [item.slot_index for item in pending if item.slot_index is not None]

    def build_batch(self, request: BatchRequest, slot_index: int | None) -> _BuiltBatch:
        """Build the batch of `request` in this process, in the slot if there is one and the batch fits."""
        batch = self.collate_functions[request.collate_index](
            request.rows, np.random.default_rng(request.seed)
        )
        row_count = len(batch.weight)
        batch.loss_divisor = torch.tensor(max(row_count, 1), dtype=torch.float32)
        padded = request.pad(batch) if request.pad else None
        graph = batch if padded is None else padded
        layout = compute_layout(graph)
        values = None
        if slot_index is None or layout.byte_count > SLOT_BYTES:
            buffer = values = np.empty(layout.byte_count, np.uint8)
        else:
            buffer = self._slots[slot_index]
        write_batch(graph, layout, torch.from_numpy(buffer))
        return _BuiltBatch(layout, row_count, padded is not None, values)

    def _submit_request(self, request: BatchRequest) -> _PendingBatch:
        slot_index = self._free_slot_indices.pop() if self._free_slot_indices else None
        future = None
        if self._executor:
            with suppress(BrokenProcessPool):
                future = self._executor.submit(_build_in_worker, request, slot_index)
        return _PendingBatch(request, slot_index, future)

    def _receive_batch(self, pending: _PendingBatch) -> FlatBatch:
        request, slot_index, future = pending
        if future is None or isinstance(future.exception(), BrokenProcessPool):
            built = self.build_batch(request, None)
        else:
            built = future.result()
        buffer = torch.empty(built.layout.byte_count, dtype=torch.uint8, pin_memory=self.pin_memory)
        values = self._slots[slot_index or 0][: len(buffer)] if built.values is None else built.values
        buffer.numpy()[:] = values
        if slot_index is not None:
            self._free_slot_indices.append(slot_index)
        return FlatBatch(built.layout, buffer, built.row_count, built.is_padded)


def can_fork() -> bool:
    """Return whether this process can start the workers of a `BatchPool`."""
    return "fork" in multiprocessing.get_all_start_methods() and not multiprocessing.current_process().daemon


def _initialize_worker(pool: BatchPool) -> None:
    global _worker_pool
    gc.freeze()  # collecting the parent's garbage could free CUDA tensors
    _worker_pool = pool
    torch.set_num_threads(1)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides when to stop
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def _build_in_worker(request: BatchRequest, slot_index: int | None) -> _BuiltBatch:
    return _worker_pool.build_batch(request, slot_index)

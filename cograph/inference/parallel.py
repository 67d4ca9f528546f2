"""Inference on several batches at a time, on the CPU."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import torch

from cograph.ops.openmp import use_thread_count
from cograph.utils.devices import count_usable_cores

MAX_WORKERS = 8  # more would wait for the GIL
MAX_CONCURRENT_POINTS = 400_000  # bounds the memory
MIN_WORK_PER_THREAD = 10_000_000  # points times the squared width; less does not repay waking a thread


class ParallelismConfig(NamedTuple):
    """Batches are independent, so one core for each batch is faster than all cores for each operator."""

    num_workers: int  # concurrent batches
    num_threads: int  # intra-operator threads of each worker


def plan_parallelism(
    sizes: np.ndarray, batch_count: int, hidden_channels: int, device: torch.device
) -> ParallelismConfig:
    """Divide the cores for examples of `sizes` points in `batch_count` batches."""
    batch_points = max(int(sizes.max(initial=1)), int(sizes.sum()) // batch_count)
    useful_threads = batch_points * hidden_channels**2 // MIN_WORK_PER_THREAD
    if device.type != "cpu" or (batch_count == 1 and useful_threads < 2):
        return ParallelismConfig(1, 1)
    core_count = count_usable_cores()
    num_workers = max(1, min(core_count, batch_count, MAX_WORKERS, MAX_CONCURRENT_POINTS // batch_points))
    return ParallelismConfig(num_workers, max(1, min(core_count // num_workers, useful_threads)))


def map_in_inference_mode[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], config: ParallelismConfig
) -> Iterator[Result]:
    """Apply `function` to each item, in order. Items are drawn in this thread, and only a few ahead."""

    def run_function(item: Item) -> Result:
        with use_thread_count(config.num_threads), torch.inference_mode():
            return function(item)

    if config.num_workers == 1:
        yield from map(run_function, items)
        return
    pending: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(config.num_workers, "cograph") as executor:
        for item in items:
            pending.append(executor.submit(run_function, item))
            if len(pending) > 2 * config.num_workers:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)

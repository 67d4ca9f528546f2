"""Parallel execution of serial kernels, on as many threads as torch uses.

After each torch operation, its OpenMP workers spin for milliseconds and would compete with any other threads
for the cores. So where torch's OpenMP runtime is accessible, those same workers run the kernels. Otherwise a
thread pool does, as it does after a fork, which OpenMP's workers do not survive.
"""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache, partial
from itertools import pairwise
from typing import Any

import numpy as np
import torch

from cograph.ops.openmp import has_openmp, run_team

_MIN_ELEMENTS_PER_THREAD = 50_000
_is_forked_child = False


def partition_by_cost(cumulative_cost: np.ndarray, min_chunk_cost: int) -> list[int]:
    """Split items into at most one chunk per thread, each costing about `min_chunk_cost` or more.

    Returns:
        The index of each chunk's first item, followed by the number of items.
    """
    num_items = len(cumulative_cost)
    total_cost = int(cumulative_cost[-1])
    num_chunks = min(torch.get_num_threads(), total_cost // max(min_chunk_cost, 1))
    if num_chunks < 2:
        return [0, num_items]
    thresholds = [total_cost * chunk // num_chunks for chunk in range(1, num_chunks)]
    boundaries = cumulative_cost.searchsorted(thresholds, "right")
    return sorted({0, *boundaries.tolist(), num_items})


def run_chunks(function: Callable[[int, int], None], boundaries: Sequence[int]) -> None:
    """Call `function(start, stop)` in parallel for each pair of consecutive `boundaries`.

    `function` should release the GIL. This returns, or raises the first error, only after all calls finish.
    """
    if len(boundaries) == 2:
        return function(*boundaries)
    pending_chunks = iter(list(pairwise(boundaries)))  # a list iterator yields each chunk to one thread
    errors: list[BaseException] = []

    def process_chunks() -> None:
        try:
            for start, stop in pending_chunks:
                function(start, stop)
        except BaseException as error:  # no exception, even an interrupt, can propagate through OpenMP
            errors.append(error)

    if not _is_forked_child and has_openmp():
        # Always use the whole team: requesting fewer threads would terminate the others.
        run_team(process_chunks, torch.get_num_threads())
    else:
        num_chunks = len(boundaries) - 1
        futures = [_get_thread_pool().submit(process_chunks) for _ in range(num_chunks - 1)]
        process_chunks()
        wait(futures)
    if errors:
        raise errors[0]


def run_row_chunks(kernel: Callable[..., None], num_rows: int, row_size: int, *arguments: Any) -> None:
    """Call `kernel(*arguments, start, stop)` in parallel on equal chunks of rows of `row_size` elements."""
    num_chunks = max(1, min(torch.get_num_threads(), num_rows * row_size // _MIN_ELEMENTS_PER_THREAD))
    boundaries = [num_rows * chunk // num_chunks for chunk in range(num_chunks + 1)]
    run_chunks(partial(kernel, *arguments), boundaries)


@cache
def _get_thread_pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="cograph")  # threads start only when needed


def _reset_after_fork() -> None:
    global _is_forked_child
    _is_forked_child = True
    _get_thread_pool.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)

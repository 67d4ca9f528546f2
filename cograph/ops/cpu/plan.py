"""The execution plan of CPU attention: ranges clamped for kernels that check no bounds, and split by cost."""

from typing import NamedTuple

import numpy as np
import torch

from cograph.ops.cpu.compiler import kernel, subroutine
from cograph.ops.cpu.sorting import is_in_bounds
from cograph.ops.cpu.vectors import LANES
from cograph.ops.ranges import Ranges
from cograph.ops.threads import partition_by_cost

BLOCK_SIZE = 256  # queries whose keys are gathered together
_TILE_OVERHEAD = 12  # the fixed cost of a tile, in keys
_MIN_COST_PER_THREAD = 200_000  # in the keys of all tiles, times channels


class Plan(NamedTuple):
    """Ranges that are in bounds and never decrease, padded with `LANES` empty ones after the last key."""

    start: np.ndarray
    stop: np.ndarray
    query_order: np.ndarray
    key_order: np.ndarray
    capacity: int  # the maximum number of keys that a block may span


def make_plan(ranges: Ranges, num_keys: int, num_channels: int) -> tuple[Plan, list[int]]:
    """Return the plan, and the query positions that bound the threads' chunks."""
    num_queries = ranges.start.size(0)
    start, stop = np.empty((2, num_queries + LANES), np.int64)
    cumulative_cost = np.empty(-(-num_queries // LANES), np.int64)  # for each tile
    input_start = ranges.start.contiguous().numpy()
    input_stop = ranges.stop.contiguous().numpy()
    max_span = _clamp_ranges(input_start, input_stop, num_keys, start, stop, cumulative_cost)

    query_order = _clamp_order(ranges.query_order, num_queries)
    has_same_order = ranges.key_order is ranges.query_order and num_keys == num_queries
    key_order = query_order if has_same_order else _clamp_order(ranges.key_order, num_keys)
    plan = Plan(start, stop, query_order, key_order, min(num_keys, max_span + BLOCK_SIZE))
    tile_boundaries = partition_by_cost(cumulative_cost, _MIN_COST_PER_THREAD // num_channels)
    return plan, [min(tile * LANES, num_queries) for tile in tile_boundaries]


def _clamp_order(order: torch.Tensor | None, num_rows: int) -> np.ndarray:
    if order is None:
        return np.arange(num_rows)
    array = order.contiguous().numpy()
    return array if is_in_bounds(array, num_rows) else array.clip(0, num_rows - 1)


@kernel
def _clamp_ranges(
    input_start: np.ndarray,
    input_stop: np.ndarray,
    num_keys: int,
    start: np.ndarray,
    stop: np.ndarray,
    cumulative_cost: np.ndarray,
) -> int:
    """Fill `start`, `stop` and `cumulative_cost`. Return the maximum number of keys that a tile spans."""
    num_queries = len(input_start)
    low = high = max_span = total_cost = 0
    for tile in range(len(cumulative_cost)):
        for position in range(tile * LANES, min(tile * LANES + LANES, num_queries)):
            low = max(low, min(input_start[position], num_keys))
            high = max(high, max(low, min(input_stop[position], num_keys)))
            start[position] = low
            stop[position] = high
        span = high - start[tile * LANES]
        max_span = max(max_span, span)
        total_cost += span + _TILE_OVERHEAD
        cumulative_cost[tile] = total_cost
    for position in range(num_queries, len(start)):
        start[position] = stop[position] = num_keys
    return max_span


@subroutine
def find_block_stop(plan: Plan, block_start: int, chunk_stop: int) -> int:
    """Return the end of the block at query position `block_start`: as many tiles as fit in the scratch."""
    block_stop = min(block_start + BLOCK_SIZE, chunk_stop)
    while plan.stop[block_stop - 1] - plan.start[block_start] > plan.capacity:
        block_stop = (block_stop - 1) // LANES * LANES
    return block_stop

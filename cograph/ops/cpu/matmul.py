"""Float32 matrix products of a linear layer whose rows form one or more groups, each with its own weights.

Both kernels loop over the groups and cover the result with tiles of `TILE_HEIGHT` by `TILE_WIDTH`. The weight
gradient also splits its sum into chunks of 128 rows, which stay in cache while all tiles use them.

Rows are accessed through an index array, so nothing is gathered or transposed. Sizes are runtime values, so a
new shape compiles nothing. Each output element has one writer, so the thread count does not change results.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from torch import Tensor

from cograph.ops.cpu.compiler import kernel
from cograph.ops.cpu.matmul_tile import TILE_HEIGHT, TILE_WIDTH, multiply_tile
from cograph.ops.cpu.sorting import sort_by_key
from cograph.ops.memory import empty_like
from cograph.ops.threads import partition_by_cost, run_chunks, run_row_chunks

_SUM_CHUNK_SIZE = 128
_MIN_MULTIPLICATIONS_PER_THREAD = 4_000_000


class Groups(NamedTuple):
    """The row indices sorted by group, and the position in `order` at which each group ends."""

    order: np.ndarray
    ends: np.ndarray


class _MatrixBatch(NamedTuple):
    """The address of a batch of one matrix for each group, and its strides in bytes."""

    address: int
    group_stride: int
    row_stride: int
    column_stride: int


def make_single_group(num_rows: int) -> Groups:
    """Return one group that contains all rows."""
    return Groups(np.arange(num_rows), np.array([num_rows]))


def sort_groups(group: Tensor, num_groups: int) -> Groups:
    """Sort the rows stably by their codes in `group`, shape `[N]`."""
    return Groups(*sort_by_key(group.contiguous().numpy(), num_groups, np.arange(len(group))))


def apply_weights(x: Tensor, weight: Tensor, bias: Tensor | None, groups: Groups) -> Tensor:
    """Multiply each row of `x`, `[N, I]`, by its group's `weight`, `[V, I, O]`, and add `bias`, `[V, O]`."""
    num_groups, in_channels, out_channels = weight.shape
    panels, panel_stride = _pack_panels(weight)
    out = empty_like(x, (len(x), out_channels))
    bias = x.new_zeros(out_channels).expand(num_groups, -1) if bias is None else bias.contiguous()
    matrices = map(_make_matrix_batch, (out[None], bias[:, None], x[None], panels))
    row_cost = in_channels * out_channels // 64  # in elements of a memory-bound kernel
    run_row_chunks(
        _apply_weights,
        len(x),
        row_cost,
        *matrices,
        panel_stride,
        out_channels,
        np.arange(in_channels),
        groups,
    )
    return out


def sum_outer_products(left: Tensor, right: Tensor, groups: Groups) -> Tensor:
    """Compute `left.T @ right` over each group's rows, from `[N, L]` and `[N, R]` to `[V, L, R]`."""
    height = left.size(1)
    width = right.size(1)
    right = right.contiguous()
    out = right.new_zeros(len(groups.ends), height, width)
    if out.numel():
        strips_per_group = -(-height // TILE_HEIGHT)
        cumulative_cost = np.diff(groups.ends, prepend=0).repeat(strips_per_group).cumsum()
        boundaries = partition_by_cost(
            cumulative_cost, _MIN_MULTIPLICATIONS_PER_THREAD // (TILE_HEIGHT * width)
        )
        matrices = map(_make_matrix_batch, (out, left[None].mT, right[None]))
        run_chunks(partial(_sum_outer_products, *matrices, width, np.arange(height), groups), boundaries)
    return out


def _pack_panels(weight: Tensor) -> tuple[Tensor, int]:
    """Return the weights as panels of `TILE_WIDTH` columns: a view at the first, and their stride in bytes.

    A contiguous panel is faster to read, which outweighs the cost of packing when all rows use it.
    """
    if weight.size(2) % TILE_WIDTH or not weight.numel() or (len(weight) > 1 and weight.is_contiguous()):
        return weight.contiguous(), 4 * TILE_WIDTH
    panels = weight.unflatten(2, (-1, TILE_WIDTH)).transpose(1, 2).contiguous()
    return panels[:, 0], 4 * TILE_WIDTH * weight.size(1)


def _make_matrix_batch(tensor: Tensor) -> _MatrixBatch:
    return _MatrixBatch(tensor.data_ptr(), *(4 * stride for stride in tensor.stride()))


@kernel
def _apply_weights(
    out: _MatrixBatch, bias: _MatrixBatch, x: _MatrixBatch, weight: _MatrixBatch, panel_stride: int,
    width: int, channels: np.ndarray, groups: Groups, start: int, stop: int,
) -> None:  # fmt: skip
    """Write the rows `groups.order[start:stop]` of `out`."""
    order_address = np.int64(groups.order.ctypes.data)
    for group, group_end in enumerate(groups.ends):
        end = min(group_end, stop)
        group_bias = bias.address + group * bias.group_stride
        group_weight = weight.address + group * weight.group_stride
        for position in range(start, end, TILE_HEIGHT):
            for column in range(0, width, TILE_WIDTH):
                multiply_tile(
                    out.address + 4 * column, out.row_stride,
                    group_bias + 4 * column, 0,
                    x.address, x.row_stride, x.column_stride,
                    group_weight + column // TILE_WIDTH * panel_stride, weight.row_stride,
                    order_address + 8 * position, end - position,
                    channels.ctypes.data, len(channels),
                    width - column,
                )  # fmt: skip
        start = max(start, end)


@kernel
def _sum_outer_products(
    out: _MatrixBatch, left: _MatrixBatch, right: _MatrixBatch, width: int, channels: np.ndarray,
    groups: Groups, start: int, stop: int,
) -> None:  # fmt: skip
    """Add to the strips from `start` to `stop`. A strip is `TILE_HEIGHT` rows of one group's `out`."""
    order_address = np.int64(groups.order.ctypes.data)
    channels_address = np.int64(channels.ctypes.data)
    strips_per_group = -(-len(channels) // TILE_HEIGHT)
    for group in range(start // strips_per_group, -(-stop // strips_per_group)):
        group_start = groups.ends[group - 1] if group else 0
        group_stop = groups.ends[group]
        strip_start = max(start - group * strips_per_group, 0)
        strip_stop = min(stop - group * strips_per_group, strips_per_group)
        for position in range(group_start, group_stop, _SUM_CHUNK_SIZE):
            for row in range(strip_start * TILE_HEIGHT, strip_stop * TILE_HEIGHT, TILE_HEIGHT):
                for column in range(0, width, TILE_WIDTH):
                    out_columns = out.address + group * out.group_stride + 4 * column
                    multiply_tile(
                        out_columns, out.row_stride,
                        out_columns, out.row_stride,
                        left.address, left.row_stride, left.column_stride,
                        right.address + 4 * column, right.row_stride,
                        channels_address + 8 * row, len(channels) - row,
                        order_address + 8 * position, min(_SUM_CHUNK_SIZE, group_stop - position),
                        width - column,
                    )  # fmt: skip

"""Attention over ranges on any device, as batches of small dense problems.

A tile is a group of consecutive queries, the span of keys that their ranges cover, and a mask. Tiles of
similar width are padded to one width and passed to `scaled_dot_product_attention` together, in batches of
bounded size. The backward pass recomputes the weights, so memory is linear in the number of points. Unlike
the other backends, this one synchronises with the device, because the widths determine its shapes.

A masked weight is zero, but zero times NaN is NaN. So a non-finite result is recomputed with one query per
tile, which never combines a query with a key outside its range.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from cograph.ops.ranges import Ranges, positions_to_rows

_QUERIES_PER_TILE = 32
_LONG_RANGE_LENGTH = 512  # above this mean length, tiles have four times as many queries
_MAX_CPU_ELEMENTS = 2**19  # in a batch's largest tensor, so that it about fits in the cache
_MAX_DEVICE_ELEMENTS = 2**26

# The two passes of `scaled_dot_product_attention` on the CPU, as autograd does not run inside an operator.
# They are private to torch. Without them, the CPU takes the slower path of other devices.
_flash_forward: Any = getattr(torch.ops.aten, "_scaled_dot_product_flash_attention_for_cpu", None)
_flash_backward: Any = getattr(torch.ops.aten, "_scaled_dot_product_flash_attention_for_cpu_backward", None)


class _TileBatch(NamedTuple):
    """`B` tiles of `T` queries and `W` keys."""

    query_rows: Tensor  # [B, T]. Padding and queries with an empty range have the dummy row Nq, unmasked.
    key_rows: Tensor  # [B, W]
    mask: Tensor  # [B, 1, T, W], zero or minus infinity


def forward(q: Tensor, k: Tensor, v: Tensor, ranges: Ranges) -> tuple[Tensor, Tensor]:
    """Return the output `[Nq, H, D]` and the log-sum-exp `[Nq, H]`, which only the flash path fills."""
    q, k, v = map(_pack_heads, (q, k, v))
    with torch.autocast(q.device.type, enabled=False):
        for tile_size in _get_tile_sizes(ranges):
            out = q.new_zeros(len(q) + 1, *q.shape[1:])  # with the dummy row
            lse = q.new_zeros(out.shape[:2], dtype=torch.float32)
            for query_rows, key_rows, mask in _iter_tile_batches(q, len(k), ranges, tile_size):
                inputs = _gather_tiles(q, query_rows), _gather_tiles(k, key_rows), _gather_tiles(v, key_rows)
                if _can_use_flash(q):
                    tile_out, tile_lse = _flash_forward(*inputs, attn_mask=mask)
                    lse.index_copy_(0, query_rows.flatten(), _flatten_tiles(tile_lse))
                else:
                    tile_out = scaled_dot_product_attention(*inputs, mask)
                out.index_copy_(0, query_rows.flatten(), _flatten_tiles(tile_out))
            if out[:-1].sum(dtype=torch.float32).isfinite():
                break
    return out[:-1], lse[:-1]


def backward(
    grad_out: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    out: Tensor,
    lse: Tensor,
    ranges: Ranges,
    dq: Tensor,
    dk: Tensor,
    dv: Tensor,
) -> None:
    """Overwrite `dq`, `dk` and `dv` with the gradients, given the `out` and `lse` that `forward` returned."""
    grad_out, q, k, v = map(_pack_heads, (grad_out, q, k, v))
    dtype = torch.promote_types(q.dtype, torch.float32)
    with torch.autocast(q.device.type, enabled=False):
        for tile_size in _get_tile_sizes(ranges):
            dq_sum = q.new_zeros(len(q) + 1, *q.shape[1:], dtype=dtype)  # with the dummy row
            dk_sum = q.new_zeros(k.shape, dtype=dtype)
            dv_sum = q.new_zeros(v.shape, dtype=dtype)
            for batch in _iter_tile_batches(q, len(k), ranges, tile_size):
                tile_dq, tile_dk, tile_dv = _compute_tile_gradients(grad_out, q, k, v, out, lse, batch)
                _accumulate_tiles(dq_sum, batch.query_rows, tile_dq)
                _accumulate_tiles(dk_sum, batch.key_rows, tile_dk)
                _accumulate_tiles(dv_sum, batch.key_rows, tile_dv)
            dq_sum = dq_sum[:-1]
            if torch.stack([dq_sum.sum(), dk_sum.sum(), dv_sum.sum()]).isfinite().all():
                break
    dq.copy_(dq_sum)
    dk.copy_(dk_sum)
    dv.copy_(dv_sum)


def _get_tile_sizes(ranges: Ranges) -> tuple[int, int]:
    """Return the queries per tile for the first attempt, and for the retry after a non-finite result."""
    has_long_ranges = (ranges.stop - ranges.start).sum() > _LONG_RANGE_LENGTH * len(ranges.start)
    return _QUERIES_PER_TILE * (4 if has_long_ranges else 1), 1


def _iter_tile_batches(q: Tensor, num_keys: int, ranges: Ranges, tile_size: int) -> Iterator[_TileBatch]:
    """Split the queries into tiles of `tile_size`, and yield them in batches of one padded width."""
    num_queries, num_heads, head_size = q.shape
    num_tiles = -(-num_queries // tile_size)
    positions = torch.arange(num_tiles * tile_size, device=q.device).view(-1, tile_size)
    is_padding = positions >= num_queries
    positions = positions.clamp(max=num_queries - 1)
    start = ranges.start[positions].clamp(0, num_keys)
    stop = ranges.stop[positions].clamp(0, num_keys)
    is_empty = (stop <= start) | is_padding
    query_rows = positions_to_rows(positions, ranges.query_order).clamp(0, num_queries - 1)
    query_rows = query_rows.masked_fill(is_empty, num_queries)
    first_key = start[:, :1]
    last_key = stop[:, -1:] - 1
    start = start.masked_fill(is_empty, 0)
    stop = stop.masked_fill(is_empty, torch.iinfo(torch.int64).max)

    # Round widths up to a multiple of 16 keys, or of about a quarter of the span if that is larger.
    span = (last_key + 1 - first_key).squeeze(1).cpu()
    granularity = 2 ** (span.clamp(min=64).float().log2().long() - 2)
    widths = (span + granularity - 1) // granularity * granularity
    max_elements = _MAX_CPU_ELEMENTS if q.is_cpu else _MAX_DEVICE_ELEMENTS
    for width in widths[span > 0].unique().tolist():
        tile_indices = (widths == width).nonzero().squeeze(1).to(q.device)
        batch_size = max(1, max_elements // (num_heads * width * max(tile_size, head_size)))
        for tiles in tile_indices.split(batch_size):
            keys = first_key[tiles] + torch.arange(width, device=q.device)
            is_masked = (keys[:, None] < start[tiles, :, None]) | (keys[:, None] >= stop[tiles, :, None])
            mask = q.new_zeros(is_masked.shape).masked_fill_(is_masked, -torch.inf)
            key_rows = positions_to_rows(keys.minimum(last_key[tiles]), ranges.key_order)
            yield _TileBatch(query_rows[tiles], key_rows.clamp(0, num_keys - 1), mask[:, None])


def _compute_tile_gradients(
    grad_out: Tensor, q: Tensor, k: Tensor, v: Tensor, out: Tensor, lse: Tensor, batch: _TileBatch
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the gradients of one batch's gathered queries `[B, H, T, D]`, keys and values `[B, H, W, D]`."""
    query_rows, key_rows, mask = batch
    inputs = (
        _gather_tiles(grad_out, query_rows),
        _gather_tiles(q, query_rows),
        _gather_tiles(k, key_rows),
        _gather_tiles(v, key_rows),
    )
    is_dummy = (query_rows == len(q))[:, None]
    if _can_use_flash(q):
        tile_out = _gather_tiles(out, query_rows)
        tile_lse = _gather_tiles(lse, query_rows).masked_fill_(is_dummy, torch.inf)
        return _flash_backward(*inputs, tile_out, tile_lse, dropout_p=0.0, is_causal=False, attn_mask=mask)

    dtype = torch.promote_types(q.dtype, torch.float32)
    grad, query, key, value = (tiles.to(dtype).contiguous() for tiles in inputs)
    grad.masked_fill_(is_dummy[..., None], 0)
    scale = query.size(-1) ** -0.5
    weights = (query.mul_(scale) @ key.mT).add_(mask).softmax(-1)
    dscores = (grad @ value.mT).mul_(weights)
    dscores.addcmul_(weights, dscores.sum(-1, keepdim=True), value=-1)
    return (dscores @ key).mul_(scale), dscores.mT @ query, weights.mT @ grad


def _gather_tiles(source: Tensor, rows: Tensor) -> Tensor:
    """Gather `rows`, shape `[B, T]`, from `source`, shape `[N, H, ...]`, to shape `[B, H, T, ...]`."""
    gathered = source.flatten(1).index_select(0, rows.flatten().clamp(max=len(source) - 1))
    return gathered.view(*rows.shape, *source.shape[1:]).transpose(1, 2)


def _flatten_tiles(tiles: Tensor) -> Tensor:
    """Reshape `[B, H, T, ...]` to `[B * T, H, ...]`."""
    return tiles.transpose(1, 2).flatten(0, 1)


def _accumulate_tiles(total: Tensor, rows: Tensor, tiles: Tensor) -> None:
    """Add `tiles`, shape `[B, H, T, D]`, to `total`, shape `[N, H, D]`, at `rows`, shape `[B, T]`."""
    total.flatten(1).index_add_(0, rows.flatten(), _flatten_tiles(tiles).flatten(1).to(total.dtype))


def _can_use_flash(q: Tensor) -> bool:
    is_available = _flash_forward is not None and _flash_backward is not None
    return is_available and q.is_cpu and q.dtype != torch.float64  # float64 would need a float64 `lse`


def _pack_heads(tensor: Tensor) -> Tensor:
    """Copy `tensor` only if its heads are not adjacent, so that `_gather_tiles` flattens without a copy."""
    return tensor.flatten(1).unflatten(1, tensor.shape[1:])

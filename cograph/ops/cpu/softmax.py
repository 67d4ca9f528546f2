"""The softmax of one tile. Scores are `[num_keys, LANES]`: each lane is a query with its own range of keys.

One pass over the keys finds each lane's maximum, and a second exponentiates and sums. Both take four keys at
a time, which hides the latency of the exponential.
"""

from functools import partial, reduce
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from cograph.ops.cpu.compiler import subroutine
from cograph.ops.cpu.products import compute_scores, compute_scores_float64
from cograph.ops.cpu.vectors import (
    FLOAT32,
    FLOAT_VECTOR,
    INT32,
    INT64,
    INT_VECTOR,
    LANES,
    VECTOR_BYTES,
    emit_load,
    emit_maximum,
    emit_multiply_add,
    emit_shuffle,
    emit_splat,
    emit_store,
    has_magnitude_between,
    ir_intrinsic,
    load_vector,
    maximum,
    multiply_add,
    splat,
    store_vector,
    vector_type,
)

SUM_CHUNK_SIZE = 256  # long sums are accumulated in chunks of this many keys, which limits rounding error
_LOG2_E = float(np.log2(np.e))
_FLOAT32_MAX = float(np.finfo(np.float32).max)
_MAX_FLOAT32_LOGIT = 16.0  # above this, the float32 rounding of a logit is visible in the weights

# A polynomial for 2 ** x on [-1/2, 1/2], highest power first. Its relative error is under 2e-7, and 0 at 0.
_EXP2_COEFFICIENTS = (0.00132647274, 0.00967151297, 0.0555073375, 0.240222421, 0.693146978, 1.0)
_ROUNDING_BIAS = 1.5 * 2**23 + 127  # adding this leaves round(x) plus the exponent bias in the low bits
_MIN_EXPONENT = -64.0  # smaller powers are flushed to zero, which keeps slow subnormals out of the products

_FLOAT_VECTOR_X4 = ir.VectorType(FLOAT32, 4 * LANES)
_INT_VECTOR_X4 = ir.VectorType(INT32, 4 * LANES)


def _emit_repeat_x4(builder: Any, x: Any) -> Any:
    return emit_shuffle(builder, x, x, [*range(LANES)] * 4)


def _emit_split_x4(builder: Any, x: Any) -> list[Any]:
    return [emit_shuffle(builder, x, x, [*range(i, i + LANES)]) for i in range(0, 4 * LANES, LANES)]


def _emit_range_mask(builder: Any, key: Any, start: Any, stop: Any) -> Any:
    """Emit whether each of the four keys from `key` is in each lane's range.

    Positions are biased by 2 ** 31, so that one signed comparison tests both ends.
    """
    origin = builder.add(builder.bitcast(start, INT_VECTOR), INT_VECTOR(-(2**31)))
    offset = _emit_repeat_x4(builder, builder.sub(emit_splat(builder, key), origin))
    length = _emit_repeat_x4(builder, builder.sub(builder.bitcast(stop, INT_VECTOR), origin))
    key_offsets = _INT_VECTOR_X4([i // LANES for i in range(4 * LANES)])
    return builder.icmp_signed("<", builder.add(offset, key_offsets), length)


@ir_intrinsic(vector_type, types.int64, types.int64)
def _load_positions(builder: Any, address: Any, origin: Any) -> Any:
    """Load `LANES` int64 positions minus `origin`. The lanes hold int32 bits, only for `_emit_range_mask`."""
    positions = emit_load(builder, ir.VectorType(INT64, LANES), address)
    offsets = builder.trunc(builder.sub(positions, emit_splat(builder, origin)), INT_VECTOR)
    return builder.bitcast(offsets, FLOAT_VECTOR)


@ir_intrinsic(vector_type, types.int64, types.int32, vector_type, vector_type)
def _find_max_x4(builder: Any, address: Any, key: Any, start: Any, stop: Any) -> Any:
    """Return each lane's largest score among those of the four keys from `key` that are in its range."""
    scores = emit_load(builder, _FLOAT_VECTOR_X4, address)
    masked = builder.select(
        _emit_range_mask(builder, key, start, stop), scores, _FLOAT_VECTOR_X4(-_FLOAT32_MAX)
    )
    return reduce(partial(emit_maximum, builder), _emit_split_x4(builder, masked))


@ir_intrinsic(vector_type, types.int64, types.int32, vector_type, vector_type, vector_type, vector_type)
def _exponentiate_x4(
    builder: Any, address: Any, key: Any, start: Any, stop: Any, max_score: Any, factor: Any
) -> Any:
    """Replace four keys' scores by `2 ** ((score - max_score) * factor)`, or 0 if masked. Return the sum."""
    x = builder.fsub(emit_load(builder, _FLOAT_VECTOR_X4, address), _emit_repeat_x4(builder, max_score))
    x = builder.fmul(x, _emit_repeat_x4(builder, factor))
    rounded = builder.fadd(x, _FLOAT_VECTOR_X4(_ROUNDING_BIAS))
    fraction = builder.fsub(x, builder.fsub(rounded, _FLOAT_VECTOR_X4(_ROUNDING_BIAS)))
    polynomial = _FLOAT_VECTOR_X4(_EXP2_COEFFICIENTS[0])
    for coefficient in _EXP2_COEFFICIENTS[1:]:
        polynomial = emit_multiply_add(builder, polynomial, fraction, _FLOAT_VECTOR_X4(coefficient))
    exponent_bits = builder.shl(builder.bitcast(rounded, _INT_VECTOR_X4), _INT_VECTOR_X4(23))
    integer_power = builder.bitcast(exponent_bits, _FLOAT_VECTOR_X4)
    is_significant = builder.fcmp_unordered(">=", x, _FLOAT_VECTOR_X4(_MIN_EXPONENT))  # true for NaN
    mask = builder.and_(is_significant, _emit_range_mask(builder, key, start, stop))
    weights = builder.select(mask, builder.fmul(polynomial, integer_power), _FLOAT_VECTOR_X4(0.0))
    emit_store(builder, weights, address)
    return reduce(builder.fadd, _emit_split_x4(builder, weights))


@subroutine
def compute_weights(
    weights: int,
    packed_queries: int,
    k: int,
    num_keys: int,
    start_address: int,
    stop_address: int,
    first_key: int,
    scale: float,
    head_groups: tuple,
) -> Any:
    """Fill `weights` with `exp(logit - the lane's maximum)`, and return the reciprocal of each lane's sum.

    `k` holds `num_keys` keys from position `first_key`. The lanes' ranges are at `start_address` and
    `stop_address`. Large logits are recomputed in float64, as differences from the maximum.
    """
    start = _load_positions(start_address, first_key)
    stop = _load_positions(stop_address, first_key)
    compute_scores(weights, k, packed_queries, num_keys, head_groups)
    is_recomputed = False
    while True:
        max_score = splat(-_FLOAT32_MAX)
        key = 0
        while key < num_keys:
            max_score = maximum(_find_max_x4(weights + key * VECTOR_BYTES, key, start, stop), max_score)
            key += 4
        if is_recomputed:
            break
        if not has_magnitude_between(max_score, splat(_MAX_FLOAT32_LOGIT / scale), splat(_FLOAT32_MAX)):
            break
        compute_scores_float64(weights, k, packed_queries, num_keys, max_score, head_groups)
        is_recomputed = True

    total = splat(0.0)
    factor = splat(scale * _LOG2_E)
    key = 0
    while key < num_keys:
        chunk_total = splat(0.0)
        chunk_stop = min(key + SUM_CHUNK_SIZE, num_keys)
        while key < chunk_stop:
            address = weights + key * VECTOR_BYTES
            chunk_total = chunk_total + _exponentiate_x4(address, key, start, stop, max_score, factor)
            key += 4
        total = total + chunk_total
    return splat(1.0) / maximum(total, splat(1.0))  # only an empty range sums to less than one


@subroutine
def _sum_products(a: int, b: int, count: int) -> Any:
    """Return the lane-wise dot product of the `count` vectors at addresses `a` and `b`."""
    total = splat(0.0)
    for offset in range(0, count * VECTOR_BYTES, VECTOR_BYTES):
        total = multiply_add(load_vector(a + offset), load_vector(b + offset), total)
    return total


@subroutine
def backpropagate_softmax(weights: int, dscores: int, num_keys: int, inverse_sum: Any, scale: float) -> None:
    """Normalise `weights` by `inverse_sum`, and turn their gradient in `dscores` into that of the scores."""
    mean = _sum_products(weights, dscores, num_keys) * inverse_sum
    if num_keys > SUM_CHUNK_SIZE:  # long ranges suffer more cancellation, so centre twice
        for offset in range(0, num_keys * VECTOR_BYTES, VECTOR_BYTES):
            store_vector(load_vector(dscores + offset) - mean, dscores + offset)
        mean = _sum_products(weights, dscores, num_keys) * inverse_sum
    for offset in range(0, num_keys * VECTOR_BYTES, VECTOR_BYTES):
        weight = load_vector(weights + offset) * inverse_sum
        store_vector(weight, weights + offset)
        store_vector((load_vector(dscores + offset) - mean) * weight * splat(scale), dscores + offset)

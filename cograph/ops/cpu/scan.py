"""Cumulative sums with decay on the CPU. The kernels loop over rows, then scales, then channels."""

import numpy as np

from cograph.ops.cpu.compiler import kernel

_MIN_MAGNITUDE = np.float32(1e-30)  # smaller sums are flushed to zero, since subnormals are slow to multiply


@kernel
def forward(x: np.ndarray, decay: np.ndarray, out: np.ndarray) -> None:
    """Fill `out`, `[N, K, C]`, from `x`, `[N, C]`, and `decay`, `[N, K]`."""
    for row in range(len(x)):
        x_row = x[row]
        for scale in range(decay.shape[1]):
            factor = decay[row, scale]
            out_row = out[row, scale]
            if row and factor:
                previous = out[row - 1, scale]
                for channel in range(len(x_row)):
                    total = x_row[channel] + factor * previous[channel]
                    out_row[channel] = 0 if abs(total) < _MIN_MAGNITUDE else total
            else:
                for channel in range(len(x_row)):
                    out_row[channel] = x_row[channel]


@kernel
def continue_segments(
    x: np.ndarray, decay: np.ndarray, segment_index: np.ndarray, state: np.ndarray, out: np.ndarray
) -> None:
    """Do `forward` from each segment's sums in `state`, `[S, K, C]`, and leave its last sums there."""
    for row in range(len(x)):
        x_row = x[row]
        for scale in range(decay.shape[1]):
            factor = decay[row, scale]
            out_row = out[row, scale]
            previous = state[segment_index[row], scale]
            for channel in range(len(x_row)):
                total = x_row[channel] + factor * previous[channel]
                out_row[channel] = previous[channel] = 0 if abs(total) < _MIN_MAGNITUDE else total


@kernel
def backward(grad: np.ndarray, decay: np.ndarray, dx: np.ndarray, carry: np.ndarray) -> None:
    """Accumulate `dx`, `[N, C]`, from the last row to the first. It and `carry`, `[K, C]`, must be zero."""
    for row in range(len(dx) - 1, -1, -1):
        dx_row = dx[row]
        for scale in range(decay.shape[1]):
            factor = decay[row, scale]
            grad_row = grad[row, scale]
            carry_row = carry[scale]
            for channel in range(len(dx_row)):
                total = grad_row[channel] + carry_row[channel]
                dx_row[channel] += total
                carry_row[channel] = 0 if abs(total) < _MIN_MAGNITUDE else factor * total

"""Segment pooling on the CPU. The kernels loop over the segments, then their rows, then the channels."""

import numpy as np

from cograph.ops.cpu.compiler import kernel

_MEAN, _MAXIMUM, _LAST = range(3)  # along dimension 1 of the output


@kernel
def forward(x: np.ndarray, ptr: np.ndarray, out: np.ndarray, total: np.ndarray) -> None:
    """Fill `out`, `[S, 3, C]`. `total` is float64 scratch, `[C]`, as a float32 sum of millions saturates."""
    num_channels = x.shape[1]
    for segment in range(len(out)):
        length = ptr[segment + 1] - ptr[segment]
        mean = out[segment, _MEAN]
        maximum = out[segment, _MAXIMUM]
        last = out[segment, _LAST]
        total[:] = 0
        maximum[:] = -np.inf if length else 0
        for row in range(ptr[segment], ptr[segment + 1]):
            x_row = x[row]
            for channel in range(num_channels):
                total[channel] += x_row[channel]
                maximum[channel] = x_row[channel] if x_row[channel] > maximum[channel] else maximum[channel]
        for channel in range(num_channels):
            mean[channel] = total[channel] / max(length, 1)
            last[channel] = x[ptr[segment + 1] - 1, channel] if length else 0


@kernel
def backward(
    x: np.ndarray, ptr: np.ndarray, out: np.ndarray, grad: np.ndarray, dx: np.ndarray, scratch: np.ndarray
) -> None:
    """Fill `dx`, using `scratch`, `[2, C]`. As in torch, rows that tie for the maximum split its gradient."""
    num_channels = x.shape[1]
    mean_grad = scratch[0]
    tie_count = maximum_grad = scratch[1]  # each count is replaced by the gradient of one tied row
    for segment in range(len(out)):
        start = ptr[segment]
        stop = ptr[segment + 1]
        maximum = out[segment, _MAXIMUM]
        if start == stop:
            continue
        tie_count[:] = 0
        for row in range(start, stop):
            x_row = x[row]
            for channel in range(num_channels):
                tie_count[channel] += np.float32(x_row[channel] == maximum[channel])
        for channel in range(num_channels):
            mean_grad[channel] = grad[segment, _MEAN, channel] / (stop - start)
            maximum_grad[channel] = grad[segment, _MAXIMUM, channel] / tie_count[channel]
        for row in range(start, stop):
            x_row = x[row]
            dx_row = dx[row]
            for channel in range(num_channels):
                is_maximum = np.float32(x_row[channel] == maximum[channel])
                dx_row[channel] = mean_grad[channel] + maximum_grad[channel] * is_maximum
        for channel in range(num_channels):
            dx[stop - 1, channel] += grad[segment, _LAST, channel]

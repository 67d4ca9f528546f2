"""Resampling onto a time grid on the CPU.

Both kernels loop over the outputs, one for each grid time and variate, then over an output's source points,
then over the channels.
"""

import numpy as np
from torch import Tensor

from cograph.ops.cpu.compiler import kernel
from cograph.ops.resampling_index import ResamplingIndex


def forward(x: Tensor, resampling: ResamplingIndex, out: Tensor) -> None:
    """Fill `out`, shape `[M, V, C]`, from `x`, shape `[N, C]`."""
    sources = (column.numpy() for column in resampling.flatten_sources())
    _gather_points(x.detach().numpy(), out.detach().flatten(0, 1).numpy(), *sources)


def backward(grad: Tensor, resampling: ResamplingIndex, dx: Tensor) -> None:
    """Add the gradient of `x` to `dx`, shape `[N, C]`, given that of the output, shape `[M, V, C]`."""
    sources = (column.numpy() for column in resampling.flatten_sources())
    _scatter_gradients(dx.detach().numpy(), grad.detach().flatten(0, 1).numpy(), *sources)


@kernel
def _gather_points(
    x: np.ndarray, out: np.ndarray, start: np.ndarray, stop: np.ndarray,
    before: np.ndarray, after: np.ndarray, fraction: np.ndarray,
) -> None:  # fmt: skip
    num_channels = x.shape[1]
    for output in range(len(out)):
        if before[output] < 0:
            for channel in range(num_channels):
                out[output, channel] = 0
            continue
        weight = np.float32(1) / np.float32(1 + stop[output] - start[output])
        right_weight = weight * fraction[output]
        left_weight = weight - right_weight
        left = np.uint64(before[output])
        right = np.uint64(after[output])
        for channel in range(num_channels):
            out[output, channel] = left_weight * x[left, channel] + right_weight * x[right, channel]
        for point in range(start[output], stop[output]):
            row = np.uint64(point)
            for channel in range(num_channels):
                out[output, channel] += weight * x[row, channel]


@kernel
def _scatter_gradients(
    dx: np.ndarray, grad: np.ndarray, start: np.ndarray, stop: np.ndarray,
    before: np.ndarray, after: np.ndarray, fraction: np.ndarray,
) -> None:  # fmt: skip
    for output in range(len(grad)):
        if before[output] < 0:
            continue
        weight = np.float32(1) / np.float32(1 + stop[output] - start[output])
        right_weight = weight * fraction[output]
        # The two extra iterations handle the left and right points of the interpolation.
        for point in range(start[output] - 2, stop[output]):
            if point == start[output] - 2:
                source = before[output]
                source_weight = weight - right_weight
            elif point == start[output] - 1:
                source = after[output]
                source_weight = right_weight
            else:
                source = point
                source_weight = weight
            row = np.uint64(source)
            for channel in range(dx.shape[1]):
                dx[row, channel] += source_weight * grad[output, channel]

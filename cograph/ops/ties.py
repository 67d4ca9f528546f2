"""The tolerance within which two time distances count as equal."""

import numpy as np
import torch


def compute_tie_tolerance[T: (float, np.ndarray, torch.Tensor)](
    max_abs_time: T, source_dtype: torch.dtype | None = None
) -> T:
    """Return the largest difference between two time distances that rounding alone can cause.

    Args:
        max_abs_time: The largest magnitude among the times.
        source_dtype: The dtype in which the times were stored, so that they were rounded once, or never if it
            is an integer dtype. None means float64 times after a few operations, such as a change of unit.
    """
    if source_dtype is None:
        return 8 * torch.finfo(torch.float64).eps * max_abs_time
    epsilon = torch.finfo(source_dtype).eps if source_dtype.is_floating_point else 0.0
    return 2 * epsilon * max_abs_time  # two distances involve four roundings of half an ulp

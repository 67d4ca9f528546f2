"""Isolation of a fit or a prediction from the caller's torch settings."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from cograph.errors import translate_memory_errors
from cograph.ops.openmp import use_threads
from cograph.utils.devices import count_usable_cores


@contextmanager
def reset_torch_modes(device: torch.device | None = None, num_threads: int | None = None) -> Iterator[None]:
    """Disable the caller's autocast and inference mode, and run on `num_threads` or all usable cores.

    Running out of memory inside the block raises `OutOfMemoryError`.
    """
    with (
        use_threads(num_threads or count_usable_cores()),
        translate_memory_errors(),
        torch.inference_mode(False),
        torch.autocast("cpu" if device is None else device.type, enabled=False),
    ):
        yield

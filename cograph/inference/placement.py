"""The device of one prediction, and the copy of a network that stays on a GPU between predictions."""

import copy
import threading
from typing import NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from cograph.nn.builders import Network
from cograph.utils.devices import resolve_device

# In points times the squared width. Less work takes the CPU no longer than launching the kernels.
MIN_GPU_WORK = 2_500_000


class _DeviceCopy(NamedTuple):
    device: torch.device
    network: Network
    source_tensors: list[Tensor]  # the values that it was copied from, on the CPU


_device_copies: WeakKeyDictionary[Network, _DeviceCopy] = WeakKeyDictionary()
_lock = threading.Lock()


def select_device(name: str, point_count: int, hidden_channels: int) -> torch.device:
    """Return the device that `name` selects for a prediction. With `"auto"`, a small one runs on the CPU."""
    is_small = point_count * hidden_channels**2 < MIN_GPU_WORK
    return resolve_device("cpu" if name == "auto" and is_small else name)


def get_device_copy(network: Network, device: torch.device) -> Network:
    """Return `network` on `device`. A copy is kept for as long as `network` exists with the same values."""
    if device.type == "cpu":
        return network
    tensors = [*network.parameters(), *network.buffers()]
    with _lock, torch.inference_mode(False):
        cached = _device_copies.get(network)
        if cached is None or cached.device != device or not _are_equal(cached.source_tensors, tensors):
            source_tensors = [tensor.detach().clone() for tensor in tensors]
            cached = _DeviceCopy(device, copy.deepcopy(network).to(device), source_tensors)
            _device_copies[network] = cached
    return cached.network


def _are_equal(first: list[Tensor], second: list[Tensor]) -> bool:
    return len(first) == len(second) and all(map(torch.equal, first, second))

"""Gradient checkpointing and chunking, which keep long sequences within memory and the CPU cache."""

from collections.abc import Callable

import torch
from torch import Tensor

# Of one activation on the CPU. Larger ones do not fit the cache, and each allocation maps new pages.
MAX_CHUNK_BYTES = 1 << 23
MAX_CPU_ACTIVATION_BYTES = 4 << 30
MAX_CUDA_ACTIVATION_FRACTION = 0.4  # of the device's total memory
FLOAT32_BYTES = 4


def get_activation_budget(device: torch.device) -> float:
    """Return the number of bytes that the encoder's blocks may save for the backward pass."""
    if device.type == "cuda":
        return MAX_CUDA_ACTIVATION_FRACTION * torch.cuda.get_device_properties(device).total_memory
    return MAX_CPU_ACTIVATION_BYTES


def count_block_activations(channels: int, hidden_channels: int) -> int:
    """Count the elements per point that an `AttentionBlock` on `Ranges` saves for the backward pass."""
    return 2 * channels + 5 * hidden_channels


def count_checkpointed_blocks(x: Tensor, num_blocks: int, hidden_channels: int) -> int:
    """Return how many of the first blocks need gradient checkpointing to fit the activation budget.

    `x`, `[N, channels]`, is the input of the first block. A checkpointed block still saves its input. The
    last block is never checkpointed, because its backward pass follows immediately.
    """
    if torch.compiler.is_compiling() or not x.requires_grad:
        return 0
    num_points, channels = x.shape
    # All three sizes are elements per point.
    budget = get_activation_budget(x.device) / max(num_points * x.element_size(), 1)
    input_size = num_blocks * channels
    extra_size_per_block = count_block_activations(channels, hidden_channels) - channels
    num_saved_blocks = int((budget - input_size) // extra_size_per_block)
    return max(0, num_blocks - max(1, num_saved_blocks))


def apply_in_chunks(function: Callable[..., Tensor], channels: int, *inputs: Tensor) -> Tensor:
    """Apply a row-wise `function` to `inputs`, in chunks of rows if its `[N, channels]` result is large."""
    if torch.compiler.is_compiling() or not _should_use_chunks(inputs[0], channels):
        return function(*inputs)
    chunk_size = max(1, MAX_CHUNK_BYTES // (FLOAT32_BYTES * channels))
    input_chunks = zip(*(tensor.split(chunk_size) for tensor in inputs), strict=True)
    output_chunks = (function(*chunk) for chunk in input_chunks)
    if torch.is_grad_enabled():
        return torch.cat(list(output_chunks))
    first_chunk = next(output_chunks)
    out = first_chunk.new_empty(len(inputs[0]), *first_chunk.shape[1:])
    out[:chunk_size] = first_chunk
    for chunk, destination in zip(output_chunks, out[chunk_size:].split(chunk_size), strict=True):
        destination.copy_(chunk)
    return out


def _should_use_chunks(x: Tensor, channels: int) -> bool:
    num_bytes = FLOAT32_BYTES * len(x) * channels
    # Chunks that are saved for the backward pass fragment the heap, which adds a third to the peak memory.
    is_near_budget = torch.is_grad_enabled() and 16 * num_bytes > MAX_CPU_ACTIVATION_BYTES
    return x.is_cpu and num_bytes > 2 * MAX_CHUNK_BYTES and not is_near_budget

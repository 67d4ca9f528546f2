"""Measure the host overhead of the Triton attention operator without a GPU.

    python -m benchmarks.gpu_host

The tensors are on the CPU and the three kernel launches are stubs. The result includes cograph's input
checks, torch's dispatcher and autograd, but not Triton's launcher or the CUDA allocator.
"""

from collections import defaultdict
from unittest.mock import patch

import torch

from benchmarks.attention import FusedAttention
from benchmarks.hardware import describe_machine
from benchmarks.storage import get_results_path, write_json
from benchmarks.timing import time_functions
from cograph.ops import Ranges


def _skip_launch(*arguments: object, **constants: object) -> None:
    pass


def main() -> None:
    """Time the operator with stubbed kernels and store the result."""
    positions = torch.arange(16)
    ranges = Ranges(positions, positions + 1, positions, positions)
    qkv = torch.zeros(16, 3, 8, 32)
    output_grad = torch.zeros(16, 8, 32)
    functions = {
        "forward": FusedAttention(qkv, ranges, "triton").forward,
        "forward and backward": FusedAttention(qkv, ranges, "triton").make_forward_backward(output_grad),
    }
    kernel_stub = defaultdict(lambda: _skip_launch)  # A kernel is launched as `kernel[grid](...)`.
    kernels = dict.fromkeys(("forward_kernel", "query_gradients_kernel", "key_gradients_kernel"), kernel_stub)
    with patch.multiple("cograph.ops.triton.attention", supports_attention=lambda q: True, **kernels):
        timings = time_functions(functions, rounds=15)
    microseconds = {name: round(1e6 * timing.median) for name, timing in timings.items()}
    print(microseconds)
    write_json(get_results_path("gpu_host"), {"machine": describe_machine(), "microseconds": microseconds})


if __name__ == "__main__":
    main()

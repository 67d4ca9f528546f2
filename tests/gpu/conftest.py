"""Fixtures of the GPU tests."""

import os
from contextlib import contextmanager, nullcontext

import pytest
import torch


@pytest.fixture(scope="session", autouse=True)
def device():
    """CUDA; or the CPU where Triton interprets its kernels, as in tests/ops/test_triton_interpreter.py."""
    if os.environ.get("TRITON_INTERPRET") == "1":
        return torch.device("cpu")
    if not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    return torch.device("cuda")


@pytest.fixture
def forbid_sync(device):
    """A context manager in which synchronising with the device raises an error."""

    @contextmanager
    def raise_on_sync():
        torch.cuda.set_sync_debug_mode("error")
        try:
            yield
        finally:
            torch.cuda.set_sync_debug_mode("default")

    return raise_on_sync if device.type == "cuda" else nullcontext

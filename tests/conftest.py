"""Settings and fixtures for all tests."""

import os
import signal
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from cograph.datasets import simulate

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")

# A shell's background jobs ignore SIGINT, and the processes that tests start would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def real_data():
    """The directory that contains p12/, p19/, pam/ and dsa/: $COGRAPH_DATA, or datasets/ in the checkout."""
    directory = Path(os.environ.get("COGRAPH_DATA", Path(__file__).parents[1] / "datasets")).resolve()
    if not all((directory / name).is_dir() for name in ("p12", "p19", "pam", "dsa")):
        pytest.skip("set COGRAPH_DATA to the directory of real data")
    return directory


@pytest.fixture
def ctrl_c():
    """Python's default SIGINT handler, which must still be installed after the test."""
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    assert signal.signal(signal.SIGINT, previous_handler) is signal.default_int_handler


@pytest.fixture
def two_threads():
    """Two intra-operator threads in torch."""
    previous_count = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(previous_count)


@pytest.fixture(scope="session")
def small():
    """40 short observations of two classes. Tests must not modify them."""
    return simulate(40, num_points=16)


@pytest.fixture(scope="session")
def small_model(small):
    """A tiny classifier that is fitted to `small`. Tests must not modify it."""
    from fitting import (
        make_classifier,  # it imports Lightning, which is slow and which many tests do not need
    )

    return make_classifier().fit(small)

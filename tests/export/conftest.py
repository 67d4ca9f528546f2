"""Settings for the tests that trace a module."""

import logging

import pytest


@pytest.fixture(autouse=True, scope="module")
def disable_trace_logs():
    """Keep pytest's log capture from making torch record every traced operator."""
    logging.disable(logging.DEBUG)
    yield
    logging.disable(logging.NOTSET)

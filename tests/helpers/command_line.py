"""Helpers for the tests of the command-line interface."""

import io

import pandas as pd
import pytest

# Options of `cograph fit` for tests that do not depend on the model's accuracy.
TINY_FIT_OPTIONS = "--networks 1 --max-epochs 1 --hidden-channels 8 --heads 2 --num-layers 1"

# A command prints its warnings, so `pytest.warns` cannot catch them. Tests with this mark check stderr.
prints_warning = pytest.mark.filterwarnings("always::UserWarning")


def parse_stdout(result, **read_csv_options):
    """Parse the CSV that a command printed."""
    return pd.read_csv(io.StringIO(result.stdout), **read_csv_options)


def assert_one_warning(result, text):
    """Assert that a command printed exactly one warning, and that it contains `text`."""
    (warning,) = (line for line in result.stderr.splitlines() if line.startswith("Warning: "))
    assert text in warning


def normalize_lines(text):
    """Return the set of lines in `text`, with the padding between table columns reduced to one space."""
    return {" ".join(line.split()) for line in text.splitlines()}

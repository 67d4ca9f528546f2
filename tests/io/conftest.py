"""Fixtures that write input files and list the points of a data set."""

import pytest


@pytest.fixture
def write_file(tmp_path):
    """A function that writes text to a file, with no newline translation, and returns the path."""

    def write_text(text, name="events.csv", encoding="utf-8"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode(encoding))
        return path

    return write_text


@pytest.fixture
def write_long_csv(write_file):
    """A function that writes rows under the default header of a long table, and returns the path."""
    return lambda *rows: write_file("\n".join(["id,time,variate,value", *rows, ""]))


@pytest.fixture(scope="session")
def list_points():
    """A function that returns the points of a data set as (id, time, variate, value) tuples."""
    return lambda data: list(data.to_frame().itertuples(index=False, name=None))

"""Fixtures that run the command-line interface in a temporary working directory."""

import shlex

import pytest
from planted import get_fitted_model, get_tables
from typer.testing import CliRunner

from cograph.cli import app


@pytest.fixture(scope="session")
def csv_contents():
    return {
        f"{name}.csv": table.to_csv(index=False).encode() for name, table in get_tables()._asdict().items()
    }


@pytest.fixture
def working_directory(tmp_path, monkeypatch, csv_contents):
    """The current directory, which contains events.csv, labels.csv and static.csv."""
    monkeypatch.chdir(tmp_path)
    for file_name, content in csv_contents.items():
        (tmp_path / file_name).write_bytes(content)
    return tmp_path


@pytest.fixture
def save_model(working_directory):
    """A function that saves a task's cached model to the file `model`, and returns the model and its data."""

    def save(task):
        model, data = get_fitted_model(task)
        model.save(working_directory / "model")
        return model, data

    return save


@pytest.fixture
def run_command(working_directory):
    """A function that runs a command line in this process. An uncaught exception fails the test."""

    def invoke_app(command_line, exit_status=0):
        result = CliRunner().invoke(app, shlex.split(command_line), catch_exceptions=False)
        assert result.exit_code == exit_status, result.output
        return result

    return invoke_app

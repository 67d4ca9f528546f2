"""Imports, pipes and signals, which need a subprocess, and the demo."""

import os
import signal
import subprocess
import sys

import pytest

import cograph


def run_with_import_trace(*arguments, **run_options):
    """Run the command in a subprocess, and return the modules that it imported and the completed process."""
    command = [sys.executable, "-X", "importtime", "-m", "cograph", *arguments]
    result = subprocess.run(command, stderr=subprocess.PIPE, text=True, **run_options)
    modules = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    return modules, result


def test_help_imports_no_heavy_dependency():
    modules, result = run_with_import_trace("--help", stdout=subprocess.PIPE)
    assert "predict" in result.stdout
    assert modules & {"typer", "numpy", "torch", "pandas", "rich"} == {"typer"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "exit_status"), [("inspect", 0), ("prepare --out data --time tmie", 1)]
)
def test_reading_imports_no_torch(working_directory, arguments, exit_status):
    (working_directory / "log.csv").write_text(
        "id,hour,pulse\n1,0,70.5\n" if exit_status else "time,pulse\n0,70.5\n"
    )
    modules, result = run_with_import_trace(*arguments.split(), "log.csv", stdout=subprocess.PIPE)
    assert result.returncode == exit_status
    assert modules & {"pyarrow", "torch", "numba", "sklearn"} == {"pyarrow"}


@pytest.mark.slow
@pytest.mark.parametrize(
    "arguments",
    [
        "fit --out model --horizon 2 --time typo",
        "fit --out model --horizon 2 --forecast typo",
        "fit --out model --target typo",
        "cv --horizon 2 --group typo",
    ],
)
def test_mistyped_column_fails_before_torch_is_imported(working_directory, arguments):
    (working_directory / "log.csv").write_text("id,hour,pulse\n1,0,70.5\n1,1,72\n")
    time_option = [] if "--time" in arguments else ["--time", "hour"]
    modules, result = run_with_import_trace(*arguments.split(), *time_option, "log.csv")
    assert result.returncode == 1
    assert "'typo'" in result.stderr
    assert modules & {"pyarrow", "torch", "numba", "sklearn"} == {"pyarrow"}


def test_settings_are_validated_before_large_tables_are_read(run_command, monkeypatch):
    command_line = "fit events.csv --out new --horizon 2 --known typo --device abacus"
    assert "'typo'" in run_command(command_line, exit_status=1).stderr
    monkeypatch.setattr("cograph.cli.training_data.MAX_SMALL_INPUT_BYTES", 10)
    assert "device must be" in run_command(command_line, exit_status=1).stderr


@pytest.mark.slow
def test_predict_imports_no_training_or_plotting_library_and_reports_a_closed_pipe(save_model):
    save_model("multiclass")
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    modules, result = run_with_import_trace("predict", "model", "events.csv", stdout=write_descriptor)
    os.close(write_descriptor)
    assert modules & {"torch", "lightning", "matplotlib", "captum"} == {"torch"}
    _read_summary, *messages = (
        line for line in result.stderr.splitlines() if not line.startswith("import time")
    )
    assert messages == ["Error: The output pipe was closed before all output was written."]
    assert result.returncode == 1


@pytest.mark.slow
def test_resumed_fit_equals_uninterrupted_fit(run_command):
    fit_line = "fit events.csv --labels labels.csv --target grade --max-epochs 8"
    command = [sys.executable, "-m", "cograph", *fit_line.split(), "--out", "model"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        first_epoch_line = next(line for line in process.stderr if line.startswith("epoch 1/"))
        process.send_signal(signal.SIGINT)
        assert "Wrote the best weights so far" in process.stderr.read()
    assert process.returncode == 130

    result = run_command(f"{fit_line} --out model --resume --seed 1", exit_status=1)
    assert "other data or settings" in result.stderr
    first_epoch, _, _ = first_epoch_line.partition("  ")
    assert f"{first_epoch}  " not in run_command(f"{fit_line} --out model --resume").stderr
    run_command(f"{fit_line} --out uninterrupted")
    data = cograph.read("events.csv")
    expected = cograph.load("uninterrupted").predict_proba(data)
    assert cograph.load("model").predict_proba(data) == pytest.approx(expected)


@pytest.mark.slow
def test_demo_reaches_a_high_auroc_and_writes_no_file(run_command, working_directory):
    initial_paths = set(working_directory.iterdir())
    output = run_command("demo").stdout
    assert "simulated" in output
    _, _, auroc_row = output.partition("AUROC")
    assert float(auroc_row.split()[0]) > 0.9
    assert set(working_directory.iterdir()) == initial_paths

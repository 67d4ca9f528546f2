"""The option `--max-time`."""

import pytest

import cograph

FIT = "fit events.csv --labels labels.csv --target grade --out new --networks 2 --max-epochs 100000"


@pytest.mark.slow
def test_max_time_ends_the_fit_with_a_complete_model(run_command, working_directory):
    assert "Wrote new." in run_command(f"{FIT} --max-time 1s").stderr
    assert not cograph.load("new").history_.interrupted
    assert not (working_directory / "new.resume").exists()


@pytest.mark.parametrize("duration", ["60", "0s", "soon"])
def test_max_time_must_be_a_duration(run_command, duration):
    assert (
        "--max-time must be a duration" in run_command(f"{FIT} --max-time {duration}", exit_status=1).stderr
    )

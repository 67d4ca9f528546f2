"""The lock that keeps two fits from writing one model file."""

import subprocess
import sys
from pathlib import Path

import pytest
from command_line import TINY_FIT_OPTIONS, prints_warning

import cograph
from cograph import InputError
from cograph.cli.paths import lock_output_file

LOCK_SCRIPT = """
import pathlib, sys
from cograph.cli.paths import lock_output_file
with lock_output_file(pathlib.Path(sys.argv[1])):
    print("locked", flush=True)
    sys.stdin.read()
"""


def test_lock_excludes_other_processes_until_its_holder_is_killed(tmp_path):
    command = [sys.executable, "-c", LOCK_SCRIPT, tmp_path / "model"]
    checkout = Path(cograph.__file__).parents[1]
    with subprocess.Popen(command, cwd=checkout, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline().strip() == b"locked"
        with pytest.raises(InputError, match="Another fit is writing"), lock_output_file(tmp_path / "model"):
            pass
        with lock_output_file(tmp_path / "other model"):
            pass
        holder.kill()
    with lock_output_file(tmp_path / "model"):
        pass
    assert not any(tmp_path.iterdir())


def test_second_fit_stops_before_it_touches_the_files_of_the_first(run_command, working_directory):
    (working_directory / "model.resume").write_text("the checkpoint of the running fit")
    with lock_output_file(working_directory / "model"):
        result = run_command("fit events.csv --horizon 1 --resume --out ./model", exit_status=1)
    assert "Another fit is writing" in result.stderr
    assert (working_directory / "model.resume").read_text() == "the checkpoint of the running fit"


@prints_warning
def test_independent_srun_task_writes_its_own_model(run_command, working_directory, monkeypatch):
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "4")
    monkeypatch.setenv("SLURM_PROCID", "2")
    run_command(f"fit events.csv --labels labels.csv --target sick --out model {TINY_FIT_OPTIONS}")
    assert [path.name for path in working_directory.glob("model*")] == ["model"]

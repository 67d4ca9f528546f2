"""One pass through every dependency. `.ci/lowest-versions` runs it with the lowest versions allowed."""

import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import cograph

FIT_OPTIONS = "--networks 2 --max-epochs 1 --hidden-channels 8 --heads 2 --device cpu"


@pytest.mark.slow
def test_commands_run_from_tables_to_a_report(tmp_path):
    def run_command(arguments):
        command = [sys.executable, "-m", "cograph", *arguments.format(tmp_path.as_posix()).split()]
        result = subprocess.run(
            command, cwd=Path(cograph.__file__).parents[1], capture_output=True, text=True
        )
        assert result.returncode == 0, result.stderr

    data = cograph.datasets.simulate(40, num_points=16)
    data.to_frame().to_parquet(tmp_path / "events.parquet")
    pd.DataFrame({"id": data.ids, "label": data.y}).to_excel(tmp_path / "labels.xlsx", index=False)
    run_command("fit --help")
    run_command("prepare {0}/events.parquet --labels {0}/labels.xlsx --target label --out {0}/data")
    # `--devices` starts worker processes, which need joblib and cloudpickle.
    run_command("fit {0}/data --devices 2 --out {0}/classifier " + FIT_OPTIONS)
    run_command("evaluate {0}/classifier {0}/data --report {0}/report.html")
    run_command("fit {0}/events.parquet --horizon 3 --out {0}/forecaster " + FIT_OPTIONS)
    run_command("predict {0}/forecaster {0}/events.parquet --out {0}/forecast.csv")
    assert "AUROC" in (tmp_path / "report.html").read_text("utf-8")
    assert pd.read_csv(tmp_path / "forecast.csv")["prediction"].notna().all()

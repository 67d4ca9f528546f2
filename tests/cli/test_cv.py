"""The command `cograph cv`, and the ranking that `cograph explain` prints without an id."""

from pathlib import Path

import pandas as pd
import pytest
from command_line import TINY_FIT_OPTIONS, assert_one_warning, prints_warning

CV_COMMAND = f"cv events.csv --labels labels.csv --folds 2 --jobs 1 {TINY_FIT_OPTIONS}"


@pytest.mark.slow
@prints_warning
def test_cv_says_that_a_baseline_wins_and_writes_its_files(run_command):
    command = f"{CV_COMMAND} --target sick --learning-rate 1e-9 --checkpoint folds"
    result = run_command(f"{command} --report report.html --out scores.csv --predictions predictions.csv")
    verdict = result.stdout.splitlines()[-1]
    assert verdict.startswith("The linear model is better than cograph on this data.")
    assert_one_warning(result, "One input alone")
    table = pd.read_csv("predictions.csv").merge(pd.read_csv("labels.csv"), "outer", on="id")
    assert table["true_sick"].equals(table["sick"])
    assert pd.read_csv("scores.csv")["winner"][0] == "linear model"
    page = Path("report.html").read_text("utf-8")
    landmarks = ["The linear model is better", "ROC<", "Variate importance", "Scores<", "All comparisons"]
    assert sorted(landmarks, key=page.index) == landmarks
    assert "<b>pulse" not in page

    resumed = run_command(command)
    assert "has 2 of the 2 models" in resumed.stderr
    assert resumed.stdout == result.stdout


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--target sick --horizon 3", "--horizon trains a forecaster"),
        ("--target sick --report labels.csv", "it is the input"),
        ("--target sick --checkpoint labels.csv", "it is the input"),
        ("--target sick --group patient --folds 25", "at most the 24 groups"),
    ],
)
def test_cv_rejects_invalid_options_before_any_fit(run_command, options, message):
    assert message in run_command(f"{CV_COMMAND} {options}", exit_status=1).stderr


def test_explain_without_an_id_ranks_the_inputs(run_command, save_model, monkeypatch):
    monkeypatch.setattr("cograph.explain.importance.MAX_SAMPLE_SIZE", 8)
    model, data = save_model("binary")
    result = run_command("explain model events.csv --static static.csv --table ranking.csv --out ranking.svg")
    title, _, first_row, *_ = result.stdout.splitlines()
    assert title == "Mean absolute contribution to log-odds of class yes:"
    assert first_row.startswith("$x$")
    expected = model.compute_importance(data)["importance"]
    assert pd.read_csv("ranking.csv")["importance"].tolist() == pytest.approx(expected.tolist(), rel=1e-4)
    assert "(static)" in Path("ranking.svg").read_text("utf-8")

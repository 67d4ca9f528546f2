"""Decision thresholds in `cograph fit` and `cograph threshold`."""

import re
from pathlib import Path

import pytest
from command_line import TINY_FIT_OPTIONS, assert_one_warning, parse_stdout, prints_warning
from planted import get_tables

import cograph

DATA_ARGUMENTS = "events.csv --labels labels.csv"


@prints_warning
def test_fit_reports_a_class_that_is_never_predicted_and_suggests_a_working_command(run_command):
    labels = get_tables().labels
    labels.assign(rare=(labels["days"] % 8 == 0).astype(int)).to_csv("labels.csv", index=False)
    fit_line = f"fit {DATA_ARGUMENTS} --target rare {TINY_FIT_OPTIONS}"
    output = run_command(f"{fit_line} --out MODEL").stdout
    assert "never predicts the class '1'" in output
    assert "sensitivity 0.8" in output

    suggested_command = re.search(r"cograph (threshold .* --out NEW)", output).group(1)
    result = run_command(suggested_command)
    assert "Wrote NEW" in result.stderr
    assert_one_warning(result, "fewer than")  # the validation set has few positive labels
    assert parse_stdout(run_command("predict NEW events.csv"))["prediction"].any()
    assert "never predicts the class '1'" not in run_command(f"evaluate NEW {DATA_ARGUMENTS}").stdout

    assert_one_warning(run_command(f"{fit_line} --sensitivity 0.8 --out direct"), "fewer than")
    assert cograph.load("direct").threshold_ == cograph.load("NEW").threshold_ < 0.5


def test_threshold_lists_operating_points_and_writes_only_to_out(run_command, save_model):
    model, data = save_model("binary")
    initial_content = Path("model").read_bytes()
    output = run_command("threshold model").stdout
    assert "'yes' above 0.5" in output
    assert "alert rate" in output
    assert "Nothing was written" in run_command("threshold model --probability 0.25").stderr

    run_command(
        f"threshold model {DATA_ARGUMENTS} --static static.csv --alert-rate 0.25 --positive no --out new"
    )
    assert (cograph.load("new").predict(data) == "no").mean() == pytest.approx(0.25)
    assert Path("model").read_bytes() == initial_content
    assert model.threshold_ == 0.5


def test_threshold_option_is_rejected_when_regression_is_inferred(run_command):
    result = run_command(f"fit {DATA_ARGUMENTS} --target cost --sensitivity 0.8 --out model", exit_status=1)
    assert (
        "--sensitivity is for binary or multi-label classification, but the target has non-integer values"
        in result.stderr
    )

"""A survival model through the commands, with its plots and its report."""

import numpy as np
import pandas as pd
import pytest
from command_line import TINY_FIT_OPTIONS, normalize_lines, parse_stdout
from estimator_cases import get_estimator_case

import cograph
from cograph.estimators.scores import evaluate
from cograph.report.survival import compute_calibration

INPUTS = "events.csv --static static.csv"
UNSAFE_NAME = "<b>$x^$"


@pytest.fixture
def model(working_directory):
    """The cached model in the file `model`, beside the tables of a new cohort."""
    data = cograph.datasets.simulate_survival(60, competing=True, seed=1)
    data.to_frame().to_csv("events.csv", index=False)
    data.static.assign(id=data.ids).to_csv("static.csv", index=False)
    pd.DataFrame({"id": data.ids, "event": data.y[:, 0], "years": data.y[:, 1]}).to_csv(
        "labels.csv", index=False
    )
    model = get_estimator_case("survival").model
    model.save("model")
    return model


def test_predict_writes_the_risks_of_the_library(model, run_command):
    queries = pd.DataFrame({"id": [3, 1], "time": [0.5, 2.0]})
    queries.to_csv("queries.csv", index=False)
    table = parse_stdout(run_command(f"predict model {INPUTS} --queries queries.csv --horizons 1,2.5"))
    data = cograph.read("events.csv", static="static.csv")
    np.testing.assert_allclose(
        table[["risk_1", "risk_2.5"]], model.predict_risk(data, queries, [1, 2.5]), atol=1e-5
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--target years", "--target event --event-time years"),
        ("--target event --horizons 1", "require --event-time"),
        ("--target event --event-time years --horizon 1", "pass --horizons"),
        ("--target event --event-time years --task regression", "Use CoFormerSurvival"),
        ("--target event --event-time years --sensitivity 0.9", "predicts survival curves"),
        ("--target event --event-time years --censored lost", "censored is"),
        ("--target event --task survival", "needs an event and an event time"),
    ],
)
def test_fit_rejects_options_that_do_not_suit_the_labels(model, run_command, options, message):
    result = run_command(f"fit {INPUTS} --labels labels.csv {options} --out fitted", exit_status=1)
    assert message in " ".join(result.stderr.split())


@pytest.mark.slow
def test_fit_scores_its_validation_subjects_and_stores_its_options(model, run_command):
    options = "--target event --event-time years --horizons 2 --censored censored --censored transplant"
    result = run_command(f"fit {INPUTS} --labels labels.csv {options} --out fitted {TINY_FIT_OPTIONS}")
    assert any(line.startswith("AUROC at 2 0.") for line in normalize_lines(result.stdout))
    table = parse_stdout(run_command(f"predict fitted {INPUTS}"))
    assert list(table) == ["id", "time", "risk_2", "median_time", "mean_time"]


@pytest.mark.slow
def test_evaluate_writes_a_report_in_which_names_stay_text(model, run_command, working_directory):
    for name in ("events.csv", "labels.csv"):
        pd.read_csv(name).replace({"death": UNSAFE_NAME, "marker": UNSAFE_NAME}).to_csv(name, index=False)
    run_command(
        f"fit {INPUTS} --labels labels.csv --target event --event-time years --out fitted {TINY_FIT_OPTIONS}"
    )
    pd.read_csv("events.csv").assign(value=lambda table: table["value"] + 0.01).to_csv(
        "events.csv", index=False
    )
    result = run_command(f"evaluate fitted {INPUTS} --labels labels.csv --horizons 1,2 --report report.html")
    assert "integrated Brier" in result.stdout
    page = (working_directory / "report.html").read_text()
    assert page.count("<img") == 3  # the calibration of each cause, and one subject
    assert "&lt;b&gt;$x^$" in page and UNSAFE_NAME not in page


@pytest.mark.slow
def test_explain_defaults_to_the_last_reading_and_ranks_inputs_without_an_id(model, run_command):
    run_command(f"explain model {INPUTS} --id 1 --out subject.png --table table.csv")
    events = pd.read_csv("events.csv")
    assert pd.read_csv("table.csv")["query_time"].max() == pytest.approx(
        events["time"][events["id"] == 1].max()
    )
    result = run_command(
        f"explain model {INPUTS} --id 1 --at 0.25 --output transplant --horizons 1 --table table.csv"
    )
    assert "log cumulative hazard of transplant within 1:" in result.stdout
    assert set(pd.read_csv("table.csv")["query_time"]) == {0.25}
    assert "marker" in run_command(f"explain model {INPUTS}").stdout


@pytest.mark.slow
def test_plots_show_the_predicted_curves_and_the_observed_risks(model):
    data = cograph.read("events.csv", "labels.csv", static="static.csv", **model.columns_)
    query = {"id": [1], "time": [0.5]}
    curve = cograph.report.plot_survival(model, data, 1, query).axes[0].lines[0]
    expected = model.predict_survival(data, query, curve.get_xdata() - 0.5)[0]
    np.testing.assert_allclose(curve.get_ydata(), expected, atol=1e-6)

    evaluation = evaluate(model, data)
    evaluation.predicted[:] = 0.3  # one group, whose observed risk is the baseline's
    label, horizon = next(iter(evaluation.horizons.items()))
    ((predicted, observed, low, high),) = compute_calibration(evaluation, 0, 0, horizon).to_numpy()
    baseline = evaluation.scores.set_index(["target", "score"]).loc[
        ("death", f"mean risk at {label}"), "baseline"
    ]
    assert (predicted, observed) == pytest.approx((0.3, baseline))
    assert low < observed < high

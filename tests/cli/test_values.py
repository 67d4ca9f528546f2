"""The commands with forecasters and imputers."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from command_line import TINY_FIT_OPTIONS, parse_stdout
from planted import POINTS_PER_OBSERVATION, get_tables

import cograph


def test_imputer_fills_missing_values_and_preserves_the_csv_format(run_command):
    rng = np.random.default_rng(0)
    log = pd.DataFrame(
        {
            "timestamp": f"{time:%d/%m/%Y;%H.%M.%S}",
            "T": f"{rng.normal(20):.2f}".replace(".", ","),
            "CO": str(rng.integers(900)),
        }
        for time in pd.date_range("2024-01-13", periods=120, freq="h")
    )
    log.loc[5, "CO"] = "-200"
    log.loc[9, ["T", "CO"]] = ["", "007"]  # a missing value beside a number with leading zeros
    input_lines = [";".join(row) for row in log.itertuples(index=False)]
    Path("log.csv").write_text("\n".join(["Date;Time;T;CO", *input_lines]))
    run_command(f"fit log.csv --task imputation --gap -200 {TINY_FIT_OPTIONS} --out model")

    result = run_command("predict model log.csv")
    header, *output_lines = result.stdout.splitlines()
    assert header == "Date;Time;T;CO;CO_filled;T_filled"
    assert "Filled 2 missing values" in result.stderr
    unfilled_lines = [line for line in output_lines if "True" not in line]
    assert unfilled_lines == [f"{line};False;False" for line in np.delete(input_lines, [5, 9])]
    assert output_lines[9].endswith(";007;False;True")
    Path("filled.csv").write_text(result.stdout)
    assert cograph.read("filled.csv", ignore=["CO_filled", "T_filled"]).sizes.tolist() == [240]

    resampled = parse_stdout(run_command("predict model log.csv --every 30min --quantiles 0.1,0.9"))
    assert len(resampled) == 239
    assert resampled["T_filled"].sum() == 120
    assert {"time", "T", "T_q0.9"} < set(resampled)


def test_imputer_supports_queries_anomalies_evaluate_and_explain(run_command, save_model):
    save_model("impute")
    get_tables().events.head(12 * POINTS_PER_OBSERVATION).to_csv("events.csv", index=False)
    get_tables().static.head(12).to_csv("static.csv", index=False)
    arguments = "model events.csv --static static.csv"
    Path("queries.csv").write_text("id,time,variate\nT1,3.5,heat\n")
    predictions = parse_stdout(run_command(f"predict {arguments} --queries queries.csv"))
    assert list(predictions) == ["id", "time", "variate", "prediction"]

    anomalies = parse_stdout(run_command(f"anomalies {arguments} --rate 0.05 --picture anomalies.png"))
    assert anomalies["flagged"].equals(anomalies["score"] > 0.95)
    assert Path("anomalies.png").exists()

    assert "linear interpolation" in run_command(f"evaluate {arguments} --report report.html").stdout
    result = run_command(f"explain {arguments} --id T1 --at 3.5 --output heat --out explanation.png")
    assert "heat:" in result.stdout
    assert "no empty cells" in run_command(f"predict {arguments}").stderr


def test_forecast_and_lookback_options_apply_to_predict_and_explain(run_command):
    get_tables().events.head(12 * POINTS_PER_OBSERVATION).to_csv("events.csv", index=False)
    run_command(f"fit events.csv --horizon 6 --forecast heat --lookback 12 {TINY_FIT_OPTIONS} --out model")
    assert cograph.load("model").lookback_ == 12
    assert set(parse_stdout(run_command("predict model events.csv"))["variate"]) == {"heat"}
    run_command("explain model events.csv --id T1 --output heat --table explanation.csv")
    time = pd.read_csv("explanation.csv")["time"]
    assert time.min() >= time.max() - 12.01


def test_start_from_copies_the_scaler_of_a_pretrained_model(run_command, save_model):
    pretrained_model, _ = save_model("impute")
    run_command(
        "fit events.csv --labels labels.csv --target grade --start-from model --networks 1 --max-epochs 1 "
        "--out new"
    )
    expected = pretrained_model.preprocessor_.scaler.center
    assert (cograph.load("new").preprocessor_.scaler.center == expected).all()


@pytest.mark.parametrize(
    ("command_line", "message"),
    [
        ("fit events.csv --task imputation --labels labels.csv --out new", "is self-supervised"),
        ("fit events.csv --known heat --out new", "--horizon"),
        ("fit events.csv --horizon 6 --forecast cold --out new", "'cold', which the training data lacks"),
        ("fit events.csv --horizon 6 --start-from model --out model", "it is the input"),
        ("anomalies model events.csv", "--task imputation"),
    ],
)
def test_invalid_options_are_rejected(run_command, save_model, command_line, message):
    save_model("forecast")
    assert message in run_command(command_line, exit_status=1).stderr


def test_monthly_forecasts_are_at_month_ends(run_command):
    dates = pd.date_range("2016-01-31", periods=108, freq="ME").strftime("%Y-%m-%d")
    sales = np.random.default_rng(0).poisson(300, 96)
    pd.DataFrame({"date": dates[:96], "sales": sales}).to_csv("sales.csv", index=False)
    run_command(f"fit sales.csv --time date --horizon 1y {TINY_FIT_OPTIONS} --out model")
    assert parse_stdout(run_command("predict model sales.csv"))["time"].str[:10].tolist() == list(dates[96:])
    quarterly = parse_stdout(run_command("predict model sales.csv --every 3mo"))
    assert quarterly["time"].str[:10].tolist() == list(dates[98::3])


def test_angle_and_bounds_options_apply_to_forecasts(run_command):
    rng = np.random.default_rng(0)
    direction = (rng.normal(0, 5, 200) % 360).round(1)
    log = pd.DataFrame({"time": np.arange(200), "wind": direction, "level": rng.normal(0, 5, 200).round(2)})
    log.to_csv("log.csv", index=False)
    run_command(f"fit log.csv --horizon 6 --angle wind --bounds level=-1:2 {TINY_FIT_OPTIONS} --out model")
    table = parse_stdout(run_command("predict model log.csv --quantiles 0.1,0.9")).set_index("variate")
    assert (table.loc["level", ["q0.1", "q0.9"]] == [-1, 2]).all(axis=None)
    wind = table.loc["wind", "prediction"]
    assert (wind.between(0, 15) | wind.between(345, 360)).all()
    result = run_command("fit log.csv --horizon 6 --bounds level=1 --out other", exit_status=1)
    assert "NAME=LOW:HIGH" in result.stderr

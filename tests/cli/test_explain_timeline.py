"""Timelines and segments in `cograph explain`."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from command_line import TINY_FIT_OPTIONS, parse_stdout
from timed_data import make_activities

import cograph


def test_time_varying_target_with_dates_is_fitted_scored_and_plotted(run_command):
    rng = np.random.default_rng(0)
    times = pd.date_range("2024-03-01", periods=20, freq="h", tz="UTC")
    table = pd.DataFrame(
        {"id": np.arange(12).repeat(20), "time": np.tile(times, 12), "hr": rng.normal(80, 9, 240)}
    )
    # The noise keeps the target from triggering the leakage warning.
    table["sick"] = (table["hr"] + rng.normal(0, 9, 240) > 88).astype(int)
    table.to_csv("stays.csv", index=False)
    output = run_command(
        f"fit stays.csv --target sick --alert-rate 0.3 {TINY_FIT_OPTIONS} --out model"
    ).stdout
    assert "false alarms per day" in output
    assert "median lead time (hours)" in output

    explain_line = "explain model stays.csv --id 3"
    result = run_command(f"{explain_line} --every 30min --at 2024-03-01T10:30+01:00")
    assert "At 2024-03-01 09:30:00+00:00:" in result.stdout

    result = run_command(f"{explain_line} --at 2024-03-01T09:30Z --out timeline.svg --table explanation.csv")
    printed_total = float(result.stdout.split()[-1])
    explanation = pd.read_csv("explanation.csv")
    assert printed_total == pytest.approx(explanation["contribution"].sum(), rel=1e-4)
    assert explanation["time"].max() == "2024-03-01 09:00:00+00:00"
    assert "positive label" in Path("timeline.svg").read_text("utf-8")

    table.assign(sick=table["sick"].where(table["id"] != 3)).to_csv("stays.csv", index=False)
    assert "of 20 predictions" in run_command(f"{explain_line} --out timeline.svg").stdout
    assert "positive label" not in Path("timeline.svg").read_text("utf-8")


def test_predict_and_explain_return_the_same_segments(run_command):
    data = make_activities(3, bouts=4, length=100)
    data.to_frame().to_csv("events.csv", index=False)
    labels = data.queries.rename(columns={"time": "prediction_time"}).assign(pace=data.y)
    labels.to_csv("labels.csv", index=False)
    run_command(f"fit events.csv --labels labels.csv --window 25 {TINY_FIT_OPTIONS} --quiet --out model")
    model = cograph.load("model")
    assert model.model_.task.context.window == 25

    segments = parse_stdout(run_command("predict model events.csv --segments"))
    pd.testing.assert_frame_equal(segments, model.segments(cograph.read("events.csv")), check_dtype=False)
    run_command("explain model events.csv --labels labels.csv --id 0 --out timeline.svg --table segments.csv")
    pd.testing.assert_frame_equal(pd.read_csv("segments.csv"), segments[segments["id"] == 0], atol=1e-5)
    assert "labels" in Path("timeline.svg").read_text("utf-8")


def test_every_option_plots_a_timeline_for_a_model_with_one_label_per_observation(run_command, save_model):
    save_model("regression")
    result = run_command(
        "explain model events.csv --static static.csv --id T1 --every 8 --output days --out timeline.svg"
    )
    assert "(the last prediction):\ndays:" in result.stdout
    assert "days" in Path("timeline.svg").read_text("utf-8")

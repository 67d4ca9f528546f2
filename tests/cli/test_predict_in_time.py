"""`cograph predict` with a model that was trained on time-varying labels."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from command_line import normalize_lines, parse_stdout
from fitting import make_classifier

import cograph
from cograph.cli import predict

# These times include the start of daylight saving time.
TIMES = pd.date_range("2024-03-31 00:20", periods=6, freq="h", tz="Europe/Berlin")
EVENTS = pd.DataFrame({"id": np.repeat([f"00{index}" for index in range(8)], 6), "time": np.tile(TIMES, 8)})
EVENTS = EVENTS.assign(x=np.sin(np.arange(48)).round(2), y=np.arange(48) % 5 // 3)


@pytest.fixture(scope="module")
def model():
    return make_classifier().fit(cograph.read(EVENTS, target="y"))


@pytest.fixture
def run_predict(run_command, model):
    """A function that runs `cograph predict` on a table of events and parses its output."""
    model.save("model")

    def predict_events(events, options=""):
        events.to_csv("events.csv", index=False)
        return parse_stdout(run_command(f"predict model events.csv {options}"), dtype={"id": str})

    return predict_events


def test_target_column_selects_query_times_and_is_not_an_input(run_predict):
    table = run_predict(EVENTS)
    assert (pd.to_datetime(table["time"]) == EVENTS["time"]).all()
    pd.testing.assert_frame_equal(run_predict(EVENTS.assign(y=0)), table)
    last_predictions = run_predict(EVENTS.drop(columns="y"))
    np.testing.assert_allclose(last_predictions["p_1"], table.groupby("id").tail(1)["p_1"], atol=1e-5)


def test_output_preserves_the_order_and_text_of_queries(run_predict):
    rows = ["003,2024-03-31T03:20+02:00", "new,2024-03-31T00:00Z", "001,2024-03-31T00:20+01:00"] * 2
    Path("queries.csv").write_text("\n".join(["stay,prediction_time", *rows]))
    table = run_predict(EVENTS, "--queries queries.csv --id stay")  # the events keep the column name "id"
    assert (table["id"] + "," + table["time"]).tolist() == rows
    assert table["p_1"].notna().all()
    event_rows = [20, 6] * 2  # the rows of EVENTS with the ids and times of the queries
    expected = run_predict(EVENTS)["p_1"][event_rows]
    np.testing.assert_allclose(table.query("id != 'new'")["p_1"], expected, atol=1e-5)


def test_chunked_timeline_can_be_read_back_as_queries(run_predict, monkeypatch):
    monkeypatch.setattr(predict, "MAX_CHUNK_ROWS", 20)
    table = run_predict(EVENTS.assign(y=[1] + [None] * 47), "--every 1h")
    assert len(table) == 48
    assert table["time"][0] == "2024-03-31 00:00:00+00:00"
    table[["id", "time"]].to_csv("queries.csv", index=False)
    pd.testing.assert_frame_equal(run_predict(EVENTS, "--queries queries.csv"), table, atol=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--every 1", "needs a unit"),
        ("--every 1us", "longer step"),
        ("--every 1h --queries labels.csv", "already"),
    ],
)
def test_invalid_every_option_is_rejected(run_command, model, options, message):
    model.save("model")
    EVENTS.to_csv("events.csv", index=False)
    result = run_command(f"predict model events.csv {options}", exit_status=1)
    assert message in result.stderr
    assert result.stdout == ""


def test_inspect_and_prepare_preserve_queries(run_command):
    EVENTS.drop(index=0).to_csv("events.csv", index=False)
    assert "47 queries" in run_command("prepare events.csv --target y --out prepared").stderr
    lines = normalize_lines(run_command("inspect prepared").stdout)
    assert {"queries 47", "queries for each id 5 to 6, median 6", "target y 0: 29, 1: 18"} <= lines

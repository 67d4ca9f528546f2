"""The time zone and the predefined splits of the data, in fitted models and their results."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from command_line import TINY_FIT_OPTIONS, parse_stdout
from numpy.testing import assert_allclose

import cograph

TIMES = pd.date_range("2024-05-01", periods=96, freq="h")
LOG = pd.DataFrame({"time": TIMES, "load": 10 + np.random.default_rng(0).normal(size=96)})


@pytest.mark.slow
def test_forecaster_reads_and_writes_local_times(run_command):
    LOG.to_csv("log.csv", index=False)
    run_command(f"fit log.csv --horizon 24h --timezone Asia/Tokyo --out model {TINY_FIT_OPTIONS}")
    forecast = parse_stdout(run_command("predict model log.csv"))
    assert forecast["time"][0] == "2024-05-05 00:00:00+09:00"
    Path("queries.csv").write_text("time,variate\n2024-05-05 00:00,load\n")
    answer = parse_stdout(run_command("predict model log.csv --queries queries.csv"))
    assert_allclose(answer["prediction"], forecast["prediction"][:1], rtol=1e-4)
    run_command("evaluate model log.csv --report report.html")
    run_command("explain model log.csv --id log --out explanation.png")

    model = cograph.load("model")
    data = cograph.read("log.csv")
    table = model.forecast(data)
    assert_allclose(model.predict(data, table), table["prediction"], rtol=1e-4)
    backtest = model.backtest(data)
    assert str(backtest["time"].dt.tz) == str(backtest["origin"].dt.tz) == "Asia/Tokyo"


@pytest.mark.slow
def test_imputer_writes_local_times(run_command):
    LOG.to_csv("log.csv", index=False)
    run_command(f"fit log.csv --task imputation --timezone Asia/Tokyo --out model {TINY_FIT_OPTIONS}")
    for command in ("anomalies model log.csv", "predict model log.csv --every 1h"):
        assert parse_stdout(run_command(command))["time"].min() == "2024-05-01 00:00:00+09:00"
    run_command("evaluate model log.csv --report report.html")


def test_fit_never_sees_held_out_subjects(run_command):
    ids = np.arange(40)
    is_held_out = ids >= 30
    events = pd.DataFrame({"subject_id": ids, "time": TIMES[0], "numeric_value": np.sin(ids)})
    events["code"] = np.where(is_held_out, "secret", "pulse")
    for directory in ("meds/data", "meds/metadata"):
        Path(directory).mkdir(parents=True)
    pd.concat([events, events[is_held_out].assign(code="pulse")]).to_parquet("meds/data/0.parquet")
    splits = pd.DataFrame({"subject_id": ids, "split": np.where(is_held_out, "held_out", "train")})
    splits.to_parquet("meds/metadata/subject_splits.parquet")
    pd.DataFrame({"subject_id": ids, "boolean_value": ids % 2 == 0}).to_parquet("labels.parquet")

    run_command(f"fit meds --labels labels.parquet --out model {TINY_FIT_OPTIONS}")
    assert cograph.load("model").variates_ == ["pulse"]
    with pytest.warns(UserWarning, match="secret"):
        assert len(cograph.load("model").predict(cograph.read("meds"))) == 40
    message = run_command("fit meds --labels labels.parquet --split held_out --out other", 1).stderr
    assert "never trained on" in message

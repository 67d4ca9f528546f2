"""Successful runs of each command."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from command_line import TINY_FIT_OPTIONS, assert_one_warning, normalize_lines, parse_stdout, prints_warning
from planted import OBSERVATION_COUNT, POINTS_PER_OBSERVATION, VARIATES, get_tables

import cograph
from cograph.cli.task_inference import TaskName, infer_task


def test_version_option_prints_the_version(run_command):
    assert run_command("--version").stdout == f"cograph {cograph.__version__}\n"


@prints_warning
def test_fit_stores_read_options_and_predict_needs_no_target_or_group(run_command):
    events, labels, _ = get_tables()
    column_names = {"id": "Stay", "time": "Hour", "variate": "Größe", "value": "Reading"}
    renamed_events = events.rename(columns=column_names)
    renamed_events.to_csv("events.csv", index=False, encoding="latin-1")
    labels.rename(columns=column_names).to_csv("labels.csv", index=False)
    result = run_command(
        f"fit events.csv --labels labels.csv --target sick --group patient {TINY_FIT_OPTIONS} --seed 3 "
        "--k 5 --causal --id Stay --time-column Hour --variate Größe --value Reading --encoding latin-1 "
        "--out model"
    )
    assert_one_warning(result, "'$x$'")  # the planted signal looks like target leakage
    assert "Chose classification" in result.stderr
    assert "--task regression" in result.stderr
    assert "AUROC" in result.stdout
    assert not Path("model.resume").exists()
    model = cograph.load("model")
    assert (model.seed_, model.recipe_.k, model.recipe_.causal) == (3, 5, True)

    renamed_events.to_parquet("new.parquet")
    table = parse_stdout(run_command("predict model new.parquet"))
    data = cograph.read(events)
    assert list(table) == ["id", "prediction", "p_no", "p_yes"]
    assert table["id"].tolist() == data.ids.tolist()
    assert table["prediction"].tolist() == model.predict(data).tolist()
    np.testing.assert_allclose(table[["p_no", "p_yes"]], model.predict_proba(data))


@pytest.mark.parametrize(
    ("y", "expected_task"),
    [
        ([0, 1, 2], TaskName.classification),
        ([0.0, 1.0], TaskName.classification),
        ([True, False], TaskName.classification),
        (["a", "b"], TaskName.classification),
        ([0.5, 1.0], TaskName.regression),
        (range(21), TaskName.regression),
        ([[0, 1], [1, np.nan]], TaskName.classification),
        ([[0, 1], [1, 0], [2, 0]], TaskName.regression),
    ],
)
def test_task_is_inferred_from_the_target_values(y, expected_task):
    assert infer_task(np.array(y)).task == expected_task


def test_prepared_directory_is_equivalent_to_the_tables(run_command):
    labels = get_tables().labels
    labels.assign(days=labels["days"] % 3).to_csv("labels.csv", index=False)
    run_command("prepare events.csv --labels labels.csv --target days --static static.csv --out prepared")
    assert run_command(f"fit prepared --task regression {TINY_FIT_OPTIONS} --quiet --out model").output == ""
    actual = parse_stdout(run_command("predict model prepared"))
    expected = parse_stdout(run_command("predict model events.csv --static static.csv"))
    assert list(actual) == ["id", "prediction"]
    pd.testing.assert_frame_equal(actual, expected)
    assert "RMSE" in run_command("evaluate model prepared").stdout
    assert "static ward" in run_command("inspect prepared").stdout


def test_predict_writes_one_column_per_target(run_command, save_model):
    model, data = save_model("regression")
    assert run_command("predict model events.csv --static static.csv --out out.csv").stdout == ""
    np.testing.assert_allclose(pd.read_csv("out.csv")[["cost", "days"]], model.predict(data))


@prints_warning
def test_fit_accepts_multi_label_targets_with_missing_values(run_command):
    labels = get_tables().labels.assign(late=np.resize(["TRUE", "FALSE", "NA"], OBSERVATION_COUNT))
    labels.to_csv("labels.csv", index=False)
    result = run_command(
        f"fit events.csv --labels labels.csv --target sick --target late {TINY_FIT_OPTIONS} --out model"
    )
    assert_one_warning(result, "'$x$'")  # the planted signal looks like target leakage
    assert "each target has two classes" in result.stderr
    assert "kept as gaps: 32" in result.stderr
    assert set(parse_stdout(run_command("predict model events.csv"))["late"]) <= {True, False}


def test_predict_escapes_ids_that_are_spreadsheet_formulas(run_command, save_model):
    save_model("multiclass")
    get_tables().events.replace({"id": {"T0": "=1+1", "T1": "007"}}).to_csv("events.csv", index=False)
    table = parse_stdout(run_command("predict model events.csv"))
    assert table["id"].head(2).tolist() == ["'=1+1", "007"]


def test_evaluate_prints_scores_and_writes_the_report(run_command, save_model):
    model, data = save_model("multiclass")
    get_tables().labels.head(9).to_csv("labels.csv", index=False)
    result = run_command(
        "evaluate model events.csv --labels labels.csv --out scores.csv --report report.html"
    )
    accuracy = pd.read_csv("scores.csv", index_col="score").loc["accuracy", "value"]
    assert accuracy == pytest.approx(model.score(data[:9]))
    assert f"{accuracy:.4f}" in result.stdout
    assert "observations with no label, left out: 87" in result.stderr
    assert f"{accuracy:.4f}" in Path("report.html").read_text("utf-8")


def test_explain_plots_and_writes_the_contributions_of_one_observation(run_command, save_model):
    model, data = save_model("binary")
    result = run_command(
        "explain model events.csv --static static.csv --id T3 --out explanation.png --table explanation.csv"
    )
    assert Path("explanation.png").read_bytes().startswith(b"\x89PNG")
    expected = model.explain(data[[3]])["contribution"]
    np.testing.assert_allclose(pd.read_csv("explanation.csv")["contribution"], expected)
    assert result.stdout.startswith("log-odds of class yes")


def test_forecaster_supports_fit_predict_evaluate_and_explain(run_command):
    observation_count = 12
    get_tables().events.head(observation_count * POINTS_PER_OBSERVATION).to_csv("events.csv", index=False)
    run_command(f"fit events.csv --horizon 6 {TINY_FIT_OPTIONS} --out model")
    forecast = parse_stdout(run_command("predict model events.csv"))
    assert list(forecast) == ["id", "time", "variate", "prediction"]
    assert forecast.groupby(["id", "variate"]).ngroups == observation_count * len(VARIATES)

    Path("queries.csv").write_text("id,time,variate\nT2,26,heat\nT1,25,$x$\n")
    result = run_command("predict model events.csv --queries queries.csv --quantiles 0.1,0.5 --quantiles 0.9")
    expected = cograph.load("model").predict(cograph.read("events.csv"), "queries.csv", [0.1, 0.5, 0.9])
    np.testing.assert_allclose(parse_stdout(result)[["q0.1", "q0.5", "q0.9"]], expected)

    assert "last value" in run_command("evaluate model events.csv").stdout
    assert "no --labels" in run_command("evaluate model events.csv --labels labels.csv", exit_status=1).stderr
    assert "Pass --out" in run_command("explain model events.csv --id T1", exit_status=1).stderr
    run_command("explain model events.csv --id T1 --out forecast.svg")
    assert "80% prediction interval" in Path("forecast.svg").read_text("utf-8")


@pytest.mark.slow
def test_long_forecast_is_written_in_chunks(run_command, save_model, monkeypatch):
    save_model("forecast")
    get_tables().events.head(12 * POINTS_PER_OBSERVATION).to_csv("events.csv", index=False)
    expected = parse_stdout(run_command("predict model events.csv"))
    max_chunk_rows = 500
    chunk_sizes = []
    to_csv = pd.DataFrame.to_csv

    def record_chunk_size(table, *args, **kwargs):
        chunk_sizes.append(len(table))
        return to_csv(table, *args, **kwargs)

    monkeypatch.setattr("cograph.inference.value_queries.MAX_CHUNK_ROWS", max_chunk_rows)
    monkeypatch.setattr(pd.DataFrame, "to_csv", record_chunk_size)
    assert f"Wrote {len(expected):,} rows" in run_command("predict model events.csv --out out.csv").stderr
    pd.testing.assert_frame_equal(pd.read_csv("out.csv"), expected, atol=1e-5)
    assert max(chunk_sizes) <= max_chunk_rows < len(expected)


@pytest.mark.slow
def test_table_without_id_column_supports_inspect_fit_predict_and_explain(run_command):
    times = pd.date_range("2024-01-10", periods=200, freq="h")
    load = np.where(np.arange(200) % 9, np.sin(np.arange(200) / 4).round(2), -200)
    log = {"Day": times.strftime("%d/%m/%Y"), "Clock": times.strftime("%H.%M.%S"), "load": load, "pump": "ON"}
    pd.DataFrame(log).to_csv("log.csv", sep=";", decimal=",", index=False)
    read_options = "--time Day --time Clock --gap -200"
    assert "Day and Clock" in run_command(f"inspect log.csv {read_options}").stdout

    run_command(f"fit log.csv {read_options} --horizon 24h {TINY_FIT_OPTIONS} --out model")
    forecast = parse_stdout(run_command("predict model log.csv"))
    assert forecast.query("variate == 'load'")["prediction"].abs().max() < 5

    Path("queries.csv").write_text("time,variate\n2024-01-18 09:00,load\n")
    assert parse_stdout(run_command("predict model log.csv --queries queries.csv"))["id"].tolist() == ["log"]
    run_command("explain model log.csv --queries queries.csv --table forecast.csv")
    assert len(pd.read_csv("forecast.csv")) == 1


def test_queries_truncate_the_events_for_predict_and_explain(run_command, save_model):
    model, _ = save_model("multiclass")
    Path("queries.csv").write_text("id,time\nT5,12\nT2,20\n")
    events = get_tables().events
    query_time = events["id"].map({"T5": 12, "T2": 20})
    truncated_data = cograph.read(events[events["time"] <= query_time])[[1, 0]]
    table = parse_stdout(run_command("predict model events.csv --queries queries.csv"))
    assert table["id"].tolist() == ["T5", "T2"]
    np.testing.assert_allclose(table.filter(regex="^p_"), model.predict_proba(truncated_data), atol=1e-6)

    run_command("explain model events.csv --queries queries.csv --id T5 --table explanation.csv")
    assert 0 < pd.read_csv("explanation.csv")["time"].max() <= 12


def test_inspect_truncates_long_lists_unless_all_is_passed(run_command):
    pd.DataFrame({"id": 1, "time": 0, "variate": range(500), "value": 1}).to_csv("events.csv", index=False)
    pd.DataFrame({"id": [1]} | dict.fromkeys(range(500), 1)).to_csv("static.csv", index=False)
    command_line = "inspect events.csv --static static.csv"
    assert len(run_command(command_line).stdout.splitlines()) < 40
    assert len(run_command(f"{command_line} --all").stdout.splitlines()) > 1000


def test_inspect_reports_statistics_and_dropped_rows_and_escapes_control_characters(run_command):
    rows = "a,0,x,0\na,1,x,-3\na,2,x,\nb,3,\x1b[2J,2\nb,3,note,1\n"
    Path("events.csv").write_text(f"id,time,variate,value\n{rows}")
    output = run_command("inspect events.csv --ignore note").stdout
    assert {"observations 2", "variates 2", "points 3", "x 2 1 -3 -1.5 0"} <= normalize_lines(output)
    assert "\x1b" not in output
    _, _, dropped_section = output.partition("Merged or dropped:")
    assert "'note'" in dropped_section


@pytest.mark.slow
def test_dataset_writes_tables_that_other_commands_read(run_command, real_data):
    assert len(run_command(f"dataset p12 --root '{real_data}/p12' --out p12").stdout.split()) == 3
    result = run_command("inspect p12/events.parquet --labels p12/labels.csv --target mortality")
    assert "11,988" in result.stdout

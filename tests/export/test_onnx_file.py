"""`export_onnx` and `cograph export`, from a model to predictions in a process that has only ONNX Runtime."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from export_cases import create_module_runner, get_export_case, make_ward_tables
from typer.testing import CliRunner

import cograph
from cograph.cli import app
from cograph.errors import InputError
from cograph.export import ExportModule, build_inputs, onnx_file
from cograph.export.metadata import build_metadata
from cograph.export.verification import TOLERANCE, measure_difference, simulate_observations

FIXTURES = Path(__file__).parents[1] / "fixtures"
# It builds the inputs from the metadata alone, as the manual describes them.
CLIENT_PROGRAM = """
import json, sys
import numpy as np
import onnxruntime

session = onnxruntime.InferenceSession(sys.argv[1])
metadata = {key: json.loads(text) for key, text in session.get_modelmeta().custom_metadata_map.items()}
rows, record, query_time = json.load(sys.stdin)
codes = {(entry["name"], entry.get("state")): code for code, entry in enumerate(metadata["variates"])}

def encode_columns(row, columns):
    cells = [(row[column["name"]], column.get("categories")) for column in columns]
    return [names.index(cell) if names and cell else cell for cell, names in cells]

is_state = [row["variate"] == "rhythm" for row in rows]
keys = [(row["variate"], row["value"] if state else None) for row, state in zip(rows, is_state)]
inputs = {
    "time": np.array([row["time"] for row in rows], float),
    "variate": np.array([codes.get(key, codes.get((key[0], None))) for key in keys]),
    "value": np.array([1 if state else row["value"] for row, state in zip(rows, is_state)], float),
    "features": np.array([encode_columns(row, metadata["features"]) for row in rows], float),
    "static": np.array(encode_columns(record, metadata["static"]), float),
    "query_time": np.array(query_time, float),
}
print(session.run(["prediction"], inputs)[0].tolist())
assert not {"torch", "cograph", "pandas", "onnx"} & sys.modules.keys()
"""


def run_export(*arguments):
    return CliRunner().invoke(app, ["export", *map(str, arguments)], catch_exceptions=False)


def convert_to_seconds(dates):
    return (dates - pd.Timestamp(0)).dt.total_seconds()


@pytest.fixture(scope="module")
def ward_file(tmp_path_factory):
    pytest.importorskip("onnxruntime")
    directory = tmp_path_factory.mktemp("export")
    get_export_case("ward")[0].save(directory / "model")
    result = run_export(directory / "model", "--out", directory / "model.onnx")
    assert result.exit_code == 0, result.output
    assert sorted(path.name for path in directory.iterdir()) == ["model", "model.onnx"]
    return directory / "model.onnx"


@pytest.mark.slow
def test_process_without_torch_predicts_from_the_raw_tables(ward_file):
    estimator, data = get_export_case("ward")
    events, static, labels = (table.query("id == 1").iloc[::-1] for table in make_ward_tables())
    events["time"] = convert_to_seconds(events["time"])
    is_birth = events["variate"] == "MEDS_BIRTH"
    (record,) = json.loads(static.assign(age=events["time"][is_birth].item()).to_json(orient="records"))
    rows = json.loads(events[~is_birth].to_json(orient="records"))
    request = json.dumps([rows, record, convert_to_seconds(labels["time"]).tolist()])
    command = [sys.executable, "-I", "-c", CLIENT_PROGRAM, ward_file]
    output = subprocess.run(command, input=request, stdout=subprocess.PIPE, text=True, check=True).stdout
    np.testing.assert_allclose(np.ravel(json.loads(output))[::-1], estimator.predict(data[1:2]), atol=1e-4)


@pytest.mark.slow
def test_file_takes_any_size_and_holds_no_path(ward_file):
    model = get_export_case("ward")[0].model_
    content = ward_file.read_bytes()
    run = onnx_file.create_runner(content)
    data = simulate_observations(model, [0, 0, 1, 1, 5, 3000], seed=1)
    assert measure_difference(model, run, data) < TOLERANCE
    assert run(build_inputs(model, data)[4] | {"query_time": np.zeros(0)})["prediction"].shape == (0, 1)
    assert b".py" not in content


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("time", lambda x: x + np.nan, "time must be finite"),
        ("value", lambda x: x + np.inf, "value must not be infinite"),
        ("value", lambda x: x[:1], "value must have the length of time"),
        ("variate", lambda x: x * 0 - 1, "variate must be from 0 to"),
        ("static", lambda x: x * [1, 1, 0] + [0, 0, 2], "A category in static"),
        ("time", lambda x: x * 0, "must not repeat a time and a variate"),
    ],
)
def test_file_rejects_invalid_input_by_name(ward_file, name, change, message):
    estimator, data = get_export_case("ward")
    (arrays,) = build_inputs(estimator.model_, data[1:2])
    arrays["static"] = np.nan_to_num(arrays["static"])
    with pytest.raises(Exception, match=message):  # the class is in a private module of onnxruntime
        onnx_file.create_runner(ward_file.read_bytes())(arrays | {name: change(arrays[name])})


@pytest.mark.slow
@pytest.mark.parametrize("name", ["survival", "signals"])
def test_file_predicts_as_the_library(name, tmp_path):
    pytest.importorskip("onnxruntime")
    estimator, data = get_export_case(name)
    assert estimator.export_onnx(tmp_path / "model.onnx", data[:8]) < TOLERANCE


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")  # the fit is short, and has few positives
def test_file_predicts_as_the_library_on_p12(real_data, tmp_path, monkeypatch):
    pytest.importorskip("onnxruntime")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    data = cograph.datasets.P12(real_data / "p12")
    estimator = cograph.CoFormerClassifier(max_epochs=1, verbose=False, device="cpu").fit(data[:1500])
    assert estimator.export_onnx(tmp_path / "model.onnx", data[-100:]) < TOLERANCE


@pytest.mark.slow
def test_torch_program_takes_any_size():
    model = cograph.load(FIXTURES / "classifier_paper.cograph").model_
    run = create_module_runner(ExportModule(model).export_program().module())
    assert measure_difference(model, run, simulate_observations(model, [0, 1, 2, 300])) < 1e-5


@pytest.mark.slow
def test_network_that_cannot_be_traced_is_refused(tmp_path):
    pytest.importorskip("onnxruntime")
    estimator = cograph.load(FIXTURES / "classifier_paper.cograph")
    estimator.network_.register_forward_pre_hook(lambda _, inputs: inputs[0]["point"].x.numpy())
    with pytest.raises(InputError, match="cannot be converted to ONNX"):
        estimator.export_onnx(tmp_path / "model.onnx")
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("error", [2e-4, np.nan])
def test_file_that_differs_from_the_library_is_not_written(error, tmp_path, monkeypatch):
    estimator = cograph.load(FIXTURES / "classifier_paper.cograph")
    run = create_module_runner(ExportModule(estimator.model_))
    monkeypatch.setattr(onnx_file, "EXTRA_MODULES", ())
    monkeypatch.setattr(onnx_file, "_serialize_module", lambda module: b"new")
    monkeypatch.setattr(
        onnx_file,
        "create_runner",
        lambda _: lambda arrays: {"probabilities": run(arrays)["probabilities"] + error},
    )
    path = tmp_path / "model.onnx"
    path.write_bytes(b"old")
    with pytest.raises(InputError, match="differs from the library"):
        estimator.export_onnx(path)
    assert path.read_bytes() == b"old"


@pytest.mark.parametrize(
    ("name", "output_name", "message"),
    [
        ("forecaster", "model.onnx", "This forecaster cannot be exported"),
        ("classifier_paper", "input.onnx", "it is the input"),
        ("classifier_paper", "model.cograph", "must end in .onnx"),
        ("classifier_paper", "absent/model.onnx", "there is no directory"),
        ("classifier_paper", "model.onnx", "pip install '.[onnx]'"),
    ],
)
def test_command_refuses_before_it_converts(name, output_name, message, tmp_path, monkeypatch):
    monkeypatch.setattr(onnx_file, "find_spec", lambda _: None)
    content = (FIXTURES / f"{name}.cograph").read_bytes()
    model_path = tmp_path / "input.onnx"
    model_path.write_bytes(content)
    result = run_export(model_path, "--out", tmp_path / output_name)
    assert result.exit_code != 0
    assert message in result.stderr
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [content]


def test_metadata_describes_the_inputs_and_the_decision():
    estimator = cograph.load(FIXTURES / "format_3/timeline.cograph")
    metadata = {key: json.loads(text) for key, text in build_metadata(estimator.model_).items()}
    assert {"name": "pump", "kind": "state", "state": "ON"} in metadata["variates"]
    assert metadata["static"] == [
        {"name": "age", "kind": "number"},
        {"name": "ward", "kind": "category", "categories": ["e", "w"]},
    ]
    assert metadata["targets"] == ["alarm"]
    assert metadata["classes"] == [0, 1]
    assert metadata["threshold"] == estimator.threshold_
    assert metadata["time_kind"] == "number"

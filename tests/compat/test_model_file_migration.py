"""Model files of format 1 still load, and only earlier formats use the migrations."""

import json
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import cograph
import cograph.compat.model_file
from cograph.serialization.model_file import MODEL_FORMAT

FIXTURES = Path(__file__).parents[1] / "fixtures"
FORMAT_1_MODELS = ["classifier", "classifier_paper", "regressor", "forecaster"]

LIST_COMPAT_IMPORTS = """
import sys

import cograph

data = cograph.datasets.simulate(24, num_points=16)
parameters = {"max_epochs": 1, "networks": 1, "verbose": False, "device": "cpu"}
for model in (
    cograph.CoFormerClassifier(checkpoint=sys.argv[1] + ".checkpoint", **parameters),
    cograph.CoFormerRegressor(**parameters),
    cograph.CoFormerForecaster(horizon=5.0, **parameters),
    cograph.CoFormerImputer(**parameters),
):
    model.fit(data).save(sys.argv[1])
    cograph.load(sys.argv[1]).score(data)
print(*(name for name in sys.modules if name.startswith("cograph.compat")))
"""


@pytest.fixture(scope="module")
def predict():
    """The function that computed predictions.json."""
    return runpy.run_path(str(FIXTURES / "write_models.py"))["compute_predictions"]


def load_on_cpu(path):
    return cograph.load(path).set_params(device="cpu")


@pytest.mark.parametrize("name", FORMAT_1_MODELS)
def test_format_1_file_gives_its_recorded_predictions(name, predict):
    expected = json.loads((FIXTURES / "predictions.json").read_text())[name]
    actual = predict(load_on_cpu(FIXTURES / f"{name}.cograph"))
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", FORMAT_1_MODELS)
def test_format_1_model_is_saved_in_the_newest_format(name, predict, tmp_path):
    model = load_on_cpu(FIXTURES / f"{name}.cograph")
    model.save(tmp_path / "model")
    assert MODEL_FORMAT.read(tmp_path / "model").version == MODEL_FORMAT.version > 1
    np.testing.assert_array_equal(predict(load_on_cpu(tmp_path / "model")), predict(model))


def test_only_earlier_formats_are_migrated(small_model, tmp_path, monkeypatch):
    migrate_model = cograph.compat.model_file.migrate_model
    migrated_versions = []

    def record_migration(contents):
        migrated_versions.append(contents.version)
        return migrate_model(contents)

    monkeypatch.setattr(cograph.compat.model_file, "migrate_model", record_migration)
    small_model.save(tmp_path / "model")
    cograph.load(tmp_path / "model")
    cograph.load(FIXTURES / "classifier.cograph")
    assert migrated_versions == [1]


@pytest.mark.slow
def test_new_models_do_not_import_the_migrations(tmp_path):
    command = [sys.executable, "-c", LIST_COMPAT_IMPORTS, str(tmp_path / "model")]
    result = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr
    assert set(result.stdout.split()) <= {"cograph.compat", "cograph.compat.weights"}

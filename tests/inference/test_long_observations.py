"""An observation that stays in its storage gets the predictions and the checks of one that is loaded."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from command_line import parse_stdout
from tiny_chunks import use_tiny_chunks
from typer.testing import CliRunner

import cograph
from cograph import Observations
from cograph.cli import app
from cograph.diagnostics import long_observations, new_data, unit_conversions
from cograph.inference import predictor
from cograph.sampling import long_observations as long_sources

MAX_LOADED_POINTS = 400
SETTINGS = {"k": 4, "intra_k": 3, "hidden_channels": 6, "max_epochs": 1, "verbose": False}


def make_events(sizes: list[int], seed: int) -> pd.DataFrame:
    """Return tied Unix times of two sensors, a sparse variate and a categorical one, with a feature."""
    rng = np.random.default_rng(seed)
    count = sum(sizes)
    ids = np.repeat(np.arange(len(sizes)), sizes)
    variate = rng.choice(["a", "b", "sparse", "state"], count, p=[0.5, 0.35, 0.02, 0.13])
    value = (50 + ids + rng.normal(size=count)).round(3).astype(str)
    table = {
        "id": ids,
        "time": 1.7e9 + rng.choice([0, 0.1, 0.3], count).cumsum().round(1),
        "variate": variate,
        "value": np.where(variate == "state", rng.choice(["on", "off"], count), value),
        "quality": rng.normal(size=count),
    }
    return pd.DataFrame(table).drop_duplicates(["id", "time", "variate"])


def leave_in_storage(monkeypatch: pytest.MonkeyPatch) -> list[int]:
    """Lower the limits, and return a list that gets the size of each graph that a network loads."""
    for module in (long_observations, long_sources, new_data, predictor, unit_conversions):
        monkeypatch.setattr(module, "MAX_LOADED_POINTS", MAX_LOADED_POINTS)
    for module in (long_observations, new_data, unit_conversions):
        monkeypatch.setattr(module, "MAX_CHUNK_POINTS", 130)
    monkeypatch.setitem(predictor.MAX_BATCH_POINTS, "cpu", 130)
    take_spans = cograph.data.Points.take_spans

    def take_short_spans(points, start, stop):
        assert (stop - start).sum() <= MAX_LOADED_POINTS
        return take_spans(points, start, stop)

    monkeypatch.setattr(cograph.data.Points, "take_spans", take_short_spans)
    return use_tiny_chunks(monkeypatch)


@pytest.fixture(scope="module")
def training_data():
    return cograph.read(make_events([120] * 40, seed=0), features=["quality"])


@pytest.fixture(scope="module")
def classifier(training_data):
    model = cograph.CoFormerClassifier(preset="directional", networks=2, **SETTINGS)
    return model.fit(training_data, np.arange(40) % 2)


def prepare_events(events: pd.DataFrame, directory) -> Observations:
    cograph.read(events, features=["quality"]).save(directory / "prepared")
    return Observations.open(directory / "prepared")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_prepared_data_with_an_unknown_variate_gets_the_same_predictions(classifier, tmp_path, monkeypatch):
    events = make_events([50, 900, 500], seed=1)
    events.loc[(events["id"] == 2) | (events.index % 50 == 0), ["variate", "value"]] = "unknown", "1.5"
    data = prepare_events(events, tmp_path)
    expected = classifier.predict_proba(data), classifier.transform(data)
    sizes = leave_in_storage(monkeypatch)
    np.testing.assert_allclose(classifier.predict_proba(data), expected[0], atol=1e-6)
    np.testing.assert_allclose(classifier.transform(data), expected[1], atol=1e-4)
    assert 0 < max(sizes) < 600


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_default_classifier_predicts_at_a_query_time(tmp_path, monkeypatch):
    events = make_events([120] * 20, seed=0)
    labels = events.groupby("id", as_index=False)["time"].median().assign(y=np.arange(20) % 2)
    model = cograph.CoFormerClassifier(networks=3, **SETTINGS)
    model.fit(cograph.read(events, labels, "y", features=["quality"]))
    data = prepare_events(make_events([1_200], seed=1), tmp_path)
    queries = pd.DataFrame({"id": 0, "time": 1.7e9 + np.array([5.0, 120.05, 400.0])})
    expected = model.predict_proba(data, queries=queries)
    sizes = leave_in_storage(monkeypatch)
    np.testing.assert_allclose(model.predict_proba(data, queries=queries), expected, atol=1e-6)
    assert sizes


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The records of")
def test_the_command_leaves_prepared_data_on_disk(classifier, tmp_path, monkeypatch):
    classifier.save(tmp_path / "model.cograph")
    prepare_events(make_events([700], seed=1), tmp_path)
    arguments = ["predict", str(tmp_path / "model.cograph"), str(tmp_path / "prepared")]
    run_command = partial(CliRunner().invoke, app, arguments, catch_exceptions=False)
    expected = parse_stdout(run_command())
    sizes = leave_in_storage(monkeypatch)
    pd.testing.assert_frame_equal(parse_stdout(run_command()), expected, atol=1e-5)
    assert sizes


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_regressor_extrapolates_to_the_same_quantiles(training_data, tmp_path, monkeypatch):
    model = cograph.CoFormerRegressor(preset="directional", networks=1, **SETTINGS)
    model.fit(training_data, np.arange(40.0)).set_params(check_units=False)
    events = make_events([900], seed=1)
    is_number = events["variate"] != "state"
    events.loc[is_number, "value"] = (events.loc[is_number, "value"].astype(float) + 70).astype(str)
    data = prepare_events(events, tmp_path)
    expected = model.predict(data, quantiles=[0.2, 0.8])
    assert expected.mean() > 45
    sizes = leave_in_storage(monkeypatch)
    np.testing.assert_allclose(model.predict(data, quantiles=[0.2, 0.8]), expected, rtol=1e-5)
    assert sizes


@pytest.mark.slow
@pytest.mark.parametrize(("column", "message"), [("value", "'a'"), ("time", "another unit")])
def test_another_unit_raises_an_error_without_loading_the_observation(
    classifier, column, message, tmp_path, monkeypatch
):
    events = make_events([2_000], seed=1)
    rows = events["variate"] == "a" if column == "value" else slice(None)
    converted = 1000 * events.loc[rows, column].astype(float)
    events.loc[rows, column] = converted.astype(events[column].dtype)
    data = prepare_events(events, tmp_path)
    leave_in_storage(monkeypatch)
    with pytest.raises(cograph.InputError, match=message):
        classifier.predict(data)

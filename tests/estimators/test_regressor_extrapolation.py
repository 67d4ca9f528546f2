"""A regressor's predictions for inputs beyond their training range."""

import numpy as np
import pandas as pd
import pytest

import cograph
from cograph import CoFormerRegressor, Observations

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*almost determines the target", "ignore:.*outside:UserWarning"
)
SETTINGS = {"networks": 1, "hidden_channels": 8, "max_epochs": 12, "verbose": False, "check_units": False}


def make_records(temperatures, is_static=False):
    """Return noisy readings of each temperature and an irrelevant variate, or static temperatures."""
    rng = np.random.default_rng(0)
    values = rng.normal(0, 0.1, (len(temperatures), 6, 2))
    if is_static:
        return Observations.from_dense(values, static={"temperature": temperatures})
    values[..., 0] += temperatures[:, None]
    return Observations.from_dense(values)


@pytest.fixture(scope="module")
def model():
    temperatures = np.random.default_rng(1).uniform(36, 40, 100)
    return CoFormerRegressor(**SETTINGS).fit(make_records(temperatures), temperatures)


def test_prediction_follows_a_variate_beyond_its_range(model, tmp_path):
    temperatures = np.array([30, 38, 45, 50.0])
    model.save(tmp_path / "model")
    loaded = cograph.load(tmp_path / "model").set_params(check_units=False)
    np.testing.assert_allclose(loaded.predict(make_records(temperatures)), temperatures, atol=0.8)


def test_prediction_follows_a_static_column_beyond_its_range():
    temperatures = np.random.default_rng(1).uniform(36, 40, 100)
    model = CoFormerRegressor(**SETTINGS).fit(make_records(temperatures, True), -2 * temperatures)
    predictions = model.predict(make_records(np.array([30, 45, 50.0]), True))
    np.testing.assert_allclose(predictions, [-60, -90, -100], atol=2.5)


def test_prediction_within_the_range_is_the_output_of_the_network(model):
    data = make_records(np.array([37, 39.0]))
    outputs = model.network_(model.to_batch(data)).detach().numpy()
    np.testing.assert_allclose(model.predict(data), model.model_.task.decode_outputs(outputs), rtol=1e-6)


def test_only_an_input_with_a_linear_effect_has_a_slope(model):
    assert (model.model_.task.extrapolation.slopes[:, 0] != 0).tolist() == [True, False]


def test_explanation_adds_up_to_an_extrapolated_prediction(model):
    data = make_records(np.array([47.0]))
    table = model.explain(data)
    assert table["output"].iloc[0] == pytest.approx(model.predict(data)[0], abs=1e-3)
    assert table["contribution"].sum() + table["baseline"].iloc[0] == pytest.approx(47, abs=0.8)


@pytest.mark.slow
def test_labels_in_time_extrapolate_without_reading_later_points():
    def read_timelines(temperatures):
        ids, times = np.indices(temperatures.shape).reshape(2, -1)
        events = pd.DataFrame({"id": ids, "time": times, "temperature": temperatures.ravel()})
        return cograph.read(events, events.rename(columns={"temperature": "y"}).eval("y = 3 * y"), "y")

    model = CoFormerRegressor(**SETTINGS)
    model.fit(read_timelines(np.random.default_rng(0).uniform(36, 40, (40, 8))))
    temperatures = np.array([[38, 37, 45, 39, 50, 30.0]])
    predictions = model.predict(read_timelines(temperatures))
    np.testing.assert_allclose(predictions, 3 * temperatures[0], atol=4)
    np.testing.assert_allclose(model.predict(read_timelines(temperatures[:, :3])), predictions[:3], rtol=1e-5)

"""The check that compares new data with the training data."""

import warnings
from functools import partial

import numpy as np
import pytest
from fitting import make_classifier
from hypothesis import given
from hypothesis import strategies as st

import cograph
from cograph import InputError, Observations
from cograph.diagnostics.new_data import check_new_data, find_data_issues
from cograph.preprocessing import Preprocessor

VARIATES = ["temperature", "weight", "glucose", "acceleration"]
TEMPERATURE = VARIATES.index("temperature")
GLUCOSE = VARIATES.index("glucose")
CONVERSIONS = {
    "Fahrenheit": ("temperature", lambda x: 1.8 * x + 32),
    "Kelvin": ("temperature", lambda x: x + 273.15),
    "pounds": ("weight", lambda x: 2.2 * x),
    "grams": ("weight", lambda x: 1000 * x),
    "mmol/L": ("glucose", lambda x: x / 18),
    "m/s²": ("acceleration", lambda x: 9.81 * x),
    "volts": ("acceleration", lambda x: x / 1000),
}


def sample_values(count, seed):
    """Return `[count, 40, 4]` values of `NUM_VARIATES`."""
    rng = np.random.default_rng(seed)
    z = 0.8 * rng.normal(size=(count, 1, 4)) + 0.6 * rng.normal(size=(count, 40, 4))
    temperature = 37 + 0.7 * z[..., 0]
    weight = 75 * np.exp(0.2 * z[..., 1])
    glucose = 120 * np.exp(0.4 * z[..., 2])
    acceleration = rng.normal(size=(count, 40))
    return np.stack([temperature, weight, glucose, acceleration], axis=2)


def make_data(values, time=None, **static):
    default_static = {
        "fever": np.linspace(36, 40, len(values)),
        "sex": np.resize(["Male", "Female"], len(values)),
    }
    return Observations.from_dense(values, time, variates=VARIATES, static=default_static | static)


PREPROCESSOR = Preprocessor.fit(make_data(sample_values(200, 0)), "rank")


def collect_warnings(data, preprocessor=PREPROCESSOR, check_units=True, check_durations=True):
    """Check `data`, and return the messages of all warnings as one string."""
    with warnings.catch_warnings(record=True, action="always") as records:
        check_new_data(preprocessor.transform(data), check_units, check_durations)
    return " ".join(str(record.message) for record in records)


def make_converted_data(unit, count, rows=slice(None)):
    name, convert = CONVERSIONS[unit]
    variate = VARIATES.index(name)
    values = sample_values(count, 1)
    values[rows, :, variate] = convert(values[rows, :, variate])
    return make_data(values)


@given(st.integers(1, 10_000), st.integers(1, 60))
def test_in_distribution_data_with_a_few_outliers_gives_no_warning(seed, count):
    values = sample_values(count, seed)
    values[:, :3, TEMPERATURE] = [98.6, 0, -1]
    values[0, 5, :] = 1e6
    assert collect_warnings(make_data(values)) == ""


@pytest.mark.parametrize("training_count", [8, 12, 30, 100])
def test_small_training_set_with_hundreds_of_columns_gives_no_false_unit_mismatch(training_count):
    def sample_wide_data(count, seed):
        z = np.random.default_rng(seed).normal(size=(count, 300))
        cells = np.hstack([z, np.exp(z), np.exp(z).clip(1) - 1])
        return Observations.from_dense(cells[:, None], static=cells)

    preprocessor = Preprocessor.fit(sample_wide_data(training_count, 0), "rank")
    new_data = sample_wide_data(200, 1)
    for data in (new_data, new_data[:20], *(new_data[[row]] for row in range(10))):
        assert not any(issue.is_unit_mismatch for issue in find_data_issues(preprocessor.transform(data)))


@pytest.mark.parametrize("unit", CONVERSIONS)
@pytest.mark.parametrize("rows", [slice(None), slice(55, None)])
def test_unit_mismatch_raises_unless_the_check_is_disabled(unit, rows):
    name, _ = CONVERSIONS[unit]
    data = make_converted_data(unit, 100, rows)
    with pytest.raises(InputError, match=f"values of '{name}'.*check_units=False"):
        collect_warnings(data)
    assert collect_warnings(data, check_units=False) == ""


@pytest.mark.parametrize("unit", ["Fahrenheit", "Kelvin", "grams", "volts"])
def test_one_observation_in_another_unit_raises_alone_and_warns_among_many(unit):
    data = make_converted_data(unit, 100, [7])
    with pytest.raises(InputError, match="another unit"):
        collect_warnings(data[[7]])
    assert "in the observation '7'" in collect_warnings(data)


def test_celsius_raises_for_a_model_trained_on_fahrenheit():
    preprocessor = Preprocessor.fit(make_converted_data("Fahrenheit", 100), "standard")
    with pytest.raises(InputError, match="'temperature' are about 3"):
        collect_warnings(make_data(sample_values(1, 2)), preprocessor)


@pytest.mark.parametrize("count", [1, 50])
def test_static_column_in_another_unit_raises(count):
    with pytest.raises(InputError, match="'fever'"):
        collect_warnings(make_data(sample_values(count, 1), fever=np.linspace(97, 103, count)))


def test_shifted_values_warn_and_do_not_raise():
    values = sample_values(50, 1)
    assert collect_warnings(make_data(values, fever=[98.6, 370] + [37] * 48)) == ""
    for temperature in (42, 50):
        values[:, :, TEMPERATURE] = temperature
        assert f"'temperature' are about {temperature} in all 50" in collect_warnings(make_data(values))


def test_one_long_series_outside_the_training_range_warns():
    def make_log(values):
        return Observations.from_dense(values[None, :, None], variates=["air"])

    celsius = 15 + 15 * np.sin(np.arange(1000) / 50)
    preprocessor = Preprocessor.fit(make_log(celsius), "rank")
    assert "'air' are about 11" in collect_warnings(make_log(celsius + 100), preprocessor)
    assert collect_warnings(make_log(celsius + 5), preprocessor) == ""


@pytest.mark.parametrize("factor", [3600, 60, 1 / 24])
def test_time_unit_mismatch_raises_for_many_observations_and_warns_for_one(factor):
    def rescale_last_observations(count):
        factors = np.where(np.arange(2000) >= 2000 - count, factor, 1)
        return make_data(sample_values(2000, 1), np.arange(40) * factors[:, None])  # more than one chunk

    with pytest.raises(InputError, match=r"times of 900 observations \('1100'"):
        collect_warnings(rescale_last_observations(900))
    assert "times of the observation '1999'" in collect_warnings(rescale_last_observations(1))


def test_absent_variate_warns_only_if_significant():
    training_values = sample_values(200, 0)
    training_values[::2, :, GLUCOSE] = np.nan
    values = sample_values(60, 1)
    values[:, :, GLUCOSE] = np.nan
    preprocessor = Preprocessor.fit(make_data(training_values), "rank")
    assert "no reading of 'glucose'" in collect_warnings(make_data(values), preprocessor)
    assert collect_warnings(make_data(values[:3]), preprocessor) == ""
    one_observation_preprocessor = Preprocessor.fit(make_data(sample_values(1, 0)), "rank")
    assert "no reading of 'glucose'" in collect_warnings(make_data(values[:1]), one_observation_preprocessor)


def test_empty_static_column_warns():
    assert "'fever' are empty" in collect_warnings(make_data(sample_values(30, 1), fever=np.nan))


@pytest.mark.parametrize(("count", "num_steps"), [(1, 4), (30, 15)])
def test_durations_far_shorter_than_in_training_warn(count, num_steps):
    data = make_data(sample_values(count, 1)[:, :num_steps])
    assert f"far shorter than those in training: about {num_steps - 1}, against 39" in collect_warnings(data)
    assert collect_warnings(data, check_durations=False) == ""


def test_categories_match_case_insensitively_and_unseen_ones_warn():
    values = sample_values(2, 1)
    respelled_data = make_data(values, sex=["male", " FEMALE"])
    assert collect_warnings(respelled_data) == ""
    assert (
        PREPROCESSOR.transform(respelled_data).static_features
        == PREPROCESSOR.transform(make_data(values)).static_features
    ).all()
    assert "categories 'M' of 'sex'" in collect_warnings(make_data(values, sex=["M", "Female"]))


def test_categories_that_differ_only_in_case_match_case_sensitively():
    preprocessor = Preprocessor.fit(make_data(sample_values(4, 0), sex=["Mb", "mb"] * 2), "rank")
    dataset = preprocessor.transform(make_data(sample_values(3, 1), sex=["Mb", "mb", "MB"]))
    one_hot_features = dataset.static_features[:, len(preprocessor.static_encoder.numeric_columns) :]
    assert one_hot_features.tolist() == [[1, 0], [0, 1], [0, 0]]


def test_unseen_categories_do_not_warn_if_training_had_as_many_rare_ones():
    def make_data_with_rare_categories(seed):
        rare_categories = [f"{seed} {index}" for index in range(30)]
        return make_data(sample_values(100, seed), sex=rare_categories + ["a", "b"] * 35)

    preprocessor = Preprocessor.fit(make_data_with_rare_categories(0), "rank")
    assert collect_warnings(make_data_with_rare_categories(1), preprocessor) == ""


def test_loaded_model_checks_new_data_in_every_method(tmp_path):
    y = np.arange(40) % 2
    training_data = make_data(sample_values(40, 0))
    with pytest.warns(UserWarning, match="almost determines the target: 'sex'"):
        make_classifier(max_epochs=1).fit(training_data, y).save(tmp_path / "model")
    model = cograph.load(tmp_path / "model")
    converted_data = make_converted_data("Fahrenheit", 40)

    def fit_with_validation(data):
        make_classifier().fit(training_data, y, validation=(data, y))

    for call in [
        model.predict,
        model.transform,
        model.explain,
        partial(model.score, y=y),
        fit_with_validation,
    ]:
        with pytest.raises(InputError, match="another unit"):
            call(converted_data)
    unchecked_model = cograph.load(tmp_path / "model").set_params(check_units=False)
    assert len(unchecked_model.predict(converted_data)) == 40

    events = training_data.to_frame().query("variate != 'acceleration'")
    incomplete_data = cograph.read(events, static=training_data.static.assign(id=training_data.ids))
    with pytest.warns(UserWarning, match="no reading of 'acceleration'"):
        model.predict(incomplete_data)

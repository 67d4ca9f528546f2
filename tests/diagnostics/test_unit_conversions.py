"""Another unit within one long log, and the changes that are not one."""

import numpy as np
import pandas as pd
import pytest
from fitting import make_classifier
from hypothesis import given, settings
from hypothesis import strategies as st

import cograph
from cograph import InputError, Observations
from cograph.diagnostics.new_data import find_data_issues
from cograph.preprocessing import Preprocessor

ROW_COUNT = 2_000
STEP = np.arange(ROW_COUNT)
CONVERSIONS = {  # from Celsius, to the training unit and to the new one
    "Fahrenheit": (lambda x: x, lambda x: 1.8 * x + 32),
    "Celsius": (lambda x: 1.8 * x + 32, lambda x: x),
    "Kelvin": (lambda x: x, lambda x: x + 273.15),
    "tenths": (lambda x: x, lambda x: 10 * x),
    "pounds": (lambda x: x + 50, lambda x: 2.2 * (x + 50)),
    "kilograms": (lambda x: 1000 * x, lambda x: x),
}


def sample_temperatures(seed):
    return 18 + 8 * np.sin(STEP / 20 + seed) + 2 * np.random.default_rng(seed).normal(size=ROW_COUNT)


def make_log(values):
    return Observations.from_dense(values[None, :, None], variates=["air"])


def has_unit_mismatch(training_values, values):
    preprocessor = Preprocessor.fit(make_log(training_values), "rank")
    issues = find_data_issues(preprocessor.transform(make_log(values)), check_durations=False)
    return any(issue.is_unit_mismatch for issue in issues)


@settings(max_examples=5)
@pytest.mark.parametrize("unit", CONVERSIONS)
@given(seed=st.integers(1, 1000))
def test_conversion_of_all_or_part_of_a_log_is_a_unit_mismatch(unit, seed):
    to_training_unit, to_new_unit = CONVERSIONS[unit]
    training_values = to_training_unit(sample_temperatures(0))
    original = to_training_unit(sample_temperatures(seed))
    converted = to_new_unit(sample_temperatures(seed))
    assert not has_unit_mismatch(training_values, original)
    assert has_unit_mismatch(training_values, converted)
    assert has_unit_mismatch(training_values, converted[:150])
    for is_converted in (STEP >= 1000, STEP >= 600, STEP < 700):
        assert has_unit_mismatch(training_values, np.where(is_converted, converted, original))


def test_last_rows_in_fahrenheit_are_a_unit_mismatch():
    celsius = sample_temperatures(1)
    assert has_unit_mismatch(sample_temperatures(0), np.where(STEP >= 1850, 1.8 * celsius + 32, celsius))


@settings(max_examples=10)
@given(st.integers(0, 1000), st.sampled_from([0, 20, 100]), st.sampled_from([1000, 1700]))
def test_faults_and_level_shifts_are_no_unit_mismatch(seed, level, start):
    training_noise, noise = 2 * np.random.default_rng(seed).normal(size=(2, ROW_COUNT))
    for fault in (noise + 20, noise + 48, noise - 15, noise + level, 10 * noise, 0 * noise + 48):
        values = level + np.where(np.isin(STEP, range(start, start + 900)), fault, noise)
        assert not has_unit_mismatch(level + training_noise, values)


@pytest.mark.parametrize("trend", [10 + STEP / 20, 10 * np.exp(STEP / 900), 100 * np.exp(-STEP / 900)])
def test_trend_that_leaves_the_training_range_is_no_unit_mismatch(trend):
    values = trend * (1 + 0.03 * np.random.default_rng(0).normal(size=ROW_COUNT))
    assert not has_unit_mismatch(values[:800], values)
    assert not has_unit_mismatch(values[:800], values[800:1600])


def test_summer_is_no_unit_mismatch_for_a_model_of_winter():
    assert not has_unit_mismatch(sample_temperatures(0) - 18, sample_temperatures(1) + 8)


@pytest.mark.parametrize("has_intervals", [False, True])
def test_model_of_labels_in_time_rejects_a_log_in_fahrenheit(has_intervals):
    def read_log(values):
        times = STEP[: len(values)][19::20]
        labels = pd.DataFrame({"id": 0, "prediction_time": times, "warm": times % 60 == 19})
        if has_intervals:
            labels = labels.rename(columns={"prediction_time": "end_time"}).assign(start_time=times - 19)
        events = pd.DataFrame({"id": 0, "time": STEP[: len(values)], "air": values})
        return cograph.read(events, labels, "warm")

    model = make_classifier(max_epochs=1).fit(read_log(sample_temperatures(0)))
    celsius = sample_temperatures(1)
    fahrenheit = 1.8 * celsius + 32
    model.predict(read_log(celsius))
    for values in (fahrenheit, fahrenheit[:150], np.where(STEP >= 1000, fahrenheit, celsius)):
        with pytest.raises(InputError, match=r"values of 'air'.*another unit"):
            model.predict(read_log(values))

"""Detection of target leakage."""

import warnings

import numpy as np
import pandas as pd
import pytest
from fitting import make_classifier, make_regressor
from hypothesis import given
from hypothesis import strategies as st
from recordings import make_timeline
from timed_data import copy_observations

from cograph import InputError, Observations
from cograph.data import QueryTimes
from cograph.diagnostics.leakage import check_target_leakage
from cograph.preprocessing import Preprocessor

NUM_OBSERVATIONS = 120
RNG = np.random.default_rng(0)
ROW_INDEX = np.arange(NUM_OBSERVATIONS)
BINARY = ROW_INDEX % 3 == 0
CONTINUOUS = RNG.normal(50, 10, NUM_OBSERVATIONS)
CATEGORICAL = np.where(BINARY, "died", "lived")
NOISE = RNG.normal(size=(NUM_OBSERVATIONS, 3))


def make_data(values, input_type):
    """Return noise, with `values` as the static column or variate "extra"."""
    if input_type == "static":
        return Observations.from_dense(NOISE[:, :, None], static={"extra": values, "age": NOISE[:, 0]})
    states = {}
    if values.dtype.kind == "U":
        values, state_names = pd.factorize(values)
        states["extra"] = list(state_names)
    dense = np.stack([NOISE, np.tile(values, (3, 1)).T], axis=2)
    data = Observations.from_dense(dense, variates=["noise", "extra"])
    data.states = states
    return data


def run_check(data, y, is_classification):
    check_target_leakage(Preprocessor.fit(data, "rank").transform(data), y, is_classification)


@pytest.mark.parametrize("input_type", ["static", "variate"])
@pytest.mark.parametrize(
    ("values", "y", "is_classification"),
    [
        (1.0 * BINARY, BINARY, True),
        (1.0 * BINARY, np.where(BINARY, "1", "0"), True),
        (CATEGORICAL, CATEGORICAL, True),
        (np.where(ROW_INDEX % 10 == 1, np.nan, BINARY), 1 * BINARY, True),
        (CONTINUOUS.astype(np.float32), CONTINUOUS, False),
        (CONTINUOUS, np.column_stack([np.zeros(NUM_OBSERVATIONS), CONTINUOUS]), False),
    ],
)
def test_copy_of_the_target_raises(input_type, values, y, is_classification):
    with pytest.raises(InputError, match="copied among the inputs, as 'extra',"):
        run_check(make_data(values, input_type), y, is_classification)


@pytest.mark.parametrize("input_type", ["static", "variate"])
@pytest.mark.parametrize(
    ("values", "y", "is_classification"),
    [
        (1.0 - BINARY, BINARY, True),
        (CATEGORICAL, BINARY, True),
        (np.where(BINARY, 1, np.nan), BINARY, True),
        (1.0 * (BINARY ^ (ROW_INDEX % 40 == 1)), BINARY, True),
        (CONTINUOUS, np.digitize(CONTINUOUS, [45, 55]), True),
        (np.log(CONTINUOUS) + 0.01 * NOISE[:, 2], CONTINUOUS, False),
    ],
)
def test_input_that_almost_determines_the_target_warns(input_type, values, y, is_classification):
    with pytest.warns(UserWarning, match="almost determines the target: 'extra'[.]"):
        run_check(make_data(values, input_type), y, is_classification)


@given(st.integers(0, 10_000), st.integers(4, 60), st.booleans())
def test_noise_gives_no_warning_in_small_data_sorted_by_target(seed, count, is_classification):
    rng = np.random.default_rng(seed)
    static = np.column_stack([rng.integers(0, 2, (count, 20)), np.ones(count)])
    data = Observations.from_dense(rng.normal(size=(count, 2, 10)), static=static)
    y = np.arange(count) >= count // 2 if is_classification else np.arange(count)
    with warnings.catch_warnings(action="error"):
        run_check(data, y, is_classification)


@pytest.mark.parametrize(("make_model", "y"), [(make_classifier, BINARY), (make_regressor, CONTINUOUS)])
def test_copy_of_a_target_that_varies_in_time_raises(make_model, y):
    data = make_timeline(np.column_stack([NOISE, y]).reshape(10, 12, 4), y)
    with pytest.raises(InputError, match="copied among the inputs, as '3',"):
        make_model().fit(data)


def test_copy_of_the_labels_of_adjacent_intervals_raises():
    values = np.column_stack([NOISE, BINARY]).repeat(3, axis=0)[None]
    start = 3.0 * ROW_INDEX
    queries = QueryTimes(
        np.zeros(NUM_OBSERVATIONS), start + 3, start
    )  # each ends at the next one's first point
    with pytest.raises(InputError, match="copied among the inputs, as '3',"):
        make_classifier().fit(copy_observations(Observations.from_dense(values), y=BINARY, queries=queries))


def test_fit_raises_for_a_copy_of_the_target():
    for model, y in [(make_classifier(), 1.0 * BINARY), (make_regressor(), CONTINUOUS)]:
        with pytest.raises(InputError, match="copied among the inputs"):
            model.fit(make_data(y, "static"), y)


@pytest.mark.parametrize("input_type", ["static", "variate"])
def test_input_with_the_name_of_the_target_is_excluded_with_a_warning(input_type):
    def fit_input_names(y):
        preprocessor = make_classifier(max_epochs=1).fit(make_data(CONTINUOUS, input_type), y).preprocessor_
        return {*preprocessor.variate_names, *preprocessor.static_encoder.columns}

    with pytest.warns(UserWarning, match="the inputs 'extra'.*--keep"):
        remaining_names = fit_input_names(pd.Series(BINARY, name="Extra"))
    all_names = fit_input_names(pd.Series(BINARY, name="outcome"))
    assert all_names - remaining_names == {"extra"}


def test_binary_input_that_equals_only_14_labels_warns_and_does_not_raise():
    y = np.arange(14) % 2
    with pytest.warns(match="almost determines the target"):
        make_classifier(max_epochs=1).fit(Observations.from_dense(y.reshape(-1, 1, 1)), y)

"""Scaling of values inside and outside the training range."""

from dataclasses import replace

import numpy as np
import pytest
from fitting import make_regressor
from hypothesis import given
from hypothesis import strategies as st

from cograph import Observations
from cograph.preprocessing import Scaler

SCALER = Scaler.fit([np.linspace(36, 40, 200)])


def scale_values(values, scaling, scaler=SCALER):
    return scaler.transform(scaling, np.array(values, float), np.zeros(len(values), np.int32))


@pytest.mark.parametrize("scaling", ["rank", "standard"])
@given(values=st.lists(st.integers(-(10**9), 10**9), min_size=2, unique=True))
def test_scaling_is_strictly_increasing_and_bounded(scaling, values):
    scores = scale_values(sorted([-1e300, *values, 1e300]), scaling)
    assert (np.diff(scores) > 0).all()
    assert np.abs(scores).max() < 30


def test_format_1_scaler_differs_only_by_clipping_outside_the_training_range():
    clipping_scaler = replace(SCALER, monotonic_tails=False)
    assert len(set(scale_values([40, 42, 50], "rank", clipping_scaler))) == 1
    in_range_values = [36, 37.3, 40]
    for scaling in ("rank", "standard"):
        actual = scale_values(in_range_values, scaling, clipping_scaler)
        assert actual.tolist() == scale_values(in_range_values, scaling).tolist()


@pytest.mark.parametrize("is_static", [False, True])
def test_regressor_extrapolates_outside_the_training_range(is_static):
    def make_data(temperatures):
        ones = np.ones((len(temperatures), 3, 1))
        if is_static:
            return Observations.from_dense(ones, static={"temperature": temperatures})
        return Observations.from_dense(ones * temperatures[:, None, None])

    temperatures = np.random.default_rng(0).uniform(36, 40, 100)
    with pytest.warns(UserWarning, match="almost determines the target"):
        model = make_regressor(max_epochs=12).fit(make_data(temperatures), 2 * temperatures)
    predictions = model.predict(make_data(np.array([30, 34, 38, 42, 50.0])))
    assert (np.diff(predictions) > 0.05).all()
    assert predictions[0] < 72
    assert predictions[-1] > 80

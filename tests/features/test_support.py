"""Inference and declaration of the support of variates."""

import numpy as np
import pytest
from forecast_cases import build_series_index, make_series

from cograph import InputError
from cograph.estimators.declarations import parse_support_declarations
from cograph.features.support import VariateSupport

RNG = np.random.default_rng(0)
SIZE = 300


def fit_support(value, bounds=None, angles=None):
    index = build_series_index(make_series(np.asarray(value, float)))
    return VariateSupport.fit(index, np.ones(1, bool), parse_support_declarations(bounds, angles))


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        pytest.param(RNG.poisson(30, SIZE), (0, np.inf, True, 0), id="counts"),
        pytest.param(RNG.exponential(size=SIZE) * (RNG.random(SIZE) < 0.3), (0, np.inf, False, 0), id="rain"),
        pytest.param(RNG.normal(20, 4, SIZE), (-np.inf, np.inf, False, 0), id="summer temperature"),
        pytest.param(RNG.integers(2, size=SIZE), (0, 1, True, 0), id="flag"),
        pytest.param(RNG.integers(-3, 4, SIZE), (-np.inf, np.inf, True, 0), id="signed integers"),
        pytest.param(1e4 + RNG.random(SIZE).cumsum(), (-np.inf, np.inf, False, 1), id="meter"),
        pytest.param(RNG.poisson(3, SIZE).cumsum() % 700, (0, np.inf, True, 1), id="meter with a reset"),
        pytest.param(-RNG.random(SIZE).cumsum(), (-np.inf, np.inf, False, -1), id="depletion"),
        pytest.param(np.zeros(SIZE), (0, np.inf, True, 0), id="zeros"),
        pytest.param([1, 2, 3], (-np.inf, np.inf, False, 0), id="too few points"),
    ],
)
def test_support_is_inferred(value, expected):
    support = fit_support(value)
    assert (support.lower[0], support.upper[0], support.is_integer[0], support.direction[0]) == expected


def test_declared_bounds_replace_inferred_ones():
    support = fit_support(RNG.poisson(3, SIZE), bounds={"x": (None, 8)})
    assert (support.lower[0], support.upper[0]) == (-np.inf, 8)


@pytest.mark.parametrize(
    ("value", "angles", "expected"),
    [([10, 350], "x", (0, 360)), ([-170, 170], ["x"], (-180, 180)), ([1, 5], {"x": 24}, (0, 24))],
)
def test_range_of_an_angle_follows_the_data(value, angles, expected):
    support = fit_support(value, angles=angles)
    assert (support.lower[0], support.upper[0]) == expected


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"bounds": (0, 1)}, "must be a dict"),
        ({"bounds": {"x": (1, 0)}}, "lower < upper"),
        ({"bounds": {"x": 0}}, "lower < upper"),
        ({"bounds": {"y": (0, 1)}}, "'y', which the training data lacks"),
        ({"angles": {"x": 0}}, "above 0"),
        ({"angles": "x"}, "may be in radians"),
        ({"angles": {"x": 7}, "bounds": {"x": (0, 7)}}, "more than once"),
    ],
)
def test_invalid_declaration_raises(parameters, message):
    with pytest.raises(InputError, match=message):
        fit_support([0.5, 6.28], **parameters)

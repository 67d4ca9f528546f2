"""Interpolation and calibration of quantiles."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import ndtri

from cograph.postprocessing.quantiles import KNOT_SCORES, fit_quantile_calibration, interpolate_quantiles

KNOTS = st.lists(st.floats(-5, 5), min_size=len(KNOT_SCORES), max_size=len(KNOT_SCORES)).map(sorted)
SORTED_LEVELS = st.lists(st.floats(1e-9, 1 - 1e-9), min_size=2, max_size=6).map(sorted)


def test_normal_distribution_is_exact_at_any_level():
    levels = np.array([1e-5, 0.3, 0.5, 0.975])
    (actual,) = interpolate_quantiles(levels, 3 + 2 * KNOT_SCORES[None], KNOT_SCORES[None])
    assert_allclose(actual, 3 + 2 * ndtri(levels))


@given(KNOTS, KNOTS, SORTED_LEVELS)
def test_separately_computed_quantiles_never_cross(knots, calibration, levels):
    quantiles = [
        interpolate_quantiles(np.array([level]), np.array([knots]), np.array([calibration]))
        for level in levels
    ]
    assert (np.diff(np.ravel(quantiles)) >= -1e-9).all()


def test_calibration_is_per_variate_and_pooled_for_a_variate_without_targets():
    variate = np.arange(40_000) % 2
    target = np.random.default_rng(0).normal(size=len(variate)) * np.array([2.0, 0.5])[variate]
    knots = np.tile(KNOT_SCORES, (len(target), 1))
    calibration = fit_quantile_calibration(
        knots, target, variate, num_variates=3, weight=np.ones(len(target))
    )
    actual = interpolate_quantiles(np.array([0.9]), knots[:3], calibration).ravel()
    assert_allclose(actual, [2 * ndtri(0.9), 0.5 * ndtri(0.9), np.quantile(target, 0.9)], rtol=0.04)

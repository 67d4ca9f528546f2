"""The weights of the statistical forecast, from simulated validation errors."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from cograph.features.queries import make_forecast_queries
from cograph.features.statistical_forecast import StatisticalForecasts
from cograph.postprocessing.combination import ForecastCombination, StatisticalTerm


def fit_combination(network_std, statistical_std, target_count, repeats=1, zero_fraction=0.0):
    """Return the combination of one variate, and its queries and statistical forecasts."""
    errors = np.random.default_rng(0).normal(size=(2, target_count)).repeat(repeats, axis=1)
    zeros = np.zeros(target_count * repeats, np.int64)
    queries = make_forecast_queries(zeros, np.arange(1.0, target_count + 1).repeat(repeats), zeros, zeros)
    target = np.arange(len(zeros)) >= zero_fraction * len(zeros)
    forecasts = StatisticalForecasts(target + statistical_std * errors[1], zeros > 0)
    combination = ForecastCombination.fit(
        None,
        np.array([True]),
        queries,
        forecasts,
        prediction=target + network_std * errors[0],
        target=target.astype(float),
        sample_weight=zeros + 1,
    )
    return combination, queries, forecasts


@pytest.mark.parametrize(("statistical_std", "expected"), [(0.1, 1), (1, 0.5), (2, 0.2), (10, 0)])
def test_weights_are_inversely_proportional_to_the_error_variances(statistical_std, expected):
    combination, _, _ = fit_combination(1, statistical_std, 4_000)
    assert combination.weights[0, 0] == pytest.approx(expected, abs=0.03)


def test_few_targets_favour_the_statistical_forecast_however_often_they_are_sampled():
    combination, _, _ = fit_combination(1, 1, 4, repeats=500)
    assert combination.weights[0, 0] > 0.7


def test_zeros_of_an_intermittent_series_are_little_evidence():
    combination, _, _ = fit_combination(1, 1, 4_000, zero_fraction=0.999)
    assert combination.weights[0, 0] > 0.7


def test_intervals_narrow_with_the_error_and_move_with_the_forecast():
    combination, queries, forecasts = fit_combination(1, 1, 4_000)
    forecasts.value[:2] = [20, np.nan]
    term = combination.weigh_forecasts(queries, forecasts)
    predictions = term.combine(np.tile([10.0, 9, 11], (4_000, 1)), np.zeros(4_000, bool))
    assert_allclose(predictions[0], 15 + np.sqrt(0.5) * np.array([0, -1, 1]), atol=0.2)
    assert_allclose(predictions[1], [10, 9, 11])


def test_zero_quantiles_of_a_non_negative_variate_stay_zero():
    term = StatisticalTerm(weight=np.ones(2), value=np.full(2, 2.0), spread=np.ones(2))
    predictions = term.combine(np.tile([1.0, 0, 0.5, 5], (2, 1)), np.array([True, False]))
    assert_allclose(predictions, [[2, 0, 1, 6], [2, 1, 1.5, 6]])

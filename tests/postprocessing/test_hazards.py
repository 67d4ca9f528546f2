"""Piecewise constant hazards, the Cox regression, and the weighting of the network's correction."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize

from cograph.nn.hazard import HazardModel, HistoryClock, build_basis
from cograph.postprocessing.cox import CoxRegression
from cograph.postprocessing.cox_likelihood import CauseLikelihood
from cograph.postprocessing.hazard_calibration import HeldOutRows, calibrate_hazards
from cograph.postprocessing.hazards import (
    compute_exposure,
    compute_incidence,
    compute_mean_time,
    compute_median_time,
    find_bins,
)

EDGES = np.array([0, 0.5, 2, 3, 6])


def draw_outcomes(log_hazard, rng):
    """Return `[n, 2]` exponential durations with uniform censoring."""
    event_time = rng.exponential(np.exp(-log_hazard))
    censoring_time = rng.uniform(0, 6, len(event_time))
    return np.column_stack([np.minimum(event_time, censoring_time), event_time < censoring_time])


@settings(max_examples=20)
@given(st.integers(0, 1000), st.integers(1, 3))
def test_curves_and_times_equal_numerical_integrals(seed, cause_count):
    hazards = np.random.default_rng(seed).lognormal(-2.5, 1, (3, cause_count, 4))
    step = 1e-3
    grid = (np.arange(8_000) + 0.5) * step  # beyond the last edge
    rates = hazards[..., EDGES[1:-1].searchsorted(grid)]
    total = rates.sum(axis=1)
    survival = np.exp(-(total.cumsum(axis=1) - total / 2) * step)
    expected = (rates * survival[:, None]).cumsum(axis=2)[..., [499, 2_499, 7_999]] * step
    np.testing.assert_allclose(
        compute_incidence(hazards, EDGES, np.array([0.5, 2.5, 8])), expected, atol=1e-5
    )
    np.testing.assert_allclose(
        compute_mean_time(hazards, EDGES), survival[:, :6_000].sum(axis=1) * step, atol=1e-5
    )
    median = np.where(survival[:, 5_999] < 0.5, (survival > 0.5).sum(axis=1) * step, np.inf)
    np.testing.assert_allclose(compute_median_time(hazards, EDGES), median, atol=step)


def test_cox_regression_recovers_coefficients_and_risks_in_any_unit():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3_000, 3))
    y = draw_outcomes(x @ [0.8, -0.4, 0] - 1.5, rng)
    features = np.column_stack([x * [1_000, 1, 0.001], np.full(len(x), np.nan), np.ones(len(x))])
    model = CoxRegression().fit(features, y, np.arange(len(y)))
    np.testing.assert_allclose(
        model.coefficients[:, 0, 0] * [1_000, 1, 0.001, 1, 1], [0.8, -0.4, 0, 0, 0], atol=0.07
    )
    risk = model.predict_incidence(np.array([[0, 0, 0, np.nan, 1]]), np.array([2.0]))
    assert risk.item() == pytest.approx(-np.expm1(-2 * np.exp(-1.5)), abs=0.03)


def test_time_varying_effect_gives_the_risks_of_curves_that_cross():
    rng = np.random.default_rng(0)
    is_operated = np.arange(2_000) % 2
    event_time = np.where(is_operated, rng.weibull(0.7, 2_000), rng.weibull(1.4, 2_000))
    y = np.column_stack([event_time.clip(max=2), event_time < 2])
    times = np.array([0.3, 2])
    expected = -np.expm1(-(times ** np.array([[1.4], [0.7]])))
    errors = []
    for basis_size in (1, 2):
        model = CoxRegression(basis_size=basis_size).fit(1.0 * is_operated[:, None], y, np.arange(2_000))
        errors.append(abs(model.predict_incidence(np.array([[0.0], [1.0]]), times)[:, 0] - expected).max())
    assert errors[0] > 0.07 and errors[1] < 0.03


def test_solver_reaches_the_maximum_of_the_penalised_likelihood():
    rng = np.random.default_rng(0)
    x = (rng.normal(size=(400, 6)) + rng.normal(size=(400, 1))).astype(np.float32)
    duration, cause = draw_outcomes(x[:, 0] - 1, rng).T
    exposure = compute_exposure(duration, EDGES).astype(np.float32)
    basis = build_basis(4, 2).numpy()
    bins = find_bins(duration, EDGES)
    weight = rng.random(400)
    likelihood = CauseLikelihood(x, np.cov(x.T), basis, exposure, bins, cause > 0)

    def compute_loss(parameters):
        log_hazards = parameters[:4] + x @ parameters[4:].reshape(6, 2) @ basis
        return likelihood.compute_losses(log_hazards) @ weight + parameters[4:] @ parameters[4:]

    expected = minimize(compute_loss, np.zeros(16)).x[4:].reshape(6, 2)
    coefficients = likelihood.minimize_loss(weight, np.full(6, 2.0), np.zeros((6, 2)))
    np.testing.assert_allclose(coefficients, expected, atol=0.005)


def test_repeated_landmarks_of_a_subject_are_no_evidence_for_noise():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(80, 30)).repeat(10, axis=0)
    y = draw_outcomes(np.full(80, -1.0), rng).repeat(10, axis=0)
    grouped = CoxRegression().fit(features, y, np.arange(80).repeat(10))
    ungrouped = CoxRegression().fit(features, y, np.arange(800))
    assert np.linalg.norm(grouped.coefficients) < np.linalg.norm(ungrouped.coefficients) / 3


@pytest.mark.parametrize(("true_weight", "expected"), [(1, 1), (0, 0), (-1, 0)])
def test_network_weight_follows_the_held_out_evidence_and_is_never_negative(true_weight, expected):
    rng = np.random.default_rng(0)
    linear_scores, correction = rng.normal(0, 0.7, (2, 4_000, 1))
    y = draw_outcomes((linear_scores + true_weight * correction)[:, 0] - 1, rng)
    model = HazardModel(
        1,
        HistoryClock(1.0, torch.zeros(1), 0.0),
        bounds=torch.zeros(3, 1),
        coefficients=torch.zeros(1, 2),
        log_baseline=torch.full((1, 4), -1.0),
        linear_weight=torch.ones(4),
        network_weight=torch.zeros(1),
    )
    outputs = np.pad(correction, ((0, 0), (0, 3)))
    calibrate_hazards(model, EDGES, HeldOutRows(y, np.ones(len(y)), linear_scores[..., None], outputs))
    assert model.network_weight.item() == pytest.approx(expected, abs=0.1)
    assert model.network_weight.item() >= 0

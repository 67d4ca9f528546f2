"""The penalised likelihood of one cause's hazard, with a piecewise constant baseline, and its maximum."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from scipy.optimize import minimize
from scipy.sparse import csr_array

BASELINE_PRIOR_EVENTS = 0.05  # in each bin, so that no hazard is 0
MAX_SCORE = 30.0
POPULATION_FRACTION = 0.05  # of the preconditioner, for the features that are constant among the events
JITTER = 1e-4  # keeps the preconditioner positive definite despite float32 rounding
SOLVER_OPTIONS = {"gtol": 1e-2, "ftol": 0, "maxiter": 60}


@dataclass
class CauseLikelihood:
    """The log hazard ratio of a row in each bin is `x @ coefficients @ basis`.

    The methods take `[Q]` weights of the rows. A row with the weight 0 is held out.

    Attributes:
        x: `[Q, F]` the centred and scaled float32 features.
        covariance: `[F, F]` their covariance.
        basis: `[M, K]` float32 functions of the bin, which multiply the `[F, M]` coefficients.
        exposure: `[Q, K]` the float32 time that each row spends in each bin.
        bins: `[Q]` the bin in which each row's follow-up ends.
        is_event: `[Q]` whether it ends with this cause.
    """

    x: np.ndarray
    covariance: np.ndarray
    basis: np.ndarray
    exposure: np.ndarray
    bins: np.ndarray
    is_event: np.ndarray

    def compute_scores(self, coefficients: np.ndarray) -> np.ndarray:
        """Return the `[Q, K]` log hazard ratios."""
        return (self.x @ coefficients.astype(np.float32) @ self.basis).clip(-MAX_SCORE, MAX_SCORE)

    def compute_losses(self, log_hazards: np.ndarray) -> np.ndarray:
        """Return each row's negative log likelihood, given its `[Q, K]` log hazards."""
        cumulative_hazard = (np.exp(log_hazards) * self.exposure).sum(axis=1)
        return cumulative_hazard - self.is_event * log_hazards[np.arange(len(self.bins)), self.bins]

    def fit_log_baseline(self, weight: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Return the `[K]` log hazards at the score 0, each shrunk slightly towards the overall rate."""
        event_counts = self._count_events(weight)
        total_risk = weight @ (np.exp(scores) * self.exposure)
        # The prior is in units of each bin's mean hazard ratio, which may be far from 1.
        exposure = weight @ self.exposure
        mean_ratio = np.divide(total_risk, exposure, out=np.ones_like(exposure), where=total_risk > 0)
        prior_exposure = BASELINE_PRIOR_EVENTS * exposure.sum() / (event_counts.sum() + BASELINE_PRIOR_EVENTS)
        return np.log((event_counts + BASELINE_PRIOR_EVENTS) / (exposure + prior_exposure) / mean_ratio)

    def minimize_loss(self, weight: np.ndarray, penalties: np.ndarray, initial: np.ndarray) -> np.ndarray:
        """Return the `[F, M]` coefficients, by preconditioned L-BFGS with the baseline profiled out.

        Args:
            weight: `[Q]`.
            penalties: `[F]` the prior precision of each feature's coefficients.
            initial: `[F, M]` the coefficients from which the search starts.
        """
        event_counts = self._count_events(weight)
        if not (len(initial) and event_counts.any()):
            return np.zeros_like(initial)
        penalties = penalties.repeat(len(self.basis))
        factor = cholesky(event_counts.sum() * self._information + np.diag(penalties), check_finite=False)
        exposure = self.exposure * weight.astype(np.float32)[:, None]
        event_weight = weight * self.is_event
        event_terms = event_weight.astype(np.float32)[:, None] * self.basis.T[self.bins]
        rows = np.arange(len(weight))

        def compute_loss_and_gradient(whitened: np.ndarray) -> tuple[float, np.ndarray]:
            coefficients = solve_triangular(factor, whitened, check_finite=False)
            scores = self.compute_scores(coefficients.reshape(initial.shape))
            risk = exposure * np.exp(scores)
            total_risk = risk.sum(axis=0, dtype=np.float64).clip(min=np.exp(-2 * MAX_SCORE))
            loss = event_counts @ np.log(total_risk) - event_weight @ scores[rows, self.bins]
            loss += penalties @ coefficients**2 / 2
            expected_terms = risk @ (self.basis * (event_counts / total_risk)).T.astype(np.float32)
            gradient = (self.x.T @ (expected_terms - event_terms)).ravel() + penalties * coefficients
            return loss, solve_triangular(factor, gradient, trans="T", check_finite=False)

        result = minimize(
            compute_loss_and_gradient,
            factor @ initial.ravel(),
            jac=True,
            method="L-BFGS-B",
            options=SOLVER_OPTIONS,
        )
        return solve_triangular(factor, result.x, check_finite=False).reshape(initial.shape)

    def _count_events(self, weight: np.ndarray) -> np.ndarray:
        return np.bincount(self.bins, weight * self.is_event, self.exposure.shape[1])

    @cached_property
    def _information(self) -> np.ndarray:
        """The approximate `[F * M, F * M]` Hessian for one event: the events' covariance within the bins."""
        bins = self.bins[self.is_event]
        x = self.x[self.is_event]
        indicator = csr_array((np.ones(len(bins), np.float32), (bins, np.arange(len(bins)))))
        x = x - (indicator @ x)[bins] / np.bincount(bins)[bins, None].astype(np.float32)
        terms = (x[:, :, None] * self.basis.T[bins, None]).reshape(len(x), -1)
        population = np.kron(self.covariance, self.basis @ self.basis.T / self.basis.shape[1])
        information = terms.T @ terms / len(x) + POPULATION_FRACTION * population
        return information + np.diag(JITTER * (1 + information.diagonal()))

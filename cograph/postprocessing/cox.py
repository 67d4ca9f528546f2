"""Penalised Cox regression on landmarks, with a piecewise constant baseline hazard."""

from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy.special import softmax

from cograph.model_selection.splitting import assign_folds
from cograph.nn.hazard import SummaryPriors, build_basis
from cograph.postprocessing.cox_likelihood import MAX_SCORE, CauseLikelihood
from cograph.postprocessing.hazards import choose_bin_edges, compute_exposure, compute_incidence, find_bins

PENALTIES = 3.0 ** np.arange(7, -3, -1)  # prior precisions of a coefficient, from the strongest
DEFAULT_PENALTY = 27.0  # if there are too few events to cross-validate
FOLD_COUNT = 5
MIN_RELATIVE_GAIN = 1e-3  # in nats for each event; a weaker penalty must improve the score by this much
MAX_EXCESS_LOSS = 3.0  # in nats; a penalty that is worse than the best by more has no weight
MAX_FEATURES = 1_500  # those with the least prior variance are left out
MIN_FEATURE_STD = 0.3  # regularises the scale of features that are in comparable units
RELEVANCE_FLOOR = 0.1  # of the mean relevance of the groups
SUMMARY_RELEVANCE_EXPONENT = 0.5  # that of an input is 1


def get_event_weights(y: np.ndarray, groups: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Scale `weight` so that the rows with an event sum to the number of `groups` that have one.

    The landmarks of a subject share one event, so they carry the evidence of one.
    """
    has_event = y[:, 1] > 0
    if not has_event.any():
        return weight * len(pd.unique(groups)) / weight.sum()
    return weight * len(pd.unique(groups[has_event])) / weight[has_event].sum()


@dataclass
class CoxRegression:
    """Cause-specific ridge regression of the hazard, averaged over the penalties that cross-validate well.

    Args:
        priors: The priors of features in comparable units. An input, or a kind of summary, that matters
            little in a first fit is penalised more in a second. With None, the features are standardised and
            penalised equally.
        basis_size: `M`, the number of coefficients of each feature. With 1 the hazards are proportional, and
            with 2 each effect changes linearly over the bins.

    Attributes:
        edges: `[K + 1]` the bins of the baseline hazard.
        bounds: `[3, F]` the minimum, the mean and the maximum of each feature.
        coefficients: `[F, causes, M]`.
        log_baseline: `[causes, K]` the log hazard at the mean of the features.
        out_of_fold_scores: `[Q, causes, K]` each row's log hazards from the folds without its group, minus
            `log_baseline`.
    """

    priors: SummaryPriors | None = None
    basis_size: int = 1

    edges: np.ndarray = field(init=False)
    bounds: np.ndarray = field(init=False)
    coefficients: np.ndarray = field(init=False)
    log_baseline: np.ndarray = field(init=False)
    out_of_fold_scores: np.ndarray = field(init=False)

    def fit(
        self,
        features: np.ndarray,
        y: np.ndarray,
        groups: np.ndarray,
        cause_count: int = 1,
        weight: np.ndarray | None = None,
        subjects: np.ndarray | None = None,
    ) -> Self:
        """Fit the model.

        Args:
            features: `[Q, F]`. NaN stands for the mean.
            y: `[Q, 2]` the time until the end of follow-up, and the cause from 1, or 0 for censoring.
            groups: `[Q]` the groups that the folds do not divide.
            cause_count: The number of causes.
            weight: `[Q]` sample weights.
            subjects: `[Q]` the subject of each row, if a group has several.
        """
        duration, cause = y.T
        self.edges = choose_bin_edges(duration, cause)
        table = pd.DataFrame(features, copy=False)
        self.bounds = np.nan_to_num(np.array([table.min(), table.mean(), table.max()], np.float64))
        std = np.nan_to_num(table.std(ddof=0).to_numpy(np.float64))
        if self.priors is None:
            scale = 1 / np.where(std > 0, std, 1)
        else:
            scale = np.array(self.priors.scales) / np.hypot(std, MIN_FEATURE_STD)
        columns = np.flatnonzero(self.bounds[0] < self.bounds[2])
        columns = np.sort(columns[np.argsort(-(scale * std)[columns], kind="stable")[:MAX_FEATURES]])
        x = np.nan_to_num((features[:, columns] - self.bounds[1, columns]) * scale[columns]).astype(
            np.float32
        )

        weight = np.ones(len(y)) if weight is None else weight
        subjects = groups if subjects is None else subjects
        covariance = (x.T @ x).astype(np.float64) / len(x)
        # The unit of time is the longest follow-up, so that no product overflows float32.
        exposure = (compute_exposure(duration, self.edges) / self.edges[-1]).astype(np.float32)
        bins = find_bins(duration, self.edges)
        basis = self._build_basis()
        group_index, _ = pd.factorize(groups)
        group_causes = pd.Series(cause).groupby(group_index).max().to_numpy(np.int64)
        folds = assign_folds(group_causes, None, FOLD_COUNT, seed=0)[group_index]

        fits = []
        for index in range(cause_count):
            is_event = cause == index + 1
            cause_weight = get_event_weights(np.column_stack([duration, is_event]), subjects, weight)
            likelihood = CauseLikelihood(x, covariance, basis, exposure, bins, is_event)
            fits.append(_PenaltyPath(likelihood, self._get_groupings(columns)).fit(cause_weight, folds))
        self.coefficients = np.zeros((features.shape[1], cause_count, self.basis_size))
        self.coefficients[columns] = np.stack([fit.coefficients for fit in fits], axis=1)
        self.coefficients *= scale[:, None, None]
        self.log_baseline = np.stack([fit.log_baseline for fit in fits]) - np.log(self.edges[-1])
        self.out_of_fold_scores = np.stack([fit.out_of_fold_scores for fit in fits], axis=1)
        return self

    def predict_incidence(self, features: np.ndarray, times: np.ndarray) -> np.ndarray:
        """Return the `[Q, causes, T]` cumulative incidence at the `[T]` durations `times`."""
        minimum, center, maximum = self.bounds
        x = np.nan_to_num(features.clip(minimum, maximum) - center)
        scores = np.tensordot(x, self.coefficients, axes=1) @ self._build_basis()
        hazards = np.exp(self.log_baseline + scores.clip(-MAX_SCORE, MAX_SCORE))
        return compute_incidence(hazards, self.edges, np.asarray(times, float))

    def _build_basis(self) -> np.ndarray:
        return build_basis(len(self.edges) - 1, self.basis_size).numpy()

    def _get_groupings(self, columns: np.ndarray) -> list["_Grouping"]:
        if self.priors is None:
            return []
        return [
            _Grouping(pd.factorize(np.array(index)[columns])[0], exponent)
            for index, exponent in [
                (self.priors.input_index, 1.0),
                (self.priors.summary_index, SUMMARY_RELEVANCE_EXPONENT),
            ]
        ]


class _Grouping(NamedTuple):
    """A partition of the features, whose groups' prior variance is their relevance to `exponent`."""

    codes: np.ndarray  # [F] from 0
    exponent: float


class _CauseFit(NamedTuple):
    """One cause's part of the attributes of `CoxRegression`."""

    coefficients: np.ndarray  # [F, M]
    log_baseline: np.ndarray  # [K]
    out_of_fold_scores: np.ndarray  # [Q, K]


@dataclass
class _PenaltyPath:
    """The fits of one cause at successively weaker penalties."""

    likelihood: CauseLikelihood
    groupings: list[_Grouping]

    def fit(self, weight: np.ndarray, folds: np.ndarray) -> _CauseFit:
        """Return the mean of the fits, each weighted by its held-out likelihood."""
        likelihood = self.likelihood
        if len(np.unique(folds[likelihood.is_event])) < 2:
            coefficients, _ = self._fit_coefficients(weight, DEFAULT_PENALTY, self._create_coefficients())
            log_baseline = likelihood.fit_log_baseline(weight, likelihood.compute_scores(coefficients))
            return _CauseFit(coefficients, log_baseline, np.zeros_like(likelihood.exposure))

        losses, held_out_log_hazards = self._cross_validate(weight, folds)
        indices = np.flatnonzero(losses <= losses.min() + MAX_EXCESS_LOSS)
        state = self._create_coefficients()
        coefficients = np.zeros_like(state[0])
        log_hazards = np.zeros_like(likelihood.exposure)
        for index, probability in zip(indices, softmax(-losses[indices]), strict=True):
            state = self._fit_coefficients(weight, PENALTIES[index], state)
            coefficients += probability * state[0]
            log_hazards += probability * held_out_log_hazards[index]
        log_baseline = likelihood.fit_log_baseline(weight, likelihood.compute_scores(coefficients))
        return _CauseFit(coefficients, log_baseline, (log_hazards - log_baseline).astype(np.float32))

    def _cross_validate(self, weight: np.ndarray, folds: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
        """Return the held-out loss and `[Q, K]` log hazards of each penalty, until the loss has risen."""
        likelihood = self.likelihood
        states = {fold: self._create_coefficients() for fold in np.unique(folds)}
        min_gain = MIN_RELATIVE_GAIN * weight[likelihood.is_event].sum()
        losses: list[float] = []
        held_out_log_hazards = []
        for penalty in PENALTIES:
            log_hazards = np.zeros_like(likelihood.exposure)
            for fold in states:
                is_held_out = folds == fold
                training_weight = weight * ~is_held_out
                states[fold] = self._fit_coefficients(training_weight, penalty, states[fold])
                scores = likelihood.compute_scores(states[fold][0])
                log_baseline = likelihood.fit_log_baseline(training_weight, scores)
                log_hazards[is_held_out] = scores[is_held_out] + log_baseline
            losses.append(likelihood.compute_losses(log_hazards) @ weight + min_gain * len(losses))
            held_out_log_hazards.append(log_hazards)
            if losses[-1] > min(losses) + MAX_EXCESS_LOSS / 2:
                break
        return np.array(losses), held_out_log_hazards

    def _create_coefficients(self) -> np.ndarray:
        """Return the state of `_fit_coefficients` before any fit."""
        return np.zeros((2, self.likelihood.x.shape[1], len(self.likelihood.basis)))

    def _fit_coefficients(self, weight: np.ndarray, penalty: float, initial: np.ndarray) -> np.ndarray:
        """Return `[2, F, M]`: the coefficients with a penalty for each group, and with a common one."""
        penalties = np.full(initial.shape[1], penalty)
        common = self.likelihood.minimize_loss(weight, penalties, initial[1])
        if not (self.groupings and common.any()):
            return np.stack([common, common])
        effect = common[:, 0]
        for codes, exponent in self.groupings:
            covariance = self.likelihood.covariance * (codes[:, None] == codes)
            relevance = np.sqrt(np.bincount(codes, effect * (covariance @ effect)).clip(min=0))
            penalties /= (relevance / relevance.mean() + RELEVANCE_FLOOR)[codes] ** exponent
        return np.stack([self.likelihood.minimize_loss(weight, penalties, initial[0]), common])

"""Metrics of predicted risks under right censoring and competing risks.

A row's outcome is its time until the end of follow-up, and its cause from 1, or 0 for censoring. Rows are
weighted by the inverse of the Kaplan-Meier probability of being uncensored just before their time, so
censoring is assumed to be independent of the risk. A row that is censored at a time was event-free then.
"""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array

from cograph.metrics.bootstrap import Scorer, Scores, sum_by_cluster
from cograph.ops.cpu.compiler import kernel


class CensoredSample:
    """The outcomes of `Q` rows, from which scores are computed for `[Q, R]` resampling weights.

    Args:
        y: `[Q, 2]` the durations and the causes.
    """

    def __init__(self, y: np.ndarray) -> None:
        self.duration = y[:, 0]
        self.cause = y[:, 1].astype(np.int64)
        self.unique_times, self.time_index = np.unique(self.duration, return_inverse=True)
        self._censored_by_time = _build_indicator(self.time_index, self.cause == 0)
        self._rows_by_time = _build_indicator(self.time_index, 1)

    @property
    def max_time(self) -> float:
        """The last time at which the risk is identified, which is infinite if the last rows are events."""
        is_last_censored = (self.cause[self.duration == self.unique_times[-1]] == 0).any()
        return float(self.unique_times[-1]) if is_last_censored else np.inf

    def compute_censoring_weights(
        self, weights: np.ndarray, times: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the inverse probabilities of no censoring: `[Q, R]` for the rows, `[T, R]` for `times`."""
        censored = self._censored_by_time @ weights
        at_or_after = (self._rows_by_time @ weights)[::-1].cumsum(axis=0)[::-1]
        at_risk = censored + np.pad(at_or_after[1:], ((0, 1), (0, 0)))  # events precede censoring at one time
        survival = (1 - censored / np.where(at_risk > 0, at_risk, 1)).cumprod(axis=0)
        survival = np.pad(survival, ((1, 0), (0, 0)), constant_values=1)
        inverse = np.divide(1, survival, out=np.zeros_like(survival), where=survival > 0)
        return inverse[self.time_index], inverse[self.unique_times.searchsorted(times)]

    def find_event_free(self, times: np.ndarray) -> np.ndarray:
        """Return the `[Q, T]` mask of the rows that are known to have no event up to each time."""
        duration = self.duration[:, None]
        return (duration > times) | ((duration == times) & (self.cause[:, None] == 0))

    def find_cases(self, cause: int, times: np.ndarray) -> np.ndarray:
        """Return the `[Q, T]` mask of the rows that have an event of `cause` up to each time."""
        return (self.cause[:, None] == cause) & (self.duration[:, None] <= times)

    def estimate_incidence(self, cause: int, times: np.ndarray) -> np.ndarray:
        """Return the `[T]` Aalen-Johansen incidence, which for one cause is Kaplan-Meier's risk."""
        row_weights, _ = self.compute_censoring_weights(np.ones((len(self.cause), 1)), times)
        return row_weights[:, 0] @ self.find_cases(cause, times) / len(self.cause)


class _CauseScorer:
    """The scores of one cause's `[Q, T]` risks. What does not depend on the resample is computed once."""

    def __init__(self, sample: CensoredSample, cause: int, risk: np.ndarray, times: np.ndarray) -> None:
        self.sample = sample
        self.cause = cause
        self.risk = risk
        self.times = times
        self.is_case = sample.find_cases(cause, times)
        self.is_event_free = sample.find_event_free(times)
        self.has_competing_event = ~self.is_case & ~self.is_event_free & (sample.cause[:, None] > 0)
        self.ended_errors = (self.is_case * (1 - risk) ** 2 + self.has_competing_event * risk**2).T
        self.event_free_errors = (self.is_event_free * risk**2).T
        self._ranks: dict[int, np.ndarray] = {}

    def compute_brier(self, weights: np.ndarray, row_ipcw: np.ndarray, time_ipcw: np.ndarray) -> np.ndarray:
        """Return the `[T, R]` Brier scores."""
        errors = self.ended_errors @ (weights * row_ipcw) + time_ipcw * (self.event_free_errors @ weights)
        return errors / weights.sum(axis=0)

    def compute_auroc(
        self, index: int, weights: np.ndarray, row_ipcw: np.ndarray, time_ipcw: np.ndarray
    ) -> np.ndarray:
        """Return the `[R]` AUROC of the cases up to `times[index]` against all other rows."""
        ranks = self._get_ranks(index)
        cases = _build_indicator(ranks, self.is_case[:, index]) @ (weights * row_ipcw)
        controls = _build_indicator(ranks, self.is_event_free[:, index]) @ weights * time_ipcw[index]
        controls += _build_indicator(ranks, self.has_competing_event[:, index]) @ (weights * row_ipcw)
        concordant = (cases * (controls.cumsum(axis=0) - controls / 2)).sum(axis=0)
        return concordant / (cases.sum(axis=0) * controls.sum(axis=0))

    def compute_concordance(self, index: int, weights: np.ndarray, row_ipcw: np.ndarray) -> np.ndarray:
        """Return the `[R]` concordance of Uno up to `times[index]`, extended to competing risks."""
        sample = self.sample
        ranks = self._get_ranks(index)
        case_weights = weights * row_ipcw * self.is_case[:, [index]]
        # A case is compared with the rows that outlast it, and with those censored at its time.
        keys = 2 * sample.time_index + (sample.cause == 0)
        pairs = _weigh_pairs(keys, ranks, case_weights * row_ipcw, weights)
        if self.has_competing_event[:, index].any():  # and with those that had a competing event by then
            has_competing_event = self.has_competing_event[:, index]
            keys = has_competing_event - 2 * sample.time_index
            control_weights = weights * row_ipcw * has_competing_event[:, None]
            pairs += _weigh_pairs(keys, ranks, case_weights, control_weights)
        return pairs[0] / pairs[1]

    def _get_ranks(self, index: int) -> np.ndarray:
        if index not in self._ranks:
            self._ranks[index] = np.unique_inverse(self.risk[:, index]).inverse_indices
        return self._ranks[index]


def make_survival_scorer(
    y: np.ndarray,
    risk: np.ndarray,
    times: np.ndarray,
    horizons: dict[str, float],
    cause_names: Sequence[str],
    cluster_index: np.ndarray,
) -> Scorer:
    """Return the scorer of predicted cumulative incidences.

    Args:
        y: `[Q, 2]` the durations and the causes.
        risk: `[Q, causes, T]` the predicted incidence at `times`.
        times: `[T]` ascending durations, over which the Brier score is averaged as far as follow-up lasts.
        horizons: Some of `times`, by their labels. The concordance is that of the longest.
        cause_names: The name of each cause.
        cluster_index: `[Q]` the cluster of each row.
    """
    sample = CensoredSample(y)
    scorers = [_CauseScorer(sample, index + 1, risk[:, index], times) for index in range(len(cause_names))]
    horizon_indices = dict(zip(horizons, times.searchsorted(list(horizons.values())), strict=True))
    is_identified = times <= sample.max_time
    identified_times = times[is_identified]

    def compute_scores(cluster_weights: np.ndarray) -> Scores:
        weights = cluster_weights[cluster_index]
        row_ipcw, time_ipcw = sample.compute_censoring_weights(weights, times)
        scores = {}
        for name, scorer in zip(cause_names, scorers, strict=True):
            scores[name, "concordance"] = scorer.compute_concordance(
                max(horizon_indices.values()), weights, row_ipcw
            )
            for label, index in horizon_indices.items():
                auroc = scorer.compute_auroc(index, weights, row_ipcw, time_ipcw)
                scores[name, f"AUROC at {label}"] = np.where(is_identified[index], auroc, np.nan)
            brier = scorer.compute_brier(weights, row_ipcw, time_ipcw)[is_identified]
            scores[name, "integrated Brier"] = (
                np.trapezoid(brier, identified_times, axis=0) / np.diff(identified_times).sum()
            )
            for label, index in horizon_indices.items():
                scores[name, f"mean risk at {label}"] = scorer.risk[:, index] @ weights / weights.sum(axis=0)
        return scores

    return compute_scores


def _build_indicator(bin_index: np.ndarray, values: np.ndarray | int) -> csr_array:
    """Return the `[bins, Q]` matrix that sums rows, times their `values`, by `bin_index`."""
    return sum_by_cluster(values, np.arange(len(bin_index)), bin_index, bin_index.max() + 1)


def _weigh_pairs(
    keys: np.ndarray, ranks: np.ndarray, case_weights: np.ndarray, control_weights: np.ndarray
) -> np.ndarray:
    """Return the `[2, R]` concordant and total weight of the pairs whose control has the greater key."""
    order = np.argsort(-keys)
    pairs = np.zeros((2, case_weights.shape[1]))
    tree = np.zeros((len(ranks) + 1, case_weights.shape[1]))
    _accumulate_pairs(
        keys[order],
        ranks[order],
        case_weights[order],
        control_weights[order],
        tree,
        np.zeros_like(tree),
        pairs,
    )
    return pairs


@kernel
def _accumulate_pairs(
    keys: np.ndarray,
    ranks: np.ndarray,
    case_weights: np.ndarray,
    control_weights: np.ndarray,
    tree: np.ndarray,
    rank_totals: np.ndarray,
    pairs: np.ndarray,
) -> None:
    """Sweep the descending `keys`, with the weight of the controls so far in a Fenwick `tree` over the ranks.

    `rank_totals` holds the weight of each rank, and in its last row that of all.
    """
    resample_count = pairs.shape[1]
    last_row = len(tree) - 1
    control = 0
    for case in range(len(keys)):
        while keys[control] > keys[case]:
            for column in range(resample_count):
                rank_totals[last_row, column] += control_weights[control, column]
                rank_totals[ranks[control], column] += control_weights[control, column]
            node = ranks[control] + 1
            while node <= last_row:
                for column in range(resample_count):
                    tree[node, column] += control_weights[control, column]
                node += node & -node
            control += 1
        for column in range(resample_count):
            pairs[0, column] += case_weights[case, column] * rank_totals[ranks[case], column] / 2
            pairs[1, column] += case_weights[case, column] * rank_totals[last_row, column]
        node = ranks[case]
        while node:
            for column in range(resample_count):
                pairs[0, column] += case_weights[case, column] * tree[node, column]
            node -= node & -node

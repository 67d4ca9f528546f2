"""The survival metrics, against their definitions and scikit-survival."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cograph.metrics.survival import CensoredSample, make_survival_scorer

TIMES = np.array([1.0, 2.0, 3.0, 4.0])


def make_sample(seed, cause_count, has_ties, size=60):
    """Return `[size, 2]` outcomes, and `[size, causes, times]` risks that depend on them."""
    rng = np.random.default_rng(seed)
    duration = rng.exponential(4, size)
    risk = (1 / (1 + duration))[:, None, None] * rng.random((size, cause_count, len(TIMES)))
    if has_ties:
        duration = np.ceil(duration)
        risk = risk.round(1)
    return np.column_stack([duration, rng.integers(cause_count + 1, size=size)]), risk


def compute_scores(y, risk, weights=None):
    scorer = make_survival_scorer(y, risk, TIMES, {"3": 3.0}, "ab"[: risk.shape[1]], np.arange(len(y)))
    with np.errstate(invalid="ignore"):
        scores = scorer(np.ones((len(y), 1)) if weights is None else weights[:, None])
    return {name: value.item() for (cause, name), value in scores.items() if cause == "a"}


def compute_ipcw(y, time):
    """Return the inverse of the reverse Kaplan-Meier estimate just before `time`."""
    duration, cause = y.T
    survival = 1.0
    for censoring_time in np.unique(duration[(cause == 0) & (duration < time)]):
        censored_count = ((duration == censoring_time) & (cause == 0)).sum()
        survival *= 1 - censored_count / (censored_count + (duration > censoring_time).sum())
    return 1 / survival


@settings(max_examples=15)
@given(st.integers(0, 1000), st.integers(1, 2), st.booleans())
def test_concordance_and_auroc_equal_sums_over_all_pairs(seed, cause_count, has_ties):
    y, risk = make_sample(seed, cause_count, has_ties)
    duration, cause = y.T
    score = risk[:, 0, 2]
    ipcw = np.array([compute_ipcw(y, time) for time in duration])
    is_concordant = (score[:, None] > score) + (score[:, None] == score) / 2
    case_weight = (ipcw * (cause == 1) * (duration <= 3))[:, None]
    outlasts = (duration > duration[:, None]) | ((duration == duration[:, None]) & (cause == 0))
    competes = (duration <= duration[:, None]) & (cause == 2)
    pair_weight = case_weight * (ipcw[:, None] * outlasts + ipcw * competes)
    is_event_free = (duration > 3) | ((duration == 3) & (cause == 0))
    control_weight = compute_ipcw(y, 3) * is_event_free + ipcw * (cause == 2) * (duration <= 3)

    scores = compute_scores(y, risk)
    assert scores["concordance"] == pytest.approx(np.average(is_concordant, weights=pair_weight))
    assert scores["AUROC at 3"] == pytest.approx(
        np.average(is_concordant, weights=case_weight * control_weight)
    )


@pytest.mark.parametrize("has_ties", [False, True])
def test_incidence_equals_the_aalen_johansen_product(has_ties):
    y, _ = make_sample(0, 2, has_ties)
    duration, cause = y.T
    survival = 1.0
    expected = 0.0
    for time in np.unique(duration[duration <= 3]):
        at_risk_count = (duration >= time).sum()
        expected += survival * (cause[duration == time] == 1).sum() / at_risk_count
        survival *= 1 - (cause[duration == time] > 0).sum() / at_risk_count
    assert CensoredSample(y).estimate_incidence(1, np.array([3.0])).item() == pytest.approx(expected)


def test_integer_weights_equal_repeated_rows():
    y, risk = make_sample(1, 2, has_ties=True)
    counts = np.random.default_rng(0).integers(3, size=len(y))
    expected = compute_scores(y.repeat(counts, axis=0), risk.repeat(counts, axis=0))
    assert compute_scores(y, risk, counts.astype(float)) == pytest.approx(expected)


def test_censoring_does_not_bias_the_brier_score():
    rng = np.random.default_rng(0)
    rate = rng.uniform(0.05, 0.6, 20_000)
    event_time = rng.exponential(1 / rate)
    censoring_time = rng.uniform(0, 7, len(rate))
    risk = -np.expm1(-rate[:, None] * TIMES)
    y = np.column_stack([np.minimum(event_time, censoring_time), event_time < censoring_time])
    expected = np.trapezoid(((risk - (event_time[:, None] <= TIMES)) ** 2).mean(axis=0), TIMES) / 3
    assert compute_scores(y, risk[:, None])["integrated Brier"] == pytest.approx(expected, abs=0.002)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_scores_equal_those_of_scikit_survival(seed):
    metrics = pytest.importorskip("sksurv.metrics")
    y, risk = make_sample(seed, 1, has_ties=False, size=400)
    y[y[:, 0].argmax(), 1] = 1  # scikit-survival requires a positive censoring probability at every event
    outcomes = np.array(list(zip(y[:, 1] > 0, y[:, 0], strict=True)), [("event", bool), ("time", float)])
    scores = compute_scores(y, risk)
    score = risk[:, 0, 2]
    assert scores["concordance"] == pytest.approx(
        metrics.concordance_index_ipcw(outcomes, outcomes, score, tau=3)[0]
    )
    assert scores["AUROC at 3"] == pytest.approx(
        metrics.cumulative_dynamic_auc(outcomes, outcomes, score, [3])[1]
    )
    assert scores["integrated Brier"] == pytest.approx(
        metrics.integrated_brier_score(outcomes, outcomes, 1 - risk[:, 0], TIMES)
    )

"""Metrics of binary and multiclass classification."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pandas as pd

from cograph.errors import InputError, format_names, warn
from cograph.io import match_names
from cograph.metrics.alerts import AlertScorer, DecisionRule, TimeIndex
from cograph.metrics.bootstrap import (
    RESAMPLES_COLUMN,
    Scorer,
    Scores,
    bootstrap_scores,
    compute_masked_mean,
    sum_by_cluster,
)
from cograph.metrics.confidence_intervals import SampleSizes, compute_class_sample_sizes, compute_kish_size
from cograph.metrics.result import Evaluation
from cograph.metrics.thresholds import COARSE_LEVELS, DEFAULT_THRESHOLD, OperatingCurve, ThresholdConstraint

MAX_RANKED_CLASSES = 20  # AUROC and AUPRC take one pass over the data per class
MAX_RESAMPLED_THRESHOLDS = 5_000  # on a resampled ROC curve; more would not change an interval
REFERENCE_CONSTRAINTS = [ThresholdConstraint("sensitivity", level) for level in (0.5, 0.8, 0.9, 0.95)]
MIN_RECALL = 0.1  # below this, the default threshold is reported as unsuitable for a class
MODEL_THRESHOLD_KEY = ""  # identifies the model's threshold among those of the reference constraints


def score_classification(
    y: np.ndarray,
    probability: np.ndarray,
    classes: Any,
    cluster_index: np.ndarray,
    decision_rule: DecisionRule | None = None,
    time_index: TimeIndex | None = None,
) -> Evaluation:
    """Evaluate `[num_rows, num_classes]` probabilities against the labels `y`.

    With two classes, `decision_rule` determines the predicted class. With more, it is the most probable one.
    Labels that are not among `classes` count as errors.
    """
    decision_rule = decision_rule or DecisionRule()
    positive_class = decision_rule.positive
    class_names, probability = _append_unseen_classes(y, classes, probability)
    y_true = match_names(y, class_names)
    y_pred = probability.argmax(axis=1)
    class_prior = np.bincount(y_true, minlength=len(class_names)) / len(y_true)
    baseline_probability = np.broadcast_to(class_prior, probability.shape)
    baseline_pred = np.full(len(y_true), class_prior.argmax())

    # All three are keyed by the constraint that selects the threshold, and are empty unless binary.
    thresholds: dict[str, float] = {}
    alert_scorers: dict[str, AlertScorer] = {}
    baseline_alert_scorers: dict[str, AlertScorer] = {}
    if len(classes) == 2:
        y_score = probability[:, positive_class]
        is_positive = y_true == positive_class
        y_pred = np.where(decision_rule.find_alerts(y_score), positive_class, 1 - positive_class)
        thresholds[MODEL_THRESHOLD_KEY] = decision_rule.threshold
        thresholds |= _find_reference_thresholds(decision_rule.curve, is_positive, y_score)
        alerts = {key: y_score > threshold for key, threshold in thresholds.items()}
        alerts[MODEL_THRESHOLD_KEY] = y_pred == positive_class
        alert_scorers = _make_alert_scorers(is_positive, alerts, cluster_index, time_index)
        baseline_alerts = {MODEL_THRESHOLD_KEY: baseline_pred == positive_class}
        baseline_alert_scorers = _make_alert_scorers(is_positive, baseline_alerts, cluster_index, time_index)

    def make_scorer(
        probability: np.ndarray,
        y_pred: np.ndarray,
        alert_scorers: dict[str, AlertScorer],
        max_thresholds: int | None = None,
    ) -> Scorer:
        scorer = _make_class_scorer(
            y_true, probability, y_pred, cluster_index, positive_class, max_thresholds
        )
        return _combine_scorers(scorer, alert_scorers)

    approximate_scorer = None
    if len(y_true) > MAX_RESAMPLED_THRESHOLDS:
        approximate_scorer = make_scorer(probability, y_pred, alert_scorers, MAX_RESAMPLED_THRESHOLDS)
    # The column "target" of this table holds the keys of `thresholds`.
    table = bootstrap_scores(
        make_scorer(probability, y_pred, alert_scorers),
        make_scorer(baseline_probability, baseline_pred, baseline_alert_scorers),
        cluster_index,
        _collect_sample_sizes(y_true, cluster_index, alert_scorers),
        approximate_scorer,
        compute_kish_size(y_true),
    )
    decision_metrics = list(alert_scorers[MODEL_THRESHOLD_KEY].sample_sizes) if alert_scorers else []
    return Evaluation(
        kind="classifier",
        scores=table[table["target"] == MODEL_THRESHOLD_KEY].reset_index(drop=True),
        baseline="each class's share of this data",
        names=class_names,
        truth=y_true,
        predicted=probability,
        decided=y_pred,
        alerting=[decision_rule] if alert_scorers else [],
        operating_points=_build_operating_points(table, decision_metrics, thresholds),
        notes=_make_low_recall_notes(y_true, y_pred, class_names[: len(classes)], decision_rule),
    )


def has_negligible_recall(is_actual: np.ndarray, is_predicted: np.ndarray, threshold: float) -> bool:
    """Return whether a class occurs but is never predicted, or is rarely found at the default threshold."""
    if not is_actual.any():
        return False
    if not is_predicted.any():
        return True
    return bool(threshold == DEFAULT_THRESHOLD and is_predicted[is_actual].mean() < MIN_RECALL)


def format_threshold_advice(positive_class: Any = None) -> str:
    """Return instructions for choosing another threshold, optionally for another positive class."""
    option = "" if positive_class is None else f" --positive {positive_class!r}"
    keyword = "" if positive_class is None else f", positive={positive_class!r}"
    return (
        f"Choose a threshold for a goal, with no new training: cograph threshold MODEL --sensitivity 0.8"
        f"{option} --out NEW, or model.set_threshold(sensitivity=0.8{keyword})."
    )


def _append_unseen_classes(
    y: np.ndarray, classes: Any, probability: np.ndarray
) -> tuple[list[Any], np.ndarray]:
    """Return the class names and probabilities, extended by the labels in `y` that the model lacks."""
    class_names = list(classes)
    unseen_classes = list(pd.unique(y[match_names(y, classes) < 0]))
    if len(unseen_classes) == len(pd.unique(y)):
        raise InputError(
            f"The labels are {format_names(unseen_classes)}, but the model's classes are "
            f"{format_names(class_names)}."
        )
    if not unseen_classes:
        return class_names, probability
    warn(f"Classes not seen in training count as errors: {format_names(unseen_classes)}.")
    return class_names + unseen_classes, np.pad(probability, ((0, 0), (0, len(unseen_classes))))


def _collect_sample_sizes(
    y_true: np.ndarray, cluster_index: np.ndarray, alert_scorers: dict[str, AlertScorer]
) -> SampleSizes:
    class_sizes = compute_class_sample_sizes(y_true, cluster_index)
    sample_sizes: SampleSizes = {(MODEL_THRESHOLD_KEY, metric): size for metric, size in class_sizes.items()}
    for key, alert_scorer in alert_scorers.items():
        sample_sizes |= {(key, metric): size for metric, size in alert_scorer.sample_sizes.items()}
    return sample_sizes


def _build_operating_points(
    table: pd.DataFrame, decision_metrics: list[str], thresholds: dict[str, float]
) -> pd.DataFrame:
    operating_points = table[table["score"].isin(decision_metrics)].drop(
        columns=["baseline", RESAMPLES_COLUMN]
    )
    threshold_keys = operating_points["target"]
    operating_points.insert(1, "threshold", threshold_keys.map(thresholds))
    operating_points.insert(1, "goal", threshold_keys.replace(MODEL_THRESHOLD_KEY, "as it is"))
    return operating_points.assign(target="").reset_index(drop=True)


def _make_low_recall_notes(
    y_true: np.ndarray, y_pred: np.ndarray, classes: list[Any], decision_rule: DecisionRule
) -> list[str]:
    if len(classes) > 2:
        never_predicted = [classes[code] for code in np.setdiff1d(y_true[y_true < len(classes)], y_pred)]
        if not never_predicted:
            return []
        return [
            f"The model never predicts {format_names(never_predicted)} on this data. Use the probabilities, "
            "or train with more examples or a higher sample_weight for them."
        ]
    notes = []
    for code, name in enumerate(map(str, classes)):
        is_actual = y_true == code
        is_predicted = y_pred == code
        if not has_negligible_recall(is_actual, is_predicted, decision_rule.threshold):
            continue
        recall = is_predicted[is_actual].mean()
        problem = f"finds only {recall:.1%} of" if is_predicted.any() else "never predicts"
        advice = format_threshold_advice(None if code == decision_rule.positive else name)
        notes.append(
            f"The model {problem} the class {name!r}, which is {is_actual.mean():.1%} of this data. {advice}"
        )
    return notes


def _find_reference_thresholds(
    curve: OperatingCurve | None, is_positive: np.ndarray, y_score: np.ndarray
) -> dict[str, float]:
    """Return the threshold of each reference constraint, from the model's `curve` or else from this data."""
    if not is_positive.any():
        return {}
    if curve is None or not curve.can_satisfy("sensitivity"):
        curve = OperatingCurve.from_predictions(
            is_positive, y_score, np.ones(len(y_score)), levels=COARSE_LEVELS
        )
    return {
        str(constraint): curve.thresholds[int(curve.find_threshold_indices(*constraint))]
        for constraint in REFERENCE_CONSTRAINTS
    }


def _make_alert_scorers(
    is_positive: np.ndarray,
    alerts: dict[str, np.ndarray],
    cluster_index: np.ndarray,
    time_index: TimeIndex | None,
) -> dict[str, AlertScorer]:
    order: Any = slice(None)
    if time_index is not None:
        order = np.lexsort((time_index.time, time_index.observation_index))
        time_index = time_index.take(order)
    is_positive = is_positive[order]
    cluster_index = cluster_index[order]
    return {
        key: AlertScorer(is_positive, is_alert[order], cluster_index, time_index)
        for key, is_alert in alerts.items()
    }


def _combine_scorers(class_scorer: Scorer, alert_scorers: dict[str, AlertScorer]) -> Scorer:
    def compute_scores(weights: np.ndarray) -> Scores:
        scores = class_scorer(weights)
        for key, alert_scorer in alert_scorers.items():
            scores |= {(key, metric): values for metric, values in alert_scorer(weights).items()}
        return scores

    return compute_scores


def _make_ranking_scorer(
    is_positive: np.ndarray, y_score: np.ndarray, cluster_index: np.ndarray, max_thresholds: int | None
) -> Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]:
    """Return a function from cluster weights to AUROC and average precision."""
    # Negated, so that ascending order runs from the highest score. Only positives define thresholds.
    negated_score = -y_score
    thresholds = np.unique(negated_score[is_positive])
    if max_thresholds and len(thresholds) > max_thresholds:
        thresholds = thresholds[np.linspace(0, len(thresholds) - 1, max_thresholds).round().astype(np.int64)]
        # Scores between two remaining thresholds become ties.
        next_threshold = np.append(thresholds, np.inf)[thresholds.searchsorted(negated_score)]
        negated_score = np.where(negated_score < thresholds[0], negated_score, next_threshold)
    # Bin `2 * i + 1` holds the scores equal to threshold `i`, and even bins those between thresholds.
    bin_index = thresholds.searchsorted(negated_score, "left") + thresholds.searchsorted(
        negated_score, "right"
    )
    threshold_bins = slice(1, None, 2)
    positive_counts = sum_by_cluster(is_positive, cluster_index, bin_index // 2, len(thresholds) + 1)[:-1]
    negative_counts = sum_by_cluster(~is_positive, cluster_index, bin_index, 2 * len(thresholds) + 1)

    def compute_areas(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        positives = positive_counts @ weights
        negatives = negative_counts @ weights
        # At or above each threshold.
        true_positives = positives.cumsum(axis=0)
        false_positives = negatives.cumsum(axis=0)[threshold_bins]
        total_positives = positives.sum(axis=0)
        discordant_pairs = (positives * (false_positives - negatives[threshold_bins] / 2)).sum(axis=0)
        auroc = 1 - discordant_pairs / (total_positives * negatives.sum(axis=0))
        weighted_precision = positives * true_positives / np.maximum(true_positives + false_positives, 1)
        return auroc, weighted_precision.sum(axis=0) / total_positives

    return compute_areas


def _make_class_scorer(
    y_true: np.ndarray,
    probability: np.ndarray,
    y_pred: np.ndarray,
    cluster_index: np.ndarray,
    positive_class: int,
    max_thresholds: int | None,
) -> Scorer:
    _, num_classes = probability.shape
    actual_counts = sum_by_cluster(1, cluster_index, y_true, num_classes)
    predicted_counts = sum_by_cluster(1, cluster_index, y_pred, num_classes)
    correct_counts = sum_by_cluster(y_true == y_pred, cluster_index, y_true, num_classes)
    likelihood = probability[np.arange(len(y_true)), y_true]
    loss_sums = {"log loss": sum_by_cluster(-np.log(likelihood.clip(1e-15)), cluster_index)}
    ranked_classes: Iterable[int]
    if num_classes == 2:
        loss_sums["Brier score"] = sum_by_cluster((1 - likelihood) ** 2, cluster_index)
        ranked_classes = [positive_class]
    else:
        ranked_classes = range(num_classes) if num_classes <= MAX_RANKED_CLASSES else []
    ranking_scorers = [
        _make_ranking_scorer(y_true == code, probability[:, code], cluster_index, max_thresholds)
        for code in ranked_classes
    ]

    def compute_scores(weights: np.ndarray) -> Scores:
        # Each is `[num_classes, num_resamples]`.
        actual = actual_counts @ weights
        predicted = predicted_counts @ weights
        correct = correct_counts @ weights
        total = actual.sum(axis=0)
        scores = {}
        if ranking_scorers:
            areas = np.array([compute_areas(weights) for compute_areas in ranking_scorers])
            scores["AUROC"], scores["AUPRC"] = compute_masked_mean(areas, np.isfinite(areas))
        scores["accuracy"] = correct.sum(axis=0) / total
        scores["balanced accuracy"] = compute_masked_mean(correct / actual, actual > 0)
        if num_classes > 2:
            scores["macro F1"] = compute_masked_mean(
                2 * correct / (actual + predicted), actual + predicted > 0
            )
        for metric, sums in loss_sums.items():
            scores[metric] = (sums @ weights).ravel() / total
        return {(MODEL_THRESHOLD_KEY, metric): values for metric, values in scores.items()}

    return compute_scores

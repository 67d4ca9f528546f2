"""Metrics of multi-label classification."""

import numpy as np
import pandas as pd

from cograph.errors import format_names
from cograph.metrics.alerts import DecisionRule, TimeIndex
from cograph.metrics.bootstrap import RESAMPLES_COLUMN
from cograph.metrics.classification import (
    format_threshold_advice,
    has_negligible_recall,
    score_classification,
)
from cograph.metrics.result import Evaluation


def score_multi_label(
    y_true: np.ndarray,
    probability: np.ndarray,
    label_names: list[str],
    cluster_index: np.ndarray,
    decision_rules: list[DecisionRule],
    time_index: TimeIndex | None = None,
) -> Evaluation:
    """Evaluate each column of `[num_rows, num_labels]` probabilities as a binary classifier.

    `y_true` holds 0, 1, or -1 for a missing label, which is ignored.
    """
    scores = []
    operating_points = []
    low_recall_labels = []
    for name, labels, y_score, rule in zip(label_names, y_true.T, probability.T, decision_rules, strict=True):
        is_labelled = labels >= 0
        if not is_labelled.any():
            continue
        evaluation = score_classification(
            labels[is_labelled],
            np.column_stack([1 - y_score, y_score])[is_labelled],
            [0, 1],
            cluster_index[is_labelled],
            rule.take(is_labelled),
            None if time_index is None else time_index.take(is_labelled),
        )
        resamples = {RESAMPLES_COLUMN: list(evaluation.resamples.values())}
        scores.append(evaluation.scores.assign(target=name, **resamples))
        operating_points.append(evaluation.operating_points.assign(target=name))
        if has_negligible_recall(evaluation.truth == 1, evaluation.decided == 1, rule.threshold):
            low_recall_labels.append(name)
    notes = []
    if low_recall_labels:
        notes.append(
            f"The model never or hardly ever predicts {format_names(low_recall_labels)} on this data. "
            f"{format_threshold_advice()}"
        )
    return Evaluation(
        kind="multi-label classifier",
        scores=pd.concat(scores, ignore_index=True),
        baseline="each label's share of this data",
        names=label_names,
        truth=y_true,
        predicted=probability,
        alerting=decision_rules,
        operating_points=pd.concat(operating_points, ignore_index=True),
        notes=notes,
    )

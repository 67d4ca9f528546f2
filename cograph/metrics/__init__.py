"""Metrics with bootstrap confidence intervals, and the choice of decision thresholds.

The functions take targets and predictions, never models. Throughout, `cluster_index` is the `[num_rows]`
index of the cluster that the bootstrap resamples as a whole: each row's observation, or its group.
"""

from cograph.metrics.alerts import DecisionRule, TimeIndex
from cograph.metrics.backtest import score_backtest
from cograph.metrics.classification import score_classification
from cograph.metrics.multi_label import score_multi_label
from cograph.metrics.regression import score_regression
from cograph.metrics.result import Evaluation, format_score

__all__ = [
    "DecisionRule",
    "Evaluation",
    "TimeIndex",
    "format_score",
    "score_backtest",
    "score_classification",
    "score_multi_label",
    "score_regression",
]

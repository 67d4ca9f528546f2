"""The result of evaluating a model."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from cograph.metrics.alerts import DecisionRule
from cograph.metrics.bootstrap import RESAMPLES_COLUMN, Resamples


@dataclass
class Evaluation:
    """The metrics of a model on a data set, with the targets and predictions behind them.

    Attributes:
        kind: The name of the task, such as `"classifier"`.
        scores: One row per metric, with the columns `target`, `score` (the metric's name), `value`, `low` and
            `high` (a 95% confidence interval) and `baseline`.
        baseline: A description of what the trivial baseline predicts.
        names: The names of the classes, labels, targets or variates.
        truth: `[num_rows]` indices into `names` for a classifier; `[num_rows, num_labels]` of 0, 1 or -1
            (missing) for a multi-label classifier; `[num_rows, num_targets]` for a regressor; or `[num_rows]`
            values for a backtest.
        predicted: `[num_rows, num_classes]` probabilities for a classifier, or else shaped like `truth`.
        backtest: The backtest table of a forecaster or an imputer.
        decided: `[num_rows]` predicted classes of a classifier, as indices into `names`.
        alerting: The decision rule of a binary classifier, or of each label.
        operating_points: The metrics of the binary decisions at the model's threshold and at reference
            thresholds, with the columns `target`, `goal`, `threshold`, `score`, `value`, `low` and `high`.
        notes: Caveats that the metrics do not show, such as a class that is never predicted.
        horizons: A survival model's horizons by their labels. Its `truth` is `[num_rows, 2]` durations and
            causes, and its `predicted` is `[num_rows, num_causes, num_horizons]` risks.
        clusters: A survival model's `[num_rows]` codes of the subjects or groups that the rows belong to.
        resamples: The bootstrap distribution of each row of `scores`, by its target and metric.
    """

    kind: str
    scores: pd.DataFrame
    baseline: str
    names: list[Any]
    truth: np.ndarray
    predicted: np.ndarray
    backtest: pd.DataFrame = field(default_factory=pd.DataFrame)
    decided: Any = None
    alerting: list[DecisionRule] = field(default_factory=list)
    operating_points: pd.DataFrame = field(default_factory=pd.DataFrame)
    notes: list[str] = field(default_factory=list)
    horizons: dict[str, float] = field(default_factory=dict)
    clusters: Any = None
    resamples: dict[tuple[str, str], Resamples] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        if RESAMPLES_COLUMN in self.scores:
            keys = zip(self.scores["target"], self.scores["score"], strict=True)
            self.resamples = dict(zip(keys, self.scores[RESAMPLES_COLUMN], strict=True))
            self.scores = self.scores.drop(columns=RESAMPLES_COLUMN)


def format_score(score: float) -> str:
    """Format a metric with four decimals, one from 100 on, or in scientific notation if it is extreme."""
    if np.isnan(score):
        return "-"
    magnitude = abs(score)
    is_rounding_error = magnitude < 1e-14
    if is_rounding_error or 1e-3 <= magnitude < 1e12:
        return f"{score:,.4f}" if magnitude < 100 else f"{score:,.1f}"
    return f"{score:.1e}"

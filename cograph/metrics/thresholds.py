"""Choosing a decision threshold that satisfies a constraint, such as a minimum sensitivity."""

from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from cograph.errors import InputError

CONSTRAINT_METRICS = ("sensitivity", "alert_precision", "alert_rate")  # the metrics that can be constrained
DEFAULT_THRESHOLD = 0.5
# An operating curve stores only the thresholds that satisfy each metric at these levels.
FINE_LEVELS = np.r_[np.arange(1, 10) / 1e4, np.arange(1, 100) / 1e3, np.arange(10, 101) / 100, 0.995, 0.999]
COARSE_LEVELS = np.r_[0.001, 0.002, 0.005, 0.01, 0.02, np.arange(1, 21) / 20, 0.99]
LEVEL_TOLERANCE = 1e-9  # the tolerance of comparisons with a level


class ThresholdConstraint(NamedTuple):
    """A constraint that selects a threshold: a minimum sensitivity or precision, or a maximum alert rate."""

    metric: str  # the constrained metric
    level: float

    def __str__(self) -> str:
        return f"{self.metric.replace('_', ' ')} {self.level:g}"


def parse_threshold_constraint(params: dict[str, Any]) -> ThresholdConstraint | None:
    """Validate and return the threshold constraint among an estimator's parameters, or None."""
    constraints = [
        ThresholdConstraint(metric, params[metric])
        for metric in CONSTRAINT_METRICS
        if params.get(metric) is not None
    ]
    if not constraints:
        return None
    if len(constraints) > 1:
        metrics = " and ".join(constraint.metric for constraint in constraints)
        raise InputError(f"A threshold can satisfy one constraint, so set only one of {metrics}.")
    (constraint,) = constraints
    metric, level = constraint
    if isinstance(level, bool) or not isinstance(level, Real) or not 0 < level <= 1:
        raise InputError(f"{metric} must be a fraction above 0 and at most 1, such as 0.8; got {level!r}.")
    return constraint


@dataclass
class OperatingCurve:
    """Weighted counts of true and false positives at descending thresholds, from no alerts to all.

    The field names are keys in model files.

    Attributes:
        thresholds: A row is an alert if its probability exceeds the threshold.
        hits: The total weight of the true positives at each threshold.
        false_alerts: The total weight of the false positives at each threshold.
        positives: The effective sample size of the positives: the number of equally weighted, independent
            cases that would be as informative.
    """

    thresholds: list[float]
    hits: list[float]
    false_alerts: list[float]
    positives: float

    @classmethod
    def from_predictions(
        cls,
        is_positive: np.ndarray,
        probability: np.ndarray,
        weight: np.ndarray,
        observation_index: np.ndarray | None = None,
        levels: Any = FINE_LEVELS,
    ) -> Self:
        """Compute the curve of `[num_rows]` predictions, keeping only the thresholds that `levels` select.

        Its size is therefore independent of the number of rows. Consecutive positives in one observation are
        strongly correlated, so they count as one case in the effective sample size.
        """
        negated_probability, rank = np.unique(-probability, return_inverse=True)
        num_unique = len(negated_probability)
        upper = np.r_[1.0, -negated_probability]
        lower = np.r_[-negated_probability, 0.0]
        # Midway between adjacent probabilities, so that rounding errors cannot flip a decision.
        thresholds = np.minimum((upper + lower) / 2, np.nextafter(upper, 0))
        true_positives = np.r_[0, np.bincount(rank, weight * is_positive, num_unique).cumsum()]
        false_positives = np.r_[0, np.bincount(rank, weight * ~is_positive, num_unique).cumsum()]

        is_first_row = True if observation_index is None else np.diff(observation_index, prepend=-1) != 0
        case_index = (~is_positive | is_first_row).cumsum()
        case_weights = np.bincount(case_index, weight * is_positive)
        positive_weight = true_positives[-1]
        effective_positives = float(positive_weight**2 / (case_weights**2).sum()) if positive_weight else 0.0

        full_curve = cls(thresholds, true_positives, false_positives, effective_positives)  # type: ignore[arg-type]
        selected = [
            full_curve.find_threshold_indices(metric, levels)
            for metric in CONSTRAINT_METRICS
            if full_curve.can_satisfy(metric)
        ]
        endpoints = [0, num_unique]
        index = np.unique(np.concatenate([endpoints, *selected]))
        return cls(
            thresholds[index].tolist(),
            true_positives[index].tolist(),
            false_positives[index].tolist(),
            effective_positives,
        )

    @property
    def positive_fraction(self) -> float:
        """The weighted fraction of rows that are positive."""
        total_weight = self.hits[-1] + self.false_alerts[-1]
        return self.hits[-1] / (total_weight or 1)

    def can_satisfy(self, metric: str) -> bool:
        """Return whether the curve has the cases that a constraint on `metric` needs."""
        return bool(self.hits[-1] or (metric == "alert_rate" and self.false_alerts[-1]))

    def find_threshold_indices(self, metric: str, levels: Any) -> np.ndarray:
        """Return the index of the best threshold that satisfies each level of `metric`, or comes closest.

        A threshold performs slightly worse on new data than on the data that selected it, so sensitivity and
        precision are computed with one additional misclassified case.
        """
        true_positives = np.asarray(self.hits)
        false_positives = np.asarray(self.false_alerts)
        alerts = true_positives + false_positives
        if metric == "alert_rate":
            return alerts.searchsorted((levels + LEVEL_TOLERANCE) * alerts[-1], "right") - 1
        positive_weight = true_positives[-1]
        case_weight = positive_weight / self.positives
        if metric == "sensitivity":
            required_weight = np.minimum(
                (levels - LEVEL_TOLERANCE) * (positive_weight + case_weight), positive_weight
            )
            first_index = true_positives.searchsorted(required_weight)
            # Lower the threshold further while that adds no false positives.
            return false_positives.searchsorted(false_positives[first_index], "right") - 1
        precision = true_positives / (alerts + case_weight)
        # The highest precision at each threshold or any lower one.
        precision_envelope = np.maximum.accumulate(precision[::-1])[::-1]
        required_precision = np.minimum(levels - LEVEL_TOLERANCE, precision_envelope[0])
        last_index = (-precision_envelope).searchsorted(-required_precision, "right") - 1
        # Raise the threshold again while that loses no true positives.
        return true_positives.searchsorted(true_positives[last_index])

    def select_operating_point(self, constraint: ThresholdConstraint) -> pd.Series:
        """Return the threshold that `constraint` selects, with the value of each metric at it."""
        return self.to_frame().iloc[int(self.find_threshold_indices(*constraint))]

    def to_frame(self) -> pd.DataFrame:
        """Return one row per threshold, with its sensitivity, precision and alert rate."""
        true_positives = pd.Series(self.hits)
        alerts = true_positives + pd.Series(self.false_alerts)
        return pd.DataFrame(
            {
                "threshold": self.thresholds,
                "sensitivity": true_positives / self.hits[-1],
                "alert_precision": true_positives / alerts,
                "alert_rate": alerts / alerts.iloc[-1],
            }
        )

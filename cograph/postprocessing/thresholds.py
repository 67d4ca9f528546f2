"""The choice of decision thresholds that meet a goal on validation data."""

from typing import Any

import numpy as np

from cograph.errors import InputError, format_names
from cograph.metrics.thresholds import DEFAULT_THRESHOLD, LEVEL_TOLERANCE, OperatingCurve, ThresholdConstraint

MIN_SUPPORTING_POSITIVES = 10  # a threshold that rests on fewer gets a warning
RETUNE_COMMAND = "cograph threshold MODEL EVENTS, or model.set_threshold(..., data=data)"


def select_thresholds(
    goal: ThresholdConstraint, names: list[str], curves: list[OperatingCurve | None]
) -> tuple[list[float], list[str]]:
    """Return the threshold of each binary decision that meets `goal` or comes nearest, and any warnings.

    Args:
        goal: The metric and its level.
        names: The positive class or label of each decision.
        curves: The operating curve of each on validation data, if there was any.
    """
    thresholds = []
    without_data = []
    unmet_levels = {}
    uncertain = []
    for name, curve in zip(names, curves, strict=True):
        if curve is None or not curve.can_satisfy(goal.metric):
            thresholds.append(DEFAULT_THRESHOLD)
            without_data.append(name)
            continue
        point = curve.select_operating_point(goal)
        thresholds.append(float(point["threshold"]))
        # The fraction of the positives that the threshold rests on. An alert rate needs no positives.
        support = {"sensitivity": 1.0, "alert_precision": point["sensitivity"]}.get(goal.metric)
        is_below_goal = support is not None and point[goal.metric] < goal.level - LEVEL_TOLERANCE
        if is_below_goal or not point["alert_rate"]:
            unmet_levels[name] = point[goal.metric]
        elif support is not None and curve.positives * support < MIN_SUPPORTING_POSITIVES:
            uncertain.append(name)
    return thresholds, _format_warnings(goal, without_data, unmet_levels, uncertain)


def parse_thresholds(threshold: Any, count: int) -> list[float]:
    """Return `count` probabilities from the user's `threshold`, which is one or `count` of them."""
    values = np.asarray(threshold)
    is_numeric = values.dtype.kind in "iuf" and values.shape in ((), (count,))
    if not (is_numeric and ((values >= 0) & (values <= 1)).all()):
        alternative = f", or one for each of the {count} labels" if count > 1 else ""
        raise InputError(f"threshold must be a probability from 0 to 1{alternative}; got {threshold!r}.")
    return np.broadcast_to(values, count).astype(float).tolist()


def _format_warnings(
    goal: ThresholdConstraint, without_data: list[str], unmet_levels: dict[str, float], uncertain: list[str]
) -> list[str]:
    messages = []
    if without_data:
        messages.append(
            f"No validation data can show the {goal} for {format_names(without_data)}, so the threshold "
            f"stays at {DEFAULT_THRESHOLD}. Choose it on other labelled data: {RETUNE_COMMAND}."
        )
    if unmet_levels:
        messages.append(
            f"No threshold gives the {goal} for {format_names(unmet_levels)} on the validation data. The "
            f"model takes the nearest, which gives {next(iter(unmet_levels.values())):.3g}. cograph "
            "threshold, or model.set_threshold, chooses another without retraining."
        )
    if uncertain:
        messages.append(
            f"The threshold for {format_names(uncertain)} rests on fewer than {MIN_SUPPORTING_POSITIVES} "
            f"positive validation cases, so new data may be far from the {goal}. Choose it again on more "
            f"labelled data: {RETUNE_COMMAND}."
        )
    return messages

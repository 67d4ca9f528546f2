"""The sections of a survival model's report. Each function returns variables of `report.html`."""

import copy
import warnings
from typing import Any

import numpy as np

from cograph.data import Observations
from cograph.estimators import CoFormerSurvival
from cograph.metrics import Evaluation
from cograph.report.sections import MAX_TARGETS, CaptionedFigure, Section
from cograph.report.survival import plot_survival, plot_survival_calibration


def build_survival_context(evaluation: Evaluation, data: Observations) -> dict[str, Any]:
    """Return the calibration plot of each of the first `MAX_TARGETS` causes."""
    caption = "Calibration: the predicted and the observed risk in groups of rising risk, with 95% intervals"
    sections = []
    for name in evaluation.names[:MAX_TARGETS]:
        plot = CaptionedFigure(caption, plot_survival_calibration(evaluation, name))
        sections.append(Section(f"Calibration of {name}", [plot], name))
    return {"sections": sections, "has_wide_plots": True}


def build_subject_context(model: CoFormerSurvival, data: Observations) -> dict[str, Any]:
    """Return the changing curve of one subject with readings during follow-up, preferably with an event."""
    if data.y is None:
        return {}
    predictor = model.get_predictor()
    data = predictor.enforce_schema(data)
    with warnings.catch_warnings(action="ignore"):  # the evaluation has given each warning
        subjects = predictor.task.create_dataset(data, empty=model.empty)
        cause, end, _ = subjects.y.T
        is_candidate = subjects.data.get_time_bounds()[0] < end
        has_event = (is_candidate & (cause > 0)).any()
        candidates = np.flatnonzero(is_candidate & (cause > 0) if has_event else is_candidate)
        if not len(candidates):
            return {}
        candidates = candidates[subjects.data.sizes[candidates].argsort(kind="stable")]
        id = subjects.data.ids[candidates[len(candidates) // 2]]
        figure = plot_survival(copy.copy(model).set_params(check_units=False), data, id)
    criterion = " with an event" if has_event else ""
    caption = f"Of the subjects{criterion}, the one with the median number of readings"
    return {"timeline": CaptionedFigure(caption, figure)}

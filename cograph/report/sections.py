"""The task-specific sections of the report. Each `build_*_context` returns variables of `report.html`."""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from cograph.data import Observations
from cograph.estimators import CoFormerEstimator
from cograph.estimators.explaining import get_supervised_predictor
from cograph.metrics import Evaluation
from cograph.report import curves
from cograph.report.curves import BinaryPredictions
from cograph.report.forecast import plot_forecast
from cograph.report.imputation import plot_imputation_backtest
from cograph.report.scales import LOG_SCALE_THRESHOLD
from cograph.report.timeline import draw_timeline
from cograph.report.timeline_data import compute_timeline

MAX_CONFUSION_CLASSES = 20  # rarer classes are merged into one row and one column
MAX_TARGETS = 8  # that get plots and operating points
MAX_PANELS = 9
MAX_TIMELINE_VARIATES = 6
SCALED_ERROR_NOTE = "Scaled errors are in standard deviations, averaged over the variates."


class CaptionedFigure(NamedTuple):
    """A figure and its caption in the report."""

    caption: str
    figure: Figure


class Section(NamedTuple):
    """A heading and the figures below it. The first is the main plot of `target`, if that has a verdict."""

    heading: str
    plots: list[CaptionedFigure]
    target: str = ""


def build_classification_context(evaluation: Evaluation, data: Observations) -> dict[str, Any]:
    """Return the curves and the confusion matrix of a binary or multiclass classifier."""
    y_true = evaluation.truth
    probabilities = evaluation.predicted
    class_names = evaluation.names
    class_counts = np.bincount(y_true, minlength=len(class_names))
    frequency_order = np.argsort(-class_counts, kind="stable")

    is_binary = bool(evaluation.alerting)
    if is_binary:
        threshold = evaluation.alerting[0].threshold
        positive_class = evaluation.alerting[0].positive
        plotted_classes = [positive_class]
        calibration_plot = _plot_binary_calibration(
            y_true == positive_class, probabilities[:, positive_class]
        )
        note = (
            f"The positive class is {class_names[positive_class]}, which is predicted above a probability of "
            f"{threshold:.3g}."
        )
    else:
        threshold = None
        plotted_classes = sorted(frequency_order[: len(curves.PALETTE)])
        figure = curves.plot_calibration(y_true == evaluation.decided, probabilities.max(axis=1))
        calibration_plot = CaptionedFigure("Calibration of the predicted class", figure)
        note = ""

    # A curve needs both positive and negative labels.
    plotted_classes = [code for code in plotted_classes if 0 < class_counts[code] < len(y_true)]
    predictions = [
        BinaryPredictions(y_true == code, probabilities[:, code], threshold) for code in plotted_classes
    ]
    ranking_plots = _plot_ranking_curves(predictions) if predictions else []
    legend = [
        (class_names[code], color) for code, color in zip(plotted_classes, curves.PALETTE, strict=False)
    ]
    return {
        "note": note,
        "sections": [Section("Curves", [*ranking_plots, calibration_plot])],
        "legend": [] if is_binary else legend,
        "confusion": _compute_confusion_matrix(evaluation, frequency_order),
    }


def build_multi_label_context(evaluation: Evaluation, data: Observations) -> dict[str, Any]:
    """Return the curves of the first `MAX_TARGETS` labels that have both classes in the data."""
    sections: list[Section] = []
    for name, y_true, y_score, rule in zip(
        evaluation.names, evaluation.truth.T, evaluation.predicted.T, evaluation.alerting, strict=True
    ):
        labeled_mask = y_true >= 0  # a missing label is -1
        predictions = BinaryPredictions(y_true[labeled_mask] == 1, y_score[labeled_mask], rule.threshold)
        has_both_classes = predictions.y_true.any() and not predictions.y_true.all()
        if has_both_classes and len(sections) < MAX_TARGETS:
            plots = _plot_ranking_curves([predictions])
            plots.append(_plot_binary_calibration(predictions.y_true, predictions.y_score))
            sections.append(Section(f"Curves of {name}", plots, name))
    return {"sections": sections}


def build_regression_context(evaluation: Evaluation, data: Observations) -> dict[str, Any]:
    """Return the residual plots of the first `MAX_TARGETS` targets."""
    sections = []
    for column, name in enumerate(evaluation.names[:MAX_TARGETS]):
        figures = curves.plot_residuals(evaluation.truth[:, column], evaluation.predicted[:, column])
        plots = [
            CaptionedFigure("Actual against predicted", figures.actual_vs_predicted),
            CaptionedFigure("Residuals", figures.residual_vs_predicted),
            CaptionedFigure("Distribution of the residuals", figures.residual_histogram),
        ]
        sections.append(Section(f"Residuals of {name}", plots, name))
    return {"sections": sections}


def build_forecast_context(evaluation: Evaluation, data: Observations) -> dict[str, Any]:
    """Return the backtest plot of one observation."""
    id, description = _select_median_observation(evaluation.backtest, "forecasts")
    figure = plot_forecast(data, evaluation.backtest, id, most=MAX_PANELS)
    plot = CaptionedFigure(f"The last consecutive forecasts of {description}", figure)
    return {
        "note": f"Each forecast is made from the points up to its origin. {SCALED_ERROR_NOTE}",
        "sections": [Section("Example", [plot])],
        "has_wide_plots": True,
    }


def build_imputation_context(evaluation: Evaluation, data: Observations) -> dict[str, Any]:
    """Return the backtest plot of one observation, if the backtest has a continuous variate."""
    note = f"10% of the readings are masked, and imputed from the others. {SCALED_ERROR_NOTE}"
    continuous_rows = evaluation.backtest.dropna(subset="q0.1")
    if continuous_rows.empty:
        return {"note": note}
    id, description = _select_median_observation(continuous_rows, "masked readings")
    figure = plot_imputation_backtest(data, continuous_rows, id, MAX_PANELS)
    plot = CaptionedFigure(f"The last imputed values of {description}", figure)
    return {"note": note, "sections": [Section("Example", [plot])], "has_wide_plots": True}


# By `Evaluation.kind`. The report of any other kind has only the score tables.
CONTEXT_BUILDERS: dict[str, Callable[[Evaluation, Observations], dict[str, Any]]] = {
    "classifier": build_classification_context,
    "multi-label classifier": build_multi_label_context,
    "regressor": build_regression_context,
    "forecaster": build_forecast_context,
    "imputer": build_imputation_context,
}


def build_timeline_context(model: CoFormerEstimator, data: Observations) -> dict[str, Any]:
    """Return the timeline of one observation with several labels, preferably one whose label changes."""
    if not get_supervised_predictor(model).task.context.has_multiple_queries or data.y is None:
        return {}
    candidate_mask = (data.query_counts > 1) & (data.sizes > 0)
    if not candidate_mask.any():
        return {}

    first_target = data.y.reshape(len(data.y), -1)[:, 0]
    label_codes, _ = pd.factorize(first_target)
    observation_index = np.arange(len(data)).repeat(data.query_counts)
    is_change = (np.diff(label_codes) != 0) & (np.diff(observation_index) == 0)
    has_change = np.bincount(observation_index[1:], weights=is_change, minlength=len(data)) > 0
    if (candidate_mask & has_change).any():
        candidate_mask &= has_change
    candidates = np.flatnonzero(candidate_mask)
    candidates = candidates[data.query_counts[candidates].argsort(kind="stable")]
    median_index = candidates[len(candidates) // 2]

    unchecked_model = copy.copy(model).set_params(check_units=False)
    timeline = compute_timeline(unchecked_model, data[[median_index]], with_explanation=False)
    criterion = "whose label changes" if has_change[median_index] else "with several labels"
    caption = f"Of the observations {criterion}, the one with the median number of labels"
    return {"timeline": CaptionedFigure(caption, draw_timeline(timeline, MAX_TIMELINE_VARIATES))}


def _compute_confusion_matrix(
    evaluation: Evaluation, frequency_order: np.ndarray
) -> list[tuple[Any, list[int]]]:
    """Return each actual class's name, and how often each class was predicted for it."""
    class_count = len(evaluation.names)
    listed_count = class_count if class_count <= MAX_CONFUSION_CLASSES else MAX_CONFUSION_CLASSES - 1
    listed_classes = np.sort(frequency_order[:listed_count])
    row_names = [evaluation.names[code] for code in listed_classes]
    if listed_count < class_count:
        row_names.append(f"{class_count - listed_count:,} others")

    row_by_class = np.full(class_count, listed_count)
    row_by_class[listed_classes] = np.arange(listed_count)
    size = len(row_names)
    cell_index = row_by_class[evaluation.truth] * size + row_by_class[evaluation.decided]
    matrix = np.bincount(cell_index, minlength=size**2).reshape(size, size)
    return list(zip(row_names, matrix.tolist(), strict=True))


def _plot_binary_calibration(y_true: np.ndarray, y_score: np.ndarray) -> CaptionedFigure:
    """Plot the calibration of the positive class, or of the negative class if that is rare."""
    if y_true.mean() > 1 - LOG_SCALE_THRESHOLD:
        figure = curves.plot_calibration(~y_true, 1 - y_score)
        return CaptionedFigure("Calibration of the negative class", figure)
    return CaptionedFigure("Calibration", curves.plot_calibration(y_true, y_score))


def _plot_ranking_curves(predictions: list[BinaryPredictions]) -> list[CaptionedFigure]:
    return [
        CaptionedFigure("ROC", curves.plot_roc(predictions)),
        CaptionedFigure("Precision and recall", curves.plot_precision_recall(predictions)),
    ]


def _select_median_observation(backtest: pd.DataFrame, row_noun: str) -> tuple[Any, str]:
    """Return the id with the median number of rows in `backtest`, and its description for a caption."""
    row_counts = backtest["id"].value_counts(sort=False).sort_values(kind="stable")
    id = row_counts.index[len(row_counts) // 2]
    if len(row_counts) == 1:
        return id, "the observation"
    return id, f"the observation with the median number of {row_noun}"

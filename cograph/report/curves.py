"""The report's ROC, precision-recall, calibration and residual plots.

They contain no class or target names, which the HTML page adds as text.
"""

from typing import NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from sklearn.metrics import precision_recall_curve, roc_curve

from cograph.report import style
from cograph.report.downsampling import downsample_uniform
from cograph.report.figures import create_figure, style_axes
from cograph.report.scales import LOG_SCALE_THRESHOLD, MIN_PROBABILITY, configure_probability_axis

PALETTE = [style.BLUE, *map(to_hex, colormaps["tab10"](np.arange(1, 10)))]
MAX_PLOT_POINTS = 4_000
LABELS_PER_BIN = 50  # of a calibration plot
POSITIVES_PER_BIN = 15  # of the calibration plot of a rare class


class BinaryPredictions(NamedTuple):
    """The labels and probabilities of one class against the rest."""

    y_true: np.ndarray  # [num_labels] bool
    y_score: np.ndarray  # [num_labels] predicted probability of the class
    threshold: float | None = None


class ResidualPlots(NamedTuple):
    """The diagnostic plots of one regression target."""

    actual_vs_predicted: Figure
    residual_vs_predicted: Figure
    residual_histogram: Figure


def plot_roc(predictions: list[BinaryPredictions]) -> Figure:
    """Plot one ROC curve for each element of `predictions`, and mark its threshold."""
    figure, axes = _create_probability_plot("false positive rate", "sensitivity")
    _draw_reference_line(axes, [0, 1], [0, 1])
    for (y_true, y_score, threshold), color in zip(predictions, PALETTE, strict=False):
        false_positive_rate, sensitivity, _ = roc_curve(y_true, y_score)
        _draw_curve(axes, false_positive_rate, sensitivity, color)
        if threshold is not None:
            y_pred = y_score > threshold
            _mark_threshold(axes, y_pred[~y_true].mean(), y_pred[y_true].mean())
    return figure


def plot_precision_recall(predictions: list[BinaryPredictions]) -> Figure:
    """Plot one precision-recall curve for each element of `predictions`, and mark its threshold."""
    figure, axes = _create_probability_plot("sensitivity (recall)", "precision")
    for (y_true, y_score, threshold), color in zip(predictions, PALETTE, strict=False):
        precision, recall, _ = precision_recall_curve(y_true, y_score, drop_intermediate=True)
        _draw_curve(axes, recall, precision, color, drawstyle="steps-post")
        if threshold is not None and (y_score > threshold).any():
            y_pred = y_score > threshold
            _mark_threshold(axes, y_pred[y_true].mean(), y_true[y_pred].mean())
    if len(predictions) == 1:
        prevalence = predictions[0].y_true.mean()
        _draw_reference_line(axes, [0, 1], [prevalence, prevalence])
        if prevalence < LOG_SCALE_THRESHOLD:
            configure_probability_axis(axes, "y", np.array([prevalence, 1]))
    return figure


def plot_calibration(y_true: np.ndarray, y_score: np.ndarray) -> Figure:
    """Plot a reliability diagram. A rare class gets log axes, and smaller bins at high probabilities."""
    figure, axes = _create_probability_plot("predicted probability", "observed frequency")
    is_rare = max(y_true.mean(), y_score.mean()) < LOG_SCALE_THRESHOLD
    bin_count = y_true.sum() // POSITIVES_PER_BIN if is_rare else len(y_true) // LABELS_PER_BIN
    bin_index = _assign_calibration_bins(y_score, np.clip(bin_count, 3, 12), is_rare)
    bin_sizes = np.bincount(bin_index)
    predicted = np.bincount(bin_index, y_score) / bin_sizes
    observed = np.bincount(bin_index, y_true) / bin_sizes

    line_mask = observed > 0 if is_rare else np.ones(len(observed), bool)
    axes.plot(predicted[line_mask], observed[line_mask], "o-", color=style.BLUE, linewidth=1.5, markersize=4)
    if is_rare:
        plotted_values = np.r_[predicted, observed[line_mask]]
        configure_probability_axis(axes, "x", plotted_values)
        configure_probability_axis(axes, "y", plotted_values)
        _mark_bins_without_positives(axes, predicted[observed == 0].clip(MIN_PROBABILITY))
    limits = list(axes.get_xlim())
    _draw_reference_line(axes, limits, limits)
    return figure


def plot_residuals(y_true: np.ndarray, y_pred: np.ndarray) -> ResidualPlots:
    """Plot the targets and the residuals against the predictions, and the histogram of the residuals."""
    residual = y_true - y_pred
    actual_plot = _plot_against_predictions(y_pred, y_true, "actual", [y_pred.min(), y_pred.max()])
    residual_plot = _plot_against_predictions(y_pred, residual, "actual − predicted", [0, 0])
    histogram, axes = _create_square_plot("actual − predicted", "count")
    bin_count = int(np.clip(np.sqrt(len(residual)), 5, 50))
    axes.hist(residual, bin_count, color=style.BLUE)
    return ResidualPlots(actual_plot, residual_plot, histogram)


def _plot_against_predictions(y_pred: np.ndarray, y: np.ndarray, y_label: str, reference_y: list) -> Figure:
    """Scatter `y` against `y_pred`. `reference_y` is a perfect model's `y` at the extremes of `y_pred`."""
    figure, axes = _create_square_plot("predicted", y_label)
    index = downsample_uniform(len(y), MAX_PLOT_POINTS)
    alpha = float(np.clip(300 / len(index), 0.15, 0.7))
    axes.scatter(y_pred[index], y[index], 12, style.BLUE, alpha=alpha, linewidths=0)
    _draw_reference_line(axes, [y_pred.min(), y_pred.max()], reference_y)
    return figure


def _assign_calibration_bins(y_score: np.ndarray, bin_count: int, is_rare: bool) -> np.ndarray:
    """Return each score's bin index. Bins have about equal weight, and equal scores are in the same bin."""
    unique_scores, inverse_index, counts = np.unique(y_score, return_inverse=True, return_counts=True)
    weight = counts * (np.sqrt(unique_scores + MIN_PROBABILITY) if is_rare else 1)
    quantile = (weight.cumsum() - weight / 2) / weight.sum()
    bin_index = (quantile * bin_count).astype(int)
    _, consecutive_bin_index = np.unique(bin_index, return_inverse=True)  # skips the empty bins
    return consecutive_bin_index[inverse_index]


def _mark_bins_without_positives(axes: Axes, predicted: np.ndarray) -> None:
    """Mark bins with an observed frequency of 0 just above the x axis, since a log scale has no 0."""
    if not len(predicted):
        return
    y = np.full(len(predicted), 0.025)
    transform = axes.get_xaxis_transform()
    axes.plot(
        predicted, y, "v", color=style.BLUE, fillstyle="none", transform=transform, label="no positives"
    )
    axes.legend(frameon=False, fontsize=8, loc="upper left", handletextpad=0)


def _draw_curve(axes: Axes, x: np.ndarray, y: np.ndarray, color: str, drawstyle: str = "default") -> None:
    index = downsample_uniform(len(x), MAX_PLOT_POINTS)
    axes.plot(x[index], y[index], color=color, linewidth=1.5, drawstyle=drawstyle)


def _mark_threshold(axes: Axes, x: float, y: float) -> None:
    axes.plot(x, y, "o", color=style.RED, markersize=5, label="at the threshold")
    axes.legend(
        frameon=False,
        fontsize=8,
        loc="lower right",
        bbox_to_anchor=(1, 1),
        borderpad=0,
        borderaxespad=0,
        handletextpad=0,
    )


def _create_square_plot(x_label: str, y_label: str) -> tuple[Figure, Axes]:
    figure = create_figure(3.4, 3.2)
    axes = style_axes(figure.subplots())
    axes.set_xlabel(x_label, fontsize=9)
    axes.set_ylabel(y_label, fontsize=9)
    axes.locator_params(nbins=5)
    return figure, axes


def _create_probability_plot(x_label: str, y_label: str) -> tuple[Figure, Axes]:
    figure, axes = _create_square_plot(x_label, y_label)
    configure_probability_axis(axes, "x")
    configure_probability_axis(axes, "y")
    return figure, axes


def _draw_reference_line(axes: Axes, x: list, y: list) -> None:
    axes.plot(x, y, color=style.GRAY, linewidth=0.8, linestyle="--")

"""Plots and the HTML report. Each plot function returns a Matplotlib `Figure` and does not use pyplot."""

from cograph.report.anomalies import plot_anomalies
from cograph.report.drift import plot_drift
from cograph.report.explanation import plot_explanation
from cograph.report.figures import save_figure
from cograph.report.forecast import plot_forecast
from cograph.report.graph import plot_graph
from cograph.report.importance import plot_importance
from cograph.report.page import write_cv_report, write_report
from cograph.report.survival import plot_survival, plot_survival_calibration
from cograph.report.timeline import plot_timeline

__all__ = [
    "plot_anomalies",
    "plot_drift",
    "plot_explanation",
    "plot_forecast",
    "plot_graph",
    "plot_importance",
    "plot_survival",
    "plot_survival_calibration",
    "plot_timeline",
    "save_figure",
    "write_cv_report",
    "write_report",
]

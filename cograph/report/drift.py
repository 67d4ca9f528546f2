"""The plot of how each variate differs from the training data."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cograph.diagnostics import drift_comparison
from cograph.report import style
from cograph.report.figures import add_shared_legend, create_figure, set_figure_title, style_axes

MAX_ROWS = 50
MAX_LABEL_LENGTH = 32
MAX_LOG2_RATIO = 4  # a larger change of the rate, such as that of an absent variate, is drawn at this limit
VALUE_STATUSES = drift_comparison.VALUE_DRIFT, drift_comparison.VALUE_AND_RATE_DRIFT
RATE_STATUSES = drift_comparison.RATE_DRIFT, drift_comparison.VALUE_AND_RATE_DRIFT
RATIO_LABELS = ["≤ 1/16", "1/4", "1", "4", "≥ 16"]


def plot_drift(table: pd.DataFrame) -> Figure:
    """Plot each variate's change in values and in sampling rate, with the variates that drifted first.

    Args:
        table: The result of an estimator's `compute_drift`. At most 50 of its rows are drawn.

    Returns:
        The figure.
    """
    drifted_count = int(table["drifted"].sum())
    title = f"Drift in {drifted_count:,} of {len(table):,} variates"
    if len(table) > MAX_ROWS:
        title += f" ({MAX_ROWS} are shown)"
    rows = table.assign(magnitude=table["shift"].abs())
    rows = rows.sort_values(["drifted", "magnitude"], ascending=False, kind="stable").head(MAX_ROWS)
    figure = create_figure(9, 1.8 + 0.2 * len(rows))
    set_figure_title(figure, title)
    value_axes, rate_axes = map(style_axes, figure.subplots(1, 2, sharey=True))

    status = rows["status"]
    _draw_changes(value_axes, rows["shift"], status.isin(VALUE_STATUSES))
    limit = 1.1 * max(1.0, rows["magnitude"].fillna(0).max())
    value_axes.set_xlim(-limit, limit)
    value_axes.set_xlabel("Shift of the values, in standard deviations")
    log_ratio = np.log2(rows["rate_ratio"].clip(2.0**-MAX_LOG2_RATIO, 2.0**MAX_LOG2_RATIO))
    _draw_changes(rate_axes, log_ratio, status.isin(RATE_STATUSES))
    rate_axes.set_xticks(np.linspace(-MAX_LOG2_RATIO, MAX_LOG2_RATIO, len(RATIO_LABELS)), RATIO_LABELS)
    rate_axes.set_xlim(-1.1 * MAX_LOG2_RATIO, 1.1 * MAX_LOG2_RATIO)
    rate_axes.set_xlabel("Sampling rate, relative to training")

    value_axes.set_yticks(range(len(rows)), _format_labels(rows), **style.LITERAL_TEXT)
    value_axes.set_ylim(len(rows) - 0.5, -0.5)
    add_shared_legend(figure)
    return figure


def _draw_changes(axes: Axes, changes: pd.Series, has_drifted: pd.Series) -> None:
    axes.axvline(0, color=style.GRAY, linewidth=0.8)
    for mask, color, label in (
        (has_drifted, style.RED, "Drift"),
        (~has_drifted, style.GRAY, "No drift found"),
    ):
        positions = np.flatnonzero(mask)
        axes.hlines(positions, 0, changes[mask], color=color, linewidth=1.2)
        axes.plot(changes[mask], positions, "o", color=color, markersize=4, label=label)


def _format_labels(rows: pd.DataFrame) -> list[str]:
    """Return each row's name, with what the two panels do not show."""
    labels = []
    for row in rows.to_dict("records"):
        label = str(row["variate"]) if pd.isna(row.get("state")) else f"{row['variate']} = {row['state']}"
        if len(label) > MAX_LABEL_LENGTH:
            label = label[: MAX_LABEL_LENGTH - 1] + "…"
        if row["status"] in (drift_comparison.UNKNOWN_VARIATE, drift_comparison.UNTESTED):
            label += f" ({row['status']})"
        elif row["status"] in VALUE_STATUSES and abs(row["shift"]) < drift_comparison.MIN_SHIFT:
            label += f" (spread × {row['spread_ratio']:.2g})"
        labels.append(label)
    return labels

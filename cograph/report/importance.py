"""Plot of the global importance of a model's inputs."""

import math

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from cograph.errors import InputError
from cograph.report import style
from cograph.report.figures import create_figure, set_axes_title, set_figure_title, style_axes
from cograph.report.formatting import format_name

MAX_PANELS = 8
ROW_HEIGHT = 0.24  # in inches


def plot_importance(importance: pd.DataFrame, max_inputs: int = 15) -> Figure:
    """Plot the most important inputs as bars, with a panel for each of the first eight targets.

    Args:
        importance: The table of a fitted estimator's `compute_importance`.
        max_inputs: The number of bars in a panel.

    Returns:
        The figure.

    Raises:
        InputError: If `importance` is empty.
    """
    tables = [table.head(max_inputs) for _, table in importance.groupby("target", sort=False)][:MAX_PANELS]
    if not tables:
        raise InputError("There is nothing to plot: the input has no rows.")
    column_count = min(len(tables), 2)
    row_count = math.ceil(len(tables) / column_count)
    figure = create_figure(1.5 + 4.5 * column_count, 0.3 + row_count * (0.9 + ROW_HEIGHT * len(tables[0])))
    set_figure_title(figure, "Variate importance")
    for index, table in enumerate(tables):
        axes = style_axes(figure.add_subplot(row_count, column_count, index + 1))
        position = np.arange(len(table))
        suffixes = np.where(table["kind"] == "static", " (static)", "")
        labels = [format_name(name) + suffix for name, suffix in zip(table["variate"], suffixes, strict=True)]
        axes.barh(position, table["importance"], 0.7, color=style.BLUE)
        axes.set_yticks(position, labels, **style.LITERAL_TEXT)
        axes.set_ylim(len(table) - 0.5, -0.5)
        axes.tick_params(axis="y", length=0)
        axes.locator_params(axis="x", nbins=5)
        axes.set_xlabel("mean absolute contribution", fontsize=9)
        set_axes_title(axes, format_name(table["explained"].iloc[0], 45))
    return figure

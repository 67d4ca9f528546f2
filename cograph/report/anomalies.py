"""Plot of one observation's readings with their anomalies marked."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cograph.errors import InputError, format_names
from cograph.io import match_names
from cograph.report import style
from cograph.report.downsampling import downsample_min_max, downsample_uniform
from cograph.report.figures import (
    add_shared_legend,
    create_figure,
    set_axes_title,
    set_figure_title,
    style_axes,
)
from cograph.report.formatting import format_name, format_variate_count
from cograph.report.scales import configure_time_axis, to_axis_coordinates
from cograph.report.selection import select_observation_rows

MAX_PANEL_POINTS = 2_000  # applies separately to the line of readings and to the flagged markers
MAX_STATE_TICKS = 8


def plot_anomalies(
    table: pd.DataFrame,
    id: Any = None,
    *,
    rate: float = 0.01,
    variates: Sequence[Any] | None = None,
    most: int = 6,
) -> Figure:
    """Plot one observation's readings and mark the anomalies, with one panel for each variate.

    A marker's size grows with the reading's surprisal, `-log(1 - score)`. A panel shows at most 2,000
    readings, chosen to keep the peaks, and at most 2,000 markers.

    Args:
        table: The result of `CoFormerImputer.anomalies`.
        id: The observation to plot. Required if `table` has several.
        rate: The false positive rate. Readings whose score exceeds `1 - rate` are flagged.
        variates: The variates to plot. The default is those whose flagged readings have the largest total
            surprisal.
        most: The maximum number of variates, if `variates` is None.

    Returns:
        A figure that is not registered with pyplot.

    Raises:
        InputError: If `id` does not select one observation, if that observation has only events, or if
            `variates` is empty or names a variate that `table` lacks.
    """
    table = select_observation_rows(table, id).dropna(subset="expected")
    if table.empty:
        raise InputError("The observation has only events, which have no anomaly score.")
    table = table.assign(
        flagged=table["score"] > 1 - rate, surprisal=-np.log1p(-table["score"].clip(upper=1 - 1e-12))
    )
    flagged_surprisal = table["surprisal"] * table["flagged"]
    variate_totals = flagged_surprisal.groupby(table["variate"], observed=True).sum()
    if variates is None:
        plotted_variates = variate_totals.nlargest(most).index
    else:
        indices = match_names(variates, variate_totals.index)
        if not len(indices) or indices.min() < 0:
            raise InputError(
                f"`variates` must be a non-empty subset of {format_names(variate_totals.index)}; got "
                f"{variates!r}."
            )
        plotted_variates = variate_totals.index[indices]

    figure = create_figure(10, 1.3 + 1.4 * len(plotted_variates))
    panels = figure.subplots(len(plotted_variates), sharex=True, squeeze=False).ravel()
    for axes, variate in zip(panels, plotted_variates, strict=True):
        readings = table[table["variate"] == variate].sort_values("time", ignore_index=True)
        _draw_variate(style_axes(axes), readings)
        flagged_count = readings["flagged"].sum()
        set_axes_title(axes, f"{format_name(variate)}: {flagged_count:,} of {len(readings):,} flagged")
    configure_time_axis(panels[-1], table["time"])
    suffix = format_variate_count(len(plotted_variates), len(variate_totals))
    set_figure_title(figure, f"Anomalies in observation {format_name(table['id'].iloc[0], 50)}{suffix}")
    add_shared_legend(figure)
    return figure


def _draw_variate(axes: Axes, readings: pd.DataFrame) -> None:
    """Draw one variate's `readings`, which are sorted by time and have a default index."""
    time = to_axis_coordinates(readings["time"])
    value = readings["value"].to_numpy()
    is_categorical = "state" in readings and readings["state"].notna().any()
    if is_categorical:
        value, states = pd.factorize(readings["state"], sort=True)
        ticks = downsample_uniform(len(states), MAX_STATE_TICKS)
        tick_labels = [format_name(states[code], 16) for code in ticks]
        axes.set_yticks(ticks, tick_labels, size=7, **style.LITERAL_TEXT)

    line_index = downsample_min_max(time, value, MAX_PANEL_POINTS)
    axes.plot(
        time[line_index],
        value[line_index],
        color=style.GRAY,
        linewidth=0.6,
        label="readings",
        drawstyle="steps-post" if is_categorical else "default",
    )

    surprisal = readings["surprisal"][readings["flagged"]].nlargest(MAX_PANEL_POINTS)
    flagged_index = surprisal.index
    if not is_categorical:
        expected = readings["expected"][flagged_index]
        axes.plot(time[flagged_index], expected, ".", color=style.BLUE, markersize=3, label="expected")
    marker_sizes = (3 * (surprisal - surprisal.min()) + 4).clip(upper=30)
    axes.scatter(
        time[flagged_index],
        value[flagged_index],
        marker_sizes,
        style.RED,
        linewidths=0,
        zorder=3,
        label="flagged, larger for more surprise",
    )

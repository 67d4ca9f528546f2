"""Plot of an imputer's predictions for the readings that its backtest masked."""

from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from cograph.data import Observations
from cograph.io import match_names
from cograph.report import style
from cograph.report.figures import add_shared_legend, create_panel_grid, set_axes_title, set_figure_title
from cograph.report.formatting import format_name
from cograph.report.scales import to_axis_coordinates
from cograph.report.selection import select_observation_rows

MAX_MASKED_POINTS = 20  # in one panel; a longer observation shows only its end


def plot_imputation_backtest(
    data: Observations, backtest: pd.DataFrame, id: Any, max_variates: int
) -> Figure:
    """Plot the most frequent variates of observation `id` in `backtest`, whose rows all need quantiles."""
    masked = select_observation_rows(backtest, id).sort_values("time", kind="stable")
    masked_counts = masked["variate"].value_counts(sort=False).nlargest(max_variates)
    readings = data[match_names([id], data.ids)].to_frame()
    if masked_counts.iloc[0] > MAX_MASKED_POINTS:
        top_variate = masked_counts.index[0]
        start_time = masked["time"][masked["variate"] == top_variate].iloc[-MAX_MASKED_POINTS]
        masked = masked[masked["time"] >= start_time]
        readings = readings[readings["time"] >= start_time]

    names = masked_counts.index[masked_counts.index.isin(masked["variate"])]
    figure, panels = create_panel_grid(len(names), masked["time"])
    reading_variate_index = match_names(readings["variate"], names)
    for variate_index, (axes, name) in enumerate(zip(panels, names, strict=True)):
        variate_readings = readings[reading_variate_index == variate_index]
        axes.plot(
            to_axis_coordinates(variate_readings["time"]),
            variate_readings["value"].astype(float),
            ".-",
            color=style.GRAY,
            linewidth=0.6,
            markersize=2,
            label="readings",
        )
        rows = masked[masked["variate"] == name]
        time = to_axis_coordinates(rows["time"])
        axes.vlines(
            time,
            rows["q0.1"],
            rows["q0.9"],
            style.BLUE,
            alpha=0.25,
            linewidth=4,
            label="80% prediction interval",
        )
        axes.plot(time, rows["prediction"], "_", color=style.BLUE, markersize=7, label="prediction")
        axes.plot(time, rows["value"], "o", color=style.ORANGE, markersize=3, label="masked reading")
        set_axes_title(axes, format_name(name))
    set_figure_title(figure, f"Masked readings of observation {format_name(id, 50)}")
    add_shared_legend(figure)
    return figure

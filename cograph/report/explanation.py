"""Plot of the contributions to one prediction."""

from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from cograph.errors import InputError
from cograph.report.contributions import ContributionChart
from cograph.report.figures import create_figure, set_axes_title, set_figure_title, style_axes
from cograph.report.formatting import format_name, format_number
from cograph.report.scales import configure_time_axis
from cograph.report.selection import select_observation_rows


def plot_explanation(
    table: pd.DataFrame, id: Any = None, *, most: int = 16, title: str | None = None
) -> Figure:
    """Plot the contributions of one observation's points and static features to a prediction.

    Each variate has a row, in which a point's height is its value and its colour is its contribution. Bars
    on the right show each row's total. A long row keeps its 600 largest contributions and up to 600 more
    points that preserve its peaks.

    Args:
        table: The result of an estimator's `explain`.
        id: The observation to plot. Required if `table` has several.
        most: The number of variates that get a separate row. Those with the smallest absolute contributions
            are merged into one further row.
        title: The figure's title. The default names the observation.

    Returns:
        A figure that is not registered with pyplot.

    Raises:
        InputError: If `id` does not select one observation, or if its rows have several query times.

    Example:
        >>> import pandas as pd
        >>> table = pd.DataFrame({"time": [0.0, 1.0], "value": [70.0, 120.0], "contribution": [0.1, 0.9]})
        >>> table = table.assign(id=7, kind="point", variate="pulse", explained="y", baseline=0.0, output=1.0)
        >>> plot_explanation(table).get_suptitle()
        'Observation 7'
    """
    table = select_observation_rows(table, id)
    if "query_time" in table and table["query_time"].nunique() > 1:
        raise InputError(
            f"`table` explains {table['query_time'].nunique():,} predictions of this observation. Select the "
            "rows of one query_time, or use `plot_timeline`."
        )
    chart = ContributionChart(table, most)
    figure = create_figure(10, 2.0 + chart.height)
    readings_axes, totals_axes = map(style_axes, figure.subplots(1, 2, sharey=True, width_ratios=[4, 1]))
    chart.draw_totals(totals_axes)
    chart.draw_readings(readings_axes)
    if len(chart.points):
        configure_time_axis(readings_axes, chart.points["time"])
        chart.draw_colorbar(readings_axes)
    else:
        readings_axes.set_xticks([])
    set_figure_title(figure, title or f"Observation {format_name(table.iloc[0]['id'], 60)}")
    set_axes_title(readings_axes, format_explained_output(table))
    return figure


def format_explained_output(explanation: pd.DataFrame) -> str:
    """Return a caption with the explained quantity, its value and its value at the baseline."""
    first_row = explanation.iloc[0]
    quantity = format_name(first_row["explained"], 36)
    output = format_number(first_row["output"])
    baseline = format_number(first_row["baseline"])
    return f"{quantity}: {output}, against {baseline} at the baseline"

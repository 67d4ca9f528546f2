"""Plot of one observation's history and forecast."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cograph.data import Observations
from cograph.errors import InputError, format_names
from cograph.io import match_names
from cograph.report import style
from cograph.report.downsampling import downsample_uniform
from cograph.report.figures import add_shared_legend, create_panel_grid, set_axes_title, set_figure_title
from cograph.report.formatting import format_name, format_variate_count
from cograph.report.scales import configure_probability_axis, to_axis_coordinates
from cograph.report.selection import select_observation_rows

MAX_PANEL_POINTS = 1_000  # applies separately to the history and to the forecast
MAX_ORIGINS = 7  # the last origins of a backtest
MAX_STATES = 5  # the most probable states of a categorical variate
MAX_HISTORY_SPANS = 6  # a long history is cut to this multiple of the time span of one forecast
QUANTILE_PREFIX = "q"  # of columns such as q0.1


def plot_forecast(
    history: Observations,
    forecast: pd.DataFrame,
    id: Any = None,
    *,
    variates: Sequence[Any] | None = None,
    most: int = 12,
) -> Figure:
    """Plot one observation's history and forecast, with one panel for each variate.

    The prediction interval between the lowest and the highest quantile is shaded. A categorical variate shows
    the probabilities of its 5 most probable states, and an event shows its rate. A backtest shows its last 7
    origins. A history of more than 1,000 points is cut to 6 times the span of one forecast.

    Args:
        history: The data that the forecast was made from.
        forecast: The result of a forecaster's `forecast`, or of its `backtest`, which adds the actual values.
        id: The observation to plot. Required if `forecast` has several.
        variates: The variates to plot. The default is those with the most points in the history.
        most: The maximum number of variates, if `variates` is None.

    Returns:
        A figure that is not registered with pyplot.

    Raises:
        InputError: If `id` does not select one observation, if `history` lacks that observation, or if
            `variates` is empty or names a variate that `forecast` lacks.
    """
    forecast = select_observation_rows(forecast, id).sort_values("time", kind="stable")
    origins = np.empty(0)
    if "origin" in forecast:
        last_origins = np.unique(forecast["origin"])[-MAX_ORIGINS:]
        forecast = forecast[forecast["origin"].isin(last_origins)]
        origins = to_axis_coordinates(forecast["origin"].drop_duplicates())
    id = forecast["id"].iloc[0]
    past = _select_past_points(history, id, forecast["time"], len(origins))

    names = pd.Series(forecast["variate"].unique(), dtype=object)
    past_variate_index = match_names(past["variate"], names)
    if variates is None:
        point_counts = pd.Series(past_variate_index).value_counts().reindex(range(len(names)), fill_value=0)
        plotted_indices = point_counts.nlargest(most).index.to_numpy()
    else:
        plotted_indices = match_names(variates, names) if len(variates) else np.empty(0, np.int64)
        if not len(plotted_indices) or plotted_indices.min() < 0:
            raise InputError(
                f"`variates` must be a non-empty subset of {format_names(names)}; got {variates!r}."
            )

    figure, panels = create_panel_grid(len(plotted_indices), forecast["time"])
    for axes, variate_index in zip(panels, plotted_indices, strict=True):
        variate_past = past[past_variate_index == variate_index]
        variate_forecast = forecast[forecast["variate"] == names[variate_index]]
        title = format_name(names[variate_index])
        if "state" in variate_forecast and variate_forecast["state"].notna().any():
            _draw_state_probabilities(axes, variate_forecast)
        elif _is_event(variate_past, variate_forecast):
            title += " (rate)"
            _draw_event_rate(axes, variate_past, variate_forecast)
        else:
            _draw_values(axes, variate_past.astype({"value": float}), variate_forecast)
        for origin in origins:
            axes.axvline(origin, color=style.GRAY, linestyle=":", linewidth=0.7, label="origin")
        set_axes_title(axes, title)
    suffix = format_variate_count(len(plotted_indices), len(names))
    set_figure_title(figure, f"Forecast for observation {format_name(id, 50)}{suffix}")
    add_shared_legend(figure)
    return figure


def _select_past_points(
    history: Observations, id: Any, forecast_time: pd.Series, origin_count: int
) -> pd.DataFrame:
    """Return the points of observation `id` that precede the forecast, or the latest of a long history."""
    index = match_names([id], history.ids)
    if index[0] < 0:
        raise InputError(f"`history` has no observation {str(id)!r}.")
    past = history[index].to_frame()
    past = past[past["time"] < forecast_time.min()]
    if len(past) <= MAX_PANEL_POINTS:
        return past
    last_time = past["time"].max()
    total_span = forecast_time.max() - last_time  # of all origins together
    if not total_span:
        return past
    span_count = MAX_HISTORY_SPANS / max(origin_count, 1)
    return past[past["time"] >= last_time - span_count * total_span]


def _get_quantile_columns(forecast: pd.DataFrame) -> list[str]:
    return [column for column in forecast.columns if column.startswith(QUANTILE_PREFIX)]


def _is_event(past: pd.DataFrame, forecast: pd.DataFrame) -> bool:
    """Return whether a variate is an event: all its values are 1, and its forecast has NaN quantiles."""
    return (past["value"] == 1).all() and forecast[_get_quantile_columns(forecast)].isna().any(axis=None)


def _draw_values(axes: Axes, past: pd.DataFrame, forecast: pd.DataFrame) -> None:
    past = past.iloc[downsample_uniform(len(past), MAX_PANEL_POINTS)]
    forecast = forecast.iloc[downsample_uniform(len(forecast), MAX_PANEL_POINTS)]
    point_style: dict[str, Any] = {
        "marker": "o",
        "markersize": 3 if len(past) < 100 else 1.2,
        "linewidth": 0.6,
    }
    axes.plot(
        to_axis_coordinates(past["time"]), past["value"], color=style.GRAY, label="history", **point_style
    )

    time = to_axis_coordinates(forecast["time"])
    is_single_time = forecast["time"].nunique() == 1
    axes.plot(
        time, forecast["prediction"], "o" if is_single_time else "-", color=style.BLUE, label="forecast"
    )
    columns_by_level = {
        float(column.removeprefix(QUANTILE_PREFIX)): column for column in _get_quantile_columns(forecast)
    }
    if len(columns_by_level) > 1:
        lower_level = min(columns_by_level)
        upper_level = max(columns_by_level)
        axes.fill_between(
            time,
            forecast[columns_by_level[lower_level]],
            forecast[columns_by_level[upper_level]],
            label=f"{100 * (upper_level - lower_level):g}% prediction interval",
            color=style.BLUE,
            alpha=0.2,
            linewidth=6 if is_single_time else 0,
        )
    if "value" in forecast:
        axes.plot(time, forecast["value"], color=style.ORANGE, linestyle="", label="actual", **point_style)


def _draw_event_rate(axes: Axes, past: pd.DataFrame, forecast: pd.DataFrame) -> None:
    event_time = to_axis_coordinates(past["time"])[downsample_uniform(len(past), MAX_PANEL_POINTS)]
    axes.plot(event_time, np.zeros_like(event_time), "|", color=style.GRAY, label="events")
    empty_past = past.head(0).astype({"value": float})
    _draw_values(axes, empty_past, forecast.drop(columns=_get_quantile_columns(forecast)))


def _draw_state_probabilities(axes: Axes, forecast: pd.DataFrame) -> None:
    """Draw a line for each of the most probable states, with the state's name at its left end."""
    top_states = forecast.groupby("state")["prediction"].mean().nlargest(MAX_STATES).index
    for state in top_states:
        state_forecast = forecast[forecast["state"] == state]
        time = to_axis_coordinates(state_forecast["time"])
        probability = state_forecast["prediction"].to_numpy()
        (line,) = axes.plot(time, probability, marker="o" if len(time) == 1 else "", linewidth=1)
        axes.annotate(
            format_name(state, 16),
            (time[0], probability[0]),
            xytext=(-3, 1),
            textcoords="offset points",
            ha="right",
            color=line.get_color(),
            size=7,
            **style.LITERAL_TEXT,
        )
    configure_probability_axis(axes, "y")

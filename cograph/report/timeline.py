"""Plot of one observation's predictions over time, above its readings."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from cograph.data import Observations
from cograph.estimators import CoFormerClassifier, CoFormerRegressor
from cograph.io import match_names
from cograph.report import style
from cograph.report.contributions import ContributionChart
from cograph.report.downsampling import downsample_min_max
from cograph.report.explanation import format_explained_output
from cograph.report.figures import create_figure, set_axes_title, set_figure_title, style_axes
from cograph.report.formatting import format_name, format_percent
from cograph.report.scales import (
    LOG_SCALE_THRESHOLD,
    configure_probability_axis,
    configure_time_axis,
    to_axis_coordinates,
)
from cograph.report.timeline_data import TimelineData, compute_timeline

CLASS_COLORS = colormaps["tab20"](np.r_[0:20:2, 1:20:2])
FALLBACK_CLASS_COLOR = [0.9, 0.9, 0.9, 1]
# Sizes in inches.
FIGURE_WIDTH = 11
PREDICTIONS_HEIGHT = 1.7
TRACK_HEIGHT = 0.3

MAX_PLOT_POINTS = 2_000
DENSE_POINT_COUNT = 150  # fewer predictions or labels get larger markers
MAX_ZOOM_FRACTION = 0.15  # an input window below this fraction of the time axis gets a panel of its own
MAX_CAPTION_LENGTH = 76  # characters in one line
CHARACTERS_PER_FIGURE_WIDTH = 110  # approximate, in the small font
TIME_MARGIN = 0.015  # fraction of the time axis

LegendEntries = list[tuple[Artist, str]]


class TimelineLayout(NamedTuple):
    """The panels of a timeline. Those above `readings` share its x axis, and those beside it its y axis."""

    figure: Figure
    readings: Axes
    predictions: Axes  # above the readings
    tracks: Axes | None  # at the top: bars of the segments and the labels
    zoom: Axes | None  # on the right: the input window of the explained prediction
    totals: Axes | None  # on the far right
    width_fraction: float  # of the readings panel


def plot_timeline(
    model: CoFormerClassifier | CoFormerRegressor,
    data: Observations,
    id: Any = None,
    *,
    queries: Any = None,
    every: Any = None,
    at: Any = None,
    output: Any = None,
    most: int = 12,
    title: str | None = None,
) -> Figure:
    """Plot a model's predictions along one observation, with any threshold, segments and labels.

    The readings are drawn below, coloured by their contributions to the prediction at one time.

    Args:
        model: A fitted classifier or regressor.
        data: The data that contains the observation. Its labels are drawn if they have times.
        id: The observation to plot. Required if `data` has several.
        queries: The times to predict at, as a table like that of `predict`. The default is the steps of the
            segments if the model predicts segments, or else the times of the labels or of the readings. If
            the queries span less than half of the observation, the plot is cropped to them. Queries at a
            single time act like `at`.
        every: A time step, such as `"1h"`, to predict at instead of `queries`.
        at: The time of the prediction to explain. The default is the first alert or else the highest
            probability, and for a quantity the last prediction.
        output: The class, label or target to plot, as in `explain`.
        most: The number of variates that get a separate row. Those with the smallest total contributions
            are merged into one further row.
        title: The figure's title. The default names the observation.

    Returns:
        A figure that is not registered with pyplot.

    Raises:
        InputError: If `model` is a forecaster or an imputer, if `id` does not select one observation with
            readings, if `output` is unknown, if both `queries` and `every` are passed, or if `queries` has
            no row for the observation.
    """
    timeline = compute_timeline(model, data, id, queries, every, at, output)
    return draw_timeline(timeline, most, title)


def draw_timeline(timeline: TimelineData, max_variates: int = 12, title: str | None = None) -> Figure:
    """Draw the figure of `plot_timeline` from precomputed data."""
    explanation = timeline.explanation
    if explanation is not None and explanation.empty:
        explanation = None
    table, input_time = _merge_readings(timeline.readings, explanation)
    chart = ContributionChart(table, max_variates, rank_by_total=True)
    tracks = _get_tracks(timeline)

    time_columns = [timeline.readings["time"], timeline.predictions["time"], timeline.explained_time]
    plotted_time = to_axis_coordinates(pd.concat(time_columns))
    time_span = np.ptp(plotted_time)
    has_zoom = _needs_zoom(input_time, plotted_time)

    layout = _create_layout(chart.height, len(tracks), has_zoom, has_totals=explanation is not None)
    prediction_entries = _draw_predictions(layout.predictions, timeline)
    if layout.tracks:
        character_width = time_span / (CHARACTERS_PER_FIGURE_WIDTH * layout.width_fraction)
        class_entries = _draw_tracks(layout.tracks, tracks, character_width)
        _add_legend(layout.figure, class_entries, "outside lower center", column_count=7)
    _add_legend(layout.figure, prediction_entries, "outside upper right", column_count=4)
    if layout.totals:
        chart.draw_totals(layout.totals)
    if layout.zoom:
        chart.draw_input_points(layout.zoom)
        configure_time_axis(layout.zoom, timeline.explained_time, max_ticks=5)
        layout.zoom.set_xlabel("")  # a date axis writes the year there
        layout.zoom.set_title("input window", fontsize=10, color=style.TEXT_COLOR)
    chart.draw_readings(layout.readings, use_colors=not has_zoom)
    configure_time_axis(layout.readings, timeline.explained_time)
    _hide_shared_tick_labels(layout)
    if explanation is not None:
        chart.draw_colorbar(layout.readings)
        _mark_explained_time(layout, timeline, explanation)

    layout.readings.margins(x=TIME_MARGIN)
    if timeline.is_cropped:
        margin = TIME_MARGIN * time_span
        layout.readings.set_xlim(plotted_time.min() - margin, plotted_time.max() + margin)
    set_figure_title(layout.figure, title or f"Observation {format_name(timeline.id, 40)}")
    return layout.figure


def _merge_readings(
    readings: pd.DataFrame, explanation: pd.DataFrame | None
) -> tuple[pd.DataFrame, np.ndarray]:
    """Return `explanation` plus the readings outside its time range, and the x coordinates of its points."""
    readings = readings.assign(kind="point", contribution=np.nan)
    if explanation is None:
        return readings, np.empty(0)
    explanation = explanation[list(readings)].astype({"variate": object, "kind": object})
    input_time = explanation["time"].dropna()  # static features have no time
    if len(input_time):
        readings = readings[~readings["time"].between(input_time.min(), input_time.max())]
    tables = [explanation, readings] if len(readings) else [explanation]
    return pd.concat(tables), to_axis_coordinates(input_time)


def _get_tracks(timeline: TimelineData) -> dict[str, pd.DataFrame]:
    """Return the tables to draw as bars of classes: the segments and, if there are both, the labels."""
    if timeline.segments is None:
        return {}
    if timeline.labels is None:
        return {"segments": timeline.segments}
    return {"segments": timeline.segments, "labels": timeline.labels}


def _needs_zoom(input_time: np.ndarray, plotted_time: np.ndarray) -> bool:
    """Return whether the explained inputs are too narrow for the time axis, or begin before it."""
    if not len(input_time):
        return False
    is_narrow = 0 < np.ptp(input_time) < MAX_ZOOM_FRACTION * np.ptp(plotted_time)
    return bool(is_narrow or input_time.min() < plotted_time.min())


def _create_layout(
    readings_height: float, track_count: int, has_zoom: bool, has_totals: bool
) -> TimelineLayout:
    """Create the figure and its empty panels. `readings_height` is in inches."""
    heights = [PREDICTIONS_HEIGHT, max(readings_height, TRACK_HEIGHT)]
    widths = [7.0]
    margin_height = 1.6  # for the titles
    if has_zoom:
        widths.append(2.6)
    if has_totals:
        widths.append(1.1)
        margin_height += 0.7  # for the colour bar
    if track_count:
        heights.insert(0, TRACK_HEIGHT * track_count)
        margin_height += 0.5  # for the legend of classes
    figure = create_figure(FIGURE_WIDTH, margin_height + sum(heights))
    grid = figure.add_gridspec(len(heights), len(widths), height_ratios=heights, width_ratios=widths)

    def add_panel(row: int, column: int, **shared_axes: Axes) -> Axes:
        return style_axes(figure.add_subplot(grid[row, column], **shared_axes))

    readings = add_panel(-1, 0)
    return TimelineLayout(
        figure=figure,
        readings=readings,
        tracks=add_panel(0, 0, sharex=readings) if track_count else None,
        predictions=add_panel(-2, 0, sharex=readings),
        zoom=add_panel(-1, 1, sharey=readings) if has_zoom else None,
        totals=add_panel(-1, -1, sharey=readings) if has_totals else None,
        width_fraction=widths[0] / sum(widths),
    )


def _hide_shared_tick_labels(layout: TimelineLayout) -> None:
    for axes in filter(None, (layout.tracks, layout.predictions)):
        axes.tick_params(labelbottom=False)
        axes.xaxis.get_offset_text().set_visible(False)
    for axes in filter(None, (layout.zoom, layout.totals)):
        axes.tick_params(labelleft=False)


def _mark_explained_time(layout: TimelineLayout, timeline: TimelineData, explanation: pd.DataFrame) -> None:
    """Draw a vertical line at the explained time, and the caption of the explanation."""
    (x,) = to_axis_coordinates(timeline.explained_time)
    for axes in (layout.predictions, layout.readings):
        axes.axvline(x, color=style.TEXT_COLOR, linewidth=0.8, zorder=1.5)
    output_text = format_explained_output(explanation)
    caption = f"{timeline.explained_time_text}, {output_text}"
    if len(caption) > MAX_CAPTION_LENGTH:
        caption = f"{timeline.explained_time_text},\n{output_text}"
    set_axes_title(layout.readings, caption)


def _draw_predictions(axes: Axes, timeline: TimelineData) -> LegendEntries:
    """Draw the predictions, the threshold, the alerts, and the labels if those have no track."""
    time = to_axis_coordinates(timeline.predictions["time"])
    values = timeline.predictions["prediction"].to_numpy()
    index = downsample_min_max(time, values, MAX_PLOT_POINTS)
    time = time[index]
    values = values[index]
    is_sparse = len(index) < DENSE_POINT_COUNT
    axes.plot(
        time,
        values,
        color=style.BLUE,
        marker="o",
        markersize=2.5 if is_sparse else 0,
        linewidth=1.3 if is_sparse else 0.7,
    )
    set_axes_title(axes, timeline.quantity_name)

    threshold = timeline.threshold
    if timeline.is_probability:
        is_rare = min(values.max(), threshold or 1) < LOG_SCALE_THRESHOLD
        axis_values = values if threshold is None else np.append(values, threshold)
        configure_probability_axis(axes, "y", axis_values if is_rare else None)

    entries: LegendEntries = []
    if threshold is not None:
        threshold_line = axes.axhline(threshold, color=style.RED, linewidth=0.9, linestyle="--")
        entries.append((threshold_line, f"threshold {format_percent(threshold)}"))
        alert_mask = values > threshold
        (alert_markers,) = axes.plot(
            time[alert_mask], values[alert_mask], "o", color=style.RED, markersize=3.5 if is_sparse else 1.2
        )
        if alert_mask.any():
            entries.append((alert_markers, "alert"))
    if timeline.labels is not None and timeline.segments is None:
        is_binary = timeline.labels["label"].dtype == bool
        draw_labels = _draw_binary_labels if is_binary else _draw_numeric_labels
        entries += draw_labels(axes, timeline.labels)
    return entries


def _draw_binary_labels(axes: Axes, labels: pd.DataFrame) -> LegendEntries:
    """Shade the time ranges with a positive label."""
    intervals = _merge_adjacent_intervals(labels)
    positive_intervals = intervals[intervals["label"]]
    patch_style: dict[str, Any] = {"color": style.ORANGE, "alpha": 0.25, "linewidth": 1.5, "zorder": 0}
    axes.broken_barh(
        _compute_bar_ranges(positive_intervals), (0, 1), transform=axes.get_xaxis_transform(), **patch_style
    )
    return [(Patch(**patch_style), "positive label" if len(positive_intervals) else "no positive label")]


def _draw_numeric_labels(axes: Axes, labels: pd.DataFrame) -> LegendEntries:
    labels = labels.dropna()
    start = to_axis_coordinates(labels["start_time"])
    end = to_axis_coordinates(labels["time"])
    values = labels["label"].to_numpy()
    index = downsample_min_max(end, values, MAX_PLOT_POINTS)
    axes.hlines(values[index], start[index], end[index], style.ORANGE, linewidth=1.2, zorder=1)
    marker_size = 3 if len(end) < DENSE_POINT_COUNT else 1
    (markers,) = axes.plot(
        end[index], values[index], "o", color=style.ORANGE, markersize=marker_size, zorder=1
    )
    prediction_line = axes.lines[0]
    return [(prediction_line, "prediction"), (markers, "label")]


def _draw_tracks(axes: Axes, tracks: dict[str, pd.DataFrame], character_width: float) -> LegendEntries:
    """Draw a bar for each interval of one class. Return legend entries if a name does not fit in its bar."""
    tables = [
        _merge_adjacent_intervals(track.rename(columns={"prediction": "label"})) for track in tracks.values()
    ]
    all_intervals = pd.concat([table.astype({"label": object}) for table in tables], ignore_index=True)
    labels = all_intervals["label"].to_numpy()
    _, durations = _compute_bar_ranges(all_intervals).T
    # Indexed by a row of `labels` that has the class.
    class_durations = pd.Series(durations).groupby(match_names(labels, labels)).sum()
    colored_classes = labels[class_durations.nlargest(len(CLASS_COLORS)).index.sort_values()]
    # `match_names` returns -1 for the other classes, which selects the last colour.
    colors = np.vstack([CLASS_COLORS[: len(colored_classes)], FALLBACK_CLASS_COLOR])

    needs_legend = False
    for track_index, table in enumerate(tables):
        bar_ranges = _compute_bar_ranges(table)
        bar_colors = colors[match_names(table["label"], colored_classes)]
        axes.broken_barh(bar_ranges, (track_index - 0.42, 0.84), facecolors=bar_colors, alpha=0.75)
        for (start, duration), name in zip(bar_ranges, map(format_name, table["label"]), strict=True):
            if duration >= len(name) * character_width:
                axes.text(
                    start + duration / 2, track_index, name, ha="center", clip_on=True, **style.SMALL_TEXT
                )
            else:
                needs_legend = True
    axes.set_yticks(range(len(tracks)), list(tracks))
    axes.set_ylim(len(tracks) - 0.5, -0.5)
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0)
    if not needs_legend:
        return []

    names = [format_name(name, 20) for name in colored_classes]
    if len(class_durations) > len(colored_classes):
        names.append("others")
    return [
        (Patch(color=color, alpha=0.75, linewidth=0), name)
        for color, name in zip(colors, names, strict=False)
    ]


def _merge_adjacent_intervals(table: pd.DataFrame) -> pd.DataFrame:
    """Merge consecutive rows that have the same label and touch or overlap in time."""
    has_same_label = table["label"] == table["label"].shift()
    is_adjacent = table["start_time"] <= table["time"].shift()
    interval_index = (~(has_same_label & is_adjacent)).cumsum()
    return table.groupby(interval_index).agg({"start_time": "first", "time": "max", "label": "first"})


def _compute_bar_ranges(intervals: pd.DataFrame) -> Any:
    """Return the `[num_intervals, 2]` starts and widths that `broken_barh` takes."""
    start = to_axis_coordinates(intervals["start_time"])
    end = to_axis_coordinates(intervals["time"])
    return np.column_stack([start, end - start])


def _add_legend(figure: Figure, entries: LegendEntries, location: Any, column_count: int) -> None:
    if not entries:
        return
    handles, names = zip(*entries, strict=True)
    # Matplotlib drops labels that start with an underscore, so the names replace placeholders afterwards.
    placeholders = ["-"] * len(entries)
    legend = figure.legend(handles, placeholders, loc=location, ncols=column_count, frameon=False, fontsize=9)
    for text, name in zip(legend.texts, names, strict=True):
        text.set(text=name, **style.LITERAL_TEXT)

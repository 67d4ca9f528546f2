"""The chart of contributions that the explanation and timeline plots have in common."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LinearSegmentedColormap, Normalize

from cograph.report import style
from cograph.report.downsampling import downsample_min_max
from cograph.report.formatting import format_name, format_reading, format_signed
from cograph.report.scales import to_axis_coordinates

COLORMAP = LinearSegmentedColormap.from_list("contribution", [style.BLUE, "#e4e7ea", style.RED])
MAX_STATIC_ROWS = 6
MAX_ROW_POINTS = 600  # applies separately to a row's largest contributions and to its min-max downsampling
# Vertical distances, in units of one row.
MIN_STATE_LABEL_SPACING = 0.3
ROW_AMPLITUDE = 0.32  # from the centre of a row to its highest or lowest value
# A row's top contribution is annotated with its value if it is at least this fraction of the colour limit.
MIN_ANNOTATED_STRENGTH = 0.3
TEXT_BOX = {"boxstyle": "square,pad=0.1", "facecolor": "white", "linewidth": 0, "alpha": 0.85}


class ChartRow(NamedTuple):
    """One row of the chart."""

    title: str
    table: pd.DataFrame  # its rows of the explanation
    is_merged: bool = False  # whether it combines several variates or static features


class ContributionChart:
    """A row for each variate, in which a point's height is its value and its colour is its contribution.

    Args:
        table: The explanation of one prediction. A point whose contribution is NaN was not an input of it.
        max_variates: The number of variates that get a separate row. The others are merged into one row.
        rank_by_total: Rank the variates by the absolute value of their summed contributions, instead of by
            the sum of their absolute contributions.
    """

    def __init__(self, table: pd.DataFrame, max_variates: int, rank_by_total: bool = False) -> None:
        self.points = table[table["kind"] == "point"]
        self.variate_rows = _group_rows(self.points, max_variates, "variates", rank_by_total)
        max_static = min(MAX_STATIC_ROWS, max(max_variates // 2 - 2, 2))
        static = table[table["kind"] == "static"]
        self.rows = self.variate_rows + _group_rows(static, max_static, "static features", rank_by_total)

        row_height = max(0.34, min(0.6, 3.6 / max(len(self.rows), 1)))
        self.height = row_height * len(self.rows)  # inches
        self.color_limit = _compute_color_limit(table, self.variate_rows)
        self.color_mapper = ScalarMappable(Normalize(-self.color_limit, self.color_limit), COLORMAP)

    def draw_readings(self, axes: Axes, use_colors: bool = True) -> None:
        """Draw all readings and static values, with the row titles as tick labels."""
        self._draw_stripes(axes)
        for row_index, row in enumerate(self.rows):
            if row_index < len(self.variate_rows):
                self._draw_variate_row(axes, row_index, row, use_colors)
            elif not row.is_merged:
                _draw_static_value(axes, row_index, row.table["value"].iloc[0])
        axes.set_yticks(range(len(self.rows)), [row.title for row in self.rows], **style.LITERAL_TEXT)
        axes.set_ylim(max(len(self.rows), 1) - 0.5, -0.5)

    def draw_input_points(self, axes: Axes) -> None:
        """Draw only the points that have a contribution, with each row scaled to their range."""
        self._draw_stripes(axes)
        for row_index, row in enumerate(self.variate_rows):
            input_points = row.table.dropna(subset="contribution")
            if len(input_points):
                self._draw_variate_row(axes, row_index, row._replace(table=input_points), use_colors=True)

    def draw_totals(self, axes: Axes) -> None:
        """Draw a bar with the total contribution of each row."""
        self._draw_stripes(axes)
        totals = [row.table["contribution"].sum() for row in self.rows]
        colors = [style.RED if total > 0 else style.BLUE for total in totals]
        axes.barh(range(len(totals)), totals, 0.55, color=colors)
        axes.axvline(0, color=style.GRAY, linewidth=0.8)
        transform = axes.get_yaxis_transform()
        for row_index, total in enumerate(totals):
            axes.text(1.03, row_index, format_signed(total), transform=transform, va="center", size=8)
        axes.set_title("total", fontsize=10, color=style.TEXT_COLOR)
        axes.spines["left"].set_visible(False)
        axes.locator_params(axis="x", nbins=2)

    def draw_colorbar(self, axes: Axes) -> None:
        """Draw the colour scale of the contributions below `axes`."""
        colorbar = axes.figure.colorbar(
            self.color_mapper, ax=axes, location="bottom", shrink=0.45, aspect=35, pad=0.01
        )
        colorbar.set_label("a point's contribution: blue lowers the output, and red raises it", fontsize=9)
        colorbar.ax.tick_params(labelsize=8)
        limit = self.color_limit
        tick_labels = [f"≤ {format_signed(-limit)}", "0", f"≥ {format_signed(limit)}"]
        colorbar.set_ticks([-limit, 0, limit], labels=tick_labels)

    def _draw_stripes(self, axes: Axes) -> None:
        for row_index in range(0, len(self.rows), 2):
            axes.axhspan(row_index - 0.5, row_index + 0.5, color="#f6f7f9", linewidth=0, zorder=0)
        axes.tick_params(axis="y", length=0)

    def _draw_variate_row(self, axes: Axes, row_index: int, row: ChartRow, use_colors: bool) -> None:
        points = row.table.sort_values("time", kind="stable", ignore_index=True)
        time = to_axis_coordinates(points["time"])
        is_categorical = any(isinstance(value, str) for value in points["value"].unique())
        if is_categorical:
            codes, _ = pd.factorize(points["value"].astype(str), sort=True)
            value = np.asarray(codes, float)
        else:
            value = np.asarray(points["value"], float)

        magnitude = points["contribution"].dropna().abs()
        top_index = magnitude.nlargest(MAX_ROW_POINTS if use_colors else 0).index.to_numpy()
        index = np.union1d(top_index, downsample_min_max(time, value, MAX_ROW_POINTS))
        has_value_scale = not row.is_merged and np.ptp(value) > 0
        scaled_value = (value[index] - value.min()) / np.ptp(value) if has_value_scale else 0.5
        y = row_index + ROW_AMPLITUDE * (1 - 2 * scaled_value)  # the y axis points down
        points = points.iloc[index].assign(time=time[index], y=y)

        is_sparse = len(points) < MAX_ROW_POINTS / 2
        if has_value_scale:
            axes.plot(
                points["time"],
                points["y"],
                color="#aeb7c0" if is_sparse else "#8b96a1",
                linewidth=0.6,
                zorder=1,
                drawstyle="steps-post" if is_categorical else "default",
            )
        if not row.is_merged:
            annotate_scale = _annotate_states if is_categorical else _annotate_extremes
            annotate_scale(axes, points)

        color_mask = points["contribution"].notna() & use_colors
        marker_scale = np.clip(120 / len(points), 0.25, 1)  # smaller markers in a dense row
        if is_sparse or not has_value_scale:
            gray_points = points[~color_mask]
            axes.plot(
                gray_points["time"],
                gray_points["y"],
                ".",
                color=style.GRAY,
                markersize=4 * marker_scale,
                markeredgewidth=0,
            )

        colored_points = points[color_mask].sort_values("contribution", key=abs)  # the largest is drawn last
        contribution = colored_points["contribution"]
        strength = (contribution.abs() / self.color_limit).clip(upper=1).to_numpy()
        axes.scatter(
            colored_points["time"],
            colored_points["y"],
            (14 + 50 * strength) * marker_scale,
            self.color_mapper.to_rgba(contribution.to_numpy()),
            edgecolors="#8b96a1",
            linewidths=0.3,
            zorder=2,
        )
        has_numeric_scale = has_value_scale and not is_categorical
        if has_numeric_scale and len(colored_points) and strength[-1] >= MIN_ANNOTATED_STRENGTH:
            _annotate_top_point(axes, colored_points.iloc[-1], time)


def _group_rows(table: pd.DataFrame, max_rows: int, plural_noun: str, rank_by_total: bool) -> list[ChartRow]:
    """Return a row for each of the top `max_rows` variates, and one merged row if two or more remain."""
    contribution = table["contribution"] if rank_by_total else table["contribution"].abs()
    statistics = contribution.groupby(table["variate"], observed=True).agg(["sum", "size"]).abs()
    names = statistics.sort_values(["sum", "size"], ascending=False).index
    top_names = names if len(names) <= max_rows + 1 else names[:max_rows]
    rows = [ChartRow(format_name(name), table[table["variate"] == name]) for name in top_names]
    remainder = table[~table["variate"].isin(top_names)]
    if len(remainder):
        rows.append(ChartRow(f"{len(names) - max_rows:,} other {plural_noun}", remainder, is_merged=True))
    return rows


def _compute_color_limit(table: pd.DataFrame, variate_rows: list[ChartRow]) -> float:
    """Return the positive contribution at which colours saturate.

    The largest 0.5% of the contributions are clipped, or they would make all other points pale.
    """
    contributions = [row.table["contribution"].dropna() for row in variate_rows if not row.is_merged]
    magnitudes = pd.Series(np.abs(np.concatenate([[], *contributions])))
    clipped_maximum = magnitudes.nlargest(1 + len(magnitudes) // 200).min()
    candidates = (clipped_maximum, table["contribution"].abs().max(), 1.0)
    return float(next(candidate for candidate in candidates if candidate > 0))


def _get_offset_text_style(x_offset: int) -> dict[str, Any]:
    """Return the `annotate` arguments for text that is `x_offset` typographic points from its anchor."""
    alignment = "left" if x_offset > 0 else "right"
    return style.SMALL_TEXT | {"xytext": (x_offset, 0), "textcoords": "offset points", "ha": alignment}


def _annotate_right_edge(axes: Axes, y: float, text: str) -> None:
    axes.annotate(
        text, (1, y), xycoords=axes.get_yaxis_transform(), color=style.GRAY, **_get_offset_text_style(2)
    )


def _annotate_top_point(axes: Axes, point: pd.Series, row_time: np.ndarray) -> None:
    """Write the value of `point` beside it: on its left if the right would overlap the row's extremes."""
    is_near_right_edge = point["time"] > np.quantile(row_time[[0, -1]], 0.9)
    text_style = _get_offset_text_style(-6 if is_near_right_edge else 6)
    axes.annotate(format_reading(point["value"]), (point["time"], point["y"]), bbox=TEXT_BOX, **text_style)


def _annotate_extremes(axes: Axes, points: pd.DataFrame) -> None:
    """Write a row's maximum and minimum value at the right edge."""
    row_center = round(points["y"].iloc[0])
    extremes = points.sort_values("y").iloc[[0, -1]].drop_duplicates("y")
    for _, point in extremes.iterrows():
        # Shifted towards the centre, so that it is clear which row a number belongs to.
        y = row_center + 0.65 * (point["y"] - row_center)
        _annotate_right_edge(axes, y, format_reading(point["value"]))


def _annotate_states(axes: Axes, points: pd.DataFrame) -> None:
    """Write a row's states at the right edge. Of overlapping labels, the largest contributor is written."""
    groups = points.assign(magnitude=points["contribution"].abs()).groupby("value")
    ranked_states = groups["magnitude"].sum().sort_values(ascending=False, kind="stable").index
    used_positions: list[float] = []
    for state in ranked_states:
        y = groups.get_group(state)["y"].iloc[0]
        if all(abs(y - position) > MIN_STATE_LABEL_SPACING for position in used_positions):
            used_positions.append(y)
            _annotate_right_edge(axes, y, format_name(state, 16))


def _draw_static_value(axes: Axes, row_index: int, value: Any) -> None:
    if pd.isna(value):
        text = "missing"
    elif isinstance(value, float):
        text = f"{value:g}"
    else:
        text = format_name(value, 60)
    text_style: dict[str, Any] = style.SMALL_TEXT | {"size": 9, "color": style.GRAY, "bbox": TEXT_BOX}
    axes.text(0.01, row_index, text, transform=axes.get_yaxis_transform(), **text_style)

"""Creation, decoration and saving of figures."""

import math
import os
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cograph.report import style
from cograph.report.scales import configure_time_axis
from cograph.utils.files import atomic_path


def create_figure(width: float, height: float) -> Figure:
    """Create an empty figure of `width` by `height` inches."""
    return Figure(figsize=(width, height), dpi=150, layout="constrained", facecolor="white")


def create_panel_grid(panel_count: int, time: pd.Series) -> tuple[Figure, list[Axes]]:
    """Create a figure with a grid of panels that share a time axis for the dtype of `time`."""
    column_count = min(panel_count, 2 if panel_count <= 6 else 3)
    row_count = math.ceil(panel_count / column_count)
    figure = create_figure(10, 1.4 + 1.7 * row_count)
    grid = figure.subplots(row_count, column_count, sharex=True, squeeze=False).ravel()
    for unused_axes in grid[panel_count:]:
        unused_axes.remove()
    panels = grid[:panel_count]
    for bottom_axes in panels[-column_count:]:
        configure_time_axis(bottom_axes, time)
        bottom_axes.tick_params(labelbottom=True)
    return figure, [style_axes(axes) for axes in panels]


def save_figure(figure: Figure, path: str | os.PathLike[str]) -> None:
    """Write a figure atomically, so that a failed write leaves no partial file.

    Args:
        figure: A Matplotlib figure, such as the result of a `plot_*` function.
        path: The output file. Its suffix, such as `.png`, `.svg` or `.pdf`, selects the format.

    Raises:
        ValueError: If Matplotlib does not support the format.
    """
    _, _, image_format = os.fspath(path).rpartition(".")
    with atomic_path(path) as temporary_path:
        figure.savefig(temporary_path, format=image_format)


def style_axes(axes: Axes) -> Axes:
    """Apply the common spine and tick style to `axes`, and return it."""
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color(style.GRAY)
    axes.tick_params(color=style.GRAY, labelcolor=style.TEXT_COLOR, labelsize=9)
    return axes


def set_figure_title(figure: Figure, title: str) -> None:
    """Set the left-aligned title of `figure`, as literal text."""
    figure.suptitle(title, x=0.01, ha="left", weight="bold", color=style.TEXT_COLOR, **style.LITERAL_TEXT)


def set_axes_title(axes: Axes, title: str) -> None:
    """Set the left-aligned title of `axes`, as literal text."""
    axes.set_title(title, loc="left", fontsize=10, color=style.TEXT_COLOR, **style.LITERAL_TEXT)


def add_shared_legend(figure: Figure) -> None:
    """Add one legend below all panels, with one entry for each distinct label."""
    handles_by_label: dict[str, Any] = {}
    for axes in figure.axes:
        handles, labels = axes.get_legend_handles_labels()
        handles_by_label.update(zip(labels, handles, strict=True))
    figure.legend(
        handles_by_label.values(),
        handles_by_label.keys(),
        loc="outside lower center",
        ncols=5,
        frameon=False,
        fontsize=9,
    )

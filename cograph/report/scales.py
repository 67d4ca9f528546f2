"""Time and probability axes."""

from typing import Literal

import numpy as np
import pandas as pd
from matplotlib import dates, ticker
from matplotlib.axes import Axes

from cograph.report.formatting import format_percent

LOG_SCALE_THRESHOLD = 0.1  # probabilities below it are drawn on a log scale
MIN_PROBABILITY = 1e-5  # on a log scale
LOG_MARGIN = 1.6  # factor between the extreme values and the limits of a log axis
DEFAULT_MAX_TICKS = 7


def to_axis_coordinates(time: pd.Series) -> np.ndarray:
    """Convert times to floats: dates to Matplotlib's date numbers, and timedeltas to hours."""
    if time.dtype.kind == "M":
        return np.asarray(dates.date2num(time.to_numpy("M8[us]")))
    if time.dtype.kind == "m":
        time = time / pd.Timedelta(hours=1)
    return time.to_numpy(float)


def configure_time_axis(axes: Axes, time: pd.Series, max_ticks: int = DEFAULT_MAX_TICKS) -> None:
    """Set the ticks and the label of the x axis for the dtype of `time`."""
    if time.dtype.kind == "M":
        locator = dates.AutoDateLocator(time.dt.tz, minticks=max_ticks // 2, maxticks=max_ticks)
        axes.xaxis.set_major_locator(locator)
        axes.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator, time.dt.tz))
        axes.xaxis.get_offset_text().set_fontsize(8)
    elif max_ticks < DEFAULT_MAX_TICKS:
        axes.locator_params(axis="x", nbins=max_ticks)
    axes.set_xlabel("time (hours)" if time.dtype.kind == "m" else "time", fontsize=9)


def configure_probability_axis(
    axes: Axes, axis_name: Literal["x", "y"], log_scale_values: np.ndarray | None = None
) -> None:
    """Format an axis in percent: linear from 0 to 1, or logarithmic over the range of `log_scale_values`."""
    axis = axes.xaxis if axis_name == "x" else axes.yaxis
    if log_scale_values is None:
        limits = (-0.03, 1.03)
    else:
        lower = max(log_scale_values.min(), MIN_PROBABILITY) / LOG_MARGIN
        upper = min(max(log_scale_values.max(), MIN_PROBABILITY) * LOG_MARGIN, 1.2)
        limits = (lower, upper)
        axes.set(**{f"{axis_name}scale": "log"})
        axis.set_major_locator(ticker.LogLocator(subs=_choose_decade_ticks(lower, upper), numticks=12))
        axis.set_minor_locator(ticker.NullLocator())
    axes.set(**{f"{axis_name}lim": limits})
    axis.set_major_formatter(ticker.FuncFormatter(lambda value, _position: format_percent(value)))


def _choose_decade_ticks(lower: float, upper: float) -> tuple[int, ...]:
    """Return the ticks within each decade of a log axis. A wider range gets fewer."""
    if upper > 500 * lower:
        return (1,)
    if upper > 20 * lower:
        return (1, 3)
    return (1, 2, 5)

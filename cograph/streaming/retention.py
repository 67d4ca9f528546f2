"""Which points of a long history each kind of model still needs."""

from typing import Any, NamedTuple

import numpy as np

from cograph.data import Points
from cograph.features import statistical_forecast
from cograph.inference.model import FittedModel
from cograph.ops import compute_tie_tolerance
from cograph.ops.time_grid import GRID_TOLERANCE
from cograph.postprocessing.constant_variates import CHANGE_COUNT
from cograph.sampling.context import CausalSequence, Interval
from cograph.sampling.windows import DURATION_TOLERANCE
from cograph.tasks import SupervisedTask
from cograph.tasks.forecasting import ForecastingTask

LATE_POINT_COUNT = 1_024  # a reading that at most this many of its id's points follow is never too late
MIN_IMPUTER_POINTS = 4_096
LOOKBACK_FACTOR = 2  # a seasonal lag of a lagged point reaches back twice the lookback


class Retention(NamedTuple):
    """The result of trimming a history of `N` points.

    Attributes:
        is_kept: `[N]` mask, which includes every point after `watermark`.
        watermark: The last time for which the kept points no longer give the prediction.
    """

    is_kept: np.ndarray
    watermark: float


def compute_tie_margin[T: (float, np.ndarray)](time: T, time_scale: float) -> T:
    """Return how far after `time` a point must be, so that no layer treats the two as simultaneous."""
    return 2 * (compute_tie_tolerance(abs(time)) + GRID_TOLERANCE * time_scale)


def count_closed_points(time: np.ndarray, open_time: float, time_scale: float) -> int:
    """Count the sorted times before `open_time` that are not tied with it, even through other times."""
    time = time[: time.searchsorted(open_time) + 1]
    stops = np.flatnonzero(np.diff(time) > compute_tie_margin(time[:-1], time_scale)) + 1
    return int(stops[-1]) if len(stops) else 0


def plan_retention(model: FittedModel[Any], points: Points) -> Retention | None:
    """Return how to trim the merged `points` of one id, or None if too few of them could be dropped."""
    task = model.task
    time = points.time
    replayed_time = time
    if isinstance(task, ForecastingTask):  # future covariates are ahead of the origin
        replayed_time = time[~np.isin(points.variate, task.get_covariate_name_indices(model.preprocessor))]
    if len(replayed_time) <= LATE_POINT_COUNT:
        return None
    time_scale = model.preprocessor.time_scaler.time_scale
    closed_count = count_closed_points(time, replayed_time[-LATE_POINT_COUNT], time_scale)
    if not closed_count:
        return None
    watermark = float(time[closed_count - 1])

    if isinstance(task, SupervisedTask):
        if isinstance(task.context, CausalSequence):
            is_kept = _select_chunks(time, closed_count, task.context.context_points)
        elif isinstance(task.context, Interval):
            is_kept = time >= watermark - task.context.window * DURATION_TOLERANCE
        else:
            return None
    elif isinstance(task, ForecastingTask):
        is_kept = _select_forecast_inputs(task, points, watermark)
    else:
        is_kept = time >= watermark - task.lag_extractor.lookback
        is_kept[max(0, closed_count - MIN_IMPUTER_POINTS) :] = True
    return Retention(is_kept, watermark) if (~is_kept).sum() >= LATE_POINT_COUNT else None


def _select_chunks(time: np.ndarray, closed_count: int, context_points: int) -> np.ndarray:
    """Drop whole multiples of `context_points`, so that `CausalSequence` cuts the rest at the same points.

    One more multiple is kept than any later query reads. The policy then still truncates that query's
    history, and finds the first point of the time at which it cuts.
    """
    dropped_count = max(0, closed_count // context_points - 2) * context_points
    while dropped_count and time[dropped_count] == time[dropped_count + context_points]:
        dropped_count -= context_points
    return np.arange(len(time)) >= dropped_count


def _select_forecast_inputs(task: ForecastingTask, points: Points, watermark: float) -> np.ndarray:
    """Keep the inputs of forecasts from `watermark` on, and of the backtests that scale their intervals."""
    extractor = task.lag_extractor
    first_origin = watermark - (task.coverage_horizon_count + 1) * task.horizon - task.max_lead_time
    block_size = max((lag.block_size for lag in extractor.seasonal_lags), default=0)
    reach = LOOKBACK_FACTOR * max(extractor.lookback, task.max_lead_time)
    is_kept = np.zeros(len(points.time), bool)
    is_kept[0] = True  # the backtests' grid may count from the first point
    for variate in np.unique(points.variate).tolist():
        rows = np.flatnonzero(points.variate == variate)
        time = points.time[rows]
        value = points.value[rows]
        # Lags also count from a variate's last points, however old they are.
        stop = int(time.searchsorted(first_origin, "right"))
        anchor = max(0, stop - 1 - CHANGE_COUNT)
        start = int(time.searchsorted(time[anchor] - reach, "left")) - block_size - 1
        if task.combination is not None:
            start = min(start, stop - statistical_forecast.MAX_POINTS)
        is_kept[rows[max(0, start) :]] = True
        # One value that is out of the inferred bounds, or fractional, lifts a constraint on the forecast.
        is_kept[rows[[value.argmin(), value.argmax(), (value != value.round()).argmax()]]] = True
    return is_kept

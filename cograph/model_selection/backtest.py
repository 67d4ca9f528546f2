"""The queries and true values of backtests: rolling forecast origins, and randomly held-out points."""

from typing import NamedTuple

import numpy as np

from cograph.data import Observations, Points, QueryTimes
from cograph.data.points import expand_spans, searchsorted_spans
from cograph.features.queries import ValueQueries, make_forecast_queries, make_unmasked_queries
from cograph.features.variates import VariateSpec, get_rate_interval
from cograph.io.calendar import MEAN_MONTH, add_local_months
from cograph.preprocessing import PreprocessedDataset
from cograph.sampling.windows import DURATION_TOLERANCE

EVENT_BIN_COUNT = 4  # in one horizon
HOLDOUT_FRACTION = 0.1  # of the points, in an imputer's backtest


class BacktestTargets(NamedTuple):
    """`Q` queries and their true values."""

    queries: ValueQueries
    value: np.ndarray  # a value, the network variate of the observed category, or a rate


class Period(NamedTuple):
    """A fixed `duration` or, if `month_count` is not 0, that many calendar months."""

    duration: float
    month_count: int = 0

    def shift_times(
        self, data: Observations, observation_index: np.ndarray, time: np.ndarray, counts: np.ndarray | int
    ) -> np.ndarray:
        """Return the times `counts` periods after `time`."""
        if self.month_count:
            return add_local_months(data, observation_index, time, counts * self.month_count)
        return time + counts * self.duration


def make_rolling_cutoffs(
    data: Observations, training_end: np.ndarray, horizon: Period, lookback: float, step: Period
) -> QueryTimes:
    """Return evenly spaced cutoff times in each observation, in ascending order.

    The last cutoff is one `horizon` before the observation's end, or at its middle if that is later.

    Args:
        data: The observations.
        training_end: `[G]` the lower bound of the cutoffs. Where it is NaN, the bound is one `lookback` after
            the observation's start, or its middle if that is earlier.
        horizon: The length of each forecast.
        lookback: The length of history that the model uses.
        step: The time between cutoffs.
    """
    first_time, last_time = data.get_time_bounds()
    half_duration = (last_time - first_time) / 2
    latest = last_time - np.minimum(horizon.duration, half_duration) / DURATION_TOLERANCE
    if horizon.month_count:
        rows = np.flatnonzero(half_duration >= horizon.duration)
        latest[rows] = horizon.shift_times(data, rows, last_time[rows], -1)
    earliest = np.where(
        np.isnan(training_end), first_time + np.minimum(lookback, half_duration), training_end
    )
    # Months differ in length, so they get one spare cutoff, which is removed below if it is too early.
    mean_step = step.month_count * MEAN_MONTH or step.duration
    counts = (latest - earliest).clip(min=0) // (mean_step / DURATION_TOLERANCE) + 1 + bool(step.month_count)
    counts = np.where(last_time > np.fmax(first_time, training_end), counts, 0).astype(np.int64)
    observation_index = np.arange(len(data)).repeat(counts)
    steps_back = counts[observation_index] - 1 - expand_spans(np.zeros_like(counts), counts)
    last_cutoff = np.fmax(latest, training_end)[observation_index]
    time = step.shift_times(data, observation_index, last_cutoff, -steps_back)
    is_kept = (time >= earliest[observation_index]) | (steps_back == 0) | (step.month_count == 0)
    return QueryTimes(observation_index[is_kept], time[is_kept])


def make_forecast_targets(
    spec: VariateSpec, inputs: PreprocessedDataset, cutoffs: QueryTimes, horizon: Period, max_lead_time: float
) -> BacktestTargets:
    """Return the targets within one `horizon` after each cutoff, sorted by cutoff and time.

    The forecast origin is the last point up to the cutoff, and a cutoff without one is skipped. Events are
    counted in `EVENT_BIN_COUNT` bins, each of which is a query for the rate at its centre.
    """
    storage = inputs.data.storage
    observation_start, observation_stop = inputs.data.get_spans(cutoffs.observation)
    start = searchsorted_spans(storage.time, observation_start, observation_stop, cutoffs.time)
    has_history = start > observation_start
    observation_index = cutoffs.observation[has_history]
    cutoff = cutoffs.time[has_history]
    start = start[has_history]
    observation_stop = observation_stop[has_history]
    origin = storage.time[start - 1]
    horizon_end = horizon.shift_times(inputs.data, observation_index, cutoff, 1)

    # `future` has one observation for each cutoff.
    stop = searchsorted_spans(storage.time, start, observation_stop, horizon_end)
    future = inputs.encode_variates(storage.take_spans(start, stop))
    is_in_range = future.time - origin[future.observation] <= max_lead_time * DURATION_TOLERANCE
    future = future.where(spec.target_mask[future.variate] & is_in_range)
    is_event = spec.is_event[future.variate]
    measurements = future.where(~is_event)

    end_time = np.minimum(np.minimum(horizon_end, storage.time[observation_stop - 1]), origin + max_lead_time)
    bin_width = (end_time - cutoff) / EVENT_BIN_COUNT
    counts = _count_events(future.where(is_event), spec.target_events, cutoff, bin_width)
    bin_cutoff, bin_index, event_index = np.nonzero(
        np.broadcast_to(bin_width[:, None, None] > 0, counts.shape)
    )
    bin_center = cutoff[bin_cutoff] + (bin_index + 0.5) * bin_width[bin_cutoff]
    rate = (
        counts[bin_cutoff, bin_index, event_index]
        / bin_width[bin_cutoff]
        * get_rate_interval(inputs.preprocessor)
    )

    cutoff_index = np.append(measurements.observation, bin_cutoff)
    time = np.append(measurements.time, bin_center)
    variate = np.append(measurements.variate, spec.target_events[event_index]).astype(np.int64)
    value = np.append(_get_true_values(spec, measurements), rate)
    queries = make_forecast_queries(observation_index[cutoff_index], time, variate, origin[cutoff_index])
    order = np.lexsort((time, cutoff_index))
    return BacktestTargets(queries.select(order), value[order])


def hold_out_points(
    spec: VariateSpec, inputs: PreprocessedDataset, training_end: np.ndarray
) -> tuple[Observations, BacktestTargets]:
    """Remove a fixed random `HOLDOUT_FRACTION` of the points, but none up to the `[G]` `training_end`.

    Returns:
        The remaining data, and the removed points other than events as targets.
    """
    points = inputs.data.get_points()
    point_count = len(points.time)
    is_held_out = np.random.default_rng(0).permutation(point_count) < HOLDOUT_FRACTION * point_count
    is_held_out &= ~(points.time <= training_end[points.observation])  # `training_end` may be NaN
    targets = inputs.encode_variates(points.where(is_held_out))
    targets = targets.where(~spec.is_event[targets.variate])
    queries = make_unmasked_queries(targets.observation, targets.time, targets.variate.astype(np.int64))
    remaining = inputs.data.with_points(points.where(~is_held_out))
    return remaining, BacktestTargets(queries, _get_true_values(spec, targets))


def _get_true_values(spec: VariateSpec, points: Points) -> np.ndarray:
    return np.where(spec.is_categorical[points.variate], points.variate, points.value)


def _count_events(
    points: Points, events: np.ndarray, cutoff: np.ndarray, bin_width: np.ndarray
) -> np.ndarray:
    """Count `points`, which have one observation for each cutoff, in `[cutoffs, bins, events]`."""
    cutoff_index = points.observation
    bin_index = ((points.time - cutoff[cutoff_index]) / bin_width[cutoff_index]).astype(np.int64)
    bin_index = bin_index.clip(max=EVENT_BIN_COUNT - 1)
    counts = np.zeros((len(cutoff), EVENT_BIN_COUNT, len(events)))
    np.add.at(counts, (cutoff_index, bin_index, events.searchsorted(points.variate)), 1)
    return counts

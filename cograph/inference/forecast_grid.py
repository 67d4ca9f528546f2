"""The default queries of a forecast: every target variate, at regular times over the next horizon."""

import math
from collections.abc import Iterator
from numbers import Integral

import numpy as np

from cograph.errors import InputError
from cograph.features.calendar import SECONDS_PER_DAY
from cograph.features.frequency import Frequency
from cograph.features.queries import ValueQueries, make_forecast_queries
from cograph.features.series_index import SeriesIndex
from cograph.inference.value_queries import get_times_per_chunk, iter_chunk_slices, iter_query_chunks
from cograph.io.calendar import MEAN_MONTH, add_months, from_local_time, to_local_time
from cograph.io.parsing.durations import Duration, parse_duration, parse_month_count
from cograph.sampling.windows import DURATION_TOLERANCE
from cograph.tasks.forecasting import ForecastingTask

IRREGULAR_STEP_COUNT = 24  # in the horizon of a variate that has no frequency
MONTH_TOLERANCE = 4 * SECONDS_PER_DAY  # by which a monthly time may exceed the horizon, as months vary
STEP_TOLERANCE = 1e-3  # in steps


class ForecastGrid:
    """The queries of all histories that have points, sorted by history, time and variate.

    Args:
        task: The fitted task.
        index: The histories.
        steps: The number of evenly spaced times in the horizon, or None.
        every: The time between queries, or None. Without either, each variate has its own frequency.

    Raises:
        InputError: If `steps` or `every` is invalid, or both are given.
    """

    def __init__(
        self, task: ForecastingTask, index: SeriesIndex, steps: int | None, every: Duration | None
    ) -> None:
        if steps is not None and every is not None:
            raise InputError("steps and every both set the times of a forecast. Pass only one of them.")
        if steps is not None and (not isinstance(steps, Integral) or steps < 1):
            raise InputError(f"steps must be an integer of at least 1; got {steps!r}.")
        self.task = task
        self.index = index
        self.steps = steps
        self.origins = task.find_origins(index)
        self.observation_index = np.flatnonzero(~np.isnan(self.origins))
        self.variates = task.spec.get_first_target_variates(index.preprocessor)
        self.starts_at_origin = every is not None
        self.frequencies = [task.frequencies[name] for name in index.preprocessor.name_indices[self.variates]]
        if every is not None:
            self.frequencies = [self._parse_frequency(every)] * len(self.variates)
        elif index.data.time_kind != index.preprocessor.time_scaler.time_kind:
            self.frequencies = [item and Frequency(item.step) for item in self.frequencies]  # no calendar

    def iter_chunks(self) -> Iterator[ValueQueries]:
        """Return a lazy iterator over consecutive chunks of the queries. There is at least one."""
        if self.steps is not None or not any(self.frequencies) or not len(self.observation_index):
            return self._iter_even_steps(int(self.steps or IRREGULAR_STEP_COUNT))
        return self._iter_regular_steps()

    def _parse_frequency(self, every: Duration) -> Frequency:
        step = parse_duration(every, self.index.data.time_kind, "step")
        if step > self.task.horizon * DURATION_TOLERANCE:
            horizon = self.index.preprocessor.time_scaler.format_duration(self.task.horizon)
            raise InputError(f"every (--every) must not exceed the horizon of {horizon}; got {every!r}.")
        if month_count := parse_month_count(every):
            return Frequency(month_count * MEAN_MONTH, "same day or ME", is_local=True)
        return Frequency(step, is_local=step % SECONDS_PER_DAY == 0)

    def _iter_even_steps(self, step_count: int) -> Iterator[ValueQueries]:
        grid_shape = (len(self.observation_index), step_count, len(self.variates))
        for rows in iter_chunk_slices(math.prod(grid_shape)):
            history, step, variate = np.unravel_index(np.arange(rows.start, rows.stop), grid_shape)
            observation_index = self.observation_index[history]
            origin = self.origins[observation_index]
            time = origin + self.task.horizon * (step + 1) / step_count
            yield make_forecast_queries(observation_index, time, self.variates[variate], origin)

    def _iter_regular_steps(self) -> Iterator[ValueQueries]:
        frequencies = [
            frequency or Frequency(self.task.horizon / IRREGULAR_STEP_COUNT) for frequency in self.frequencies
        ]
        queries_per_history = sum(math.ceil(self.task.horizon / item.step) for item in frequencies)
        group_size = get_times_per_chunk(queries_per_history)
        for start in range(0, len(self.observation_index), group_size):
            group = self.observation_index[start : start + group_size]
            parts = [
                self._make_queries(group, variate, frequency, self.starts_at_origin or fitted is None)
                for variate, frequency, fitted in zip(
                    self.variates, frequencies, self.frequencies, strict=True
                )
            ]
            queries = ValueQueries(*map(np.concatenate, zip(*parts, strict=True)))
            yield from iter_query_chunks(
                queries.select(np.lexsort((queries.time, queries.observation_index)))
            )

    def _make_queries(
        self, observation_index: np.ndarray, variate: int, frequency: Frequency, starts_at_origin: bool
    ) -> ValueQueries:
        """Continue each series of `variate` over the horizon, or to its next time if that is later."""
        data = self.index.data
        origin = self.origins[observation_index]
        start, stop = self.index.find_spans(observation_index, np.array(variate))
        has_last_time = (stop > start) & (not starts_at_origin)
        anchor = np.where(has_last_time, self.index.get_times(stop - 1, has_last_time), origin)[:, None]
        # After a closed period, the next time may be beyond the horizon.
        max_lead_time = self.task.max_lead_time if frequency.closed_slots else self.task.horizon
        first_step = ((origin[:, None] - anchor) // frequency.step).astype(np.int64).clip(min=1)
        step_counts = first_step + np.arange(math.ceil(max_lead_time / frequency.step) + 2)

        rows = observation_index[:, None]
        clock_origin = origin[:, None]
        if frequency.is_local:
            clock_origin = to_local_time(data, rows, clock_origin)
            anchor = to_local_time(data, rows, anchor)
        clock_time = frequency.advance_times(anchor, step_counts)
        time = from_local_time(data, rows, clock_time) if frequency.is_local else clock_time

        clock_end = clock_origin + self.task.horizon
        if self.task.horizon_months:
            local_origin = to_local_time(data, rows, origin[:, None])
            local_end = add_months(local_origin, self.task.horizon_months)
            clock_end = local_end if frequency.is_local else from_local_time(data, rows, local_end)
        tolerance = STEP_TOLERANCE * frequency.step
        is_valid = (clock_time > clock_origin + tolerance) & frequency.is_open(
            to_local_time(data, rows, time)
        )
        is_valid &= time - origin[:, None] <= self.task.max_lead_time + tolerance
        is_in_horizon = clock_time <= clock_end + (MONTH_TOLERANCE if frequency.rule else tolerance)
        history, column = np.nonzero(is_valid & (is_in_horizon | (is_valid.cumsum(1) == 1)))
        variates = np.full(len(history), variate)
        return make_forecast_queries(
            observation_index[history], time[history, column], variates, origin[history]
        )

"""The exponential smoothing forecast of a query, from the latest points of its series."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch

from cograph.data.points import expand_spans
from cograph.features.calendar import SECONDS_PER_DAY
from cograph.features.decomposition import MIN_CYCLES, Season
from cograph.features.queries import ValueQueries
from cograph.features.seasonality import PERIOD_TOLERANCE
from cograph.features.series_index import SeriesIndex
from cograph.features.smoothing import Histories, forecast_histories
from cograph.io.calendar import MEAN_MONTH, to_local_time
from cograph.preprocessing import Preprocessor

MIN_POINTS = 8
MAX_POINTS = 512
MAX_QUERIES_PER_HISTORY = 256  # a history with more is repeated
MAX_BATCH_ENTRIES = 8_192  # points and queries; small batches stay in the CPU's cache
YEAR = 12 * MEAN_MONTH
MIN_MONTH = 28 * SECONDS_PER_DAY


class StatisticalForecasts(NamedTuple):
    """The forecasts of `Q` queries."""

    value: np.ndarray  # NaN if the series has too few points, or none that is recent
    is_closed: np.ndarray  # whether the series is always 0 at the query's seasonal phase


class _QueryGroups(NamedTuple):
    """`G` histories, and the `Q` queries of each. The last query is repeated as padding."""

    start: np.ndarray  # [G] rows of a `SeriesIndex`
    stop: np.ndarray  # [G]
    query_index: np.ndarray  # [G, Q]

    @property
    def rows(self) -> np.ndarray:
        """`[G, W]` the rows of each history, latest first. The earliest is repeated as padding."""
        width = int(_get_padded_size(self.stop - self.start).max())
        return np.maximum(self.stop[:, None] - 1 - np.arange(width), self.start[:, None])


@dataclass(frozen=True, kw_only=True)
class StatisticalForecaster:
    """Applies `forecast_histories` to queries. Durations are in the data's unit.

    Attributes:
        horizon: The lead time for which the models are weighted.
        max_lead_time: The maximum time from a series' last point to a query.
        lookback: The maximum time from a point to the origin. It may be infinite.
        periods: The seasonal periods, shortest first.
        phase_counts: The number of slots in each period.
    """

    horizon: float
    max_lead_time: float
    lookback: float
    periods: list[float]
    phase_counts: list[int]

    @classmethod
    def create(
        cls,
        preprocessor: Preprocessor,
        seasonal_periods: list[float],
        *,
        horizon: float,
        max_lead_time: float,
        lookback: float,
    ) -> Self:
        """Choose the periods that repeat within a history. Monthly and quarterly data always has the year."""
        time_unit = preprocessor.time_scaler.time_scale
        periods = set(seasonal_periods)
        if preprocessor.time_scaler.time_kind == "date":
            # Months differ in length, so a detected year is inexact.
            periods = {YEAR if abs(period / YEAR - 1) < PERIOD_TOLERANCE else period for period in periods}
            if time_unit >= MIN_MONTH:
                periods.add(YEAR)
        phase_counts = {period: round(period / time_unit) for period in sorted(periods)}
        usable = {
            period: count for period, count in phase_counts.items() if 2 <= count <= MAX_POINTS / MIN_CYCLES
        }
        return cls(
            horizon=horizon,
            max_lead_time=max_lead_time,
            lookback=lookback,
            periods=list(usable),
            phase_counts=list(usable.values()),
        )

    def predict(self, index: SeriesIndex, queries: ValueQueries) -> StatisticalForecasts:
        """Forecast each query from the points of its series up to its origin."""
        value = np.full(queries.num_queries, np.nan)
        is_closed = np.zeros(queries.num_queries, bool)
        for groups in self._iter_groups(index, queries):
            forecast, closed_mask = forecast_histories(self._build_histories(index, queries, groups))
            value[groups.query_index] = forecast.numpy()
            is_closed[groups.query_index] = closed_mask.numpy()
        return StatisticalForecasts(value, is_closed)

    @torch.inference_mode(False)
    @torch.enable_grad()
    def compute_gradient(self, index: SeriesIndex, query: ValueQueries) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows of `index` that one query's forecast uses, and its derivative by each value."""
        (groups,) = self._iter_groups(index, query)
        histories = self._build_histories(index, query, groups)
        histories.value.requires_grad_()
        forecast, _ = forecast_histories(histories)
        (gradient,) = torch.autograd.grad(forecast.sum(), histories.value)
        is_point = histories.mask.numpy() > 0
        return groups.rows[is_point], gradient.numpy()[is_point]

    def _iter_groups(self, index: SeriesIndex, queries: ValueQueries) -> Iterator[_QueryGroups]:
        """Yield batches of histories of similar size, without the queries that have no forecast."""
        limits = queries.mask_start[:, None] - [self.lookback, 0]
        start, stop = index.search_after(
            *index.find_spans(queries.observation_index, queries.variate), limits
        ).T
        start = np.maximum(start, stop - MAX_POINTS)
        is_long = stop - start >= MIN_POINTS
        last_time = index.get_times(stop - 1, is_long)
        is_usable = (queries.time - last_time <= self.max_lead_time) & (
            index.get_times(start, is_long) < last_time
        )
        order = np.flatnonzero(is_usable)
        order = order[np.lexsort((start[order], stop[order]))]

        history_starts = np.flatnonzero(np.diff([start[order], stop[order]], prepend=-1).any(axis=0))
        history_sizes = np.diff(history_starts, append=len(order))
        rank = expand_spans(np.zeros_like(history_sizes), history_sizes)
        group_starts = np.flatnonzero(rank % MAX_QUERIES_PER_HISTORY == 0)
        query_counts = np.diff(group_starts, append=len(order))
        first_queries = order[group_starts]
        widths = _get_padded_size((stop - start)[first_queries])
        for width in np.unique(widths):
            groups = np.flatnonzero(widths == width)
            batch_size = MAX_BATCH_ENTRIES // (width + query_counts[groups].max())
            for batch in np.split(groups, range(batch_size, len(groups), batch_size)):
                offsets = np.minimum(np.arange(query_counts[batch].max()), query_counts[batch, None] - 1)
                query_index = order[group_starts[batch, None] + offsets]
                yield _QueryGroups(start[first_queries[batch]], stop[first_queries[batch]], query_index)

    def _build_histories(self, index: SeriesIndex, queries: ValueQueries, groups: _QueryGroups) -> Histories:
        rows = groups.rows
        width = rows.shape[1]
        sizes = (groups.stop - groups.start)[:, None]
        time = np.hstack([index.time[rows], queries.time[groups.query_index]])
        time_delta = (time[:, :1] - time[:, width - 1, None]) / (sizes - 1)
        local_time = to_local_time(index.data, queries.observation_index[groups.query_index[:, :1]], time)
        seasons = []
        for period, phase_count in zip(self.periods, self.phase_counts, strict=True):
            clock = local_time if period % SECONDS_PER_DAY == 0 else time
            slot = torch.from_numpy((clock[:, :1] - clock) * (phase_count / period)).round().long()
            # Local time runs backwards when daylight saving ends.
            seasons.append(Season.from_slots(phase_count, slot[:, :width].cummax(1).values, slot[:, width:]))
        relative_time = torch.from_numpy((time - time[:, :1]) / time_delta)
        return Histories(
            time=relative_time[:, :width],
            value=torch.from_numpy(index.value[rows]),
            mask=torch.from_numpy(np.arange(width) < sizes).double(),
            query_time=relative_time[:, width:],
            horizon=torch.from_numpy(self.horizon / time_delta[:, 0]),
            seasons=seasons,
        )


def _get_padded_size(size: np.ndarray) -> np.ndarray:
    """Round up to a power of two."""
    return 2 ** np.ceil(np.log2(size)).astype(np.int64)

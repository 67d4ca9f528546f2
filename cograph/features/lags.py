"""Lag features of a query's variate and of the future covariates, at any distance from the query.

Each feature is the mean of a block of consecutive points. The blocks next to the query grow with their
distance. A seasonal lag, such as the same hour yesterday, has one block before its time and one after it,
between which the network interpolates.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from cograph.features.calendar import SECONDS_PER_DAY
from cograph.features.queries import ValueQueries
from cograph.features.seasonal_profile import SeasonalMedianProfile
from cograph.features.series_index import SeriesIndex
from cograph.features.support import VariateSupport
from cograph.io.calendar import to_local_time
from cograph.nn.baselines import LagLayout

SINGLE_POINT_BLOCKS = 3  # the nearest blocks on each side have one point each
BLOCKS_PER_PERIOD = 96  # a seasonal block covers about this fraction of the shortest period


class LagCounts(NamedTuple):
    """The numbers of lags on each side of a query."""

    num_blocks: int  # next to the query
    num_short_lags: int  # of each seasonal period but the longest
    num_long_lags: int  # of the longest seasonal period


CAUSAL_LAG_COUNTS = LagCounts(num_blocks=10, num_short_lags=8, num_long_lags=6)
BIDIRECTIONAL_LAG_COUNTS = LagCounts(num_blocks=7, num_short_lags=2, num_long_lags=2)


class SeasonalLag(NamedTuple):
    """A lag at the same phase of a seasonal period."""

    offset: float  # into the past, or into the future if negative
    period: float
    block_size: int  # in points


class LagBlocks(NamedTuple):
    """`[Q, B]` blocks of rows of a `SeriesIndex`, in the column order of `LagLayout`."""

    start: np.ndarray
    stop: np.ndarray
    variate: np.ndarray
    reference_time: np.ndarray  # from which the block's lag is measured


class LagFeatures(NamedTuple):
    """The means of `LagBlocks`, NaN for an empty block."""

    value: np.ndarray  # [Q, B] in the data's units
    lag: np.ndarray  # [Q, B] the mean time minus the reference time, in the preprocessor's time unit
    nearest_time: np.ndarray  # [Q, sides] of the nearest point on each side


@dataclass
class LagFeatureExtractor:
    """Extracts the lag features of queries. Times and durations are in the data's unit.

    Attributes:
        bidirectional: Whether points after the query are used too.
        lookback: The maximum distance of the adjacent blocks from the query's mask.
        block_edges: Adjacent block `k` has the points from `block_edges[k]` to `block_edges[k + 1]` away.
        seasonal_lags: Those in the past, followed by those in the future.
        future_covariates: The network variates whose future values are known.
        profile: An optional profile, which acts as one more seasonal lag.
    """

    bidirectional: bool
    lookback: float
    block_edges: list[int]
    seasonal_lags: list[SeasonalLag]
    future_covariates: list[int]
    profile: SeasonalMedianProfile | None = None

    @classmethod
    def create(
        cls,
        bidirectional: bool,
        lookback: float,
        time_unit: float,
        seasonal_periods: list[float],
        future_covariates: list[int],
    ) -> Self:
        """Choose the lags. `time_unit` is the typical time delta between two points of a variate."""
        num_blocks = _get_lag_counts(bidirectional).num_blocks
        max_edge = max(lookback / time_unit, 2 * num_blocks)
        growing_edges = np.geomspace(SINGLE_POINT_BLOCKS, max_edge, 1 + num_blocks - SINGLE_POINT_BLOCKS)
        edges = [*range(SINGLE_POINT_BLOCKS), *growing_edges.round()]
        block_edges = np.maximum(edges, np.arange(num_blocks + 1)).astype(int).tolist()
        seasonal_lags = _choose_seasonal_lags(bidirectional, lookback, time_unit, seasonal_periods)
        return cls(bidirectional, lookback, block_edges, seasonal_lags, future_covariates)

    @property
    def num_sides(self) -> int:
        """1 if only the past is used, else 2."""
        return 2 if self.bidirectional else 1

    @property
    def layout(self) -> LagLayout:
        """The column layout of the features."""
        num_seasonal_lags = len(self.seasonal_lags) + (self.profile is not None)
        num_blocks = len(self.block_edges) - 1
        return LagLayout(self.num_sides, num_blocks, num_seasonal_lags, len(self.future_covariates))

    def extract_features(
        self, index: SeriesIndex, queries: ValueQueries, support: VariateSupport | None = None
    ) -> LagFeatures:
        """Compute the mean value and the lag of each block of each query.

        With `support`, the values of a circular query variate lie within half a period of its nearest point.
        """
        blocks = self.find_blocks(index, queries)
        if support is not None and support.is_circular.any():
            time, value = self._compute_circular_means(index, blocks, support)
        else:
            time, value = index.compute_block_means(blocks.start, blocks.stop, blocks.variate)
        lag = time - blocks.reference_time
        if self.profile is not None:
            adjacent_width, seasonal_width, _ = self.layout.group_sizes
            columns_per_lag = 2 * (1 + self.num_sides)
            profile_start = adjacent_width + seasonal_width - columns_per_lag
            profile_columns = slice(profile_start, profile_start + columns_per_lag)
            # Each reference time has two columns: the block before it and the block after it.
            reference_time = blocks.reference_time[:, profile_columns][:, ::2]
            local_time = to_local_time(index.data, queries.observation_index[:, None], reference_time)
            is_in_phase = [offset % self.profile.period == 0 for offset, _, _ in self.seasonal_lags]
            seasonal_values = value[:, adjacent_width:profile_start:columns_per_lag][:, is_in_phase]
            lag[:, profile_columns], value[:, profile_columns] = self.profile.get_adjacent_medians(
                queries.variate, local_time, seasonal_values
            )
        return LagFeatures(
            value, lag / index.preprocessor.time_scaler.time_scale, time[:, self.layout.nearest_columns]
        )

    def find_blocks(self, index: SeriesIndex, queries: ValueQueries) -> LagBlocks:
        """Find the rows of each block of each query. No block of the query's variate overlaps its mask."""
        start, stop = index.find_spans(queries.observation_index, queries.variate)
        mask_start = queries.mask_start
        mask_end = np.nextafter(queries.mask_end, -np.inf)
        limits = np.stack(
            [mask_start, mask_end, mask_start - self.lookback, mask_end + self.lookback], axis=1
        )
        past_stop, future_start, lookback_start, lookahead_stop = index.search_after(start, stop, limits).T
        future_start = np.maximum(past_stop, future_start)
        # The nearest point on each side is used even if it is beyond the lookback.
        lookback_start = np.minimum(lookback_start, np.maximum(past_stop - 1, start))
        lookahead_stop = np.maximum(lookahead_stop, np.minimum(future_start + 1, stop))

        variate = queries.variate[:, None]
        query_time = queries.time[:, None]
        edges = np.array(self.block_edges)
        past_edges = np.maximum(past_stop[:, None] - edges, lookback_start[:, None])
        groups = [LagBlocks(past_edges[:, 1:], past_edges[:, :-1], variate, query_time)]
        visible_spans = [(start, past_stop)]
        # Seasonal lags are taken of the query time and of the nearest point on each side.
        base_times = [queries.time, index.get_times(past_stop - 1, past_stop > start)]
        if self.bidirectional:
            future_edges = np.minimum(future_start[:, None] + edges, lookahead_stop[:, None])
            groups.append(LagBlocks(future_edges[:, :-1], future_edges[:, 1:], variate, query_time))
            visible_spans.append((future_start, stop))
            base_times.append(index.get_times(future_start, future_start < stop))
        base_time = np.stack(base_times, axis=1)

        if self.seasonal_lags:
            lag_time = self._compute_seasonal_times(index, queries, base_time)
            block_sizes = np.array([lag.block_size for lag in self.seasonal_lags])
            lags_per_side = len(self.seasonal_lags) // self.num_sides
            for side, span in enumerate(visible_spans):
                lags = slice(side * lags_per_side, (side + 1) * lags_per_side)
                groups.append(
                    _find_block_pairs(index, span, variate, lag_time[:, lags], block_sizes[lags, None])
                )
        if self.profile is not None:  # its blocks are empty
            groups.append(LagBlocks(start[:, None], start[:, None], variate, base_time.repeat(2, axis=1)))
        for covariate in map(np.array, self.future_covariates):
            span = index.find_spans(queries.observation_index, covariate)
            query_and_origin = np.stack([queries.time, queries.mask_start], axis=1)
            groups.append(_find_block_pairs(index, span, covariate, query_and_origin, block_size=1))
        broadcast_groups = (np.broadcast_arrays(*group) for group in groups)
        return LagBlocks(*map(np.hstack, zip(*broadcast_groups, strict=True)))

    def _compute_circular_means(
        self, index: SeriesIndex, blocks: LagBlocks, support: VariateSupport
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return `compute_block_means` for data with angles."""
        unwrapped_index = index.unwrap_angles(support.periods)
        time, value = unwrapped_index.compute_block_means(blocks.start, blocks.stop, blocks.variate)
        value = support.wrap_values(value, blocks.variate)
        nearest_values = value[:, self.layout.nearest_columns]
        reference = np.where(np.isnan(nearest_values[:, :1]), nearest_values[:, -1:], nearest_values[:, :1])
        columns = slice(sum(self.layout.group_sizes[:2]))
        value[:, columns] = support.align_angles(value[:, columns], reference, blocks.variate[:, columns])
        return time, value

    def _compute_seasonal_times(
        self, index: SeriesIndex, queries: ValueQueries, base_time: np.ndarray
    ) -> np.ndarray:
        """Return the `[Q, lags, E]` times of the seasonal lags of `[Q, E]` base times."""
        offset, period, _ = np.array(self.seasonal_lags).T
        if not self.bidirectional:
            # A forecast skips the periods that lie after its origin.
            lead_time = (queries.time - queries.mask_start)[:, None]
            skipped_periods = np.ceil(lead_time / period - 1 - 1e-9).clip(min=0)
            offset = offset + period * skipped_periods
        lag_time = base_time[:, None] - offset[..., None]
        if index.data.zones is not None:
            # A lag of whole days keeps the local time of day across daylight saving transitions.
            observation_index = queries.observation_index[:, None]
            local_base_time = to_local_time(index.data, observation_index, base_time)
            local_lag_time = to_local_time(index.data, observation_index[:, None], lag_time)
            local_offset = local_base_time[:, None] - local_lag_time
            lag_time += (local_offset - offset[..., None]).round() * (period % SECONDS_PER_DAY == 0)[:, None]
        return lag_time


def get_max_seasonal_offset(bidirectional: bool, seasonal_periods: list[float]) -> float:
    """Return the lookback that covers all lags of the longest seasonal period."""
    return _get_lag_counts(bidirectional).num_long_lags * max(seasonal_periods, default=0.0)


def _get_lag_counts(bidirectional: bool) -> LagCounts:
    return BIDIRECTIONAL_LAG_COUNTS if bidirectional else CAUSAL_LAG_COUNTS


def _choose_seasonal_lags(
    bidirectional: bool, lookback: float, time_unit: float, periods: list[float]
) -> list[SeasonalLag]:
    """Return the distinct lags within `lookback` of `periods`, which are sorted in ascending order."""
    if not periods:
        return []
    counts = _get_lag_counts(bidirectional)
    longest_period = periods[-1]
    period_by_offset: dict[float, float] = {}
    for period in periods:
        lag_count = counts.num_long_lags if period == longest_period else counts.num_short_lags
        offsets = [period * multiple for multiple in range(1, 1 + lag_count)]
        if not bidirectional and period != longest_period:
            offsets.append(period + longest_period)  # the first lag, one longest period earlier
        period_by_offset |= {offset: period for offset in offsets if offset <= lookback}
    block_size = int(1 + periods[0] / time_unit / BLOCKS_PER_PERIOD)
    return [
        SeasonalLag(sign * offset, period, block_size)
        for sign in ((1, -1) if bidirectional else (1,))
        for offset, period in period_by_offset.items()
    ]


def _find_block_pairs(
    index: SeriesIndex,
    span: tuple[np.ndarray, np.ndarray],
    variate: np.ndarray,
    time: np.ndarray,
    block_size: np.ndarray | int,
) -> LagBlocks:
    """Find the block before and the block after each `[Q, ...]` time within `span`, interleaved."""
    split_row = index.search_after(*span, time)
    min_row, max_row = (bound.reshape(-1, *[1] * (time.ndim - 1)) for bound in span)
    first_row = np.maximum(split_row - block_size, min_row)
    stop_row = np.where(np.isnan(time), split_row, np.minimum(split_row + block_size, max_row))
    shape = (len(time), 2 * int(np.prod(time.shape[1:])))
    return LagBlocks(
        start=np.stack([first_row, split_row], axis=-1).reshape(shape),
        stop=np.stack([split_row, stop_row], axis=-1).reshape(shape),
        variate=variate,
        reference_time=time.repeat(2).reshape(shape),
    )

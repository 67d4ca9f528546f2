"""Training examples of a forecaster: random forecast origins in a window, and the targets after each."""

from dataclasses import dataclass

import numpy as np

from cograph.data import Points
from cograph.data.points import searchsorted_spans
from cograph.features.queries import make_forecast_queries
from cograph.features.series_index import SeriesIndex
from cograph.features.variates import VariateSpec
from cograph.sampling.regions import Regions
from cograph.sampling.targets import Targets, concatenate_targets, sample_non_events
from cograph.sampling.windows import DURATION_TOLERANCE, get_target_span_size

LONG_RANGE_PROBABILITY = 0.12  # that an origin's targets lie beyond the horizon
MAX_ORIGINS_PER_WINDOW = 32
SHORT_OBSERVATION_HORIZONS = 4
SHORT_OBSERVATION_CONCENTRATION = 3.0  # of the symmetric beta distribution of its origins


@dataclass(frozen=True, kw_only=True)
class ForecastOriginSampler:
    """Samples several origins in each window, which share one causal pass of the encoder.

    Attributes:
        spec: The variates to forecast.
        horizon: The maximum lead time of most targets.
        max_lead_time: The maximum lead time of long-range targets.
        window_size: The number of points that the encoder receives for a forecast.
        queries_per_point: The intended number of targets for each point of a target span.
        queries_per_origin: The expected number of targets of one origin.
        max_queries_per_variate: The maximum number of targets for each origin and variate.
    """

    spec: VariateSpec
    horizon: float
    max_lead_time: float
    window_size: int
    queries_per_point: float
    queries_per_origin: float
    max_queries_per_variate: int

    def sample_windows(
        self, index: SeriesIndex, regions: Regions, rng: np.random.Generator
    ) -> tuple[Points, Targets]:
        """Sample one window in each region, which ends at its last origin, and the targets."""
        data = index.data
        time = data.storage.time
        observation_start, observation_stop = data.get_spans(regions.observation_index)
        # The last point before a region can be an origin too.
        origin_regions = regions._replace(start=np.maximum(regions.start - 1, observation_start))
        start, stop = origin_regions.sample_spans(get_target_span_size(self.window_size), rng)
        size = stop - start
        origin_counts = np.ceil(self.queries_per_point * size / self.queries_per_origin)
        window_index = np.arange(len(start)).repeat(origin_counts.clip(1, MAX_ORIGINS_PER_WINDOW).astype(int))

        # Near the ends of a short observation there is little history or little to predict.
        is_short = (
            time[observation_stop - 1] - time[observation_start] < SHORT_OBSERVATION_HORIZONS * self.horizon
        )
        concentration = np.where(is_short, SHORT_OBSERVATION_CONCENTRATION, 1.0)[window_index]
        offset = (size[window_index] * rng.beta(concentration, concentration)).astype(np.int64)
        origin = time[start[window_index] + offset]
        targets = self._sample_targets(index, regions, window_index, origin, rng)

        last_origin = np.full(len(start), -np.inf)
        np.maximum.at(last_origin, window_index, origin)
        window_start = np.maximum(observation_start, start - self.window_size // 2)
        window_stop = searchsorted_spans(time, start, observation_stop, last_origin)
        return index.inputs.encode_variates(data.storage.take_spans(window_start, window_stop)), targets

    def _sample_targets(
        self,
        index: SeriesIndex,
        regions: Regions,
        window_index: np.ndarray,
        origin: np.ndarray,
        rng: np.random.Generator,
    ) -> Targets:
        """Sample points and non-events after each `origin`, whose region is given by `window_index`."""
        observation_index = regions.observation_index[window_index]
        region_end = regions.end_time[window_index]
        is_long_range = rng.random(len(origin)) < LONG_RANGE_PROBABILITY
        is_long_range &= region_end - origin > self.horizon * DURATION_TOLERANCE
        start_time = origin + is_long_range * self.horizon * DURATION_TOLERANCE
        lead_time = np.where(is_long_range, self.max_lead_time, self.horizon)
        end_time = np.minimum(origin + lead_time * DURATION_TOLERANCE, region_end)

        def make_targets(
            origin_index: np.ndarray,
            time: np.ndarray,
            variate: np.ndarray,
            value: np.ndarray,
            weight: np.ndarray,
        ) -> Targets:
            queries = make_forecast_queries(
                observation_index[origin_index], time, variate, origin[origin_index]
            )
            return Targets(window_index[origin_index], queries, value, weight)

        non_events = sample_non_events(self.spec, start_time, end_time, rng)
        zeros = np.zeros(len(non_events.time))
        negatives = make_targets(
            non_events.interval_index, non_events.time, non_events.variate, zeros, non_events.weight
        )
        name_mask = self.spec.get_target_name_mask(index.preprocessor)
        bounds = np.stack([start_time, end_time], axis=1)
        origin_index, rows, stratum_size = index.sample_rows(
            observation_index, name_mask, bounds, self.max_queries_per_variate, rng
        )
        variate, value = index.decode_rows(rows)
        weight = np.where(self.spec.is_event[variate], stratum_size, 1.0)
        positives = make_targets(origin_index, index.time[rows], variate, value, weight)
        return concatenate_targets([positives, negatives])

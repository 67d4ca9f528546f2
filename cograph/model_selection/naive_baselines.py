"""The naive predictions with which a backtest compares the model."""

import numpy as np
import pandas as pd

from cograph.features.lags import LagFeatureExtractor, SeasonalLag
from cograph.features.queries import ValueQueries
from cograph.features.residual_scales import interpolate_nearest
from cograph.features.series_index import SeriesIndex
from cograph.features.variates import VariateSpec, get_rate_interval

SEASONAL_LAG_COUNT = 3  # the periods that are searched for a point at the query's phase
PHASE_TOLERANCE = 1 / 48  # as a fraction of the period
PHASE_TOLERANCE_RANGE = (1, 8)  # bounds it, in the preprocessor's time unit


def predict_naive(
    spec: VariateSpec, index: SeriesIndex, queries: ValueQueries, bidirectional: bool
) -> np.ndarray:
    """Predict the last value, or if `bidirectional` the linear interpolation.

    Events, and variates without points, get their training mean.
    """
    extractor = LagFeatureExtractor(
        bidirectional, lookback=np.inf, block_edges=[0, 1], seasonal_lags=[], future_covariates=[]
    )
    value = interpolate_nearest(
        extractor.extract_features(index, queries, spec.support), extractor.layout
    ).value
    base_rates = spec.base_rates * np.where(spec.is_event, get_rate_interval(index.preprocessor), 1)
    means = np.where(spec.is_continuous, index.preprocessor.scaler.center, base_rates)
    return np.where(np.isnan(value) | spec.is_event[queries.variate], means[queries.variate], value)


def predict_seasonal_naive(
    spec: VariateSpec, index: SeriesIndex, queries: ValueQueries, periods: list[float], table: pd.DataFrame
) -> np.ndarray:
    """Predict the latest value at the same phase, with the period of lowest MAE for each variate.

    `table` is the backtest of `queries`. Its `last_value` is used where there is no such value.
    """
    candidates = np.stack([_find_seasonal_values(index, queries, period) for period in periods], axis=1)
    needs_fallback = np.isnan(candidates) | spec.is_event[queries.variate][:, None]
    candidates = np.where(needs_fallback, table[["last_value"]], candidates)
    absolute_errors = pd.DataFrame(abs(candidates - table[["value"]].to_numpy()))
    mean_errors = absolute_errors.groupby(table["variate"]).transform("mean")
    return candidates[np.arange(len(candidates)), mean_errors.to_numpy().argmin(axis=1)]


def _find_seasonal_values(index: SeriesIndex, queries: ValueQueries, period: float) -> np.ndarray:
    """Return the value nearest to each query's phase in the latest period that has one, or NaN."""
    lags = [SeasonalLag(period * (1 + count), period, block_size=1) for count in range(SEASONAL_LAG_COUNT)]
    extractor = LagFeatureExtractor(
        bidirectional=False, lookback=np.inf, block_edges=[0], seasonal_lags=lags, future_covariates=[]
    )
    features = extractor.extract_features(index, queries)
    # The axes are the query, the lag, the base time (of which 0 is the query time), and before or after.
    shape = (-1, SEASONAL_LAG_COUNT, 2, 2)
    value = features.value.reshape(shape)[:, :, 0]
    distance = np.nan_to_num(abs(features.lag.reshape(shape)[:, :, 0]), nan=np.inf)
    nearest_value = np.take_along_axis(value, distance.argmin(axis=2, keepdims=True), axis=2).squeeze(2)
    tolerance = np.clip(
        PHASE_TOLERANCE * period / index.preprocessor.time_scaler.time_scale, *PHASE_TOLERANCE_RANGE
    )
    is_match = distance.min(axis=2) < tolerance
    latest_match = nearest_value[np.arange(len(nearest_value)), is_match.argmax(axis=1)]
    return np.where(is_match.any(axis=1), latest_match, np.nan)

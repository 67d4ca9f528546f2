"""The weighted mean of the network's forecast and a statistical one.

A network that is trained on a short series extrapolates poorly, and exponential smoothing knows nothing of
other variates. The validation errors decide between them for each variate.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy.special import softmax

from cograph.features.decomposition import EPSILON
from cograph.features.queries import ValueQueries
from cograph.features.series_index import SeriesIndex
from cograph.features.statistical_forecast import StatisticalForecaster, StatisticalForecasts

CANDIDATE_WEIGHTS = np.linspace(0, 1, 21)
# The prior log-odds of a weight of 1 against 0, for a variate with few and with many validation targets.
PRIOR_LOG_ODDS = (6.0, -6.0)
PRIOR_TARGET_COUNTS = (100, 3_000)
EVIDENCE_PER_TARGET = 0.5  # forecasts of nearby targets have correlated errors
ROUNDING_MARGIN = 0.05  # a weight this close to 0 or 1 is rounded
SPREAD_PRIOR_COUNT = 20  # with this many targets, a spread is shrunk halfway to 1
MIN_SPREAD = 0.1
MAX_USEFUL_SPREAD = 0.99  # on large data, a smaller gain is not worth computing the statistical forecast
MAX_FIT_HISTORIES = 3_000  # divided among the variates
MIN_HISTORIES_PER_VARIATE = 250


class StatisticalTerm(NamedTuple):
    """The statistical part of `Q` forecasts."""

    weight: np.ndarray
    value: np.ndarray  # 0 where there is no statistical forecast
    spread: np.ndarray  # multiplies the distances of the quantiles from the point prediction

    def combine(self, predictions: np.ndarray, is_non_negative: np.ndarray) -> np.ndarray:
        """Combine with the network's `[Q, 1 + levels]` point predictions and quantiles.

        Where the `[Q]` mask `is_non_negative` is true, a low quantile rises only in proportion to its size.
        So one that is 0, as for intermittent demand, stays 0.
        """
        point = predictions[:, :1]
        weight = self.weight[:, None]
        spread = self.spread[:, None]
        combined = (1 - weight) * point + weight * self.value[:, None] + spread * (predictions - point)
        is_damped = is_non_negative[:, None] & (spread > 0) & (point > 0) & (combined > predictions)
        fraction = np.divide(predictions, point, out=np.ones_like(combined), where=is_damped).clip(0, 1)
        return np.where(fraction < 1, predictions + fraction * (combined - predictions), combined)


class LinearTerm(NamedTuple):
    """The statistical part of one forecast, and its gradient for `rows` of a `SeriesIndex`."""

    weight: float
    value: float
    rows: np.ndarray
    gradient: np.ndarray

    @classmethod
    def create_empty(cls) -> Self:
        """Return the term of a prediction that has no statistical part."""
        return cls(weight=0.0, value=0.0, rows=np.zeros(0, np.int64), gradient=np.zeros(0))


@dataclass(frozen=True)
class ForecastCombination:
    """A statistical forecaster, and its weight in each variate's forecasts.

    Attributes:
        forecaster: Computes the statistical forecasts.
        weights: `[V, 2]` the weight in open phases, and that in closed phases, where the forecast is 0.
        spreads: `[V]` the factor by which the network's prediction intervals narrow in open phases.
    """

    forecaster: StatisticalForecaster
    weights: np.ndarray
    spreads: np.ndarray

    @classmethod
    def fit(
        cls,
        forecaster: StatisticalForecaster,
        variate_mask: np.ndarray,
        queries: ValueQueries,
        forecasts: StatisticalForecasts,
        *,
        prediction: np.ndarray,
        target: np.ndarray,
        sample_weight: np.ndarray,
    ) -> Self:
        """Fit the weights of the variates in the `[V]` `variate_mask` on `Q` validation queries.

        Args:
            forecaster: The source of `forecasts`.
            variate_mask: The other variates get a weight of 0.
            queries: The validation queries, which may repeat a target.
            forecasts: Their statistical forecasts, which may be missing.
            prediction: `[Q]` the network's point predictions.
            target: `[Q]` the true values.
            sample_weight: `[Q]` the weight of each squared error.
        """
        table = pd.DataFrame(
            {
                "variate": queries.variate,
                "is_closed": forecasts.is_closed,
                "observation": queries.observation_index,
                "time": queries.time,
                # The zeros of an intermittent series say little about its mean.
                "is_informative": (target != 0) | forecasts.is_closed,
                "network_error": (prediction - target) * np.sqrt(sample_weight),
                "statistical_error": (forecasts.value - target) * np.sqrt(sample_weight),
            }
        )
        # The more data there is, the more likely the network is to be the better forecaster.
        targets = table[table["is_informative"]].drop_duplicates(["variate", "observation", "time"])
        target_counts = np.bincount(targets["variate"], minlength=len(variate_mask))
        log_odds = np.interp(np.log1p(target_counts), np.log(PRIOR_TARGET_COUNTS), PRIOR_LOG_ODDS)
        weights = np.tile([_estimate_weight(table[:0], PRIOR_LOG_ODDS[0]), 1.0], (len(variate_mask), 1))
        weights[target_counts > PRIOR_TARGET_COUNTS[0], 0] = 0  # unless its histories are long enough
        spreads = np.ones(len(variate_mask))
        for (variate, is_closed), rows in table.dropna().groupby(["variate", "is_closed"]):
            if is_closed:
                weights[variate, 1] = _estimate_weight(rows, PRIOR_LOG_ODDS[0])
                continue
            weight = _estimate_weight(rows, log_odds[variate])
            spread = _estimate_spread(rows, weight)
            is_useless = spread > MAX_USEFUL_SPREAD and log_odds[variate] < 0
            weights[variate, 0] = 0 if is_useless else weight
            spreads[variate] = spread
        # A variate that never had a closed phase needs no search for one, unless it is smoothed anyway.
        had_closed_phase = np.isin(np.arange(len(weights)), table["variate"][table["is_closed"]])
        is_used = variate_mask & (had_closed_phase | (weights[:, 0] > 0))
        return cls(forecaster, weights * is_used[:, None], spreads)

    @property
    def variate_mask(self) -> np.ndarray:
        """`[V]` the variates whose forecasts have a statistical part."""
        return np.any(self.weights > 0, axis=1)

    def compute_term(self, index: SeriesIndex, queries: ValueQueries) -> StatisticalTerm:
        """Return the statistical part of the forecast of each query."""
        forecasts = predict_selected(self.forecaster, index, queries, self.variate_mask[queries.variate])
        return self.weigh_forecasts(queries, forecasts)

    def linearize_term(self, index: SeriesIndex, query: ValueQueries) -> LinearTerm:
        """Return the statistical part of one query's forecast."""
        term = self.compute_term(index, query)
        if not term.weight[0]:
            return LinearTerm.create_empty()
        return LinearTerm(term.weight[0], term.value[0], *self.forecaster.compute_gradient(index, query))

    def weigh_forecasts(self, queries: ValueQueries, forecasts: StatisticalForecasts) -> StatisticalTerm:
        """Return `compute_term` for `forecasts` that are already computed."""
        weight = self.weights[queries.variate, forecasts.is_closed.astype(np.int64)]
        weight = weight * ~np.isnan(forecasts.value)
        spread = np.where(weight > 0, self.spreads[queries.variate], 1)
        spread = np.where(forecasts.is_closed, 1 - weight, spread)
        return StatisticalTerm(weight, np.nan_to_num(forecasts.value), spread)


def sample_histories(queries: ValueQueries, variate_mask: np.ndarray) -> np.ndarray:
    """Return the `[Q]` mask of the queries at a bounded number of random origins of each selected variate."""
    keys = pd.DataFrame(
        {"variate": queries.variate, "observation": queries.observation_index, "origin": queries.mask_start}
    )
    quota = max(MIN_HISTORIES_PER_VARIATE, MAX_FIT_HISTORIES // max(variate_mask.sum(), 1))
    sample = keys.drop_duplicates().sample(frac=1, random_state=0).groupby("variate").head(quota)
    return variate_mask[queries.variate] & pd.MultiIndex.from_frame(keys).isin(
        pd.MultiIndex.from_frame(sample)
    )


def predict_selected(
    forecaster: StatisticalForecaster, index: SeriesIndex, queries: ValueQueries, mask: np.ndarray
) -> StatisticalForecasts:
    """Return the statistical forecasts, with NaN for the queries outside the `[Q]` `mask`."""
    forecasts = StatisticalForecasts(
        np.full(queries.num_queries, np.nan), np.zeros(queries.num_queries, bool)
    )
    rows = np.flatnonzero(mask)
    forecasts.value[rows], forecasts.is_closed[rows] = forecaster.predict(index, queries.select(rows))
    return forecasts


def _estimate_weight(rows: pd.DataFrame, prior_log_odds: float) -> float:
    """Return the posterior mean of the statistical forecast's weight, for normal errors."""
    log_errors = np.log(_sum_squared_errors(rows, CANDIDATE_WEIGHTS))
    log_likelihood = -EVIDENCE_PER_TARGET * _count_targets(rows) / 2 * log_errors
    weight = float(softmax(log_likelihood + prior_log_odds * CANDIDATE_WEIGHTS) @ CANDIDATE_WEIGHTS)
    return weight if ROUNDING_MARGIN < weight < 1 - ROUNDING_MARGIN else round(weight)


def _estimate_spread(rows: pd.DataFrame, weight: float) -> float:
    """Return the combination's RMSE relative to the network's, shrunk to 1, and at most 1."""
    network_error, combined_error = _sum_squared_errors(rows, np.array([0, weight]))
    target_count = _count_targets(rows)
    exponent = target_count / (target_count + SPREAD_PRIOR_COUNT) / 2
    return float(np.clip((combined_error / network_error) ** exponent, MIN_SPREAD, 1))


def _sum_squared_errors(rows: pd.DataFrame, weights: np.ndarray) -> np.ndarray:
    """Return the positive sum of the combination's squared errors, for each of `weights`."""
    errors = rows[["network_error", "statistical_error"]].to_numpy()
    mixtures = np.stack([1 - weights, weights])
    return (mixtures * (errors.T @ errors @ mixtures)).sum(0).clip(min=EPSILON)


def _count_targets(rows: pd.DataFrame) -> int:
    return len(rows[rows["is_informative"]].drop_duplicates(["observation", "time"]))

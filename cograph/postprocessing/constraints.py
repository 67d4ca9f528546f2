"""Projection of predictions onto the support of their variates.

A property that was inferred from the training data applies to a query only while the points that the query
may use agree with it. So a temperature that was positive all summer is forecast below 0 in winter.
"""

from collections.abc import Callable

import numpy as np
import pandas as pd

from cograph.data.points import expand_spans
from cograph.features.queries import ValueQueries
from cograph.features.series_index import SeriesIndex
from cograph.features.support import MAX_REVERSAL_FRACTION, VariateSupport, compute_change_signs

MAX_KNOTS = 256  # between two points of a monotonic variate, or beyond its first or last point

PredictValues = Callable[[ValueQueries], np.ndarray]


def predict_within_support(
    support: VariateSupport,
    index: SeriesIndex,
    queries: ValueQueries,
    predict: PredictValues,
    *,
    max_distance: float,
    is_mean: bool,
) -> np.ndarray:
    """Return the `[Q, 1 + levels]` point predictions and quantiles of `predict`, within `support`.

    Args:
        support: The support of each variate.
        index: The histories.
        queries: Forecast queries, or unmasked ones.
        predict: Computes the unconstrained predictions.
        max_distance: How far beyond its first or last point a monotonic variate is extrapolated.
        is_mean: Whether the point prediction is a mean, which is not rounded for an integer variate.
    """
    variate = queries.variate
    start, stop = index.find_spans(queries.observation_index, variate)
    past_stop = index.search_after(start, stop, queries.mask_start)
    stop = np.where(np.isinf(queries.mask_end), past_stop, stop)

    def count_rows(row_mask: np.ndarray) -> np.ndarray:
        rows = np.flatnonzero(row_mask)
        return rows.searchsorted(stop) - rows.searchsorted(start)

    predictions = predict(queries)
    direction = support.direction[variate]
    if direction.any():
        signs = compute_change_signs(index)
        change_counts = count_rows(signs != 0)
        reversal_counts = np.where(direction > 0, count_rows(signs < 0), count_rows(signs > 0))
        is_monotonic = (direction != 0) & (stop > start)
        is_monotonic &= reversal_counts <= np.ceil(MAX_REVERSAL_FRACTION * change_counts)
        # Between two points, a reversal is a reset, across which nothing is known.
        is_interior = (start < past_stop) & (past_stop < stop)
        is_monotonic[is_interior] &= signs[past_stop[is_interior]] != -direction[is_interior]
        rows = np.flatnonzero(is_monotonic)
        if len(rows):
            spans = np.stack([start, past_stop, stop])[:, rows]
            predictions[rows] = _predict_monotonic(
                index, queries.select(rows), direction[rows], spans, predict, max_distance
            )

    if support.is_integer[variate].any():
        is_integer = support.is_integer[variate] & (count_rows(index.value != index.value.round()) == 0)
        columns = slice(1 if is_mean else 0, None)
        predictions[is_integer, columns] = predictions[is_integer, columns].round()

    is_inferred = ~support.is_declared[variate]
    is_circular = support.is_circular[variate]
    lower = np.where(is_circular, predictions[:, 0] - support.periods[variate] / 2, support.lower[variate])
    upper = np.where(is_circular, predictions[:, 0] + support.periods[variate] / 2, support.upper[variate])
    # The inferred bounds are 0 below, and 1 above.
    if (is_inferred & np.isfinite(lower)).any():
        lower[is_inferred & (count_rows(index.value < 0) > 0)] = -np.inf
    if (is_inferred & np.isfinite(upper)).any():
        upper[is_inferred & (count_rows(index.value > 1) > 0)] = np.inf
    predictions = predictions.clip(lower[:, None], upper[:, None]) + 0.0  # the sum turns -0.0 into 0.0
    return support.wrap_values(predictions, variate[:, None])


def _predict_monotonic(
    index: SeriesIndex,
    queries: ValueQueries,
    direction: np.ndarray,
    spans: np.ndarray,
    predict: PredictValues,
    max_distance: float,
) -> np.ndarray:
    """Interpolate the running maximum of predictions at evenly spaced knots.

    The knots begin at an anchor, which is the point before the query or else the one after it. They depend
    only on the history, so that the predictions are monotonic in time however the queries are batched.

    Args:
        index: The histories.
        queries: `Q` queries whose series have a usable point.
        direction: `[Q]` 1 or -1.
        spans: `[3, Q]` the first usable row, the first row after the query, and the stop of the usable rows.
        predict: Computes the unconstrained predictions.
        max_distance: The length of the knots' range on a side that has no further point.
    """
    start, past_stop, stop = spans
    has_past = past_stop > start
    is_interior = has_past & (past_stop < stop)
    is_forecast = np.isinf(queries.mask_end)
    anchor_row = past_stop - has_past
    next_row = anchor_row + is_interior
    anchor_time = np.where(is_forecast, queries.mask_start, index.time[anchor_row])
    time_sign = np.where(has_past, 1, -1)
    length = np.where(is_interior, index.time[next_row] - anchor_time, max_distance)
    interval_count = (length / index.preprocessor.time_scaler.time_scale).round().clip(2, MAX_KNOTS)
    step = time_sign * length / interval_count
    position = ((queries.time - anchor_time) / step).clip(0, interval_count)

    # The queries of a group share their knots, of which only those up to the furthest query are needed.
    keys = pd.DataFrame({"row": anchor_row, "time": anchor_time, "step": step})
    group = keys.groupby(list(keys), sort=False).ngroup().to_numpy()
    _, first_queries = np.unique(group, return_index=True)
    knot_counts = pd.Series(position).groupby(group).max().to_numpy().astype(np.int64) + 2
    knot_source = first_queries.repeat(knot_counts)
    knot_rank = expand_spans(np.zeros_like(knot_counts), knot_counts)
    knot_time = anchor_time[knot_source] + knot_rank * step[knot_source]
    is_forecast_knot = is_forecast[knot_source]
    knots = queries.select(knot_source)._replace(
        time=knot_time,
        mask_start=np.where(is_forecast_knot, anchor_time[knot_source], knot_time),
        mask_end=np.where(is_forecast_knot, np.inf, knot_time),
    )

    value_sign = (direction * time_sign)[:, None]
    anchor_value = index.value[anchor_row, None]
    max_progress = np.where(is_interior[:, None], abs(index.value[next_row, None] - anchor_value), np.inf)
    progress = (predict(knots) - anchor_value[knot_source]) * value_sign[knot_source]
    progress = progress.clip(0, max_progress[knot_source])
    progress[knot_time == index.time[anchor_row[knot_source]]] = 0
    progress = pd.DataFrame(progress).groupby(knot_source).cummax().to_numpy()

    left_knot = (knot_counts.cumsum() - knot_counts)[group] + position.astype(np.int64)
    increment = (progress[left_knot + 1] - progress[left_knot]) * (position % 1)[:, None]
    return anchor_value + value_sign * (progress[left_knot] + increment)

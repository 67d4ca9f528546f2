"""The backend that keeps each id's recent readings, and predicts from them as for a batch."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from cograph.data import Observations, QueryTimes, expand_queries
from cograph.inference.imputation import ImputationPredictor
from cograph.inference.predictor import Predictor
from cograph.inference.supervised import SupervisedPredictor
from cograph.streaming import retention
from cograph.streaming.backend import IdState, IdUpdate, Predictions
from cograph.streaming.readings import ReadingConverter, concatenate_readings, take_readings


class BufferBackend:
    """A `StreamBackend` for any model.

    Args:
        predictor: The model and its options.
        quantiles: The levels that a forecaster also predicts, or None.
    """

    name = "buffer 1"
    readable_names: tuple[str, ...] = (name,)

    def __init__(self, predictor: Predictor[Any], quantiles: np.ndarray | None = None) -> None:
        # The checks of a batch judge all its ids together, so a stream applies them to each id instead.
        self.predictor: Any = type(predictor)(predictor.model, replace(predictor.options, check_data=False))
        self.quantiles = quantiles
        self.converter = ReadingConverter(predictor.model)

    def advance_states(self, updates: list[IdUpdate], last_only: bool) -> tuple[Predictions, list[IdState]]:
        """Predict from each id's buffer, and then trim the buffers."""
        data = self.converter.build_observations(updates)
        table = self._predict_table(data, [update.get_query_times(last_only) for update in updates])
        states = [update.state for update in updates]
        for index, state in enumerate(states):
            if len(state.readings["time"]) > retention.LATE_POINT_COUNT:
                states[index] = self._trim_state(data[[index]], state)
        return Predictions.from_table(table), states

    def _predict_table(self, data: Observations, query_times: list[np.ndarray]) -> pd.DataFrame:
        """Return the predictions at the times of each observation, or a forecaster's from their ends."""
        predictor = self.predictor
        if isinstance(predictor, SupervisedPredictor):
            observation_index = np.repeat(np.arange(len(data)), list(map(len, query_times)))
            queries = QueryTimes(observation_index.astype(np.int64), np.concatenate([[], *query_times]))
            return predictor.predict_table(expand_queries(data, queries))
        if isinstance(predictor, ImputationPredictor):
            table = predictor.score_anomalies(data, None)
            first_times = np.array([times.min(initial=np.inf) for times in query_times])
            first_time = first_times[pd.Index(data.ids).get_indexer(table["id"])]
            is_queried = np.isfinite(first_time)
            is_queried[is_queried] = table["time"][is_queried] >= data.decode_times(first_time[is_queried])
            return table[is_queried]
        return pd.concat(predictor.iter_grid_forecasts(data, None, None, self.quantiles), ignore_index=True)

    def _trim_state(self, data: Observations, state: IdState) -> IdState:
        """Return `state` without the readings that are no longer needed. `data` holds them merged."""
        points = data.get_points()
        plan = retention.plan_retention(self.predictor.model, points)
        if plan is None or plan.watermark <= state.watermark:
            return state
        # Readings that can still be repeated stay unmerged, because a mean depends on their number.
        (merged,) = self.converter.split_points(data)
        closed = take_readings(merged, plan.is_kept & (points.time <= plan.watermark))
        unmerged = take_readings(state.readings, state.readings["time"] > plan.watermark)
        return state._replace(readings=concatenate_readings([closed, unmerged]), watermark=plan.watermark)

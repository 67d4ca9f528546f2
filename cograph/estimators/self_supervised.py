"""The parameters and methods that the forecaster and the imputer share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from torch_geometric.data import Batch

from cograph.data import Observations
from cograph.data.labeled import LabeledDataset
from cograph.estimators.base import CoFormerEstimator
from cograph.estimators.declarations import parse_support_declarations
from cograph.explain.values import explain_values
from cograph.inference.values import ValuePredictor
from cograph.io.parsing.durations import Duration, parse_duration
from cograph.tasks.self_supervised import SelfSupervisedTask, make_unlabeled_dataset


@dataclass(repr=False, eq=False, kw_only=True)
class SelfSupervisedEstimator(CoFormerEstimator):
    """The base of the estimators that predict the values of variates, and need no labels.

    Args:
        lookback: How far from a query the points of its variate are used: a number in the data's unit of
            time, or a duration such as `"14 days"`. The nearest point is used at any distance. The default
            covers 64 typical time deltas between points and two of the longest seasonal period, or for a
            forecaster six of them and four horizons. It never exceeds the longest training observation.
        bounds: The lower and upper bound of variates, as in `{"humidity": (0, 100)}`, with None for no bound.
            They replace the bounds that are inferred from the training data.
        angles: The names of the variates that are angles in degrees, or a dict of names and periods.
    """

    lookback: Duration | None = None
    bounds: Mapping[Any, tuple[float | None, float | None]] | None = None
    angles: str | Sequence[Any] | Mapping[Any, float | None] | None = None

    @property
    def cycles_(self) -> list[float]:
        """The detected seasonal periods, shortest first, in the data's unit of time or in seconds.

        There are at most three, and each repeats at least three times within one observation.
        """
        return list(self._get_model().task.seasonal_periods)

    @property
    def lookback_(self) -> float:
        """The lookback that the model uses, in the data's unit of time or in seconds."""
        return self._get_model().task.lag_extractor.lookback

    def get_predictor(self) -> ValuePredictor[Any]:
        """Return the object that runs `model_` with this estimator's current options, such as `device`."""
        raise NotImplementedError

    def fit(
        self,
        data: Observations,
        y: Any = None,
        groups: Any = None,
        validation: Observations | None = None,
        sample_weight: Any = None,
    ) -> Self:
        """Train the model, with early stopping and quantile calibration on validation data.

        Args:
            data: The training observations.
            y: Ignored, as are the labels of `data`. The targets are sampled from the points.
            groups: `[G]` groups that the validation split must not divide. The default is `data.groups`.
            validation: The validation observations. By default, some of `data` are held out. If there are
                fewer than ten, or only one group, time ranges of each observation are held out.
            sample_weight: `[G]` non-negative weights. An observation of weight 0 is dropped.

        Returns:
            The fitted estimator.

        Raises:
            InputError: If a parameter is invalid, or no training targets can be sampled from `data`.
        """
        return self._fit(data, None, groups, validation, sample_weight)

    def predict(self, history: Observations, queries: Any, quantiles: ArrayLike | None = None) -> np.ndarray:
        """Predict the value of a variate at a time, for each query.

        The prediction of a continuous variate is its mean for a forecaster, and its median for an imputer.
        Predictions and quantiles respect the variate's support, but the mean of integers is not rounded. The
        prediction of an event is its rate in an hour, or in one unit of numeric times. That of a categorical
        variate is the probability of one state. No prediction depends on the other queries.

        Args:
            history: The observed points.
            queries: A table or file of id, time and variate, with times on the history's time axis. A query
                for a categorical variate names its state in the column `state`.
            quantiles: Levels strictly between 0 and 1, in any order. The resulting quantiles never cross,
                and are NaN unless the variate is continuous.

        Returns:
            The `[Q]` point predictions or, with `quantiles`, the `[Q, len(quantiles)]` quantiles.

        Raises:
            InputError: If a query's id is not in the history, or its variate is not a target. For a
                forecaster, also if its time is not after the history's last point, or is further from it
                than four horizons or the longest training observation.
        """
        return self.get_predictor().predict(history, queries, quantiles)

    def explain(self, history: Observations, queries: Any) -> pd.DataFrame:
        """Attribute each prediction to the points and static columns, by integrated gradients.

        Args:
            history: The observed points.
            queries: As for `predict`.

        Returns:
            The table of a regressor's `explain`, with each query's time as `query_time` and its variate as
            `explained`. It lists the points that the prediction uses, including distant seasonal lags. The
            contributions are in the variate's unit, or in log-odds for a state and log-rate for an event.
            They sum to the prediction before it is projected onto the variate's support.

        Raises:
            InputError: For the queries that `predict` rejects.
        """
        return explain_values(self.get_predictor(), history, queries)

    def score(self, data: Observations, y: Any = None, sample_weight: Any = None) -> float:
        """Score the predictions of `backtest`. Higher is better, and 1 is perfect.

        Args:
            data: The observations to backtest.
            y: Ignored.
            sample_weight: `[G]` the weight of each observation.

        Returns:
            1 minus the mean squared error divided by the training variance, averaged over variates. States
            and events use the variance of the backtest's values.
        """
        return self.get_predictor().score(data, sample_weight)

    def to_batch(self, data: Observations, queries: Any = None) -> Batch:
        """Build the input of `network_`.

        Args:
            data: The observed points.
            queries: As for `predict`. With None, the batch has the last window of each observation.

        Returns:
            A batch with one graph for each window, whose query nodes are sorted by window.
        """
        return self.get_predictor().to_batch(data, queries)

    def _create_task(
        self, data: Observations, y: Any, groups: np.ndarray | None, sample_weight: Any
    ) -> tuple[SelfSupervisedTask, LabeledDataset]:
        lookback = (
            None if self.lookback is None else parse_duration(self.lookback, data.time_kind, "lookback")
        )
        task = self._create_unfitted_task(data.time_kind, lookback)
        task.declarations = parse_support_declarations(self.bounds, self.angles)
        return task, make_unlabeled_dataset(data, sample_weight, groups).drop_held_out()

    def _create_unfitted_task(self, time_kind: str, lookback: float | None) -> SelfSupervisedTask:
        """Return the task with this estimator's parameters, for data with times of `time_kind`."""
        raise NotImplementedError

"""The estimator that forecasts any variate at any future time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import pandas as pd
from numpy.typing import ArrayLike

from cograph.data import Observations
from cograph.errors import InputError
from cograph.estimators.docstrings import inherit_parameter_docs
from cograph.estimators.self_supervised import SelfSupervisedEstimator
from cograph.inference.forecasting import ForecastPredictor
from cograph.inference.values import DEFAULT_BACKTEST_QUANTILES
from cograph.io.context import to_name_list
from cograph.io.parsing.durations import Duration, parse_duration, parse_month_count
from cograph.tasks.forecasting import ForecastingTask


@inherit_parameter_docs
@dataclass(repr=False, eq=False)
class CoFormerForecaster(SelfSupervisedEstimator):
    """Probabilistic forecasts in the data's units, learned from random forecast origins.

    The quantiles are calibrated on validation data for each variate and lead time. Each variate's prediction
    interval is then rescaled by its coverage over the history's last 14 horizons. Horizons count only after
    the end of the long training observations, and after the first eight of a history.

    A variate without points is forecast from the other variates and the static features. A history without
    points is forecast from the static features, with a lead time of one horizon. A variate that was constant
    in training, or observed only at the start, keeps its last value.

    Args:
        horizon: The lead time that the model is trained for: a number in the data's unit of time, or a
            duration such as `"24h"` for dates and elapsed times, or `"12 months"` for dates. It is required.
        variates: The names of the variates to forecast. The default is all that are not in `known`.
        known: The names of the future covariates, whose later values are rows of each history. One that was
            sampled regularly in training must have a value at each query time. A backtest omits the other
            times, with a warning.

    Example:
        >>> import cograph
        >>> data = cograph.datasets.simulate(12, num_points=10)
        >>> model = cograph.CoFormerForecaster(horizon=5, max_epochs=1, networks=1, verbose=False).fit(data)
        >>> list(model.forecast(data, quantiles=[0.1, 0.9], steps=2))
        ['id', 'time', 'variate', 'prediction', 'q0.1', 'q0.9']
    """

    horizon: Duration | None = None
    variates: str | Sequence[Any] | None = field(default=None, kw_only=True)
    known: str | Sequence[Any] | None = field(default=None, kw_only=True)

    kind: ClassVar[str] = "forecaster"

    @property
    def horizon_(self) -> float:
        """The horizon in the data's unit of time, or in seconds for dates and elapsed times."""
        return self._get_model().task.horizon

    def get_predictor(self) -> ForecastPredictor:
        """Return the object that runs `model_` with this estimator's current options, such as `device`."""
        return ForecastPredictor(self._get_model(), self._get_options())

    def forecast(
        self,
        history: Observations,
        queries: Any = None,
        quantiles: ArrayLike | None = None,
        steps: int | None = None,
        every: Duration | None = None,
    ) -> pd.DataFrame:
        """Forecast from the end of each history.

        Args:
            history: The observed points.
            queries: A table or file of id, time and variate. By default, every target variate is forecast
                for each history that has points, at the variate's frequency in the training data. A variate
                that was sampled irregularly gets 24 evenly spaced times.
            quantiles: Levels strictly between 0 and 1.
            steps: Without `queries`, the number of evenly spaced times in the horizon.
            every: Without `queries` and `steps`, the time between forecasts, counted from the origin.

        Returns:
            A table of `id`, `time`, `variate`, `prediction` and, for each quantile, a column such as `q0.1`.
            A categorical variate has a row for each state, which the column `state` names.

        Raises:
            InputError: If an argument is invalid, or for the queries that `predict` rejects.
        """
        return pd.concat(self.forecast_pieces(history, queries, quantiles, steps, every), ignore_index=True)

    def forecast_pieces(
        self,
        history: Observations,
        queries: Any = None,
        quantiles: ArrayLike | None = None,
        steps: int | None = None,
        every: Duration | None = None,
    ) -> Iterator[pd.DataFrame]:
        """Compute the table of `forecast` lazily, in consecutive chunks of bounded size.

        The arguments are those of `forecast`. This call checks them, before the first chunk is computed.
        """
        predictor = self.get_predictor()
        if queries is None:
            return predictor.iter_grid_forecasts(history, steps, every, quantiles)
        if every is not None:
            raise InputError("queries already gives the times of the forecast. Remove every or queries.")
        return predictor.iter_predictions(history, queries, quantiles)

    def predict_pieces(
        self, data: Observations, queries: Any = None, quantiles: ArrayLike | None = None
    ) -> Iterator[pd.DataFrame]:
        """Return `forecast_pieces` with its default `steps`."""
        return self.forecast_pieces(data, queries, quantiles)

    def backtest(
        self,
        data: Observations,
        quantiles: ArrayLike | None = DEFAULT_BACKTEST_QUANTILES,
        origins: Any = None,
        every: Duration | None = None,
    ) -> pd.DataFrame:
        """Forecast one horizon from each of many origins, using only the points up to it.

        Args:
            data: The observations. One that continues a long training observation should include the
                training part, which then serves only as history.
            quantiles: Levels strictly between 0 and 1, or None.
            origins: A table or file of id and time. By default, they roll back from each observation's last
                horizon, and start no earlier than the end of its training part.
            every: The time between the default origins. The default is the horizon.

        Returns:
            The table of `forecast` with the true `value`, the naive forecast `last_value`, and `origin`. A
            model with `cycles_` adds the seasonal naive forecast `last_cycle`, by the period that has the
            lowest error for the variate in this backtest.

        Raises:
            InputError: If no observation has points on both sides of an origin.
        """
        return self.get_predictor().backtest(data, quantiles, origins, every)

    def _create_unfitted_task(self, time_kind: str, lookback: float | None) -> ForecastingTask:
        return ForecastingTask(
            horizon=parse_duration(self.horizon, time_kind, "horizon"),
            horizon_months=parse_month_count(self.horizon),
            lookback=lookback,
            target_names=None if self.variates is None else to_name_list(self.variates),
            covariate_names=to_name_list(self.known),
        )

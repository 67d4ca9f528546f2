"""The estimator that imputes missing values and detects anomalies."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import pandas as pd
from numpy.typing import ArrayLike

from cograph.data import Observations
from cograph.estimators.docstrings import inherit_parameter_docs
from cograph.estimators.self_supervised import SelfSupervisedEstimator
from cograph.inference.imputation import ImputationPredictor
from cograph.inference.values import DEFAULT_BACKTEST_QUANTILES
from cograph.io.parsing.durations import Duration
from cograph.tasks.imputation import ImputationTask


@inherit_parameter_docs
@dataclass(repr=False, eq=False, kw_only=True)
class CoFormerImputer(SelfSupervisedEstimator):
    """Estimates any variate at any time, with quantiles, from earlier and later points of all variates.

    It needs no labels, so a fitted imputer also serves as a pretrained model for `start_from`.

    Example:
        >>> import numpy as np
        >>> import pandas as pd
        >>> import cograph
        >>> log = pd.DataFrame({"time": np.arange(40), "level": np.sin(np.arange(40) / 3)})
        >>> log.loc[20, "level"] = np.nan
        >>> imputer = cograph.CoFormerImputer(max_epochs=1, networks=1, verbose=False).fit(cograph.read(log))
        >>> imputer.fill(log).query("level_filled")["time"].tolist()
        [20]
    """

    kind: ClassVar[str] = "imputer"

    def get_predictor(self) -> ImputationPredictor:
        """Return the object that runs `model_` with this estimator's current options, such as `device`."""
        return ImputationPredictor(self._get_model(), self._get_options())

    def predict_pieces(
        self, data: Observations, queries: Any = None, quantiles: ArrayLike | None = None
    ) -> Iterator[pd.DataFrame]:
        """Compute a table of predictions lazily, in consecutive chunks of bounded size.

        Args:
            data: The observed points.
            queries: A table or file of id, time and variate.
            quantiles: Levels strictly between 0 and 1.

        Returns:
            Tables of `id`, `time`, `variate`, `prediction` and, for each quantile, a column such as `q0.1`.
            A categorical variate has a row for each state, which the column `state` names.
        """
        return self.get_predictor().iter_predictions(data, queries, quantiles)

    def fill(
        self, events: Any, static: Any = None, quantiles: ArrayLike | None = None, **options: Any
    ) -> pd.DataFrame:
        """Impute the missing values of a table.

        Only empty cells and missing-value markers change, and an imputed value has the type and the format of
        its variate's other cells. A categorical variate gets its most probable state, and events have no
        missing values.

        Args:
            events: A long or wide table, or its file.
            static: The static features, if the model uses any.
            quantiles: Levels strictly between 0 and 1, which add a column for each.
            **options: Options of `cograph.read`, where they differ from those of the training data.

        Returns:
            A copy of a pandas frame, with its index and dtypes, or else the rows and columns that
            `cograph.read` uses. The new column `filled` marks the imputed rows of a long table, and
            `NAME_filled` the imputed cells of each variate in a wide one.
        """
        return self.get_predictor().fill(events, static, quantiles, options)

    def resample(
        self, data: Observations, every: Duration, quantiles: ArrayLike | None = None
    ) -> pd.DataFrame:
        """Estimate every variate but events on a regular time grid. Points on the grid keep their values.

        Args:
            data: The observed points.
            every: The grid's step: a number in the data's unit of time, or a duration such as `"30min"`.
            quantiles: Levels strictly between 0 and 1, which add a column for each.

        Returns:
            A table with each multiple of `every`, long or wide as `data` was, and marked as in `fill`.
        """
        return pd.concat(self.resample_pieces(data, every, quantiles), ignore_index=True)

    def resample_pieces(
        self, data: Observations, every: Duration, quantiles: ArrayLike | None = None
    ) -> Iterator[pd.DataFrame]:
        """Compute the table of `resample` lazily, in consecutive chunks. The arguments are the same."""
        return self.get_predictor().iter_resampled(data, every, quantiles)

    def anomalies(self, data: Observations, rate: float | None = None) -> pd.DataFrame:
        """Score each point for spikes, level shifts, periods of noise, stuck sensors and unseen states.

        A score is the fraction of the variate's clean points that are less anomalous, so about 1% of them
        exceed 0.99. A state that training did not have scores 1, and an event scores 0. The training data
        defines what is normal, so anomalies in it lower the scores.

        Args:
            data: The observations.
            rate: The fraction of clean points to flag, such as 0.01.

        Returns:
            A table of each point's `id`, `time`, `variate` and `value`, its prediction from the other points
            as `expected`, its `score` and, with a `rate`, `flagged`. For a categorical variate, `state` is
            the observed state, `value` is 1, and `expected` is its probability.

        Raises:
            InputError: If `rate` is not strictly between 0 and 1.
        """
        return self.get_predictor().score_anomalies(data, rate)

    def backtest(
        self, data: Observations, quantiles: ArrayLike | None = DEFAULT_BACKTEST_QUANTILES
    ) -> pd.DataFrame:
        """Hold out a tenth of the points, the same ones in each call, and predict them from the others.

        Args:
            data: The observations. Of one that continues a long training observation, only the later points
                are held out.
            quantiles: Levels strictly between 0 and 1, or None.

        Returns:
            A table of `id`, `time`, `variate`, the true `value`, `prediction`, the linear `interpolation`,
            and the quantiles.

        Raises:
            InputError: If there are no points to hold out.
        """
        return self.get_predictor().backtest(data, quantiles)

    def _create_unfitted_task(self, time_kind: str, lookback: float | None) -> ImputationTask:
        return ImputationTask(lookback=lookback)

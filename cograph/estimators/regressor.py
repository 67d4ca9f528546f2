"""The regressor."""

from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin

from cograph.data import Observations
from cograph.estimators.docstrings import inherit_parameter_docs
from cograph.estimators.supervised import SupervisedEstimator
from cograph.inference.regression import RegressionPredictor
from cograph.tasks import RegressionTask, SupervisedTask


@inherit_parameter_docs
class CoFormerRegressor(RegressorMixin, SupervisedEstimator):
    """Regression in the target's own unit, of one target (`y` is `[Q]`) or several (`[Q, targets]`).

    Results have a row for each query, or else follow `data.ids`. A parameter that is None takes the preset's
    value.

    Example:
        >>> import cograph
        >>> data = cograph.datasets.simulate(40, num_points=16)
        >>> model = cograph.CoFormerRegressor(max_epochs=1, networks=1, verbose=False)
        >>> model.fit(data, data.y + 0.5).predict(data[:3]).shape
        (3,)
        >>> model.predict(data[:3], quantiles=[0.1, 0.9]).shape
        (3, 2)
    """

    kind: ClassVar[str] = "regressor"
    score = SupervisedEstimator.score  # `RegressorMixin` would not align `y` by id

    def get_predictor(self) -> RegressionPredictor:
        """Return the object that runs `model_` with this estimator's current options, such as `device`."""
        return RegressionPredictor(self._get_model(), self._get_options())

    def predict(
        self, data: Observations, queries: Any = None, quantiles: ArrayLike | None = None
    ) -> np.ndarray:
        """Predict the targets, or their quantiles.

        Args:
            data: The observations.
            queries: A table or file of `id` and `time`, and `start_time` for intervals. Each row gets a
                prediction from the points up to and including its time. The default is `data.queries`, or
                else one query for each whole observation.
            quantiles: Levels between 0 and 1, such as `[0.1, 0.9]` for an 80% prediction interval. The
                quantiles are conformalised on the validation set.

        Returns:
            An array of shape `[Q]`, or `[Q, targets]` for several targets. With `quantiles`, it has a further
            last axis with an entry for each level.

        Raises:
            InputError: If a level is invalid, or the model has no quantiles.
        """
        if quantiles is None:
            return super().predict(data, queries)
        predictor = self.get_predictor()
        return predictor.predict_quantiles(predictor.expand_queries(data, queries), quantiles)

    def predict_table(
        self, data: Observations, queries: Any = None, quantiles: ArrayLike | None = None
    ) -> pd.DataFrame:
        """Predict into a table with named columns.

        Args:
            data: The observations.
            queries: As for `predict`.
            quantiles: As for `predict`.

        Returns:
            A row for each query, with `id`, any times, `prediction` and columns such as `q0.1`. Several
            targets each have the columns `<target>` and `<target>_q0.1`.
        """
        if quantiles is None:
            return super().predict_table(data, queries)
        predictor = self.get_predictor()
        return predictor.predict_quantile_table(predictor.expand_queries(data, queries), quantiles)

    def predict_pieces(
        self, data: Observations, queries: Any = None, quantiles: ArrayLike | None = None
    ) -> Iterator[pd.DataFrame]:
        """Return an iterator over the one table that `predict_table` gives for the same arguments."""
        return iter([self.predict_table(data, queries, quantiles)])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _select_task_class(self, y: Any) -> type[SupervisedTask]:
        return RegressionTask

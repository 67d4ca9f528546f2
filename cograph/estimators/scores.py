"""The scores of a fitted estimator."""

from typing import Any

from cograph.data import Observations
from cograph.errors import InputError
from cograph.estimators.base import CoFormerEstimator
from cograph.metrics import Evaluation


def evaluate(
    model: CoFormerEstimator, data: Observations, y: Any = None, predicted: Any = None
) -> Evaluation:
    """Compute all scores of a model, with 95% bootstrap intervals and a trivial baseline.

    The bootstrap resamples `data.groups` or else the observations, with those that share readings as one. It
    divides a single recording into blocks of time. A forecaster or an imputer takes no labels, and is scored
    on its `backtest`.

    Args:
        model: A fitted estimator.
        data: The observations.
        y: The targets. The default is `data.y`.
        predicted: Probabilities or values to score in place of the model's own, such as its
            `validation_predictions_`.

    Returns:
        An `Evaluation`, whose table `scores` has `target`, `score`, `value`, `low`, `high` and `baseline`.

    Raises:
        InputError: If `data` is empty, or a classifier or regressor gets no labels.
    """
    if not len(data):
        raise InputError("There are no observations to score.")
    return model.get_predictor().evaluate(data, y, predicted)

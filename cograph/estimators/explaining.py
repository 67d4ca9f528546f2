"""Access to a fitted estimator for other attribution methods."""

from typing import Any

import pandas as pd

from cograph.data import Observations
from cograph.errors import InputError
from cograph.estimators.base import CoFormerEstimator
from cograph.explain import ExplainerModel
from cograph.explain.baseline import get_medians
from cograph.inference.supervised import SupervisedPredictor


def typical_values(model: CoFormerEstimator) -> tuple[pd.Series, pd.Series]:
    """Return the baseline of the model's attributions, which is the training median of each numeric input.

    Args:
        model: A fitted estimator.

    Returns:
        The medians of the variates and those of the static columns, each indexed by name.
    """
    preprocessor = model.preprocessor_
    variate_medians = pd.Series(get_medians(preprocessor.scaler), preprocessor.variates)
    static_medians = pd.Series(
        get_medians(preprocessor.static_encoder.scaler), preprocessor.static_encoder.numeric_columns
    )
    return variate_medians[~preprocessor.is_state], static_medians


def explainer_model(model: CoFormerEstimator, data: Observations) -> ExplainerModel:
    """Wrap a model and its input for PyG's `Explainer`.

    Args:
        model: A fitted classifier or regressor.
        data: The observations to explain.

    Returns:
        A module that gives calibrated logits, or the targets in their own units.

    Raises:
        InputError: If `model` is a forecaster or an imputer.
    """
    task = get_supervised_predictor(model).task
    return ExplainerModel(model.network_, model.to_batch(data), *task.get_output_map())


def get_supervised_predictor(model: CoFormerEstimator) -> SupervisedPredictor[Any]:
    """Return the predictor of a classifier or a regressor, or raise `InputError` for another estimator."""
    predictor = model.get_predictor()
    if not isinstance(predictor, SupervisedPredictor):
        raise InputError(f"This is for classifiers and regressors. The {model.kind} has its own explain.")
    return predictor

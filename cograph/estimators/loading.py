"""From a model file to the estimator that wrote it."""

import os
from typing import Any

from cograph.estimators.classifier import CoFormerClassifier
from cograph.estimators.forecaster import CoFormerForecaster
from cograph.estimators.imputer import CoFormerImputer
from cograph.estimators.opening import read_model
from cograph.estimators.parameters import restore_parameters
from cograph.estimators.regressor import CoFormerRegressor
from cograph.estimators.survival import CoFormerSurvival
from cograph.serialization.model_file import translate_load_errors

ESTIMATOR_CLASSES = (
    CoFormerClassifier,
    CoFormerRegressor,
    CoFormerSurvival,
    CoFormerForecaster,
    CoFormerImputer,
)
ESTIMATORS_BY_KIND = {estimator_class.kind: estimator_class for estimator_class in ESTIMATOR_CLASSES}


def load(path: str | os.PathLike[str]) -> Any:
    """Read a model file that any release of cograph wrote. Nothing in the file is unpickled or run.

    Args:
        path: The file that an estimator's `save`, or `cograph fit`, wrote.

    Returns:
        The fitted estimator. Parameters that describe a machine, such as `device`, have their defaults.

    Raises:
        InputError: If the file is damaged, is not a model file, or was written by a newer release.
    """
    saved = read_model(path)
    with translate_load_errors(path):
        estimator = ESTIMATORS_BY_KIND[saved.model.task.kind](**restore_parameters(saved.parameters))
    estimator.model_ = saved.model
    estimator.history_ = saved.history
    estimator.seed_ = saved.seed
    return estimator

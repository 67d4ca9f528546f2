"""The scikit-learn interface: the estimators, their presets, and `load`."""

from cograph.config import PRESETS, Recipe
from cograph.estimators.base import CoFormerEstimator
from cograph.estimators.classifier import CoFormerClassifier
from cograph.estimators.forecaster import CoFormerForecaster
from cograph.estimators.imputer import CoFormerImputer
from cograph.estimators.loading import load
from cograph.estimators.regressor import CoFormerRegressor
from cograph.estimators.survival import CoFormerSurvival
from cograph.model_selection.group_folds import GroupFolds

__all__ = [
    "PRESETS",
    "CoFormerClassifier",
    "CoFormerEstimator",
    "CoFormerForecaster",
    "CoFormerImputer",
    "CoFormerRegressor",
    "CoFormerSurvival",
    "GroupFolds",
    "Recipe",
    "load",
]

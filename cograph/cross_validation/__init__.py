"""Cross-validation of any estimator, beside simple baselines on the same folds."""

from cograph.cross_validation.result import CrossValidationResult
from cograph.cross_validation.run import cross_validate

__all__ = ["CrossValidationResult", "cross_validate"]

"""A linear model and gradient boosting for one target, each tuned on folds of its training rows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from warnings import catch_warnings

import numpy as np
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, Ridge

from cograph.model_selection.group_folds import Fold

L2_PENALTIES = 10.0 ** np.arange(6, -2.5, -0.5)  # on standardised features, from the strongest
MAX_WORSE_PENALTIES = 3  # the search stops after this many that do not improve the validation loss
MIN_PROBABILITY = 1e-6
MAX_STANDARD_SCORE = 10.0  # so that a feature that was almost constant cannot dominate a prediction
MAX_BOOSTING_ITERATIONS = 1_000
LARGE_DATA_ROWS = 2_000
SMALL_DATA_BOOSTING = {
    "learning_rate": 0.07,
    "max_leaf_nodes": 6,
    "l2_regularization": 1.0,
    "max_features": 0.3,
    "tol": 1e-3,
}
LARGE_DATA_BOOSTING = {
    "learning_rate": 0.05,
    "max_leaf_nodes": 15,
    "l2_regularization": 10.0,
    "max_features": 0.15,
    "tol": 1e-4,
    "n_iter_no_change": 20,
}

PredictFunction = Callable[[np.ndarray], np.ndarray]
"""Maps `[N, F]` features to `[N, classes]` probabilities, or to `[N, 1]` values."""


@dataclass(frozen=True)
class TabularProblem:
    """The training data of one target.

    Attributes:
        features: `[N, F]`, with NaN for missing values.
        y: `[N]` class indices or values.
        weight: `[N]` sample weights.
        class_count: The number of classes, of which some may be absent from `y`. It is 0 for regression.
        folds: Splits of the rows for tuning, which keep dependent rows together.
    """

    features: np.ndarray
    y: np.ndarray
    weight: np.ndarray
    class_count: int
    folds: list[Fold]

    def select_usable_folds(self) -> list[Fold]:
        """Return the folds that can train a model, without the test rows whose class they cannot predict."""
        folds = [fold for fold in self.folds if len(np.unique(self.y[fold.training])) > 1]
        if self.class_count:
            folds = [
                Fold(training, test[np.isin(self.y[test], self.y[training])]) for training, test in folds
            ]
        return [fold for fold in folds if len(fold.test)]

    def predict_outputs(self, estimator: Any, features: np.ndarray) -> np.ndarray:
        """Return the predictions of a fitted scikit-learn estimator, as a `PredictFunction` does."""
        if not self.class_count:
            return estimator.predict(features)[:, None]
        probabilities = np.zeros((len(features), self.class_count))
        probabilities[:, estimator.classes_] = estimator.predict_proba(features)
        return probabilities

    def compute_loss(self, outputs: np.ndarray, rows: np.ndarray) -> float:
        """Return the weighted sum of the log losses or squared errors of the `outputs` for `rows`."""
        if not self.class_count:
            return float(self.weight[rows] @ (outputs[:, 0] - self.y[rows]) ** 2)
        likelihood = outputs[np.arange(len(rows)), self.y[rows]]
        return float(self.weight[rows] @ -np.log(likelihood.clip(MIN_PROBABILITY)))


def fit_linear_model(problem: TabularProblem) -> PredictFunction:
    """Fit logistic or ridge regression, with the L2 penalty of the lowest validation loss."""
    folds = problem.select_usable_folds()
    if not folds:
        return _fit_constant(problem)
    standardize = _fit_standardization(problem.features)
    features = standardize(problem.features)

    def create_estimator() -> Any:
        return LogisticRegression(warm_start=True) if problem.class_count else Ridge()

    def fit_estimator(estimator: Any, penalty: float, rows: np.ndarray | slice) -> Any:
        estimator.set_params(alpha=penalty)
        with catch_warnings(action="ignore", category=ConvergenceWarning):  # the validation loss judges it
            return estimator.fit(features[rows], problem.y[rows], problem.weight[rows])

    estimators = [create_estimator() for _ in folds]
    losses: list[float] = []
    for penalty in L2_PENALTIES:
        losses.append(0.0)
        for estimator, (training, test) in zip(estimators, folds, strict=True):
            outputs = problem.predict_outputs(fit_estimator(estimator, penalty, training), features[test])
            losses[-1] += problem.compute_loss(outputs, test)
        if len(losses) - np.argmin(losses) > MAX_WORSE_PENALTIES and losses[-1] > 1.01 * min(losses):
            break
    best_estimator = fit_estimator(estimators[0], L2_PENALTIES[np.argmin(losses)], slice(None))
    return lambda new_features: problem.predict_outputs(best_estimator, standardize(new_features))


def fit_gradient_boosting(problem: TabularProblem) -> PredictFunction:
    """Fit histogram gradient boosting with early stopping on each fold, and average those models."""
    folds = problem.select_usable_folds()
    if not folds:
        return _fit_constant(problem)
    estimator_class = HistGradientBoostingClassifier if problem.class_count else HistGradientBoostingRegressor
    # Early stopping has an absolute tolerance, so a numeric target is standardised.
    scale = 1 if problem.class_count else problem.y.std()
    y = problem.y if problem.class_count else problem.y / scale
    members = []
    for index, (training, test) in enumerate(folds):
        estimator = estimator_class(
            **LARGE_DATA_BOOSTING if len(training) >= LARGE_DATA_ROWS else SMALL_DATA_BOOSTING,
            max_iter=MAX_BOOSTING_ITERATIONS,
            min_samples_leaf=int(np.clip(len(training) // 100, 3, 200)),
            max_bins=63,
            early_stopping=True,
            random_state=index,
        )
        features = problem.features[training]
        columns = np.flatnonzero(~np.isnan(features).all(axis=0))  # scikit-learn cannot bin the others
        estimator.fit(
            features[:, columns],
            y[training],
            problem.weight[training],
            X_val=problem.features[np.ix_(test, columns)],
            y_val=y[test],
            sample_weight_val=problem.weight[test],
        )
        members.append((estimator, columns))

    def predict_outputs(features: np.ndarray) -> np.ndarray:
        outputs = [problem.predict_outputs(estimator, features[:, columns]) for estimator, columns in members]
        return scale * np.mean(outputs, axis=0)

    return predict_outputs


TABULAR_BASELINES: dict[str, Callable[[TabularProblem], PredictFunction]] = {
    "linear model": fit_linear_model,
    "gradient boosting model": fit_gradient_boosting,
}


def _fit_constant(problem: TabularProblem) -> PredictFunction:
    """Fit the class frequencies or the mean, for a target that has too few labels to tune anything on."""
    estimator = DummyClassifier() if problem.class_count else DummyRegressor()
    estimator.fit(problem.features, problem.y, problem.weight)
    return lambda features: problem.predict_outputs(estimator, features)


def _fit_standardization(features: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """Return the map to z-scores, in which a missing value is 0. The summaries' counts mark those."""
    observed = np.ma.masked_invalid(features)
    center = observed.mean(axis=0, dtype=float).filled(0).astype(features.dtype)
    scale = observed.std(axis=0, dtype=float).filled(0).astype(features.dtype)
    scale[scale < 1e-6] = np.inf

    def standardize(values: np.ndarray) -> np.ndarray:
        return np.nan_to_num((values - center) / scale).clip(-MAX_STANDARD_SCORE, MAX_STANDARD_SCORE)

    return standardize

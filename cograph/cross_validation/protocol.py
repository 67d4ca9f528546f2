"""The interface through which one cross-validation serves every task."""

import warnings
from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from cograph.data import Observations
from cograph.data.labeled import LabeledDataset
from cograph.errors import InputError
from cograph.estimators import CoFormerEstimator
from cograph.inference.model import FittedModel
from cograph.metrics import Evaluation
from cograph.model_selection.dependence import RowDependence
from cograph.model_selection.group_folds import Fold, check_fold_count, split_folds
from cograph.model_selection.training_digest import estimate_trained_fraction

FOLD_PARAMETER_NAME = "folds (--folds)"
MAX_PRETRAINED_FRACTION = 0.01  # so few rows may match by chance

Predictions = dict[str, np.ndarray]  # `[Q, ...]`, by the name of the model or baseline


class FitArguments(NamedTuple):
    """The user's arguments for `fit`, which select no fold yet."""

    data: Observations
    y: Any
    groups: Any
    sample_weight: Any

    @property
    def has_groups(self) -> bool:
        """Whether the user declared groups."""
        return self.groups is not None or self.data.groups is not None

    def find_dependence(self, dataset: LabeledDataset) -> RowDependence:
        """Return the dependence among the rows of `dataset`, which was prepared from these arguments."""
        return RowDependence.from_rows(dataset.data, dataset.groups if self.has_groups else None)


@dataclass
class PooledScores:
    """The evaluations of all out-of-fold predictions.

    Attributes:
        evaluation: The model's.
        baselines: Each baseline's, on the same rows and clusters.
        predictions: `CrossValidationResult.predictions`.
        excluded_metrics: The metrics on which a comparison would be unfair.
    """

    evaluation: Evaluation
    baselines: dict[str, Evaluation]
    predictions: pd.DataFrame
    excluded_metrics: tuple[str, ...] = field(default=())


class ValidationProtocol(ABC):
    """The folds, baselines and scores of one family of tasks. It is pickled for worker processes.

    Attributes:
        arguments: The user's data.
        dataset: The rows that a fit on all of it would learn from.
        folds: The training and test rows of each fold, as indices into `dataset`.
        split_description: How the folds were made, as a sentence.
    """

    arguments: FitArguments
    dataset: LabeledDataset
    folds: list[Fold]
    split_description: str

    def fit_fold(self, model: CoFormerEstimator, fold_index: int) -> None:
        """Fit `model` on the fold's training rows."""
        self._fit_rows(model, self.arguments.data, self.folds[fold_index].training)

    def get_test_data(self, fold_index: int) -> Observations:
        """Return the data that the fold's model is scored on."""
        return self.dataset.data[self.folds[fold_index].test]

    def check_pretrained_model(self, pretrained: FittedModel[Any]) -> None:
        """Raise `InputError` if the model in `start_from` is known to have learned from the test rows."""
        if (
            estimate_trained_fraction(pretrained.training_digests, self.dataset.data)
            >= MAX_PRETRAINED_FRACTION
        ):
            raise make_pretrained_error()

    @abstractmethod
    def predict_fold(self, model: CoFormerEstimator, fold_index: int) -> Any:
        """Return the predictions of the fold's fitted `model`, and of the baselines, for its test rows."""

    @abstractmethod
    def score_predictions(self, models: list[CoFormerEstimator], predictions: list[Any]) -> PooledScores:
        """Pool and score the results of `predict_fold`."""

    def _split_rows(self, dependence: RowDependence, y: Any, fold_count: int, seed: int, noun: str) -> None:
        """Set `folds` and `split_description`, for rows that `noun` names in the plural."""
        check_fold_count(dependence, fold_count, FOLD_PARAMETER_NAME)
        self.folds = split_folds(dependence, y, fold_count, seed)
        description = f"{fold_count:,} folds of {len(dependence):,} {noun}"
        if dependence.requires_blocks:
            description += ", in consecutive blocks of time. Rows next to a test block are not trained on"
        elif dependence.groups is not None:
            description += f", which keep each of {len(pd.unique(dependence.groups)):,} groups whole"
        self.split_description = f"{description}."

    def _fit_rows(self, model: CoFormerEstimator, data: Observations, rows: np.ndarray) -> None:
        """Fit on `rows` of `dataset`. The others get the weight 0, which removes them before any step.

        The user's `y` and `groups` are passed unchanged, because inputs with their names must be excluded.
        """
        weight = np.zeros(self._count_weights(data))
        weight[self.dataset.label_index[rows]] = self.dataset.weight[rows]
        model.fit(data, self.arguments.y, groups=self.arguments.groups, sample_weight=weight)  # type: ignore[call-arg]

    def _count_weights(self, data: Observations) -> int:
        """Return the length of `sample_weight`."""
        return int(data.query_counts.sum())


def ignore_data_warnings() -> AbstractContextManager[None]:
    """Silence the warnings that test rows differ from the training rows. The scores show the effect."""
    return warnings.catch_warnings(action="ignore", category=UserWarning)


def make_pretrained_error() -> InputError:
    """Return the error for a pretrained model that has seen the test data."""
    return InputError(
        "The model in start_from (--start-from) was trained on this data, so no fold would be independent of "
        "it. Cross-validate on data that it has not seen, or without start_from."
    )


def pool_rows(rows: list[np.ndarray], values: list[np.ndarray]) -> np.ndarray:
    """Return the `values` of each fold's `rows` in the order of the rows, each of which is in one fold."""
    return np.concatenate(values)[np.concatenate(rows).argsort()]


def get_fold_indices(rows: list[np.ndarray]) -> np.ndarray:
    """Return the fold of each row, from the test `rows` of each fold."""
    return pool_rows(rows, [np.full(len(fold_rows), index) for index, fold_rows in enumerate(rows)])

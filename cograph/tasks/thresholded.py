"""The base of classification tasks, whose binary decisions have thresholds."""

from abc import abstractmethod
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd

from cograph.data.labeled import LabeledDataset
from cograph.errors import InputError, format_names
from cograph.io import match_names
from cograph.metrics import DecisionRule
from cograph.metrics.thresholds import (
    COARSE_LEVELS,
    DEFAULT_THRESHOLD,
    FINE_LEVELS,
    OperatingCurve,
    ThresholdConstraint,
)
from cograph.postprocessing.thresholds import RETUNE_COMMAND, select_thresholds
from cograph.tasks.base import Task
from cograph.tasks.supervised import SupervisedTask

MAX_FINE_CURVES = 20  # more curves are stored coarsely, so that they do not dominate the model file
AFFIRMATIVE_NAMES = {"1", "y", "yes", "true", "pos", "positive", "present", "on"}
MAX_UNAMBIGUOUS_PREVALENCE = 2 / 3


class BinaryPredictions(NamedTuple):
    """`[n]` the rows of one class or label against the rest."""

    y_true: np.ndarray
    y_score: np.ndarray
    weight: np.ndarray
    observation_index: np.ndarray


@dataclass(kw_only=True)
class ThresholdedClassificationTask(SupervisedTask):
    """A binary decision is positive above its threshold. With more than two classes, the likeliest wins.

    Attributes:
        classes: The classes, as they were written.
        thresholds: The threshold of each decision. With None, all are 0.5.
        curves: The operating curve of each output on validation data, if there was any.
    """

    classes: np.ndarray
    thresholds: list[float] | None = None
    curves: list[OperatingCurve] = field(default_factory=list)

    kind: ClassVar[str] = "classifier"
    is_classification: ClassVar[bool] = True

    @abstractmethod
    def get_binary_predictions(
        self, dataset: LabeledDataset, predictions: np.ndarray
    ) -> list[BinaryPredictions]:
        """Return the labels and probabilities of each output that could be the positive one."""

    @abstractmethod
    def set_positive_class(self, positive: Any) -> None:
        """Make `positive` the positive class. With None, it is the second."""

    @abstractmethod
    def check_positive_class(self, prevalences: list[float]) -> None:
        """Raise `InputError` if the default positive class is ambiguous, given each output's prevalence."""

    @property
    def decision_rules(self) -> list[DecisionRule]:
        """The threshold and operating curve of each binary decision."""
        thresholds = self.thresholds or [DEFAULT_THRESHOLD] * len(self.decision_names)
        pairs = zip(thresholds, self._get_decision_curves(), strict=True)
        return [DecisionRule(threshold, curve=curve) for threshold, curve in pairs]

    def compute_prevalences(self, dataset: LabeledDataset) -> list[float]:
        """Return the fraction of positive labels for each output."""
        placeholder = np.zeros((len(dataset), len(self.output_names)))
        return [float(binary.y_true.mean()) for binary in self.get_binary_predictions(dataset, placeholder)]

    def fit_operating_curves(self, dataset: LabeledDataset, predictions: np.ndarray) -> None:
        """Record what each threshold gives on labels that the network did not train on."""
        has_decisions = self.decision_names and len(predictions)
        outputs = self.get_binary_predictions(dataset, predictions) if has_decisions else []
        levels = FINE_LEVELS if len(outputs) <= MAX_FINE_CURVES else COARSE_LEVELS
        self.curves = [OperatingCurve.from_predictions(*binary, levels) for binary in outputs]

    def check_curves(self) -> None:
        """Raise `InputError` if the model has no operating curves."""
        if not self.curves:
            raise InputError(
                "This model stores no validation predictions to choose a threshold by. Pass labelled data "
                f"that it did not train on: {RETUNE_COMMAND}."
            )

    def tune_thresholds(self, goal: ThresholdConstraint) -> list[str]:
        """Set the thresholds that meet `goal` or come nearest, and return any warnings about them."""
        names = list(self.decision_names.values())
        self.thresholds, messages = select_thresholds(goal, names, self._get_decision_curves())
        return messages

    def _get_decision_curves(self) -> list[OperatingCurve | None]:
        return [self.curves[index] if self.curves else None for index in self.decision_names]


def check_has_thresholds(task: Task) -> ThresholdedClassificationTask:
    """Return `task`, or raise `InputError` if it makes no binary decision."""
    if not isinstance(task, ThresholdedClassificationTask):
        description = f"is a {task.name}"
    elif not task.decision_names:
        description = f"has {len(task.output_names):,} classes"
    else:
        return task
    raise InputError(
        f"A threshold decides between two classes, or each of several labels, and this model {description}. "
        "Leave it out, or create a binary target of what to alert for."
    )


def is_ambiguous_positive(name: Any, prevalence: float) -> bool:
    """Return whether a common class is positive only because its name sorts last, as "survived" does."""
    is_arbitrary_name = isinstance(name, str) and name.strip().casefold() not in AFFIRMATIVE_NAMES
    return is_arbitrary_name and prevalence > MAX_UNAMBIGUOUS_PREVALENCE


def find_classes(labels: np.ndarray) -> np.ndarray:
    """Return the sorted distinct labels, as they were written."""
    _, classes = pd.factorize(labels, sort=True)
    if classes.dtype.kind in "mM" or not all(isinstance(name, str | Real | np.bool_) for name in classes):
        raise InputError(
            f"Classes must be text, numbers or booleans; got {format_names(classes)}. Convert them."
        )
    is_duplicate = match_names(classes, classes) != np.arange(len(classes))
    if is_duplicate.any():
        raise InputError(
            f"The classes {format_names(classes[is_duplicate])} are written in two ways. Choose one."
        )
    return make_class_array(classes.tolist())


def make_class_array(classes: list[Any]) -> np.ndarray:
    """Return `classes` as an array whose type depends only on their values, so that it survives JSON."""
    values = [name.item() if isinstance(name, np.generic) else name for name in classes]
    return pd.Series(values).to_numpy(copy=True)


def encode_classes(labels: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Return the index of each label in `classes`, or raise `InputError` for an unknown one."""
    class_index = match_names(labels, classes)
    if (class_index < 0).any():
        unknown = format_names(pd.unique(labels[class_index < 0]))
        raise InputError(f"These labels have classes that the training labels lack: {unknown}.")
    return class_index

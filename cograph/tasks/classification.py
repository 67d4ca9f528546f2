"""Classification of one target."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from scipy.special import logit, softmax
from torch import Tensor

from cograph.config import Recipe
from cograph.data.labeled import LabeledDataset
from cograph.data.limits import MAX_CLASSES, check_limit
from cograph.errors import InputError, format_names
from cograph.io import match_names
from cograph.metrics import DecisionRule, Evaluation, TimeIndex, score_classification
from cograph.postprocessing.calibration import Calibration
from cograph.postprocessing.out_of_fold import OutOfFoldPredictions
from cograph.postprocessing.smoothing import ViterbiSmoother
from cograph.postprocessing.validation_output import ValidationOutput
from cograph.sampling.context import Interval
from cograph.tasks.supervised import AffineMap, get_target_columns
from cograph.tasks.thresholded import (
    BinaryPredictions,
    ThresholdedClassificationTask,
    encode_classes,
    find_classes,
    is_ambiguous_positive,
)

MAX_UNCAPPED_CLASS_SIZE = 1_000  # a class up to this size is cheap enough to draw in full
MIN_PROBABILITY = 1e-12


@dataclass(kw_only=True)
class ClassificationTask(ThresholdedClassificationTask):
    """One of several classes for each query. The network gives one logit for each class.

    Attributes:
        calibration: The map from the network's outputs to calibrated logits.
        positive_index: The index of the positive one of two classes.
        smoother: For labels in time, the model of class durations that segments are decoded with.
    """

    calibration: Calibration
    positive_index: int = 1
    smoother: ViterbiSmoother | None = None

    name: ClassVar[str] = "classifier"

    @classmethod
    def from_labels(cls, dataset: LabeledDataset, target_names: list[Any]) -> Self:
        """Return a task for the distinct labels, of which there must be at least two."""
        classes = find_classes(_get_labels(dataset))
        check_limit(MAX_CLASSES, len(classes), "classes", "If the target is a quantity, use regression.")
        if len(classes) < 2:
            raise InputError(
                f"The labels have only one class ({format_names(classes)}); a classifier needs two."
            )
        return cls(
            target_names=target_names, classes=classes, calibration=Calibration(1.0, [0.0] * len(classes))
        )

    @property
    def output_names(self) -> list[Any]:
        """The classes."""
        return list(self.classes)

    def fit_context(self, dataset: LabeledDataset, window: float | None) -> None:
        """Also learn the classes' durations, if an observation has several labels."""
        super().fit_context(dataset, window)
        if self.context.has_multiple_queries:
            window = self.context.window if isinstance(self.context, Interval) else None
            self.smoother = ViterbiSmoother.fit(
                dataset.data, self.get_strata(dataset), len(self.classes), window
            )

    def get_strata(self, dataset: LabeledDataset) -> np.ndarray:
        """Return the class index of each row."""
        return encode_classes(_get_labels(dataset), self.classes)

    def encode_targets(self, dataset: LabeledDataset) -> Tensor:
        """Return the `[Q]` class indices."""
        return torch.tensor(self.get_strata(dataset), dtype=torch.long)

    def get_samples_per_stratum(self, stratum_sizes: np.ndarray, recipe: Recipe) -> np.ndarray:
        """Return the draws of each class in a pass, by the recipe's `sampling_strategy`.

        `"equal"` is the paper's: three passes over the rarest class, and as many draws of every other.
        `"capped"` draws a class at most three times as often as all others together, which saves time on
        imbalanced data.
        """
        if recipe.training.sampling_strategy == "equal":
            return np.full(len(stratum_sizes), 3 * stratum_sizes.min())
        caps = np.maximum(3 * (stratum_sizes.sum() - stratum_sizes), MAX_UNCAPPED_CLASS_SIZE)
        counts = np.minimum(stratum_sizes, caps)
        # A capped pass is doubled, or validation would take a large part of so short an epoch.
        return 2 * counts if (counts < stratum_sizes).any() else counts

    def compute_loss(self, outputs: Tensor, y: Tensor, label_smoothing: float = 0.0) -> Tensor:
        """Return the cross-entropy."""
        targets = y.expand(len(outputs), -1)
        return F.cross_entropy(outputs.mT, targets, reduction="none", label_smoothing=label_smoothing)

    def compute_validation_score(self, validation: ValidationOutput, oversampling: np.ndarray) -> float:
        """Return the log loss after calibration, so that overconfidence which it removes does not count."""
        logits, class_index, weight = (column.numpy() for column in validation)
        return Calibration.fit(logits.astype(float), class_index, weight, -np.log(oversampling)).loss or 0.0

    def calibrate(self, out_of_fold: OutOfFoldPredictions) -> np.ndarray:
        """Fit a temperature and a bias for each class, and return the calibrated probabilities."""
        logits, class_index, weight = out_of_fold.pool_outputs()
        prior_bias = -np.average(np.log(out_of_fold.oversampling), axis=0, weights=out_of_fold.member_weights)
        # A part of a recording that lacks a class is no evidence of the classes' prevalences.
        fit_bias = not self.context.has_multiple_queries or len(np.unique(class_index)) == len(self.classes)
        self.calibration = Calibration.fit(logits, class_index, weight, prior_bias, fit_bias)
        return self.decode_outputs(logits)

    def get_output_map(self) -> AffineMap:
        """Return the calibration."""
        return AffineMap(np.asarray(self.calibration.scale), np.asarray(self.calibration.bias))

    def decode_outputs(self, outputs: np.ndarray) -> np.ndarray:
        """Return the `[Q, classes]` probabilities."""
        return softmax(self.calibration(outputs), axis=1)

    def predict_targets(self, predictions: np.ndarray) -> np.ndarray:
        """Return the `[Q]` classes."""
        return self.classes[self._predict_class_index(predictions)]

    def compute_decision_scores(self, predictions: np.ndarray) -> np.ndarray:
        """Return log probabilities, shifted so that the class from `predict_targets` has the highest."""
        scores = np.log(predictions.clip(MIN_PROBABILITY))
        for rule in self.decision_rules:
            scores[:, rule.positive] -= logit(np.clip(rule.threshold, MIN_PROBABILITY, 1 - MIN_PROBABILITY))
        return scores

    @property
    def decision_names(self) -> dict[int, str]:
        """The positive class, if there are two."""
        if len(self.classes) != 2:
            return {}
        return {self.positive_index: str(self.classes[self.positive_index])}

    @property
    def decision_rules(self) -> list[DecisionRule]:
        """The rule of the positive class, if there are two."""
        return [rule._replace(positive=self.positive_index) for rule in super().decision_rules]

    def set_positive_class(self, positive: Any) -> None:
        """Make `positive` the positive class. With None, it is the second."""
        self.positive_index = 1 if positive is None else int(match_names([positive], self.classes)[0])
        if self.positive_index < 0:
            raise InputError(
                f"positive must be one of the classes {format_names(self.classes)}; got {positive!r}."
            )

    def check_positive_class(self, prevalences: list[float]) -> None:
        """Raise `InputError` if the second class is the common one and its name is not affirmative."""
        if is_ambiguous_positive(self.classes[1], prevalences[1]):
            raise InputError(
                f"Say which of the classes {format_names(self.classes)} to alert for, with --positive CLASS "
                f"or positive=. The default is the second, but that is {prevalences[1]:.0%} of the labels."
            )

    def get_binary_predictions(
        self, dataset: LabeledDataset, predictions: np.ndarray
    ) -> list[BinaryPredictions]:
        """Return each of the two classes against the other."""
        class_index = self.get_strata(dataset)
        return [
            BinaryPredictions(class_index == index, predictions[:, index], dataset.weight, dataset.data.rows)
            for index in (0, 1)
        ]

    def build_table(self, predictions: np.ndarray) -> pd.DataFrame:
        """Return the columns `prediction` and `p_<class>`."""
        table = pd.DataFrame(predictions, columns=[f"p_{name}" for name in self.classes])
        table.insert(0, "prediction", self.predict_targets(predictions))
        return table

    def compute_score(self, dataset: LabeledDataset, predictions: np.ndarray) -> float:
        """Return the accuracy."""
        is_correct = self._predict_class_index(predictions) == match_names(_get_labels(dataset), self.classes)
        return float(np.average(is_correct, weights=dataset.weight))

    def evaluate(self, dataset: LabeledDataset, predictions: np.ndarray, clusters: np.ndarray) -> Evaluation:
        """Return the classification scores."""
        rule = next(iter(self.decision_rules), None)
        time_index = TimeIndex.from_observations(dataset.data)
        return score_classification(
            _get_labels(dataset), predictions, self.classes, clusters, rule, time_index
        )

    def select_explained_output(self, outputs: Tensor, output_index: Tensor) -> Tensor:
        """Return the calibrated log-odds of one class against the rest."""
        scale, bias = (torch.as_tensor(part, device=outputs.device) for part in self.get_output_map())
        logits = scale * outputs + bias
        class_logit = logits.gather(1, output_index).squeeze(1)
        return class_logit - logits.scatter(1, output_index, -torch.inf).logsumexp(1)

    def get_explanation_map(self) -> AffineMap:
        """Return the identity, since the explained log-odds are already calibrated."""
        return AffineMap(np.ones(len(self.classes)), np.zeros(len(self.classes)))

    @property
    def explanation_titles(self) -> list[str]:
        """The log-odds of each class."""
        return [f"log-odds of class {name}" for name in self.classes]

    def get_default_output(self, predict: Callable[[], np.ndarray]) -> int | np.ndarray:
        """Return the positive one of two classes, or each query's predicted class."""
        return self.positive_index if self.decision_names else predict().argmax(axis=1)

    def _predict_class_index(self, predictions: np.ndarray) -> np.ndarray:
        if not self.decision_names:
            return predictions.argmax(axis=1)
        (rule,) = self.decision_rules
        is_positive = predictions[:, self.positive_index] > rule.threshold
        return np.where(is_positive, self.positive_index, 1 - self.positive_index)


def _get_labels(dataset: LabeledDataset) -> np.ndarray:
    return get_target_columns(dataset, 1).ravel()

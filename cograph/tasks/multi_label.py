"""Classification of several binary labels, any of which may be missing."""

from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from scipy.special import expit
from torch import Tensor

from cograph.data.labeled import LabeledDataset
from cograph.data.limits import MAX_CLASSES, check_limit
from cograph.errors import InputError, format_names
from cograph.metrics import Evaluation, TimeIndex, score_multi_label
from cograph.postprocessing.calibration import Calibration
from cograph.postprocessing.out_of_fold import OutOfFoldPredictions
from cograph.postprocessing.validation_output import ValidationOutput
from cograph.tasks.supervised import AffineMap, get_target_columns
from cograph.tasks.thresholded import (
    BinaryPredictions,
    ThresholdedClassificationTask,
    encode_classes,
    find_classes,
    is_ambiguous_positive,
    make_class_array,
)

MISSING_LABEL = -1


@dataclass(kw_only=True)
class MultiLabelTask(ThresholdedClassificationTask):
    """The network gives one logit for each label. A missing label adds to no loss, calibration or score.

    Attributes:
        classes: `[labels, 2]` the negative and the positive class of each label, as they were written.
        calibrations: The calibration of each label.
    """

    calibrations: list[Calibration] = field(default_factory=list)

    name: ClassVar[str] = "multi-label classifier"
    allows_missing_labels: ClassVar[bool] = True

    @classmethod
    def from_labels(cls, dataset: LabeledDataset, target_names: list[Any]) -> Self:
        """Return a task for the labels, each of which must have two classes."""
        label_count = dataset.y.shape[1]
        check_limit(MAX_CLASSES, label_count, "labels", "Fit several models.")
        label_classes = [find_classes(column) for column in dataset.y.T]
        all_classes = pd.unique(np.concatenate(label_classes, dtype=object))
        if len(all_classes) == 2:  # a rare label may be all negative here, and has the others' classes
            label_classes = [find_classes(all_classes) if len(pair) == 1 else pair for pair in label_classes]
        task = cls(target_names=target_names, classes=np.empty((label_count, 2)))
        invalid = [
            name for name, pair in zip(task.output_names, label_classes, strict=True) if len(pair) != 2
        ]
        if invalid:
            raise InputError(
                f"Each of several labels needs two classes, such as 0 and 1, unlike {format_names(invalid)}. "
                "Leave those out, or fit one model for each target."
            )
        task.classes = make_class_pairs([pair.tolist() for pair in label_classes])
        return task

    @property
    def output_names(self) -> list[str]:
        """The names of the labels."""
        return self.get_column_names(len(self.classes))

    def get_strata(self, dataset: LabeledDataset) -> np.ndarray:
        """Return a code for each row's rarest positive label, so that every fold gets some of each."""
        is_positive = self._encode_labels(dataset) == 1
        frequency = np.where(is_positive, is_positive.sum(axis=0), np.inf)
        rarest_label = np.where(is_positive.any(axis=1), frequency.argmin(axis=1), -1)
        return pd.factorize(rarest_label, sort=True)[0]

    def encode_targets(self, dataset: LabeledDataset) -> Tensor:
        """Return `[Q, labels]` 0, 1 or `MISSING_LABEL`."""
        return torch.tensor(self._encode_labels(dataset), dtype=torch.float32)

    def compute_loss(self, outputs: Tensor, y: Tensor, label_smoothing: float = 0.0) -> Tensor:
        """Return the mean binary cross-entropy, in which a missing label counts as 0."""
        targets = (y.clamp(min=0) * (1 - label_smoothing) + label_smoothing / 2).expand_as(outputs)
        losses = F.binary_cross_entropy_with_logits(outputs, targets, reduction="none")
        return (losses * (y != MISSING_LABEL)).mean(-1)

    def compute_validation_score(self, validation: ValidationOutput, oversampling: np.ndarray) -> float:
        """Return the labels' mean log loss after calibration."""
        calibrations = _fit_calibrations(*(column.numpy() for column in validation))
        return float(np.mean([item.loss for item in calibrations if item.loss is not None]))

    def calibrate(self, out_of_fold: OutOfFoldPredictions) -> np.ndarray:
        """Calibrate each label, and return the calibrated probabilities."""
        logits, labels, weight = out_of_fold.pool_outputs()
        self.calibrations = _fit_calibrations(logits, labels, weight)
        return self.decode_outputs(logits)

    def get_output_map(self) -> AffineMap:
        """Return each label's calibration of its one logit."""
        scale = [calibration.scale for calibration in self.calibrations]
        negative_bias, positive_bias = np.array([calibration.bias for calibration in self.calibrations]).T
        return AffineMap(np.array(scale), positive_bias - negative_bias)

    def decode_outputs(self, outputs: np.ndarray) -> np.ndarray:
        """Return the `[Q, labels]` probabilities of the positive classes."""
        scale, bias = self.get_output_map()
        return expit(scale * outputs + bias)

    def predict_targets(self, predictions: np.ndarray) -> np.ndarray:
        """Return the `[Q, labels]` classes."""
        negative_classes, positive_classes = self.classes.T
        return np.where(self._apply_thresholds(predictions), positive_classes, negative_classes)

    @property
    def decision_names(self) -> dict[int, str]:
        """The names of the labels."""
        return dict(enumerate(self.output_names))

    def set_positive_class(self, positive: Any) -> None:
        """Raise `InputError` unless `positive` is None."""
        if positive is not None:
            raise InputError("Each of several labels alerts for its second class. Leave out positive.")

    def check_positive_class(self, prevalences: list[float]) -> None:
        """Raise `InputError` if a label's second class is the common one and its name is not affirmative."""
        labels = zip(self.output_names, self.classes, prevalences, strict=True)
        ambiguous = [name for name, (_, positive), rate in labels if is_ambiguous_positive(positive, rate)]
        if ambiguous:
            raise InputError(
                f"A label alerts for its second class, which for {format_names(ambiguous)} is the common "
                "one. Write the class to alert for as 1, and the other as 0."
            )

    def get_binary_predictions(
        self, dataset: LabeledDataset, predictions: np.ndarray
    ) -> list[BinaryPredictions]:
        """Return each label's rows in which it is not missing."""
        labels = self._encode_labels(dataset).T
        return [
            BinaryPredictions(label[mask] == 1, score[mask], dataset.weight[mask], dataset.data.rows[mask])
            for label, score, mask in zip(labels, predictions.T, labels != MISSING_LABEL, strict=True)
        ]

    def build_table(self, predictions: np.ndarray) -> pd.DataFrame:
        """Return the columns `<label>` and `p_<label>`."""
        classes = pd.DataFrame(self.predict_targets(predictions), columns=self.output_names)
        probabilities = pd.DataFrame(predictions, columns=self.output_names).add_prefix("p_")
        return pd.concat([classes, probabilities], axis="columns")

    def compute_score(self, dataset: LabeledDataset, predictions: np.ndarray) -> float:
        """Return the fraction of rows in which every label that is not missing is predicted correctly."""
        labels = self._encode_labels(dataset)
        is_correct = (labels == self._apply_thresholds(predictions)) | (labels == MISSING_LABEL)
        return float(np.average(is_correct.all(axis=1), weights=dataset.weight))

    def evaluate(self, dataset: LabeledDataset, predictions: np.ndarray, clusters: np.ndarray) -> Evaluation:
        """Return the scores of each label."""
        labels = self._encode_labels(dataset)
        time_index = TimeIndex.from_observations(dataset.data)
        return score_multi_label(
            labels, predictions, self.output_names, clusters, self.decision_rules, time_index
        )

    @property
    def explanation_titles(self) -> list[str]:
        """The log-odds of each label."""
        return [f"log-odds of {name}" for name in self.output_names]

    def _apply_thresholds(self, predictions: np.ndarray) -> np.ndarray:
        return predictions > [rule.threshold for rule in self.decision_rules]

    def _encode_labels(self, dataset: LabeledDataset) -> np.ndarray:
        columns = get_target_columns(dataset, len(self.classes))
        labels = np.full(columns.shape, MISSING_LABEL)
        for index, column in enumerate(columns.T):
            is_present = pd.notna(column)
            labels[is_present, index] = encode_classes(column[is_present], self.classes[index])
        return labels


def make_class_pairs(pairs: list[list[Any]]) -> np.ndarray:
    """Return `[labels, 2]` classes. Whole floats become ints, since a missing value makes a column float."""
    classes = [name for pair in pairs for name in pair]
    classes = [int(name) if isinstance(name, float) and name.is_integer() else name for name in classes]
    return make_class_array(classes).reshape(-1, 2)


def _fit_calibrations(logits: np.ndarray, labels: np.ndarray, weight: np.ndarray) -> list[Calibration]:
    """Calibrate each label as two classes, of which the negative one has the logit 0."""
    calibrations = []
    for logit, label in zip(logits.astype(float).T, labels.astype(np.int64).T, strict=True):
        mask = label != MISSING_LABEL
        class_logits = np.column_stack([0 * logit, logit])
        calibrations.append(Calibration.fit(class_logits[mask], label[mask], weight[mask], np.zeros(2)))
    return calibrations

"""Metrics of the accuracy tasks."""

import numpy as np
from sklearn import metrics

from benchmarks.tasks import TASK_TYPES
from cograph import InputError


def compute_scores(task: str, y: np.ndarray, prediction: np.ndarray) -> dict[str, float]:
    """Compute classification scores as fractions, or regression errors in the units of the target.

    For classification, `prediction` is the output of `predict_proba`, with columns in the sorted order of
    the classes in `y`. It may also be the probability of the positive class in a binary task, or the
    predicted classes in a multiclass task. For regression, it holds the predicted values.
    """
    y = np.asarray(y)
    prediction = np.asarray(prediction)
    if TASK_TYPES[task] == "regression":
        scores = {
            "mae": metrics.mean_absolute_error(y, prediction),
            "rmse": metrics.root_mean_squared_error(y, prediction),
        }
    elif TASK_TYPES[task] == "binary":
        positive_probability = prediction[:, 1] if prediction.ndim == 2 else prediction
        scores = {
            "auroc": metrics.roc_auc_score(y, positive_probability),
            "auprc": metrics.average_precision_score(y, positive_probability),
            "ece": compute_calibration_error(y, positive_probability),
        }
    else:
        scores = _compute_multiclass_scores(y, prediction)
    return {name: float(score) for name, score in scores.items()}


def compute_calibration_error(outcome: np.ndarray, probability: np.ndarray, bin_count: int = 10) -> float:
    """Compute the expected calibration error over `bin_count` bins of equal width."""
    bin_index = np.minimum((probability * bin_count).astype(int), bin_count - 1)
    return float(np.abs(np.bincount(bin_index, probability - outcome)).sum() / len(probability))


def _compute_multiclass_scores(y: np.ndarray, prediction: np.ndarray) -> dict[str, float]:
    predicted_classes = prediction
    calibration = {}
    if prediction.ndim == 2:
        classes = np.unique(y)
        if len(classes) != prediction.shape[1]:
            raise InputError(
                f"`y` has {len(classes)} classes but `prediction` has {prediction.shape[1]} columns. "
                "Pass the predicted classes instead of probabilities."
            )
        predicted_classes = classes[prediction.argmax(1)]
        calibration = {"ece": compute_calibration_error(predicted_classes == y, prediction.max(1))}
    precision, recall, f1, _ = metrics.precision_recall_fscore_support(
        y, predicted_classes, average="macro", zero_division=0
    )
    accuracy = np.mean(predicted_classes == y)
    return {"accuracy": accuracy, "precision": precision, "recall": recall, "f1": f1} | calibration

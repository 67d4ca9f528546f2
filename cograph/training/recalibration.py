"""Transfer of a classifier's calibration and operating curves to its continuation.

A few hundred new rows have too few validation cases to calibrate a network or to choose a threshold. The
continued network's logits are instead given the mean and the spread of the source's on the new rows, so that
the source's calibration and curves apply. Only the prevalence is then learned from the new labels.
"""

from dataclasses import replace

import numpy as np
from scipy.special import expit, logit, softmax

from cograph.data.labeled import LabeledDataset
from cograph.metrics.thresholds import OperatingCurve
from cograph.postprocessing.calibration import Calibration
from cograph.tasks import ClassificationTask, MultiLabelTask
from cograph.tasks.multi_label import MISSING_LABEL

MIN_VALIDATION_CASES = 30  # observations of each class; they give a sensitivity to about 0.07
PRIOR_CASES = 10  # with as many new cases of the rarest class, half the change in prevalence is applied
PREVALENCE_ITERATIONS = 50

Classifier = ClassificationTask | MultiLabelTask


def has_few_cases(task: Classifier, dataset: LabeledDataset) -> bool:
    """Return whether a class occurs in too few observations of the validation `dataset` to calibrate on."""
    class_count = task.classes.shape[-1]
    return any(
        _count_rarest_cases(labels, dataset.data.rows, class_count) < MIN_VALIDATION_CASES
        for labels in _get_label_columns(task, dataset)
    )


def transfer_postprocessor(
    source: Classifier,
    task: Classifier,
    dataset: LabeledDataset,
    source_outputs: np.ndarray,
    outputs: np.ndarray,
) -> None:
    """Set the calibration and curves of `task`, from both networks' `[Q, outputs]` outputs for `dataset`."""
    if isinstance(source, ClassificationTask):
        source_calibrations = [source.calibration]
        logit_pairs = [(source_outputs, outputs)]
    else:  # each label has two classes, of which the negative one has the logit 0
        source_calibrations = source.calibrations
        source_logits, logits = (np.stack([0 * part.T, part.T], axis=2) for part in (source_outputs, outputs))
        logit_pairs = list(zip(source_logits, logits, strict=True))

    calibrations = []
    log_odds_shifts = []
    columns = zip(source_calibrations, logit_pairs, _get_label_columns(task, dataset), strict=True)
    for source_calibration, (source_logits, logits), labels in columns:
        calibration = _match_moments(source_calibration(source_logits), logits)
        shift = _fit_prevalence_shift(calibration(logits), labels, dataset)
        calibrations.append(replace(calibration, bias=(calibration.bias + shift).tolist()))
        log_odds_shifts.append(shift[1] - shift[0])

    if isinstance(task, ClassificationTask):
        (task.calibration,) = calibrations
        log_odds_shifts = [-log_odds_shifts[0], log_odds_shifts[0]]  # a curve for each of two classes
    else:
        task.calibrations = calibrations
    task.curves = list(map(_shift_curve, source.curves, log_odds_shifts))


def _get_label_columns(task: Classifier, dataset: LabeledDataset) -> np.ndarray:
    """Return the `[labels, Q]` class indices."""
    labels = task.encode_targets(dataset).numpy().astype(np.int64)
    return labels.T if labels.ndim > 1 else labels[None]


def _count_rarest_cases(labels: np.ndarray, observation_index: np.ndarray, class_count: int) -> int:
    return min(len(np.unique(observation_index[labels == index])) for index in range(class_count))


def _match_moments(target_logits: np.ndarray, logits: np.ndarray) -> Calibration:
    """Return the calibration that gives `[Q, classes]` `logits` the means and spread of `target_logits`."""
    target_logits = target_logits - target_logits.mean(axis=1, keepdims=True)
    logits = logits - logits.mean(axis=1, keepdims=True)
    variance = logits.var(axis=0).sum()
    scale = float(np.sqrt(target_logits.var(axis=0).sum() / variance)) if variance else 1.0
    return Calibration(scale, (target_logits.mean(axis=0) - scale * logits.mean(axis=0)).tolist())


def _fit_prevalence_shift(logits: np.ndarray, labels: np.ndarray, dataset: LabeledDataset) -> np.ndarray:
    """Return the `[classes]` bias that matches the mean probabilities to `labels`, shrunk for few cases."""
    class_count = logits.shape[1]
    shift = np.zeros(class_count)
    case_count = _count_rarest_cases(labels, dataset.data.rows, class_count)
    if not case_count:
        return shift
    is_present = labels != MISSING_LABEL
    weight = dataset.weight[is_present]
    observed = np.bincount(labels[is_present], weight, class_count)
    for _ in range(PREVALENCE_ITERATIONS):
        shift += np.log(observed / (weight @ softmax(logits[is_present] + shift, axis=1)))
    return shift * case_count / (case_count + PRIOR_CASES)


def _shift_curve(curve: OperatingCurve, log_odds_shift: float) -> OperatingCurve:
    return replace(curve, thresholds=expit(logit(curve.thresholds) + log_odds_shift).tolist())

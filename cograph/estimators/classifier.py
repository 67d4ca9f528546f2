"""The classifier."""

import copy
import os
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin

from cograph.data import Observations
from cograph.data.labeled import LabeledDataset
from cograph.errors import InputError, warn
from cograph.estimators.docstrings import inherit_parameter_docs
from cograph.estimators.opening import read_model
from cograph.estimators.supervised import SupervisedEstimator
from cograph.inference.segments import predict_segments
from cograph.metrics.thresholds import CONSTRAINT_METRICS, parse_threshold_constraint
from cograph.postprocessing.thresholds import parse_thresholds
from cograph.tasks import ClassificationTask, MultiLabelTask, SupervisedTask
from cograph.tasks.thresholded import check_has_thresholds
from cograph.training import RuntimeSettings
from cograph.training.continuation import has_same_targets

DECISION_PARAMETERS = [*CONSTRAINT_METRICS, "positive"]


@inherit_parameter_docs
@dataclass(repr=False, eq=False, kw_only=True)
class CoFormerClassifier(ClassifierMixin, SupervisedEstimator):
    """Classification with calibrated probabilities, of one target (`y` is `[Q]`) or several binary labels.

    Several labels are `[Q, labels]`. A missing one (`NaN`, `None` or `""`) adds to no loss, calibration or
    score. Results have a row for each query, or else follow `data.ids`. A parameter that is None takes the
    preset's value. At most one of `sensitivity`, `alert_precision` and `alert_rate` may be set, and the
    threshold that meets it is chosen on validation data. With none, a `start_from` model of the same classes
    supplies its goal.

    Args:
        sensitivity: The minimum fraction of positives that get an alert.
        alert_precision: The minimum fraction of alerts that are correct.
        alert_rate: The maximum fraction of predictions that are alerts.
        positive: The one of two classes to alert for. The default is the second in sorted order.

    Example:
        >>> import cograph
        >>> data = cograph.datasets.simulate(40, num_points=16)
        >>> model = cograph.CoFormerClassifier(max_epochs=1, networks=1, verbose=False).fit(data)
        >>> model.predict_proba(data[:3]).shape == (3, len(model.classes_))
        True
    """

    sensitivity: float | None = None
    alert_precision: float | None = None
    alert_rate: float | None = None
    positive: Any = None

    kind: ClassVar[str] = "classifier"
    score = SupervisedEstimator.score  # `ClassifierMixin` would not align `y` by id

    @property
    def classes_(self) -> np.ndarray:
        """The classes as they were written, in sorted order. For several labels, `[labels, 2]`."""
        return self._get_model().task.classes

    @property
    def threshold_(self) -> float | np.ndarray | None:
        """The probability above which the positive class is predicted.

        It is 0.5 without a goal, an array for several labels, and None for more than two classes.
        """
        thresholds = [rule.threshold for rule in self._get_model().task.decision_rules]
        if not thresholds:
            return None
        return thresholds[0] if len(thresholds) == 1 else np.array(thresholds)

    def predict_proba(self, data: Observations, queries: Any = None) -> np.ndarray:
        """Predict calibrated probabilities.

        Args:
            data: The observations.
            queries: As for `predict`.

        Returns:
            `[Q, classes]` in the order of `classes_`. For several labels, `[Q, labels]` with the probability
            of each label's second class.
        """
        predictor = self.get_predictor()
        return predictor.predict(predictor.expand_queries(data, queries))

    def segments(self, data: Observations) -> pd.DataFrame:
        """Divide each recording into segments of one class.

        Predictions are smoothed by the Viterbi algorithm, with each class's mean duration in training, so
        later points affect a segment too. Segments cover each recording from its first point to its last,
        except for interruptions that are long enough to hide a whole segment.

        Args:
            data: The recordings.

        Returns:
            A table of `id`, `start_time`, `time` (the end), `prediction` and its mean `probability`.

        Raises:
            InputError: If the model was not trained on intervals, or on one class that varies in time.
        """
        predictor = self.get_predictor()
        table, _ = predict_segments(predictor, predictor.enforce_schema(data))
        return table

    def operating_curve(self) -> pd.DataFrame:
        """Return what each threshold gave on the validation data.

        Returns:
            A table of `target`, `threshold`, `sensitivity`, `alert_precision` and `alert_rate`.

        Raises:
            InputError: If the model has more than two classes, or had no validation data.
        """
        task = check_has_thresholds(self._get_model().task)
        task.check_curves()
        tables = [
            task.curves[index].to_frame().assign(target=name) for index, name in task.decision_names.items()
        ]
        return pd.concat(tables, ignore_index=True)[["target", "threshold", *CONSTRAINT_METRICS]]

    def set_threshold(
        self,
        threshold: Any = None,
        *,
        sensitivity: float | None = None,
        alert_precision: float | None = None,
        alert_rate: float | None = None,
        positive: Any = None,
        data: Observations | None = None,
        y: Any = None,
        sample_weight: Any = None,
    ) -> Self:
        """Change the threshold without retraining: to a probability, for one goal, or with neither to 0.5.

        Args:
            threshold: A probability or, for several labels, one for each.
            sensitivity: The minimum fraction of positives that get an alert.
            alert_precision: The minimum fraction of alerts that are correct.
            alert_rate: The maximum fraction of predictions that are alerts.
            positive: The class to alert for, if it changes.
            data: Labelled data that the model did not train on. It replaces the fit's validation data, for
                this goal and later ones.
            y: The targets of `data`, as for `score`.
            sample_weight: The weight of each target.

        Returns:
            The estimator.

        Raises:
            InputError: If the model has more than two classes, or the arguments conflict. The estimator is
                then unchanged.
        """
        predictor = self.get_predictor()
        parameters = {
            "sensitivity": sensitivity,
            "alert_precision": alert_precision,
            "alert_rate": alert_rate,
            "positive": self._get_effective_parameters()["positive"] if positive is None else positive,
        }
        goal = parse_threshold_constraint(parameters)
        task = copy.copy(check_has_thresholds(predictor.task))
        if goal and threshold is not None:
            raise InputError(f"Give either a threshold or the {goal}.")
        task.set_positive_class(parameters["positive"])
        task.thresholds = None if threshold is None else parse_thresholds(threshold, len(task.decision_names))
        if data is not None:
            dataset = task.create_dataset(predictor.enforce_schema(data), y, sample_weight, self.empty)
            if not len(dataset):
                raise InputError("There are no observations to choose a threshold on.")
            predictor.check_independence(dataset.data)
            task.fit_operating_curves(dataset, predictor.predict(dataset.data))
        if goal:
            task.check_curves()
            if parameters["positive"] is None:
                task.check_positive_class([curve.positive_fraction for curve in task.curves])
            for message in task.tune_thresholds(goal):
                warn(message)
        self.model_ = replace(self.model_, task=task)
        self.inherited_threshold_parameters_: dict[str, Any] = {}
        return self.set_params(**parameters)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _validate_parameters(self) -> RuntimeSettings:
        parse_threshold_constraint(self.get_params(deep=False))
        return super()._validate_parameters()

    def _select_task_class(self, y: Any) -> type[SupervisedTask]:
        return MultiLabelTask if np.prod(np.shape(y)[1:]) > 1 else ClassificationTask

    def _create_task(
        self, data: Observations, y: Any, groups: np.ndarray | None, sample_weight: Any
    ) -> tuple[SupervisedTask, LabeledDataset]:
        task, dataset = super()._create_task(data, y, groups, sample_weight)
        if self.positive is not None:
            check_has_thresholds(task).set_positive_class(self.positive)
        elif parse_threshold_constraint(self.get_params(deep=False)):
            binary_task = check_has_thresholds(task)
            binary_task.check_positive_class(binary_task.compute_prevalences(dataset))
        return task, dataset

    def _get_effective_parameters(self) -> dict[str, Any]:
        inherited = vars(self).get("inherited_threshold_parameters_", {})
        return _merge_threshold_parameters(self.get_params(deep=False), inherited)

    def _finish_fit(self) -> None:
        self.inherited_threshold_parameters_ = self._get_source_threshold_parameters()
        parameters = self._get_effective_parameters()
        if parameters["positive"] is not None:
            check_has_thresholds(self.model_.task).set_positive_class(parameters["positive"])
        if goal := parse_threshold_constraint(parameters):
            for message in check_has_thresholds(self.model_.task).tune_thresholds(goal):
                warn(message)

    def _get_source_threshold_parameters(self) -> dict[str, Any]:
        """Return the threshold goal and the positive class of `start_from`, if it has the same classes."""
        if isinstance(self.start_from, CoFormerClassifier):
            source = self.start_from.model_
            parameters = self.start_from._get_effective_parameters()
        elif isinstance(self.start_from, str | os.PathLike):
            source, parameters, _, _ = read_model(self.start_from)
        else:
            return {}
        task = self.model_.task
        if not (has_same_targets(source, task) and source.task.classes.tolist() == task.classes.tolist()):
            return {}
        return {name: parameters.get(name) for name in DECISION_PARAMETERS}


def _merge_threshold_parameters(parameters: dict[str, Any], inherited: dict[str, Any]) -> dict[str, Any]:
    """Return `parameters` with the `inherited` goal and positive class, where they have none of their own."""
    has_goal = any(parameters[name] is not None for name in CONSTRAINT_METRICS)
    names = ["positive"] if has_goal else DECISION_PARAMETERS
    return parameters | {name: inherited.get(name) for name in names if parameters[name] is None}

"""The survival model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from cograph.data import Observations
from cograph.data.checks import check_observations
from cograph.data.labeled import LabeledDataset
from cograph.errors import InputError
from cograph.estimators.docstrings import inherit_parameter_docs
from cograph.estimators.supervised import SupervisedEstimator
from cograph.explain.supervised import find_output_index
from cograph.inference.survival import SurvivalPredictor
from cograph.io.context import to_name_list
from cograph.io.follow_up import FOLLOW_UP_OPTIONS
from cograph.io.parsing.durations import Duration, parse_duration
from cograph.preprocessing.labels import align_groups, get_column_names, make_labeled_dataset
from cograph.preprocessing.outcomes import check_follow_up_unit, convert_outcomes
from cograph.tasks.survival import SurvivalTask
from cograph.tasks.survival_evaluation import EvaluationPlan


@inherit_parameter_docs
@dataclass(repr=False, eq=False, kw_only=True)
class CoFormerSurvival(SupervisedEstimator):
    """The time until an event, with right censoring, delayed entry and competing risks.

    It predicts a survival curve at any query time, from the readings up to then. `y` has the columns event,
    event time and optionally entry time, as `cograph.read` gives them with `event_time`, or is a structured
    array of scikit-survival. The model is a penalised linear model of the hazard, which networks correct as
    far as validation supports it.

    Args:
        horizons: The durations after a query at which `predict_table` and the scores report the risk: numbers
            in the data's unit of time, or strings such as `"90 days"`. `predict`, `score` and `explain` use
            the longest. The default is three round durations that suit the training data. They do not
            affect training, so they can be set afterwards.
        censored: The value or values of the event column that mean censoring. The default is 0, False or a
            word such as `"alive"`. Every other value is a cause.

    Example:
        >>> import cograph
        >>> data = cograph.datasets.simulate_survival(60)
        >>> model = cograph.CoFormerSurvival(max_epochs=1, networks=1, verbose=False).fit(data)
        >>> model.predict_survival(data, {"id": [0, 1], "time": [0.5, 0.5]}, horizons=[1, 2, 3]).shape
        (2, 3)
    """

    horizons: Sequence[Duration] | Duration | None = None
    censored: Any = None

    kind: ClassVar[str] = "survival"

    @property
    def horizons_(self) -> list[float]:
        """The ascending horizons in effect, in the data's unit of time, or in seconds for dates."""
        return self.get_predictor().task.horizons

    @property
    def causes_(self) -> list[str]:
        """The names of the competing causes, or of the only event."""
        return self.get_predictor().task.output_names

    @property
    def targets_(self) -> list[Any]:
        """The name of the event column, if it had one."""
        return self.get_predictor().task.target_names[:1]

    def get_predictor(self) -> SurvivalPredictor:
        """Return the object that runs `model_` with this estimator's current options, such as `horizons`."""
        model = self._get_model()
        return SurvivalPredictor(replace(model, task=self._apply_horizons(model.task)), self._get_options())

    def predict(self, data: Observations, queries: Any = None) -> np.ndarray:
        """Predict the risk of any event within the longest of `horizons_`.

        Args:
            data: The observations.
            queries: As for `predict_survival`.

        Returns:
            `[Q]` probabilities. A higher one means an earlier event, as in scikit-survival.
        """
        self.get_predictor().check_horizons(self.horizons_)
        return super().predict(data, queries)

    def predict_survival(self, data: Observations, queries: Any = None, horizons: Any = None) -> np.ndarray:
        """Predict the probability of no event within each horizon, for a subject at risk at the query.

        Args:
            data: The observations.
            queries: A table or file of `id` and `time`. Each row gets a prediction from the points up to and
                including its time. The default is `data.queries`, or else each observation's last reading.
            horizons: Durations that count from each query, in any order. The default is `horizons_`. One
                that is longer than any follow-up in training gets a warning.

        Returns:
            `[Q, H]` probabilities, which never rise with the horizon.
        """
        return 1 - self.predict_risk(data, queries, horizons)

    def predict_risk(
        self, data: Observations, queries: Any = None, horizons: Any = None, cause: Any = None
    ) -> np.ndarray:
        """Predict the cumulative incidence: the probability that a cause occurs first, within each horizon.

        Args:
            data: The observations.
            queries: As for `predict_survival`.
            horizons: As for `predict_survival`.
            cause: One of `causes_`. The default is any event.

        Returns:
            `[Q, H]` probabilities. Those of all causes and `predict_survival` sum to 1.
        """
        predictor = self.get_predictor()
        times = self._parse_horizons(horizons)
        predictor.check_horizons(times)
        cause_index = None if cause is None else find_output_index(predictor.task, cause)
        risk = predictor.predict_incidence(predictor.expand_queries(data, queries), np.array(times))
        return (risk.sum(axis=1) if cause_index is None else risk[:, cause_index]).clip(max=1)

    def score(self, data: Observations, y: Any = None, sample_weight: Any = None) -> float:
        """Compute the censoring-weighted concordance within the longest horizon, pooled over landmarks.

        Args:
            data: The observations. If they have queries, those at risk are the landmarks.
            y: The outcomes, as for `fit`.
            sample_weight: The weight of each subject.

        Returns:
            The concordance, averaged over the causes that occur.
        """
        return self.get_predictor().compute_score(data, y, sample_weight)

    def plan_evaluation(self, data: Observations, y: Any = None) -> EvaluationPlan:
        """Choose the landmarks and horizons at which any model's risks on `data` can be scored.

        Args:
            data: The observations. The estimator need not be fitted.
            y: The outcomes, as for `fit`.

        Returns:
            The plan, which cross-validation shares among its folds and baselines.
        """
        task, subjects = self._create_task(check_observations(data), y, align_groups(None, data), None)
        return self._apply_horizons(task).plan_evaluation(subjects)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags

    def _create_task(
        self, data: Observations, y: Any, groups: np.ndarray | None, sample_weight: Any
    ) -> tuple[SurvivalTask, LabeledDataset]:
        read_names = [
            name
            for option in ("target", *FOLLOW_UP_OPTIONS)
            for name in to_name_list(data.columns.get(option))
        ]
        dataset = make_labeled_dataset(
            data, convert_outcomes(y), self.empty, sample_weight, groups
        ).drop_held_out()
        task = SurvivalTask.from_labels(dataset, get_column_names(y) or read_names, self.censored)
        subjects = task.encoder.encode(dataset)
        if self.check_units:
            check_follow_up_unit(subjects)
        task.fit_context(
            subjects, None if self.window is None else parse_duration(self.window, data.time_kind, "window")
        )
        self._apply_horizons(task)  # an invalid horizon must fail before training
        return task, subjects

    def _apply_horizons(self, task: SurvivalTask) -> SurvivalTask:
        if self.horizons is None:
            return task
        return replace(task, horizons=sorted(set(_parse_durations(self.horizons, task.time_kind))))

    def _parse_horizons(self, horizons: Any) -> list[float]:
        if horizons is None:
            return self.horizons_
        return _parse_durations(horizons, self._get_model().task.time_kind, allow_zero=True)


def _parse_durations(horizons: Any, time_kind: str, allow_zero: bool = False) -> list[float]:
    """Return one or several horizons in the unit of the stored times, in their order."""
    durations = list(horizons) if np.ndim(horizons) else [horizons]
    if not durations:
        raise InputError("horizons must hold at least one duration.")
    return [
        0.0
        if allow_zero and np.ndim(duration) == 0 and duration == 0
        else parse_duration(duration, time_kind, "horizon")
        for duration in durations
    ]

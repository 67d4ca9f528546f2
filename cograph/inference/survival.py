"""The predictions of a survival model."""

from typing import Any

import numpy as np
import pandas as pd

from cograph.data import Excerpts, Observations, QueryTimes, expand_queries
from cograph.data.labeled import LabeledDataset
from cograph.errors import InputError, warn
from cograph.inference.supervised import SupervisedPredictor
from cograph.metrics import Evaluation
from cograph.model_selection.resampling import assign_label_clusters
from cograph.postprocessing.hazards import compute_incidence
from cograph.tasks.survival import SurvivalTask, select_entry_landmarks
from cograph.tasks.survival_evaluation import format_horizon


class SurvivalPredictor(SupervisedPredictor[SurvivalTask]):
    """Runs a survival model. `predict` returns `[Q, causes, bins]` hazards."""

    def predict_incidence(self, queries: Observations, times: np.ndarray) -> np.ndarray:
        """Return the `[Q, causes, T]` probability that each cause occurs first, within each of `times`."""
        return compute_incidence(self.predict(queries), self.task.edges, np.asarray(times, np.float64))

    def check_horizons(self, horizons: list[float]) -> None:
        """Warn if a horizon is longer than any follow-up in training."""
        limit = self.task.edges[-1]
        if max(horizons) > limit:
            longest = format_horizon(max(horizons), self.task.time_kind)
            warn(
                f"The horizon {longest} exceeds the longest follow-up in training, "
                f"{self.preprocessor.time_scaler.format_duration(limit)}. Beyond that, the hazard is assumed "
                "to be constant."
            )

    def predict_table(self, queries: Observations) -> pd.DataFrame:
        """Return the ids, the times from which the durations count, and the risks."""
        self.check_horizons(self.task.horizons)
        table = super().predict_table(queries)
        if queries.query_times is None:
            last_time = queries.get_time_bounds()[1]
            time = pd.Series(queries.decode_times(np.nan_to_num(last_time)))
            table.insert(1, "time", time.where(~np.isnan(last_time)))
        return table

    def compute_score(self, data: Observations, y: Any = None, sample_weight: Any = None) -> float:
        """Return the concordance on `y`, or else `data.y`."""
        subjects = self.task.create_dataset(self.enforce_schema(data), y, sample_weight, self.options.empty)
        landmarks = self.task.plan_evaluation(subjects).landmarks
        self.check_independence(subjects.data)
        return self.task.compute_score(landmarks, self.predict(landmarks.data))

    def evaluate(self, data: Observations, y: Any = None, predictions: Any = None) -> Evaluation:
        """Return the scores at landmarks, or those of `predictions`: the hazards at each subject's entry."""
        subjects = self.task.create_dataset(self.enforce_schema(data), y, empty=self.options.empty)
        if predictions is None:
            landmarks = self.task.plan_evaluation(subjects).landmarks
            self.check_independence(subjects.data)
            predictions = self.predict(landmarks.data)
        else:
            landmarks = select_entry_landmarks(subjects)
            expected_shape = (len(landmarks), *self.task.hazard_model.log_baseline.shape)
            if np.shape(predictions) != expected_shape:
                raise InputError(
                    f"predicted must hold hazards of the shape {list(expected_shape)}, as "
                    f"validation_predictions_ does; got {list(np.shape(predictions))}."
                )
        return self._score_landmarks(subjects, landmarks, predictions)

    def evaluate_validation(self, data: Observations, rows: np.ndarray, predictions: Any) -> Evaluation:
        """Score the fit's out-of-fold predictions at all landmarks. `predictions` has only the first."""
        validated = self.task.validated
        assert validated is not None
        labels = expand_queries(self.enforce_schema(data))
        queries = Excerpts(labels, QueryTimes(validated.rows, validated.time))
        groups = queries.rows if queries.groups is None else queries.groups
        landmarks = LabeledDataset(queries, validated.y, np.ones(len(queries)), groups, validated.rows)
        return self.task.evaluate(landmarks, validated.hazards, pd.factorize(groups)[0])

    def _score_landmarks(
        self, subjects: LabeledDataset, landmarks: LabeledDataset, hazards: np.ndarray
    ) -> Evaluation:
        clusters, _ = assign_label_clusters(subjects)
        return self.task.evaluate(
            landmarks, hazards, clusters[subjects.label_index.searchsorted(landmarks.label_index)]
        )

"""Cross-validation of a survival model, beside Cox models at the same landmarks."""

from dataclasses import replace
from typing import cast

import numpy as np
import pandas as pd

from cograph.baselines.summaries import Summarizer
from cograph.cross_validation.features import count_max_rows, create_summarizer, sample_training_rows
from cograph.cross_validation.protocol import (
    FitArguments,
    PooledScores,
    Predictions,
    ValidationProtocol,
    get_fold_indices,
    ignore_data_warnings,
    pool_rows,
)
from cograph.data import Observations
from cograph.estimators import CoFormerEstimator, CoFormerSurvival
from cograph.metrics.comparison import MODEL_NAME
from cograph.model_selection.group_folds import Fold
from cograph.model_selection.resampling import assign_label_clusters
from cograph.postprocessing.cox import CoxRegression


class SurvivalProtocol(ValidationProtocol):
    """Folds of subjects, which are scored at the same landmarks and horizons in all folds."""

    def __init__(self, model: CoFormerEstimator, arguments: FitArguments, fold_count: int, seed: int) -> None:
        self.arguments = arguments
        _, self.dataset = model.prepare_labels(*arguments)
        dependence = arguments.find_dependence(self.dataset)
        causes = self.dataset.y[:, 0]
        self._split_rows(dependence, causes, fold_count, seed, "subjects")

        plan = cast(CoFormerSurvival, model).plan_evaluation(arguments.data, arguments.y)
        is_weighted = np.isin(plan.landmarks.label_index, self.dataset.label_index)
        self.plan = replace(plan, landmarks=plan.landmarks[np.flatnonzero(is_weighted)])
        self.subject_index = self.dataset.label_index.searchsorted(self.plan.landmarks.label_index)
        self.clusters = assign_label_clusters(self.dataset, dependence)[0][self.subject_index]
        self.landmark_folds = [
            Fold(*(np.flatnonzero(np.isin(self.subject_index, rows)) for rows in fold)) for fold in self.folds
        ]

    def get_test_data(self, fold_index: int) -> Observations:
        """Return a row for each landmark of the fold's test subjects."""
        return self.plan.landmarks.data[self.landmark_folds[fold_index].test]

    def predict_fold(self, model: CoFormerEstimator, fold_index: int) -> Predictions:
        """Return the `[Q, causes, T]` risks at the fold's test landmarks."""
        predictor = cast(CoFormerSurvival, model).get_predictor()
        with ignore_data_warnings():
            risk = predictor.predict_incidence(self.get_test_data(fold_index), self.plan.times)
        summarizer = create_summarizer(predictor.preprocessor)
        # With few events, further summaries may add more variance than information, so both are reported.
        return {
            MODEL_NAME: risk,
            "Cox model": self._predict_cox(replace(summarizer, is_full=False), fold_index),
            "Cox model on all summaries": self._predict_cox(summarizer, fold_index),
        }

    def score_predictions(
        self, models: list[CoFormerEstimator], predictions: list[Predictions]
    ) -> PooledScores:
        """Score the pooled risks."""
        test_rows = [fold.test for fold in self.landmark_folds]
        pooled = {name: pool_rows(test_rows, [fold[name] for fold in predictions]) for name in predictions[0]}
        evaluations = {name: self.plan.evaluate(risk, self.clusters) for name, risk in pooled.items()}
        landmarks = self.plan.landmarks
        duration, cause = landmarks.y.T
        keys = pd.DataFrame(landmarks.data.queries).assign(
            fold=get_fold_indices(test_rows),
            true_duration=duration,
            true_outcome=np.array(["censored", *self.plan.cause_names])[cause.astype(np.int64)],
        )
        table = pd.concat([keys, self.plan.build_table(pooled[MODEL_NAME])], axis="columns")
        return PooledScores(evaluations.pop(MODEL_NAME), evaluations, table)

    def _predict_cox(self, summarizer: Summarizer, fold_index: int) -> np.ndarray:
        """Fit one cause-specific Cox model on all training landmarks, and return its risks at the others."""
        landmarks = self.plan.landmarks
        rows = sample_training_rows(
            self.landmark_folds[fold_index].training, count_max_rows(summarizer, landmarks.data)
        )
        regression = CoxRegression().fit(
            summarizer.summarize_rows(landmarks.data[rows]),
            landmarks.y[rows],
            groups=self.clusters[rows],
            cause_count=len(self.plan.cause_names),
            weight=self.dataset.weight[self.subject_index[rows]],
            subjects=self.subject_index[rows],
        )
        features = summarizer.summarize_rows(self.get_test_data(fold_index))
        return regression.predict_incidence(features, self.plan.times)

"""Cross-validation of classifiers and regressors, beside a linear model and gradient boosting."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, cast

import numpy as np
import pandas as pd

from cograph.baselines.tabular import TABULAR_BASELINES, PredictFunction, TabularProblem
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
from cograph.estimators import CoFormerEstimator
from cograph.inference.supervised import SupervisedPredictor
from cograph.io import match_names
from cograph.metrics import DecisionRule, Evaluation, TimeIndex, score_classification, score_multi_label
from cograph.metrics.comparison import MODEL_NAME, THRESHOLD_METRICS
from cograph.metrics.thresholds import DEFAULT_THRESHOLD
from cograph.model_selection.group_folds import Fold, count_separable_units, split_folds
from cograph.model_selection.resampling import assign_label_clusters, describe_block_resampling
from cograph.preprocessing import Preprocessor
from cograph.sampling.context import ContextPolicy, average_by_row
from cograph.tasks import ClassificationTask, MultiLabelTask, SupervisedTask

TUNING_FOLD_COUNT = 3


class SupervisedProtocol(ValidationProtocol):
    """Folds of labels. The baselines read the same contexts as the model, such as an interval's windows."""

    def __init__(self, model: CoFormerEstimator, arguments: FitArguments, fold_count: int, seed: int) -> None:
        self.arguments = arguments
        task, self.dataset = model.prepare_labels(*arguments)
        self.task = cast(SupervisedTask, task)  # it has the classes of all folds
        self.dependence = arguments.find_dependence(self.dataset)
        self.seed = seed
        self.targets = self._encode_targets()
        # Classes are stratified. Numeric targets decide the gap around a block of time.
        self.split_labels = task.get_strata(self.dataset) if self.task.is_classification else self.targets
        noun = "observations" if arguments.data.query_times is None else "labels"
        self._split_rows(self.dependence, self.split_labels, fold_count, seed, noun)

    def predict_fold(self, model: CoFormerEstimator, fold_index: int) -> Predictions:
        """Return the probabilities or values for the fold's test rows."""
        predictor = cast(SupervisedPredictor[SupervisedTask], model.get_predictor())
        test_data = self.get_test_data(fold_index)
        with ignore_data_warnings():
            outputs = predictor.predict(test_data).reshape(len(test_data), -1)
        if isinstance(predictor.task, ClassificationTask):  # the training rows may lack a class
            probabilities = np.zeros((len(outputs), len(self.task.output_names)))
            probabilities[:, match_names(predictor.task.classes, self.task.output_names)] = outputs
            outputs = probabilities
        return {MODEL_NAME: outputs} | self.predict_baselines(
            predictor.preprocessor, predictor.task.context, self.folds[fold_index]
        )

    def score_predictions(
        self, models: list[CoFormerEstimator], predictions: list[Predictions]
    ) -> PooledScores:
        """Score the pooled predictions. Each row is decided by the threshold of its own fold."""
        test_rows = [fold.test for fold in self.folds]
        fold_index = get_fold_indices(test_rows)
        pooled = {name: pool_rows(test_rows, [fold[name] for fold in predictions]) for name in predictions[0]}
        outputs = pooled.pop(MODEL_NAME)
        clusters, are_blocks = assign_label_clusters(self.dataset, self.dependence)

        tasks = [model.model_.task for model in models]
        rules = self._pool_decision_rules(tasks, fold_index)
        evaluation = self._evaluate(outputs, clusters, rules)
        if are_blocks:
            evaluation.notes.append(describe_block_resampling(clusters))
        default_rules = self.task.decision_rules
        baselines = {name: self._evaluate(values, clusters, default_rules) for name, values in pooled.items()}
        has_tuned_threshold = any(np.any(rule.row_thresholds != DEFAULT_THRESHOLD) for rule in rules)
        table = self._build_table(outputs, rules, fold_index)
        return PooledScores(evaluation, baselines, table, THRESHOLD_METRICS if has_tuned_threshold else ())

    def predict_baselines(
        self, preprocessor: Preprocessor, context: ContextPolicy, fold: Fold
    ) -> Predictions:
        """Fit each baseline on the fold's training rows, and predict its test rows."""
        summarizer = create_summarizer(preprocessor)
        max_rows = count_max_rows(summarizer, self.dataset.data)
        contexts, label_index = context.select_contexts(self.dataset.data[fold.training])
        sampled_rows = sample_training_rows(np.arange(len(contexts)), max_rows)
        features = summarizer.summarize_rows(contexts[sampled_rows])
        problems = self._iter_problems(features, fold.training[label_index[sampled_rows]])
        functions: dict[str, list[PredictFunction]] = {name: [] for name in TABULAR_BASELINES}
        for problem in problems:
            for name, fit_baseline in TABULAR_BASELINES.items():
                functions[name].append(fit_baseline(problem))

        contexts, label_index = context.select_contexts(self.dataset.data[fold.test])
        chunks: dict[str, list[np.ndarray]] = {name: [] for name in TABULAR_BASELINES}
        # Each of several labels has the probability of its second class.
        columns = slice(1, None) if isinstance(self.task, MultiLabelTask) else slice(None)
        for start in range(0, len(contexts), max_rows):
            features = summarizer.summarize_rows(contexts[start : start + max_rows])
            for name in TABULAR_BASELINES:
                chunks[name].append(np.hstack([predict(features)[:, columns] for predict in functions[name]]))
        return {name: average_by_row(np.concatenate(parts), label_index) for name, parts in chunks.items()}

    def _encode_targets(self) -> np.ndarray:
        """Return `[Q, targets]` class indices, with -1 for a missing label, or values."""
        if self.task.is_classification:
            targets = self.task.encode_targets(self.dataset).numpy().astype(np.int64)
        else:
            targets = self.dataset.y.astype(np.float64)
        return targets.reshape(len(targets), -1)

    def _iter_problems(self, features: np.ndarray, rows: np.ndarray) -> Iterator[TabularProblem]:
        """Yield a problem for each target, from the `features` of contexts that belong to these `rows`."""
        tuning_folds = self._split_for_tuning(np.unique(rows))
        class_count = 2 if self.task.is_classification else 0
        if isinstance(self.task, ClassificationTask):
            class_count = len(self.task.classes)
        for y in self.targets[rows].T:
            is_labeled = y >= 0 if class_count else np.ones(len(y), bool)
            labeled_rows = rows[is_labeled]
            folds = [
                Fold(*(np.flatnonzero(np.isin(labeled_rows, part)) for part in fold)) for fold in tuning_folds
            ]
            labeled_features = features if is_labeled.all() else features[is_labeled]
            weight = self.dataset.weight[labeled_rows]
            yield TabularProblem(labeled_features, y[is_labeled], weight, class_count, folds)

    def _split_for_tuning(self, rows: np.ndarray) -> list[Fold]:
        """Split training `rows` as the outer folds are split, or within their group if there is only one."""
        dependence = self.dependence[rows]
        if count_separable_units(dependence)[0] < 2:
            dependence = replace(dependence, groups=dependence.sequence, has_declared_groups=False)
        fold_count = min(TUNING_FOLD_COUNT, count_separable_units(dependence)[0])
        folds = split_folds(dependence, self.split_labels[rows], fold_count, self.seed)
        return [Fold(rows[fold.training], rows[fold.test]) for fold in folds]

    def _pool_decision_rules(self, tasks: list[Any], fold_index: np.ndarray) -> list[DecisionRule]:
        """Return each binary decision's rule, with the folds' thresholds and their median."""
        rules = []
        for index, rule in enumerate(self.task.decision_rules):
            thresholds = np.array([task.decision_rules[index].threshold for task in tasks])
            rules.append(
                rule._replace(threshold=float(np.median(thresholds)), row_thresholds=thresholds[fold_index])
            )
        return rules

    def _evaluate(self, outputs: np.ndarray, clusters: np.ndarray, rules: list[DecisionRule]) -> Evaluation:
        task = self.task
        time_index = TimeIndex.from_observations(self.dataset.data)
        if isinstance(task, MultiLabelTask):
            return score_multi_label(self.targets, outputs, task.output_names, clusters, rules, time_index)
        if isinstance(task, ClassificationTask):
            rule = next(iter(rules), None)
            return score_classification(
                self.dataset.y.ravel(), outputs, task.classes, clusters, rule, time_index
            )
        return task.evaluate(self.dataset, outputs, clusters)

    def _build_table(
        self, outputs: np.ndarray, rules: list[DecisionRule], fold_index: np.ndarray
    ) -> pd.DataFrame:
        """Return the columns of `predict_table`, with `fold` and the true targets after the keys."""
        data = self.dataset.data
        keys = pd.DataFrame({"id": data.ids} if data.query_times is None else data.queries)
        target_count = self.targets.shape[1]
        names = [f"true_{name}" for name in self.task.get_column_names(target_count)]
        truth = pd.DataFrame(self.dataset.y.reshape(len(data), target_count), columns=names).infer_objects()
        tables = []
        for index, fold in enumerate(self.folds):
            task: Any = self.task
            if rules:
                thresholds = [cast(np.ndarray, rule.row_thresholds)[fold.test[0]] for rule in rules]
                task = replace(task, thresholds=thresholds)
            tables.append(task.build_table(outputs[fold_index == index]).set_axis(fold.test))
        return pd.concat(
            [keys.assign(fold=fold_index), truth, pd.concat(tables).sort_index()], axis="columns"
        )

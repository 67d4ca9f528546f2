"""The methods that the classifier and the regressor share."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from torch_geometric.data import Batch

from cograph.data import Observations
from cograph.data.labeled import LabeledDataset
from cograph.estimators.base import CoFormerEstimator
from cograph.explain.importance import compute_importance
from cograph.explain.supervised import explain_predictions
from cograph.inference.supervised import SupervisedPredictor
from cograph.io.parsing.durations import Duration, parse_duration
from cograph.preprocessing.labels import get_column_names, make_labeled_dataset
from cograph.preprocessing.outcomes import check_uncensored_targets
from cograph.tasks import SupervisedTask


@dataclass(repr=False, eq=False, kw_only=True)
class SupervisedEstimator(CoFormerEstimator):
    """The base of estimators that learn from labels.

    Args:
        window: For labels over intervals, the duration that the model reads for one prediction: a number in
            the data's unit of time, or a string such as `"5s"`. By default it is derived from the intervals.
    """

    window: Duration | None = None

    @property
    def targets_(self) -> list[Any]:
        """The names of the label columns, if they had any."""
        return self.get_predictor().task.target_names

    def get_predictor(self) -> SupervisedPredictor[Any]:
        """Return the object that runs `model_` with this estimator's current options, such as `device`."""
        return SupervisedPredictor(self._get_model(), self._get_options())

    def fit(
        self,
        data: Observations,
        y: Any = None,
        groups: Any = None,
        validation: Observations | tuple[Any, ...] | None = None,
        sample_weight: Any = None,
    ) -> Self:
        """Train the networks, and calibrate them on validation data.

        An input that equals the target raises `InputError`. An input that alone explains 80% of the variation
        in the classes, or 95% of that in a numeric target's ranks, gets a warning. Both checks use up to
        10,000 labels. Fits in threads run one at a time.

        Args:
            data: The observations.
            y: The targets, in the order of `data.queries` or else `data.ids`, or a pandas object indexed by
                id. The default is `data.y`. A pandas object with the default index raises `InputError` where
                its row numbers could be mistaken for ids.
            groups: The group of each observation. No group is divided between training and validation, and
                nor are observations that share readings. The default is `data.groups`.
            validation: `data`, `(data, y)` or `(data, y, sample_weight)` to validate on, in place of a split
                of the training data.
            sample_weight: The weight of each target in the loss, validation, calibration and thresholds,
                aligned like `y`. A target of weight 0 is left out.

        Returns:
            The fitted estimator.

        Raises:
            InputError: If the data or a parameter is invalid. The estimator is then unchanged.
            KeyboardInterrupt: After Ctrl-C. The estimator is then fitted with the best weights so far, of the
                networks that had begun.
        """
        return self._fit(data, y, groups, validation, sample_weight)

    def predict(self, data: Observations, queries: Any = None) -> np.ndarray:
        """Predict classes or regression targets.

        Args:
            data: The observations.
            queries: A table or file of `id` and `time`, and `start_time` for intervals. Each row gets a
                prediction from the points up to and including its time. The default is `data.queries`, or
                else one query for each whole observation.

        Returns:
            An array of shape `[Q]`, or `[Q, targets]` for several targets. Binary classes are decided by
            `threshold_`.
        """
        predictor = self.get_predictor()
        return predictor.task.predict_targets(predictor.predict(predictor.expand_queries(data, queries)))

    def predict_table(self, data: Observations, queries: Any = None) -> pd.DataFrame:
        """Predict into a table with named columns.

        Args:
            data: The observations.
            queries: As for `predict`.

        Returns:
            A row for each query, with `id`, any times, `prediction` or a column for each of several targets,
            and a classifier's probabilities as `p_<class>`.
        """
        predictor = self.get_predictor()
        return predictor.predict_table(predictor.expand_queries(data, queries))

    def predict_pieces(self, data: Observations, queries: Any = None) -> Iterator[pd.DataFrame]:
        """Return an iterator over the one table that `predict_table` gives for the same arguments."""
        return iter([self.predict_table(data, queries)])

    def score(self, data: Observations, y: Any = None, sample_weight: Any = None) -> float:
        """Compute a classifier's accuracy, or a regressor's R². It warns about rows that were trained on.

        Args:
            data: The observations.
            y: The targets, as for `fit`.
            sample_weight: The weight of each target.

        Returns:
            The score. With several labels, a row is correct if all of its labels that are not missing are.
        """
        return self.get_predictor().compute_score(data, y, sample_weight)

    def to_batch(self, data: Observations, queries: Any = None) -> Batch:
        """Build the input of `network_`, for use with PyG's own tools.

        Args:
            data: The observations.
            queries: As for `predict`.

        Returns:
            A scaled batch, with a graph for each observation, chunk of a timeline or window.
        """
        predictor = self.get_predictor()
        return predictor.build_batch(predictor.expand_queries(data, queries))

    def explain(self, data: Observations, output: Any = None, queries: Any = None) -> pd.DataFrame:
        """Attribute each prediction to the points and static columns, by integrated gradients.

        The baseline is the same observation with every value at its training median, no static category, and
        no events or states. The contributions of events and states are Shapley values.

        Args:
            data: The observations.
            output: The class or label whose calibrated log-odds are explained, or the regression target. The
                default is the positive one of two classes, the predicted one of several, or the first label
                or target.
            queries: As for `predict`. Each query, and each window of a long interval, gets its own rows with
                its `query_time`.

        Returns:
            A table of `id`, `kind`, `time`, `variate`, `value` and `contribution`. The contributions of one
            prediction sum to its `output` minus its `baseline`, up to `error`. The column `explained` names
            that quantity.
        """
        predictor = self.get_predictor()
        return explain_predictions(predictor, predictor.expand_queries(data, queries), output)

    def compute_importance(
        self, data: Observations, output: Any = None, queries: Any = None, sample_size: int | None = None
    ) -> pd.DataFrame:
        """Rank the variates and static columns by their mean absolute contribution to the predictions.

        Contributions are relative to the baseline of `explain`. They describe the model, and are not causal.

        Args:
            data: The observations. They need no labels.
            output: The class, label or target to rank for. The default is every label or target, the positive
                one of two classes, or the predicted one of several.
            queries: As for `predict`.
            sample_size: The number of observations, or windows of them, that are drawn with a fixed seed. The
                default is up to 200, and fewer if they are long or the model is large.

        Returns:
            A table of `target`, `kind` (`"point"` or `"static"`), `variate` and `importance`, with each
            target's most important input first. The column `explained` names the quantity.
        """
        predictor = self.get_predictor()
        return compute_importance(
            predictor, predictor.expand_queries(data, queries), output, sample_size
        ).table

    def _select_task_class(self, y: Any) -> type[SupervisedTask]:
        raise NotImplementedError

    def _create_task(
        self, data: Observations, y: Any, groups: np.ndarray | None, sample_weight: Any
    ) -> tuple[SupervisedTask, LabeledDataset]:
        check_uncensored_targets(data, y)
        task_class = self._select_task_class(data.y if y is None else y)
        target = data.columns.get("target") or []
        target_names = get_column_names(y) or (list(target) if isinstance(target, list | tuple) else [target])
        dataset = make_labeled_dataset(
            data, y, self.empty, sample_weight, groups, task_class.allows_missing_labels
        ).drop_held_out()
        task = task_class.from_labels(dataset, target_names)
        window = None if self.window is None else parse_duration(self.window, data.time_kind, "window")
        task.fit_context(dataset, window)
        return task, dataset

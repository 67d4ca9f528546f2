"""The predictions of a classifier or a regressor."""

from typing import Any

import numpy as np
import pandas as pd
from torch_geometric.data import Batch

from cograph.data import Observations, expand_queries
from cograph.errors import InputError, warn
from cograph.inference.predictor import Predictor
from cograph.io import read_query_times
from cograph.metrics import Evaluation
from cograph.model_selection.resampling import assign_label_clusters, describe_block_resampling
from cograph.model_selection.training_digest import estimate_trained_fraction
from cograph.preprocessing import PreprocessedDataset
from cograph.sampling.context import average_by_row
from cograph.tasks.supervised import SupervisedTask

MIN_REPORTED_TRAINED_FRACTION = 0.01  # fewer rows may match by chance, and hardly change a score


class SupervisedPredictor[TaskType: SupervisedTask](Predictor[TaskType]):
    """Runs a supervised model. `queries` is a data set with one row for each query, from `expand_queries`."""

    def expand_queries(self, data: Observations, query_table: Any = None) -> Observations:
        """Return a row for each query of the table or file, or else of `data`, or else each observation."""
        data = self.enforce_schema(data)
        return expand_queries(data, None if query_table is None else read_query_times(query_table, data))

    def predict(self, queries: Observations) -> np.ndarray:
        """Return the `[Q, ...]` probabilities or values."""
        inputs, query_index = self._prepare_inputs(queries)
        return average_by_row(self.predict_inputs(inputs), query_index)

    def predict_inputs(self, inputs: PreprocessedDataset) -> np.ndarray:
        """Return the probabilities or values for each context of preprocessed `inputs`."""
        self.check_memory(inputs.data)
        outputs = self.run_network(self.create_source(inputs), self.task.compute_outputs)
        return self.task.decode_outputs(outputs.astype(np.float64))

    def predict_table(self, queries: Observations) -> pd.DataFrame:
        """Return the ids and any times, with the predicted targets and any probabilities."""
        keys = self._build_key_table(queries)
        return pd.concat([keys, self.task.build_table(self.predict(queries))], axis="columns")

    def build_batch(self, queries: Observations) -> Batch:
        """Return the network's input: a graph for each observation, chunk of a timeline or window."""
        inputs, _ = self._prepare_inputs(queries)
        return self.build_time_graph()(inputs.build_batch(np.arange(len(inputs.data))))

    def embed(self, data: Observations) -> tuple[np.ndarray, np.ndarray]:
        """Return the `[Q, channels]` embeddings of the queries of `data`, and the `[Q]` id of each."""
        queries = self.expand_queries(data)
        inputs, query_index = self._prepare_inputs(queries)
        return average_by_row(self._embed_inputs(inputs), query_index), queries.ids

    def compute_score(self, data: Observations, y: Any = None, sample_weight: Any = None) -> float:
        """Return the accuracy or R² on `y`, or else `data.y`."""
        dataset = self.task.create_dataset(self.enforce_schema(data), y, sample_weight, self.options.empty)
        if not len(dataset):
            raise InputError("There are no observations to score.")
        self.check_independence(dataset.data)
        return self.task.compute_score(dataset, self.predict(dataset.data))

    def evaluate(self, data: Observations, y: Any = None, predictions: Any = None) -> Evaluation:
        """Return the scores of `predictions`, or else the model's own, on `y`, or else `data.y`."""
        dataset = self.task.create_dataset(self.enforce_schema(data), y, empty=self.options.empty)
        if predictions is None:
            self.check_independence(dataset.data)
            predictions = self.predict(dataset.data)
        clusters, are_blocks = assign_label_clusters(dataset)
        evaluation = self.task.evaluate(dataset, predictions, clusters)
        if are_blocks:
            evaluation.notes.append(describe_block_resampling(clusters))
        return evaluation

    def evaluate_validation(self, data: Observations, rows: np.ndarray, predictions: Any) -> Evaluation:
        """Score a fit's out-of-fold `predictions` of the labels `rows`. `data` is that of the fit."""
        return self.evaluate(expand_queries(data)[rows], None, predictions)

    def check_independence(self, queries: Observations) -> None:
        """Warn if the model was trained on the readings of `queries`."""
        fraction = estimate_trained_fraction(self.model.training_digests, queries)
        if fraction >= MIN_REPORTED_TRAINED_FRACTION:
            warn(
                f"The model was trained on {fraction:.0%} of these rows, so results on them are too "
                "optimistic. Use data that it has not seen."
            )

    def _build_key_table(self, queries: Observations) -> pd.DataFrame:
        return pd.DataFrame({"id": queries.ids}) if queries.query_times is None else queries.queries

    def _prepare_inputs(self, queries: Observations) -> tuple[PreprocessedDataset, np.ndarray]:
        """Return the network's inputs, and the query that each of its output rows belongs to."""
        policy = self.task.context
        contexts, query_index = policy.select_contexts(queries)
        return self.preprocess(policy.merge_contexts(contexts)), query_index

"""The steps of a fit that a resumed checkpoint depends on, without storing their results."""

import hashlib
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from cograph.config import Recipe
from cograph.data import Observations
from cograph.data.labeled import LabeledDataset
from cograph.data.points import split_into_chunks
from cograph.model_selection.splitter import purge_training_rows
from cograph.model_selection.splitting import DataSplit
from cograph.preprocessing import PreprocessedDataset, Preprocessor
from cograph.tasks import Task
from cograph.tasks.base import LabelArrays
from cograph.training.validation_split import SplitRequest, create_split
from cograph.utils.json_encoding import encode_json


@dataclass(frozen=True)
class FitSignature:
    """Everything that determines the result of a fit."""

    task_name: str
    parameters: dict[str, Any]
    recipe: Recipe
    seed: int
    precision: str
    split: DataSplit
    labels: LabelArrays
    training_inputs: PreprocessedDataset
    validation_inputs: PreprocessedDataset
    pretrained_weights: list[np.ndarray]


class FitProcedure:
    """The procedure of a new fit. `cograph.compat` overrides it to finish checkpoints of earlier formats."""

    continues_same_task = True  # whether a pretrained model of the same task also supplies its heads
    scales_batches = True  # whether `batch_points` grows with the number of variates

    def adapt_task(self, task: Task) -> Task:
        """Return the task to train."""
        return task

    def adapt_preprocessor(self, preprocessor: Preprocessor) -> None:
        """Change the newly fitted preprocessor in place."""

    def select_training_rows(
        self, task: Task, dataset: LabeledDataset, data: Observations, use_data_groups: bool
    ) -> LabeledDataset:
        """Return the rows of `dataset` that are independent of those that scikit-learn held out of `data`."""
        if data.split_origin is None:
            return dataset
        full_data, rows = data.split_origin
        return purge_training_rows(dataset, task.get_strata(dataset), full_data, rows, use_data_groups)

    def create_split(self, request: SplitRequest) -> DataSplit:
        """Return the training and validation sets."""
        return create_split(request)

    def compute_fingerprint(self, signature: FitSignature) -> str:
        """Return the SHA-256 of the task's name, the settings, the seed, the precision and the data."""
        settings = self.encode_settings(signature.parameters, signature.recipe)
        header = [signature.task_name, *settings, signature.seed, signature.precision]
        digest = hashlib.sha256(encode_json(header).encode())
        for array in self.iter_arrays(signature):
            digest.update(np.ravel(array).data)
        return digest.hexdigest()

    def encode_settings(self, parameters: dict[str, Any], recipe: Recipe) -> list[dict[str, Any]]:
        """Return the estimator's parameters and the resolved recipe, as they enter the fingerprint."""
        return [parameters, dict(sorted(recipe.get_settings().items()))]

    def iter_arrays(self, signature: FitSignature) -> Iterable[np.ndarray]:
        """Return the data, in the order in which it enters the fingerprint."""
        split = signature.split
        return itertools.chain(
            signature.labels.targets,
            [split.training.weight, split.validation.weight],
            split.member_folds or iter_input_arrays(signature.validation_inputs),
            iter_input_arrays(signature.training_inputs),
            signature.pretrained_weights,
            signature.labels.query_times,
        )


def iter_input_arrays(inputs: PreprocessedDataset) -> Iterator[np.ndarray]:
    """Yield the points in chunks, and then the static features."""
    for indices in split_into_chunks(inputs.data.sizes):
        yield from (column for column in inputs.load_points(indices) if column is not None)
    if inputs.static_features is not None:
        yield inputs.static_features

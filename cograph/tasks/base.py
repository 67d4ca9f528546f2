"""The interface through which the one fit and the one inference loop serve every task."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np
from torch import Tensor

from cograph.config import Overrides, Recipe
from cograph.data import Observations
from cograph.data.labeled import LabeledDataset
from cograph.diagnostics import check_new_data
from cograph.model_selection.splitting import DataSplit, HoldoutSplitter
from cograph.nn.builders import Head, Network, build_ensemble
from cograph.postprocessing.out_of_fold import OutOfFoldPredictions
from cograph.postprocessing.validation_output import ValidationOutput
from cograph.preprocessing import PreprocessedDataset, Preprocessor
from cograph.sampling.batch_source import BatchSource, RunNetwork


class ValidationResults(NamedTuple):
    """What a task fits its post-processing on.

    Attributes:
        dataset: The validation set.
        source: Its examples, with targets.
        out_of_fold: Each member's outputs for the rows that it did not train on.
        run_network: Runs the whole trained ensemble.
    """

    dataset: LabeledDataset
    source: BatchSource
    out_of_fold: OutOfFoldPredictions
    run_network: RunNetwork


class LabelArrays(NamedTuple):
    """The labels of some data sets, as they enter the fingerprint of a checkpoint."""

    targets: list[np.ndarray]
    query_times: list[np.ndarray]


@dataclass(kw_only=True)
class Task(ABC):
    """Everything in which training and prediction differ between kinds of prediction.

    A task's fields are what it learns besides the network's weights: the specification of the targets and
    the post-processing. `cograph.training.fit.fit_model` calls the methods in the order of this file. A
    new task also needs a schema in `cograph.serialization`.
    """

    name: ClassVar[str]  # in messages and in the fingerprint of a checkpoint
    kind: ClassVar[str]  # that of its estimator, and its key in `Recipe.task_overrides`

    # The data.

    @abstractmethod
    def create_dataset(
        self, data: Observations, y: Any = None, sample_weight: Any = None, empty: str | None = None
    ) -> LabeledDataset:
        """Align further data with its targets and weights, for validation or scoring."""

    def select_contexts(self, dataset: LabeledDataset) -> LabeledDataset:
        """Return the rows that the network predicts for, such as the windows of each labelled interval."""
        return dataset

    def adapt_preset(self, preset: Recipe, overrides: Overrides, data: Observations) -> Recipe:
        """Return `preset` with the settings that depend on the size of `data`."""
        return preset

    def resolve_recipe(self, preset: Recipe, overrides: Overrides, is_sparse: bool) -> Recipe:
        """Return the recipe of this task, from `preset` and the estimator's own parameters."""
        keys = [self.kind, f"sparse {self.kind}"] if is_sparse else [self.kind]
        return preset.resolve_task(*keys).replace(**overrides)

    @abstractmethod
    def get_strata(self, dataset: LabeledDataset) -> np.ndarray:
        """Return the `[G]` stratum codes from 0, which splits and batches keep in proportion."""

    @abstractmethod
    def split_dataset(
        self, dataset: LabeledDataset, recipe: Recipe, seed: int, split_holdout: HoldoutSplitter
    ) -> DataSplit:
        """Split `dataset` into training and validation sets, if the user passed no validation set."""

    def get_network_inputs(self, dataset: LabeledDataset) -> Observations:
        """Return the observations that the network runs over. Several rows may share one."""
        return dataset.data

    def get_max_window_size(self, data: Observations) -> int | None:
        """Return the most points that a network reads at once, or None if it reads whole observations."""
        return None

    def get_target_names(self) -> list[Any]:
        """Return the names of the label columns, which must not become inputs."""
        return []

    def preprocess(self, preprocessor: Preprocessor, data: Observations) -> PreprocessedDataset:
        """Return `data` as the network takes it."""
        return preprocessor.transform(data)

    def check_new_data(self, inputs: PreprocessedDataset, check_units: bool) -> None:
        """Raise or warn where `inputs` differ from the training data."""
        check_new_data(inputs, check_units, False)

    @abstractmethod
    def inspect_dataset(self, inputs: PreprocessedDataset, dataset: LabeledDataset) -> None:
        """Examine a sample of all the data before training, including the validation rows."""

    @abstractmethod
    def fit_target_spec(self, inputs: PreprocessedDataset, dataset: LabeledDataset) -> None:
        """Learn from the training set what the examples and the head need, such as the targets' scale."""

    # Training.

    @abstractmethod
    def create_training_source(self, inputs: PreprocessedDataset, dataset: LabeledDataset) -> BatchSource:
        """Return the examples of a training or validation set, with their targets."""

    def create_network(self, recipe: Recipe, preprocessor: Preprocessor) -> Network:
        """Return the untrained network: each member's encoder with the head of `create_head`."""
        create_head = partial(self.create_head, preprocessor)
        return build_ensemble(recipe, len(preprocessor.variates), create_head, preprocessor.feature_channels)

    @abstractmethod
    def create_head(self, preprocessor: Preprocessor, recipe: Recipe, in_channels: int) -> Head:
        """Return the untrained head of the member with this `recipe` and encoder width."""

    def get_samples_per_stratum(self, stratum_sizes: np.ndarray, recipe: Recipe) -> np.ndarray:
        """Return how many examples of each stratum one pass draws."""
        return stratum_sizes

    def get_label_arrays(self, datasets: list[LabeledDataset]) -> LabelArrays:
        """Return the labels of `datasets`. A self-supervised task has none."""
        return LabelArrays([], [])

    @abstractmethod
    def compute_loss(self, outputs: Tensor, y: Tensor, label_smoothing: float = 0.0) -> Tensor:
        """Return the `[M, Q]` losses of the `[M, Q, channels]` outputs of a network's `M` output heads."""

    def compute_validation_score(self, validation: ValidationOutput, oversampling: np.ndarray) -> float:
        """Return the score that early stopping minimises. `oversampling` is each stratum's in training."""
        losses = self.compute_loss(validation.outputs.double().unsqueeze(0), validation.y.double())
        return float((losses[0] * validation.weight).mean())

    # Post-processing.

    def fit_member_weights(
        self, out_of_fold: OutOfFoldPredictions, recipe: Recipe, groups: np.ndarray | None
    ) -> np.ndarray:
        """Return the weight of each ensemble member. By default they stay equal."""
        return out_of_fold.member_weights

    def estimate_postprocessing_points(self, validation_source: BatchSource) -> int:
        """Return the total size of the examples that `fit_postprocessor` passes through the network."""
        return 0

    @abstractmethod
    def fit_postprocessor(self, validation: ValidationResults) -> np.ndarray | None:
        """Fit the calibration. Return the prediction for each validated label, if the task has labels."""

    # Prediction.

    @abstractmethod
    def create_prediction_source(self, inputs: PreprocessedDataset) -> BatchSource:
        """Return one example for each observation of new data, without targets."""

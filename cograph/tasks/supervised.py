"""The base of tasks that learn from labels."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from cograph.config import Overrides, Recipe
from cograph.data import Observations
from cograph.data.labeled import LabeledDataset
from cograph.diagnostics import check_new_data, check_target_leakage
from cograph.errors import InputError
from cograph.metrics import DecisionRule, Evaluation
from cograph.model_selection.splitting import DataSplit, HoldoutSplitter, make_validation_folds
from cograph.nn.builders import Head, Network, build_head
from cograph.postprocessing.out_of_fold import OutOfFoldPredictions
from cograph.preprocessing import PreprocessedDataset, Preprocessor
from cograph.preprocessing.labels import make_labeled_dataset
from cograph.sampling.batch_source import ObservationBatchSource
from cograph.sampling.context import ContextPolicy, FullSequence, average_by_row, select_context_policy
from cograph.tasks.base import LabelArrays, Task, ValidationResults


class AffineMap(NamedTuple):
    """`scale * outputs + offset`, where each is a scalar or has one entry for each output."""

    scale: np.ndarray
    offset: np.ndarray


@dataclass(kw_only=True)
class SupervisedTask(Task):
    """A task whose targets the user gives.

    A *prediction* here is the calibrated output: class probabilities, or values in the target's unit.

    Attributes:
        target_names: The names of the label columns, if they had any.
        context: Which history a query may use.
    """

    target_names: list[Any]
    context: ContextPolicy = field(default_factory=FullSequence)

    is_classification: ClassVar[bool]
    allows_missing_labels: ClassVar[bool] = False

    # What each supervised task defines.

    @classmethod
    @abstractmethod
    def from_labels(cls, dataset: LabeledDataset, target_names: list[Any]) -> Self:
        """Validate all the labels, and return a task for their classes or shape."""

    @property
    @abstractmethod
    def output_names(self) -> list[Any]:
        """The class or target of each output of the network."""

    @abstractmethod
    def encode_targets(self, dataset: LabeledDataset) -> Tensor:
        """Return the targets as `compute_loss` takes them."""

    def calibrate(self, out_of_fold: OutOfFoldPredictions) -> np.ndarray:
        """Fit any calibration, and return the predictions for `out_of_fold.rows`."""
        return self.decode_outputs(out_of_fold.pool_outputs().outputs)

    @abstractmethod
    def get_output_map(self) -> AffineMap:
        """Return the map from the network's outputs to calibrated logits, or to values."""

    def compute_outputs(self, network: Network, batch: HeteroData) -> Tensor:
        """Return the `[Q, outputs]` outputs that predictions and explanations are made from."""
        return network(batch)

    @abstractmethod
    def decode_outputs(self, outputs: np.ndarray) -> np.ndarray:
        """Return the predictions for the network's `[Q, outputs]` outputs."""

    def predict_targets(self, predictions: np.ndarray) -> np.ndarray:
        """Return classes or values, written as the labels were."""
        return predictions

    @abstractmethod
    def build_table(self, predictions: np.ndarray) -> pd.DataFrame:
        """Return the result of `predict_targets` and any probabilities, in named columns."""

    @abstractmethod
    def compute_score(self, dataset: LabeledDataset, predictions: np.ndarray) -> float:
        """Return scikit-learn's default score for this kind of estimator."""

    @abstractmethod
    def evaluate(self, dataset: LabeledDataset, predictions: np.ndarray, clusters: np.ndarray) -> Evaluation:
        """Return all scores, with confidence intervals from resampling the `[Q]` `clusters`."""

    # Decision thresholds, which only binary classes have.

    @property
    def decision_names(self) -> dict[int, str]:
        """The name of the positive class or label of each binary decision, by the index of its output."""
        return {}

    @property
    def decision_rules(self) -> list[DecisionRule]:
        """The threshold and operating curve of each binary decision."""
        return []

    def fit_operating_curves(self, dataset: LabeledDataset, predictions: np.ndarray) -> None:
        """Record what each threshold gives on labels that the network did not train on."""

    # Explanations. By default one raw output is attributed, so that one tolerance suits every unit.

    def select_explained_output(self, outputs: Tensor, output_index: Tensor) -> Tensor:
        """Return the `[G]` quantity to attribute, for the `[G, 1]` chosen outputs."""
        return outputs.gather(1, output_index).squeeze(1)

    def get_explanation_map(self) -> AffineMap:
        """Return each output's map from that quantity to the one that `explanation_titles` names."""
        return self.get_output_map()

    @property
    def explanation_titles(self) -> list[str]:
        """The explained quantity of each output."""
        return self.output_names

    def get_default_output(self, predict: Callable[[], np.ndarray]) -> int | np.ndarray:
        """Return the index of the output to explain, for all queries or for each."""
        return 0

    # The interface of `Task`.

    def fit_context(self, dataset: LabeledDataset, window: float | None) -> None:
        """Select the context policy from the labels' times, before any interval is split into windows."""
        self.context = select_context_policy(dataset.data, self.is_classification, window)

    def create_dataset(
        self, data: Observations, y: Any = None, sample_weight: Any = None, empty: str | None = None
    ) -> LabeledDataset:
        """Align the labels. A table with the training's target columns may have them in any order."""
        if isinstance(y, pd.DataFrame) and len(self.target_names) > 1 and set(self.target_names) == set(y):
            y = y[self.target_names]
        return make_labeled_dataset(data, y, empty, sample_weight, allow_missing=self.allows_missing_labels)

    def select_contexts(self, dataset: LabeledDataset) -> LabeledDataset:
        """Return a row for each context of the policy."""
        return dataset.with_data(*self.context.select_contexts(dataset.data))

    def resolve_recipe(self, preset: Recipe, overrides: Overrides, is_sparse: bool) -> Recipe:
        """Return the recipe for this task and its context policy."""
        recipe = preset.resolve_task(*self.context.get_recipe_keys(self.kind, is_sparse))
        return recipe.replace(**overrides | self.context.get_required_settings())

    def split_dataset(
        self, dataset: LabeledDataset, recipe: Recipe, seed: int, split_holdout: HoldoutSplitter
    ) -> DataSplit:
        """Split by folds or one holdout, without dividing a group. The validation set may be empty."""
        ensemble = recipe.ensemble
        strata = self.get_strata(dataset)
        if not ensemble.folds:
            training_rows, validation_rows = split_holdout(strata, dataset.groups, seed)
            return DataSplit(dataset[training_rows], dataset[validation_rows])
        folds = make_validation_folds(strata, dataset.groups, ensemble.folds, ensemble.networks, seed)
        member_folds = tuple(folds[index // ensemble.variant_count] for index in range(ensemble.networks))
        return DataSplit(dataset, dataset, member_folds)

    def get_network_inputs(self, dataset: LabeledDataset) -> Observations:
        """Return the contexts, merged where they can share a forward pass."""
        return self.context.merge_contexts(dataset.data, dataset.groups)

    def get_target_names(self) -> list[Any]:
        """Return `target_names`."""
        return self.target_names

    def preprocess(self, preprocessor: Preprocessor, data: Observations) -> PreprocessedDataset:
        """Return `data` with its queries in the policy's format."""
        return replace(preprocessor.transform(data), query_format=self.context.query_format)

    def check_new_data(self, inputs: PreprocessedDataset, check_units: bool) -> None:
        """Also check the observations' lengths and beginnings, if those matter under the policy."""
        check_new_data(inputs, check_units, self.context.has_typical_length, self.context.origin)

    def inspect_dataset(self, inputs: PreprocessedDataset, dataset: LabeledDataset) -> None:
        """Raise or warn if an input leaks the target."""
        check_target_leakage(inputs, dataset.y, self.is_classification)

    def fit_target_spec(self, inputs: PreprocessedDataset, dataset: LabeledDataset) -> None:
        """Do nothing. Classes are taken from all the labels, in `from_labels`."""

    def create_training_source(
        self, inputs: PreprocessedDataset, dataset: LabeledDataset
    ) -> ObservationBatchSource:
        """Return an example for each observation of `inputs`, with its queries' targets."""
        weight = torch.tensor(dataset.weight, dtype=torch.float32)
        return ObservationBatchSource(inputs, self.encode_targets(dataset), weight)

    def create_head(self, preprocessor: Preprocessor, recipe: Recipe, in_channels: int) -> Head:
        """Return the head that the recipe names, with one output for each of `output_names`."""
        num_variates = len(preprocessor.variates)
        static_channels = len(preprocessor.static_encoder.feature_columns)
        return build_head(
            recipe,
            num_variates,
            in_channels,
            len(self.output_names),
            static_channels,
            preprocessor.feature_channels,
        )

    def get_label_arrays(self, datasets: list[LabeledDataset]) -> LabelArrays:
        """Return the encoded targets, and the queries' times where an observation has several."""
        targets = [self.encode_targets(dataset).numpy() for dataset in datasets]
        if not self.context.has_multiple_queries:
            return LabelArrays(targets, [])
        query_times = [dataset.data.query_times for dataset in datasets]
        return LabelArrays(targets, [times.time for times in query_times if times is not None])

    def fit_member_weights(
        self, out_of_fold: OutOfFoldPredictions, recipe: Recipe, groups: np.ndarray | None
    ) -> np.ndarray:
        """Return the weights of the variants that minimise the validation loss."""
        return out_of_fold.fit_member_weights(recipe.ensemble.variant_count, self.compute_loss, groups)

    def fit_postprocessor(self, validation: ValidationResults) -> np.ndarray:
        """Fit the calibration and the operating curves, and return each validation label's prediction."""
        row_predictions = self.calibrate(validation.out_of_fold)
        validated = validation.dataset[validation.out_of_fold.rows]
        # The windows of one interval belong to one label.
        _, first_rows, label_index = np.unique(validated.label_index, return_index=True, return_inverse=True)
        predictions = average_by_row(row_predictions, label_index)
        self.fit_operating_curves(validated[first_rows], predictions)
        return predictions

    def create_prediction_source(self, inputs: PreprocessedDataset) -> ObservationBatchSource:
        """Return an example for each observation of `inputs`."""
        return ObservationBatchSource(inputs)

    def get_column_names(self, count: int) -> list[str]:
        """Return `target_names` if there are `count` of them, and otherwise `y`, or `y0`, `y1`, ..."""
        if len(self.target_names) == count:
            return list(map(str, self.target_names))
        return ["y"] if count == 1 else [f"y{index}" for index in range(count)]


def get_target_columns(dataset: LabeledDataset, count: int) -> np.ndarray:
    """Return the targets as `[Q, count]`, or raise `InputError` if they have another number of columns."""
    y = dataset.y
    column_count = int(np.prod(y.shape[1:]))
    if len(y) and column_count != count:
        raise InputError(f"The model predicts {count} target(s), but the labels have {column_count}.")
    return y.reshape(len(y), count)

"""The procedures that finish a fit which began in an earlier checkpoint format.

A checkpoint stores a fingerprint of the settings and the data, but neither the split nor the preprocessor.
The fit that resumes it must therefore compute all three as that format did.
"""

import itertools
import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from cograph.compat.legacy_forecaster import LegacyForecastingTask
from cograph.compat.recipes import revert_recipe
from cograph.config import Recipe
from cograph.data import Observations
from cograph.data.labeled import LabeledDataset
from cograph.model_selection.splitting import DataSplit, restrict_validation_mask, split_holdout
from cograph.preprocessing import Preprocessor
from cograph.tasks import ForecastingTask, Task
from cograph.tasks.self_supervised import SelfSupervisedTask
from cograph.training.procedure import FitProcedure, FitSignature, iter_input_arrays
from cograph.training.validation_split import SplitRequest

# Settings that format 2 lacked. They enter the fingerprints of formats 2 and 3 only where they are set.
_OPTIONAL_SETTINGS = {"extrapolate", "window", "lookback", "variates", "known", "bounds", "angles"}
_FORMAT_1_PARAMETERS = """batch_size causal heads hidden_channels horizon intra_k k learning_rate max_epochs
networks num_layers preset radius random_state"""
_FORMAT_1_SETTINGS = """
k radius intra_k causal hidden_channels heads num_layers variate_channels time_channels
measurement_layers dropout context intra inter time_encoding variate_encoding readout attention_pooling
members readout_dropout networks scaling drop_points drop_variates jitter shift_variates balance batch_size
batch_points max_epochs training_points learning_rate weight_decay one_cycle averaging gradient_clip
early_stopping"""


class Format3Procedure(FitProcedure):
    """Format 3 differs in its split, in a loss, and in the names and order of its fingerprint's settings."""

    continues_same_task = False
    scales_batches = False

    def adapt_task(self, task: Task) -> Task:
        """Keep the Huber loss with which a forecaster began, and the sizes of windows and samples."""
        if isinstance(task, SelfSupervisedTask):
            task.scales_with_variates = False
        if isinstance(task, ForecastingTask):
            task.has_mean_loss = False
        return task

    def select_training_rows(
        self, task: Task, dataset: LabeledDataset, data: Observations, use_data_groups: bool
    ) -> LabeledDataset:
        """Return all rows."""
        return dataset

    def create_split(self, request: SplitRequest) -> DataSplit:
        """Split by groups or, if none can be held out, validate on each observation's last queries."""
        task = request.task
        dataset = request.contexts
        if request.validation is not None:
            return DataSplit(dataset, task.select_contexts(request.validation))
        split = task.split_dataset(dataset, request.recipe, request.seed, self.split_holdout)
        if dataset.groups is None or split.has_validation:
            return split
        is_late = _find_last_queries(dataset.data, task.get_strata(dataset))
        if not is_late.any():
            return split
        return DataSplit(dataset[np.flatnonzero(~is_late)], dataset[np.flatnonzero(is_late)])

    def split_holdout(
        self, strata: np.ndarray, groups: np.ndarray | None, seed: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the training and validation indices."""
        return split_holdout(strata, groups, seed)

    def encode_settings(self, parameters: dict[str, Any], recipe: Recipe) -> list[dict[str, Any]]:
        """Return the parameters and the recipe as this format hashed them."""
        parameters = self._select_parameters(parameters)
        if isinstance(parameters["preset"], dict):
            parameters["preset"] = self._select_settings(revert_recipe(parameters["preset"]))
        return [parameters, self._select_settings(revert_recipe(recipe.get_settings()))]

    def _select_parameters(self, parameters: dict[str, Any]) -> dict[str, Any]:
        names = {*_FORMAT_1_PARAMETERS.split(), *_OPTIONAL_SETTINGS}
        return _remove_unset_options({name: value for name, value in parameters.items() if name in names})

    def _select_settings(self, settings: dict[str, Any]) -> dict[str, Any]:
        return _remove_unset_options(settings)


class Format2Procedure(Format3Procedure):
    """Format 2 also has another forecaster."""

    def adapt_task(self, task: Task) -> Task:
        """Return the legacy task in place of a forecasting task."""
        if isinstance(task, ForecastingTask):
            return LegacyForecastingTask(horizon=task.horizon, scales_with_variates=False)
        return task


class Format1Procedure(Format2Procedure):
    """Format 1 also has another split, clips extreme values, and hashes fewer settings and arrays."""

    def adapt_preprocessor(self, preprocessor: Preprocessor) -> None:
        """Clip the tails of the scalers."""
        preprocessor.scaler.monotonic_tails = False
        preprocessor.static_encoder.scaler.monotonic_tails = False

    def split_holdout(
        self, strata: np.ndarray, groups: np.ndarray | None, seed: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the training and validation indices, exactly as format 1 drew them."""
        fraction = 0.2 if len(strata) < 1_000 else min(0.1, 20_000 / len(strata))
        group_index = np.arange(len(strata)) if groups is None else pd.factorize(groups)[0]
        frequency_rank = np.bincount(strata).argsort(kind="stable").argsort()
        group_strata = pd.Series(frequency_rank[strata]).groupby(group_index).min().to_numpy()
        rng = np.random.default_rng(seed)
        is_validation = np.zeros(len(group_strata), bool)
        for stratum in np.unique(group_strata):
            shuffled = rng.permutation(np.flatnonzero(group_strata == stratum))
            is_validation[shuffled[: math.floor(fraction * len(shuffled) + 0.5)]] = True
        untrained_strata = np.setdiff1d(strata, strata[~is_validation[group_index]])
        is_validation[group_index[np.isin(strata, untrained_strata)]] = False
        return np.flatnonzero(~is_validation[group_index]), np.flatnonzero(is_validation[group_index])

    def iter_arrays(self, signature: FitSignature) -> Iterable[np.ndarray]:
        """Return the data in the order of format 1, which differs for a forecaster."""
        training = iter_input_arrays(signature.training_inputs)
        validation = iter_input_arrays(signature.validation_inputs)
        targets = signature.labels.targets
        return (
            itertools.chain(targets, validation, training)
            if targets
            else itertools.chain(training, validation)
        )

    def _select_parameters(self, parameters: dict[str, Any]) -> dict[str, Any]:
        return {name: parameters[name] for name in _FORMAT_1_PARAMETERS.split() if name in parameters}

    def _select_settings(self, settings: dict[str, Any]) -> dict[str, Any]:
        return {name: settings[name] for name in _FORMAT_1_SETTINGS.split()}


PROCEDURES = {1: Format1Procedure(), 2: Format2Procedure(), 3: Format3Procedure()}


def _find_last_queries(queries: Observations, strata: np.ndarray) -> np.ndarray:
    """Return the `[Q]` mask of the last fifth of each observation's queries."""
    query_times = queries.query_times
    if query_times is None:
        return np.zeros(len(queries), bool)
    rank = pd.Series(query_times.time).groupby(queries.rows).rank(method="min", pct=True).to_numpy()
    first_rank = 1 / np.bincount(queries.rows)[queries.rows]
    return restrict_validation_mask(rank > np.maximum(0.8, first_rank), strata, None)


def _remove_unset_options(settings: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if value or name not in _OPTIONAL_SETTINGS}

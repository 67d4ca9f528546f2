"""The steps of a fit that depend on where it starts: from random weights, or from a fitted model."""

from collections.abc import Callable
from typing import Any

import numpy as np

from cograph.config import Overrides, Recipe
from cograph.data import Observations
from cograph.data.labeled import LabeledDataset
from cograph.inference.predictor import Predictor
from cograph.nn import CoFormerPredictor
from cograph.preprocessing import PreprocessedDataset, Preprocessor
from cograph.sampling.batch_source import BatchSource
from cograph.tasks import Task
from cograph.training.settings import TrainingJob


class Initializer:
    """Starts a fit from nothing. `fit_model` calls the methods in this order."""

    def select_task(self, task: Task) -> Task:
        """Return the task to train."""
        return task

    def get_source_recipe(self) -> Recipe | None:
        """Return the recipe of the model that the fit starts from."""
        return None

    def adapt_recipe(self, recipe: Recipe, overrides: Overrides) -> Recipe:
        """Return the recipe to train with. `overrides` are the user's settings in `recipe`."""
        return recipe

    def create_preprocessor(
        self, fit_preprocessor: Callable[[], Preprocessor], data: Observations, check_units: bool
    ) -> Preprocessor:
        """Return the preprocessor of the training set `data`. `fit_preprocessor` fits a new one to it."""
        return fit_preprocessor()

    def fit_target_spec(self, task: Task, inputs: PreprocessedDataset, dataset: LabeledDataset) -> None:
        """Give `task` its specification of the targets."""
        task.fit_target_spec(inputs, dataset)

    def load_weights(
        self, members: list[CoFormerPredictor], recipe: Recipe, preprocessor: Preprocessor
    ) -> None:
        """Replace random weights of `members`."""

    def get_weight_arrays(self) -> list[np.ndarray]:
        """Return the loaded weights, for the fingerprint of a checkpoint."""
        return []

    def adapt_job(self, job: TrainingJob, overrides: Overrides) -> TrainingJob:
        """Return the job that trains one member."""
        return job

    def get_member_weights(self, member_count: int) -> np.ndarray | None:
        """Return the weights of the ensemble's members, or None if the task must fit them."""
        return None

    def transfer_postprocessor(
        self,
        predictor: Predictor[Any],
        validation: LabeledDataset,
        training: LabeledDataset,
        source: BatchSource,
    ) -> bool:
        """Return whether the post-processing that was fitted on `validation` has been replaced."""
        return False

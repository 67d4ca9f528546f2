"""Continuation of a fitted model of the same task: its whole networks are trained further on new data."""

import copy
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from cograph.config import Overrides, Recipe
from cograph.data import Observations
from cograph.data.labeled import LabeledDataset
from cograph.diagnostics.new_data import find_data_issues, raise_on_unit_mismatch
from cograph.errors import InputError, format_names, warn
from cograph.features.selection import find_variates
from cograph.features.support import SupportDeclarations
from cograph.inference.model import FittedModel
from cograph.inference.predictor import Predictor
from cograph.io import match_names
from cograph.nn import CoFormerPredictor, Ensemble
from cograph.nn.builders import get_members
from cograph.preprocessing import PreprocessedDataset, Preprocessor
from cograph.preprocessing.point_loading import iter_point_chunks
from cograph.sampling.batch_source import BatchSource
from cograph.tasks import RegressionTask, SupervisedTask, Task
from cograph.tasks.forecasting import ForecastingTask
from cograph.tasks.self_supervised import SelfSupervisedTask
from cograph.tasks.survival import SurvivalTask
from cograph.tasks.thresholded import ThresholdedClassificationTask
from cograph.training.pretrained import PretrainedInitializer
from cograph.training.recalibration import Classifier, has_few_cases, transfer_postprocessor
from cograph.training.settings import TrainingJob

MAX_UNKNOWN_POINT_FRACTION = 0.1  # data with more points of new variates gets a new head, which reads them
# The learning rates are multiplied by this, and by the new data's fraction of all training points.
MAX_LEARNING_RATE_FACTOR = 0.3


class Continuation(PretrainedInitializer):
    """Keeps the source's task, preprocessor and networks, including their heads."""

    def __init__(self, source: FittedModel[Any], data: Observations) -> None:
        self.source = source
        point_count = int(data.sizes.sum())
        self.new_data_fraction = point_count / max(point_count + sum(source.preprocessor.point_counts), 1)

    def select_task(self, task: Task) -> Task:
        """Return the source's task, whose specification of the targets the heads depend on."""
        return copy.deepcopy(self.source.task)

    def adapt_recipe(self, recipe: Recipe, overrides: Overrides) -> Recipe:
        """Return `recipe` if it describes the source's networks, and else the source's with `overrides`."""
        source_recipe = self.source.recipe
        source_count = source_recipe.ensemble.networks
        member_count = overrides.get("networks", source_count)
        recipe = recipe.replace(networks=member_count)
        if not self._find_changed_settings(recipe):
            return recipe
        members = [
            source_recipe.ensemble.get_overrides(index % source_count) for index in range(member_count)
        ]
        variant_count = min(source_recipe.ensemble.variant_count, member_count)
        variants = [members[first::variant_count] for first in range(variant_count)]
        source_recipe = source_recipe.replace(member_overrides=variants)
        overrides = overrides | {"max_epochs": recipe.training.max_epochs}
        recipe = self.source.task.resolve_recipe(source_recipe, overrides, is_sparse=False)
        for name, value in self._find_changed_settings(recipe).items():
            if name not in type(recipe.graph).model_fields:  # no weight depends on the graph
                raise InputError(f"The model in start_from has {name}={value}. Leave out {name}.")
        return recipe

    def create_preprocessor(
        self, fit_preprocessor: Callable[[], Preprocessor], data: Observations, check_units: bool
    ) -> Preprocessor:
        """Return the source's preprocessor, and warn of the variates of `data` that it leaves out."""
        preprocessor = copy.deepcopy(self.source.preprocessor)
        issues = list(find_data_issues(preprocessor.transform(data), False))
        if check_units:
            raise_on_unit_mismatch(issues)
        unknown_names = [data.variates[index] for index in _find_unknown_variates(preprocessor, data)]
        if unknown_names:
            warn(
                f"Left out the variates {format_names(unknown_names)}, for which the model in start_from has "
                "no input. To use them, fit without start_from."
            )
        return preprocessor

    def fit_target_spec(self, task: Task, inputs: PreprocessedDataset, dataset: LabeledDataset) -> None:
        """Keep the source's specification."""

    def load_weights(
        self, members: list[CoFormerPredictor], recipe: Recipe, preprocessor: Preprocessor
    ) -> None:
        """Copy all weights and buffers."""
        source_members = get_members(self.source.network)
        for member, index in zip(members, self._match_members(recipe), strict=True):
            member.load_state_dict(source_members[index].state_dict())

    def adapt_job(self, job: TrainingJob, overrides: Overrides) -> TrainingJob:
        """Keep the data-dependent buffers, and lower the learning rates that the user did not set."""
        factor = MAX_LEARNING_RATE_FACTOR * self.new_data_fraction
        settings = replace(job.settings, muon_learning_rate=factor * job.settings.muon_learning_rate)
        if "learning_rate" not in overrides:
            settings = replace(settings, learning_rate=factor * settings.learning_rate)
        return job._replace(settings=settings, is_initialized=True)

    def get_member_weights(self, member_count: int) -> np.ndarray | None:
        """Return the source's member weights, or None for an ensemble of another size."""
        network = self.source.network
        if not isinstance(network, Ensemble) or len(network.member_weights) != member_count:
            return None
        return network.member_weights.double().numpy()

    def transfer_postprocessor(
        self,
        predictor: Predictor[Any],
        validation: LabeledDataset,
        training: LabeledDataset,
        source: BatchSource,
    ) -> bool:
        """Give a classifier the source's calibration and curves if `validation` is too small for its own.

        Args:
            predictor: The continued model, whose task is changed.
            validation: The rows that it was validated on.
            training: The new training rows.
            source: Their examples.

        Returns:
            Whether it did.
        """
        task = predictor.task
        if (
            not isinstance(task, Classifier)
            or self.new_data_fraction > 0.5
            or not has_few_cases(task, validation)
        ):
            return False
        source_outputs, outputs = (
            item.run_network(source, lambda network, batch: network(batch)).astype(np.float64)
            for item in (Predictor(self.source, predictor.options), predictor)
        )
        transfer_postprocessor(self.source.task, task, training, source_outputs, outputs)
        return True

    def get_weight_arrays(self) -> list[np.ndarray]:
        """Return all weights, for the fingerprint of a checkpoint."""
        return [weight.numpy() for weight in self.source.network.state_dict().values()]

    def _match_members(self, recipe: Recipe) -> list[Any]:
        return [index % self.source.recipe.ensemble.networks for index in range(recipe.ensemble.networks)]

    def _find_changed_settings(self, recipe: Recipe) -> Overrides:
        """Return the source's value of each setting in which a network of `recipe` differs from its own."""
        changed_settings: Overrides = {}
        for member, index in zip(recipe.member_recipes, self._match_members(recipe), strict=True):
            settings = _get_network_settings(member)
            source_settings = _get_network_settings(self.source.recipe.member_recipes[index])
            changed_settings |= {
                name: value for name, value in source_settings.items() if settings[name] != value
            }
        return changed_settings


def can_continue(source: FittedModel[Any], task: Task, data: Observations, window: Any) -> bool:
    """Return whether the heads of `source` suit a `task` with the same targets, or else warn of `data`."""
    if window is not None and isinstance(task, SupervisedTask) and task.context != source.task.context:
        return False
    difference = _describe_data_difference(source, task, data)
    if difference:
        warn(
            f"The model in start_from has the same targets, but {difference}. The fit starts from its "
            "encoders alone, and trains new heads."
        )
    return not difference


def has_same_targets(source: FittedModel[Any], task: Task) -> bool:
    """Return whether `task` predicts what `source` does."""
    source_task = source.task
    is_same_type: bool = type(task) is type(source_task)
    if not is_same_type:
        return False
    if isinstance(task, SupervisedTask):
        has_same_names = list(map(str, task.target_names)) == list(map(str, source_task.target_names))
        return has_same_names and type(task.context) is type(source_task.context)
    assert isinstance(task, SelfSupervisedTask)
    if task.lookback not in (None, source_task.lag_extractor.lookback):
        return False
    if task.declarations != SupportDeclarations():
        return False
    return not isinstance(task, ForecastingTask) or _has_same_forecasts(source, task)


def _has_same_forecasts(source: FittedModel[ForecastingTask], task: ForecastingTask) -> bool:
    preprocessor = source.preprocessor
    names = [*task.covariate_names, *(task.target_names or [])]
    if task.horizon != source.task.horizon or (match_names(names, preprocessor.variate_names) < 0).any():
        return False
    is_covariate = find_variates(preprocessor, task.covariate_names, "known")
    is_target = ~is_covariate
    if task.target_names is not None:
        is_target = find_variates(preprocessor, task.target_names, "variates")
    has_same_covariates = np.flatnonzero(is_covariate).tolist() == source.task.lag_extractor.future_covariates
    return has_same_covariates and np.array_equal(is_target, source.task.spec.target_mask)


def _describe_data_difference(source: FittedModel[Any], task: Task, data: Observations) -> str:
    """Return why the heads of `source` cannot take `data`, or an empty string if they can."""
    if (
        isinstance(task, ThresholdedClassificationTask)
        and task.classes.tolist() != source.task.classes.tolist()
    ):
        return f"the classes {format_names(source.task.classes)}"
    if isinstance(task, RegressionTask) and task.target_shape != source.task.target_shape:
        return "another number of them"
    if isinstance(task, SurvivalTask) and task.encoder != source.task.encoder:
        return f"other causes ({format_names(source.task.output_names)}) or another start of follow-up"
    source_columns = {name.casefold() for name in source.preprocessor.static_encoder.columns}
    static = pd.DataFrame() if data.static is None else data.static
    columns = {str(name).casefold() for name in static}
    non_empty_columns = {str(name).casefold() for name in static.dropna(axis="columns", how="all")}
    changed_columns = (source_columns - columns) | (non_empty_columns - source_columns)
    if changed_columns:
        return f"differs in the static features {format_names(sorted(changed_columns))}"
    feature_names = {column.name for column in data.feature_columns}
    feature_names -= set(source.preprocessor.excluded_variates)
    if changed_features := feature_names ^ set(source.preprocessor.feature_encoder.names):
        return f"differs in the point features {format_names(sorted(changed_features))}"
    unknown_variates = _find_unknown_variates(source.preprocessor, data)
    point_counts = _count_points_by_variate(data)
    if point_counts[unknown_variates].sum() > MAX_UNKNOWN_POINT_FRACTION * point_counts.sum():
        return f"lacks the variates {format_names(data.variates[index] for index in unknown_variates)}"
    return ""


def _find_unknown_variates(preprocessor: Preprocessor, data: Observations) -> np.ndarray:
    """Return the indices of the variates that have points in `data`, and are neither inputs nor excluded."""
    is_unknown = preprocessor.find_unknown_variates(data)
    return np.flatnonzero(is_unknown & (_count_points_by_variate(data) > 0))


def _count_points_by_variate(data: Observations) -> np.ndarray:
    counts = np.zeros(len(data.variates), np.int64)
    for _, points in iter_point_chunks(data):
        counts += np.bincount(points.variate, minlength=len(counts))
    return counts


def _get_network_settings(recipe: Recipe) -> Overrides:
    """Return the settings that determine what the weights of one member compute."""
    sections = recipe.graph, recipe.preprocessing, recipe.encoder, recipe.head
    return {name: value for section in sections for name, value in section if "dropout" not in name}

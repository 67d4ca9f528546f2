"""Which examples each ensemble member trains on, how often, and with what weight."""

from functools import partial
from typing import NamedTuple

import numpy as np

from cograph.config import Recipe
from cograph.model_selection.splitting import find_rarest_strata
from cograph.sampling.batch_source import BatchSource, ReweightedBatchSource, get_query_spans
from cograph.sampling.stratified import StratifiedSampler
from cograph.tasks import Task
from cograph.training.settings import Objective

RARITY_EXPONENT = 1 / 3  # a stratum that is 1,000 times rarer has 10 times the weight


class MemberTrainingPlan(NamedTuple):
    """The data and the objective of one ensemble member.

    Attributes:
        recipe: The member's own recipe.
        objective: Its loss and validation score.
        source: The training examples of all members.
        training_indices: The examples of `source` that it trains on.
        sampler: Draws positions in `training_indices`.
        oversampling: Each stratum's weight in the loss, relative to its frequency.
        validation_indices: The examples of the validation source that it is validated on.
    """

    recipe: Recipe
    objective: Objective
    source: BatchSource
    training_indices: np.ndarray
    sampler: StratifiedSampler
    oversampling: np.ndarray
    validation_indices: np.ndarray


def plan_member(
    task: Task,
    recipe: Recipe,
    strata: np.ndarray,
    source: BatchSource,
    validation_source: BatchSource,
    fold: np.ndarray | None,
) -> MemberTrainingPlan:
    """Plan one member. `strata` has an entry for each training row, and `fold` lists the validation rows."""
    start, stop = get_query_spans(source)
    training_indices = np.arange(len(start))
    validation_indices = np.arange(len(validation_source.observation_index))
    if fold is not None:
        validation_start, _ = get_query_spans(validation_source)
        training_indices = training_indices[~np.isin(start, fold)]
        validation_indices = validation_indices[np.isin(validation_start, fold)]
    example_strata = find_rarest_strata(strata, start, stop)
    training_strata = example_strata[training_indices]
    samples_per_stratum = task.get_samples_per_stratum(np.bincount(training_strata), recipe)
    sampler = StratifiedSampler(training_strata, samples_per_stratum)
    oversampling = sampler.oversampling
    if len(strata) > len(source.inputs.data):
        # An observation is drawn by its rarest class, which oversamples all of its queries. Divide each
        # query's weight by that sampling rate, and weight it by the rarity of its own class instead.
        stratum_rates = np.pad(oversampling, (0, example_strata.max()), constant_values=1)
        sampling_rate = stratum_rates[example_strata].repeat(stop - start)
        oversampling = np.bincount(strata).clip(min=1) ** -RARITY_EXPONENT
        oversampling /= oversampling[strata].mean()
        source = ReweightedBatchSource(
            source, oversampling[strata] / np.where(sampling_rate, sampling_rate, 1)
        )
    objective = Objective(
        partial(task.compute_loss, label_smoothing=recipe.training.label_smoothing),
        partial(task.compute_validation_score, oversampling=oversampling),
    )
    return MemberTrainingPlan(
        recipe, objective, source, training_indices, sampler, oversampling, validation_indices
    )

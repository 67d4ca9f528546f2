"""The split of a new fit, and the record of the rows that it trained on."""

from functools import partial
from typing import NamedTuple

import numpy as np

from cograph.config import Recipe
from cograph.data.labeled import LabeledDataset
from cograph.model_selection.splitter import split_independent_rows, warn_no_eligible_rows
from cograph.model_selection.splitting import DataSplit, split_holdout
from cograph.model_selection.training_digest import NO_FOLD, TrainingDigest
from cograph.tasks import SupervisedTask, Task
from cograph.training.pretrained import PretrainedInitializer


class SplitRequest(NamedTuple):
    """What the split of a fit depends on.

    Attributes:
        task: The unfitted task.
        labels: The training data, with a row for each label or observation.
        contexts: The result of `task.select_contexts(labels)`.
        validation: The user's validation data, like `labels`, or None.
        recipe: The resolved recipe.
        seed: The seed of the fit.
        initializer: The pretrained model, if there is one.
    """

    task: Task
    labels: LabeledDataset
    contexts: LabeledDataset
    validation: LabeledDataset | None
    recipe: Recipe
    seed: int
    initializer: PretrainedInitializer | None


def create_split(request: SplitRequest) -> DataSplit:
    """Return a split whose validation rows neither this fit nor a pretrained model trains on."""
    task = request.task
    validation = request.validation
    if validation is not None:
        eligible_rows = np.flatnonzero(_find_eligible_rows(request, validation).all(axis=0))
        if len(validation) and not len(eligible_rows):
            warn_no_eligible_rows()
        return DataSplit(request.contexts, task.select_contexts(validation[eligible_rows]))
    split_groups = partial(
        task.split_dataset, recipe=request.recipe, seed=request.seed, split_holdout=split_holdout
    )
    labels = request.labels
    is_eligible = _find_eligible_rows(request, labels)
    return split_independent_rows(
        labels, request.contexts, task.get_strata(labels), is_eligible, split_groups, request.seed
    )


def record_training_rows(
    request: SplitRequest, split: DataSplit, variates: list[str]
) -> list[TrainingDigest]:
    """Return the digests of the labelled rows that this fit and any pretrained model trained on."""
    digests = request.initializer.get_digests(request.recipe) if request.initializer else []
    if not isinstance(request.task, SupervisedTask):
        return digests
    label_index = request.labels.label_index
    folds = np.full(len(label_index), NO_FOLD)
    for fold_index, rows in zip(split.member_fold_indices, split.member_folds, strict=True):
        folds[label_index.searchsorted(split.validation.label_index[rows])] = fold_index
    if request.validation is None and not split.member_folds:
        folds[label_index.searchsorted(split.validation.label_index)] = 0
    member_folds = split.member_fold_indices or [0] * request.recipe.ensemble.networks
    return [TrainingDigest.from_rows(request.labels.data, variates, folds, [*member_folds]), *digests]


def _find_eligible_rows(request: SplitRequest, dataset: LabeledDataset) -> np.ndarray:
    """Return the `[members, G]` mask of the rows that each member may be validated on."""
    if request.initializer is None or not isinstance(request.task, SupervisedTask):
        return np.ones((request.recipe.ensemble.networks, len(dataset)), bool)
    return ~request.initializer.find_trained_rows(dataset.data, request.recipe)

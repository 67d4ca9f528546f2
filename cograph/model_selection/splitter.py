"""The validation split of a fit, in which no validation row depends on a training row."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd

from cograph.data import Observations
from cograph.data.labeled import LabeledDataset
from cograph.errors import InputError, warn
from cograph.model_selection.blocks import compute_purge_gap, split_blocks
from cograph.model_selection.dependence import RowDependence
from cograph.model_selection.splitting import DataSplit, assign_folds, restrict_validation_mask

MIN_PURGED_TRAINING_FRACTION = 0.5


def split_independent_rows(
    labels: LabeledDataset,
    contexts: LabeledDataset,
    strata: np.ndarray,
    is_eligible: np.ndarray,
    split_groups: Callable[[LabeledDataset], DataSplit],
    seed: int,
) -> DataSplit:
    """Hold out whole groups of dependent rows or, if there are too few, blocks of time.

    Args:
        labels: The training data, with a row for each of `G` labels.
        contexts: The same with a row for each context, of which a label may have several.
        strata: `[G]` the stratum of each label.
        is_eligible: `[members, G]` the labels that each ensemble member may be validated on.
        split_groups: Splits a data set without dividing its groups.
        seed: The seed of the split.

    Returns:
        A split of `contexts`.
    """
    # A fit gives the queries of an observation a group, which is not one that the user declared.
    is_declared = labels.groups is not None and not np.array_equal(labels.groups, labels.data.rows)
    dependence = RowDependence.from_rows(labels.data, labels.groups if is_declared else None)
    label_rows = labels.label_index.searchsorted(contexts.label_index)
    if dependence.groups is not None:
        contexts = replace(contexts, groups=dependence.groups[label_rows])

    split = split_groups(contexts)
    if not is_eligible.all():
        is_group_eligible = np.array([~dependence.find_grouped_rows(~mask) for mask in is_eligible])
        split = _restrict_split(split, contexts, strata[label_rows], is_group_eligible[:, label_rows], seed)
    if dependence.groups is not None and (dependence.requires_blocks or not split.has_validation):
        is_training, is_validation = split_blocks(dependence, labels.y, strata, is_eligible.all(axis=0), seed)
        if is_validation.any():
            validation_rows = np.flatnonzero(is_validation[label_rows])
            validation = _match_prevalences(contexts, strata[label_rows], validation_rows)
            return DataSplit(contexts[np.flatnonzero(is_training[label_rows])], validation)

    if not split.has_validation and not is_eligible.all():
        warn_no_eligible_rows()
    elif not split.has_validation and dependence.groups is not None:
        warn(
            f"Cannot create a validation split from {len(pd.unique(dependence.groups)):,} group(s): every "
            "fold is too large, or removes a class from training. Observations that share readings count as "
            "one group. Early stopping and calibration are disabled. Pass validation= or finer groups."
        )
    return split


def warn_no_eligible_rows() -> None:
    """Warn that a pretrained model leaves no rows for validation."""
    warn(
        "The model in start_from was trained on every row that could be used for validation. Early stopping "
        "and calibration are disabled. Add new labels, or pass validation= with data that it has not seen."
    )


def purge_training_rows(
    dataset: LabeledDataset,
    strata: np.ndarray,
    full_data: Observations,
    selected_rows: np.ndarray,
    use_data_groups: bool,
) -> LabeledDataset:
    """Return `dataset` without the rows that depend on those that a scikit-learn splitter held out.

    Args:
        dataset: The labelled rows of `full_data[selected_rows]`.
        strata: The stratum of each row of `dataset`.
        full_data: The data that scikit-learn split.
        selected_rows: The rows that it selected for training.
        use_data_groups: Whether `full_data.groups` applies, because the fit got no other groups.

    Raises:
        InputError: If most rows, or all rows of a class, depend on held-out rows.
    """
    dependence = RowDependence.from_rows(full_data, full_data.groups if use_data_groups else None)
    is_held_out = np.ones(len(full_data), bool)
    is_held_out[selected_rows] = False
    rows = selected_rows[dataset.label_index]
    if dependence.requires_blocks:
        gap = compute_purge_gap(dependence[rows], dataset.y)
        is_purged = dependence.find_adjacent_rows(is_held_out, gap)[rows]
    else:
        is_purged = dependence.find_grouped_rows(is_held_out)[rows]
    if not is_purged.any():
        return dataset

    problem = (
        f"{is_purged.sum():,} of the {len(rows):,} training rows share a group, an observation or readings "
        "with rows that scikit-learn's splitter held out"
    )
    advice = "Split with cograph.GroupFolds, as in cv=cograph.GroupFolds(3), which keeps such rows together."
    if 1 - is_purged.mean() < MIN_PURGED_TRAINING_FRACTION or not np.isin(strata, strata[~is_purged]).all():
        raise InputError(f"{problem}, so its scores would be too optimistic. {advice}")
    if not dependence.requires_blocks:  # a purge at the bounds of blocks is part of any split by time
        warn(f"{problem}, and are left out of the fit. {advice}")
    purged = dataset[np.flatnonzero(~is_purged)]
    return replace(purged, weight=purged.weight / purged.weight.mean())


def _restrict_split(
    split: DataSplit, dataset: LabeledDataset, strata: np.ndarray, is_eligible: np.ndarray, seed: int
) -> DataSplit:
    """Return `split` of `dataset`, with new validation rows for each fold that has ineligible ones."""

    def restrict_fold(fold: np.ndarray, mask: np.ndarray, fold_index: int) -> np.ndarray:
        if mask[fold].all():
            return fold
        rows = np.flatnonzero(mask)
        if not len(rows):
            return rows
        fold_count = max(round(len(rows) / len(fold)), 1)
        groups = None if dataset.groups is None else dataset.groups[rows]
        folds = assign_folds(pd.factorize(strata[rows])[0], groups, fold_count, seed)
        is_validation = np.zeros(len(dataset), bool)
        is_validation[rows[folds == fold_index % (folds.max() + 1)]] = True
        return np.flatnonzero(restrict_validation_mask(is_validation, strata, dataset.groups))

    if not split.member_folds:
        fold = np.flatnonzero(np.isin(dataset.label_index, split.validation.label_index))
        fold = restrict_fold(fold, is_eligible.all(axis=0), 0)
        return DataSplit(dataset[np.setdiff1d(np.arange(len(dataset)), fold)], dataset[fold])
    # Members that shared a fold still do, because their weights in the ensemble are fitted on it.
    fold_indices = np.array(split.member_fold_indices)
    folds = [
        restrict_fold(fold, is_eligible[fold_indices == index].all(axis=0), index)
        for fold, index in zip(split.member_folds, fold_indices, strict=True)
    ]
    return replace(split, member_folds=tuple(folds))


def _match_prevalences(dataset: LabeledDataset, strata: np.ndarray, rows: np.ndarray) -> LabeledDataset:
    """Return `dataset[rows]`, weighted to the proportions of the strata in all of `dataset`.

    A few blocks cannot have those proportions exactly, and calibration would adopt theirs.
    """
    subset = dataset[rows]
    subset_strata = strata[rows]
    total_weight = np.bincount(strata, dataset.weight)[subset_strata]
    weight = subset.weight * total_weight / np.bincount(subset_strata, subset.weight)[subset_strata]
    return replace(subset, weight=weight / weight.mean())

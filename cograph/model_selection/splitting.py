"""Stratified validation splits that keep each group whole."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from cograph.data.labeled import LabeledDataset

SMALL_DATA_ROWS = 1_000  # below it, a fifth of the rows is used for validation, and not a tenth
MAX_VALIDATION_ROWS = 20_000
MAX_VALIDATION_FRACTION = 0.4
MIN_STRATUM_SIZE_FOR_VALIDATION = 3

HoldoutSplitter = Callable[[np.ndarray, np.ndarray | None, int], tuple[np.ndarray, np.ndarray]]
"""Maps strata, groups and a seed to the training and validation indices, as `split_holdout` does."""


@dataclass(frozen=True)
class DataSplit:
    """The training and validation sets of a fit.

    Attributes:
        training: The training set.
        validation: The validation set.
        member_folds: If not empty, both sets are the whole data. Ensemble member `i` is then validated on
            the rows `member_folds[i]`, and trained on all others.
    """

    training: LabeledDataset
    validation: LabeledDataset
    member_folds: tuple[np.ndarray, ...] = ()

    @property
    def has_validation(self) -> bool:
        """Whether any member is validated on any row."""
        return any(map(len, self.member_folds or [self.validation]))

    @property
    def member_fold_indices(self) -> list[int]:
        """The index of each of `member_folds` among the distinct ones."""
        keys = [fold.tobytes() for fold in self.member_folds]
        return [list(dict.fromkeys(keys)).index(key) for key in keys]


def assign_folds(
    strata: np.ndarray, groups: np.ndarray | None, fold_count: int, seed: int | None
) -> np.ndarray:
    """Return the `[G]` fold of each row, from its `[G]` stratum code and group.

    As far as whole groups allow, the folds have equally many rows, in total and of each stratum. With fewer
    groups than folds, some folds are empty.
    """
    rng = np.random.default_rng(seed)
    if groups is None:
        order = rng.permutation(len(strata))
        folds = np.empty(len(strata), np.int64)
        folds[order[strata[order].argsort(kind="stable")]] = np.arange(len(strata)) % fold_count
        return folds
    group_index, _ = pd.factorize(groups)
    stratum_sizes = np.bincount(strata)
    group_sizes = np.bincount(group_index)
    group_strata = csr_array((np.ones(len(group_index)), (group_index, strata)))
    fold_strata = np.zeros((len(stratum_sizes), fold_count))
    fold_sizes = np.zeros(fold_count)
    group_folds = np.empty(len(group_sizes), np.int64)
    order = rng.permutation(len(group_sizes))
    # From the largest, each group joins the fold where it adds least to the chi-squared distance from equal
    # fractions.
    for group in order[(-group_sizes[order]).argsort(kind="stable")]:
        span = slice(group_strata.indptr[group], group_strata.indptr[group + 1])
        present = group_strata.indices[span]
        counts = group_strata.data[span]
        stratum_cost = (counts / stratum_sizes[present]) @ fold_strata[present]
        fold = (stratum_cost + group_sizes[group] / len(group_index) * fold_sizes).argmin()
        group_folds[group] = fold
        fold_strata[present, fold] += counts
        fold_sizes[fold] += group_sizes[group]
    return group_folds[group_index]


def restrict_validation_mask(mask: np.ndarray, strata: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """Return the `[G]` validation `mask` without the rows or groups that a stratum needs for training."""
    stratum_sizes = np.bincount(strata)
    training_sizes = np.bincount(strata[~mask], minlength=len(stratum_sizes))
    is_needed = (stratum_sizes < MIN_STRATUM_SIZE_FOR_VALIDATION) | (training_sizes == 0)
    group_index = np.arange(len(strata)) if groups is None else pd.factorize(groups)[0]
    return mask & ~np.isin(group_index, group_index[is_needed[strata]])


def split_holdout(strata: np.ndarray, groups: np.ndarray | None, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the training and validation indices of a stratified split that divides no group.

    Every stratum stays in training, and one of fewer than three rows is never used for validation.
    """
    fraction = 0.2 if len(strata) < SMALL_DATA_ROWS else min(0.1, MAX_VALIDATION_ROWS / len(strata))
    target_size = fraction * len(strata)
    folds = assign_folds(strata, groups, round(1 / fraction), seed)
    mask = np.zeros(len(strata), bool)
    # Uneven groups give uneven folds, so it may take several to approach the target size.
    for fold in np.abs(np.bincount(folds) - target_size).argsort(kind="stable"):
        candidate = restrict_validation_mask(mask | (folds == fold), strata, groups)
        is_closer = not mask.any() or abs(candidate.sum() - target_size) < abs(mask.sum() - target_size)
        if is_closer and candidate.mean() <= MAX_VALIDATION_FRACTION:
            mask = candidate
        if mask.sum() >= target_size:
            break
    return np.flatnonzero(~mask), np.flatnonzero(mask)


def make_validation_folds(
    strata: np.ndarray, groups: np.ndarray | None, fold_count: int, round_count: int, seed: int
) -> list[np.ndarray]:
    """Return the validation indices of each round of ensemble members, cycling through the usable folds."""
    folds = assign_folds(strata, groups, fold_count, seed)
    max_fraction = max(MAX_VALIDATION_FRACTION, 1.25 / fold_count)
    masks = (restrict_validation_mask(folds == fold, strata, groups) for fold in range(fold_count))
    usable = [np.flatnonzero(mask) for mask in masks if 0 < mask.mean() <= max_fraction]
    if len(usable) < 2:  # otherwise no member would train on the rows of the only fold
        usable.append(np.arange(0))
    return [usable[index % len(usable)] for index in range(round_count)]


def find_rarest_strata(strata: np.ndarray, start: np.ndarray, stop: np.ndarray) -> np.ndarray:
    """Return, for each span of `strata`, its stratum that is rarest overall.

    If any span has several rows, the resulting strata are renumbered from 0.
    """
    if (stop - start == 1).all():
        return strata[start]
    frequency_rank = np.bincount(strata).argsort(kind="stable").argsort()
    padded_ranks = np.append(frequency_rank[strata], len(frequency_rank))
    bounds = np.stack([start, stop], axis=1).ravel()
    rarest = np.minimum.reduceat(padded_ranks, bounds)[::2]  # the odd entries lie between the spans
    return np.unique_inverse(rarest).inverse_indices

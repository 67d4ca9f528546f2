"""A cross-validation splitter for scikit-learn's tools."""

from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.utils.metadata_routing import MetadataRequest

from cograph.data import Observations, expand_queries
from cograph.data.checks import check_observations
from cograph.errors import InputError
from cograph.model_selection.blocks import compute_purge_gap
from cograph.model_selection.dependence import RowDependence
from cograph.model_selection.splitting import assign_folds
from cograph.preprocessing.labels import align_groups, align_with_queries


class Fold(NamedTuple):
    """The indices of the training rows and of the test rows."""

    training: np.ndarray
    test: np.ndarray


@dataclass
class GroupFolds:
    """A stratified k-fold splitter that keeps dependent rows together. Pass it to scikit-learn as `cv`.

    The rows of one of `data.groups`, the queries of one observation, and observations that share readings
    are in one fold. If most rows are from one recording, the folds are consecutive blocks of time, and the
    rows next to the test block are left out of training.

    Args:
        n_splits: The number of folds.
        random_state: The seed of the assignment to folds.

    Example:
        >>> import cograph
        >>> data = cograph.datasets.simulate(20, num_points=8)
        >>> [len(test) for train, test in cograph.GroupFolds(4).split(data)]
        [5, 5, 5, 5]
    """

    n_splits: int = 5
    random_state: int | None = 0

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        """Return `n_splits`. The arguments are ignored."""
        return self.n_splits

    def split(
        self, X: Observations, y: Any = None, groups: Any = None
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Generate the training and test indices of each fold.

        They index the rows of `X.y`, which are the queries if `X` has any. `X[indices, ...]` selects those.

        Args:
            X: The observations.
            y: The targets to stratify by. The default is `X.y`.
            groups: The group of each observation or query. The default is `X.groups`.

        Raises:
            InputError: If `n_splits` is below 2, or above the number of groups or observations.
        """
        data = check_observations(X)
        y = data.y if y is None else y
        if y is not None:
            y = align_with_queries(y, data, "y", allow_missing=True)
        queries = expand_queries(data)
        groups = queries.groups if groups is None else align_with_queries(groups, data, "groups")
        dependence = RowDependence.from_rows(queries, align_groups(groups, queries))
        check_fold_count(dependence, self.n_splits, "n_splits")
        return iter(split_folds(dependence, y, self.n_splits, self.random_state))

    def get_metadata_routing(self) -> MetadataRequest:
        """Request `groups` for `split`, if scikit-learn's metadata routing is enabled."""
        request = MetadataRequest(owner=type(self).__name__)
        request.split.add_request(param="groups", alias=True)
        return request


def count_separable_units(dependence: RowDependence) -> tuple[int, str]:
    """Return the largest possible number of folds, and the plural noun for what it counts."""
    if dependence.groups is None or dependence.requires_blocks:
        return len(dependence), "observations"
    return len(pd.unique(dependence.groups)), "groups"


def check_fold_count(dependence: RowDependence, fold_count: Any, parameter_name: str) -> None:
    """Raise `InputError` unless the rows can be divided into `fold_count` folds."""
    max_count, noun = count_separable_units(dependence)
    if not (isinstance(fold_count, Integral) and 2 <= int(fold_count) <= max_count):
        raise InputError(
            f"{parameter_name} must be at least 2 and at most the {max_count:,} {noun}; got {fold_count!r}."
        )


def split_folds(
    dependence: RowDependence, y: np.ndarray | None, fold_count: int, seed: int | None
) -> list[Fold]:
    """Return the folds of `GroupFolds`, for rows with this `dependence` and the `[G, ...]` labels `y`."""
    gap = 0
    if dependence.requires_blocks:
        fold_index = dependence.assign_blocks(fold_count)
        gap = compute_purge_gap(dependence, y)
    else:
        strata = np.zeros(len(dependence), np.int64) if y is None else _encode_strata(y)
        fold_index = assign_folds(strata, dependence.groups, fold_count, seed)
    test_masks = (fold_index == index for index in range(fold_count))
    return [
        Fold(np.flatnonzero(~dependence.find_adjacent_rows(mask, gap)), np.flatnonzero(mask))
        for mask in test_masks
    ]


def _encode_strata(y: np.ndarray) -> np.ndarray:
    """Return class codes, or a single stratum for continuous or multiple targets."""
    if y.size != len(y) or (y.dtype.kind == "f" and (y % 1 > 0).any()):
        return np.zeros(len(y), np.int64)
    return pd.factorize(y.ravel(), use_na_sentinel=False)[0]

"""Stratified splits that keep each group whole."""

import numpy as np
import pytest
from fitting import make_classifier
from hypothesis import given
from hypothesis import strategies as st
from sklearn.model_selection import cross_validate
from timed_data import copy_observations

from cograph import GroupFolds, InputError
from cograph.model_selection.splitting import assign_folds, make_validation_folds, split_holdout


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 15)), min_size=1, max_size=80), st.booleans())
def test_holdout_divides_no_group_and_keeps_every_class_in_training(rows, use_groups):
    strata, groups = np.array(rows).T
    training, validation = split_holdout(strata, groups if use_groups else None, seed=0)
    assert sorted([*training, *validation]) == list(range(len(rows)))
    assert set(strata[training]) == set(strata)
    if use_groups:
        assert not set(groups[training]) & set(groups[validation])


def test_holdout_keeps_the_fraction_of_each_class():
    strata = np.repeat([0, 1], [1920, 80])
    _, validation = split_holdout(strata, None, seed=0)
    assert np.bincount(strata[validation]).tolist() == [192, 8]


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(
    ("group_sizes", "expected"),
    [([20, 20, 820, 20, 20], 80), ([500] * 4, 500), ([100] * 4 + [1] * 100, 100), ([500, 500], 0)],
)
def test_holdout_size_is_counted_in_observations_not_groups(group_sizes, expected, seed):
    groups = np.repeat(np.arange(len(group_sizes)), group_sizes)
    _, validation = split_holdout(np.arange(len(groups)) % 2, groups, seed)
    assert len(validation) == expected


@given(st.integers(0, 1000), st.integers(2, 6))
def test_folds_keep_groups_whole_and_balance_sizes_and_a_rare_class(seed, fold_count):
    rng = np.random.default_rng(seed)
    groups = np.repeat(np.arange(200), rng.integers(1, 20, 200))
    strata = (rng.random(len(groups)) < 0.05).astype(int)
    folds = assign_folds(strata, groups, fold_count, seed)
    assert len(set(zip(groups, folds, strict=True))) == 200
    assert np.ptp(np.bincount(folds)) <= 19
    assert np.ptp(np.bincount(folds, weights=strata)) <= 3


def test_oversized_fold_is_not_used_for_validation():
    groups = np.repeat(np.arange(5), [20, 20, 820, 20, 20])
    folds = make_validation_folds(np.arange(900) % 2, groups, fold_count=5, round_count=8, seed=0)
    assert list(map(len, folds)) == [20] * 8
    assert len(np.unique(folds)) == 80


def test_single_usable_fold_alternates_with_an_empty_one():
    groups = np.repeat([1, 2], [20, 820])
    folds = make_validation_folds(np.arange(840) % 2, groups, fold_count=5, round_count=2, seed=0)
    assert list(map(len, folds)) == [20, 0]


def test_fit_warns_if_no_group_can_be_used_for_validation(small):
    data = copy_observations(small, groups=np.arange(40) // 20)
    with pytest.warns(UserWarning, match="Cannot create a validation split from 2 group"):
        model = make_classifier(max_epochs=1).fit(data)
    assert len(model.validation_ids_) == 0


def test_group_folds_keep_the_groups_of_the_data_whole(small):
    data = copy_observations(small, groups=np.arange(40) // 4)
    results = cross_validate(
        make_classifier(max_epochs=1), data, data.y, cv=GroupFolds(2), return_indices=True
    )
    indices = results["indices"]
    assert sorted(np.concatenate(indices["test"])) == list(range(40))
    for train, test in zip(indices["train"], indices["test"], strict=True):
        assert len(test) == 20
        assert not set(data.groups[train]) & set(data.groups[test])
    with pytest.raises(InputError, match="at most the 10 groups"):
        GroupFolds(11).split(data)

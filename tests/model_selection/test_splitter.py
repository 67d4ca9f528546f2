"""No validation row depends on a training row, in a fit or in scikit-learn's tools."""

import numpy as np
import pandas as pd
import pytest
from fitting import EARLY_STOPPING_PRESET, make_classifier, make_regressor
from recordings import make_random_walks, make_timeline, make_windows
from sklearn import config_context
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import (
    GridSearchCV,
    KFold,
    cross_val_predict,
    cross_val_score,
    cross_validate,
    train_test_split,
)
from timed_data import copy_observations, make_stays

from cograph import GroupFolds, InputError
from cograph.data import expand_queries
from cograph.estimators.scores import evaluate
from cograph.model_selection.blocks import split_blocks
from cograph.model_selection.dependence import RowDependence


def make_noise_labels(count, run_length, seed=0):
    """Return random binary labels that are constant for `run_length` rows."""
    return (
        np.random.default_rng(seed)
        .permutation(np.arange(-(-count // run_length)) % 2)
        .repeat(run_length)[:count]
    )


@pytest.mark.parametrize("preset", ["default", EARLY_STOPPING_PRESET])
def test_windows_of_one_recording_are_validated_together(preset):
    data = make_windows(make_random_walks(12, 40), 20, 4)
    model = make_classifier(preset=preset, max_epochs=1).fit(data, make_noise_labels(72, 6))
    assert set(pd.Series(model.validation_rows_ // 6).value_counts()) == {6}


@pytest.mark.parametrize("is_dated", [True, False])
def test_chain_of_windows_is_split_by_time_with_a_purge(is_dated):
    data = make_windows(make_random_walks(1, 1015), 20, 5, is_dated)
    y = make_noise_labels(200, 1)
    is_training, is_validation = split_blocks(RowDependence.from_rows(data, None), y, y, y >= 0, seed=0)
    distances = np.abs(np.flatnonzero(is_training)[:, None] - np.flatnonzero(is_validation))
    assert distances.min() == 4
    assert is_validation.sum() == 40
    assert is_training.sum() >= 120
    assert make_classifier(max_epochs=1).fit(data, y).validation_rows_.tolist() == [
        *is_validation.nonzero()[0]
    ]


def test_recordings_with_one_label_each_are_not_divided():
    data = make_windows(make_random_walks(2, 200), 20, 5)
    with pytest.warns(UserWarning, match="Cannot create a validation split from 2 group"):
        model = make_classifier(max_epochs=1).fit(data, np.arange(2).repeat(37))
    assert not len(model.validation_rows_)


@pytest.mark.slow
@pytest.mark.parametrize("recording_count", [1, 40])
def test_noise_labels_of_overlapping_windows_score_at_chance(recording_count):
    scores = []
    for seed in range(4):
        recordings = make_random_walks(recording_count, 38 + 800 // recording_count, seed, variate_count=6)
        y = make_noise_labels(400, 10, seed)
        model = make_classifier(max_epochs=8).fit(make_windows(recordings, 40, 2), y)
        scores.append(roc_auc_score(y[model.validation_rows_], model.validation_predictions_[:, 1]))
    assert np.mean(scores) < 0.65


@pytest.mark.parametrize("episode_starts", [[50, 230, 410, 600, 797], [150, 830, 870, 910, 950]])
def test_one_recording_is_calibrated_to_its_whole_prevalence(episode_starts):
    y = np.zeros(1000, int)
    y[np.add.outer(episode_starts, np.arange(20))] = 1
    data = make_timeline(np.random.default_rng(0).normal(size=(1, 1000, 2)), y)
    model = make_classifier().fit(data)
    assert model.predict_proba(data)[:, 1].mean() == pytest.approx(0.1, abs=0.025)

    rows = model.validation_rows_
    assert set(rows // 250) == {0, 1, 2, 3}
    evaluation = evaluate(model, expand_queries(data)[rows], None, model.validation_predictions_)
    block_count = 1 + (np.diff(rows) > 1).sum()
    assert f"resample {block_count} blocks" in evaluation.notes[-1]
    assert evaluation.scores.set_index("score").loc["accuracy", ["low", "high"]].notna().all()


def test_rows_in_the_label_run_of_a_validation_block_are_purged():
    y = make_noise_labels(2000, 20)
    dependence = RowDependence.from_rows(expand_queries(make_timeline(make_random_walks(1, 2000), y)), None)
    is_training, is_validation = split_blocks(dependence, y, y, y >= 0, seed=0)
    assert np.abs(np.flatnonzero(is_training)[:, None] - np.flatnonzero(is_validation)).min() > 10


def test_plain_folds_that_divide_every_group_raise(small):
    data = copy_observations(small, groups=np.arange(40) % 10)
    with pytest.raises(InputError, match=r"cv=cograph\.GroupFolds"):
        cross_val_score(make_classifier(), data, data.y, cv=3, error_score="raise")


def test_shuffled_split_of_overlapping_windows_raises():
    data = make_windows(make_random_walks(1, 415), 20, 5, y=make_noise_labels(80, 1))
    training, _ = train_test_split(data, random_state=0)
    with pytest.raises(InputError, match="share a group, an observation or readings"):
        make_classifier().fit(training)


def test_group_that_plain_folds_divide_is_left_out_of_training(small):
    data = copy_observations(small, groups=np.arange(40) // 3)
    with pytest.warns(UserWarning, match="left out of the fit"):
        results = cross_validate(
            make_classifier(max_epochs=1), data, data.y, cv=KFold(2), return_estimator=True
        )
    assert [model.preprocessor_.num_observations for model in results["estimator"]] == [19, 18]


def test_group_folds_get_routed_groups(small):
    groups = np.arange(40) % 8
    with config_context(enable_metadata_routing=True):
        model = make_classifier(max_epochs=1).set_fit_request(groups=True)
        results = cross_validate(
            model, small, small.y, cv=GroupFolds(2), params={"groups": groups}, return_indices=True
        )
    first, second = results["indices"]["test"]
    assert not set(groups[first]) & set(groups[second])


def test_group_folds_accept_several_labels_with_missing_values(small):
    y = np.column_stack([small.y, np.where(np.arange(40) % 3, small.y, np.nan)])
    assert [len(test) for _, test in GroupFolds(2).split(small, y)] == [20, 20]


def test_group_folds_divide_one_recording_into_purged_blocks():
    data = make_windows(make_random_walks(1, 315), 20, 5)
    training, test = list(GroupFolds(3).split(data))[1]
    assert test.tolist() == list(range(20, 40))
    assert training.tolist() == [*range(17), *range(43, 60)]


@pytest.mark.parametrize("convert", [np.asarray, pd.Series, lambda y: None])
def test_cross_val_predict_gives_a_row_for_each_query(convert):
    data = make_stays(8, hours=6)
    y = data.y + np.arange(48) / 10
    data = copy_observations(data, y=y)
    actual = cross_val_predict(make_regressor(max_epochs=1), data, convert(y), cv=GroupFolds(2))
    expected = np.full(48, np.nan)
    for _, test in GroupFolds(2).split(data):
        is_test = np.isin(data.ids, data.queries["id"][test])
        expected[is_test.repeat(6)] = make_regressor(max_epochs=1).fit(data[~is_test]).predict(data[is_test])
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_grid_search_scores_labels_in_time():
    data = copy_observations(make_stays(12, hours=6), y=make_noise_labels(72, 1))
    search = GridSearchCV(
        make_classifier(max_epochs=1), {"k": [2]}, cv=GroupFolds(2), scoring="roc_auc", error_score="raise"
    )
    assert 0 <= search.fit(data, data.y).best_score_ <= 1
    assert search.predict(data).shape == (72,)


def test_one_recording_is_cross_validated_by_time():
    data = make_timeline(make_random_walks(1, 120), make_noise_labels(120, 3))
    assert cross_val_predict(make_classifier(max_epochs=1), data, data.y, cv=GroupFolds(2)).shape == (120,)

"""A model recognises the rows that it was trained on."""

import warnings

import numpy as np
import pytest
from fitting import EARLY_STOPPING_PRESET, make_classifier
from numpy.testing import assert_array_equal
from recordings import make_random_walks, make_rounded_stays, make_timeline

import cograph
from cograph import Observations
from cograph.data import expand_queries
from cograph.model_selection import training_digest
from cograph.model_selection.training_digest import (
    NO_FOLD,
    TrainingDigest,
    estimate_trained_fraction,
    find_trained_rows,
)

VALUES = make_random_walks(100, 20)
DATA = Observations.from_dense(VALUES, y=np.arange(100) % 2)


def record_rows(data):
    return TrainingDigest.from_rows(data, list(map(str, data.variates)), np.full(len(data), NO_FOLD), [0])


@pytest.fixture(scope="module")
def source():
    return make_classifier(max_epochs=1).fit(DATA[:60])


@pytest.mark.parametrize(
    "copy",
    [
        Observations.from_dense(VALUES, time=np.arange(20) + 1e6, ids=np.arange(100) + 500),
        Observations.from_dense(VALUES[:, :17]),
        Observations.from_dense(VALUES[:, 5:].astype(np.float32)),
        Observations.from_dense(np.dstack([VALUES[:, :, ::-1], VALUES[:, :, :1]]), variates=[1, 0, "new"]),
    ],
    ids=["other ids and times", "first points", "last points", "other variates"],
)
def test_training_rows_are_found_by_their_readings(copy):
    assert_array_equal(find_trained_rows([record_rows(DATA[:60])], copy), [np.arange(100) < 60])


def test_unrelated_rows_with_the_training_ids_are_not_found():
    assert (
        estimate_trained_fraction([record_rows(make_rounded_stays(2000))], make_rounded_stays(2000, 1)) < 0.01
    )


def test_later_queries_of_a_training_recording_are_not_found():
    queries = expand_queries(make_timeline(make_random_walks(1, 300), np.zeros(300)))
    assert_array_equal(find_trained_rows([record_rows(queries[:200])], queries), [np.arange(300) < 200])


def test_sampled_digest_is_small_and_never_clears_a_training_row(monkeypatch):
    monkeypatch.setattr(training_digest, "MAX_RECORDED_ROWS", 20)
    digest = record_rows(DATA[:60])
    assert len(digest.row_keys) + len(digest.window_keys) <= 60
    is_trained = find_trained_rows([digest], DATA)[0]
    assert is_trained[:60].all()
    assert not is_trained[60:].all()
    assert find_trained_rows([digest], Observations.from_dense(VALUES[:60, :17])).all()
    assert not find_trained_rows([digest], DATA[60:]).any()


def test_score_warns_on_training_rows_only(source, tmp_path):
    source.save(tmp_path / "model")
    model = cograph.load(tmp_path / "model")
    with pytest.warns(UserWarning, match="was trained on 90% of these rows"):
        model.score(DATA[:60])
    with warnings.catch_warnings(action="error"):
        model.score(DATA[source.validation_rows_])
        model.score(Observations.from_dense(VALUES[60:], y=DATA.y[60:]))
    with pytest.raises(cograph.InputError, match="no observations to score"):
        model.score(DATA[:0])


@pytest.mark.parametrize("preset", ["default", EARLY_STOPPING_PRESET])
@pytest.mark.parametrize("row_count", [60, 100])
def test_fit_is_validated_on_no_row_that_its_source_trained_on(source, row_count, preset):
    model = make_classifier(start_from=source, preset=preset, random_state=1, max_epochs=1)
    rows = set(model.fit(DATA[:row_count]).validation_rows_)
    assert len(rows) >= 6
    assert rows <= {*source.validation_rows_, *range(60, 100)}


@pytest.mark.slow
def test_each_member_is_validated_on_the_fold_of_its_own_source():
    source = make_classifier(networks=4, max_epochs=1).fit(DATA[:40])
    model = make_classifier(start_from=source, networks=4, random_state=1, max_epochs=1).fit(DATA[:40])
    assert_array_equal(model.validation_rows_, source.validation_rows_)


def test_rows_of_the_source_of_the_source_are_not_used(source):
    second = make_classifier(start_from=source, max_epochs=1).fit(DATA[60:])
    third = make_classifier(start_from=second, random_state=2, max_epochs=1).fit(DATA)
    assert set(third.validation_rows_) <= {*source.validation_rows_, *second.validation_rows_ + 60}


def test_validation_set_that_the_source_trained_on_is_not_used(source):
    validation = DATA[np.setdiff1d(np.arange(60), source.validation_rows_)]
    with pytest.warns(UserWarning, match="was trained on every row"):
        model = make_classifier(start_from=source, max_epochs=1).fit(DATA[60:], validation=validation)
    assert not len(model.validation_rows_)


def test_continued_recording_is_validated_on_no_row_that_the_source_trained_on():
    data = make_timeline(make_random_walks(1, 300), np.random.default_rng(0).integers(0, 2, 300))
    source = make_classifier(max_epochs=1).fit(expand_queries(data)[:200])
    model = make_classifier(start_from=source, random_state=1, max_epochs=1).fit(data)
    assert len(model.validation_rows_) >= 30
    assert set(model.validation_rows_) <= {*source.validation_rows_, *range(200, 300)}

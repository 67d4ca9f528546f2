"""The alignment of labels with observations, and labelled ids that have no events."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from fitting import have_equal_weights, make_classifier, make_regressor

import cograph
from cograph import InputError, Observations
from cograph.estimators.scores import evaluate
from cograph.preprocessing.labels import align_with_ids

TABLE_CHANGES = {
    "unchanged": lambda table: table,
    "shuffled": lambda table: table.sample(frac=1, random_state=0),
    "filtered": lambda table: table[table["id"] != 17],
}


def make_numbered_data(first_id):
    """Return 18 observations with consecutive ids, and a table in which each label is ten times its id."""
    ids = np.arange(18) + first_id
    return Observations.from_dense(np.ones((18, 1, 1)), ids=ids), pd.DataFrame({"id": ids, "y": 10 * ids})


@pytest.mark.parametrize("rows", [slice(14), slice(3, 9), [4], [9, 2]])
@pytest.mark.parametrize("change_table", TABLE_CHANGES.values(), ids=TABLE_CHANGES)
def test_default_index_is_not_used_as_ids_for_a_subset(rows, change_table):
    data, labels = make_numbered_data(first_id=1)
    labels = change_table(labels)
    with pytest.raises(InputError, match="default index"):
        align_with_ids(labels["y"], data[rows], "y")
    for y in (labels.set_index("id")["y"], pd.Series(10 * data.ids, data.ids)):
        assert align_with_ids(y, data[rows], "y").tolist() == (10 * data.ids[rows]).tolist()


def test_default_index_is_accepted_if_it_equals_the_ids():
    data, labels = make_numbered_data(first_id=0)
    assert align_with_ids(labels["y"], data[[9, 2]], "y").tolist() == [90, 20]


def test_groups_with_the_default_index_raise_an_error():
    data, labels = make_numbered_data(first_id=1)
    with pytest.raises(InputError, match="groups has pandas' default index"):
        make_classifier().fit(data[:14], np.arange(14) % 2, groups=labels["y"])


@pytest.mark.parametrize(("make_estimator", "nonempty_count"), [(make_classifier, 10), (make_regressor, 20)])
def test_empty_policy_applies_to_fit_score_and_evaluate(small, make_estimator, nonempty_count):
    labels = pd.DataFrame({"id": small.ids, "label": small.y})
    events = small[:nonempty_count].to_frame()
    nonempty_data = cograph.read(events, labels[:nonempty_count])
    all_data = cograph.read(events, labels)
    model = make_estimator(max_epochs=1).fit(nonempty_data)
    for use_data in (
        model.score,
        make_estimator().fit,
        lambda data: make_estimator().fit(nonempty_data, validation=data),
        partial(evaluate, model),
    ):
        with pytest.raises(InputError, match=f"{40 - nonempty_count} of the 40 labelled ids have no events"):
            use_data(all_data)

    expected = model.score(nonempty_data)
    assert model.set_params(empty="keep").score(all_data) != expected
    assert model.set_params(empty="drop").score(all_data) == expected
    weights = np.arange(40) + 1
    expected_weighted = model.score(nonempty_data, sample_weight=weights[:nonempty_count])
    assert model.score(all_data, sample_weight=weights) == expected_weighted
    assert len(evaluate(model, all_data).truth) == nonempty_count
    assert have_equal_weights(make_estimator(max_epochs=1, empty="drop").fit(all_data), model)


def test_small_data_set_whose_ids_mostly_have_no_events_raises_an_error(small, small_model):
    labels = pd.DataFrame({"id": small.ids, "label": small.y})
    data = cograph.read(small[:4].to_frame(), labels[:16])
    with pytest.raises(InputError, match="12 of the 16"):
        small_model.score(data)

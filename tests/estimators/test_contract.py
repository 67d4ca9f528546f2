"""The contract that every kind of estimator fulfils."""

import copy
import inspect
import pickle
import re

import numpy as np
import pytest
from estimator_cases import KINDS, get_estimator_case
from fitting import RunAtStep, SimulatedCrash, have_equal_weights, raise_crash
from pandas.testing import assert_frame_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import cograph

# The composition of a batch changes the order of float32 sums.
FLOAT32_TOLERANCE = {"rtol": 1e-4, "atol": 1e-5}


@pytest.fixture(params=KINDS)
def case(request):
    return get_estimator_case(request.param)


def assert_equal_predictions(case, model):
    assert_frame_equal(case.predict(model), case.predict(case.model), check_exact=True)


def read_events(events, data):
    """Read a table of the points of `data`, with its static features."""
    static = None if data.static is None else data.static.reset_index(drop=True).assign(id=data.ids)
    return cograph.read(events, static=static)


def test_clone_has_equal_parameters_and_no_fitted_attributes(case):
    unfitted = clone(case.model)
    assert unfitted.get_params() == case.model.get_params()
    assert [name for name in vars(unfitted) if name.endswith("_")] == []


def test_unfitted_estimator_raises_not_fitted_error(case, tmp_path):
    unfitted = clone(case.model)
    with pytest.raises(NotFittedError):
        unfitted.predict(case.data, case.queries)
    with pytest.raises(NotFittedError):
        unfitted.score(case.data)
    with pytest.raises(NotFittedError):
        unfitted.transform(case.data)
    with pytest.raises(NotFittedError):
        unfitted.save(tmp_path / "model")


def test_pickle_preserves_parameters_and_predictions(case):
    restored = pickle.loads(pickle.dumps(case.model))
    assert restored.get_params() == case.model.get_params()
    assert_equal_predictions(case, restored)


def test_model_file_preserves_parameters_and_predictions(case, tmp_path):
    case.model.save(tmp_path / "model")
    loaded = cograph.load(tmp_path / "model")
    assert type(loaded) is type(case.model)
    # Parameters that describe the machine are not stored.
    assert loaded.get_params() == case.model.get_params() | {"device": "auto", "verbose": True}
    assert loaded.recipe_ == case.model.recipe_
    assert loaded.history_ == case.model.history_
    assert loaded.seed_ == case.model.seed_
    assert_equal_predictions(case, loaded.set_params(device="cpu"))


def test_saving_a_loaded_model_writes_identical_bytes(case, tmp_path):
    case.model.save(tmp_path / "first")
    cograph.load(tmp_path / "first").save(tmp_path / "second")
    assert (tmp_path / "second").read_bytes() == (tmp_path / "first").read_bytes()


def test_predictions_do_not_depend_on_the_row_order_of_the_table(case):
    events = case.data.to_frame()
    shuffled_events = events.sample(frac=1, random_state=0, ignore_index=True)
    expected = case.predict(case.model, read_events(events, case.data))
    actual = case.predict(case.model, read_events(shuffled_events, case.data))
    assert_frame_equal(actual, expected, **FLOAT32_TOLERANCE)


def test_predictions_do_not_depend_on_the_order_of_observations(case):
    order = np.random.default_rng(0).permutation(len(case.data))
    actual = case.predict(case.model, case.data[order])
    assert_frame_equal(actual, case.predict(case.model), **FLOAT32_TOLERANCE)


def test_single_observation_is_predicted_as_in_a_batch(case):
    table = case.predict(case.model)
    for index in (0, len(case.data) - 1):
        expected = table[table["id"] == case.data.ids[index]].reset_index(drop=True)
        actual = case.predict(case.model, case.data[[index]])
        assert len(actual) > 0
        assert_frame_equal(actual, expected, **FLOAT32_TOLERANCE)


def test_same_seed_gives_the_same_model(case):
    refitted = clone(case.model).fit(case.data)
    assert have_equal_weights(refitted, case.model)
    assert_equal_predictions(case, refitted)


def test_different_seed_gives_a_different_model(case):
    refitted = clone(case.model).set_params(random_state=1).fit(case.data)
    assert not have_equal_weights(refitted, case.model)
    assert not case.predict(refitted).equals(case.predict(case.model))


def test_fit_that_fails_during_training_leaves_the_model_unchanged(case):
    model = copy.deepcopy(case.model)
    model.set_params(random_state=1, trainer_options={"callbacks": [RunAtStep(0, 0, raise_crash)]})
    attributes_before = dict(vars(model))
    with pytest.raises(SimulatedCrash):
        model.fit(case.data)
    assert vars(model).keys() == attributes_before.keys()
    assert [name for name, value in vars(model).items() if value is not attributes_before[name]] == []
    assert_equal_predictions(case, model)


def test_docstring_documents_exactly_the_parameters(case):
    docstring = inspect.cleandoc(type(case.model).__doc__)
    args_section = re.search(r"^Args:\n((?: {4}.*\n)+)", docstring, re.MULTILINE).group(1)
    documented = re.findall(r"^ {4}(\w+): \S", args_section, re.MULTILINE)
    assert sorted(documented) == sorted(case.model.get_params())

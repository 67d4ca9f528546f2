"""The types, shapes and validation of classes and regression targets."""

import numpy as np
import pandas as pd
import pytest
from fitting import have_equal_weights, make_classifier, make_regressor

import cograph
from cograph import InputError, Observations
from cograph.data.limits import MAX_CLASSES
from cograph.datasets import simulate


@pytest.mark.parametrize(
    "classes", [["no", "yes"], [False, True], [-1, 7], ["007", "7"], [0.5, 2.0], ["a", "b", "é"]]
)
def test_classes_keep_their_values_and_types(small, tmp_path, classes):
    y = [classes[row % len(classes)] for row in range(len(small))]
    model = make_classifier(max_epochs=1).fit(small, y)
    model.save(tmp_path / "model")
    loaded = cograph.load(tmp_path / "model")
    for actual_classes in (model.classes_.tolist(), loaded.classes_.tolist()):
        assert actual_classes == classes
        assert list(map(type, actual_classes)) == list(map(type, classes))
    probabilities = loaded.predict_proba(small)
    np.testing.assert_array_equal(probabilities, model.predict_proba(small))
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    predictions = loaded.predict(small)
    assert predictions.tolist() == [classes[index] for index in probabilities.argmax(axis=1)]
    assert loaded.score(small, y) == np.mean(predictions == np.array(y, object))


def test_pandas_series_is_aligned_by_id(small, small_model):
    shuffled = pd.Series(small.y, index=small.ids).sample(frac=1, random_state=0)
    assert have_equal_weights(make_classifier().fit(small, shuffled), small_model)
    assert small_model.score(small, shuffled) == small_model.score(small)


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (pd.Series([0, 1] * 20, index=range(100, 140)), "must hold each id once"),
        (pd.Series([0, 1] * 20), "default index"),
        ([0, 1] * 19, "shape"),
        (["a", "b"] * 19 + ["a", np.nan], "missing or infinite for the observations '0'"),
        (["a", "b"] * 19 + ["a", ""], "missing or infinite for the observations '0'"),
        (np.array([0, 1] * 19 + [0, np.inf], object), "missing or infinite for the observations '0'"),
        (["a", "a ", "b", "b"] * 10, "written in two ways"),
        (pd.to_datetime(["2020-01-01", "2020-01-02"] * 20).to_numpy(), "text, numbers or booleans"),
    ],
)
def test_invalid_labels_raise_an_error(small, y, message):
    with pytest.raises(InputError, match=message):
        make_classifier().fit(small[::-1], y)


def test_too_many_classes_raise_an_error():
    data = simulate(MAX_CLASSES + 1, num_points=2)
    with pytest.raises(InputError, match="limit"):
        make_classifier().fit(data, data.ids)


@pytest.mark.parametrize(("shape", "means"), [((40,), [5e6]), ((40, 1), [5e6]), ((40, 2), [5e6, -3e-4])])
def test_regressor_keeps_the_shape_and_units_of_its_targets(small, tmp_path, shape, means):
    y = np.array(means) * (1 + 0.01 * np.random.default_rng(0).standard_normal(shape))
    make_regressor(max_epochs=1).fit(small, y).save(tmp_path / "model")
    predictions = cograph.load(tmp_path / "model").predict(small)
    assert predictions.shape == shape
    np.testing.assert_allclose(predictions, y, rtol=0.1)


def test_regressor_learns_several_targets():
    rng = np.random.default_rng(0)
    levels = rng.normal(size=(200, 2))
    data = Observations.from_dense(levels[:, None] + 0.1 * rng.normal(size=(200, 4, 2)))
    # The table's default column names, 0 and 1, must not exclude the variates of those names.
    y = pd.DataFrame(levels * [1000, 0.01] + 7)
    with pytest.warns(UserWarning, match="One input alone"):
        model = make_regressor(max_epochs=8).fit(data[:160], y.iloc[:160])
    assert model.variates_ == [0, 1]
    assert model.score(data[160:], y.to_numpy()[160:]) > 0.7


@pytest.mark.parametrize("scale", [0.0, 1e200])
def test_constant_or_huge_targets_give_finite_predictions(small, scale):
    model = make_regressor(max_epochs=1).fit(small, scale * small.y)
    assert np.isfinite(model.predict(small)).all()


def test_regressor_rejects_text_targets(small):
    with pytest.raises(InputError, match="must be numbers"):
        make_regressor().fit(small, ["a", "b"] * 20)

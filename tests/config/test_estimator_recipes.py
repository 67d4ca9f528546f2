"""Recipes as estimators validate and load them."""

import numpy as np
import pytest
from fitting import make_classifier

import cograph
from cograph.config import Recipe


def test_check_settings_validates_the_recipe_of_each_member():
    with pytest.raises(cograph.InputError, match=r"hidden_channels \(8\) must be a multiple of heads \(3\)"):
        cograph.CoFormerClassifier(heads=3).check_settings()
    cograph.CoFormerClassifier(heads=3, networks=1).check_settings()


def test_model_file_with_settings_that_a_new_recipe_rejects_loads(small, tmp_path):
    settings = {"measurement_layers": 0, "task_overrides": {"regresor": {"jiter": 0.1}}}
    model = make_classifier(
        preset=Recipe.from_stored(settings), hidden_channels=1, heads=1, max_epochs=1
    ).fit(small)
    model.save(tmp_path / "model")
    np.testing.assert_array_equal(
        cograph.load(tmp_path / "model").predict_proba(small), model.predict_proba(small)
    )

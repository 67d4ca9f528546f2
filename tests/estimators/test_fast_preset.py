"""The fast preset."""

import numpy as np
import pytest

import cograph
from cograph.config import PRESETS
from cograph.datasets import simulate
from cograph.sampling.context import FullSequence

LENGTH_SETTINGS = ("min_steps", "max_data_passes", "max_training_points")
TASKS = [
    *(FullSequence().get_recipe_keys(kind, False) for kind in ("classifier", "regressor")),
    FullSequence().get_recipe_keys("classifier", True),
    ["classifier", "timeline", "timeline classifier"],
    ["classifier", "timeline", "timeline classifier", "small timeline classifier"],
    ["regressor", "timeline", "timeline regressor"],
    ["forecaster"],
    ["imputer"],
]


def compute_training_bounds(preset, keys):
    """Return the sums over the members of the three settings that determine the length of training."""
    members = PRESETS[preset].resolve_task(*keys).member_recipes
    return np.sum([[getattr(member, name) for name in LENGTH_SETTINGS] for member in members], axis=0)


@pytest.mark.parametrize("keys", TASKS, ids=lambda keys: keys[-1])
def test_training_is_shorter_than_with_the_default_preset(keys):
    ratios = compute_training_bounds("fast", keys) / compute_training_bounds("default", keys)
    assert ratios.max() <= 1
    assert ratios.min() <= 0.5


@pytest.mark.slow
def test_classifier_learns_and_survives_saving(tmp_path):
    data = simulate(240, num_variates=3, num_points=40)
    model = cograph.CoFormerClassifier(preset="fast", random_state=0, verbose=False).fit(data[:160])
    test = data[160:]
    assert (model.predict(test) == test.y).mean() > 0.85
    model.save(tmp_path / "model")
    loaded = cograph.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.predict_proba(test), model.predict_proba(test))

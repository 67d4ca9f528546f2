"""The default preset learns temporal patterns that summary statistics cannot represent."""

import numpy as np
import pytest

import cograph
from cograph import Observations
from cograph.data import Points
from cograph.datasets import simulate_delays
from cograph.estimators import PRESETS

pytestmark = pytest.mark.slow

OBSERVATION_COUNT = 260
TRAINING_COUNT = 160
POINT_COUNT = 120
SHORT_RECIPE = PRESETS["default"].replace(networks=3, min_steps=80, max_data_passes=0)


def sample_signal(compute_signal):
    """Return one noisy variate at random times from 0 to 1.

    `compute_signal` takes the `[G, points]` times, the `[G, 1]` classes, and three `[G, 1]` uniform numbers.
    """
    rng = np.random.default_rng(0)
    y = np.arange(OBSERVATION_COUNT) % 2
    time = rng.random((OBSERVATION_COUNT, POINT_COUNT))
    uniforms = rng.random((3, OBSERVATION_COUNT, 1))
    value = compute_signal(time, y[:, None], *uniforms) + 0.1 * rng.standard_normal(time.shape)
    ids = np.arange(OBSERVATION_COUNT)
    variate = np.zeros(time.size)
    points = Points.pack(ids.repeat(POINT_COUNT), time.ravel(), variate, value.ravel(), OBSERVATION_COUNT)
    return Observations(points, ids, ["sensor"], y=y)


def compute_sine(time, y, phase, *_):
    """The class determines the frequency."""
    return np.sin(2 * np.pi * ((6 + 2 * y) * time + phase))


def compute_pulse_pair(time, y, start, gap, _):
    """The class determines the order of a positive and a negative pulse, which may be anywhere."""
    first_center = 0.1 + 0.6 * start
    second_center = first_center + 0.08 + 0.08 * gap
    first_pulse = np.exp(-(((time - first_center) / 0.03) ** 2))
    second_pulse = np.exp(-(((time - second_center) / 0.03) ** 2))
    return (2 * y - 1) * (first_pulse - second_pulse)


def compute_offset_sine(time, y, phase, level, _):
    """The sine is tiny compared with the differences in level between observations."""
    return 3_000 * level + compute_sine(time, y, phase)


DATA_FACTORIES = {
    "frequency": lambda: sample_signal(compute_sine),
    "order": lambda: sample_signal(compute_pulse_pair),
    "small variation": lambda: sample_signal(compute_offset_sine),
    "delay": lambda: simulate_delays(OBSERVATION_COUNT),
}


@pytest.mark.parametrize("make_data", DATA_FACTORIES.values(), ids=DATA_FACTORIES)
def test_classifier_separates_classes_that_differ_only_in_a_temporal_pattern(make_data):
    data = make_data()
    model = cograph.CoFormerClassifier(preset=SHORT_RECIPE, verbose=False).fit(data[:TRAINING_COUNT])
    assert model.score(data[TRAINING_COUNT:]) >= 0.93


def test_regressor_estimates_a_frequency():
    frequency = np.random.default_rng(1).uniform(4, 9, OBSERVATION_COUNT)
    data = sample_signal(lambda time, y, phase, *_: np.sin(2 * np.pi * (frequency[:, None] * time + phase)))
    model = cograph.CoFormerRegressor(preset=SHORT_RECIPE, verbose=False)
    model.fit(data[:TRAINING_COUNT], frequency[:TRAINING_COUNT])
    assert model.score(data[TRAINING_COUNT:], frequency[TRAINING_COUNT:]) > 0.9


def test_summary_member_cannot_learn_delays_and_gets_a_low_weight():
    data = simulate_delays(700)
    test_data = data[400:]
    summary_variant = {"readout": "summaries", "use_encoder": False}
    grid_variant = SHORT_RECIPE.ensemble.get_overrides(1)
    recipe = SHORT_RECIPE.replace(networks=2, member_overrides=[summary_variant, grid_variant])
    model = cograph.CoFormerClassifier(preset=recipe, verbose=False).fit(data[:400])
    summary_member = model.network_.networks[0]
    predictions = summary_member(model.to_batch(test_data)).argmax(1).numpy()
    assert (predictions == test_data.y).mean() < 0.65
    assert model.network_.member_weights[0] < 0.4

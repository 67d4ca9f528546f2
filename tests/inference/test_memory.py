"""Data that cannot fit in memory is rejected before any work."""

import numpy as np
import pytest
import torch

import cograph
from cograph.config import PRESETS
from cograph.datasets import simulate, simulate_wearable
from cograph.inference import memory


@pytest.fixture(scope="module")
def long_data():
    return simulate_wearable(2, variates=2, steps=20_000, removed=0.5)


def set_available_bytes(monkeypatch, available_bytes):
    monkeypatch.setattr(memory, "MIN_CHECKED_BYTES", 0)
    monkeypatch.setattr(memory, "get_available_bytes", lambda device: available_bytes)


@pytest.mark.parametrize(
    ("parameters", "available_bytes", "advice"),
    [
        ({"edges": True}, 2e8, "would fit with edges=False"),
        ({"preset": "paper"}, 2e8, "would fit with preset='default'"),
        ({}, 4.5e7, "would fit with hidden_channels=16"),
        ({}, 1e6, "Split it into parts of at most"),
    ],
)
def test_fit_that_exceeds_the_memory_suggests_a_setting(
    monkeypatch, long_data, parameters, available_bytes, advice
):
    set_available_bytes(monkeypatch, available_bytes)
    with pytest.raises(cograph.InputError, match=advice):
        cograph.CoFormerClassifier(max_epochs=1, **parameters).fit(long_data, [0, 1])


def test_prediction_that_exceeds_the_memory_names_the_largest_observation(monkeypatch):
    data = simulate(12)
    model = cograph.CoFormerClassifier(max_epochs=1, networks=1, verbose=False).fit(data)
    required_bytes = data.sizes.max() * memory.estimate_bytes_per_point(model.recipe_, training=False)
    set_available_bytes(monkeypatch, required_bytes)
    assert len(model.predict(data)) == 12
    set_available_bytes(monkeypatch, required_bytes - 1)
    with pytest.raises(cograph.InputError, match=f"'{data.ids[data.sizes.argmax()]}' has"):
        model.predict(data)


@pytest.mark.parametrize(
    "model", [cograph.CoFormerForecaster(horizon=5), cograph.CoFormerImputer()], ids=["forecaster", "imputer"]
)
def test_series_index_that_exceeds_the_memory_raises_an_error(model, monkeypatch):
    set_available_bytes(monkeypatch, 1_000_000)
    with pytest.raises(cograph.InputError, match="100,000 points, whose index needs"):
        model.fit(cograph.Observations.from_dense(np.zeros((1, 100_000, 1))))


@pytest.mark.parametrize(("training", "point_count"), [(False, 10**8), (True, 10**7)])
def test_only_bounded_neighborhoods_need_the_memory_of_one_chunk(training, point_count):
    recipe = PRESETS["default"]
    device = torch.device("cpu")
    assert memory.estimate_required_bytes(recipe, training, point_count, device) < 1e9
    unbounded = recipe.replace(intra_k=None)
    assert memory.estimate_required_bytes(unbounded, training, point_count, device) > 1e10

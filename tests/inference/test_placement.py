"""A network stays on its device between predictions, and a small prediction does not go there."""

import gc
import weakref

import pytest
import torch

from cograph.inference.placement import get_device_copy, select_device

META = torch.device("meta")


def test_copy_is_reused_until_a_weight_changes():
    network = torch.nn.Linear(2, 3)
    first_copy = get_device_copy(network, META)
    assert first_copy.weight.is_meta and network.weight.is_cpu
    assert get_device_copy(network, META) is first_copy
    assert get_device_copy(network, torch.device("cpu")) is network
    network.bias.data[0] += 1
    assert get_device_copy(network, META) is not first_copy


def test_copy_is_freed_with_its_network():
    network = torch.nn.Linear(2, 3)
    reference = weakref.ref(get_device_copy(network, META))
    assert reference() is not None
    del network
    gc.collect()
    assert reference() is None


@pytest.mark.parametrize(
    ("name", "point_count", "hidden_channels", "expected"),
    [
        ("auto", 440, 24, "cpu"),
        ("auto", 44_000, 24, "cuda"),
        ("auto", 440, 256, "cuda"),
        ("cuda", 1, 24, "cuda"),
    ],
)
def test_auto_keeps_small_predictions_on_the_cpu(monkeypatch, name, point_count, hidden_channels, expected):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    assert select_device(name, point_count, hidden_channels).type == expected

"""Tests of the cache that lasts for one forward pass."""

from unittest.mock import Mock

import pytest
import torch
from fitting import make_classifier

from cograph.data import POINT, neighbors
from cograph.data.memo import cache_per_forward, with_forward_cache
from cograph.datasets import simulate


def test_results_are_shared_within_one_pass_for_identical_arguments():
    x = torch.zeros(2)
    cached_add = cache_per_forward(lambda x, increment: x + increment)

    @with_forward_cache
    def forward():
        result = cached_add(x, 1)
        assert with_forward_cache(cached_add)(x, 1) is result
        assert cached_add(x, 2).tolist() == [2, 2]
        assert cached_add(x.clone(), 1) is not result
        return result

    first_result = forward()
    assert with_forward_cache(cached_add)(x, 1) is not first_result
    assert cached_add(x, 1) is not cached_add(x, 1)


def test_cache_is_discarded_after_an_exception():
    x = torch.zeros(2)
    cached_clone = cache_per_forward(torch.clone)

    @with_forward_cache
    def forward():
        cached_clone(x)
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        forward()
    x.add_(1)
    assert cached_clone(x).tolist() == [1, 1]


def test_ensemble_searches_once_per_pass_and_reflects_a_modified_graph(monkeypatch):
    data = simulate(40, num_points=16)
    model = make_classifier(networks=3).fit(data)
    search_spy = Mock(wraps=neighbors.find_neighbors)
    monkeypatch.setattr(neighbors, "find_neighbors", search_spy)
    ensemble = model.network_
    with torch.no_grad():
        batch = model.to_batch(data)
        original_output = ensemble(batch)
        assert search_spy.call_count == 1
        batch[POINT].time.mul_(3)
        members = zip(ensemble.member_weights, ensemble.networks, strict=True)
        expected = sum(weight * network(batch) for weight, network in members)
        torch.testing.assert_close(ensemble(batch), expected)
    assert not torch.allclose(original_output, expected)

"""Tests of `PointBudgetSampler`."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sample_graphs import make_random_graphs
from torch_geometric.loader import DataLoader

from cograph import InputError
from cograph.loader import PointBudgetSampler
from cograph.loader import sampler as sampler_module

SIZES = np.random.default_rng(0).integers(0, 60, 200)


@given(
    sizes=st.lists(st.integers(0, 30), max_size=40),
    max_points=st.integers(1, 60),
    max_observations=st.none() | st.integers(1, 5),
    shuffle=st.booleans(),
    num_replicas=st.integers(1, 4),
)
def test_ranks_partition_every_epoch_within_the_limits(
    sizes, max_points, max_observations, shuffle, num_replicas
):
    samplers = [
        PointBudgetSampler(
            sizes, max_points, max_observations, shuffle, seed=3, rank=rank, num_replicas=num_replicas
        )
        for rank in range(num_replicas)
    ]
    length = len(samplers[0])
    for _ in range(3):
        shards = [list(sampler) for sampler in samplers]
        batches = [batch for shard in shards for batch in shard]
        assert {*map(len, shards), *map(len, samplers)} == {length}
        assert sorted(index for batch in batches for index in batch) == list(range(len(sizes)))
        assert all(len(batch) == 1 or sum(sizes[index] for index in batch) <= max_points for batch in batches)
        assert all(len(batch) <= (max_observations or len(sizes)) for batch in batches)
        assert all(batches) or len(batches) > len(sizes)


def test_batches_are_filled_in_order_and_an_oversized_observation_gets_its_own():
    assert list(PointBudgetSampler([4, 6, 0, 99, 0, 5, 6], 10)) == [[0, 1, 2], [3], [4, 5], [6]]


def test_shuffled_batches_are_nearly_full():
    assert len(PointBudgetSampler(SIZES, 300, shuffle=True)) <= 1.2 * SIZES.sum() / 300


def test_each_iteration_reshuffles_and_set_epoch_repeats_an_epoch():
    sampler = PointBudgetSampler(SIZES, 100, shuffle=True)
    first_epoch = list(sampler)
    second_epoch = list(sampler)
    assert len(set(map(frozenset, first_epoch)) & set(map(frozenset, second_epoch))) < len(first_epoch) / 4
    sampler.set_epoch(1)
    assert list(sampler) == second_epoch
    assert list(PointBudgetSampler(SIZES, 100, shuffle=True, seed=1)) not in (first_epoch, second_epoch)


def test_length_is_constant_when_no_shuffle_fits(monkeypatch):
    monkeypatch.setattr(sampler_module, "_MAX_SHUFFLE_ATTEMPTS", 0)
    sampler = PointBudgetSampler(SIZES, 100, shuffle=True)
    first_epoch = list(sampler)
    second_epoch = list(sampler)
    assert first_epoch != second_epoch
    assert len(first_epoch) == len(sampler)
    assert sorted(index for batch in second_epoch for index in batch) == list(range(len(SIZES)))


@pytest.mark.parametrize(
    "kwargs", [{"max_points": 0}, {"max_observations": 0}, {"rank": 2, "num_replicas": 2}]
)
def test_invalid_arguments_raise(kwargs):
    with pytest.raises(InputError, match=next(iter(kwargs))):
        list(PointBudgetSampler(SIZES, **{"max_points": 10} | kwargs))


def test_works_as_batch_sampler_of_the_pyg_loader():
    graphs = make_random_graphs(4, 0, 30, 5, 5)
    sampler = PointBudgetSampler([graph.num_nodes for graph in graphs], 10)
    assert [batch.num_nodes for batch in DataLoader(graphs, batch_sampler=sampler)] == [4, 30, 10]

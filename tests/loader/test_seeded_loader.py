"""The estimators' seeded data loader."""

import math

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from cograph.loader import PointBudgetSampler, SeededDataLoader
from cograph.sampling.stratified import StratifiedSampler


@given(st.lists(st.integers(0, 30), max_size=40), st.integers(1, 4))
def test_ranks_take_the_same_steps_and_partition_each_batch(sizes, world_size):
    rows = 100 + np.arange(len(sizes))
    sampler = PointBudgetSampler(np.array(sizes, int), 50, 5, shuffle=True)

    def collate_rows(batch_rows, rng):
        return batch_rows

    def load_epoch(loader):
        sampler.set_epoch(3)
        return list(loader)

    loader = SeededDataLoader(collate_rows, rows, sampler)
    expected_batches = load_epoch(loader)
    rank_shards = [
        load_epoch(SeededDataLoader(collate_rows, rows, sampler, rank, world_size))
        for rank in range(world_size)
    ]
    actual_batches = [np.concatenate(shards) for shards in zip(*rank_shards, strict=True)]
    assert list(map(sorted, actual_batches)) == list(map(sorted, expected_batches))
    assert len(expected_batches) == len(loader)
    assert sorted(np.concatenate(expected_batches)) == rows.tolist()


@given(st.lists(st.integers(1, 9), min_size=1, max_size=4), st.integers(1, 5))
def test_stratified_sampling_over_several_passes_repeats_every_row_equally(stratum_sizes, num_passes):
    strata = np.random.default_rng(0).permutation(np.repeat(np.arange(len(stratum_sizes)), stratum_sizes))
    stratified_sampler = StratifiedSampler(strata, np.array(stratum_sizes), num_passes * len(strata))
    batch_sampler = PointBudgetSampler(np.ones(len(strata), int), 100, 4, shuffle=stratified_sampler)
    sampled_rows = np.concatenate(list(batch_sampler))
    assert np.bincount(sampled_rows).tolist() == [num_passes] * len(strata)
    assert len(batch_sampler) == math.ceil(len(sampled_rows) / 4)

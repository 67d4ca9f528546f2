"""Batches from worker processes equal those of this process, whatever happens to the workers."""

import multiprocessing
import os

import numpy as np
import pytest
import torch
from torch_geometric.data import HeteroData

from cograph.errors import InputError
from cograph.loader import prefetch
from cograph.loader.prefetch import BatchPool, BatchRequest, can_fork

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not can_fork(), reason="needs fork")]

REQUESTS = [BatchRequest(0, np.arange(7 * index), (index,)) for index in range(20)]


def collate_rows(rows, rng):
    batch = HeteroData(weight=torch.from_numpy(rng.random(len(rows))), grid_capacity=len(rows))
    batch["point"].variate = torch.from_numpy(rows)
    return batch


def assert_expected_batches(batches):
    for request, batch in zip(REQUESTS, list(batches), strict=True):
        expected = collate_rows(request.rows, np.random.default_rng(request.seed))
        actual = batch.to_graph("cpu")
        assert torch.equal(actual.weight, expected.weight)
        assert torch.equal(actual["point"].variate, expected["point"].variate)
        assert actual.grid_capacity == batch.row_count == len(request.rows)


@pytest.mark.parametrize("worker_count", [0, 2])
def test_batches_arrive_in_order_even_if_they_exceed_a_slot(worker_count, monkeypatch):
    monkeypatch.setattr(prefetch, "SLOT_BYTES", 2048)
    children = multiprocessing.active_children()
    with BatchPool([collate_rows], worker_count) as pool:
        abandoned = pool.iter_batches(REQUESTS[::-1])
        next(abandoned)
        assert_expected_batches(pool.iter_batches(REQUESTS))  # with too few free slots
        abandoned.close()
        assert_expected_batches(pool.iter_batches(REQUESTS))
    assert set(multiprocessing.active_children()) <= set(children)


def test_batches_are_built_locally_after_a_worker_dies():
    parent_id = os.getpid()

    def collate_or_exit(rows, rng):
        if len(rows) == 35 and os.getpid() != parent_id:
            os._exit(1)
        return collate_rows(rows, rng)

    with BatchPool([collate_or_exit], worker_count=2) as pool:
        assert_expected_batches(pool.iter_batches(REQUESTS))


def test_error_of_a_worker_is_raised():
    def reject_rows(rows, rng):
        raise InputError("invalid rows")

    with BatchPool([reject_rows], worker_count=1) as pool, pytest.raises(InputError, match="invalid rows"):
        list(pool.iter_batches(REQUESTS))

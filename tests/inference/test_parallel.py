"""Prediction on several cores."""

import threading

import joblib
import numpy as np
import pytest
import torch
from fitting import make_classifier

from cograph.inference.parallel import ParallelismConfig, map_in_inference_mode, plan_parallelism
from cograph.inference.predictor import MAX_BATCH_POINTS

TWO_WORKERS = ParallelismConfig(num_workers=2, num_threads=1)


@pytest.mark.parametrize(
    ("sizes", "batch_count", "hidden_channels", "cpu_quota", "num_workers", "num_threads"),
    [
        ([400], 1, 24, 16, 1, 1),
        ([400], 1, 256, 16, 1, 2),
        ([400] * 500, 10, 24, 16, 8, 1),
        ([400] * 500, 10, 24, 2, 2, 1),
        ([400] * 500, 10, 256, 16, 8, 2),
        ([10**6] * 4, 4, 24, 16, 1, 16),
        ([10**6], 1, 24, 3, 1, 3),
        ([], 1, 24, 16, 1, 1),
    ],
)
def test_workload_and_cpu_quota_determine_the_parallelism(
    monkeypatch, sizes, batch_count, hidden_channels, cpu_quota, num_workers, num_threads
):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 16)
    monkeypatch.setattr(joblib, "cpu_count", lambda: cpu_quota)
    actual = plan_parallelism(np.array(sizes, int), batch_count, hidden_channels, torch.device("cpu"))
    assert actual == ParallelismConfig(num_workers, num_threads)


def test_workers_run_concurrently_keep_the_order_and_prefetch_few_items():
    barrier = threading.Barrier(2, timeout=30)
    fetched_items = []

    def generate_items():
        for item in range(40):
            fetched_items.append(item)
            yield item

    def report_modes(item):
        barrier.wait()
        return item, torch.is_inference_mode_enabled(), torch.get_num_threads()

    results = map_in_inference_mode(report_modes, generate_items(), TWO_WORKERS)
    assert next(results) == (0, True, 1)
    assert len(fetched_items) < 8
    assert list(results) == [(item, True, 1) for item in range(1, 40)]


def test_exception_in_a_worker_is_propagated():
    with pytest.raises(ZeroDivisionError):
        list(map_in_inference_mode(lambda item: 1 / item, range(9), TWO_WORKERS))


def test_predictions_do_not_depend_on_the_worker_count(small, monkeypatch, two_threads):
    model = make_classifier(networks=3).fit(small)
    monkeypatch.setitem(MAX_BATCH_POINTS, "cpu", 100)
    monkeypatch.setattr(joblib, "cpu_count", lambda: 1)
    expected = model.predict_proba(small)
    monkeypatch.setattr(joblib, "cpu_count", lambda: 2)
    np.testing.assert_array_equal(model.predict_proba(small), expected)

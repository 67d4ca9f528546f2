"""`max_time` for every task, on a clock that advances with the points that a network processes."""

from types import SimpleNamespace

import numpy as np
import pytest
from estimator_cases import get_estimator_case
from fitting import make_classifier
from sklearn.base import clone

import cograph
from cograph.nn import CoFormerPredictor
from cograph.training import fit, time_limit
from cograph.training.time_limit import TimeLimit


@pytest.fixture
def clock(monkeypatch):
    """A clock on which a point or a query takes one second in a prediction, and three in a training step."""
    clock = SimpleNamespace(seconds=0)
    forward_heads = CoFormerPredictor.forward_heads

    def forward_on_clock(network, graph, *arguments):
        clock.seconds += graph.num_nodes * (3 if network.training else 1)
        return forward_heads(network, graph, *arguments)

    monkeypatch.setattr(CoFormerPredictor, "forward_heads", forward_on_clock)
    monkeypatch.setattr(time_limit, "time", SimpleNamespace(monotonic=lambda: clock.seconds))
    return clock


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["binary", "regressor", "timeline", "survival", "forecaster", "imputer"])
def test_fit_ends_within_max_time_with_a_complete_model(kind, clock, tmp_path):
    case = get_estimator_case(kind)
    start = clock.seconds
    clone(case.model).set_params(networks=2, batch_size=4).fit(case.data)
    # The epochs of a self-supervised task are long, and so are its validation and calibration.
    epoch_count = 0.5 if kind in ("forecaster", "imputer") else 3
    max_seconds = epoch_count * (clock.seconds - start)

    options = {"max_time": {"seconds": max_seconds}}
    model = clone(case.model).set_params(networks=2, batch_size=4, max_epochs=1_000, trainer_options=options)
    start = clock.seconds
    model.fit(case.data)
    assert 0.5 * max_seconds < clock.seconds - start <= max_seconds
    assert not model.history_.interrupted
    model.save(tmp_path / "model")  # a file requires all of the post-processing
    predictions = case.predict(cograph.load(tmp_path / "model"))
    assert np.isfinite(predictions.select_dtypes("number").drop(columns="median_time", errors="ignore")).all(
        axis=None
    )


def test_networks_that_could_not_be_validated_in_time_are_omitted(clock):
    limit = TimeLimit(0, 100).reserve_time(4, process_count=1, validation_seconds=10, calibration_seconds=10)
    assert limit.stop == 80  # two networks are calibrated
    assert limit.split_remainder(4).stop == 30
    clock.seconds = 40
    assert limit.split_remainder(3).stop == 70
    clock.seconds = 79
    assert limit.get_elapsed_fraction() == 1


def test_parallel_networks_share_one_interval(clock):
    limit = TimeLimit(0, 100).reserve_time(4, process_count=2, validation_seconds=0, calibration_seconds=0)
    assert [limit.split_remainder(count).stop for count in (4, 3, 2, 1)] == [50, 50, 100, 100]


def test_max_time_alone_allows_workers_and_adds_no_validation(small, monkeypatch):
    def check_plan(jobs, plans, runtime):
        assert runtime.time_limit is not None
        assert not runtime.trainer_options
        assert not jobs[0].validates_every_epoch
        raise InterruptedError

    monkeypatch.setattr(fit, "plan_processes", check_plan)
    with pytest.raises(InterruptedError):
        make_classifier(trainer_options={"max_time": {"minutes": 1}}).fit(small)

"""The untrained members of each default network, with their objectives and training batches."""

import warnings
from functools import cache
from unittest import mock

import numpy as np
from timed_data import copy_observations, make_stays

from cograph import (
    CoFormerClassifier,
    CoFormerForecaster,
    CoFormerImputer,
    CoFormerRegressor,
    CoFormerSurvival,
)
from cograph.datasets import simulate, simulate_survival
from cograph.nn import MomentReadout

NETWORK_KINDS = [
    "sparse classifier",
    "dense classifier",
    "dense regressor",
    "directional classifier",
    "directional regressor",
    "timeline",
    "survival",
    "forecaster",
    "imputer",
]


class _JobsPlanned(Exception):
    """Ends a fit before its first step, and holds its jobs."""


def plan_jobs(estimator, data):
    """Return the `TrainingJob` of each member that `estimator.fit(data)` would train."""

    def raise_jobs(jobs, *_):
        raise _JobsPlanned(jobs)

    with mock.patch("cograph.training.fit.train_networks", raise_jobs), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the data is too small to learn from
        try:
            estimator.fit(data)
        except _JobsPlanned as planned:
            return planned.args[0]
    raise AssertionError("fit did not call train_networks.")


def select_distinct_jobs(jobs):
    """Return one of `jobs` for each architecture."""
    return list({str([weight.shape for weight in job.network.parameters()]): job for job in jobs}.values())


def build_training_batch(job):
    """Return the first training batch of `job`, with a `grid_capacity` if its network needs one."""
    batch = next(iter(job.training_loader))
    job.network.prepare([batch])
    if isinstance(job.network.readout, MomentReadout):
        batch.grid_capacity = job.network.readout.count_grid_nodes(batch) + 7
    return batch


@cache
def get_default_jobs(kind):
    """Return a job for each architecture of one of `NETWORK_KINDS`, on tiny data."""
    options = {"device": "cpu", "verbose": False}
    if kind.startswith("directional"):
        options["preset"] = "directional"
    data = simulate(24, num_variates=3, num_points=90)
    estimator = CoFormerClassifier(**options)
    if kind == "sparse classifier":
        data = simulate(1000, num_variates=16, num_points=24)
    if kind.endswith("classifier"):
        data = copy_observations(data, y=np.arange(len(data)) % 2)
    elif kind.endswith("regressor"):
        data = copy_observations(data, y=np.sin(np.arange(len(data))))
        estimator = CoFormerRegressor(**options)
    elif kind == "timeline":
        data = make_stays(12, hours=8)
    elif kind == "survival":
        data = simulate_survival(48)
        estimator = CoFormerSurvival(**options)
    elif kind == "forecaster":
        estimator = CoFormerForecaster(horizon=5.0, **options)
    else:
        estimator = CoFormerImputer(**options)
    return select_distinct_jobs(plan_jobs(estimator, data))

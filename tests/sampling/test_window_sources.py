"""Training windows and validation ranges: no query may depend on its own target."""

import pickle
from typing import NamedTuple

import numpy as np
import pytest
import torch
from forecast_cases import QUICK, make_random_walks, make_series

import cograph
from cograph import CoFormerForecaster, CoFormerImputer
from cograph.config import Recipe
from cograph.features.queries import ValueQueries
from cograph.features.series_index import SeriesIndex
from cograph.model_selection.splitting import split_holdout
from cograph.sampling.regions import Regions
from cograph.tasks.forecasting import ForecastingTask
from cograph.tasks.imputation import ImputationTask
from cograph.tasks.self_supervised import make_unlabeled_dataset

TIME = np.arange(400.0)
VALUES = np.sin(TIME * 2 * np.pi / 12)[:, None] + np.random.default_rng(0).normal(0, 0.2, (400, 2))


class TrainingOutputs(NamedTuple):
    queries: ValueQueries
    outputs: np.ndarray
    normalization: np.ndarray


def make_data(values):
    return cograph.Observations.from_dense(values[None])


@pytest.fixture(
    scope="module",
    params=[CoFormerForecaster(horizon=20), CoFormerImputer()],
    ids=lambda estimator: estimator.kind,
)
def model(request):
    return request.param.set_params(**QUICK | {"networks": 1}).fit(make_data(VALUES))


def run_training_batch(model, values, seed):
    predictor = model.get_predictor()
    data = make_data(values)
    index = SeriesIndex(model.preprocessor_.transform(data))
    regions = Regions.from_bounds(data, None)
    windows, targets = predictor.task.sample_windows(index, regions, np.random.default_rng(seed))
    batch = predictor.build_time_graph()(predictor.task.build_batch(index, windows))
    with torch.no_grad():
        outputs = model.network_(batch).numpy()
    return TrainingOutputs(targets.queries, outputs, batch["query"].normalization.numpy())


@pytest.mark.parametrize("seed", range(4))
def test_output_is_independent_of_masked_points(model, seed):
    expected = run_training_batch(model, VALUES, seed)
    queries = expected.queries
    assert model.cycles_ == [12]
    assert ((queries.mask_start < queries.time) & (queries.time < queries.mask_end)).all()
    for row in np.random.default_rng(seed).choice(queries.num_queries, 5):
        is_masked = (queries.mask_start[row] < TIME) & (queries.mask_end[row] > TIME)
        masked_variates = slice(None) if model.kind == "forecaster" else queries.variate[row]
        perturbed = VALUES.copy()
        perturbed[is_masked, masked_variates] += 5
        actual = run_training_batch(model, perturbed, seed)
        np.testing.assert_allclose(actual.outputs[row], expected.outputs[row], atol=1e-4)
        np.testing.assert_array_equal(actual.normalization[row], expected.normalization[row])
    control = run_training_batch(model, VALUES + 5 * (TIME % 2)[:, None], seed)
    assert not np.allclose(control.outputs, expected.outputs, atol=1e-4)


def test_training_source_is_picklable_and_accepts_empty_indices(model):
    predictor = model.get_predictor()
    dataset = predictor.task.create_dataset(make_data(VALUES))
    source = predictor.task.create_training_source(model.preprocessor_.transform(dataset.data), dataset)
    batch = pickle.loads(pickle.dumps(source)).build_batch(np.arange(0), np.random.default_rng(0))
    assert len(batch.y) == len(model.network_(predictor.build_time_graph()(batch))) == 0


def split_data(task, data, groups=None):
    return task.split_dataset(make_unlabeled_dataset(data, None, groups), Recipe(), 0, split_holdout)


@pytest.mark.parametrize(
    ("task", "size"),
    [(ForecastingTask(horizon=5), 100), (ForecastingTask(horizon=5), 9000), (ImputationTask(), 9000)],
)
def test_training_and_validation_regions_partition_a_single_observation(task, size):
    split = split_data(task, make_series(np.zeros(size)))
    training = Regions.from_bounds(split.training.data, split.training.y)
    validation = Regions.from_bounds(split.validation.data, split.validation.y)
    rows = [
        row
        for regions in (training, validation)
        for start, stop in zip(regions.start, regions.stop, strict=True)
        for row in range(start, stop)
    ]
    assert sorted(rows) == list(range(size))
    assert 0.1 < validation.sizes.sum() / size <= 0.2
    assert (validation.stop[-1] == size) == (size == 100)


@pytest.mark.parametrize("observation_count", [6, 20])
def test_training_and_validation_groups_are_disjoint(observation_count):
    data = cograph.read(make_random_walks(observation_count))
    split = split_data(ForecastingTask(horizon=5), data, groups=np.arange(observation_count) // 2)
    assert len(split.validation.data)
    assert not set(split.training.groups) & set(split.validation.groups)

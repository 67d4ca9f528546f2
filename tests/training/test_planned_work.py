"""The work that a fit plans for small data and for many variates, by counting and without training."""

import numpy as np
import pandas as pd
import pytest
import torch
from fitting import TINY_PARAMETERS
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import cograph
from cograph import CoFormerClassifier, CoFormerForecaster, CoFormerImputer, Observations
from cograph.config import PRESETS
from cograph.features.queries import make_unmasked_queries
from cograph.features.series_index import SeriesIndex
from cograph.sampling.window_sources import QueryWindowSource

VALUE_ESTIMATORS = {
    "forecaster": lambda **parameters: CoFormerForecaster(2, **parameters),
    "imputer": CoFormerImputer,
}


class ElementCounter(TorchDispatchMode):
    """Counts the elements of all results of torch's operators."""

    total = 0

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **kwargs or {})
        self.total += sum(leaf.numel() for leaf in tree_leaves(result) if isinstance(leaf, torch.Tensor))
        return result


class TrainingSkippedError(Exception):
    """Has the jobs of a fit as its arguments."""


def plan_jobs(model, data):
    def skip_training(jobs, runtime):
        raise TrainingSkippedError(*jobs)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(TrainingSkippedError) as caught:
        patch.setattr("cograph.training.fit.train_networks", skip_training)
        model.fit(data)
    return caught.value.args


def count_steps(job):
    return job.settings.max_epochs * len(job.training_loader)


def count_points(job):
    """Return the size of the examples of all training steps and validation passes."""
    sampler = job.training_loader.sampler
    training_points = sum(sampler.sizes[batch].sum() for batch in sampler)
    return job.settings.max_epochs * (training_points + job.validation_loader.sampler.sizes.sum())


def make_wide_table(num_variates, row_count):
    rng = np.random.default_rng(0)
    factors = rng.normal(size=(1, row_count, 2))
    noise = rng.normal(0, 0.1, (1, row_count, num_variates))
    return Observations.from_dense(factors @ rng.normal(size=(2, num_variates)) + noise)


def make_coded_stays(num_variates):
    rng = np.random.default_rng(0)
    events = {
        "id": np.arange(100).repeat(50),
        "time": rng.uniform(0, 48, 5_000),
        "variate": rng.permutation(5_000) % num_variates,
        "value": rng.normal(size=5_000),
    }
    labels = {
        "id": np.arange(100).repeat(10),
        "prediction_time": np.tile(np.linspace(12, 48, 10), 100),
        "y": rng.integers(2, size=1_000),
    }
    return cograph.read(pd.DataFrame(events), pd.DataFrame(labels), "y")


@pytest.mark.parametrize("kind", VALUE_ESTIMATORS)
@pytest.mark.parametrize(
    ("num_variates", "row_count"), [(1, 100), pytest.param(3, 1_000, marks=pytest.mark.slow)]
)
def test_small_data_takes_a_fifth_of_the_work(kind, num_variates, row_count):
    default = PRESETS["default"]
    large_data_preset = default.replace(task_overrides={kind: default.task_overrides[kind]})
    data = make_wide_table(num_variates, row_count)
    small_job, large_job = (
        plan_jobs(VALUE_ESTIMATORS[kind](preset=preset, networks=1), data)[0]
        for preset in (default, large_data_preset)
    )
    assert 5 * count_points(small_job) < count_points(large_job)
    assert count_steps(small_job) < 0.5 * count_steps(large_job)


def test_max_epochs_keeps_the_length_of_an_epoch_on_small_data():
    (job,) = plan_jobs(CoFormerImputer(max_epochs=2, networks=1), make_wide_table(1, 400))
    assert len(job.training_loader.rows) >= 256


@pytest.mark.parametrize("kind", VALUE_ESTIMATORS)
def test_simultaneous_points_of_a_wide_table_do_not_attend_to_each_other(kind):
    def has_inter_attention(data):
        task, _ = VALUE_ESTIMATORS[kind]().prepare_labels(data)
        preset = task.adapt_preset(PRESETS["default"], {}, data)
        return task.resolve_recipe(preset, {}, is_sparse=False).encoder.inter

    assert has_inter_attention(make_wide_table(1_000, 8))
    assert not has_inter_attention(make_wide_table(1_001, 8))
    assert has_inter_attention(make_coded_stays(1_001))


@pytest.mark.slow
def test_steps_with_labels_in_time_do_not_grow_with_the_variates():
    model = CoFormerClassifier(max_epochs=1, networks=1, batch_size=128)
    narrow_job, wide_job = (plan_jobs(model, make_coded_stays(count))[0] for count in (1_000, 2_500))
    assert count_steps(wide_job) <= count_steps(narrow_job)  # each step updates weights for every variate


@pytest.mark.slow
@pytest.mark.parametrize("kind", VALUE_ESTIMATORS)
def test_elements_of_an_epoch_are_linear_in_the_variates(kind, monkeypatch):
    # These limits are divided by 16, so that 128 variates stand for 2,048.
    monkeypatch.setattr("cograph.tasks.self_supervised.WINDOW_SIZE_RANGE", (16, 512))
    monkeypatch.setattr("cograph.tasks.self_supervised.MAX_EPOCH_POINTS", 25_000)
    monkeypatch.setattr("cograph.tasks.imputation.MAX_VARIATES_PER_QUERY", 16)

    def count_elements(num_variates):
        preset = PRESETS["default"].replace(batch_points=1)
        model = VALUE_ESTIMATORS[kind](preset=preset, max_epochs=1, networks=1)
        (job,) = plan_jobs(model, make_wide_table(num_variates, 100))
        batch = job.training_loader.collate_fn(np.arange(4), np.random.default_rng(0))
        with ElementCounter() as counter, torch.no_grad():
            job.network(batch)
        return counter.total / 4 * count_steps(job)

    assert count_elements(512) < 5 * count_elements(128)


@pytest.mark.slow
def test_imputer_with_many_variates_is_saved_and_predicts_a_row_from_one_window(tmp_path):
    data = make_wide_table(300, 12)
    preset = PRESETS["default"].replace(batch_points=1)
    options = {"limit_train_batches": 2, "limit_val_batches": 1}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("cograph.tasks.self_supervised.MAX_EPOCH_POINTS", 5_000)
        model = CoFormerImputer(preset=preset, trainer_options=options, **TINY_PARAMETERS).fit(data)
    task = model.model_.task
    assert len(task.reference_variates) == 256
    queries = pd.DataFrame({"id": 0, "time": 5.5, "variate": data.variates})
    model.save(tmp_path / "model")
    assert np.array_equal(
        cograph.load(tmp_path / "model").predict(data, queries), model.predict(data, queries)
    )

    row = make_unmasked_queries(np.zeros(300, np.int64), np.full(300, 5.5), np.arange(300))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("cograph.sampling.window_sources.MAX_QUERY_VARIATE_PAIRS", 10_000)
        patch.setattr("cograph.sampling.window_sources.MAX_QUERIES_PER_EXAMPLE", 100)
        source = QueryWindowSource(task, SeriesIndex(model.preprocessor_.transform(data)), row)
    assert len(source.sizes) == 1

"""Tests of `PointLoader`, by itself and in Lightning."""

import json
import os
from unittest.mock import patch

import lightning
import numpy as np
import pytest
import torch
from sample_graphs import assert_same_graph, assert_same_graphs, make_random_graphs

from cograph import InputError, Observations
from cograph.data import INTER, POINT
from cograph.datasets import simulate
from cograph.loader import PointLoader
from cograph.loader import sampler as sampler_module
from cograph.nn import CoFormer, CoFormerPredictor, MeanReadout
from cograph.transforms import TimeGraph

pytestmark = pytest.mark.filterwarnings("ignore:.*does not have many workers")


def make_indexed_dataset(count):
    """Return observations of very unequal sizes, each labelled with its index."""
    sizes = np.random.default_rng(0).integers(1, 30, count)
    return Observations.from_dense([np.ones((size, 1)) for size in sizes], y=np.arange(count))


def collect_graphs(loader):
    return [graph for batch in loader for graph in batch.to_data_list()]


def test_packed_columns_are_sliced_without_building_graphs(monkeypatch):
    data = simulate(20, num_points=10)[::-1]
    transform = TimeGraph(k=3, edges=True)
    expected = [transform(graph) for graph in data]
    monkeypatch.delattr(Observations, "get")
    loader = PointLoader(data, 35, transform=transform)
    assert all(batch[POINT].num_nodes <= 35 for batch in loader)
    assert len(loader) < 10
    assert_same_graphs(collect_graphs(loader), expected)


def test_list_of_graphs_is_batched():
    graphs = make_random_graphs(4, 0, 30, 5, 5, 0)
    assert [batch.num_graphs for batch in PointLoader(graphs, 10)] == [2, 1, 3]
    assert_same_graphs(collect_graphs(PointLoader(graphs, 10)), graphs)


def test_dataset_transform_is_applied():
    data = simulate(5, num_points=10)
    data.transform = TimeGraph(k=3, edges=True)
    assert_same_graphs(collect_graphs(PointLoader(data, 25)), data)


@pytest.mark.slow
@pytest.mark.parametrize("kwargs", [{}, {"persistent_workers": True}, {"multiprocessing_context": "spawn"}])
def test_workers_yield_the_same_epochs(kwargs, tmp_path):
    make_indexed_dataset(20).save(tmp_path / "set")
    loader_kwargs = {"data": Observations.open(tmp_path / "set"), "max_points": 60, "shuffle": True}
    loader_kwargs["transform"] = TimeGraph(k=3, edges=True)
    serial_loader = PointLoader(**loader_kwargs)
    uses_spawn = "multiprocessing_context" in kwargs
    parallel_loader = PointLoader(**loader_kwargs, **kwargs, num_workers=1 if uses_spawn else 2)
    for _ in range(1 if uses_spawn else 2):
        assert_same_graphs(collect_graphs(parallel_loader), collect_graphs(serial_loader))


@pytest.mark.parametrize("is_packed", [True, False])
def test_rank_without_observations_gets_an_empty_batch_with_zero_gradients(is_packed, monkeypatch):
    monkeypatch.setattr(sampler_module, "_get_rank_and_world_size", lambda: (1, 2))
    data = make_indexed_dataset(1)
    transform = TimeGraph(edges=True)
    (batch,) = PointLoader(data, transform=transform) if is_packed else PointLoader([transform(data[0])])
    assert batch.num_graphs == 0
    assert batch[INTER].num_edges == 0
    assert_same_graph(batch, transform(data.collate([])))
    model = CoFormerPredictor(CoFormer(1, 8, 2, 1), MeanReadout(1, 40, 2, hidden_channels=8))
    torch.nn.functional.cross_entropy(model(batch), batch.y).backward()
    assert all((parameter.grad == 0).all() for parameter in model.parameters())


def test_batch_size_raises():
    with pytest.raises(InputError, match="max_observations"):
        PointLoader(make_indexed_dataset(3), batch_size=2)


class BatchRecorder(lightning.LightningModule):
    """Records the labels in the batches of each epoch."""

    def __init__(self, output_directory):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(()))
        self.output_directory = output_directory
        self.epochs = []
        self.validation_labels = []

    def on_train_epoch_start(self):
        self.epochs.append([])

    def training_step(self, batch):
        self.epochs[-1].append(batch.y.tolist())
        return self.weight * batch[POINT].x.mean()

    def validation_step(self, batch):
        self.validation_labels += batch.y.tolist()

    def predict_step(self, batch):
        k, *_ = batch.rule.unbind(1)
        return batch.y, k

    def on_fit_end(self):
        (self.output_directory / f"{self.global_rank}.json").write_text(
            json.dumps([self.epochs, self.validation_labels])
        )

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


def make_trainer(**kwargs):
    disabled_outputs = dict.fromkeys(
        ["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False
    )
    return lightning.Trainer(accelerator="cpu", num_sanity_val_steps=0, **disabled_outputs, **kwargs)


@pytest.mark.parametrize("num_processes", [1, pytest.param(2, marks=pytest.mark.slow)])
@patch.dict(os.environ)  # Lightning sets MASTER_PORT
def test_lightning_receives_each_observation_once_per_epoch(num_processes, tmp_path):
    data = make_indexed_dataset(40)
    num_epochs = 6
    strategy = "auto" if num_processes == 1 else "ddp_fork"
    trainer = make_trainer(
        max_epochs=num_epochs, devices=num_processes, strategy=strategy, default_root_dir=tmp_path
    )
    trainer.fit(BatchRecorder(tmp_path), PointLoader(data, 40, shuffle=True), PointLoader(data, 100))
    training_labels, validation_labels = zip(
        *(json.loads(path.read_text()) for path in tmp_path.glob("*.json")), strict=True
    )
    assert len(training_labels) == num_processes
    assert len({len(epoch) for rank in training_labels for epoch in rank}) == 1
    orders = [
        [y for rank in ranks for batch in rank for y in batch] for ranks in zip(*training_labels, strict=True)
    ]
    assert [sorted(order) for order in orders] == [list(range(40))] * num_epochs
    assert len(set(map(tuple, orders))) == num_epochs
    assert np.bincount(np.concatenate(validation_labels)).tolist() == [num_epochs] * 40


@pytest.mark.parametrize("use_data_module", [False, True])
def test_lightning_predicts_in_order(use_data_module, tmp_path):
    class PredictionDataModule(lightning.LightningDataModule):
        def predict_dataloader(self):
            return PointLoader(make_indexed_dataset(9), 40, transform=TimeGraph(k=7))

    source = PredictionDataModule() if use_data_module else PredictionDataModule().predict_dataloader()
    outputs = make_trainer().predict(BatchRecorder(tmp_path), source)
    y, k = map(torch.cat, zip(*outputs, strict=True))
    assert y.tolist() == list(range(9))
    assert k.tolist() == [7] * 9

"""Tests of cograph's graphs in PyG's own loaders and data sets."""

import pytest
import torch
from sample_graphs import assert_same_graph, assert_same_graphs, make_random_graphs
from torch_geometric.data import Batch, InMemoryDataset, OnDiskDataset
from torch_geometric.loader import DataLoader
from torch_geometric.transforms import Compose

from cograph.data import INTER, POINT, relations
from cograph.datasets import simulate
from cograph.transforms import DropPoints, Jitter, TimeGraph

SIZES = (12, 0, 1, 7, 0)
pytestmark = pytest.mark.parametrize("edges", [False, True])


def make_time_graphs(edges):
    return [TimeGraph(k=3, causal=True, edges=edges)(graph) for graph in make_random_graphs(*SIZES)]


def test_batching_round_trip(edges):
    graphs = make_time_graphs(edges)
    assert_same_graphs(Batch.from_data_list(graphs).to_data_list(), graphs)


def test_time_graph_commutes_with_batching(edges):
    batch = TimeGraph(k=3, causal=True, edges=edges)(Batch.from_data_list(make_random_graphs(*SIZES)))
    assert_same_graph(batch, Batch.from_data_list(make_time_graphs(edges)))
    assert_same_graphs(batch.to_data_list(), make_time_graphs(edges))


def test_collated_batch_is_separable_after_transforms(edges):
    data = simulate(4, num_points=10)
    transform = TimeGraph(k=3, edges=edges)
    batch = transform(data.collate([2, 0, 3]))
    assert_same_graphs(batch.to_data_list(), [transform(data[index]) for index in (2, 0, 3)])
    torch.manual_seed(0)
    augmented = Compose([DropPoints(0.5), Jitter()])(batch)
    assert 0 < augmented[POINT].num_nodes < batch[POINT].num_nodes
    assert_same_graph(Batch.from_data_list(augmented.to_data_list()), augmented)


@pytest.mark.slow
def test_data_loader_with_workers(edges):
    data = simulate(5, num_points=10)
    data.transform = TimeGraph(k=3, edges=edges)
    batches = DataLoader(data, batch_size=2, num_workers=2)
    assert_same_graphs([graph for batch in batches for graph in batch.to_data_list()], data)


@pytest.mark.filterwarnings("error:Weights only load failed")
def test_in_memory_dataset_with_pre_transform(edges, tmp_path):
    class RandomGraphDataset(InMemoryDataset):
        processed_file_names = "data.pt"

        def __init__(self, root, pre_transform):
            super().__init__(root, pre_transform=pre_transform)
            self.load(self.processed_paths[0])

        def process(self):
            self.save(
                [self.pre_transform(graph) for graph in make_random_graphs(*SIZES)], self.processed_paths[0]
            )

    for _ in range(2):  # the first iteration processes the data, and the second loads it
        assert_same_graphs(
            RandomGraphDataset(str(tmp_path), TimeGraph(k=3, causal=True, edges=edges)),
            make_time_graphs(edges),
        )
    with pytest.warns(UserWarning, match="pre_transform"):  # PyG compares the reprs
        RandomGraphDataset(str(tmp_path), TimeGraph(k=3, edges=edges))


def test_on_disk_dataset(edges, tmp_path):
    data = OnDiskDataset(str(tmp_path))
    data.extend(make_time_graphs(edges))
    (batch,) = DataLoader(data, batch_size=len(SIZES))
    data.close()
    assert_same_graph(batch, Batch.from_data_list(make_time_graphs(edges)))
    torch.testing.assert_close(
        relations(batch)[INTER], relations(Batch.from_data_list(make_time_graphs(edges)))[INTER]
    )

"""The random augmentations: what they drop or perturb, and where their randomness comes from."""

import pytest
import torch
from sample_graphs import (
    assert_same_graph,
    assert_same_graphs,
    make_random_batch,
    make_random_graph,
    make_random_graphs,
)
from torch_geometric.data import Batch
from torch_geometric.loader import DataLoader

from cograph import InputError, Observations, to_graph
from cograph.data import INTER, INTRA, POINT
from cograph.transforms import CropTime, DropPoints, DropTime, DropVariates, Jitter, TimeGraph

DROP_TRANSFORMS = [DropPoints(0.5), DropVariates(0.5), CropTime(0.5), DropTime(1.0)]
AUGMENTATIONS = [*DROP_TRANSFORMS, Jitter(0.5, 0.5)]


@pytest.fixture(autouse=True)
def fixed_seed():
    torch.manual_seed(0)


def build_regular_batch(num_observations, num_steps, num_variates):
    values = torch.zeros(num_observations, num_steps, num_variates).numpy()
    return Observations.from_dense(values).collate(slice(None))


@pytest.mark.parametrize("transform", [*AUGMENTATIONS, TimeGraph(k=2), TimeGraph(k=2, edges=True)], ids=repr)
def test_input_is_not_modified(transform):
    batch = make_random_batch(20, 0, 9, transform=TimeGraph(k=4, edges=True))
    original_batch = batch.clone()
    original_graphs = batch.clone().to_data_list()
    transform(batch)
    transform(batch[0])  # whose tensors are views of the batch's
    assert_same_graph(batch, original_batch)
    assert_same_graphs(batch.to_data_list(), original_graphs)


@pytest.mark.parametrize("transform", DROP_TRANSFORMS, ids=repr)
def test_dropping_matches_pyg_subgraph(transform):
    graphs = [TimeGraph(k=4, edges=True)(graph) for graph in make_random_graphs(20, 0, 1, 9, 0)]
    for graph in graphs:  # add attributes, a node type and a relation, as a user might
        num_points = graph[POINT].num_nodes
        point_index = torch.arange(num_points)
        graph[POINT].update({"original_index": point_index, "num_nodes": num_points})
        graph[INTER].weight = torch.rand(graph[INTER].num_edges)
        graph["stay"].x = torch.ones(1, 2)
        graph[POINT, "in", "stay"].edge_index = torch.stack([point_index, torch.zeros_like(point_index)])
    batch = transform(Batch.from_data_list(graphs))
    assert 0 < batch[POINT].num_nodes < 30
    for original, actual in zip(graphs, batch.to_data_list(), strict=True):
        assert_same_graph(actual, original.subgraph({POINT: actual[POINT].original_index}))


def test_dropping_ignores_relation_without_edges():
    batch = make_random_batch(5, 4)
    assert "edge_index" not in batch[INTRA]  # the lookup creates an empty store
    assert [graph[POINT].num_nodes for graph in DropPoints(1)(batch).to_data_list()] == [0, 0]


@pytest.mark.parametrize("transform", AUGMENTATIONS, ids=repr)
def test_empty_graph_is_unchanged(transform):
    assert_same_graph(transform(to_graph([], [], [])), to_graph([], [], []))


@pytest.mark.parametrize(
    "transform", [DropPoints(0), DropVariates(0), CropTime(1), DropTime(0), Jitter(0)], ids=repr
)
def test_zero_strength_is_identity(transform):
    assert_same_graph(transform(make_random_batch(20, 1)), make_random_batch(20, 1))


def test_drop_points_drops_fraction_p():
    assert DropPoints(0.3)(build_regular_batch(1, 5000, 2)).num_nodes == pytest.approx(7000, abs=200)


def test_drop_variates_drops_entire_series_independently_per_observation():
    points = DropVariates(0.3)(build_regular_batch(500, 3, 4))[POINT]
    series_sizes = (points.batch * 4 + points.variate).bincount(minlength=2000).view(500, 4)
    assert series_sizes.unique().tolist() == [0, 3]
    assert len(series_sizes.unique(dim=0)) > 10
    assert (series_sizes == 0).float().mean() == pytest.approx(0.3, abs=0.04)


def test_crop_time_keeps_one_window_per_observation():
    graphs = CropTime(0.25)(build_regular_batch(40, 101, 1)).to_data_list()
    times = [graph[POINT].time for graph in graphs]
    assert all(len(time) in (25, 26) and (time.diff() == 1).all() for time in times)
    start_times = [time[0] for time in times]
    assert min(start_times) < 10
    assert max(start_times) > 65


def test_crop_time_with_vary_keeps_each_end_with_probability_half():
    graphs = CropTime(0.5, vary=True)(build_regular_batch(200, 101, 1)).to_data_list()
    first_times = torch.stack([graph[POINT].time[0] for graph in graphs])
    last_times = torch.stack([graph[POINT].time[-1] for graph in graphs])
    start, end = build_regular_batch(1, 101, 1)[POINT].time.aminmax()
    assert 0.35 < (first_times == start).float().mean() < 0.65
    assert 0.35 < (last_times == end).float().mean() < 0.65
    assert (last_times - first_times).min() >= 0.48 * (end - start)


def test_drop_time_drops_one_window_of_at_most_fraction():
    graphs = DropTime(0.3)(build_regular_batch(100, 101, 1)).to_data_list()
    sizes = torch.tensor([graph[POINT].num_nodes for graph in graphs])
    assert 70 <= sizes.min() < 80
    assert sizes.max() >= 99
    assert all(len(graph[POINT].time.diff().round(decimals=6).unique()) <= 2 for graph in graphs)


def test_jitter_has_requested_std_at_unix_times():
    batch = build_regular_batch(1, 5000, 1)
    batch[POINT].time += 1.7e9
    points = Jitter(value=2, time=0.1)(batch)[POINT]
    assert points.x.std() == pytest.approx(2, rel=0.05)
    assert (points.time - batch[POINT].time).std() == pytest.approx(0.1, rel=0.05)


@pytest.mark.parametrize("transform_class", [DropPoints, DropVariates, CropTime, DropTime, Jitter])
def test_generator_replaces_global_random_state(transform_class):
    global_state = torch.get_rng_state()
    transforms = [transform_class(0.5, generator=torch.Generator().manual_seed(1)) for _ in range(2)]
    first, second = (transform(make_random_graph(30)) for transform in transforms)
    assert_same_graph(first, second)
    assert torch.get_rng_state().equal(global_state)


@pytest.mark.slow
def test_generator_draws_differ_between_workers_and_epochs():
    data = Observations.from_dense(torch.zeros(4, 1, 1).numpy())
    data.transform = Jitter(generator=torch.Generator().manual_seed(0))
    loader = DataLoader(data, num_workers=2)
    assert len({batch[POINT].x.item() for _ in range(2) for batch in loader}) == 8


@pytest.mark.parametrize(
    ("transform_class", "value"),
    [(DropPoints, 20), (DropVariates, -1), (CropTime, 2), (DropTime, 2), (Jitter, -1)],
)
def test_invalid_parameter_raises_input_error(transform_class, value):
    with pytest.raises(InputError, match=str(value)):
        transform_class(value)

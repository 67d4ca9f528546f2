"""If PyG or torch renames a private attribute, results stay the same and only speed is lost."""

import inspect
import runpy
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from dense_attention import compute_dense_attention
from fitting import TINY_PARAMETERS
from sample_graphs import NUM_VARIATES, assert_same_graph, assert_same_graphs, make_random_batch
from torch_geometric.data import Batch
from torch_geometric.transforms import Compose

from cograph import CoFormerForecaster
from cograph.data.batch import _has_private_batch_attributes
from cograph.ops import Ranges, attend, tiles
from cograph.transforms import AddMoments, DropPoints, TimeGraph
from cograph.utils.devices import resolve_device, resolve_precision


@pytest.fixture
def rename(monkeypatch):
    """Return a function that makes PyG store one private attribute of a batch under another name."""

    def rename_attribute(name):
        namespace = {"__name__": "renamed"}
        exec(inspect.getsource(inspect.getmodule(Batch)).replace(name, "_other"), namespace)
        for method in ("from_data_list", "get_example", "num_graphs"):
            monkeypatch.setattr(Batch, method, vars(namespace["Batch"])[method])
        _has_private_batch_attributes.cache_clear()

    yield rename_attribute
    _has_private_batch_attributes.cache_clear()


def test_the_installed_libraries_have_the_private_names():
    assert _has_private_batch_attributes() and tiles._can_use_flash(torch.ones(1))
    assert hasattr(torch.cuda, "_is_in_bad_fork") and hasattr(torch.cpu, "_is_avx512_bf16_supported")


@pytest.mark.parametrize("name", ["_slice_dict", "_inc_dict", "_num_graphs"])
def test_batches_and_their_graphs_are_the_same(rename, small, name):
    def build_batches():
        drop = DropPoints(0.4, generator=torch.Generator().manual_seed(0))
        transform = Compose(
            [TimeGraph(k=3, edges=True), drop, AddMoments(max(NUM_VARIATES, len(small.variates)))]
        )
        batches = [
            small.collate([3, 0, 5]),
            transform(small.collate([1, 2])),
            transform(make_random_batch(9, 0, 1, 6)),
        ]
        return [(batch, batch.to_data_list()) for batch in batches]

    expected = build_batches()
    rename(name)
    assert not _has_private_batch_attributes()
    for (batch, graphs), (expected_batch, expected_graphs) in zip(build_batches(), expected, strict=True):
        assert_same_graph(batch, expected_batch)
        assert_same_graphs(graphs, expected_graphs)


def test_a_fit_with_queries_and_edges_is_the_same(rename, small):
    def compute_forecast():
        model = CoFormerForecaster(horizon=3.0, edges=True, **TINY_PARAMETERS | {"max_epochs": 1}).fit(
            small[:12]
        )
        assert len(model.transform(small[:0])) == 0
        return model.forecast(small[:3])["prediction"]

    expected = compute_forecast()
    rename("_slice_dict")
    np.testing.assert_array_equal(compute_forecast(), expected)


def test_tiles_work_without_the_flash_operators(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(torch.ops, "aten", SimpleNamespace())
        module_without_aten = runpy.run_path(tiles.__file__)
    for function in ("forward", "backward"):
        monkeypatch.setattr(tiles, function, module_without_aten[function])
    qkv = torch.randn(3, 70, 2, 8, generator=torch.Generator().manual_seed(0), requires_grad=True)
    ranges = Ranges(torch.arange(70) // 2, torch.arange(70))
    outputs = [attend(*qkv, ranges, "tiles"), compute_dense_attention(*qkv.double(), ranges).float()]
    torch.testing.assert_close(*([out, *torch.autograd.grad(out.sin().sum(), qkv)] for out in outputs))


def test_the_hardware_is_chosen_without_the_private_probes(monkeypatch):
    monkeypatch.delattr(torch.cpu, "_is_avx512_bf16_supported")
    monkeypatch.delattr(torch.cuda, "_is_in_bad_fork")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    assert resolve_precision("auto", torch.device("cpu"), 256) == "32-true"
    assert resolve_device("auto").type == "cuda"

"""The torch-cluster search finds the same edges as the default sweep."""

import shlex
import sys
from configparser import ConfigParser
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from packaging.requirements import Requirement
from sample_graphs import BATCH_STRATEGY, RULE_STRATEGY, assert_same_graph, make_random_graph

from cograph import InputError, datasets, to_graph
from cograph.transforms import TimeGraph


@pytest.fixture(scope="module")
def torch_cluster():
    return pytest.importorskip("torch_cluster")


def assert_matches_sweep(graph, **rule):
    actual = TimeGraph(**rule, edges=True, search="torch_cluster")(graph)
    assert_same_graph(actual, TimeGraph(**rule, edges=True)(graph))


@settings(max_examples=150)
@given(batch=BATCH_STRATEGY, rule=RULE_STRATEGY)
def test_edges_match_sweep(torch_cluster, batch, rule):
    assert_matches_sweep(batch, **rule)


@pytest.mark.parametrize("rule", [{"k": 150}, {"k": 10**12}, {"radius": 1e8}, {"k": 5, "causal": True}])
def test_edges_match_sweep_beyond_torch_cluster_limits(torch_cluster, rule):
    """There are over 100 neighbours, more than 1e5 apart, and a dense burst follows a sparse past."""
    time = np.concatenate([np.arange(200) * 1e6, 199e6 + np.arange(1, 100)])
    assert_matches_sweep(to_graph(time, np.arange(len(time)) % 3, time), **rule)


@pytest.mark.parametrize(("function_name", "rule"), [("knn", {"k": 3}), ("radius", {"radius": 1})])
def test_edges_come_from_torch_cluster(torch_cluster, monkeypatch, function_name, rule):
    search = getattr(torch_cluster, function_name)

    def find_no_edges(**arguments):
        return search(**arguments)[:, :0]

    monkeypatch.setattr(torch_cluster, function_name, find_no_edges)
    with pytest.raises(AssertionError):
        assert_matches_sweep(make_random_graph(30), **rule)


def test_missing_package_error_has_install_command_of_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch_cluster", None)
    with pytest.raises(ImportError) as error_info:
        TimeGraph(search="torch_cluster")
    assert isinstance(error_info.value, InputError)
    _, commands = str(error_info.value).split("Install it with: ")
    tools_command, packages_command = map(shlex.split, commands.split("&&"))

    setup_config = ConfigParser()
    setup_config.read(Path(__file__).parents[2] / "setup.cfg")
    requirements = setup_config["options.extras_require"]["cluster"].split()
    package_names = [Requirement(requirement).name for requirement in requirements]
    # Their setup.py imports torch, so they build only in the user's environment, with its setuptools.
    assert packages_command == ["pip", "install", "--no-build-isolation", *package_names]
    assert "setuptools" in tools_command


@pytest.mark.slow
@pytest.mark.parametrize("dataset_name", ["P12", "P19"])
@pytest.mark.parametrize(("rule", "stride"), [({"k": 30}, 1), ({"radius": 1.0, "causal": True}, 10)])
def test_edges_match_sweep_on_real_data(torch_cluster, real_data, dataset_name, rule, stride):
    data = getattr(datasets, dataset_name)(real_data / dataset_name.lower())
    num_batches = len(data) // stride // 32
    for indices in np.array_split(np.arange(0, len(data), stride), num_batches):
        assert_matches_sweep(data.collate(indices), **rule, intra_k=1)

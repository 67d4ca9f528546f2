"""`build_network` and its transform."""

import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from fitting import TINY_PARAMETERS
from torch_geometric.data import Batch

import cograph
from cograph import InputError
from cograph.data import POINT
from cograph.datasets import simulate
from cograph.transforms import TimeGraph


def make_tables(observation_count=12):
    """Return events with a state and point features, and static numbers and categories with gaps."""
    rng = np.random.default_rng(0)
    row_count = 15 * observation_count
    variate = rng.choice(["alarm", "pulse", "rhythm"], row_count)
    numbers = rng.normal(80, 10, row_count).round(1).astype(str)
    events = pd.DataFrame(
        {
            "id": np.arange(observation_count).repeat(15),
            "time": 1000 + 7.0 * np.tile(np.arange(15), observation_count),
            "variate": variate,
            "value": np.where(variate == "rhythm", rng.choice(["fast", "slow"], row_count), numbers),
            "error": rng.random(row_count),
            "device": rng.choice(["arm", "leg"], row_count),
        }
    )
    static = pd.DataFrame(
        {
            "id": np.arange(observation_count),
            "ward": np.resize(["a", "b", "c", None], observation_count),
            "age": np.resize([30, 41, np.nan, 77, 52], observation_count),
        }
    )
    return events, static


def read_tables(events, static, **options):
    return cograph.read(events, static=static, features=["error", "device"], **options)


def transform_all(transform, data):
    return Batch.from_data_list([transform(graph) for graph in data])


def assert_same_inputs(actual, expected):
    for name in ("x", "time", "variate", "features", "batch"):
        torch.testing.assert_close(actual[POINT][name], expected[POINT][name], atol=1e-5, rtol=1e-5)
    torch.testing.assert_close(actual.static, expected.static)
    torch.testing.assert_close(actual.rule, expected.rule)


@pytest.mark.parametrize("preset", ["directional", "paper"])
def test_network_and_batches_are_those_of_the_estimator(preset):
    data = read_tables(*make_tables())
    y = np.arange(len(data)) % 2
    settings = {"hidden_channels": 8, "heads": 2, "num_layers": 1, "radius": 20.0}
    model = cograph.CoFormerClassifier(preset=preset, **TINY_PARAMETERS | settings | {"max_epochs": 1})
    model.fit(data, y, validation=(data, y))
    network, transform = cograph.build_network(data, 2, preset, **settings)
    batch = transform_all(transform, data)
    assert_same_inputs(batch, model.to_batch(data))
    network.load_state_dict(model.network_.state_dict())
    torch.testing.assert_close(network.eval()(batch), model.network_(model.to_batch(data)))


def test_bound_transform_matches_codes_by_name():
    events, static = make_tables()
    data = read_tables(events, static)
    _, transform = cograph.build_network(data, 2)
    is_kept = events["id"].isin([1, 2, 3]) & (events["variate"] != "alarm") & (events["device"] == "leg")
    other = read_tables(events[is_kept], static.loc[1:3, ["id", "age", "ward"]])
    expected = transform.time_graph(transform.inputs.preprocessor.transform(other).build_batch(np.arange(3)))
    assert_same_inputs(transform_all(transform.bind(other), other), expected)


def test_subset_transform_takes_graphs_of_the_other_rows_and_survives_pickling():
    data = read_tables(*make_tables())
    _, transform = cograph.build_network(data[data.static["ward"].ne("a").to_numpy()], 2)
    expected = transform.time_graph(transform.inputs.preprocessor.transform(data).build_batch(np.arange(12)))
    data.transform = pickle.loads(pickle.dumps(transform))
    assert_same_inputs(Batch.from_data_list(list(data)), expected)


def test_points_after_a_query_are_dropped():
    events, static = make_tables()
    labels = pd.DataFrame({"id": np.arange(12), "prediction_time": 1030.0, "label": np.arange(12) % 2})
    data = read_tables(events, static, labels=labels, target="label")
    network, transform = cograph.build_network(data, 2)
    graph = transform(data[1])
    time_scale = transform.inputs.preprocessor.time_scaler.time_scale
    assert (graph[POINT].time * time_scale).tolist() == pytest.approx([0, 7, 14, 21, 28])
    assert float(graph.end) * time_scale == pytest.approx(30)
    assert graph.y.tolist() == [1]
    assert network(graph).shape == (1, 2)
    earlier = data[1]
    earlier.end = earlier.end - 20
    assert len(transform(earlier)[POINT].time) == 2
    with pytest.raises(InputError, match="several queries"):
        labels = pd.concat([labels, labels.assign(prediction_time=1050.0)])
        cograph.build_network(read_tables(events, static, labels=labels, target="label"), 2)


@pytest.mark.parametrize("task", ["classifier", "regressor"])
@pytest.mark.parametrize("method", ["forward", "forward_heads", "embed"])
def test_batch_that_skipped_the_transform_is_rejected(task, method):
    data = simulate(6, num_points=10)
    network, transform = cograph.build_network(data, 3, task=task)
    assert getattr(network, method)(transform_all(transform, data)).isfinite().all()
    for batch in (data.collate([0, 1]), data[0], TimeGraph()(data[0])):
        with pytest.raises(InputError, match="Apply the transform"):
            getattr(network, method)(batch)


def test_transform_rejects_graphs_that_it_would_scale_wrongly():
    data = simulate(6, num_variates=2, num_points=10)
    _, transform = cograph.build_network(data, 2)
    cases = {
        "only once": transform(data[0]),
        "before batching": data.collate([0, 1]),
        "Apply it first": TimeGraph(edges=True)(data[0]),
        "transform.bind": simulate(2, num_variates=9, num_points=90)[0],
    }
    for message, graph in cases.items():
        with pytest.raises(InputError, match=message):
            transform(graph)


@pytest.mark.parametrize(
    "arguments", [{"out_channels": 0}, {"task": "imputer"}, {"preset": "fastest"}, {"width": 3}], ids=str
)
def test_invalid_argument_is_named(arguments):
    with pytest.raises(InputError, match=next(iter(arguments))):
        cograph.build_network(simulate(6, num_points=10), **{"out_channels": 2} | arguments)

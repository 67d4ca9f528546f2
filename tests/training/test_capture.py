"""A graph is checked against an eager call, and a function falls back if capture fails or they differ."""

import pytest
import torch
from torch_geometric.data import HeteroData

from cograph.loader.flat_batch import FlatBatch, compute_layout, write_batch
from cograph.training import capture
from cograph.training.capture import CapturedFunction, DeviceStream


def make_batch(*values, has_static_shapes=True):
    graph = HeteroData(y=torch.tensor(values, dtype=torch.float32))
    layout = compute_layout(graph)
    buffer = torch.empty(layout.byte_count, dtype=torch.uint8)
    write_batch(graph, layout, buffer)
    return FlatBatch(layout, buffer, len(values), has_static_shapes)


def accumulate_batches(capture_graph, batches):
    """Return the results of a random function with a state, that state, and the function."""
    total = torch.zeros(())

    def add_noisy_sum(batch):
        return total.add_((batch.y * (1 + torch.rand(len(batch.y)))).sum()).clone()

    stream = DeviceStream(torch.device("cpu"))
    stream.capture_graph = capture_graph
    function = CapturedFunction(add_noisy_sum, stream, lambda: {"total": [total]})
    stream.generator.manual_seed(0)
    results = []
    for batch in batches:
        with stream.activate():
            results.append(float(function(batch)))
    return results, float(total), function


BATCHES = [make_batch(1, 2), make_batch(3, 4), make_batch(5), make_batch(6, 7), make_batch(8), make_batch(9)]
EAGER_BATCHES = [batch._replace(has_static_shapes=False) for batch in BATCHES]


def test_replays_take_new_inputs_and_random_numbers():
    *expected, eager_function = accumulate_batches(None, EAGER_BATCHES)
    *actual, function = accumulate_batches(lambda function: function, BATCHES)
    assert actual == expected
    assert (len(function.graphs), len(eager_function.graphs)) == (2, 0)


def test_number_of_graphs_is_limited(monkeypatch):
    monkeypatch.setattr(capture, "MAX_GRAPHS", 1)
    *expected, _ = accumulate_batches(None, EAGER_BATCHES)
    *actual, function = accumulate_batches(lambda function: function, BATCHES)
    assert actual == expected
    assert len(function.graphs) == 1


def fail_capture(function):
    raise RuntimeError("operation not permitted\nwhen stream is capturing")


def repeat_function(function):
    return lambda: [function(), function()][0]


@pytest.mark.parametrize(
    ("capture_graph", "message"),
    [
        (fail_capture, r"capture failed \(operation not permitted\)"),
        (lambda function: lambda: -function(), "differ by .* in 'result'"),
        (lambda function: lambda: torch.nan * function(), "differ by .* in 'result'"),
        (repeat_function, "differ by .* in 'total'"),
    ],
)
def test_faulty_graph_gives_one_warning_and_the_eager_results(capture_graph, message):
    *expected, _ = accumulate_batches(None, EAGER_BATCHES)
    with pytest.warns(UserWarning, match=message) as caught:
        *actual, _ = accumulate_batches(capture_graph, BATCHES)
    assert actual == expected
    assert len(caught) == 1

"""The causality and the invariances of `QueryReadout`."""

import copy

import pytest
import torch
from invariants import assert_batch_invariant, assert_row_order_invariant
from timed_data import make_stays

from cograph import InputError
from cograph.data import POINT, QUERY
from cograph.nn import CoFormer, CoFormerPredictor, QueryReadout
from cograph.transforms import TimeGraph

DATA = make_stays(4)
CAUSAL_TRANSFORM = TimeGraph(5, intra_k=6, causal=True)


@pytest.fixture(scope="module")
def model():
    torch.manual_seed(0)
    encoder = CoFormer(3, 8, 1, 1, variate_channels=8, shape=True, context=True, lag_layers=1)
    predictor = CoFormerPredictor(encoder, QueryReadout(3, encoder.out_channels, 2, extrapolate=True))
    predictor.prepare([CAUSAL_TRANSFORM(DATA.collate([0]))])
    return predictor.eval()


def test_prediction_matches_graph_truncated_at_query(model):
    graph = CAUSAL_TRANSFORM(DATA[1])
    for time, prediction in zip(graph[QUERY].time, model(graph), strict=True):
        truncated = graph.subgraph({POINT: graph[POINT].time <= time})
        del truncated[QUERY]
        truncated.end = time.reshape(1)
        torch.testing.assert_close(model(truncated)[0], prediction, rtol=1e-4, atol=1e-5)


def test_encoding_only_the_latest_points_gives_the_same_outputs_and_gradients(model):
    graph = CAUSAL_TRANSFORM(DATA[1])
    x = graph[POINT].x.requires_grad_()
    times = torch.stack([graph[POINT].time.min(), graph[QUERY].time[10]])  # most variates start later
    results = []
    for copy_count in (1, len(x)):  # with many queries, every point is encoded
        graph[QUERY].time = times.repeat(copy_count)
        graph[QUERY].num_nodes = 2 * copy_count
        outputs = model(graph)[:2]
        results.append((outputs, torch.autograd.grad(outputs.sum(), x)))
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-5)


def test_output_is_invariant_to_batching_and_to_point_and_query_order(model):
    graphs = [CAUSAL_TRANSFORM(graph) for graph in DATA]
    assert_batch_invariant(model, graphs)
    graph = graphs[0]
    assert_row_order_invariant(model, graph, per_point=False)
    query_order = torch.randperm(24)
    torch.testing.assert_close(model(graph.subgraph({QUERY: query_order})), model(graph)[query_order])


def test_output_without_encoder_is_invariant_to_time_shift():
    model = CoFormerPredictor(None, QueryReadout(3, 0, 2)).eval()
    graph = DATA[0]
    shifted = graph.clone()
    shifted[POINT].time = graph[POINT].time + 1.7e9
    shifted[QUERY].time = graph[QUERY].time + 1.7e9
    torch.testing.assert_close(model(shifted), model(graph))


def test_float64_fallbacks_and_explicit_edges_match_kernels(model):
    batch = DATA.collate([0, 1, 2])
    expected = model(CAUSAL_TRANSFORM(batch))

    double_batch = CAUSAL_TRANSFORM(batch.clone())
    double_batch[POINT].x = double_batch[POINT].x.double()
    double_model = copy.deepcopy(model).double()
    torch.testing.assert_close(double_model(double_batch).float(), expected, rtol=1e-3, atol=1e-4)

    batch_with_edges = TimeGraph(5, intra_k=6, causal=True, edges=True)(batch)
    torch.testing.assert_close(model(batch_with_edges), expected, rtol=1e-4, atol=1e-5)


def test_noncausal_rule_with_encoder_raises_input_error(model):
    with pytest.raises(InputError, match="causal=True"):
        model(TimeGraph(5)(DATA[0]))

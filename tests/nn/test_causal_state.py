"""Causal models that continue from a state, compared with one pass over all points."""

from itertools import pairwise

import numpy as np
import pytest
import torch
from torch_geometric.data import Batch

from cograph import InputError, to_graph
from cograph.nn import (
    CausalState,
    CoFormer,
    CoFormerPredictor,
    DirectionalCoFormer,
    Ensemble,
    MeanReadout,
    QueryReadout,
)
from cograph.transforms import TimeGraph

NUM_VARIATES = 3
RULE = TimeGraph(k=5, intra_k=4, causal=True)
ENCODERS = {
    "coformer": lambda: CoFormer(
        NUM_VARIATES, 8, 1, 2, variate_channels=8, context=True, shape=True, lag_layers=1, relative_time=True
    ),
    "directional": lambda: DirectionalCoFormer(NUM_VARIATES, 24),
}


def make_columns(size, seed):
    """Return unsorted points with ties among the variates. The last variate is rare."""
    rng = np.random.default_rng(seed)
    time, variate = np.nonzero(rng.random((size, NUM_VARIATES)) < [0.8, 0.5, 0.1])
    order = rng.permutation(len(time))
    return time[order] / 3, variate[order], rng.normal(size=len(time))


def build_graph(columns, start=-np.inf, stop=np.inf, rule=RULE, query_times=None):
    is_selected = (start <= columns[0]) & (columns[0] < stop)
    graph = rule(to_graph(*(column[is_selected] for column in columns)))
    if query_times is not None:
        graph["query"].time = torch.tensor(query_times[(start <= query_times) & (query_times < stop)])
        graph["query"].num_nodes = len(graph["query"].time)
    return graph


def make_predictor(name):
    torch.manual_seed(0)
    encoder = ENCODERS[name]()
    return CoFormerPredictor(
        encoder, QueryReadout(NUM_VARIATES, encoder.out_channels, 2, extrapolate=True)
    ).eval()


@pytest.mark.parametrize("name", ENCODERS)
@pytest.mark.parametrize(
    "rule",
    [RULE, TimeGraph(radius=1.0, causal=True), TimeGraph(k=1, intra_k=1, causal=True)],
    ids=["nearest", "radius", "self"],
)
@torch.no_grad()
def test_parts_of_a_batch_give_the_outputs_of_one_pass(name, rule):
    model = Ensemble([make_predictor(name), CoFormerPredictor(None, QueryReadout(NUM_VARIATES, 0, 2))]).eval()
    observations = [make_columns(size, seed=size) for size in (40, 9, 0)]
    query_times = np.arange(-1, 15, 0.25)

    def build_batch(start, stop):
        return Batch.from_data_list(
            [build_graph(columns, start, stop, rule, query_times) for columns in observations]
        )

    state = None
    parts = []
    for start, stop in pairwise([-1, 0, 0.1, 0.2, 0.5, 7, 7.5, 15]):
        out, state = model(build_batch(start, stop), initial_state=state, output_final_state=True)
        parts.append(out.view(len(observations), -1, 2))
    torch.testing.assert_close(
        torch.cat(parts, 1).flatten(0, 1), model(build_batch(-1, 15)), atol=1e-5, rtol=0
    )


@pytest.mark.parametrize("name", ENCODERS)
def test_gradients_flow_through_the_state_unless_it_is_detached(name):
    model = make_predictor(name).double()
    columns = make_columns(20, seed=0)
    value = torch.tensor(columns[2], requires_grad=True)

    def build_part(start, stop):
        graph = build_graph(columns, start, stop)
        graph["point"].x = value[(start <= columns[0]) & (columns[0] < stop)].unsqueeze(1)
        return graph

    _, state = model(build_part(0, 5), output_final_state=True)
    actual = model(build_part(5, 9), initial_state=state)
    expected = model(build_part(0, 9))
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(
        torch.autograd.grad(actual.sum(), value), torch.autograd.grad(expected.sum(), value)
    )
    (truncated,) = torch.autograd.grad(model(build_part(5, 9), initial_state=state.detach()).sum(), value)
    assert (truncated != 0).tolist() == (columns[0] >= 5).tolist()


@pytest.mark.parametrize("name", ENCODERS)
@torch.no_grad()
def test_states_can_be_reordered_and_joined_with_new_graphs(name):
    encoder = make_predictor(name).encoder
    first, second, new = (make_columns(20, seed) for seed in range(3))
    batch = Batch.from_data_list([build_graph(first, stop=4), build_graph(second, stop=2)])
    _, state = encoder(batch, output_final_state=True)
    state = CausalState.concatenate([state.select([1]), None, state.select([0, 0])])
    parts = [(second, 2), (new, 0), (first, 4), (first, 4)]
    actual = encoder(Batch.from_data_list([build_graph(*part) for part in parts]), initial_state=state)
    expected = [encoder(build_graph(columns))[columns[0] >= start] for columns, start in parts]
    torch.testing.assert_close(actual, torch.cat(expected), atol=1e-5, rtol=0)


@torch.no_grad()
def test_size_of_the_state_does_not_depend_on_the_history():
    model = make_predictor("coformer")
    sizes = []
    for size in (10, 1_000):
        time, variate = np.nonzero(np.ones((size, NUM_VARIATES)))
        _, state = model(RULE(to_graph(time, variate, np.sin(time))), output_final_state=True)
        sizes.append(state.nbytes)
    assert sizes[0] == sizes[1]


@torch.no_grad()
def test_inputs_that_cannot_continue_a_state_raise():
    model = make_predictor("coformer")
    columns = make_columns(20, seed=0)
    _, state = model(build_graph(columns, stop=4), output_final_state=True)
    graph = build_graph(columns, start=4)
    early_query = build_graph(columns, start=4, query_times=np.array([5.0]))
    early_query["query"].time -= 3
    mean_model = CoFormerPredictor(model.encoder, MeanReadout(NUM_VARIATES, model.encoder.out_channels, 2))
    cases = {
        "later than all points": (model, build_graph(columns, start=3.6)),
        "query must not be earlier": (model, early_query),
        "causal rule": (model, build_graph(columns, start=4, rule=TimeGraph())),
        "Explicit edges": (model, build_graph(columns, start=4, rule=TimeGraph(causal=True, edges=True))),
        "has 1 graphs": (model, Batch.from_data_list([graph, graph])),
        "has no tensor": (make_predictor("directional"), graph),
        "no layer reads": (model.encoder, graph),
        "MeanReadout has no state": (mean_model, graph),
    }
    for message, (module, inputs) in cases.items():
        with pytest.raises(InputError, match=message):
            module(inputs, initial_state=state)

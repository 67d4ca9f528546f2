"""The encoder and the predictor: the paper's equations, invariances and input validation."""

import copy

import pytest
import torch
from dense_attention import compute_relative_error
from invariants import (
    assert_batch_invariant,
    assert_causal,
    assert_row_order_invariant,
    assert_time_shift_invariant,
)
from paper_equations import PaperReference
from sample_graphs import (
    NUM_STATIC_FEATURES,
    NUM_VARIATES,
    make_random_batch,
    make_random_graph,
    make_random_graphs,
    replace_point_attributes,
)
from torch_geometric.data import Data

from cograph import InputError, to_graph
from cograph.data import INTER, INTRA, POINT
from cograph.nn import CoFormer, CoFormerPredictor, MeanReadout, SlotReadout
from cograph.transforms import TimeGraph

ABLATIONS = ["intra", "inter", "time_encoding", "variate_encoding", "attention"]
SIZES = {"heads": 2, "num_layers": 2, "variate_channels": 4, "time_channels": 6}
parametrize_model = pytest.mark.parametrize("paper", [True, False], ids=["paper", "context and SlotReadout"])
parametrize_edges = pytest.mark.parametrize("edges", [False, True], ids=["ranges", "edges"])


def build_model(paper=True, disabled=(), static_channels=NUM_STATIC_FEATURES):
    torch.manual_seed(0)
    enabled = {name: name not in disabled for name in ABLATIONS}
    attention = enabled.pop("attention")
    encoder = CoFormer(NUM_VARIATES, 8, context=not paper, **SIZES, **enabled)
    readout_class = MeanReadout if paper else SlotReadout
    readout = readout_class(NUM_VARIATES, encoder.out_channels, 3, static_channels, 8, 2, attention)
    model = CoFormerPredictor(encoder, readout)
    for parameter in model.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    return model.eval()


def count_parameters(model):
    return sum(parameter.numel() for parameter in model.parameters())


@pytest.mark.parametrize("disabled", [(), *((name,) for name in ABLATIONS), tuple(ABLATIONS)], ids="-".join)
def test_model_matches_paper_equations(disabled):
    model = build_model(disabled=disabled)
    batch = make_random_batch(14, 1, 3)
    reference = PaperReference(model, k=4, disabled=disabled, **SIZES)
    expected_features = torch.cat([reference.encode_points(graph) for graph in batch.to_data_list()])
    expected_logits = torch.stack([reference.compute_logits(graph) for graph in batch.to_data_list()])
    for edges in (False, True):
        graph = TimeGraph(k=4, edges=edges)(batch)
        assert compute_relative_error(model.encoder(graph), expected_features) < 1e-5
        assert compute_relative_error(model(graph), expected_logits) < 1e-5


@pytest.mark.parametrize("ablation", ABLATIONS)
def test_ablation_leaves_no_unused_parameters(ablation):
    model = build_model(disabled=[ablation])
    model(make_random_batch(14, 9)).sum().backward()
    assert all(parameter.grad is not None for parameter in model.parameters())
    assert count_parameters(model) < count_parameters(build_model())


def test_defaults_match_paper():
    encoder = CoFormer(num_variates=NUM_VARIATES).eval()
    graph = make_random_graph(50)
    assert repr(encoder) == "CoFormer(4, hidden_channels=256, heads=8, num_layers=4)"
    assert encoder(graph).shape == (50, 288)
    assert encoder(graph).equal(encoder(TimeGraph(k=30)(graph)))


@parametrize_model
@pytest.mark.parametrize("rule", [{"k": 5}, {"radius": 1, "intra_k": 2, "causal": True}])
def test_ranges_and_edges_give_same_outputs_and_gradients(paper, rule):
    model = build_model(paper)
    results = []
    for edges in (False, True):
        graph = TimeGraph(**rule, edges=edges)(make_random_batch(40, 0, 1, 9))
        out = model(graph)
        results.append([out, *torch.autograd.grad(out.square().sum(), list(model.parameters()))])
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-5)


def test_explicit_edges_override_rule():
    encoder = build_model().encoder
    graph = TimeGraph(k=9)(make_random_graph(20))
    sparse_graph = TimeGraph(k=2, intra_k=2, edges=True)(graph)
    rule_output = encoder(graph)
    for relation in (INTRA, INTER):
        graph[relation].edge_index = sparse_graph[relation].edge_index
    assert encoder(graph).equal(encoder(sparse_graph))
    assert not torch.allclose(encoder(graph), rule_output, atol=1e-3)


@parametrize_model
@parametrize_edges
def test_output_is_invariant_to_row_order_and_batching(paper, edges):
    model = build_model(paper)
    graphs = list(map(TimeGraph(k=4, edges=edges), make_random_graphs(30, 0, 5, 1, 0)))
    for module in (model, model.encoder):
        assert_row_order_invariant(module, graphs[0], per_point=module is model.encoder)
        assert_batch_invariant(module, graphs)


@parametrize_model
def test_time_shift_affects_only_time_code(paper):
    graph = TimeGraph(k=4)(make_random_graph(30))
    assert_time_shift_invariant(build_model(paper, disabled=["time_encoding"]), graph)
    with pytest.raises(AssertionError):
        assert_time_shift_invariant(build_model(paper), graph)


def test_time_code_is_accurate_for_unix_seconds():
    model = build_model()
    graph = make_random_graph(6)
    graph = replace_point_attributes(graph, time=graph[POINT].time + 1.7e9)
    expected = PaperReference(model, k=30, **SIZES).encode_points(graph)
    assert compute_relative_error(model.encoder(graph), expected) < 1e-5


@parametrize_model
@parametrize_edges
@pytest.mark.parametrize("rule", [{"k": 4}, {"radius": 2, "intra_k": 2}])
def test_encoder_is_causal_only_with_causal_rule(paper, edges, rule):
    encoder = build_model(paper).encoder
    assert_causal(encoder, TimeGraph(**rule, causal=True, edges=edges)(make_random_graph(30)))
    with pytest.raises(AssertionError):
        assert_causal(encoder, TimeGraph(**rule, edges=edges)(make_random_graph(30)))


@parametrize_model
@parametrize_edges
@pytest.mark.parametrize("sizes", [(5, 1, 0), (0, 0)])
def test_empty_observations_are_predicted_from_static_features(paper, edges, sizes):
    model = build_model(paper)
    batch = make_random_batch(*sizes, transform=TimeGraph(edges=edges))
    out = model(batch)
    out.sum().backward()
    assert out.shape == (len(sizes), 3)
    assert out.isfinite().all()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())
    batch.static = batch.static + 1
    assert not torch.allclose(model(batch)[-1], out[-1])


@parametrize_model
def test_reset_parameters_changes_every_parameter(paper):
    model = build_model(paper)
    original = copy.deepcopy(model)
    model.reset_parameters()
    assert not any(map(torch.equal, model.parameters(), original.parameters()))


def test_dropout_applies_only_in_training_mode():
    model = build_model()
    graph = make_random_graph(9)
    assert model(graph).equal(model(graph))
    model.train()
    assert not model(graph).equal(model(graph))


@parametrize_model
@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (to_graph([0], [NUM_VARIATES], [1]), "from 0 to 3; got codes from 4"),
        (
            replace_point_attributes(make_random_graph(2), variate=torch.tensor([-1, 0])),
            "from 0 to 3; got codes from -1",
        ),
        (replace_point_attributes(make_random_graph(2), x=torch.ones(2)), r"x must be \[2, 1\]"),
        (replace_point_attributes(make_random_graph(2), x=torch.ones(2, 3)), r"x must be \[2, 1\]"),
        (replace_point_attributes(make_random_graph(2), time=torch.tensor([0, torch.nan])), "finite"),
        (Data(x=torch.ones(2, 1)), "to_graph"),
        (to_graph([0], [0], [1]), r"static features of shape \[1, 3\]"),
        (to_graph([0], [0], [1], static=[1, 2]), r"static features of shape \[1, 3\]"),
    ],
)
def test_invalid_graph_raises_input_error(paper, graph, message):
    with pytest.raises(InputError, match=message):
        build_model(paper)(graph)


@parametrize_model
def test_static_features_are_ignored_without_static_channels(paper):
    model = build_model(paper, static_channels=0)
    graph = make_random_graph(5)
    expected = model(graph)
    del graph.static
    assert model(graph).equal(expected)


def test_mismatched_num_variates_raises_input_error():
    with pytest.raises(InputError, match="same num_variates"):
        CoFormerPredictor(build_model().encoder, MeanReadout(NUM_VARIATES - 1, 12, 2))

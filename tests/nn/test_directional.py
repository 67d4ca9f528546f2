"""The directional encoder and the readout with two branches."""

import numpy as np
import pytest
import torch
from invariants import (
    assert_batch_invariant,
    assert_causal,
    assert_row_order_invariant,
    assert_time_shift_invariant,
)
from sample_graphs import (
    NUM_STATIC_FEATURES,
    NUM_VARIATES,
    make_random_batch,
    make_random_graph,
    make_random_graphs,
    replace_point_attributes,
)
from torch._subclasses import FakeTensorMode
from torch_geometric.data import Batch

from cograph import InputError, to_graph
from cograph.data import INTER, POINT, ranges_of, series_of
from cograph.nn import (
    BranchReadout,
    CoFormer,
    CoFormerPredictor,
    DirectionalCoFormer,
    Ensemble,
    ShapeFeatures,
)
from cograph.nn.concurrent_values import ConcurrentValues
from cograph.nn.directional_attention import DirectionalAttentionConv, split_ranges_by_direction
from cograph.nn.position_features import PositionFeatures
from cograph.nn.quantile_summaries import QUANTILE_LEVELS, compute_quantile_summaries
from cograph.nn.series_norm import EPSILON, SeriesBatchNorm
from cograph.ops import Ranges
from cograph.transforms import TimeGraph


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


def build_predictor(num_variates=NUM_VARIATES, **encoder_options):
    """Return a network in evaluation mode, whose pooled branch has nonzero weights."""
    encoder = DirectionalCoFormer(num_variates, **encoder_options)
    readout = BranchReadout(num_variates, encoder.out_channels, 3, NUM_STATIC_FEATURES, encoder.num_outputs)
    torch.nn.init.normal_(readout.pooling.out.weight, std=0.02)
    network = CoFormerPredictor(encoder, readout)
    network.prepare([make_random_batch(30, 12, 50)])
    return network.eval()


def test_heads_attend_to_earlier_later_and_all_neighbors_within_the_radius():
    conv = DirectionalAttentionConv(48)
    x = torch.randn(9, 48)
    order = torch.randperm(9)
    observation = torch.tensor([0] * 6 + [1] * 3)
    ranges = Ranges(6 * observation, 6 + 3 * observation, order, order)
    actual = conv(x, split_ranges_by_direction(ranges, radius=2))[order]

    query, key, value = conv.lin_qkv(x[order]).view(9, 3, 3, 16).permute(2, 1, 0, 3)
    offset = torch.arange(9) - torch.arange(9).unsqueeze(1)
    is_neighbor = (offset.abs() <= 2) & (observation == observation.unsqueeze(1))
    mask = torch.stack([is_neighbor & (offset <= 0), is_neighbor & (offset >= 0), is_neighbor])
    heads = (query @ key.mT / 4).masked_fill(~mask, -torch.inf).softmax(2) @ value
    torch.testing.assert_close(actual, conv.lin_out(heads.transpose(0, 1).flatten(1)))


def test_outputs_do_not_depend_on_row_order_batch_or_time_origin():
    network = build_predictor()
    graphs = [TimeGraph(k=40, intra_k=9)(graph) for graph in make_random_graphs(70, 0, 1, 9)]
    assert_row_order_invariant(network.encoder, graphs[0], per_point=True)
    assert_row_order_invariant(network, graphs[0], per_point=False)
    assert_batch_invariant(network, graphs)
    assert_time_shift_invariant(network, graphs[0])


def test_causal_encoder_ignores_later_points():
    encoder = build_predictor().encoder
    assert_causal(encoder, TimeGraph(causal=True)(make_random_graph(60)))
    with pytest.raises(AssertionError):
        assert_causal(encoder, make_random_graph(60))


@pytest.mark.parametrize("causal", [False, True])
def test_explicit_edges_give_the_same_outputs_and_gradients(causal):
    network = build_predictor()
    results = []
    for edges in (False, True):
        out = network(make_random_batch(70, 0, 1, 9, transform=TimeGraph(40, None, 9, causal, edges)))
        results.append([out, *torch.autograd.grad(out.sin().sum(), list(network.parameters()))])
    torch.testing.assert_close(*results, rtol=1e-3, atol=1e-4)


def test_simultaneous_points_have_bounded_neighborhoods():
    encoder = DirectionalCoFormer(10_000, hidden_channels=6, num_layers=1, lag_layers=0)
    graph = to_graph(np.zeros(100), np.arange(100), np.ones(100))
    graph[POINT].x.requires_grad_()
    (gradient,) = torch.autograd.grad(encoder(graph)[50, 0], graph[POINT].x)
    assert gradient.flatten().nonzero().flatten().tolist() == list(range(38, 63))


@pytest.mark.parametrize("sizes", [(0,), (0, 0), (1,), (1, 0, 25)])
def test_training_on_empty_and_single_point_observations_has_finite_gradients(sizes):
    network = build_predictor().train()
    outputs = network.forward_heads(make_random_batch(*sizes))
    assert outputs.shape == (2, len(sizes), 3)
    outputs.square().sum().backward()
    assert all(weight.grad.isfinite().all() for weight in network.parameters())
    assert all(buffer.isfinite().all() for buffer in network.buffers())


@pytest.mark.slow
def test_training_step_reads_no_tensor_values():
    network = build_predictor(hidden_channels=6, num_layers=1).train()
    batch = make_random_batch(20, 0, 7, transform=TimeGraph(k=5))
    with FakeTensorMode(allow_non_fake_inputs=True) as mode:  # a fake tensor has no values to synchronise
        network.forward_heads(batch.apply(mode.from_tensor)).sum().backward()


@pytest.mark.slow
def test_network_compiles_to_one_graph():
    network = build_predictor(hidden_channels=6, num_layers=1)
    batch = make_random_batch(20, 0, 7, 9)
    with torch.no_grad():
        actual = torch.compile(network, fullgraph=True, backend="eager")(batch)
    torch.compiler.reset()
    torch.testing.assert_close(actual, network(batch))


def test_branches_are_mixed_alone_and_in_an_ensemble():
    network = build_predictor()
    batch = make_random_batch(20, 7)
    pooled, summaries = network.forward_heads(batch)
    torch.testing.assert_close(network(batch), 0.6 * pooled + 0.4 * summaries)
    torch.testing.assert_close(Ensemble([network, network])(batch), network(batch))


@pytest.mark.parametrize("encoder", [None, CoFormer(NUM_VARIATES, 8, 1, 1, variate_channels=0)])
def test_readout_takes_another_encoder_or_none(encoder):
    network = CoFormerPredictor(encoder, BranchReadout(NUM_VARIATES, 8 if encoder else 0, 3)).eval()
    assert_row_order_invariant(network.embed, make_random_graph(30), per_point=False)
    assert network(make_random_batch(20, 7)).shape == (2, 3)


def test_point_features_reach_the_output_of_their_own_point():
    encoder = DirectionalCoFormer(NUM_VARIATES, num_layers=0, lag_layers=0, feature_channels=2)
    graph = replace_point_attributes(make_random_graph(20), features=torch.zeros(20, 2))
    changed = graph.clone()
    changed[POINT].features[7] = 1
    assert (encoder(changed) != encoder(graph)).any(1).nonzero().tolist() == [[7]]
    with pytest.raises(InputError, match="feature_channels=2"):
        encoder(make_random_graph(20))


def test_inputs_that_would_be_ignored_are_rejected():
    encoder = DirectionalCoFormer(NUM_VARIATES)
    with pytest.raises(InputError, match="feature_channels=0"):
        encoder(replace_point_attributes(make_random_graph(20), features=torch.zeros(20, 2)))
    graph = TimeGraph(edges=True)(make_random_graph(20))
    graph[INTER].edge_attr = torch.ones(graph[INTER].num_edges, 1)
    with pytest.raises(InputError, match="edge_attr"):
        encoder(graph)


def test_pretrained_weights_give_the_same_features_when_variates_are_renumbered():
    source = build_predictor().encoder
    encoder = DirectionalCoFormer(6)
    source_variate_index = torch.tensor([-1, 3, 0, -1, 2, 1])
    encoder.load_pretrained_weights(source, source_variate_index)
    encoder.position_features.initialize_from_data([make_random_batch(3)])
    graph = make_random_graph(30)
    graph[POINT].time = torch.arange(30.0).double()  # without ties, which are ordered by variate
    renumbered = replace_point_attributes(graph, variate=torch.tensor([2, 5, 4, 1])[graph[POINT].variate])
    torch.testing.assert_close(encoder(renumbered), source(graph), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("causal", "expected"),
    [(False, [[0, 7, 0], [4, 7, 0], [1, 7, 0]]), (True, [[0, 0, 0], [4, 7, 0], [0, 7, 0]])],
)
def test_concurrent_values_are_interpolated(causal, expected):
    graph = TimeGraph(causal=causal)(to_graph(time=[0.0, 4.0, 1.0], variate=[0, 0, 1], value=[0.0, 4.0, 7.0]))
    module = ConcurrentValues(3)
    actual = module(graph, series_of(graph, 3), graph[POINT].x[:, 0], time_order=torch.tensor([0, 2, 1]))
    assert actual.tolist() == expected


def test_positions_are_relative_to_the_span_of_each_observation():
    graphs = [to_graph(time, [0] * 3, [0.0] * 3) for time in ([5.0, 6.0, 9.0], [0.0, 20.0, 40.0])]
    features = PositionFeatures()(Batch.from_data_list(graphs), torch.arange(6))
    assert features[:, 8].tolist() == [-1, -0.5, 1, -1, 0, 1]


def test_quantiles_match_numpy():
    batch = make_random_batch(50, 0, 1, 6)
    series = series_of(batch, NUM_VARIATES, ranges_of(batch)[0].key_order)
    features = ShapeFeatures(NUM_VARIATES)(batch, series)
    actual = compute_quantile_summaries(features, series).flatten(0, 1).unflatten(1, (5, -1))
    for index in series.segments.segment_index.unique():
        rows = features[series.segments.segment_index == index].numpy()
        slope_change = np.r_[0, 0, abs(np.diff(rows[1:, 2]))][: len(rows)]
        expected = np.percentile([*rows.T[:4], slope_change], QUANTILE_LEVELS, axis=1).T
        np.testing.assert_allclose(actual[index], expected, atol=1e-5)


def test_series_norm_ignores_absent_series_and_learns_from_single_ones():
    norm = SeriesBatchNorm(num_variates=2, channels=1)
    is_present = torch.tensor([[True, True]] + [[True, False]] * 63).unsqueeze(2)
    outputs = []
    for _ in range(300):
        outputs.append(norm((5 + 3 * torch.randn(64, 2, 1)).where(is_present, 1e3), is_present))
    outputs = torch.stack(outputs[50:])
    assert not outputs[:, 1:, 1].any()
    for variate_outputs in (outputs[:, :, 0], outputs[:, 0, 1]):
        assert abs(variate_outputs.mean()) < 0.1
        assert 0.9 < variate_outputs.std() < 1.2
    expected = (8 - norm.running_mean) / (norm.running_var + EPSILON).sqrt()
    torch.testing.assert_close(norm.eval()(torch.full((1, 2, 1), 8.0), is_present[:1])[0], expected)

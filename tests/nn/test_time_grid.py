"""The time grid and lag layers as parts of PyG, and the models that use temporal features."""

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
    assert_same_graphs,
    make_random_batch,
    make_random_graph,
    make_random_graphs,
    replace_point_attributes,
)
from temporal_models import MODEL_BUILDERS, build_encoder
from torch_geometric.data import Batch
from torch_geometric.nn import HeteroConv, RGCNConv

from cograph import InputError
from cograph.data import MOMENT, MOMENT_LAG, POINT, POINT_LAG, READ, moments_of, readings_of, series_of
from cograph.nn import CoFormerPredictor, LagConv, MomentReadout, ReadConv, ShapeFeatures, moment_readout
from cograph.transforms import AddMoments, TimeGraph

POINT_COUNTS = (31, 0, 1, 12, 60)


@pytest.fixture(autouse=True)
def fixed_seed():
    torch.manual_seed(0)


@pytest.fixture(params=MODEL_BUILDERS)
def model(request):
    predictor = MODEL_BUILDERS[request.param](NUM_VARIATES, NUM_STATIC_FEATURES).eval()
    predictor.prepare([make_random_batch(40, 25, 33, 8)])
    return predictor


def append_gradients(out, leaves):
    return [out, *torch.autograd.grad(out.sin().sum(), list(leaves))]


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("grid_size", [None, 6])
def test_explicit_edges_match_fused_layers(causal, grid_size):
    batch = make_random_batch(*POINT_COUNTS, transform=TimeGraph(causal=causal))
    x = torch.randn(batch[POINT].num_nodes, 8, requires_grad=True)
    layers = torch.nn.ModuleList([LagConv(8, 8), ReadConv(8, 8, NUM_VARIATES), LagConv(8, 8)])
    point_conv, interpolation_conv, grid_conv = layers
    leaves = [x, *layers.parameters()]

    series = series_of(batch, NUM_VARIATES)
    grid = moments_of(batch, 1.5, grid_size)
    interpolation = readings_of(batch, series, grid)
    hidden = point_conv(x[series.order], series.segments)
    hidden = interpolation_conv((hidden, interpolation.coverage()), interpolation)
    expected = append_gradients(grid_conv(hidden, grid.runs), leaves)

    graph = AddMoments(NUM_VARIATES, 1.5, grid_size)(batch)
    hidden = point_conv(x, **graph[POINT_LAG])
    hidden = interpolation_conv((hidden, graph[MOMENT].x), **graph[READ])
    actual = append_gradients(grid_conv(hidden, **graph[MOMENT_LAG]), leaves)
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)


def test_lag_conv_matches_pyg_rgcn_conv():
    graph = AddMoments(NUM_VARIATES)(make_random_graph(30))
    conv = LagConv(3, 5)
    reference = RGCNConv(3, 5, 5, aggr="sum", root_weight=False)
    reference.load_state_dict({"weight": conv.weight.permute(1, 2, 0), "bias": conv.bias})
    x = torch.randn(30, 3)
    torch.testing.assert_close(conv(x, **graph[POINT_LAG]), reference(x, **graph[POINT_LAG]))


def test_read_conv_works_in_hetero_conv():
    graph = AddMoments(NUM_VARIATES)(make_random_graph(30))
    conv = ReadConv(1, 5, NUM_VARIATES)
    with pytest.warns(UserWarning, match="do not get updated"):  # the points are only sources
        layer = HeteroConv({READ: conv})
    out = layer(graph.x_dict, graph.edge_index_dict, graph.edge_type_dict, graph.edge_weight_dict)
    torch.testing.assert_close(out[MOMENT], conv((graph[POINT].x, graph[MOMENT].x), **graph[READ]))


def test_edge_index_without_edge_type_raises_input_error():
    graph = AddMoments(NUM_VARIATES)(make_random_graph(30))
    with pytest.raises(InputError, match="edge_type"):
        LagConv(3, 5)(torch.randn(30, 3), graph[POINT_LAG].edge_index)


def test_batch_with_time_grid_splits_into_its_graphs():
    transform = AddMoments(NUM_VARIATES, 2.0)
    graphs = make_random_graphs(*POINT_COUNTS)
    actual = transform(Batch.from_data_list(graphs)).to_data_list()
    assert_same_graphs(actual, [transform(graph) for graph in graphs])


@pytest.mark.parametrize(("name", "value"), [("step", 0), ("count", 0), ("window", 1.5), ("step", torch.nan)])
def test_invalid_grid_parameter_raises_input_error(name, value):
    with pytest.raises(InputError, match=name):
        AddMoments(NUM_VARIATES, **{name: value})


def test_output_is_invariant_to_row_order_batching_and_time_shift(model):
    graphs = make_random_graphs(*POINT_COUNTS)
    assert_row_order_invariant(model, graphs[0], per_point=False)
    assert_time_shift_invariant(model, graphs[-1])
    graphs_with_mixed_rules = [TimeGraph(causal=index == 3)(graph) for index, graph in enumerate(graphs)]
    assert_batch_invariant(model, graphs_with_mixed_rules)


def test_torch_fallbacks_match_kernels(model, monkeypatch):
    batch = make_random_batch(*POINT_COUNTS)
    expected = append_gradients(model(batch), model.parameters())
    for module in ("convolution", "grid_lookup", "pool", "resample", "temporal_features"):
        monkeypatch.setattr(f"cograph.ops.{module}.can_use_kernel", lambda _: False)
    actual = append_gradients(model(batch), model.parameters())
    torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-4)


def test_value_gradient_matches_finite_difference(model):
    graph = make_random_graph(14)
    model = model.double()
    x = graph[POINT].x.double().requires_grad_()
    perturbation = torch.randn_like(x) * 1e-7
    (gradient,) = torch.autograd.grad(model(replace_point_attributes(graph, x=x)).sum(), x)
    difference = model(replace_point_attributes(graph, x=x + perturbation)) - model(
        replace_point_attributes(graph, x=x - perturbation)
    )
    assert difference.sum().item() == pytest.approx(2 * (gradient * perturbation).sum().item(), rel=1e-3)


def test_empty_observations_give_finite_outputs(model):
    assert model(make_random_batch(0, 0)).isfinite().all()


def test_bfloat16_is_close_to_float32(model):
    batch = make_random_batch(*POINT_COUNTS)
    with torch.autocast("cpu", torch.bfloat16):
        actual = model(batch)
    actual.sum().backward()
    torch.testing.assert_close(actual.float(), model(batch), rtol=0.1, atol=0.1)


def test_encoder_with_temporal_features_is_causal():
    assert_causal(build_encoder(NUM_VARIATES).eval(), TimeGraph(k=5, causal=True)(make_random_graph(60)))


def test_causal_time_grid_does_not_depend_on_later_points():
    graph = TimeGraph(k=5, causal=True)(make_random_graph(60))
    points = graph[POINT]
    cutoff_time = points.time.median()
    temporal_features = ShapeFeatures(NUM_VARIATES)
    interpolation_conv = ReadConv(6, 8, NUM_VARIATES)
    grid_conv = LagConv(8, 8)

    def encode_past_grid(graph):
        series = series_of(graph, NUM_VARIATES)
        grid = moments_of(graph, 0.5, count=7)
        interpolation = readings_of(graph, series, grid)
        hidden = interpolation_conv(
            (temporal_features(graph, series), interpolation.coverage()), interpolation
        )
        return grid_conv(hidden, grid.runs)[grid.time <= cutoff_time]

    is_future = points.time > cutoff_time
    modified = replace_point_attributes(
        graph, x=points.x + is_future[:, None], time=points.time + 50 * is_future
    )
    truncated = graph.subgraph({POINT: ~is_future})
    expected = encode_past_grid(graph)
    torch.testing.assert_close(encode_past_grid(modified), expected)
    torch.testing.assert_close(encode_past_grid(truncated), expected)


def test_prepare_fits_change_scale_step_and_most_frequent_variates(monkeypatch):
    monkeypatch.setattr(moment_readout, "MAX_GRID_VARIATES", 1)
    time = torch.arange(400.0, dtype=torch.float64)
    variate = (time % 4 != 0).long()
    value = (time * (2 + variate)).float()
    graph = replace_point_attributes(make_random_graph(400), time=time, variate=variate, x=value[:, None])
    readout = MomentReadout(3, 0, 2, resolution=50)
    CoFormerPredictor(None, readout).prepare([graph])
    assert readout.temporal_features.change_scale.tolist() == [2, 3, 1]
    assert readout.variates.tolist() == [1]
    assert readout.step == pytest.approx(8, rel=0.05)


def test_encoder_uses_custom_point_features():
    encoder = build_encoder(NUM_VARIATES, feature_channels=2).eval()
    graph = replace_point_attributes(make_random_graph(20), features=torch.randn(20, 2))
    assert not torch.allclose(
        encoder(graph), encoder(replace_point_attributes(graph, features=torch.zeros(20, 2)))
    )
    assert_row_order_invariant(encoder, graph, per_point=True)
    with pytest.raises(InputError, match=r"\[20, 2\], but they are missing"):
        encoder(make_random_graph(20))

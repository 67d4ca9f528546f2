"""Edge features and relative time against dense float64 attention, and inputs that must not be ignored."""

import copy

import pytest
import torch
from dense_attention import build_dense_mask, compute_relative_error
from sample_graphs import make_random_batch
from torch_geometric.nn import HeteroConv, TransformerConv, to_hetero

from cograph import InputError, to_graph
from cograph.data import INTER, INTRA, POINT, relations
from cograph.nn import AttentionBlock, CoFormer, PointAttentionConv
from cograph.ops import ranges_to_edges
from cograph.transforms import DropPoints, TimeGraph

BATCH = make_random_batch(17, 0, 1, 12, transform=TimeGraph(k=5))
RANGES = relations(BATCH)[INTER]
EDGES = ranges_to_edges(RANGES)
NUM_POINTS = 30
NUM_EDGES = EDGES.size(1)
TIME = BATCH[POINT].time
UNIX_TIME = 1.7e9


@pytest.fixture(autouse=True)
def fixed_seed():
    torch.manual_seed(0)


def compute_dense_output(conv, x, edge_attr, time_delta):
    """Return the output of `conv` from `[targets, sources]` matrices, with a complex product as rotation."""
    query = conv.lin_query(x).unflatten(1, (conv.heads, -1))
    key, value = conv.lin_key_value(x).unflatten(1, (2, conv.heads, -1)).unbind(1)
    key = key.expand(NUM_POINTS, -1, -1, -1)  # [targets, sources, heads, channels]
    value = value.expand_as(key)
    if time_delta is not None:
        pair_count = conv.head_channels // 2
        frequency = 10000.0 ** -(torch.arange(pair_count, dtype=torch.float64) / pair_count)
        rotation = torch.exp(1j * time_delta[:, :, None, None] * frequency)
        pairs = torch.view_as_complex(key[..., : 2 * pair_count].unflatten(3, (-1, 2)).contiguous())
        key = torch.cat([torch.view_as_real(pairs * rotation).flatten(3), key[..., 2 * pair_count :]], dim=3)
    if edge_attr is not None:
        edge = conv.lin_edge(edge_attr).unflatten(1, (conv.heads, -1))
        edge = torch.zeros_like(key).index_put((EDGES[1], EDGES[0]), edge)
        key = key + edge
        value = value + edge
    scores = torch.einsum("ihd,ijhd->ijh", query, key) / conv.head_channels**0.5
    weights = scores.masked_fill(~build_dense_mask(RANGES, NUM_POINTS)[:, :, None], -torch.inf).softmax(1)
    return conv.lin_out(torch.einsum("ijh,ijhd->ihd", weights, value).flatten(1))


def append_gradients(out, conv, *inputs):
    output_weights = torch.linspace(-2, 1, out.numel(), dtype=torch.float64).sin().view_as(out)
    return [out, *torch.autograd.grad((out * output_weights).sum(), [*inputs, *conv.parameters()])]


@pytest.mark.parametrize("edge_format", ["ranges", "shuffled"])
@pytest.mark.parametrize(("edge_dim", "relative_time"), [(3, False), (None, True), (3, True)])
@pytest.mark.parametrize(("heads", "hidden_channels"), [(3, 15), (2, 16)])
def test_outputs_and_gradients_match_dense_float64(
    edge_format, edge_dim, relative_time, heads, hidden_channels
):
    options = {"edge_dim": edge_dim, "relative_time": relative_time, "time_scale": 0.25}
    conv = PointAttentionConv(6, 7, heads, hidden_channels, **options)
    inputs = [torch.randn(NUM_POINTS, 6, requires_grad=True)]
    if edge_dim:
        inputs.append(torch.randn(NUM_EDGES, edge_dim, requires_grad=True))
    double_conv = copy.deepcopy(conv).double()
    double_inputs = [tensor.detach().double().requires_grad_() for tensor in inputs]
    time_delta = (TIME - TIME[:, None]) / 0.25 if relative_time else None
    dense_edge_attr = double_inputs[1] if edge_dim else None
    dense_output = compute_dense_output(double_conv, double_inputs[0], dense_edge_attr, time_delta)
    expected = append_gradients(dense_output, double_conv, *double_inputs)

    order = torch.arange(NUM_EDGES) if edge_format == "ranges" else torch.randperm(NUM_EDGES)
    edges = RANGES if edge_format == "ranges" else EDGES[:, order]
    time = TIME + UNIX_TIME if relative_time else None  # the reference has only the deltas
    out = conv(inputs[0], edges, inputs[1][order] if edge_dim else None, time=time)
    assert max(map(compute_relative_error, append_gradients(out, conv, *inputs), expected)) < 2e-5


def test_edge_features_match_transformer_conv():
    conv = PointAttentionConv(6, 8, heads=2, edge_dim=3)
    peer = TransformerConv(6, 4, heads=2, edge_dim=3, root_weight=False)
    peer.lin_query.load_state_dict(conv.lin_query.state_dict())
    peer.lin_edge.load_state_dict(conv.lin_edge.state_dict())
    for index, layer in enumerate([peer.lin_key, peer.lin_value]):
        weights = conv.lin_key_value.state_dict()
        layer.load_state_dict({name: weight.chunk(2)[index] for name, weight in weights.items()})
    arguments = torch.randn(NUM_POINTS, 6), EDGES, torch.randn(NUM_EDGES, 3)
    out, (_, alpha) = conv(*arguments, return_attention_weights=True)
    peer_out, (_, peer_alpha) = peer(*arguments, return_attention_weights=True)
    torch.testing.assert_close(out, conv.lin_out(peer_out))
    torch.testing.assert_close(alpha, peer_alpha)


def test_hetero_conv_passes_lazy_edge_features_and_bipartite_times():
    relation = ("source", "to", "target")
    conv = PointAttentionConv((-1, -1), 4, edge_dim=-1, relative_time=True)
    x = {"source": torch.randn(3, 5), "target": torch.randn(2, 6)}
    time = {"source": torch.rand(3), "target": torch.rand(2)}
    edge_index = torch.tensor([[0, 1, 2], [0, 0, 1]])
    edge_attr = torch.randn(3)
    with pytest.warns(UserWarning, match="do not get updated"):
        model = HeteroConv({relation: conv})
    actual = model(x, {relation: edge_index}, {relation: edge_attr}, time_dict=time)["target"]
    expected = conv(tuple(x.values()), edge_index, edge_attr[:, None], time=tuple(time.values()))
    torch.testing.assert_close(actual, expected)


@pytest.mark.parametrize(
    ("options", "inputs", "message"),
    [
        ({}, {"edge_attr": torch.zeros(NUM_EDGES, 2)}, "edge_attr would be ignored"),
        ({}, {"edge_attr": True}, "return_attention_weights by keyword"),
        ({"edge_dim": 2}, {}, "requires edge_attr"),
        ({"edge_dim": 2}, {"edge_attr": torch.zeros(1, 2)}, rf"must be \[{NUM_EDGES}, 2\]; got \[1, 2\]"),
        ({}, {"time": TIME}, "time would be ignored"),
        ({"relative_time": True}, {}, "requires time"),
        ({"relative_time": True}, {"time": TIME[:1]}, "one entry for each of 30 sources"),
        ({"relative_time": True, "heads": 4}, {}, "at least 2 channels"),
        ({"relative_time": True, "time_scale": 0}, {}, "time_scale must be positive"),
    ],
)
def test_unusable_inputs_raise(options, inputs, message):
    with pytest.raises(InputError, match=message):
        PointAttentionConv(4, 4, **options)(torch.randn(NUM_POINTS, 4), RANGES, **inputs)


def make_graph(features=None):
    graph = to_graph([0.0, 0.5, 2.0, 2.5], [0, 1, 0, 1], [0.3, -1.2, 0.8, 0.1], features=features)
    return TimeGraph(k=2, edges=True)(graph)


def make_encoder(num_layers=1, **options):
    return CoFormer(2, hidden_channels=8, heads=2, num_layers=num_layers, dropout=0.0, **options)


def test_encoder_rejects_features_that_it_would_ignore():
    with pytest.raises(InputError, match=r"feature_channels=0.*\[4, 1\]"):
        make_encoder()(make_graph([1.0, 2.0, 3.0, 4.0]))


@pytest.mark.parametrize("max_feature_channels", [None, 1])
def test_encoder_treats_a_missing_feature_as_zero(max_feature_channels):
    encoder = make_encoder(feature_channels=2, max_feature_channels=max_feature_channels)
    outputs = [encoder(make_graph([[1.0, value]] * 4)) for value in (torch.nan, 0.0, 1.0)]
    assert outputs[0].equal(outputs[1])
    assert not torch.allclose(outputs[1], outputs[2])


@pytest.mark.parametrize("options", [{}, {"num_layers": 0}, {"inter": False}, {"edge_dim": {INTRA: 1}}])
def test_encoder_rejects_edge_features_that_it_would_ignore(options):
    graph = make_graph()
    graph[INTER].edge_attr = torch.ones(graph[INTER].num_edges, 1)
    if "edge_dim" in options:
        graph[INTRA].edge_attr = torch.ones(graph[INTRA].num_edges, 1)
    with pytest.raises(InputError, match="edge_attr"):
        make_encoder(**options)(graph)


@pytest.mark.parametrize("edge_dim", [2, {INTER: 2}])
def test_encoder_trains_edge_features_after_augmentation(edge_dim):
    graph = make_graph()
    attributes = []
    for relation in edge_dim if isinstance(edge_dim, dict) else (INTRA, INTER):
        attributes.append(torch.randn(graph[relation].num_edges, 2, requires_grad=True))
        graph[relation].edge_attr = attributes[-1]
    graph = DropPoints(0.3, generator=torch.Generator().manual_seed(0))(graph)
    assert 1 < graph[POINT].num_nodes < 4
    make_encoder(edge_dim=edge_dim)(graph)[:, 0].sum().backward()
    assert all(edge_attr.grad.any() for edge_attr in attributes)


def test_encoder_with_relative_time_depends_only_on_time_deltas():
    encoder = make_encoder(relative_time=True, time_encoding=False)
    outputs = []
    for scale, offset in [(1, 0), (1, UNIX_TIME), (2, 0)]:
        graph = make_graph()
        graph[POINT].time = scale * graph[POINT].time + offset
        outputs.append(encoder(graph))
    torch.testing.assert_close(outputs[0], outputs[1])
    assert not torch.allclose(outputs[0], outputs[2], atol=1e-4)


class BlockModel(torch.nn.Module):
    def __init__(self, block):
        super().__init__()
        self.block = block

    def forward(self, x, edge_index, edge_attr=None, time=None):
        return self.block(x, edge_index, edge_attr, time=time)


NODE_COUNTS = {"point": 5, "query": 3}
METADATA = list(NODE_COUNTS), [(source, "to", target) for source in NODE_COUNTS for target in NODE_COUNTS]


def make_hetero_case(has_options):
    """Return a block, and its `x`, `edge_index`, `edge_attr` and `time` by type."""
    block = AttentionBlock(4, 8, 2, 0.5, edge_dim=2 if has_options else None, relative_time=has_options)
    x = {name: torch.randn(size, 4) for name, size in NODE_COUNTS.items()}
    edges = {key: torch.randint(3, (2, 6)) for key in METADATA[1]}
    edge_attr = {key: torch.randn(6, 2) if has_options else None for key in edges}
    time = {name: torch.rand(size) if has_options else None for name, size in NODE_COUNTS.items()}
    return block, x, edges, edge_attr, time


@pytest.mark.parametrize("has_options", [False, True])
def test_to_hetero_block_shares_the_residual_of_each_node_type(has_options):
    block, x, edges, edge_attr, time = make_hetero_case(has_options)
    model = to_hetero(block, METADATA).eval()
    out = model(x, edges, edge_attr, time=time) if has_options else model(x, edges)
    assert out.keys() == x.keys()
    for target in x:
        expected = x[target]
        for source in x:
            key = (source, "to", target)
            inputs = block.attention_norm(x[source]), block.attention_norm(x[target])
            conv = model.attention["__".join(key)]
            expected = expected + conv(inputs, edges[key], edge_attr[key], time=(time[source], time[target]))
        hidden = expected
        for layers_by_type in model.feed_forward.children():
            hidden = layers_by_type[target](hidden)
        torch.testing.assert_close(out[target], expected + hidden)
    training_out = model.train()(x, edges, edge_attr, time=time)
    assert not torch.allclose(training_out["point"], out["point"])


@pytest.mark.parametrize("has_options", [False, True])
def test_to_hetero_model_aggregates_its_blocks_by_node_type(has_options):
    block, x, edges, edge_attr, time = make_hetero_case(has_options)
    model = to_hetero(BlockModel(block), METADATA, aggr="mean").eval()
    out = model(x, edges, edge_attr, time) if has_options else model(x, edges)
    assert out.keys() == x.keys()
    for target in x:
        results = []
        for source in x:
            key = (source, "to", target)
            inputs = {"source": block.attention_norm(x[source]), "time": (time[source], time[target])}
            results.append(model.block["__".join(key)](x[target], edges[key], edge_attr[key], **inputs))
        torch.testing.assert_close(out[target], sum(results) / 2)


@pytest.mark.parametrize("source_channels", [0, 3])
def test_features_that_a_pretrained_encoder_lacks_start_with_no_effect(source_channels):
    source = make_encoder(feature_channels=source_channels)
    encoder = make_encoder(feature_channels=4, max_feature_channels=2)
    encoder.load_pretrained_weights(source, torch.arange(2))
    expected = source(make_graph(torch.zeros(4, 3) if source_channels else None))
    torch.testing.assert_close(encoder(make_graph(torch.randn(4, 4))), expected)

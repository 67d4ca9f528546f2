"""`PointAttentionConv` against dense attention, and its compatibility with PyG."""

import copy
import pickle
from unittest.mock import Mock

import pytest
import torch
import torch_geometric
from dense_attention import build_dense_mask, compute_dense_attention, compute_relative_error
from sample_graphs import make_random_batch
from torch_geometric import EdgeIndex
from torch_geometric.nn import GATv2Conv, HeteroConv, MessagePassing, TransformerConv
from torch_geometric.utils import dropout_edge, to_torch_csr_tensor

from cograph import InputError
from cograph.data import INTER, INTRA, POINT, relations
from cograph.nn import PointAttentionConv
from cograph.ops import Ranges, ranges_to_edges
from cograph.transforms import TimeGraph

BATCH = make_random_batch(37, 0, 1, 18, transform=TimeGraph(k=5))
EDGES = TimeGraph(k=5, edges=True)(BATCH).edge_index_dict
NUM_POINTS = 56
parametrize_format = pytest.mark.parametrize("edge_format", ["ranges", "sorted", "shuffled"])


@pytest.fixture(autouse=True)
def fixed_seed():
    torch.manual_seed(0)


def compute_dense_weights(conv, x, mask):
    """Return the attention weights of `conv`, `[heads, targets, sources]`, from a dense mask."""
    query = conv.lin_query(x).unflatten(1, (conv.heads, -1))
    key, _ = conv.lin_key_value(x).unflatten(1, (2, conv.heads, -1)).unbind(1)
    scores = (torch.einsum("ihd,jhd->hij", query, key) / query.size(2) ** 0.5).exp() * mask
    return scores / scores.sum(2, keepdim=True).clamp(min=1e-30)


def compute_dense_output(conv, x, mask):
    _, value = conv.lin_key_value(x).unflatten(1, (2, conv.heads, -1)).unbind(1)
    attended = torch.einsum("hij,jhd->ihd", compute_dense_weights(conv, x, mask), value)
    return conv.lin_out(attended.flatten(1))


def count_edges(edge_index):
    """Return the number of edges to each target from each source, `[targets, sources]`."""
    source, target = edge_index
    return (target * NUM_POINTS + source).bincount(minlength=NUM_POINTS**2).view(NUM_POINTS, NUM_POINTS)


def append_gradients(out, conv, *inputs):
    output_weights = torch.linspace(-2, 1, out.numel(), dtype=torch.float64).sin().view_as(out)
    return [out, *torch.autograd.grad((out * output_weights).sum(), [*inputs, *conv.parameters()])]


def convert_ranges(ranges, edge_format):
    if edge_format == "ranges":
        return ranges
    edge_index = ranges_to_edges(ranges)
    order = edge_index[1].argsort() if edge_format == "sorted" else torch.randperm(edge_index.size(1))
    return edge_index[:, order]


@parametrize_format
@pytest.mark.parametrize("relation", [INTRA, INTER], ids=["intra", "inter"])
@pytest.mark.parametrize(("heads", "hidden_channels"), [(1, 1), (3, 15), (2, 64)])
def test_outputs_and_gradients_match_dense_float64(edge_format, relation, heads, hidden_channels):
    conv = PointAttentionConv(6, 7, heads, hidden_channels)
    ranges = relations(BATCH)[relation]
    x = torch.randn(6, NUM_POINTS).T.requires_grad_()  # not contiguous
    double_conv = copy.deepcopy(conv).double()
    double_x = x.detach().double().requires_grad_()
    dense_output = compute_dense_output(double_conv, double_x, build_dense_mask(ranges, NUM_POINTS))
    expected = append_gradients(dense_output, double_conv, double_x)
    actual = append_gradients(conv(x, convert_ranges(ranges, edge_format)), conv, x)
    assert max(map(compute_relative_error, actual, expected)) < 1e-5


@parametrize_format
def test_bipartite_input_with_isolated_targets_matches_dense(edge_format):
    conv = PointAttentionConv((3, 5), 4, heads=2)
    ranges = Ranges(torch.tensor([0, 0, 4, 4, 9]), torch.tensor([0, 4, 4, 9, 9]), None, torch.randperm(9))
    source = torch.randn(9, 3, requires_grad=True)
    target = torch.randn(5, 5, requires_grad=True)
    key, value = conv.lin_key_value(source).view(9, 2, 2, 2).unbind(1)
    attended = compute_dense_attention(conv.lin_query(target).view(5, 2, 2), key, value, ranges)
    expected = append_gradients(conv.lin_out(attended.flatten(1).float()), conv, source, target)
    out = conv((source, target), convert_ranges(ranges, edge_format))
    actual = append_gradients(out, conv, source, target)
    assert max(map(compute_relative_error, actual, expected)) < 1e-5


@pytest.mark.parametrize(
    "modify_edges",
    [
        lambda edges: dropout_edge(edges, 0.7)[0],
        lambda edges: torch.cat([edges, edges[:, ::3], torch.randint(NUM_POINTS, (2, 20))], dim=1),
        lambda edges: edges[:, :0],
        lambda edges: edges.int(),
        lambda edges: EdgeIndex(edges, sparse_size=(NUM_POINTS, NUM_POINTS), sort_order="col"),
    ],
    ids=["dropped", "added", "empty", "int32", "EdgeIndex"],
)
def test_arbitrary_edge_index_matches_dense(modify_edges):
    conv = PointAttentionConv(6, 8, 2)
    x = torch.randn(NUM_POINTS, 6)
    edge_index = modify_edges(EDGES[INTER])
    torch.testing.assert_close(conv(x, edge_index), compute_dense_output(conv, x, count_edges(edge_index)))


def test_torch_cluster_edges_match_dense():
    knn_graph = pytest.importorskip("torch_cluster").knn_graph
    edge_index = knn_graph(BATCH[POINT].time, 4, BATCH[POINT].batch)
    conv = PointAttentionConv(6, 8, 2)
    x = torch.randn(NUM_POINTS, 6)
    torch.testing.assert_close(conv(x, edge_index), compute_dense_output(conv, x, count_edges(edge_index)))


def test_torch_scatter_is_used_and_matches_fallback(monkeypatch):
    torch_scatter = pytest.importorskip("torch_scatter")
    segment_csr = Mock(wraps=torch_scatter.segment_csr)
    monkeypatch.setattr(torch_scatter, "segment_csr", segment_csr)
    conv = PointAttentionConv(6, 8, 2)
    x = torch.randn(NUM_POINTS, 6, requires_grad=True)
    _, target = EDGES[INTER]
    edge_index = EDGES[INTER][:, target % 5 > 0]
    expected = append_gradients(conv(x, edge_index), conv, x)
    assert [call.kwargs["reduce"] for call in segment_csr.call_args_list] == ["max", "sum", "sum"]
    monkeypatch.setattr(torch_geometric.typing, "WITH_TORCH_SCATTER", False)
    torch.testing.assert_close(append_gradients(conv(x, edge_index), conv, x), expected)
    assert segment_csr.call_count == 3


@parametrize_format
def test_attention_weights_match_dense(edge_format):
    conv = PointAttentionConv(6, 8, 2)
    x = torch.randn(NUM_POINTS, 6)
    ranges = relations(BATCH)[INTER]
    out, (edge_index, alpha) = conv(x, convert_ranges(ranges, edge_format), return_attention_weights=True)
    source, target = edge_index
    mask = build_dense_mask(ranges, NUM_POINTS)
    assert len(source) == EDGES[INTER].size(1)
    torch.testing.assert_close(out, compute_dense_output(conv, x, mask))
    torch.testing.assert_close(alpha, compute_dense_weights(conv, x, mask)[:, target, source].T)


@parametrize_format
def test_bfloat16_is_accurate_over_many_neighbors(edge_format):
    conv = PointAttentionConv(6, 8, 2)
    source = torch.randn(3000, 6) + 3
    target = torch.randn(1, 6)
    relation = convert_ranges(Ranges(torch.tensor([0]), torch.tensor([3000])), edge_format)
    with torch.autocast("cpu", torch.bfloat16):
        out = conv((source, target), relation)
    assert out.dtype == torch.bfloat16
    assert compute_relative_error(out, conv((source, target), relation).double()) < 0.03


def test_hetero_conv_accepts_ranges_and_edges():
    convs = {INTRA: PointAttentionConv(-1, 8, 2), INTER: PointAttentionConv((-1, -1), 8, 2)}
    layer = HeteroConv(convs)
    x = torch.randn(NUM_POINTS, 6)
    out = layer({POINT: x}, relations(BATCH))[POINT]
    expected = sum(
        compute_dense_output(convs[relation], x, count_edges(EDGES[relation])) for relation in convs
    )
    torch.testing.assert_close(out, expected)
    torch.testing.assert_close(layer({POINT: x}, EDGES)[POINT], out)


@pytest.mark.parametrize("in_channels", [-1, (-1, 6), (6, -1)])
@pytest.mark.parametrize("edge_format", ["ranges", "sorted"])
def test_lazy_initialization_infers_in_channels(in_channels, edge_format):
    conv = PointAttentionConv(in_channels, 8, 2)
    x = torch.randn(NUM_POINTS, 6)
    ranges = relations(BATCH)[INTER]
    first_output = conv(x, convert_ranges(ranges, edge_format))
    torch.testing.assert_close(conv(x, ranges), first_output)


def test_output_matches_pyg_transformer_conv():
    conv = PointAttentionConv(6, 8, 2)
    reference = TransformerConv(6, 4, 2, root_weight=False)
    reference.lin_query.load_state_dict(conv.lin_query.state_dict())
    key_value_weights = conv.lin_key_value.state_dict()
    for index, linear in enumerate((reference.lin_key, reference.lin_value)):
        linear.load_state_dict({name: weight.chunk(2)[index] for name, weight in key_value_weights.items()})
    x = torch.randn(NUM_POINTS, 6)
    torch.testing.assert_close(conv(x, relations(BATCH)[INTER]), conv.lin_out(reference(x, EDGES[INTER])))


def test_pyg_gatv2_output_is_invariant_to_batching():
    layer = HeteroConv({relation: GATv2Conv(1, 4, heads=2) for relation in EDGES})
    last_graph = TimeGraph(k=5, edges=True)(BATCH[3])
    expected = layer(last_graph.x_dict, last_graph.edge_index_dict)[POINT]
    torch.testing.assert_close(layer(BATCH.x_dict, EDGES)[POINT][-18:], expected)


def test_conv_follows_pyg_conventions():
    conv = PointAttentionConv(6, 8, heads=2)
    x = torch.randn(NUM_POINTS, 6)
    assert isinstance(conv, MessagePassing)
    assert repr(conv) == "PointAttentionConv(6, 8, heads=2)"
    assert pickle.loads(pickle.dumps(conv))(x, EDGES[INTER]).equal(conv(x, EDGES[INTER]))


@pytest.mark.parametrize("targets", [[0, NUM_POINTS], [0, 10**6], [-9, 0]])
def test_out_of_bounds_target_raises_index_error(targets):
    with pytest.raises(IndexError):
        PointAttentionConv(6, 8)(torch.randn(NUM_POINTS, 6), torch.tensor([[0, 0], targets]))


def test_indivisible_heads_raise_input_error():
    with pytest.raises(InputError, match="equal heads"):
        PointAttentionConv(6, 8, heads=3)


@pytest.mark.filterwarnings("ignore:Sparse")  # torch warns once per process, so this cannot be asserted
def test_invalid_edge_index_raises_input_error():
    for edge_index in (EDGES[INTER].T, EDGES[INTER].float(), EDGES, to_torch_csr_tensor(EDGES[INTER])):
        with pytest.raises(InputError, match=r"\[2, E\]"):
            PointAttentionConv(6, 8)(torch.randn(NUM_POINTS, 6), edge_index)

"""`MeanAttentionAggregation` against torch's attention, and as a PyG aggregation."""

import pytest
import torch
from torch_geometric.nn import SimpleConv
from torch_geometric.nn.aggr import Aggregation, MeanAggregation, MultiAggregation

from cograph.nn import MeanAttentionAggregation

INDEX = torch.tensor([0, 0, 0, 2, 3, 3])


@pytest.fixture
def x():
    torch.manual_seed(0)
    return torch.randn(6, 8, requires_grad=True)


@pytest.fixture
def aggregation(x):
    return MeanAttentionAggregation(8, heads=2)


def test_output_and_gradient_match_torch_attention_from_group_mean(aggregation, x):
    conv = aggregation.attention
    reference = torch.nn.MultiheadAttention(8, 2)
    reference.out_proj.load_state_dict(conv.lin_out.state_dict())
    reference.in_proj_weight.data = torch.cat([conv.lin_query.weight, conv.lin_key_value.weight])
    reference.in_proj_bias.data = torch.cat([conv.lin_query.bias, conv.lin_key_value.bias])
    expected = torch.zeros(5, 8)
    for group in INDEX.unique():
        rows = x[group == INDEX]
        attended, _ = reference(rows.mean(0, keepdim=True), rows, rows)
        expected[group] = attended.squeeze(0)
    actual = aggregation(x, INDEX, dim_size=5)
    torch.testing.assert_close(actual, expected)
    actual_gradient = torch.autograd.grad(actual.square().sum(), x)
    expected_gradient = torch.autograd.grad(expected.square().sum(), x)
    torch.testing.assert_close(actual_gradient, expected_gradient)


def test_all_group_specifications_are_equivalent(aggregation, x):
    expected = aggregation(x, INDEX)
    order = torch.randperm(6)
    assert expected.shape == (4, 8)
    torch.testing.assert_close(aggregation(x, ptr=torch.tensor([0, 3, 3, 4, 6])), expected)
    torch.testing.assert_close(aggregation(x[order], INDEX[order], dim=0), expected)
    torch.testing.assert_close(aggregation(x, INDEX.int()), expected)
    torch.testing.assert_close(aggregation(x[:3]), expected[:1])


def test_empty_input_gives_zeros(aggregation, x):
    assert aggregation(x[:0], INDEX[:0]).shape == (0, 8)
    assert aggregation(x[:0], INDEX[:0], dim_size=2).equal(torch.zeros(2, 8))


def test_output_without_attention_is_mean(x):
    actual = MeanAttentionAggregation(8, attention=False)(x, INDEX)
    torch.testing.assert_close(actual, MeanAggregation()(x, INDEX))


def test_aggregation_works_in_pyg_modules(aggregation, x):
    assert isinstance(aggregation, Aggregation)
    assert repr(aggregation) == "MeanAttentionAggregation(8, heads=2)"
    attention_output, _ = MultiAggregation([aggregation, "mean"])(x, INDEX).chunk(2, dim=1)
    torch.testing.assert_close(attention_output, aggregation(x, INDEX))
    edge_index = torch.stack([torch.arange(6), INDEX])
    torch.testing.assert_close(SimpleConv(aggregation)(x, edge_index), aggregation(x, INDEX, dim_size=6))


def test_invalid_input_raises_pyg_errors(aggregation, x):
    with pytest.raises(ValueError, match="invalid 'dim_size'"):
        aggregation(x, INDEX, dim_size=2)
    with pytest.raises(ValueError, match="two-dimensional"):
        aggregation(x.unsqueeze(0), INDEX)

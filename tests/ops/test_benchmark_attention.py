"""The baseline attention implementations of the speed benchmarks give the same outputs as cograph."""

import pytest
import torch

from benchmarks import peers
from benchmarks.steps import build_paper_model
from cograph.datasets import simulate
from cograph.transforms import TimeGraph


@pytest.mark.parametrize(
    ("replace_attention", "edges"),
    [
        (peers.copy_with_padded_attention, False),
        (peers.copy_with_transformer_conv, True),
        pytest.param(peers.copy_with_flex_attention, False, marks=pytest.mark.slow),
    ],
)
def test_baseline_attention_gives_the_same_encoding(replace_attention, edges):
    data = simulate(3)
    model = build_paper_model(len(data.variates), hidden_channels=32, heads=2, num_layers=1).eval()
    batch = data.collate(slice(3))
    with torch.no_grad():
        actual = replace_attention(model).encoder(TimeGraph(edges=edges)(batch))
        torch.testing.assert_close(actual, model.encoder(TimeGraph()(batch)), rtol=1e-4, atol=1e-4)

"""The heads that `SlotReadout` and `SummaryReadout` share."""

import pytest
import torch
from sample_graphs import NUM_VARIATES, make_random_graph

from cograph.data import series_of
from cograph.nn import SlotReadout, SummaryReadout


@pytest.mark.parametrize("readout_class", [SlotReadout, SummaryReadout])
@pytest.mark.parametrize("members", [1, 2, 3, 5, 6, 8, 10])
def test_embedding_depends_on_the_encoder(readout_class, members):
    torch.manual_seed(0)
    readout = readout_class(NUM_VARIATES, 4, 2, members=members).eval()
    graph = make_random_graph(12)
    order = series_of(graph, NUM_VARIATES).order
    first, second = (readout.embed(torch.randn(12, 4), graph, order) for _ in range(2))
    assert not torch.allclose(first, second)

"""Find the neighbours with torch-cluster, and compare with the default search. Needs the extra `cluster`."""

import torch

from cograph.data import INTER
from cograph.datasets import simulate_icu
from cograph.nn import CoFormer
from cograph.transforms import TimeGraph

torch.manual_seed(0)
data = simulate_icu(4)
batch = data.collate([0, 1, 2, 3])
encoder = CoFormer(len(data.variates), hidden_channels=16, heads=2, num_layers=1).eval()

for rule in ({"k": 30}, {"radius": 1.5}):
    batch_with_edges = TimeGraph(**rule, edges=True, search="torch_cluster")(batch)
    edge_index = batch_with_edges[INTER].edge_index
    is_equal = edge_index.equal(TimeGraph(**rule, edges=True)(batch)[INTER].edge_index)
    print(f"{rule}: {edge_index.size(1):,} inter edges on simulated stays; same as the sweep's: {is_equal}")

    # With edges the encoder uses message passing with torch-scatter. Without them it uses a fused kernel.
    with torch.no_grad():
        difference = (encoder(batch_with_edges) - encoder(TimeGraph(**rule)(batch))).abs().max()
    print(f"  largest difference between the two paths: {difference:.1e}")

"""Combine cograph's attention and pooling with PyG's GATv2Conv, on simulated sensors."""

import torch
import torch.nn.functional as F
from torch_geometric.nn import GATv2Conv, HeteroConv

from cograph.data import INTER, INTRA
from cograph.datasets import simulate
from cograph.loader import PointLoader
from cograph.nn import MeanAttentionAggregation, PointAttentionConv, VariateMLP
from cograph.transforms import TimeGraph


class Model(torch.nn.Module):
    def __init__(self, num_variates, channels=16):
        super().__init__()
        self.embedding = VariateMLP(num_variates, 1, channels, num_layers=2)
        self.conv = HeteroConv(
            {
                INTRA: PointAttentionConv(-1, channels, heads=2),
                INTER: GATv2Conv(-1, channels // 2, heads=2),
            }
        )
        self.mlp = torch.nn.Sequential(torch.nn.Linear(2 * channels, channels), torch.nn.ReLU())
        self.pooling = MeanAttentionAggregation(channels, heads=2)
        self.out = torch.nn.Linear(channels, 2)

    def forward(self, batch):
        points = batch["point"]
        x = self.embedding(standardize_values(points), points.variate)
        neighbors = self.conv({"point": x}, batch.edge_index_dict)["point"]
        x = self.mlp(torch.cat([x, neighbors], dim=1))
        return self.out(self.pooling(x, points.batch, dim_size=batch.num_graphs))


def standardize_values(points):
    return (points.x - mean[points.variate]) / std[points.variate]


torch.manual_seed(0)
data = simulate(400, num_variates=2, num_points=30)
train = data[:300]
test = data[300:]
values = train.to_frame().groupby("variate", observed=False)["value"]
mean = torch.tensor(values.agg(["mean"]).to_numpy()).float()  # [num_variates, 1]
std = torch.tensor(values.agg(["std"]).to_numpy()).float()

transform = TimeGraph(k=6, edges=True)  # PyG's layers need explicit edges
loader = PointLoader(train, max_points=600, shuffle=True, transform=transform)
model = Model(len(data.variates))
model(next(iter(loader)))  # initialises the lazy layers, whose input size is -1
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)

for _ in range(10):
    for batch in loader:
        optimizer.zero_grad()
        F.cross_entropy(model(batch), batch.y).backward()
        optimizer.step()

with torch.no_grad():
    is_correct = [model(batch).argmax(1) == batch.y for batch in PointLoader(test, transform=transform)]
print(f"Held-out accuracy on simulated data: {torch.cat(is_correct).float().mean():.2f}")

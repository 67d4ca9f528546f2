"""Train an estimator's network with PyG's DataLoader, a plain loop and a custom loss."""

from itertools import chain, islice, repeat

import torch
import torch.nn.functional as F
from torch_geometric.loader import DataLoader
from torch_geometric.transforms import Compose

import cograph
from cograph.training.optimizer import MuonAdamW
from cograph.transforms import DropPoints, Jitter


def compute_loss(head_logits, y):
    """Return the mean cross-entropy of the heads, so that each is accurate by itself."""
    return sum(F.cross_entropy(logits, y, label_smoothing=0.1) for logits in head_logits) / len(head_logits)


def train_network(network, graphs, step_count):
    """Train with the optimiser and the augmentation of the estimator, which takes 1,000 steps."""
    hidden_weights = network.get_hidden_weights()
    other_weights = [weight for weight in network.parameters() if weight not in set(hidden_weights)]
    groups = [{"params": [weight], "lr": 0.01, "muon": True} for weight in hidden_weights]
    optimizer = MuonAdamW([*groups, {"params": other_weights, "lr": 0.005}], weight_decay=0.5)
    peak_rates = [group["lr"] for group in optimizer.param_groups]
    scheduler = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, peak_rates, step_count, pct_start=0.1, cycle_momentum=False
    )
    augment = Compose([DropPoints(0.33, vary=True), Jitter(value=0, variate=0.2)])
    loader = DataLoader(graphs, batch_size=32, shuffle=True)

    network.train()
    for batch in islice(chain.from_iterable(repeat(loader)), step_count):
        optimizer.zero_grad()
        compute_loss(network.forward_heads(augment(batch)), batch.y).backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimizer.step()
        scheduler.step()


@torch.no_grad()
def compute_accuracy(network, graphs):
    """Return the fraction of `graphs` whose class is predicted correctly."""
    network.eval()
    is_correct = [network(batch).argmax(1) == batch.y for batch in DataLoader(graphs, batch_size=128)]
    return float(torch.cat(is_correct).float().mean())


if __name__ == "__main__":
    torch.manual_seed(0)
    # Two sensors that are sampled at different times, and are correlated either positively or negatively.
    data = cograph.datasets.simulate(400, num_variates=2, num_points=30)
    train = data[:300]
    test = data[300:]

    network, transform = cograph.build_network(train, out_channels=2, preset="directional")
    train_network(network, [transform(graph) for graph in train], step_count=100)
    accuracy = compute_accuracy(network, [transform(graph) for graph in test])
    print(f"Held-out accuracy on simulated data: {accuracy:.2f}")

"""The training step that the speed benchmarks time, on any device."""

from collections.abc import Callable

import torch
from torch_geometric.data import Batch

from cograph.nn import CoFormer, CoFormerPredictor, MeanReadout


def build_paper_model(num_variates: int, num_classes: int = 2, **sizes: int) -> CoFormerPredictor:
    """Build the paper's model. `sizes` overrides the default arguments of `CoFormer`."""
    torch.manual_seed(0)
    encoder = CoFormer(num_variates, **sizes)
    readout = MeanReadout(
        num_variates, encoder.out_channels, num_classes, 0, encoder.hidden_channels, encoder.heads
    )
    return CoFormerPredictor(encoder, readout)


def make_training_step(model: torch.nn.Module, batch: Batch, dtype: str = "float32") -> Callable[[], None]:
    """Return a function that runs the forward pass, the backward pass and an Adam update.

    The step includes cograph's neighbour search, but not the construction of a peer's explicit edges.
    """
    device = next(model.parameters()).device
    weights = model.train().parameters()
    optimizer = torch.optim.Adam(weights, lr=1e-5, fused=True, capturable=device.type == "cuda")
    labels = torch.arange(batch.num_graphs, device=device) % 2

    def run_step() -> None:
        with torch.autocast(device.type, torch.bfloat16, enabled=dtype == "bfloat16"):
            loss = torch.nn.functional.cross_entropy(model(batch), labels)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return run_step


def make_ensemble_step(ensemble: torch.nn.Module, batch: Batch) -> Callable[[], None]:
    """Return a function that runs one step for each ensemble member, since members train separately."""
    member_steps = [make_training_step(network, batch) for network in ensemble.networks]

    def run_steps() -> None:
        for run_step in member_steps:
            run_step()

    return run_steps

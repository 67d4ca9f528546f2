"""The padding with which a network's step on a batch has fixed shapes and no synchronisation."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from torch_geometric.data import HeteroData

from cograph.data import moments_of
from cograph.data.latest import has_static_shapes
from cograph.data.padding import BatchSize, get_batch_size, pad_batch, round_up_size
from cograph.nn import MomentReadout


class GridSpacing(NamedTuple):
    """The arguments of `moments_of` for the time grid of a `MomentReadout`."""

    step: float
    size: int | None


@dataclass(frozen=True)
class BatchPadder:
    """Pads the batches of one network. It is small, since it is sent to a worker with every request."""

    typical_size: BatchSize
    variate_count: int
    grid_spacing: GridSpacing | None = None
    typical_grid_nodes: int = 0

    def __call__(self, batch: HeteroData) -> HeteroData | None:
        """Return the padded `batch`, or None if it must run eagerly."""
        if not len(batch.weight):
            return None
        padded = pad_batch(batch, self.typical_size)
        if not has_static_shapes(len(padded.weight), self.variate_count):
            return None
        if self.grid_spacing:
            grid_nodes = len(moments_of(padded, *self.grid_spacing).time)
            padded.grid_capacity = round_up_size(grid_nodes, self.typical_grid_nodes)
        return padded


def create_padder(network: Any, typical_batch: HeteroData) -> BatchPadder:
    """Return the padder of the initialised `network`, whose first capacities fit `typical_batch`."""
    readout = network.readout
    padder = BatchPadder(get_batch_size(typical_batch), readout.num_variates)
    if not isinstance(readout, MomentReadout):
        return padder
    spacing = GridSpacing(float(readout.step), int(readout.grid_size) if readout.stretch else None)
    padded = padder(typical_batch)
    grid_nodes = 0 if padded is None else len(moments_of(padded, *spacing).time)
    return replace(padder, grid_spacing=spacing, typical_grid_nodes=grid_nodes)

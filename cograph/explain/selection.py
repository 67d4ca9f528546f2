"""Selection and repetition of the graphs in a batch."""

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from cograph.data import POINT


def select_graphs(batch: HeteroData, index: Tensor) -> tuple[HeteroData, Tensor]:
    """Return a batch of the graphs at `index`, which may repeat, and each point's index in `batch`."""
    ptr = batch[POINT].ptr
    point_counts = ptr.diff()[index]
    new_batch_vector = torch.repeat_interleave(point_counts)
    new_ptr = torch.cat([point_counts.new_zeros(1), point_counts.cumsum(0)])
    offsets = ptr[index] - new_ptr[:-1]
    point_index = torch.arange(len(new_batch_vector), device=ptr.device) + offsets[new_batch_vector]

    global_store = batch.stores[0]
    selected = HeteroData({name: values[index] for name, values in global_store.items()})
    selected[POINT].update(
        {name: values[point_index] for name, values in batch[POINT].items() if name != "ptr"}
    )
    selected[POINT].batch = new_batch_vector
    selected[POINT].ptr = new_ptr
    return selected, point_index

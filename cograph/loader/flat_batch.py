"""A batch as one buffer of bytes, which passes between processes and to a device in one copy."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

ALIGNMENT_BYTES = 256  # of each tensor, as in CUDA's own allocations


class TensorLayout(NamedTuple):
    """The name and the position of one tensor in a buffer. A graph-level one has no `node_type`."""

    node_type: str | None
    name: str
    dtype: torch.dtype
    shape: tuple[int, ...]
    offset: int


class BatchLayout(NamedTuple):
    """All that distinguishes batches apart from their values.

    Attributes:
        tensors: The tensors of the batch.
        byte_count: The length of the buffer.
        constants: The name and value of each graph-level attribute that is not a tensor.
    """

    tensors: tuple[TensorLayout, ...]
    byte_count: int
    constants: tuple[tuple[str, Any], ...]

    def view_buffer(self, buffer: Tensor) -> HeteroData:
        """Return a batch whose tensors are views of the uint8 `buffer`."""
        batch = HeteroData(dict(self.constants))
        for node_type, name, dtype, shape, offset in self.tensors:
            store = batch if node_type is None else batch[node_type]
            store[name] = buffer[offset : offset + math.prod(shape) * dtype.itemsize].view(dtype).view(shape)
        return batch


class FlatBatch(NamedTuple):
    """A batch on the host.

    Attributes:
        layout: The layout of `buffer`.
        buffer: The uint8 values.
        row_count: The number of rows of `y` without padding.
        has_static_shapes: Whether it is padded, and a step's shapes depend only on `layout`.
    """

    layout: BatchLayout
    buffer: Tensor
    row_count: int
    has_static_shapes: bool

    def to_graph(self, device: torch.device | str) -> HeteroData:
        """Return the batch on `device`, without waiting for the copy."""
        return self.layout.view_buffer(self.buffer.to(device, non_blocking=True))


def compute_layout(batch: HeteroData) -> BatchLayout:
    """Return the layout of the graph-level attributes and the node tensors of `batch`."""
    tensors = []
    offset = 0
    for node_type, store in [(None, batch.stores[0]), *batch.node_items()]:
        for name, values in store.items():
            if isinstance(values, Tensor):
                tensors.append(TensorLayout(node_type, name, values.dtype, tuple(values.shape), offset))
                offset += math.ceil(values.nbytes / ALIGNMENT_BYTES) * ALIGNMENT_BYTES
    constants = tuple(item for item in batch.stores[0].items() if not isinstance(item[1], Tensor))
    return BatchLayout(tuple(tensors), offset, constants)


def write_batch(batch: HeteroData, layout: BatchLayout, buffer: Tensor) -> None:
    """Copy the tensors of `batch` into the uint8 `buffer`."""
    views = layout.view_buffer(buffer)
    for node_type, name, *_ in layout.tensors:
        source, target = (graph if node_type is None else graph[node_type] for graph in (batch, views))
        target[name].copy_(source[name])

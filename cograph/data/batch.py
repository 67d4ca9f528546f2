"""Building a PyG batch directly from packed columns, and keeping it separable after its nodes change.

PyG records the slice of each graph in private attributes of `Batch`, which only this module writes. If a PyG
release renames them, the graphs are collated again by PyG itself, which is slower.
"""

from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Batch, HeteroData

from cograph.data.graph import POINT, get_batch_index, get_graph_attributes
from cograph.data.points import Points
from cograph.data.queries import QUERY, QueryTimes
from cograph.ops import compute_tie_tolerance

_BATCH_ATTRIBUTES = ("batch", "ptr")  # node attributes that collation adds


def to_batch(points: Points, **graph_attributes: Tensor | None) -> Batch:
    """Build the batch that `Batch.from_data_list` would, without a Python loop over the observations.

    Each of `graph_attributes` has one row per observation. Those that are None are skipped.
    """
    first_time, last_time = points.get_time_bounds()
    tolerance = compute_tie_tolerance(np.maximum(abs(first_time), abs(last_time)), torch.float64)
    graph_attributes = {"tolerance": torch.from_numpy(tolerance)} | graph_attributes
    batch = Batch.from_data_list([HeteroData()])
    batch[POINT].update(get_point_tensors(points))
    get_graph_attributes(batch).update(_drop_none(graph_attributes))
    batch._num_graphs = len(first_time)
    return update_batch_slices(batch)


def get_point_tensors(points: Points) -> dict[str, Tensor]:
    """Return the attributes of the `"point"` nodes of a batch."""
    columns = {
        "x": points.value.astype(np.float32).reshape(-1, 1),
        "time": points.time,
        "variate": points.variate.astype(np.int64),
        "batch": points.observation,
        "ptr": points.ptr,
    }
    if points.features is not None:
        columns["features"] = points.features.astype(np.float32, copy=False)
    return {name: torch.from_numpy(column) for name, column in columns.items()}


def add_query_nodes(batch: Batch, queries: QueryTimes, **query_attributes: Tensor | None) -> Batch:
    """Add a `"query"` node to `batch` for each of `queries`, which are sorted by observation and time."""
    store = batch[QUERY]
    store.time = torch.from_numpy(queries.time)
    store.batch = torch.from_numpy(queries.observation)
    store.num_nodes = len(queries.time)
    if queries.start is not None:
        store.start_time = torch.from_numpy(queries.start)
    store.update(_drop_none(query_attributes))
    return update_batch_slices(batch, QUERY)


def make_empty_batch(template: HeteroData) -> Batch:
    """Return a batch of zero graphs that has the attributes of `template`."""
    batch = Batch.from_data_list([template])
    for store in batch.stores:
        for name, values in list(store.items()):
            if isinstance(values, Tensor):
                length = 1 if name == "ptr" else 0
                store[name] = values.narrow(batch.__cat_dim__(name, values, store), 0, length)
    batch._num_graphs = 0
    return batch


def update_batch_slices(batch: HeteroData, node_type: str = POINT) -> HeteroData:
    """Recompute the slice of each graph, which `to_data_list` needs after nodes or attributes change.

    `batch` may be modified in place. A graph that is not a `Batch` is returned unchanged.
    """
    if not isinstance(batch, Batch):
        return batch
    if not _has_private_batch_attributes():
        return _recollate_batch(batch)
    nodes = batch[node_type]
    graph_ptr = torch.arange(batch.num_graphs + 1)
    # Derived from the batch vector, since PyG's `subgraph` does not update `ptr`.
    nodes.ptr = torch.searchsorted(nodes.batch.contiguous(), graph_ptr.to(nodes.batch.device))
    node_ptr = nodes.ptr.cpu()
    zero_increments = torch.zeros_like(graph_ptr[1:])
    if "num_nodes" in nodes:
        nodes._num_nodes = node_ptr.diff().tolist()

    slices = dict(batch._slice_dict)
    increments = dict(batch._inc_dict)
    for name, values in get_graph_attributes(batch).items():
        if name not in slices and _has_row_count(values, len(zero_increments)):
            slices[name] = graph_ptr
            increments[name] = zero_increments

    node_attributes = [name for name in nodes.node_attrs() if name not in _BATCH_ATTRIBUTES]
    existing_slices = {name: ptr for name, ptr in slices.get(node_type, {}).items() if name in nodes}
    slices[node_type] = existing_slices | dict.fromkeys(node_attributes, node_ptr)
    increments[node_type] = dict.fromkeys(node_attributes, zero_increments) | increments.get(node_type, {})

    for edge_type, edges in batch.edge_items():
        if "edge_index" not in edges:  # indexing a `HeteroData` by an edge type creates an empty store
            slices.setdefault(edge_type, {})
            continue
        source_type, _, target_type = edge_type
        source = batch[source_type]
        target = batch[target_type]
        # Edges never cross graphs, and are grouped by graph.
        edge_ptr = torch.searchsorted(target.batch[edges.edge_index[1]].cpu(), graph_ptr)
        node_offsets = torch.stack([source.ptr[:-1], target.ptr[:-1]], dim=1).unsqueeze(2).cpu()
        slices[edge_type] = dict.fromkeys(edges.edge_attrs(), edge_ptr)
        increments[edge_type] = dict.fromkeys(edges.edge_attrs(), zero_increments)
        increments[edge_type]["edge_index"] = node_offsets
    batch._slice_dict = slices
    batch._inc_dict = increments
    return batch


def _drop_none(attributes: dict[str, Tensor | None]) -> dict[str, Tensor]:
    return {name: values for name, values in attributes.items() if values is not None}


def _has_row_count(values: object, row_count: int) -> bool:
    return isinstance(values, Tensor) and values.shape[:1] == (row_count,)


@cache
def _has_private_batch_attributes() -> bool:
    """Return whether the installed PyG uses the private attributes that this module writes."""
    attributes = vars(get_graph_attributes(Batch.from_data_list([HeteroData()])))
    return attributes.keys() >= {"_num_graphs", "_slice_dict", "_inc_dict"}


def _recollate_batch(batch: Batch) -> Batch:
    """Split `batch` into graphs and collate them again, using only PyG's public API."""
    _, num_graphs = get_batch_index(batch)
    if not num_graphs:
        return batch
    attributes = get_graph_attributes(batch)
    batch_vectors = {node_type: store.batch for node_type, store in batch.node_items() if "batch" in store}
    per_graph_names = [name for name, values in attributes.items() if _has_row_count(values, num_graphs)]
    graphs = []
    for index in range(num_graphs):
        graph = HeteroData({name: attributes[name][index : index + 1] for name in per_graph_names})
        subgraph = batch.subgraph({node_type: vector == index for node_type, vector in batch_vectors.items()})
        for key, store in [*subgraph.node_items(), *subgraph.edge_items()]:
            graph[key].update({name: store[name] for name in store if name not in _BATCH_ATTRIBUTES})
        graphs.append(graph)
    collated = Batch.from_data_list(graphs)
    shared_attributes = {name: attributes[name] for name in attributes if name not in per_graph_names}
    get_graph_attributes(collated).update(shared_attributes)
    return collated

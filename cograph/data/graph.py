"""The heterogeneous graph of one observation, and accessors that also work on a batch."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Batch, HeteroData
from torch_geometric.data.storage import BaseStorage, NodeStorage

from cograph.data.memo import cache_per_forward
from cograph.errors import InputError
from cograph.ops import compute_tie_tolerance
from cograph.utils.pyg_patch import patch_pyg

patch_pyg()  # every package that uses PyG imports this module

POINT = "point"
"""The node type of a measurement. All variates share it."""

INTRA = (POINT, "intra", POINT)
"""The edge type that connects points of the same variate."""

INTER = (POINT, "inter", POINT)
"""The edge type that connects points that are close in time, across all variates."""


def to_graph(
    time: Any, variate: Any, value: Any, static: Any = None, y: Any = None, features: Any = None
) -> HeteroData:
    """Build the graph of one observation, with one `"point"` node per measurement.

    Points keep their input order and are not standardised. The graph has no edges: layers derive the
    neighbours from the times, by the rule that `cograph.transforms.TimeGraph` sets.

    Args:
        time: `[num_points]` times, in any unit. Each argument may be a list, an array or a tensor.
        variate: `[num_points]` integer variate codes, starting at 0.
        value: `[num_points]` or `[num_points, 1]` measurements.
        static: `[num_static]` features of the whole observation.
        y: The target, a scalar or `[num_targets]`. Floats become float32, unless `y` is a tensor.
        features: `[num_points]` or `[num_points, num_features]` further inputs, with NaN for missing values.
            They become the points' float32 `features`, which `CoFormer` takes with `feature_channels`.

    Returns:
        A graph whose `"point"` nodes have `x` (`[num_points, 1]` float32), `time` (`[num_points]` float64)
        and `variate` (`[num_points]` int64). The graph-level attributes are `static` (`[1, num_static]`),
        `y` (`[1]` or `[1, num_targets]`) and `tolerance` (`[1]`), the largest time difference that
        rounding alone can cause.

    Raises:
        InputError: If an argument is not numeric, the lengths differ, a variate code is negative or not an
            integer, a time is not finite, or a value is not finite in float32.

    Example:
        >>> import cograph
        >>> graph = cograph.to_graph(time=[0.0, 0.5, 2.0], variate=[0, 1, 0], value=[0.3, -1.2, 0.8], y=1)
        >>> graph["point"].x.shape
        torch.Size([3, 1])
        >>> graph["point"].variate, graph.y
        (tensor([0, 1, 0]), tensor([1]))
    """
    time = _to_tensor("time", time)
    variate = _to_tensor("variate", variate)
    value = _to_tensor("value", value).float()
    if time.dim() != 1 or variate.shape != time.shape or value.shape not in (time.shape, (len(time), 1)):
        shapes = ", ".join(str(list(column.shape)) for column in (time, variate, value))
        raise InputError(f"time, variate and value need one entry for each point; their shapes are {shapes}.")
    if len(variate) and (variate.is_floating_point() or variate.long().min() < 0):
        raise InputError("variate must contain integer codes from 0. For named variates, use cograph.read.")
    if not (time.isfinite().all() and value.isfinite().all()):
        raise InputError(
            "time and value must be finite, and value must fit in float32. Omit points that are missing."
        )

    graph = HeteroData()
    points = graph[POINT]
    points.x = value.reshape(-1, 1)
    points.time = time.double()
    points.variate = variate.long()
    max_abs_time = points.time.abs().max() if len(time) else points.time.new_zeros(())
    graph.tolerance = compute_tie_tolerance(max_abs_time, time.dtype).reshape(1)
    if features is not None:
        points.features = _to_feature_matrix(features, len(time))
    if static is not None:
        graph.static = _to_tensor("static", static).float().reshape(1, -1)
    if y is not None:
        target = _to_tensor("y", y)
        if target.is_floating_point() and not isinstance(y, Tensor):
            target = target.float()
        graph.y = target.reshape(1) if target.numel() == 1 else target.reshape(1, -1)
    return graph


def _to_feature_matrix(features: Any, num_points: int) -> Tensor:
    matrix = _to_tensor("features", features).float()
    if matrix.dim() not in (1, 2) or len(matrix) != num_points:
        raise InputError(f"features needs one row for each of {num_points} points; got {list(matrix.shape)}.")
    if matrix.isinf().any():
        raise InputError("features must fit in float32. Use NaN for a missing value.")
    return matrix.unsqueeze(1) if matrix.dim() == 1 else matrix


def _to_tensor(name: str, values: Any) -> Tensor:
    if isinstance(values, Tensor):
        return values
    array = np.asarray(values)  # unlike torch, NumPy keeps a list of Python floats in float64
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} must be numeric; got {array.dtype}. For names or dates, use cograph.read.")
    return torch.from_numpy(array.copy())


def get_graph_attributes(graph: HeteroData) -> BaseStorage:
    """Return the store of graph-level attributes. `name in graph` would also search nodes and edges."""
    return graph.stores[0]


def get_point_store(graph: HeteroData, check_x: bool = False) -> NodeStorage:
    """Return `graph["point"]` after validating its `time` and `variate`, and optionally its `x`."""
    points = dict(graph.node_items()).get(POINT) if isinstance(graph, HeteroData) else None
    if points is None or "time" not in points or "variate" not in points:
        raise InputError(
            f"Expected a HeteroData whose {POINT!r} nodes have a time and a variate, but this "
            f"{type(graph).__name__} has none. Build it with cograph.to_graph, and batch it with a loader."
        )
    time = points.time
    variate = points.variate
    if time.dim() != 1 or variate.shape != time.shape or variate.is_floating_point():
        raise InputError(
            f"Points need [N] times and [N] integer variate codes; got {list(time.shape)} times and "
            f"{list(variate.shape)} codes of {variate.dtype}. Build the graph with cograph.to_graph."
        )
    if check_x and ("x" not in points or points.x.shape != (time.size(0), 1)):
        actual = list(points.x.shape) if "x" in points else "missing"
        raise InputError(
            f"x must be [{time.size(0)}, 1], one measurement for each point, but it is {actual}."
        )
    return points


@cache_per_forward
def get_batch_index(graph: HeteroData) -> tuple[Tensor, int]:
    """Return the `[num_points]` batch vector and the number of graphs, including those with no points."""
    points = get_point_store(graph)
    if "batch" not in points:
        if isinstance(graph, Batch):
            raise InputError(
                "PyG could not count the points of this batch. Set x or num_nodes on each graph's points."
            )
        return torch.zeros_like(points.variate, dtype=torch.long), 1
    num_graphs = graph.tolerance.size(0) if "tolerance" in get_graph_attributes(graph) else graph.num_graphs
    return points.batch, num_graphs

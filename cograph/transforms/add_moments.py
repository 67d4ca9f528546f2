"""The transform that adds a regular time grid and its relations to a graph."""

import math
from dataclasses import dataclass
from numbers import Integral, Real

from torch import Tensor
from torch_geometric.data import Batch, HeteroData
from torch_geometric.transforms import BaseTransform
from torch_geometric.typing import EdgeType

from cograph.data import MOMENT, MOMENT_LAG, POINT_LAG, READ, moments_of, readings_of, series_of
from cograph.data.batch import update_batch_slices
from cograph.errors import InputError
from cograph.ops import resampling_to_edges, segments_to_edges


@dataclass(eq=False)
class AddMoments(BaseTransform):
    """Add a regular time grid as the node type `"moment"`, with explicit edges for `ReadConv` and `LagConv`.

    The `M` grid nodes have a `time`, `[M]`, and their coverage as `x`, `[M, 2 * num_variates]`.

    | Relation | Edges | Attributes |
    |---|---|---|
    | `READ` | From points to grid nodes | `edge_weight`, and the point's variate as `edge_type` |
    | `POINT_LAG` | Between the points of a series | The source's position in the window as `edge_type` |
    | `MOMENT_LAG` | Between grid nodes | The source's position in the window as `edge_type` |

    The result does not follow later changes to the points or the rule, so apply this transform last.

    Args:
        num_variates: The number of variates.
        step: The time between grid nodes. The time between consecutive points counts as at most 32 steps.
        count: If given, the step is scaled so that each non-causal observation has this many grid nodes.
        window: The number of nodes that a lag relation connects to each node, including itself.

    Raises:
        InputError: If `num_variates`, `count` or `window` is not an integer of at least 1, or `step` is not
            a finite positive number.

    Example:
        >>> from cograph import to_graph
        >>> graph = to_graph(time=[0.0, 0.5, 2.0], variate=[0, 1, 0], value=[0.3, -1.2, 0.8])
        >>> AddMoments(num_variates=2, step=1.0)(graph)["moment"].time.tolist()
        [0.0, 1.0, 2.0]
    """

    num_variates: int
    step: float = 1.0
    count: int | None = None
    window: int = 5

    def __post_init__(self) -> None:
        _check_positive_integer("num_variates", self.num_variates)
        _check_positive_integer("window", self.window)
        if self.count is not None:
            _check_positive_integer("count", self.count)
        if not (isinstance(self.step, Real) and 0 < self.step < math.inf):
            raise InputError(f"step must be a finite number above 0, not {self.step!r}.")

    def forward(self, data: HeteroData) -> HeteroData:
        """Add the grid nodes and the three relations to `data`, a graph or a batch, and return it."""
        series = series_of(data, self.num_variates)
        grid = moments_of(data, self.step, self.count)
        interpolation = readings_of(data, series, grid)
        data[MOMENT].x = interpolation.coverage()
        data[MOMENT].time = grid.time

        # The operators index the points in `series.order`, and the graph in its own order.
        interpolation_edges, variate, weight = resampling_to_edges(interpolation)
        interpolation_edges[0] = series.order[interpolation_edges[0]]
        _set_sorted_edges(data, READ, interpolation_edges, edge_type=variate, edge_weight=weight)
        lag_edges, window_position = segments_to_edges(series.segments, self.window)
        _set_sorted_edges(data, POINT_LAG, series.order[lag_edges], edge_type=window_position)
        data[MOMENT_LAG].edge_index, data[MOMENT_LAG].edge_type = segments_to_edges(grid.runs, self.window)

        if isinstance(data, Batch):
            data[MOMENT].batch = grid.runs.segment_index
        return update_batch_slices(data, MOMENT)


def _set_sorted_edges(data: HeteroData, relation: EdgeType, edge_index: Tensor, **attributes: Tensor) -> None:
    """Store `edge_index` and its `[E]` attributes in `data[relation]`, sorted by target."""
    by_target = edge_index[1].argsort(stable=True)
    data[relation].edge_index = edge_index[:, by_target]
    data[relation].update({name: values[by_target] for name, values in attributes.items()})


def _check_positive_integer(name: str, value: object) -> None:
    if not (isinstance(value, Integral) and int(value) >= 1):
        raise InputError(f"{name} must be an integer of at least 1, not {value!r}.")

"""The `CausalState` of the running forward pass, as the layers read and write it.

A layer looks back in time through a few functions, each of which asks `get_state_carry` for the state. So a
network is written once, and without a state none of this runs. A tensor's key counts the calls before it,
so a change to the order of those calls changes the layout of a stream's stored state.
"""

from collections import Counter
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from cograph.data.causal_state import CausalState
from cograph.data.graph import get_batch_index
from cograph.data.memo import with_forward_cache
from cograph.data.neighbors import get_causal_mask, get_intra_order, get_time_tolerance, ranges_of
from cograph.data.series import series_of
from cograph.errors import InputError

_state_carry: ContextVar["StateCarry | None"] = ContextVar("cograph state carry", default=None)


class StateCarry:
    """The initial and the final state of one pass over `N` new points, in `S` series of `G` graphs.

    The *extended rows* of a pass are those of its points in `series.order`, and then one for each series,
    which holds its last earlier point, or zeros.

    Attributes:
        graph: The new points.
        series: Their series.
        previous_rows: `[N]` the extended row before each point.
        row_time: `[N + S]` the time of each extended row.
        is_point: `[N + S]` whether an extended row holds a point.
        first_time: `[G]` the time of each graph's first point, or infinity.
        initial_end_time: `[G]` the time of each graph's last earlier point, or minus infinity.
    """

    def __init__(self, graph: HeteroData, num_variates: int, initial_state: CausalState | None) -> None:
        _, self.num_graphs = get_batch_index(graph)
        self.graph = graph
        self.series = series_of(graph, num_variates, get_intra_order(ranges_of(graph)))
        self._initial_state = initial_state
        self._check_graph()
        self._final_tensors: dict[str, Tensor] = {}
        self._final_row_counts: dict[str, Tensor] = {}
        self._call_counts: Counter[str] = Counter()

        time = self.series.time
        segments = self.series.segments
        self.num_points = time.size(0)
        self.num_series = self.num_graphs * num_variates
        self.previous_rows = segments.find_previous_rows()
        self._last_rows = segments.find_last_rows()
        self.row_time = self.extend_rows("time", time)
        self.is_point = self.extend_rows("is_point", torch.ones_like(time, dtype=torch.bool))
        earlier_time = self.row_time.where(self.is_point, -torch.inf)[self.num_points :]
        self.initial_end_time = earlier_time.view(self.num_graphs, num_variates).amax(1)

        graph_index = segments.segment_index // num_variates
        earlier_first_time = self.read_tensor("first_time", time, self.num_graphs)
        self.first_time = earlier_first_time.where(self.initial_end_time > -torch.inf, torch.inf)
        self.first_time = self.first_time.scatter_reduce(0, graph_index, time, "amin")
        self.write_tensor("first_time", self.first_time)
        min_time = self.initial_end_time + get_time_tolerance(graph)
        if time.is_cpu and (time <= min_time.index_select(0, graph_index)).any():
            raise InputError(
                "Each point must be later than all points of its graph in initial_state, since points at one "
                "time attend to each other. Continue from an earlier state, with all points after it."
            )

    def allocate_key(self, name: str) -> str:
        """Return the key of the next tensor of the kind `name`."""
        self._call_counts[name] += 1
        return f"{name}.{self._call_counts[name]}"

    def read_tensor(self, key: str, like: Tensor, *shape: int) -> Tensor:
        """Return the initial tensor `key`, or without a state zeros, with the dtype and device of `like`.

        Raises:
            InputError: If the initial state has no such tensor of this `shape`.
        """
        if self._initial_state is None:
            return like.new_zeros(shape)
        tensor = self._initial_state.tensors.get(key)
        if tensor is None or tensor.shape != shape:
            raise InputError(
                f"initial_state has no tensor {key!r} of shape {list(shape)}. Pass a state of this model."
            )
        return tensor if tensor.dtype == like.dtype else tensor.to(like.dtype)

    def write_tensor(self, key: str, tensor: Tensor, row_counts: Tensor | None = None) -> None:
        """Set the final tensor `key`. `row_counts` is needed if the graphs differ in their number of rows."""
        self._final_tensors[key] = tensor
        if row_counts is not None:
            self._final_row_counts[key] = row_counts

    def extend_rows(self, name: str, x: Tensor) -> Tensor:
        """Return the extended rows of `x`, `[N, ...]`, and keep each series' last row for the next pass."""
        key = self.allocate_key(name)
        rows = torch.cat([x, self.read_tensor(key, x, self.num_series, *x.shape[1:])])
        self.write_tensor(key, rows.index_select(0, self._last_rows))
        return rows

    def get_earlier_rows(self, graph_index: Tensor, variates: Tensor | None = None) -> Tensor:
        """Return the extended row of the last earlier point of `variates` in each graph, `[M, variates]`."""
        num_variates = self.series.num_variates
        if variates is None:
            variates = torch.arange(num_variates, device=graph_index.device)
        return (graph_index * num_variates + self.num_points).unsqueeze(1) + variates

    def build_final_state(self) -> CausalState:
        """Return the state after the pass, or raise `InputError` if the initial one had further tensors."""
        if self._initial_state is not None and len(self._initial_state.tensors) > len(self._final_tensors):
            raise InputError("initial_state has tensors that no layer reads. Pass a state of this model.")
        return CausalState(self.num_graphs, dict(self._final_tensors), dict(self._final_row_counts))

    def _check_graph(self) -> None:
        state = self._initial_state
        if state is not None and state.num_graphs != self.num_graphs:
            raise InputError(
                f"initial_state has {state.num_graphs} graphs, and the batch has {self.num_graphs}. Align "
                "them with CausalState.select or CausalState.concatenate."
            )
        if any("edge_index" in store for store in self.graph.edge_stores):
            raise InputError("Explicit edges cannot reach the points of a state. Use TimeGraph(edges=False).")
        is_causal = get_causal_mask(self.graph)
        if is_causal.is_cpu and not is_causal.all():
            raise InputError("A state requires a causal rule. Apply TimeGraph(causal=True) to the graph.")


def get_state_carry() -> StateCarry | None:
    """Return the carry of the running pass, or None if the pass has no state."""
    return None if torch.compiler.is_compiling() else _state_carry.get()


@with_forward_cache
def run_with_state(
    function: Callable[[HeteroData], Tensor],
    graph: HeteroData,
    num_variates: int,
    initial_state: CausalState | None = None,
    output_final_state: bool = True,
) -> Any:
    """Return `function(graph)`, whose layers continue from `initial_state`, and optionally the next state."""
    carry = StateCarry(graph, num_variates, initial_state)
    token = _state_carry.set(carry)
    try:
        out = function(graph)
    finally:
        _state_carry.reset(token)
    final_state = carry.build_final_state()
    return (out, final_state) if output_final_state else out

"""Attention from new points to those whose keys and values a `CausalState` holds."""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.typing import EdgeType

from cograph.data.causal_state import expand_row_spans
from cograph.data.graph import INTRA
from cograph.data.memo import cache_per_forward
from cograph.data.neighbors import Relation, get_neighbor_rule, get_time_tolerance
from cograph.data.state_carry import StateCarry, get_state_carry
from cograph.ops import Ranges, attend, find_neighbors


class _Neighborhoods(NamedTuple):
    """One relation over `N` new rows, in series order, and the `M` rows of the initial state after them."""

    ranges: Ranges  # of all `N + M` rows
    kept_rows: Tensor  # those that a later point can reach, sorted by graph
    kept_counts: Tensor  # [G]


class PastWindow(NamedTuple):
    """The relation of one attention layer in a pass with a state. The layer takes it in place of `Ranges`."""

    carry: StateCarry
    key: str
    ranges: Ranges  # from the new rows, to those and the earlier ones
    num_earlier_rows: int
    kept_rows: Tensor
    kept_counts: Tensor
    is_graph_order: bool = False  # whether the layer's rows are in the graph's order, not in series order

    def attend(self, query: Tensor, key_value: Tensor) -> Tensor:
        """Attend from `[N, ..., H, D]` queries, given the new points' `[N, ..., 2, H, D]` keys and values.

        The result has a row for each entry of the leading dimensions, as `ranges` has.
        """
        series = self.carry.series
        if self.is_graph_order:
            query = query.index_select(0, series.order)
            key_value = key_value.index_select(0, series.order)
        earlier = self.carry.read_tensor(self.key, key_value, self.num_earlier_rows, *key_value.shape[1:])
        key_value = torch.cat([key_value, earlier])
        self.carry.write_tensor(self.key, key_value.index_select(0, self.kept_rows), self.kept_counts)
        key, value = key_value.flatten(0, -4).unbind(1)
        out = attend(query.flatten(0, -3), key, value, self.ranges)
        return series.restore_order(out) if self.is_graph_order else out


def continue_relation(neighbors: Relation, relation: EdgeType) -> Relation | PastWindow:
    """Return `neighbors` for the next attention layer, or in a pass with a state their `PastWindow`."""
    carry = get_state_carry()
    return neighbors if carry is None else open_past_window(carry, relation)._replace(is_graph_order=True)


def open_past_window(
    carry: StateCarry,
    relation: EdgeType,
    split_ranges: Callable[[Ranges, int], Ranges] | None = None,
    radius: int = 0,
) -> PastWindow:
    """Return the window of the next attention layer, whose rows are in `carry.series.order`.

    Args:
        carry: The state of the pass.
        relation: `INTRA` or `INTER`.
        split_ranges: Maps the ranges of the points to those of a layer with several rows for each point.
        radius: The second argument of `split_ranges`.
    """
    neighborhoods = _find_neighborhoods(carry, relation == INTRA)
    ranges = _select_new_queries(neighborhoods.ranges, carry.num_points, split_ranges, radius)
    num_earlier_rows = neighborhoods.ranges.start.size(0) - carry.num_points
    key = carry.allocate_key(f"{relation[1]}.key_value")
    return PastWindow(carry, key, ranges, num_earlier_rows, *neighborhoods[1:])


@cache_per_forward
def _select_new_queries(
    ranges: Ranges, num_points: int, split_ranges: Callable[[Ranges, int], Ranges] | None, radius: int
) -> Ranges:
    num_rows = ranges.start.size(0)
    if split_ranges is not None:
        ranges = split_ranges(ranges, radius)
    rows_per_point = ranges.start.size(0) // max(num_rows, 1)
    start, stop, order, _ = ranges
    assert order is not None
    positions = (order < rows_per_point * num_points).nonzero().squeeze(1)
    return Ranges(start.take(positions), stop.take(positions), order.take(positions), order)


@cache_per_forward
def _find_neighborhoods(carry: StateCarry, is_intra: bool) -> _Neighborhoods:
    """Search the new and the earlier points of each segment, which is a series or else a graph."""
    series = carry.series
    name = "intra" if is_intra else "inter"
    segments_per_graph = series.num_variates if is_intra else 1
    new_ptr = series.segments.ptr[:: series.num_variates // segments_per_graph]
    new_counts = new_ptr.diff()
    new_rows = torch.arange(carry.num_points, device=new_ptr.device)
    if not is_intra:  # simultaneous points stay sorted by variate
        new_rows = series.time.argsort(stable=True)
        graph_index = series.segments.segment_index.index_select(0, new_rows) // series.num_variates
        new_rows = new_rows.index_select(0, graph_index.argsort(stable=True))

    earlier_counts = carry.read_tensor(f"{name}.count", new_counts, new_counts.size(0))
    counts = earlier_counts + new_counts
    stop = counts.cumsum(0)
    earlier_positions = expand_row_spans(stop - new_counts, earlier_counts)
    earlier_time = carry.read_tensor(f"{name}.time", series.time, earlier_positions.size(0))
    time = torch.cat([series.time, earlier_time])
    order = torch.empty_like(time, dtype=torch.long)
    order.index_copy_(0, expand_row_spans(stop, new_counts), new_rows)
    order.index_copy_(0, earlier_positions, torch.arange(carry.num_points, time.size(0), device=time.device))

    # With each segment as an observation of one variate, the search has nothing to sort.
    intra_ranges, inter_ranges = find_neighbors(
        time.index_select(0, order),
        torch.zeros_like(order),
        torch.repeat_interleave(counts),
        get_time_tolerance(carry.graph).repeat_interleave(segments_per_graph),
        get_neighbor_rule(carry.graph).repeat_interleave(segments_per_graph, dim=0),
    )
    ranges = intra_ranges if is_intra else inter_ranges

    # Ranges never decrease, so no later point reaches before the range of its segment's last point.
    last_start = F.pad(ranges.start, (1, 0)).index_select(0, stop)
    kept_counts = (stop - last_start).minimum(counts)
    kept_rows = order.index_select(0, expand_row_spans(stop, kept_counts))
    graph_counts = kept_counts.view(carry.num_graphs, segments_per_graph).sum(1)
    carry.write_tensor(f"{name}.count", kept_counts)
    carry.write_tensor(f"{name}.time", time.index_select(0, kept_rows), graph_counts)
    return _Neighborhoods(Ranges(ranges.start, ranges.stop, order, order), kept_rows, graph_counts)

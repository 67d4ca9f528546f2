"""Plot of one observation's graph."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from torch_geometric.data import HeteroData

from cograph.data import INTER, INTRA, POINT, Relation, get_batch_index, relations
from cograph.errors import InputError
from cograph.ops import Ranges, ranges_to_edges
from cograph.report import style
from cograph.report.downsampling import downsample_uniform
from cograph.report.figures import create_figure, style_axes
from cograph.report.formatting import format_name

MAX_POINTS = 3_000  # the nearest in time to the focus
MAX_EDGES = 1_500  # of each relation; more would be illegible
MAX_VARIATE_TICKS = 40
# Each relation's colour and arc height. Intra edges stay within one row, and would overlap if straight.
EDGE_STYLES = ((INTRA, style.ORANGE, 0.4), (INTER, style.BLUE, 0.0))


def plot_graph(graph: HeteroData, variates: Sequence[Any] | None = None, focus: int | None = None) -> Figure:
    """Plot an observation's points by variate and time, with the intra and inter edges into one point.

    The other edges of a relation are drawn faintly if it has at most 1,500. A large graph shows the 3,000
    points that are nearest in time to `focus`.

    Args:
        graph: One observation, such as `data[3]`, before or after `TimeGraph`.
        variates: The name of each variate code, such as `data.variates`. The default shows the codes.
        focus: The index of the point whose incoming edges are highlighted. The default is the point at the
            median time.

    Returns:
        A figure that is not registered with pyplot.

    Raises:
        InputError: If `graph` is not one observation with at least one point, if `focus` is out of range, or
            if `variates` is too short.

    Example:
        >>> from cograph import Observations
        >>> data = Observations.from_dense([[[70.0, 36.5], [80.0, 37.0]]], variates=["pulse", "temperature"])
        >>> plot_graph(data[0], data.variates).axes[0].get_xlabel()
        'time (4 points)'
    """
    time = graph[POINT].time.cpu().numpy()
    variate = graph[POINT].variate.cpu().numpy()
    point_count = len(time)
    _, observation_count = get_batch_index(graph)
    if observation_count != 1 or not point_count:
        raise InputError(
            "`graph` must be one observation with at least one point, such as data[0]; got "
            f"{observation_count} observations with {point_count} points."
        )
    if focus is None:
        focus = int(time.argsort(kind="stable")[point_count // 2])
    if not 0 <= focus < point_count:
        raise InputError(f"`focus` must be a point index from 0 to {point_count - 1}; got {focus}.")
    codes, row_index = np.unique(variate, return_inverse=True)
    if variates is not None and len(variates) <= codes[-1]:
        raise InputError(
            f"`variates` has {len(variates)} names, but `graph` has variate codes up to {codes[-1]}."
        )
    coordinates = np.column_stack([time, row_index])
    plotted_index = np.abs(time - time[focus]).argsort()[:MAX_POINTS]
    plots_all_points = len(plotted_index) == point_count

    figure = create_figure(10, 1.6 + max(2, 0.24 * min(len(codes), MAX_VARIATE_TICKS)))
    axes = style_axes(figure.subplots())
    relations_by_type = relations(graph)
    for edge_type, color, arc_height in EDGE_STYLES:
        relation = relations_by_type[edge_type]
        if plots_all_points and _count_edges(relation) <= MAX_EDGES:
            arcs = _compute_arcs(coordinates, _get_edge_index(relation), arc_height)
            axes.add_collection(LineCollection(arcs, colors=color, linewidths=0.4, alpha=0.12))

        focus_edges = _get_edge_index(relation, target=focus)
        _, relation_name, _ = edge_type
        label = f"{focus_edges.shape[1]:,} {relation_name} neighbours"
        source, _ = focus_edges
        focus_edges = focus_edges[:, np.isin(source, plotted_index)]
        focus_edges = focus_edges[:, downsample_uniform(focus_edges.shape[1], MAX_EDGES)]
        arcs = _compute_arcs(coordinates, focus_edges, arc_height)
        axes.add_collection(LineCollection(arcs, colors=color, linewidths=0.9, alpha=0.8, label=label))

    marker_size = np.clip(3_000 / len(plotted_index), 3, 18)
    axes.scatter(
        time[plotted_index], row_index[plotted_index], marker_size, style.GRAY, linewidths=0, zorder=3
    )
    axes.scatter(
        time[focus], row_index[focus], 70, style.RED, edgecolors="white", zorder=4, label=f"point {focus}"
    )

    ticks = downsample_uniform(len(codes), MAX_VARIATE_TICKS)
    tick_labels = [format_name(code if variates is None else variates[code]) for code in codes[ticks]]
    axes.set_yticks(ticks, tick_labels, **style.LITERAL_TEXT)
    axes.set_ylim(len(codes) - 0.4, -0.6)
    prefix = "" if plots_all_points else f"the nearest {len(plotted_index):,} of "
    axes.set_xlabel(f"time ({prefix}{point_count:,} points)", fontsize=9)
    figure.legend(loc="outside upper center", ncols=3, frameon=False, fontsize=9)
    return figure


def _count_edges(relation: Relation) -> int:
    return int((relation.stop - relation.start).sum()) if isinstance(relation, Ranges) else relation.size(1)


def _get_edge_index(relation: Relation, target: int | None = None) -> np.ndarray:
    """Return all `[2, num_edges]` edges, or those into `target` without materialising the others."""
    if isinstance(relation, Ranges):
        start, stop, query_order, key_order = relation
        if target is not None:
            index = target if query_order is None else int((query_order == target).nonzero())
            relation = Ranges(start[[index]], stop[[index]], start.new_tensor([target]), key_order)
        relation = ranges_to_edges(relation)
    edge_index = relation.cpu().numpy()
    if target is None:
        return edge_index
    _, targets = edge_index
    return edge_index[:, targets == target]


def _compute_arcs(coordinates: np.ndarray, edge_index: np.ndarray, arc_height: float) -> list[np.ndarray]:
    """Return a `[17, 2]` polyline for each edge that is not a self-loop."""
    source, target = edge_index
    mask = source != target
    start = coordinates[source[mask], None]  # [num_edges, 1, 2]
    end = coordinates[target[mask], None]
    fraction = np.linspace(0, 1, 17)[:, None]
    return list(start + fraction * (end - start) - np.sin(np.pi * fraction) * [0, arc_height])

"""The graph of one observation, and data sets of many observations stored as packed columns."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cograph.data.batch import to_batch
    from cograph.data.excerpts import Excerpts, expand_queries
    from cograph.data.graph import INTER, INTRA, POINT, get_batch_index, get_point_store, to_graph
    from cograph.data.latest import LatestPoints, find_latest_at_queries, get_end_time
    from cograph.data.neighbors import (
        NeighborRule,
        Relation,
        get_causal_mask,
        get_intra_order,
        get_neighbor_rule,
        ranges_of,
        relations,
    )
    from cograph.data.observations import Observations
    from cograph.data.points import Points
    from cograph.data.queries import QUERY, QueryTimes
    from cograph.data.series import Series, series_of
    from cograph.data.time_grid import MOMENT, MOMENT_LAG, POINT_LAG, READ, moments_of, readings_of

__all__ = [
    "INTER",
    "INTRA",
    "MOMENT",
    "MOMENT_LAG",
    "POINT",
    "POINT_LAG",
    "QUERY",
    "READ",
    "Excerpts",
    "LatestPoints",
    "NeighborRule",
    "Observations",
    "Points",
    "QueryTimes",
    "Relation",
    "Series",
    "expand_queries",
    "find_latest_at_queries",
    "get_batch_index",
    "get_causal_mask",
    "get_end_time",
    "get_intra_order",
    "get_neighbor_rule",
    "get_point_store",
    "moments_of",
    "ranges_of",
    "readings_of",
    "relations",
    "series_of",
    "to_batch",
    "to_graph",
]

_NAMES_BY_MODULE = {
    "batch": ["to_batch"],
    "excerpts": ["Excerpts", "expand_queries"],
    "graph": ["INTER", "INTRA", "POINT", "get_batch_index", "get_point_store", "to_graph"],
    "latest": ["LatestPoints", "find_latest_at_queries", "get_end_time"],
    "neighbors": [
        "NeighborRule",
        "Relation",
        "get_causal_mask",
        "get_intra_order",
        "get_neighbor_rule",
        "ranges_of",
        "relations",
    ],
    "observations": ["Observations"],
    "points": ["Points"],
    "queries": ["QUERY", "QueryTimes"],
    "series": ["Series", "series_of"],
    "time_grid": ["MOMENT", "MOMENT_LAG", "POINT_LAG", "READ", "moments_of", "readings_of"],
}


def __getattr__(name: str) -> Any:
    # Names are imported on first use, because reading tables needs only the modules that do not import torch.
    for module, names in _NAMES_BY_MODULE.items():
        if name in names:
            globals()[name] = getattr(import_module(f"{__name__}.{module}"), name)
            return globals()[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__

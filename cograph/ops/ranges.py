"""A relation between points, stored as one range of keys for each query."""

from typing import NamedTuple

import torch
from torch import Tensor


class Ranges(NamedTuple):
    """The keys that each query attends to.

    Position `p` is row `query_order[p]` of the queries, and attends to rows `key_order[start[p]:stop[p]]` of
    the keys. All four tensors are int64. `start` and `stop` never decrease, so an empty range lies between
    the previous range and the next.

    Attributes:
        start: The first key position of each query position, shape `[Nq]`.
        stop: The exclusive end of each range, shape `[Nq]`.
        query_order: A permutation of the query rows, shape `[Nq]`, or None for the identity.
        key_order: A permutation of the key rows, shape `[Nk]`, or None for the identity.
    """

    start: Tensor
    stop: Tensor
    query_order: Tensor | None = None
    key_order: Tensor | None = None


def positions_to_rows(positions: Tensor, order: Tensor | None) -> Tensor:
    """Return `order[positions]`, where an `order` of None is the identity."""
    return positions if order is None else order[positions]


def ranges_to_edges(ranges: Ranges) -> Tensor:
    """Expand ranges to an explicit `edge_index`.

    Args:
        ranges: The relation to expand.

    Returns:
        The key rows (sources) and query rows (targets), shape `[2, E]`, sorted by query position.

    Example:
        >>> ranges_to_edges(Ranges(torch.tensor([0, 1]), torch.tensor([2, 3]))).tolist()
        [[0, 1, 1, 2], [0, 0, 1, 1]]
    """
    lengths = ranges.stop - ranges.start
    query = torch.repeat_interleave(lengths)
    edge_to_key_shift = ranges.stop - lengths.cumsum(0)
    key = torch.arange(query.size(0), device=query.device) + edge_to_key_shift[query]
    return torch.stack(
        [positions_to_rows(key, ranges.key_order), positions_to_rows(query, ranges.query_order)]
    )

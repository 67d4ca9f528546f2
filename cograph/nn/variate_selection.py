"""Lookups that involve only some variates, so that a query's cost does not depend on how many there are."""

import torch
import torch.nn.functional as F
from torch import Tensor

from cograph.data import Series


def select_series(series: Series, variates: Tensor) -> tuple[Series, Tensor]:
    """Restrict `series` to the sorted `[K]` `variates`, for `find_adjacent_points`.

    The points of other variates follow the last segment, so that no shape depends on the data.

    Returns:
        The series, and the `[N]` index in `series` of each of their points.
    """
    segments = series.segments
    is_selected = variates.new_zeros(series.num_variates).index_fill(0, variates, 1)
    rows = (1 - is_selected)[segments.segment_index % series.num_variates].argsort(stable=True)
    sizes = segments.ptr.diff().view(-1, series.num_variates).index_select(1, variates)
    ptr = F.pad(sizes.flatten().cumsum(0), (1, 0))
    positions = torch.arange(rows.size(0), device=rows.device)
    selected_segments = segments._replace(
        segment_index=torch.searchsorted(ptr, positions, right=True) - 1,
        ptr=ptr,
        causal=segments.causal.view(-1, series.num_variates).index_select(1, variates).flatten(),
    )
    return Series(series.order[rows], series.time[rows], selected_segments, variates.size(0)), rows


def find_own_points(series: Series, batch: Tensor, variate: Tensor, time: Tensor) -> list[Tensor]:
    """Return the latest point of each of `Q` queries' own variate, and the next point.

    Both are `[Q]` indices into `series.order`, or -1 where there is no such point.
    """
    # A point's segment and the rank of its time form one sorted integer key.
    sorted_time = series.time.sort().values
    stride = sorted_time.size(0) + 1
    keys = series.segments.segment_index * stride + torch.searchsorted(sorted_time, series.time, right=True)
    segment = batch * series.num_variates + variate
    query_keys = segment * stride + torch.searchsorted(sorted_time, time.double().contiguous(), right=True)
    next_point = torch.searchsorted(keys, query_keys, right=True)
    has_previous = next_point > series.segments.ptr[segment]
    has_next = next_point < series.segments.ptr[segment + 1]
    return [(next_point - 1).where(has_previous, -1), next_point.where(has_next, -1)]

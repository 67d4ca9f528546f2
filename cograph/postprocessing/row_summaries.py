"""Summaries of the inputs of each prediction, from which a regressor's post-processing learns."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.data import HeteroData

from cograph.data import POINT, Series, series_of
from cograph.data.chunked_batch import index_batch
from cograph.data.latest import find_latest_at_queries
from cograph.data.point_source import has_point_source
from cograph.data.points import expand_spans, split_into_chunks
from cograph.data.series import get_series_spans
from cograph.nn.chunk_quantiles import compute_series_medians
from cograph.nn.readout_inputs import get_query_static_features
from cograph.sampling.batch_source import BatchSource, get_query_spans

MAX_SAMPLE_POINTS = 4_000_000
MAX_SAMPLE_ROWS = 10_000
MAX_SAMPLE_CELLS = 2_000_000  # rows times variates
MAX_BATCH_POINTS = 200_000


class RowSummaries(NamedTuple):
    """What each of `Q` predictions can see of each of `V` variates. All are 0 for an absent variate.

    Attributes:
        level: `[Q, V]` the level of the latest point, as `compute_point_levels` defines it.
        count: `[Q, V]` the number of points.
        roughness: `[Q, V]` the mean absolute difference between consecutive values.
        age: `[Q, V]` the time since the latest point.
        static: `[Q, F]` the static features.
    """

    level: Tensor
    count: Tensor  # type: ignore[assignment]
    roughness: Tensor
    age: Tensor
    static: Tensor


def compute_point_levels(graph: HeteroData, series: Series, is_causal: bool) -> Tensor:
    """Return the `[N]` level of each point in `series.order`.

    The level is the median of the point's series, which one faulty value does not move. If `is_causal`, it is
    the point's own value, since the median depends on later points.
    """
    value = graph[POINT].x[:, 0].index_select(0, series.order)
    if is_causal:
        return value
    series_index, ptr, _ = series.segments
    if has_point_source(graph):
        return compute_series_medians(index_batch(graph, series.num_variates))[series_index]
    by_value = value.argsort(stable=True)
    sorted_value = value[by_value[series_index[by_value].argsort(stable=True)]]
    index_sum = (ptr[:-1] + ptr[1:] - 1)[series_index]
    return (sorted_value[index_sum // 2] + sorted_value[(index_sum + 1) // 2]) / 2


def summarize_rows(graph: HeteroData, num_variates: int, is_causal: bool) -> RowSummaries:
    """Summarise the points up to each query of a scaled batch, or else up to each observation's end."""
    series = series_of(graph, num_variates)
    latest = find_latest_at_queries(graph, series)
    is_present = latest.point >= 0
    start = get_series_spans(series)[0][latest.batch]
    count = (latest.point - start + 1) * is_present

    # The padding keeps the indices of an absent variate in bounds.
    value = F.pad(graph[POINT].x[:, 0].index_select(0, series.order), (1, 1))
    total_change = value.double().diff().abs().cumsum(0)
    roughness = (total_change[latest.point] - total_change[start]) / (count - 1).clamp(min=1)
    if has_point_source(graph):
        index = index_batch(graph, num_variates).index
        count = count.new_tensor(index.sizes).view_as(count)
        roughness = roughness.new_tensor(index.statistics.total_change) / (count - 1).clamp(min=1)
    level = F.pad(compute_point_levels(graph, series, is_causal), (0, 1))[latest.point]

    static = get_query_static_features(graph, latest.batch)
    roughness = roughness.float().where(is_present, 0)
    return RowSummaries(level, count.float(), roughness, latest.age.where(is_present, 0), static)


def summarize_sample(
    source: BatchSource, rows: np.ndarray, summarize: Callable[[HeteroData], RowSummaries]
) -> tuple[np.ndarray, RowSummaries]:
    """Summarise a seeded sample of bounded size.

    Args:
        source: The examples.
        rows: The sorted rows to sample from, of which there must be at least one.
        summarize: Returns the summaries of a batch.

    Returns:
        The sorted positions in `rows` of the sample, and its summaries.
    """
    rng = np.random.default_rng(0)
    start, stop = get_query_spans(source)
    row_example = stop.searchsorted(rows, "right")
    shuffled = rng.permutation(np.unique(row_example))
    sizes = source.sizes[shuffled]
    is_within_budget = sizes.cumsum() - sizes < MAX_SAMPLE_POINTS
    candidates = np.flatnonzero(np.isin(row_example, shuffled[is_within_budget]))
    max_rows = min(MAX_SAMPLE_ROWS, MAX_SAMPLE_CELLS // len(source.inputs.preprocessor.variates) + 1)
    positions = np.sort(rng.permutation(candidates)[:max_rows])

    examples = np.unique(row_example[positions])
    parts = []
    for chunk in split_into_chunks(source.sizes[examples], MAX_BATCH_POINTS):
        indices = examples[chunk]
        is_sampled = np.isin(expand_spans(start[indices], stop[indices]), rows[positions])
        summaries = summarize(source.build_batch(indices, rng))
        parts.append([column[torch.from_numpy(is_sampled)] for column in summaries])
    return positions, RowSummaries(*map(torch.cat, zip(*parts, strict=True)))

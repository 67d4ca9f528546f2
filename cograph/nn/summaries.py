"""Basic summary statistics of each series."""

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from cograph.data import POINT, get_batch_index, get_end_time
from cograph.data.memo import cache_per_forward
from cograph.nn.chunk_pass import get_chunk_pass
from cograph.ops import Ranges, range_summaries

VALUE_STATISTICS = ("mean", "std", "minimum", "maximum")
BASIC_SUMMARIES = (
    *VALUE_STATISTICS,
    "first",
    "last",
    "change",
    "oldest_age",
    "newest_age",
    "count",
    "present",
)
BASIC_SUMMARY_CHANNELS = len(BASIC_SUMMARIES)
OLDEST_AGE_COLUMN = BASIC_SUMMARIES.index("oldest_age")
PRESENT_COLUMN = BASIC_SUMMARIES.index("present")
COVERAGE_CHANNELS = 2


@cache_per_forward
def compute_point_ages(graph: HeteroData) -> Tensor:
    """Return the time from each point to the end of its observation, `[N]`."""
    points = graph[POINT]
    observation_index, _ = get_batch_index(graph)
    end_time = get_end_time(graph).index_select(0, observation_index)
    return (end_time - points.time).to(points.x.dtype)


@cache_per_forward
def compute_basic_summaries(graph: HeteroData, series_ranges: Ranges) -> Tensor:
    """Return the `BASIC_SUMMARIES` of each series, `[G * V, 11]`, with zeros for an empty series.

    The two ages and the count are on a log scale.
    """
    value = graph[POINT].x[:, 0]
    statistics = range_summaries(value, compute_point_ages(graph), series_ranges).to(value.dtype)
    value_statistics, first, last, ages = statistics.split([len(VALUE_STATISTICS), 1, 1, 2], dim=1)
    count = series_ranges.stop - series_ranges.start
    if (chunk_pass := get_chunk_pass()) is not None:
        value_statistics = chunk_pass.get_value_statistics().to(value.dtype)
        count = chunk_pass.get_series_sizes()
    count = count.unsqueeze(1).to(value.dtype)
    sampling_statistics = [ages.log1p() / 2, count.log1p() / 2, count.sign()]
    return torch.cat([value_statistics, first, last, last - first, *sampling_statistics], dim=1)


def compute_coverage_features(summaries: Tensor) -> Tensor:
    """Map `[G, V, 11]` to `[G, 2]`: the log time span and the fraction of variates present, both centred."""
    log_span = summaries[..., OLDEST_AGE_COLUMN].amax(1)
    present_fraction = summaries[..., PRESENT_COLUMN].mean(1)
    return torch.stack([2 * log_span - 3, 4 * present_fraction - 2], dim=1)

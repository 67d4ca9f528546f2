"""Tensor operators: neighbour search, attention over ranges, and the fused operators of the layers.

Everything here takes and returns tensors. The Numba kernels are in `cpu`, the Triton kernels in `triton`, and
the plain torch implementations in `reference`.
"""

from cograph.ops.attention import attend, range_attention, self_attend
from cograph.ops.convolution import convolve_segments
from cograph.ops.grid_lookup import build_resampling_index, find_latest_points
from cograph.ops.grouped import check_codes, grouped_linear
from cograph.ops.normalize import normalize_rows
from cograph.ops.pool import pool_segments
from cograph.ops.ranges import Ranges, ranges_to_edges
from cograph.ops.resample import resample_points
from cograph.ops.resampling_index import ResamplingIndex, resampling_to_edges
from cograph.ops.scan import compute_decayed_cumsum
from cograph.ops.search import find_neighbors
from cograph.ops.seeded_dropout import dropout
from cograph.ops.segments import Segments
from cograph.ops.summaries import range_summaries
from cograph.ops.temporal_features import TEMPORAL_FEATURES, compute_temporal_features
from cograph.ops.ties import compute_tie_tolerance
from cograph.ops.time_grid import TimeGrid, build_time_grid
from cograph.ops.windows import segments_to_edges

__all__ = [
    "TEMPORAL_FEATURES",
    "Ranges",
    "ResamplingIndex",
    "Segments",
    "TimeGrid",
    "attend",
    "build_resampling_index",
    "build_time_grid",
    "check_codes",
    "compute_decayed_cumsum",
    "compute_temporal_features",
    "compute_tie_tolerance",
    "convolve_segments",
    "dropout",
    "find_latest_points",
    "find_neighbors",
    "grouped_linear",
    "normalize_rows",
    "pool_segments",
    "range_attention",
    "range_summaries",
    "ranges_to_edges",
    "resample_points",
    "resampling_to_edges",
    "segments_to_edges",
    "self_attend",
]

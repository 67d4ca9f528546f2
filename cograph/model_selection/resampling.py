"""The clusters that the bootstrap resamples, for the confidence intervals of scores."""

import numpy as np
import pandas as pd

from cograph.data import Observations
from cograph.data.labeled import LabeledDataset
from cograph.io import match_names
from cograph.model_selection.dependence import RowDependence

MIN_CLUSTERS = 30  # for a reliable interval
MIN_BLOCKS = 5  # for any interval
CORRELATION_LENGTHS_PER_BLOCK = 4


def assign_label_clusters(
    dataset: LabeledDataset, dependence: RowDependence | None = None
) -> tuple[np.ndarray, bool]:
    """Return a code for each label that dependent labels share, and whether those are blocks of time.

    By default, `dependence` is that of the data's own groups.
    """
    data = dataset.data
    if dependence is None:
        dependence = RowDependence.from_rows(data, data.groups)
    clusters, groups = pd.factorize(data.rows if dependence.groups is None else dependence.groups)
    if len(groups) > 1 or not dependence.requires_blocks:
        return clusters, False

    # The labels may already be separate blocks of a recording, as a fit's validation labels are.
    query_index, _ = data.get_query_spans()
    block_starts = np.unique(query_index[~np.isin(query_index - 1, query_index)])
    length = max(dependence.estimate_correlation_length(dataset.y), dependence.count_overlapping_rows())
    block_count = np.clip(len(data) // (CORRELATION_LENGTHS_PER_BLOCK * length + 1), MIN_BLOCKS, MIN_CLUSTERS)
    if MIN_BLOCKS <= len(block_starts) <= MIN_CLUSTERS:
        return block_starts.searchsorted(query_index, "right") - 1, True
    return dependence.assign_blocks(min(block_count, len(data))), True


def describe_block_resampling(clusters: np.ndarray) -> str:
    """Return the note of an evaluation whose `[G]` clusters are blocks of time."""
    return (
        f"The {len(clusters):,} labels are not independent, so the confidence intervals resample "
        f"{clusters.max() + 1:,} blocks of time."
    )


def get_bootstrap_clusters(data: Observations) -> np.ndarray:
    """Return a code for each row: of its group, or else of its observation, which all its queries share."""
    return pd.factorize(data.rows if data.groups is None else data.groups)[0]


def get_backtest_clusters(data: Observations, backtest: pd.DataFrame, time_column: str) -> np.ndarray:
    """Return a cluster code for each row of `backtest`. Too few clusters are split into blocks of time."""
    clusters, _ = pd.factorize(get_bootstrap_clusters(data)[match_names(backtest["id"], data.ids)])
    return split_clusters_by_time(clusters, backtest[time_column])


def split_clusters_by_time(clusters: np.ndarray, time: pd.Series) -> np.ndarray:
    """Return the `[N]` cluster codes, split into blocks of `time` if there are fewer than `MIN_CLUSTERS`."""
    block_count = -(-MIN_CLUSTERS // (clusters.max() + 1))
    time_rank = time.groupby(clusters).rank(method="min", pct=True).to_numpy()
    block = np.ceil(time_rank * block_count - 1).astype(np.int64)
    return pd.factorize(clusters * block_count + block)[0]

"""Validation on blocks of time, for data that has too few independent groups to hold one out."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from cograph.model_selection.dependence import RowDependence
from cograph.model_selection.splitting import restrict_validation_mask

BLOCKS_PER_SECTION = 5  # one of which is used for validation
MIN_BLOCKS = 25  # unless rows overlap so much that the purge would leave too few
MAX_BLOCKS = 50
CANDIDATE_COUNT = 200
MIN_TRAINING_FRACTION = 0.25


def compute_purge_gap(dependence: RowDependence, y: Any) -> int:
    """Return how many rows on each side of a held-out block have labels that are correlated with its own."""
    return min(dependence.estimate_correlation_length(y), len(dependence) // (2 * MIN_BLOCKS))


def split_blocks(
    dependence: RowDependence, y: np.ndarray | None, strata: np.ndarray, is_eligible: np.ndarray, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the `[G]` training and validation masks. Rows next to a validation block are in neither.

    A fifth of the blocks is used for validation. They are spread over the whole recording, and have about
    its proportions of the strata. The validation mask is empty if no valid split exists, as when each
    recording has one label throughout.

    Args:
        dependence: The dependence among the rows.
        y: `[G, ...]` the labels, or None for a self-supervised task.
        strata: `[G]` the stratum codes.
        is_eligible: `[G]` the rows that may be used for validation.
        seed: The seed of the choice of blocks.
    """
    row_count = len(dependence)
    no_split = np.ones(row_count, bool), np.zeros(row_count, bool)
    if row_count < BLOCKS_PER_SECTION:
        return no_split
    if y is not None:
        label_counts = pd.DataFrame(y.reshape(row_count, -1)).groupby(dependence.sequence).nunique()
        if label_counts.to_numpy().max() < 2:
            return no_split

    gap = compute_purge_gap(dependence, y)
    block_count = np.clip(row_count // (4 * gap + 1), MIN_BLOCKS, MAX_BLOCKS)
    block_count = min(block_count, row_count // (2 * dependence.count_overlapping_rows() + 1))
    section_count = max(block_count // BLOCKS_PER_SECTION, 1)
    blocks = dependence.assign_blocks(section_count * BLOCKS_PER_SECTION)
    rng = np.random.default_rng(seed)
    is_validation = np.isin(blocks, _select_representative_blocks(blocks, strata, section_count, rng))
    if not is_eligible[is_validation].all():
        order = rng.permutation(blocks.max() + 1)
        eligible_counts = np.bincount(blocks, is_eligible)[order]
        is_validation = np.isin(blocks, order[eligible_counts.cumsum() <= is_validation.sum()]) & is_eligible
    is_validation = restrict_validation_mask(is_validation, strata, None)

    is_training = ~dependence.find_adjacent_rows(is_validation, gap)
    is_untrained = ~np.isin(strata, strata[is_training])
    is_training |= is_untrained
    is_validation &= ~dependence.find_adjacent_rows(is_untrained, 0)
    if is_training.mean() < MIN_TRAINING_FRACTION or not is_validation.any():
        return no_split
    return is_training, is_validation


def _select_representative_blocks(
    blocks: np.ndarray, strata: np.ndarray, section_count: int, rng: np.random.Generator
) -> np.ndarray:
    """Return one block of each section: of many random choices, the nearest to the strata's proportions."""
    # Never a section's first block, so that no two validation blocks are adjacent.
    offsets = rng.integers(1, BLOCKS_PER_SECTION, (CANDIDATE_COUNT, section_count))
    candidates = offsets + BLOCKS_PER_SECTION * np.arange(section_count)
    block_strata = csr_array((np.ones(len(blocks)), (blocks, strata))).toarray()
    fractions = block_strata[candidates].sum(axis=1) / np.bincount(strata).clip(min=1)
    distances = np.square(np.sqrt(fractions) - np.sqrt(1 / BLOCKS_PER_SECTION)).sum(axis=1)
    return candidates[distances.argmin()]

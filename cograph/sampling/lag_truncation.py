"""An augmentation that makes queries in a long observation resemble those near its ends."""

import numpy as np

from cograph.nn.baselines import LagLayout

TRUNCATION_PROBABILITY = 0.08


def truncate_lags(value: np.ndarray, lag: np.ndarray, layout: LagLayout, rng: np.random.Generator) -> None:
    """For random queries, mark the `[Q, B]` lag features beyond a random distance as missing, in place."""
    rows = np.flatnonzero(rng.random(len(lag)) < TRUNCATION_PROBABILITY)
    truncated_side = rng.integers(layout.num_sides, size=(len(rows), 1))
    max_distance = rng.random((len(rows), 1))

    # The distance of a column on its side ranges from 0, for the nearest point, to 1.
    adjacent_width, seasonal_width, _ = layout.group_sizes
    adjacent_columns = np.arange(adjacent_width)
    seasonal_position = np.arange(seasonal_width) * layout.num_sides / max(seasonal_width, 1)
    side = np.append(adjacent_columns // layout.num_blocks, seasonal_position.astype(int))
    distance = np.append(
        adjacent_columns % layout.num_blocks / layout.num_blocks, 0.5 + seasonal_position % 1 / 2
    )
    row_index, column = np.nonzero((side == truncated_side) & (distance > max_distance))
    lag[rows[row_index], column] = np.nan
    value[rows[row_index], column] = 0

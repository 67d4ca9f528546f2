"""The layout of `Points.features`, the matrix that holds further columns of the events table."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd


class FeatureColumn(NamedTuple):
    """One point feature: a number, a list of numbers or a category. NaN marks a missing value.

    Attributes:
        name: The name of the column in the events table.
        length: The length of each cell of a list column, or None for a scalar column.
        categories: The sorted categories of a categorical column, whose values are indices into them.
    """

    name: str
    length: int | None = None
    categories: list[str] | None = None

    @property
    def width(self) -> int:
        """The number of its columns in the feature matrix."""
        return self.length or 1

    def decode_values(self, values: np.ndarray) -> Any:
        """Convert `[num_points, width]` stored values to a column of a data frame."""
        if self.length is not None:
            is_missing = np.isnan(values).all(axis=1)
            cells = (None if missing else row for row, missing in zip(values, is_missing, strict=True))
            return np.fromiter(cells, object, len(values))
        if self.categories is None:
            return values[:, 0]
        codes = np.nan_to_num(values[:, 0], nan=-1).astype(np.int64)
        return pd.Categorical.from_codes(codes, self.categories)


def iter_feature_slices(columns: Sequence[FeatureColumn]) -> Iterator[tuple[FeatureColumn, slice]]:
    """Yield each of `columns` with its slice of the feature matrix's columns."""
    start = 0
    for column in columns:
        yield column, slice(start, start + column.width)
        start += column.width

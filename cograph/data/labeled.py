"""Observations with their targets, sample weights and groups."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from cograph.data.observations import Observations
from cograph.data.store import HELD_OUT_SPLIT
from cograph.errors import InputError


@dataclass
class LabeledDataset:
    """The `G` rows that a task learns from or is scored on: one for each observation, or for each query.

    Attributes:
        data: The observations, or `Excerpts` with a row for each query.
        y: `[G, ...]` the targets as the user wrote them, or what else the task's examples need, or None.
        weight: `[G]` the sample weights.
        groups: `[G]` the group of each row, which no split may divide, or None.
        label_index: `[G]` the position of each row among the labels that the user passed.
    """

    data: Observations
    y: Any
    weight: np.ndarray
    groups: np.ndarray | None
    label_index: np.ndarray

    def __len__(self) -> int:
        return len(self.data)

    def __getitem__(self, rows: np.ndarray) -> "LabeledDataset":
        return self.with_data(self.data[rows], rows)

    def drop_held_out(self) -> "LabeledDataset":
        """Return the rows that a fit may use: all but those of a predefined test set."""
        splits = self.data.splits
        if splits is None or HELD_OUT_SPLIT not in splits:
            return self
        dataset = self[np.flatnonzero(splits != HELD_OUT_SPLIT)]
        if not len(dataset):
            raise InputError(
                f"All observations are in the split {HELD_OUT_SPLIT!r}, which is never trained on. Read the "
                "other splits too."
            )
        dataset.weight /= dataset.weight.mean()
        return dataset

    def with_data(self, data: Observations, rows: np.ndarray) -> "LabeledDataset":
        """Return a data set of `data`, whose row `i` has the target, weight and group of `rows[i]`."""
        y = None if self.y is None else self.y[rows]
        groups = None if self.groups is None else self.groups[rows]
        return LabeledDataset(data, y, self.weight[rows], groups, self.label_index[rows])

"""The base class of data sets that have published splits."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import ClassVar

import numpy as np
from torch_geometric.data import HeteroData

from cograph.data import Observations
from cograph.datasets.splits import read_split
from cograph.errors import InputError

PathLike = str | os.PathLike[str]
Transform = Callable[[HeteroData], HeteroData]


class PublishedDataset(Observations):
    """Observations stored in the order that the published split indices refer to."""

    _split_directory: ClassVar[str]  # in the repository that publishes the splits
    _split_file_template: ClassVar[str]

    def __init__(
        self, root: Path, parsed: Observations, y: np.ndarray | None, transform: Transform | None
    ) -> None:
        super().__init__(
            parsed.storage,
            parsed.ids,
            parsed.variates,
            y=y,
            static=parsed.static,
            states=parsed.states,
            counts=parsed.counts,
            transform=transform,
        )
        self.root = str(root)

    def split(self, n: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return one of the five splits published by Raindrop (Zhang et al., 2022).

        The split file is downloaded to `splits/` under `root` if it is missing.

        Args:
            n: The number of the split, from 1 to 5.

        Returns:
            The training, validation and test indices. They index this object, so on a view they cover only
            the observations in that view.

        Raises:
            InputError: If `n` is out of range, the split file cannot be downloaded or fails its SHA-256
                check, or the data set does not have the published number of observations.
        """
        if n not in range(1, 6):
            raise InputError(f"n must be an integer from 1 to 5; got {n!r}.")
        subsets = read_split(Path(self.root), self._split_directory, self._split_file_template.format(int(n)))
        stored_count = len(self.storage.ptr) - 1
        expected_count = sum(map(len, subsets))
        if stored_count != expected_count:
            raise InputError(
                f"The splits are for {expected_count:,} observations, but the files in {self.root} contain "
                f"{stored_count:,}. Use an empty directory as root to download the published files."
            )
        view_index = np.full(stored_count, -1)  # -1 for observations outside this view
        view_index[self.rows] = np.arange(len(self))
        train, validation, test = (view_index[subset][view_index[subset] >= 0] for subset in subsets)
        return train, validation, test


def expand_path(path: PathLike) -> Path:
    """Return `path` as an absolute path with `~` expanded."""
    return Path(path).expanduser().absolute()

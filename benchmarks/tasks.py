"""Datasets and splits of the accuracy tasks."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

import cograph
from benchmarks.suite import FIRST_DSA_TEST_SUBJECT
from cograph import InputError, Observations
from cograph.data.storage import is_prepared
from cograph.datasets import P12, P19, PAM
from cograph.errors import format_names

TASK_TYPES = {
    "p12-mortality": "binary",
    "p12-length-of-stay": "binary",
    "p12-sofa": "regression",
    "p19": "binary",
    "pam": "multiclass",
    "dsa": "multiclass",
}
SPLIT_NUMBERS = range(1, 6)

# Maps a split number to the training, validation and test indices.
Splitter = Callable[[int], Sequence[np.ndarray]]


class Split(NamedTuple):
    """The training, validation and test sets of one split."""

    train: Observations
    validation: Observations
    test: Observations


def load_split(task: str, data_directory: str | Path, split: int) -> Split:
    """Load split number `split`, from 1 to 5, of `task`.

    `data_directory` holds either the publishers' files in p12/, p19/, pam/ and dsa/, or the output of
    `prepare_task`.
    """
    if task not in TASK_TYPES:
        raise InputError(f"`task` must be one of {format_names(TASK_TYPES)}; got {task!r}.")
    if split not in SPLIT_NUMBERS:
        raise InputError(f"`split` must be an integer from 1 to 5; got {split!r}.")
    task_directory = Path(data_directory, task)
    if is_prepared(task_directory / "observations"):
        data = Observations.open(task_directory / "observations")
        with np.load(task_directory / "splits.npz") as archive:
            subset_indices = [archive[f"{subset}{split}"] for subset in Split._fields]
    else:
        data, splitter = _read_task(task, Path(data_directory))
        subset_indices = splitter(split)
    return Split(*(data[indices] for indices in subset_indices))


def prepare_task(task: str, data_directory: str | Path, output_directory: str | Path) -> None:
    """Save `task` and its five splits for use on a machine that lacks the publishers' files."""
    data, splitter = _read_task(task, Path(data_directory))
    split_indices = {
        f"{subset}{split}": indices
        for split in SPLIT_NUMBERS
        for subset, indices in zip(Split._fields, splitter(split), strict=True)
    }
    task_directory = Path(output_directory, task)
    task_directory.mkdir(parents=True, exist_ok=True)
    np.savez_compressed(task_directory / "splits.npz", **split_indices)
    data.save(task_directory / "observations")  # Atomic and last, so it marks the task as complete.


def _read_task(task: str, data_directory: Path) -> tuple[Observations, Splitter]:
    dataset, _, target = task.partition("-")
    directory = data_directory / dataset
    if dataset == "dsa":
        return _read_dsa(directory)
    if dataset == "p12":
        data = P12(directory, target.replace("-", "_"))
    else:
        data = {"p19": P19, "pam": PAM}[dataset](directory)
    return data, data.split


def _read_dsa(directory: Path) -> tuple[Observations, Splitter]:
    """Read DSA. Subjects 7 and 8 are the test set, and split `n` validates on subject `n`."""
    labels = pd.read_csv(directory / "labels.csv")
    data = cograph.read(directory / "events.parquet", labels=labels[["id", "activity"]], target="activity")
    subject = labels.set_index("id")["subject"].loc[data.ids].to_numpy()

    def get_split_indices(split: int) -> list[np.ndarray]:
        test_mask = subject >= FIRST_DSA_TEST_SUBJECT
        validation_mask = subject == split
        train_mask = ~test_mask & ~validation_mask
        return [np.flatnonzero(mask) for mask in (train_mask, validation_mask, test_mask)]

    return data, get_split_indices

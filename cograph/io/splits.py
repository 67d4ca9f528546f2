"""The split of each subject of a MEDS data set, and the `split` option that selects by it."""

from pathlib import Path

import numpy as np
import pandas as pd

from cograph.data.store import HELD_OUT_SPLIT
from cograph.errors import InputError, format_names
from cograph.io.arrays import take_with_fill
from cograph.io.context import ReadContext, to_name_list
from cograph.io.parsing.names import match_keys, to_keys
from cograph.io.prepared import PreparedSource
from cograph.io.sources.discovery import MEDS_SPLIT_FILES, is_meds_root
from cograph.io.sources.files import load_file_or_frame
from cograph.io.table import Table
from cograph.io.text import format_option


def load_splits(events: Table | PreparedSource, events_path: Path | None) -> Table | None:
    """Return the ids and the splits of a prepared data set, a MEDS root or its `data` directory, or None.

    Without a file of splits, they are the names of the directories in `data`, if one is `held_out`.
    """
    context = ReadContext()
    if isinstance(events, PreparedSource):
        data = events.data
        columns = {"subject_id": data.ids, "split": data.splits}
        return None if data.splits is None else load_file_or_frame(columns, "splits", context)
    if events_path is None or not events_path.is_dir() or not events.find_column("subject_id", "patient_id"):
        return None
    directory = events_path.absolute()
    root = directory.parent if directory.name == "data" else directory
    if is_meds_root(root):
        for path in (root / name for name in MEDS_SPLIT_FILES):
            if path.is_file():
                return load_file_or_frame(path, "splits", context)
    paths = sorted((root / "data").glob("*/**/*.parquet"))
    split_names = [path.relative_to(root / "data").parts[0] for path in paths]
    if HELD_OUT_SPLIT not in split_names:
        return None
    shards = [_read_subjects(path).assign(split=name) for path, name in zip(paths, split_names, strict=True)]
    return load_file_or_frame(pd.concat(shards, ignore_index=True), "splits", context)


def match_splits(splits: Table, ids: np.ndarray) -> np.ndarray:
    """Return the split of each of `ids`, or `""`. An id that is in several splits is held out if one is."""
    id_column = splits.find_column("subject_id", "patient_id")
    split_column = splits.find_column("split")
    if not (id_column and split_column):
        raise InputError(
            f"{splits.name} must have the columns 'subject_id' and 'split'; got "
            f"{format_names(splits.columns)}."
        )
    row_ids = to_keys(splits[id_column].to_pylist())
    row_splits = to_keys(splits[split_column].to_pylist())
    order = np.argsort(row_splits != HELD_OUT_SPLIT, kind="stable")
    return take_with_fill(row_splits[order], match_keys(ids, row_ids[order]), "")


def select_splits(splits: np.ndarray | None, context: ReadContext) -> np.ndarray | slice:
    """Return the index of the observations, with the given `splits`, that the `split` option selects."""
    names = to_name_list(context.options.get("split"))
    if not names:
        return slice(None)
    if splits is None:
        raise InputError(
            f"{format_option('split')} needs a MEDS data set with splits, but the events have none."
        )
    if unknown_names := [name for name in names if name not in splits]:
        raise InputError(
            f"No observation is in the split {format_names(unknown_names)}. Set {format_option('split')} to "
            f"one of {format_names(sorted(set(splits) - {''}))}."
        )
    mask = np.isin(splits, names)
    context.add_count("observations of other splits, left out", (~mask).sum())
    return mask


def _read_subjects(path: Path) -> pd.DataFrame:
    from pyarrow import parquet

    with parquet.ParquetFile(path) as file:
        return file.read(["subject_id", "patient_id"]).to_pandas().drop_duplicates()

"""PAMAP2 as preprocessed by Raindrop: wearable sensors during eight activities."""

import zipfile
from pathlib import Path

import numpy as np

from cograph.data import Observations, Points
from cograph.data.points import sizes_to_ptr
from cograph.datasets.archives import translate_parse_errors
from cograph.datasets.cache import load_or_parse
from cograph.datasets.download import download_file
from cograph.datasets.published import PathLike, PublishedDataset, Transform, expand_path

URL = "https://ndownloader.figshare.com/files/34683103"
ARCHIVE = "PAMdata.zip"
ARRAY_FILES = ("processed_data/PTdict_list.npy", "processed_data/arr_outcomes.npy")  # signals and labels


class PAM(PublishedDataset):
    """PAMAP2 as preprocessed by Raindrop: 5,333 segments from wearable sensors, in eight activity classes.

    A segment has 600 steps at 100 Hz in 17 channels, named `channel_01` to `channel_17`, with 60% of the
    points removed at random. Time is the step index, and there are no static features. The publisher's array
    marks a removed point with zero, so a reading of exactly zero is also treated as missing.

    Adjacent segments overlap by half and the published splits are random over segments, so test scores say
    little about new subjects. The parsed data is cached as for `P12`.

    Args:
        root: The directory that contains `PAMdata.zip` or its extracted `processed_data/`. If it has neither,
            the archive is downloaded.
        transform: Applied to each graph on access.

    Raises:
        InputError: If the archive cannot be downloaded or parsed, or an array in it is pickled.

    Example:
        >>> from cograph.datasets import PAM
        >>> data = PAM("datasets/pam")  # doctest: +SKIP
        >>> train, validation, test = (data[index] for index in data.split(1))  # doctest: +SKIP
    """

    _split_directory = "PAMdata"
    _split_file_template = "PAM_split_{}.npy"

    def __init__(self, root: PathLike, transform: Transform | None = None) -> None:
        root = expand_path(root)
        paths = [root / name for name in ARRAY_FILES]
        if all(path.is_file() for path in paths):
            parsed = load_or_parse("pam", root, paths, lambda: _read_files(paths))
        else:
            archive_path = download_file(URL, root / ARCHIVE)
            parsed = load_or_parse("pam", root, [archive_path], lambda: _read_archive(archive_path))
        super().__init__(root, parsed, parsed.y, transform)


def _read_files(paths: list[Path]) -> Observations:
    with translate_parse_errors(paths[0].parent):
        signals, labels = (np.load(path, allow_pickle=False) for path in paths)
        return _pack_segments(signals, labels)


def _read_archive(path: Path) -> Observations:
    with translate_parse_errors(path), zipfile.ZipFile(path) as archive:
        # Keyed by the last two path components, so that any top-level directory is accepted.
        members = {"/".join(name.split("/")[-2:]): name for name in archive.namelist()}
        signals, labels = (np.load(archive.open(members[name]), allow_pickle=False) for name in ARRAY_FILES)
        return _pack_segments(signals, labels)


def _pack_segments(signals: np.ndarray, labels: np.ndarray) -> Observations:
    """Convert `[num_segments, num_steps, num_channels]` signals and their labels to a data set."""
    if signals.ndim != 3 or labels.size != len(signals):
        raise ValueError(f"{labels.size:,} labels for signals of shape {list(signals.shape)}")
    num_segments, _, num_channels = signals.shape
    is_measured = (signals != 0) & ~np.isnan(signals)
    _, step, channel = np.nonzero(is_measured)  # sorted by segment, time and channel
    value = signals[is_measured].astype(np.float64, copy=False)
    ptr = sizes_to_ptr(is_measured.sum(axis=(1, 2)))
    points = Points(ptr, step.astype(np.float64), channel.astype(np.int32), value)
    variates = [f"channel_{number:02}" for number in range(1, num_channels + 1)]
    return Observations(points, np.arange(num_segments), variates, y=labels.reshape(-1).astype(np.int64))

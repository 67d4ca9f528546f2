"""PhysioNet Challenge 2019: hourly records from intensive care, labelled by sepsis."""

import io
import itertools
import os
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv

from cograph.data import Observations, Points
from cograph.data.points import sizes_to_ptr
from cograph.datasets.archives import iter_tar_files, strip_header, translate_parse_errors
from cograph.datasets.cache import load_or_parse
from cograph.datasets.download import TIMEOUT_SECONDS, download_files, open_session
from cograph.datasets.published import PathLike, PublishedDataset, Transform, expand_path

URL = "https://physionet-open.s3.amazonaws.com/"
PREFIX = "challenge-2019/1.0.0/training/"
ARCHIVE = "training.tar.xz"
FILE_COUNTS = {"training_setA": 20_336, "training_setB": 20_000}
FILE_NAME_PATTERN = re.compile(r"p\d{6}\.psv")
EXCLUDED_IDS = ("p013777", "p108796", "p115810")  # the first has no HospAdmTime, the others no measurements
MAX_ROWS = 60
FILES_PER_CHUNK = 2000  # parsed as one table, the mostly empty cells of all files would take 0.5 GB
VARIATES = (
    *("HR", "O2Sat", "Temp", "SBP", "MAP", "DBP", "Resp", "EtCO2", "BaseExcess", "HCO3", "FiO2", "pH"),
    *("PaCO2", "SaO2", "AST", "BUN", "Alkalinephos", "Calcium", "Chloride", "Creatinine", "Bilirubin_direct"),
    *("Glucose", "Lactate", "Magnesium", "Phosphate", "Potassium", "Bilirubin_total", "TroponinI", "Hct"),
    *("Hgb", "PTT", "WBC", "Fibrinogen", "Platelets"),
)
STATIC = ("Age", "Gender", "Unit1", "Unit2", "HospAdmTime", "ICULOS")
COLUMNS = (*VARIATES, *STATIC, "SepsisLabel")


class P19(PublishedDataset):
    """PhysioNet Challenge 2019: hourly records of 38,803 patients, labelled by whether sepsis follows.

    There are 34 variates and six static features: `Age`, `Gender`, `Unit1`, `Unit2`, `HospAdmTime` and the
    first `ICULOS`. Time is `ICULOS`, the hours since admission to intensive care. 4.2% are positive.

    This is Raindrop's cohort: the hours before the first sepsis label, for patients with 1 to 60 such hours.
    That truncation leaks the label, since the length of a record alone gives an AUROC of 0.741.

    The parsed data is cached as for `P12`.

    Args:
        root: The directory that contains `training_setA/` and `training_setB/`, or both in `training.tar.xz`.
            Without that archive, missing files are downloaded.
        transform: Applied to each graph on access.

    Raises:
        InputError: If a file cannot be downloaded or parsed.

    Example:
        >>> from cograph.datasets import P19
        >>> data = P19("datasets/p19")  # doctest: +SKIP
        >>> [len(index) for index in data.split(1)]  # doctest: +SKIP
        [31042, 3880, 3881]
    """

    _split_directory = "P19data"
    _split_file_template = "phy19_split{}_new.npy"

    def __init__(self, root: PathLike, transform: Transform | None = None) -> None:
        root = expand_path(root)
        parsed = _load_archive(root) if (root / ARCHIVE).is_file() else _load_directories(root)
        super().__init__(root, parsed, parsed.y, transform)


def _load_archive(root: Path) -> Observations:
    path = root / ARCHIVE
    return load_or_parse("p19", root, [path], lambda: _parse_files(path, iter_tar_files(path, ".psv")))


def _load_directories(root: Path) -> Observations:
    entries = []
    for name, expected_count in FILE_COUNTS.items():
        entries += _download_missing_files(root / name, expected_count)
    files = ((entry.name.removesuffix(".psv"), Path(entry).read_bytes()) for entry in entries)
    return load_or_parse("p19", root, entries, lambda: _parse_files(root / "training_set*", files))


def _download_missing_files(directory: Path, expected_count: int) -> list[os.DirEntry[str]]:
    """Complete one training set, and return all its files."""
    entries = _list_local_files(directory)
    if len(entries) >= expected_count:
        return entries
    download_files(
        f"{URL}{PREFIX}{directory.name}/", _list_remote_files(directory, expected_count), directory
    )
    return _list_local_files(directory)


def _list_local_files(directory: Path) -> list[os.DirEntry[str]]:
    if not directory.is_dir():
        return []
    return [entry for entry in os.scandir(directory) if FILE_NAME_PATTERN.fullmatch(entry.name)]


def _list_remote_files(directory: Path, expected_count: int) -> list[str]:
    """Fetch the file names of one training set from S3, since their numbers are not consecutive."""
    prefix = f"{PREFIX}{directory.name}/"
    names: list[str] = []
    with open_session(URL + prefix, directory) as session:
        while len(names) < expected_count:
            last_name = names[-1] if names else ""
            query = {"list-type": "2", "prefix": prefix, "start-after": prefix + last_name}
            response = session.get(URL, params=query, timeout=TIMEOUT_SECONDS)
            response.raise_for_status()
            page_names = re.findall(f"/({FILE_NAME_PATTERN.pattern})</Key>", response.text)
            if not page_names:
                raise OSError(f"the server lists {len(names):,} of the {expected_count:,} files")
            names += page_names
    return names


def _parse_files(source: Path, files: Iterator[tuple[str, bytes]]) -> Observations:
    """Parse `(patient id, content)` pairs and select the cohort. `source` is named in errors."""
    with translate_parse_errors(source):
        file_chunks = iter(lambda: dict(itertools.islice(files, FILES_PER_CHUNK)), {})
        patient_chunks, point_chunks = zip(*map(_parse_chunk, file_chunks), strict=True)
    patients = pd.concat(patient_chunks, ignore_index=True)
    points = Points(
        sizes_to_ptr(np.concatenate([chunk.sizes for chunk in point_chunks])),
        np.concatenate([chunk.time for chunk in point_chunks]),
        np.concatenate([chunk.variate for chunk in point_chunks]),
        np.concatenate([chunk.value for chunk in point_chunks]),
    )
    is_in_cohort = patients["row_count"].between(1, MAX_ROWS) & ~patients["id"].isin(EXCLUDED_IDS)
    cohort = patients[is_in_cohort].sort_values("id")
    return Observations(
        points.take(cohort.index.to_numpy()),
        cohort["id"].to_numpy(),
        VARIATES,
        y=cohort["sepsis"].to_numpy(np.int64),
        static=cohort[list(STATIC)],
        counts={"patients outside the cohort left out": len(patients) - len(cohort)},
    )


def _parse_chunk(files: dict[str, bytes]) -> tuple[pd.DataFrame, Points]:
    """Return a table with one row per patient, and the points of the hours before sepsis."""
    header = "|".join(COLUMNS).encode()
    texts = [strip_header(name, content, header) for name, content in files.items()]
    table = csv.read_csv(
        io.BytesIO(b"".join(texts)),
        csv.ReadOptions(column_names=COLUMNS),
        csv.ParseOptions(delimiter="|"),
        csv.ConvertOptions(column_types=dict.fromkeys(COLUMNS, pa.float64())),
    ).to_pandas()
    table.index = np.repeat(np.arange(len(files)), [text.count(b"\n") for text in texts])  # the patient
    before_sepsis = table[table["SepsisLabel"] == 0]
    is_first_row = ~before_sepsis.index.duplicated()
    patients = before_sepsis.loc[is_first_row, list(STATIC)].reindex(range(len(files)))
    patients["id"] = list(files)
    patients["row_count"] = np.bincount(before_sepsis.index, minlength=len(files))
    patients["sepsis"] = patients.index.isin(table.index[table["SepsisLabel"] == 1])

    values = before_sepsis[list(VARIATES)].to_numpy()
    row, variate = np.nonzero(~np.isnan(values))  # sorted by time, since each file is in chronological order
    ptr = sizes_to_ptr(np.bincount(before_sepsis.index[row], minlength=len(files)))
    time = before_sepsis["ICULOS"].to_numpy()[row]
    return patients, Points(ptr, time, variate.astype(np.int32), values[row, variate])

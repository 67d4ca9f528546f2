"""PhysioNet Challenge 2012: the first 48 hours of 12,000 stays in intensive care."""

import io
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv

from cograph.data import Observations, Points
from cograph.datasets.archives import iter_tar_files, strip_header, translate_parse_errors
from cograph.datasets.cache import load_or_parse
from cograph.datasets.download import download_file
from cograph.datasets.published import PathLike, PublishedDataset, Transform, expand_path
from cograph.errors import InputError, format_names
from cograph.io.duplicates import merge_duplicates

URL = "https://physionet.org/files/challenge-2012/1.0.0/"
ARCHIVES = ("set-a.tar.gz", "set-b.tar.gz", "set-c.tar.gz")
OUTCOME_FILES = ("Outcomes-a.txt", "Outcomes-b.txt", "Outcomes-c.txt")
TARGETS = ("mortality", "length_of_stay", "sofa")
DESCRIPTORS = ("Age", "Gender", "Height", "ICUType", "Weight")
ICU_TYPES = {1: "coronary", 2: "cardiac surgery", 3: "medical", 4: "surgical"}
VARIATES = (
    *("ALP", "ALT", "AST", "Albumin", "BUN", "Bilirubin", "Cholesterol", "Creatinine", "DiasABP", "FiO2"),
    *("GCS", "Glucose", "HCO3", "HCT", "HR", "K", "Lactate", "MAP", "MechVent", "Mg", "NIDiasABP", "NIMAP"),
    *("NISysABP", "Na", "PaCO2", "PaO2", "Platelets", "RespRate", "SaO2", "SysABP", "Temp", "TroponinI"),
    *("TroponinT", "Urine", "WBC", "pH"),
)
PARAMETERS = (*VARIATES, *DESCRIPTORS)
MISSING_VALUE = -1  # the publisher's marker


class P12(PublishedDataset):
    """PhysioNet Challenge 2012: the first 48 hours of 11,988 stays in intensive care.

    There are 36 variates and five static features: `Age`, `Gender`, `Height`, `ICUType` (categorical) and the
    first `Weight`, in which the publisher's -1 becomes NaN. Time is in hours since admission. Stays are
    sorted by `RecordID`, and the 12 without a time series are dropped. Duplicate readings of one variate at
    one time are averaged. `counts` reports what was merged or dropped.

    The parsed data is cached in `cograph/datasets/` under `$XDG_CACHE_HOME` (by default `~/.cache`).

    Args:
        root: The directory of the publisher's files. Missing files are downloaded.
        target: `"mortality"` for in-hospital death, `"length_of_stay"` for a stay of more than three days, or
            `"sofa"` for the SOFA score, which keeps only the stays that have one.
        transform: Applied to each graph on access.

    Raises:
        InputError: If `target` is unknown, or a file cannot be downloaded or parsed.

    Example:
        >>> from cograph.datasets import P12
        >>> data = P12("datasets/p12", target="mortality")  # doctest: +SKIP
        >>> train, validation, test = (data[index] for index in data.split(1))  # doctest: +SKIP
        >>> len(train), len(validation), len(test)  # doctest: +SKIP
        (9590, 1199, 1199)
    """

    _split_directory = "P12data"
    _split_file_template = "phy12_split{}.npy"

    def __init__(self, root: PathLike, target: str = "mortality", transform: Transform | None = None) -> None:
        if target not in TARGETS:
            raise InputError(f"target must be one of {format_names(TARGETS)}; got {target!r}.")
        root = expand_path(root)
        parsed = _load_dataset("p12", root, _parse_for_prediction)
        self.target = target
        self._outcomes = np.asarray(parsed.y)
        y = self._outcomes[:, TARGETS.index(target)]
        super().__init__(root, parsed, y if target == "sofa" else y.astype(np.int64), transform)
        self.rows = np.flatnonzero(~np.isnan(y))

    @property
    def outcomes(self) -> pd.DataFrame:
        """All three targets, with one row per stay. `sofa` is missing for stays without a score."""
        return pd.DataFrame(self._outcomes[self.rows], columns=TARGETS).astype("Int64")


def p12_forecasting(root: PathLike) -> Observations:
    """Load P12 in the form that t-PatchGNN (Zhang et al., 2024) uses for forecasting.

    Unlike in `P12`, the five static descriptors are variates, and their -1 is kept as a value. Duplicate
    readings of one variate at one time are averaged.

    Args:
        root: The directory of the publisher's files. Missing files are downloaded.

    Returns:
        All 12,000 records, with 41 variates and no labels. Time is in hours since admission.

    Raises:
        InputError: If a file cannot be downloaded or parsed.
    """
    return _load_dataset("p12_forecasting", expand_path(root), _parse_for_forecasting)


def _load_dataset(name: str, root: Path, parse: Callable[[Path], Observations]) -> Observations:
    source_files = [download_file(URL + file, root / file) for file in (*ARCHIVES, *OUTCOME_FILES)]
    return load_or_parse(name, root, source_files, lambda: parse(root))


def _parse_for_forecasting(root: Path) -> Observations:
    ids, readings, counts = _read_archives(root)
    points = _average_duplicates(readings, len(ids))
    counts["repeated readings averaged"] = len(readings) - len(points.time)
    return Observations(points, ids, PARAMETERS, counts=counts)


def _parse_for_prediction(root: Path) -> Observations:
    ids, readings, counts = _read_archives(root)
    is_descriptor = readings["parameter"] >= len(VARIATES)
    points = _average_duplicates(readings[~is_descriptor], len(ids))
    cohort = np.flatnonzero(points.sizes)
    counts["repeated readings averaged"] = int((~is_descriptor).sum()) - len(points.time)
    counts["records with no time series left out"] = len(ids) - len(cohort)

    descriptors = readings[is_descriptor].drop_duplicates(["record", "parameter"])
    descriptor_values = descriptors["value"].where(descriptors["value"] != MISSING_VALUE)
    static_values = np.full((len(ids), len(DESCRIPTORS)), np.nan)
    static_values[descriptors["record"], descriptors["parameter"] - len(VARIATES)] = descriptor_values
    static = pd.DataFrame(static_values[cohort], columns=DESCRIPTORS)
    static["ICUType"] = static["ICUType"].map(ICU_TYPES)
    y = _read_outcomes(root, ids[cohort])
    return Observations(points.take(cohort), ids[cohort], VARIATES, y=y, static=static, counts=counts)


def _read_outcomes(root: Path, ids: np.ndarray) -> np.ndarray:
    """Return the `[len(ids), 3]` targets, in the order of `TARGETS`."""
    columns = ["In-hospital_death", "Length_of_stay", "SOFA"]
    tables = []
    for name in OUTCOME_FILES:
        with translate_parse_errors(root / name):
            tables.append(pd.read_csv(root / name, index_col="RecordID")[columns].astype(np.int64))
    table = pd.concat(tables)
    missing_ids = np.setdiff1d(ids, table.index)
    if len(missing_ids):
        raise InputError(
            f"The Outcomes files in {root} lack records {format_names(missing_ids)}. Remove them to "
            "download them."
        )
    death, stay_days, sofa = table.loc[ids].to_numpy().T
    return np.column_stack([death, stay_days > 3, np.where(sofa < 0, np.nan, sofa)])


def _read_archives(root: Path) -> tuple[np.ndarray, pd.DataFrame, dict[str, int]]:
    """Return the sorted RecordIDs, the readings and the counts of dropped rows.

    The readings have the columns `record` (an index into the ids), `minute`, `parameter` and `value`.
    """
    tables = []
    record_ids = []
    for name in ARCHIVES:
        with translate_parse_errors(root / name):
            table, archive_ids = _read_archive(root / name)
        tables.append(table)
        record_ids += archive_ids
    ids = np.unique(record_ids)
    readings = pd.concat(tables, ignore_index=True)
    readings["record"] = np.searchsorted(ids, readings["record"])
    has_parameter = readings["parameter"] >= 0
    unnamed_count = int((~has_parameter).sum()) - len(ids)  # each record also has a RecordID row
    return ids, readings[has_parameter], {"rows with no parameter name left out": unnamed_count}


def _read_archive(path: Path) -> tuple[pd.DataFrame, list[int]]:
    """Return the readings and the RecordIDs of one archive. An unknown parameter has the code -1."""
    texts = {
        int(record_id): strip_header(record_id, content, b"Time,Parameter,Value")
        for record_id, content in iter_tar_files(path, ".txt")
    }
    category = pa.dictionary(pa.int32(), pa.string())
    column_types = {"time": category, "parameter": category, "value": pa.float64()}
    # Parsing the concatenated files once is much faster than parsing each.
    table = csv.read_csv(
        io.BytesIO(b"".join(texts.values())),
        csv.ReadOptions(column_names=list(column_types)),
        convert_options=csv.ConvertOptions(column_types=column_types, null_values=[]),
    ).to_pandas()
    time = table["time"].cat
    parameter = table["parameter"].cat
    minutes = np.array([_parse_minutes(timestamp) for timestamp in time.categories], np.int32)
    parameter_codes = pd.Index(PARAMETERS).get_indexer(parameter.categories).astype(np.int32)
    columns = {
        "record": np.repeat(list(texts), [text.count(b"\n") for text in texts.values()]),
        "minute": minutes[time.codes],
        "parameter": parameter_codes[parameter.codes],
        "value": table["value"],
    }
    return pd.DataFrame(columns), list(texts)


def _parse_minutes(timestamp: str) -> int:
    """Convert HH:MM to minutes."""
    hours = int(timestamp[:-3])
    minutes = int(timestamp[-2:])
    return 60 * hours + minutes


def _average_duplicates(readings: pd.DataFrame, num_records: int) -> Points:
    """Return one point per record, minute and parameter, whose value is the mean of those readings."""
    hours = readings["minute"] / 60
    points = Points.pack(readings["record"], hours, readings["parameter"], readings["value"], num_records)
    merged_points, *_ = merge_duplicates(points, is_state=np.zeros(len(PARAMETERS), bool))
    return merged_points

"""The suite of sixteen signal classification datasets that datasets/suite.md describes."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

if TYPE_CHECKING:
    from cograph import Observations

DATASETS = (
    *("allgesturewiimotex", "asas", "dodgerloopday", "epilepsy", "ering", "geolife", "gesturepebblez1"),
    *("libras", "natops", "plaid", "racketsports", "sits_matogrosso", "uci_har", "uwavegesturelibrary"),
    *("vehicles", "dsa"),
)
FIRST_DSA_TEST_SUBJECT = 7


def get_dataset_directory(name: str, data_directory: Path) -> Path:
    """Return the directory that holds the events and labels of the dataset `name`."""
    return data_directory / "dsa" if name == "dsa" else data_directory / "suite" / name


def read_labels(dataset_directory: Path) -> pd.DataFrame:
    """Read the id, label and split of each observation, and its subject if the dataset has subjects."""
    labels = pd.read_csv(dataset_directory / "labels.csv").rename(columns={"activity": "label"})
    if "split" in labels:
        return labels
    return labels.assign(split=np.where(labels["subject"] < FIRST_DSA_TEST_SUBJECT, "train", "test"))


def load_dataset(name: str, data_directory: Path) -> tuple["Observations", "Observations"]:
    """Load the training and test sets, with the subjects as groups."""
    import cograph  # aeon's environment imports this module and lacks cograph.

    directory = get_dataset_directory(name, data_directory)
    labels = read_labels(directory)
    group = "subject" if "subject" in labels else None
    data = cograph.read(directory / "events.parquet", labels.drop(columns="split"), "label", group=group)
    split = labels.set_index("id")["split"].loc[data.ids].to_numpy()
    return data[split == "train"], data[split == "test"]


def summarize_run(results_by_dataset: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """Return the stored form of one run on the suite: the results by dataset and the total fit time."""
    fit_seconds = sum(result["fit_seconds"] for result in results_by_dataset.values())
    return {"sets": results_by_dataset, "fit_seconds": round(fit_seconds, 1)}

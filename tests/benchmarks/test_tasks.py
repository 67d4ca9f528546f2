"""The splits and metrics of the accuracy tasks."""

import hashlib

import numpy as np
import pytest
import requests

from benchmarks.scoring import compute_scores
from benchmarks.tasks import SPLIT_NUMBERS, load_split, prepare_task
from cograph.datasets import splits


@pytest.fixture
def pam_data_directory(tmp_path, monkeypatch):
    """A data directory with six synthetic observations and five splits in the layout of PAM."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(requests.Session, "send", lambda *args, **kwargs: pytest.fail("Unexpected download."))
    pam_directory = tmp_path / "data" / "pam"
    (pam_directory / "processed_data").mkdir(parents=True)
    (pam_directory / "splits").mkdir()

    rng = np.random.default_rng(0)
    signals = rng.standard_normal((6, 20, 17)) * (rng.random((6, 20, 17)) > 0.6)
    np.save(pam_directory / "processed_data" / "PTdict_list.npy", signals)
    np.save(pam_directory / "processed_data" / "arr_outcomes.npy", np.array([[7.0], [0], [3], [3], [1], [0]]))
    for split in SPLIT_NUMBERS:
        subsets = np.split(np.roll(np.arange(6, dtype=np.int32), split), [3, 5])
        path = pam_directory / "splits" / f"PAM_split_{split}.npy"
        np.save(path, np.array(subsets, dtype=object))
        monkeypatch.setitem(splits.SHA256, path.name, hashlib.sha256(path.read_bytes()).hexdigest())
    return pam_directory.parent


def test_binary_scores_match_manual_calculation():
    risk = np.array([0.12, 0.18, 0.15, 1])
    expected = {"auroc": 3 / 4, "auprc": (1 + 2 / 3) / 2, "ece": (1 - 0.45) / 4}
    assert compute_scores("p19", [0, 0, 1, 1], np.column_stack([1 - risk, risk])) == pytest.approx(expected)


def test_regression_scores_match_manual_calculation():
    assert compute_scores("p12-sofa", [0, 0], [1, 7]) == {"mae": 4, "rmse": 5}


def test_multiclass_scores_match_manual_calculation():
    expected = {"accuracy": 3 / 4, "precision": 2.5 / 3, "recall": 2.5 / 3, "f1": 7 / 9, "ece": 1 / 4}
    assert compute_scores("dsa", list("aabc"), np.eye(3)[[0, 1, 1, 2]]) == pytest.approx(expected)


def test_prepared_task_has_the_same_splits(pam_data_directory, tmp_path):
    prepare_task("pam", pam_data_directory, tmp_path / "prepared")
    for directory in (pam_data_directory, tmp_path / "prepared"):
        actual = [subset.ids.tolist() for subset in load_split("pam", directory, 2)]
        assert actual == [[4, 5, 0], [1, 2], [3]]


@pytest.mark.slow
def test_dsa_splits_have_disjoint_subjects(real_data):
    labels = np.loadtxt(real_data / "dsa" / "labels.csv", int, delimiter=",", skiprows=1, usecols=(0, 2))
    subject_by_id = dict(labels.tolist())
    split = load_split("dsa", real_data, 3)
    subjects = [{subject_by_id[id_] for id_ in subset.ids} for subset in split]
    assert subjects == [{1, 2, 4, 5, 6}, {3}, {7, 8}]
    assert sum(map(len, split)) == 3040

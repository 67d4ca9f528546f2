"""Tests of the published splits."""

import numpy as np
import pytest

from cograph import InputError
from cograph.datasets import PAM

SPLIT_FILE = "PAM_split_1.npy"


def test_split_is_downloaded_once_and_indexes_a_view(write_files, pam_files, pinned_split, server):
    server.files = {f"PAMdata/splits/{SPLIT_FILE}": pinned_split(SPLIT_FILE, [5, 0, 1], [2, 4], [3])}
    data = PAM(write_files(pam_files))
    assert [index.tolist() for index in data.split(1)] == [[5, 0, 1], [2, 4], [3]]
    subset = data[[4, 5, 1]]
    assert [subset.ids[index].tolist() for index in subset.split(1)] == [[5, 1], [4], []]
    assert len(server.requested_paths) == 1


def test_file_with_a_wrong_checksum_is_never_unpickled(write_files, pam_files, pinned_split, monkeypatch):
    data = PAM(
        write_files(
            pam_files | {f"splits/{SPLIT_FILE}": pinned_split(SPLIT_FILE, [5, 0, 1], [2, 4], [3]) + b"\0"}
        )
    )
    monkeypatch.setattr(np, "load", lambda *args, **kwargs: pytest.fail("the file was unpickled"))
    with pytest.raises(InputError, match="SHA-256"):
        data.split(1)


def test_download_with_a_wrong_checksum_is_not_saved(write_files, pam_files, server):
    server.files = {f"PAMdata/splits/{SPLIT_FILE}": b"something else"}
    root = write_files(pam_files)
    with pytest.raises(InputError, match="SHA-256"):
        PAM(root).split(1)
    assert list((root / "splits").iterdir()) == []


def test_split_for_another_number_of_observations_raises(write_files, pam_files, pinned_split):
    data = PAM(write_files(pam_files | {f"splits/{SPLIT_FILE}": pinned_split(SPLIT_FILE, [0, 1], [2], [3])}))
    with pytest.raises(InputError, match="for 4 observations"):
        data.split(1)


@pytest.mark.parametrize("n", [0, 6, "1", 1.5])
def test_split_number_must_be_from_one_to_five(write_files, pam_files, n):
    with pytest.raises(InputError, match="1 to 5"):
        PAM(write_files(pam_files)).split(n)

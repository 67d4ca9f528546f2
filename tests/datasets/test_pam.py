"""Tests of the PAM data set."""

import numpy as np
import pytest

from cograph import InputError
from cograph.datasets import PAM, pam
from cograph.datasets.pam import URL
from cograph.datasets.splits import read_split


@pytest.mark.parametrize("layout", ["unpacked", "archive", "archive with a top-level directory", "download"])
def test_zeros_are_missing_points(write_files, pam_files, pam_signals, make_zip, server, layout):
    archive = make_zip(pam_files, "PAMdata/" if "top" in layout else "")
    server.files = {"pam": archive}
    data = PAM(write_files({"unpacked": pam_files, "download": {}}.get(layout, {"PAMdata.zip": archive})))
    points = data.get_points()
    dense = np.zeros_like(pam_signals)
    dense[points.observation, points.time.astype(int), points.variate] = points.value
    np.testing.assert_array_equal(dense, pam_signals)
    assert len(points.value) == np.count_nonzero(pam_signals)
    assert data.y.tolist() == [7, 0, 3, 3, 1, 0]
    assert data.y.dtype == np.int64
    assert server.requested_paths == ["pam"] * (layout == "download")


@pytest.mark.parametrize("is_zipped", [False, True])
def test_pickled_signals_raise(write_files, pam_files, pam_signals, make_npy, make_zip, is_zipped):
    files = pam_files | {"processed_data/PTdict_list.npy": make_npy(pam_signals.astype(object))}
    with pytest.raises(InputError, match="Object arrays"):
        PAM(write_files({"PAMdata.zip": make_zip(files)} if is_zipped else files))


def test_url_uses_the_host_that_serves_scripts(tmp_path, pam_files, make_zip, server, monkeypatch):
    """The main figshare host responds to scripts with an empty 202."""
    server.files = {"ndownloader.figshare.com/files/34683103": make_zip(pam_files)}
    server.deferred_paths = {"figshare.com/ndownloader/files/34683103"}
    monkeypatch.setattr(pam, "URL", server.url + "figshare.com/ndownloader/files/34683103")
    with pytest.raises(InputError, match="not the file"):
        PAM(tmp_path / "root")
    monkeypatch.setattr(pam, "URL", URL.replace("https://", server.url))
    assert len(PAM(tmp_path / "root")) == 6


def test_label_count_must_match_the_signals(write_files, pam_files, make_npy):
    with pytest.raises(InputError, match="5 labels"):
        PAM(write_files(pam_files | {"processed_data/arr_outcomes.npy": make_npy(np.zeros((5, 1)))}))


@pytest.mark.slow
def test_real_splits_cover_the_real_labels(real_data):
    num_segments = len(np.load(real_data / "pam" / "arr_outcomes.npy"))
    for n in range(1, 6):
        subsets = read_split(real_data / "pam", "PAMdata", f"PAM_split_{n}.npy")
        np.testing.assert_array_equal(np.sort(np.concatenate(subsets)), np.arange(num_segments))

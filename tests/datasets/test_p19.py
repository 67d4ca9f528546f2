"""Tests of the P19 data set."""

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from cograph import InputError
from cograph.datasets import P19, p19


@pytest.mark.parametrize("layout", ["directories", "archive"])
def test_cohort_matches_the_published_rule(write_files, p19_files, make_tar, server, layout):
    data = P19(
        write_files(p19_files if layout == "directories" else {"training.tar.xz": make_tar(p19_files, "xz")})
    )
    assert data.ids.tolist() == ["p000001", "p000007", "p100001", "p100002"]
    assert data.y.tolist() == [1, 0, 0, 1]
    assert data.sizes.tolist() == [4, 1, 0, 60]
    assert data[:2].to_frame().to_numpy().tolist() == [
        ["p000001", 5, "HR", 80],
        ["p000001", 5, "BaseExcess", -1],
        ["p000001", 6, "HR", 81],
        ["p000001", 6, "BaseExcess", 0],
        ["p000007", 1, "Platelets", 200],
    ]
    np.testing.assert_array_equal(data.static.iloc[0], [70.5, 1, np.nan, np.nan, -2, 5])
    assert server.requested_paths == []


def test_error_names_a_record_with_unexpected_columns(write_files, p19_files):
    name = "training_setA/p000007.psv"
    with pytest.raises(InputError, match="p000007"):
        P19(write_files(p19_files | {name: p19_files[name].replace(b"HR|O2Sat", b"O2Sat|HR")}))


def test_interrupted_download_resumes(tmp_path, p19_files, server):
    server.files = {p19.PREFIX + name: content for name, content in p19_files.items()}
    truncated_name = "training_setA/p000004.psv"
    server.truncated_paths = {p19.PREFIX + truncated_name}
    root = tmp_path / "root"
    with pytest.raises(InputError, match="Try again"):
        P19(root)
    downloaded = {file.relative_to(root).as_posix(): file.read_bytes() for file in root.glob("*/*")}
    assert downloaded
    assert truncated_name not in downloaded
    assert downloaded.items() <= p19_files.items()

    server.truncated_paths = set()
    server.requested_paths = []
    assert P19(root).sizes.tolist() == [4, 1, 0, 60]
    assert {name.removeprefix(p19.PREFIX) for name in server.requested_paths if name} == set(p19_files) - set(
        downloaded
    )


def test_incomplete_remote_listing_raises(tmp_path, p19_files, server):
    server.files = {p19.PREFIX + name: content for name, content in list(p19_files.items())[:-1]}
    with pytest.raises(InputError, match="4 of the 5 files"):
        P19(tmp_path / "root")


@pytest.mark.slow
def test_real_labels_match_the_published_array(real_data):
    data = P19(real_data / "p19")
    np.testing.assert_array_equal(data.y, np.load(real_data / "p19" / "arr_outcomes_6.npy").ravel())
    assert (data.sizes == 0).sum() == 65
    points = data.get_points()
    assert (np.diff((points.observation * 1000 + points.time) * 34 + points.variate) > 0).all()
    first_time, last_time = points.get_time_bounds()
    assert 0.7 < roc_auc_score(data.y, first_time - last_time) < 0.78  # the documented label leak
    for n in range(1, 6):
        np.testing.assert_array_equal(np.sort(np.concatenate(data.split(n))), np.arange(38_803))

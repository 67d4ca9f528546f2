"""Tests of the P12 data set."""

import pickle

import numpy as np
import pytest
from torch_geometric.loader import DataLoader

from cograph import InputError
from cograph.datasets import P12, p12_forecasting


def test_points_are_in_hours_with_duplicates_averaged(write_files, p12_files, server):
    data = P12(write_files(p12_files))
    assert data.to_frame().to_numpy().tolist() == [
        [10, 0.0, "HR", 60],
        [30, 0.25, "Temp", -17.8],
        [30, 1.5, "HR", 85],
        [30, 1.5, "Urine", 0],
        [40, 47.0, "pH", 7.4],
    ]
    assert len(data.variates) == 36
    assert data.time_kind == "number"
    assert data.counts == {
        "rows with no parameter name left out": 1,
        "repeated readings averaged": 2,
        "records with no time series left out": 1,
    }
    assert server.requested_paths == []


def test_static_features_are_matched_by_name_and_minus_one_is_missing(write_files, p12_files):
    static = P12(write_files(p12_files)).static
    assert static.pop("ICUType").tolist() == ["coronary", "surgical", "surgical"]
    assert list(static) == ["Age", "Gender", "Height", "Weight"]
    np.testing.assert_array_equal(static[:2], [[33, np.nan, 180, 70.5], [54, 0, np.nan, np.nan]])


@pytest.mark.parametrize(
    ("target", "ids", "y", "split"),
    [
        ("mortality", [10, 30, 40], [0, 1, 0], [[40, 30], [10], []]),
        ("length_of_stay", [10, 30, 40], [0, 1, 0], [[40, 30], [10], []]),
        ("sofa", [10, 40], [0, 12], [[40], [10], []]),
    ],
)
def test_each_target_has_its_labels_and_split(write_files, p12_files, pinned_split, target, ids, y, split):
    splits = {"splits/phy12_split2.npy": pinned_split("phy12_split2.npy", [2, 1], [0], [])}
    data = P12(write_files(p12_files | splits), target)
    assert (data.ids.tolist(), data.y.tolist()) == (ids, y)
    assert [data[index].ids.tolist() for index in data.split(2)] == split
    assert data[0].y.is_floating_point() == (target == "sofa")


def test_forecasting_form_keeps_every_record_and_descriptor(write_files, p12_files):
    data = p12_forecasting(write_files(p12_files))
    assert (data.ids.tolist(), len(data.variates), data.static, data.y) == ([10, 20, 30, 40], 41, None, None)
    rows = data[2:3].to_frame().set_index(["variate", "time"])["value"]
    assert rows["Weight"].to_dict() == {0: -1, 48: 81}
    assert rows["HR"].to_dict() == {1.5: 85}
    assert data.sizes.tolist() == [7, 5, 9, 6]


def test_dataset_supports_transforms_pickling_and_the_pyg_loader(write_files, p12_files):
    root = write_files(p12_files)
    assert P12(root, transform=lambda graph: graph["point"])[0].x.item() == 60
    (batch,) = DataLoader(pickle.loads(pickle.dumps(P12(root, "sofa"))), batch_size=4)
    assert batch.y.tolist() == [0, 12]
    assert batch.static.shape == (2, 5)


def test_unknown_target_raises_before_any_download(tmp_path, server):
    with pytest.raises(InputError, match="'mortality', 'length_of_stay', 'sofa'"):
        P12(tmp_path, "death")
    assert server.requested_paths == []


@pytest.mark.parametrize("name", ["set-b.tar.gz", "Outcomes-b.txt"])
@pytest.mark.parametrize("fraction", [0, 0.5, 0.9])
def test_error_names_a_truncated_file(write_files, p12_files, name, fraction):
    length = int(fraction * len(p12_files[name]))
    root = write_files(p12_files | {name: p12_files[name][:length]})
    with pytest.raises(InputError, match=name):
        P12(root)


def test_error_names_a_record_without_an_outcome(write_files, p12_files):
    with pytest.raises(InputError, match="lack records '10'"):
        P12(write_files(p12_files | {"Outcomes-b.txt": p12_files["Outcomes-b.txt"].replace(b"10,", b"11,")}))


@pytest.mark.slow
def test_real_labels_match_the_published_array(real_data):
    root = real_data / "p12"
    ids, _, sofa, days, _, death = np.load(root / "arr_outcomes.npy").T
    data = P12(root)
    np.testing.assert_array_equal(data.ids, ids)
    np.testing.assert_array_equal(data.y, death)
    np.testing.assert_array_equal(P12(root, "length_of_stay").y, days > 3)
    sofa_data = P12(root, "sofa")
    np.testing.assert_array_equal(sofa_data.y, sofa[sofa >= 0])
    assert data.counts["rows with no parameter name left out"] == 2403
    for n in range(1, 6):
        np.testing.assert_array_equal(np.sort(np.concatenate(data.split(n))), np.arange(11_988))
        for full_index, sofa_index in zip(data.split(n), sofa_data.split(n), strict=True):
            np.testing.assert_array_equal(sofa_data.ids[sofa_index], ids[full_index][sofa[full_index] >= 0])


@pytest.mark.slow
def test_real_forecasting_form_has_all_records_and_variates(real_data):
    data = p12_forecasting(real_data / "p12")
    assert len(data) == 12_000
    assert data.sizes.min() >= 5
    assert len(np.unique(data.storage.variate)) == 41

"""Tests of exporting the published data sets as tables."""

import pandas as pd
import pytest

from cograph import InputError, read
from cograph.datasets import P12, P19, write_tables


def test_p12_tables_match_the_dataset(write_files, p12_files, tmp_path):
    root = write_files(p12_files)
    events, static, labels = write_tables("p12", root, tmp_path / "new" / "out")
    assert [events.name, static.name, labels.name] == ["events.parquet", "static.csv", "labels.csv"]
    assert labels.read_text().split() == [
        "id,mortality,length_of_stay,sofa",
        "10,0,0,0",
        "30,1,1,",
        "40,0,0,12",
    ]
    pd.testing.assert_frame_equal(pd.read_parquet(events), P12(root).to_frame())
    pd.testing.assert_frame_equal(pd.read_csv(static).drop(columns="id"), P12(root).static)


@pytest.mark.parametrize(
    ("name", "files", "label"), [("p19", ["static.csv"], "sepsis"), ("pam", [], "activity")]
)
def test_p19_and_pam_tables_have_the_expected_files_and_label(
    write_files, request, tmp_path, name, files, label
):
    paths = write_tables(name, write_files(request.getfixturevalue(f"{name}_files")), tmp_path / "out")
    assert [path.name for path in paths] == ["events.parquet", *files, "labels.csv"]
    assert set((tmp_path / "out").iterdir()) == set(paths)
    assert list(pd.read_csv(paths[-1])) == ["id", label]


def test_tables_round_trip_including_patients_without_points(write_files, p19_files, tmp_path):
    root = write_files(p19_files)
    events, static, labels = write_tables("p19", root, tmp_path / "out")
    expected = P19(root)
    actual = read(events, labels=labels, target="sepsis", static=static)
    order = actual.ids.argsort()
    for name in ("ids", "y", "sizes"):
        assert getattr(actual[order], name).tolist() == getattr(expected, name).tolist()


def test_failed_write_keeps_the_existing_tables(write_files, p12_files, tmp_path, monkeypatch):
    def raise_disk_full(*args, **kwargs):
        raise OSError("No space left on device")

    output_directory = tmp_path / "out"
    output_directory.mkdir()
    (output_directory / "events.parquet").write_text("old")
    monkeypatch.setattr(pd.DataFrame, "to_csv", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        write_tables("p12", write_files(p12_files), output_directory)
    assert {file.name: file.read_text() for file in output_directory.iterdir()} == {"events.parquet": "old"}


def test_invalid_arguments_raise_before_any_download(tmp_path, server):
    with pytest.raises(InputError, match="'p12', 'p19', 'pam'"):
        write_tables("p13", tmp_path, tmp_path)
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="is a file"):
        write_tables("p12", tmp_path, tmp_path / "file")
    assert server.requested_paths == []

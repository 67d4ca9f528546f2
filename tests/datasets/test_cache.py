"""Tests of the cache of parsed data sets."""

import os

import pytest

from cograph.data import storage
from cograph.datasets import P12, P19, p12, p12_forecasting


def test_reopening_does_not_parse_or_write_to_root(write_files, p12_files, monkeypatch):
    root = write_files(p12_files)
    parsed = P12(root)
    p12_forecasting(root)
    monkeypatch.setattr(p12, "_read_archives", lambda root: pytest.fail("the archives were parsed again"))
    reopened = P12(root, "length_of_stay")
    p12_forecasting(root)
    assert reopened.to_frame().equals(parsed.to_frame())
    assert reopened.static.equals(parsed.static)
    assert {file.name for file in root.iterdir()} == set(p12_files)


def test_modified_file_of_the_same_size_invalidates_the_cache(write_files, p19_files, cache_directory):
    root = write_files(p19_files)
    name = "training_setA/p000007.psv"
    assert P19(root)[1]["point"].x.item() == 200
    write_files({name: p19_files[name].replace(b"200", b"300")})
    os.utime(root / name, (1, 1))
    assert P19(root)[1]["point"].x.item() == 300
    assert len(list(cache_directory.rglob("observations.json"))) == 1


@pytest.mark.parametrize("name", ["value.npy", "static.parquet", "observations.json"])
def test_corrupt_cache_is_rebuilt(write_files, p12_files, cache_directory, name):
    root = write_files(p12_files)
    expected = P12(root).to_frame()
    (file,) = cache_directory.rglob(name)
    original_content = file.read_bytes()
    file.write_bytes(original_content[:-9])
    assert P12(root).to_frame().equals(expected)
    assert file.read_bytes() == original_content


def test_corruption_in_a_lazily_verified_cache_is_detected_on_opening(
    write_files, p12_files, cache_directory, monkeypatch
):
    monkeypatch.setattr(storage, "MAX_EAGERLY_VERIFIED_POINTS", 0)
    root = write_files(p12_files)
    expected = P12(root).to_frame()
    (file,) = cache_directory.rglob("value.npy")
    file.write_bytes(file.read_bytes()[:-8] + b"damaged!")
    assert P12(root).to_frame().equals(expected)


def test_loading_works_without_a_writable_cache(write_files, p12_files, cache_directory):
    cache_directory.touch()
    assert P12(write_files(p12_files)).y.tolist() == [0, 1, 0]
